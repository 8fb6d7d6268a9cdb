// Package client is the Go client of a Freshet hub.
//
// Every write carries a commit id and every upload a cursor, so the client repeats
// a request that was refused for now, or whose answer was lost, without applying it
// twice. An error from the hub is a *wire.Problem; wire.CodeOf gives its code.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/wire"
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
	// Patience is how long a request is repeated. Zero means 30 seconds, and a
	// negative value never repeats.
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

type request struct {
	method, path string
	params       url.Values
	header       http.Header
	// body is sent as JSON, unless it is bytes. Open, if set, gives it afresh for each try.
	body any
	open func() (body io.ReadCloser, size int64)
	// once is for a request that is not safe to repeat after its answer was lost.
	once bool
}

func (c *Client) build(ctx context.Context, r *request) (*http.Request, error) {
	target := c.base
	target.Path, target.RawQuery = target.Path+r.path, r.params.Encode()
	data, raw := r.body.([]byte)
	if !raw && r.body != nil {
		var err error
		if data, err = json.Marshal(r.body, rawjson.Lenient); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	if maps.Copy(req.Header, r.header); !raw && r.body != nil {
		req.Header.Set("Content-Type", wire.JSON)
	}
	if c.options.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.options.Token)
	}
	if r.open != nil {
		req.GetBody = nil
		req.Body, req.ContentLength = r.open()
	}
	return req, nil
}

// lostError is a failure of the connection, after which the request's fate is unknown.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

// try sends a request once, and hands an answer that is no problem to read.
func (c *Client) try(ctx context.Context, r *request, read func(*http.Response) error) (wait time.Duration, err error) {
	req, err := c.build(ctx, r)
	if err != nil {
		return 0, err
	}
	response, err := c.options.HTTP.Do(req)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && ctx.Err() == nil {
		return 0, fmt.Errorf("%w at %s: %w", ErrNoHub, c.base.String(), op.Err)
	} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		return 0, err
	} else if err != nil {
		return 0, lostError{err}
	}
	defer response.Body.Close()
	if response.StatusCode < 300 || response.StatusCode == http.StatusUnprocessableEntity {
		return 0, read(response)
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	problem := new(wire.Problem)
	if json.Unmarshal(text, problem, rawjson.Lenient) == nil && problem.Code != "" {
		return time.Duration(seconds) * time.Second, problem
	}
	// It came from a proxy, or from something that is no hub.
	err = fmt.Errorf("%s answered %s: %.200q", c.base.String(), response.Status, bytes.TrimSpace(text))
	if response.StatusCode >= 500 {
		err = lostError{err}
	}
	return 0, err
}

// repeatable reports whether an error may pass, and whether the request may have had its effect.
func repeatable(err error) (again, unsure bool) {
	_, lost := errors.AsType[lostError](err)
	unsure = lost || wire.CodeOf(err) == wire.OutcomeUnknown
	return unsure || wire.CodeOf(err).Passing() || errors.Is(err, ErrNoHub), unsure
}

func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second}
}

// send repeats a request until it gets an answer that will not change. A hub that
// is not there at the first try is an error at once; one that goes away is waited for.
func (c *Client) send(ctx context.Context, r *request, read func(*http.Response) error) error {
	var failing time.Time
	var doubt error
	for pauses := newBackOff(); ; {
		wait, err := c.try(ctx, r, read)
		again, unsure := repeatable(err)
		if !again || failing.IsZero() && errors.Is(err, ErrNoHub) {
			return err
		}
		if failing = cmp.Or(failing, time.Now()); unsure && r.method != http.MethodGet && r.path != queryPath && r.path != linkPath {
			doubt = err
		}
		wait = max(pauses.NextBackOff(), wait/2+rand.N(wait+1))
		if unsure && r.once || time.Since(failing)+wait > c.options.Patience || pause(ctx, wait) != nil {
			// A later refusal says "nothing was done", which does not cover an earlier try.
			if doubt != nil {
				return errors.Join(wire.Errorf(wire.OutcomeUnknown, "the hub's answer was lost, so the request may or may not have taken effect: %v", err), ctx.Err())
			}
			return errors.Join(err, ctx.Err())
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func readAll(response *http.Response) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(0, response.ContentLength), 8<<20)+bytes.MinRead))
	if _, err := body.ReadFrom(response.Body); err != nil {
		return nil, lostError{err}
	}
	return body.Bytes(), nil
}

func decode(response *http.Response, into any) error {
	body, err := readAll(response)
	if err != nil || response.StatusCode == http.StatusNoContent {
		return err
	}
	if err := json.Unmarshal(body, into, rawjson.Lenient); err != nil {
		return fmt.Errorf("the answer is not a hub's: %w", err)
	}
	return nil
}

// call sends a request whose answer is a T.
func call[T any](ctx context.Context, c *Client, r request) (answer T, err error) {
	err = c.send(ctx, &r, func(response *http.Response) error { return decode(response, &answer) })
	return answer, err
}
