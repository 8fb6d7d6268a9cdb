// Package client is the Go client of a Freshet hub.
//
// Every write carries a commit id and every upload a cursor, so the client repeats
// a request that was refused for now, or whose answer was lost, without applying it
// twice. An error from the hub is a *wire.Problem; wire.CodeOf gives its code.
package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// DefaultURL is where a hub with no configuration listens.
const DefaultURL = "http://127.0.0.1:7400"

// ErrNoHub is wrapped by the error of a request that found nothing listening, and
// so did nothing.
var ErrNoHub = errors.New("no hub answers")

// Options are how to reach a hub.
type Options struct {
	// Token is empty for a hub that has none.
	Token string
	// TLS is for a hub whose certificate the system does not trust.
	TLS *tls.Config
	// HTTP, if set, sends the requests, and TLS is not used. It must have no Timeout,
	// since watches and uploads last.
	HTTP *http.Client
	// Patience is how long a request is repeated, counted for an upload from when it
	// last came further. Zero means 30 seconds, and a negative value never repeats.
	Patience time.Duration
}

// Trusting returns an Options.TLS that trusts the authorities of a PEM file.
func Trusting(path string) (*tls.Config, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	if !trust.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return trust, nil
}

// Client talks to one hub. It is safe for concurrent use.
type Client struct {
	base    url.URL
	options Options
}

// New returns a client of the hub at an address such as DefaultURL. It does not connect.
func New(address string, options Options) (*Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || base.Host == "" || base.User != nil || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the hub's address must be like " + DefaultURL)
	}
	if options.HTTP == nil {
		options.HTTP = &http.Client{Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig: options.TLS, TLSHandshakeTimeout: 10 * time.Second, DisableCompression: true,
			MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute, ExpectContinueTimeout: 5 * time.Second,
		}}
	}
	options.Patience = cmp.Or(options.Patience, 30*time.Second)
	return &Client{*base, options}, nil
}

// Close frees the idle connections.
func (c *Client) Close() { c.options.HTTP.CloseIdleConnections() }
