package cluster

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

// The nodes speak HTTP over mutual TLS: each end proves that it has the cluster's key. A successful call is answered
// with 200, and a failed one with one of these statuses.
const (
	// statusNoOwner stands for router.ErrNoOwner.
	statusNoOwner = http.StatusMisdirectedRequest
	// statusLost stands for router.ErrLost.
	statusLost = http.StatusResetContent
	// statusProblem stands for any other error. The body is a wire.Problem.
	statusProblem = http.StatusConflict
)

const (
	// peerName is the name in the certificate that all nodes share.
	peerName = "freshet-node"
	// connectTimeout limits the TCP connection to another node, and then the TLS handshake.
	connectTimeout = 3 * time.Second
)

// peers is this node's connections to the other nodes. It can neither make nor accept one until setKey is called.
type peers struct {
	tlsConfig atomic.Pointer[tls.Config]
	client    atomic.Pointer[http.Client]
}

// hasKey reports whether setKey has succeeded.
func (p *peers) hasKey() bool { return p.tlsConfig.Load() != nil }

// setKey enables connections with the nodes that have the same seed.
func (p *peers) setKey(seed []byte) error {
	config, err := mutualTLS(seed)
	if err != nil {
		return err
	}
	// The client is stored first, so that it exists whenever hasKey reports true.
	p.client.Store(&http.Client{Transport: &http.Transport{
		TLSClientConfig:     config,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}})
	p.tlsConfig.Store(config)
	return nil
}

// mutualTLS returns a configuration for both ends of a connection, which accepts only a peer that has the seed.
// Ed25519 signatures are deterministic, so every node generates the same certificate.
func mutualTLS(seed []byte) (*tls.Config, error) {
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{peerName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ServerName:   peerName,
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}, nil
}

// secure wraps a listener so that it accepts only other nodes.
func (p *peers) secure(listener net.Listener) net.Listener {
	return tls.NewListener(listener, &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if !p.hasKey() {
				return nil, errors.New("the node has not joined yet")
			}
			return p.tlsConfig.Load(), nil
		},
	})
}

func (p *peers) closeIdle() {
	if client := p.client.Load(); client != nil {
		client.CloseIdleConnections()
	}
}

// post sends a request to another node, and returns the answer or the error that the node passed to reply. If there is
// no answer, the error is router.ErrNoOwner when the request cannot have arrived, and otherwise router.ErrLost.
func (p *peers) post(ctx context.Context, address, path string, body []byte) ([]byte, error) {
	response, err := p.send(ctx, address, path, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readReply(response)
}

// send is post without the reading of the response.
func (p *peers) send(ctx context.Context, address, path string, body []byte) (*http.Response, error) {
	client := p.client.Load()
	if client == nil {
		return nil, router.ErrNoOwner
	}
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil && !connected.Load() {
		return nil, fmt.Errorf("%w: %w", router.ErrNoOwner, errors.Unwrap(err))
	}
	if err != nil {
		return nil, router.ErrLost
	}
	return response, nil
}

// reply writes the answer to a request from another node, or its error.
func reply(w http.ResponseWriter, answer []byte, err error) {
	status, body := encodeReply(answer, err)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // If this fails, the caller gets no answer and reports router.ErrLost.
}

func encodeReply(answer []byte, err error) (status int, body []byte) {
	switch {
	case err == nil:
		return http.StatusOK, answer
	case errors.Is(err, router.ErrNoOwner):
		return statusNoOwner, nil
	case errors.Is(err, router.ErrLost):
		return statusLost, nil
	}
	problem, _ := json.Marshal(wire.AsProblem(err, wire.Internal), rawjson.Lenient) // Every field can be encoded.
	return statusProblem, problem
}

// readReply is the inverse of reply.
func readReply(response *http.Response) ([]byte, error) {
	body, err := readBody(response.Body, response.ContentLength)
	if err != nil {
		return nil, router.ErrLost
	}
	return decodeReply(response.StatusCode, body)
}

// decodeReply is the inverse of encodeReply.
func decodeReply(status int, body []byte) ([]byte, error) {
	switch status {
	case statusLost:
		return nil, router.ErrLost
	case statusNoOwner:
		return nil, router.ErrNoOwner
	case http.StatusOK:
		return body, nil
	}
	problem := new(wire.Problem)
	if err := json.Unmarshal(body, problem, rawjson.Lenient); err != nil {
		return nil, err
	}
	return nil, problem
}

// readBody reads a body with one allocation. Nodes always send a Content-Length.
func readBody(body io.Reader, contentLength int64) ([]byte, error) {
	data := make([]byte, max(0, contentLength))
	_, err := io.ReadFull(body, data)
	return data, err
}
