package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/internal/config"
)

// drainTime is how long requests under way get when the hub stops.
const drainTime = 10 * time.Second

const needsTokens = "the hub has no tokens; set FRESHET_ADMIN_TOKEN, or start on loopback and run: freshet token new admin --admin '**'"

// resolve refuses, with the remedy, an address that would open a door to a network with no token to guard it.
func resolve(address string, guarded bool, remedy string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, err)
	} else if !guarded && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is not a loopback address, and %s", address, remedy)
	}
	return resolved, nil
}

// listen is how every door gets its listener, so that none is open to a network without tokens.
func (n *Node) listen(ctx context.Context, address string, guarded bool, remedy string) (net.Listener, error) {
	resolved, err := resolve(address, guarded, remedy)
	if err != nil {
		return nil, err
	}
	if !resolved.IP.IsLoopback() && n.config.TLS.Cert == "" {
		n.Logger.Warn("tokens and data cross the network unencrypted; set tls, or put a proxy with TLS in front", "listen", address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address", err)
	}
	n.onStop(func() { listener.Close() })
	return n.Hub.Connections.Listen(listener), nil
}

// serveHTTP serves until the node stops, and returns the URL.
func (n *Node) serveHTTP(listener net.Listener, secure bool, handler http.Handler) (string, error) {
	patience := time.Duration(n.config.ClientTimeout.Value)
	requests, abort := context.WithCancel(context.Background())
	// Closing a server does not wait for its handlers, which must not outlive the log.
	var handling sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !handling.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer handling.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: min(patience, 10*time.Second), ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(n.Logger.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	// HTTP/2 is left out: its flow control buffers input that no budget counts.
	scheme := "http"
	if secure {
		settings, err := n.tlsConfig("http/1.1")
		if err != nil {
			abort()
			return "", err
		}
		scheme, listener = "https", tls.NewListener(listener, settings)
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.fail(err)
		}
	}()
	n.onStop(func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		_ = server.Shutdown(ctx) // what has not finished by then is cut off
		abort()
		server.Close()
		handling.Lock()
	})
	return scheme + "://" + listener.Addr().String(), nil
}

func loadCertificate(c *config.Config) (tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(c.Path(c.TLS.Cert), c.Path(c.TLS.Key))
	if err != nil {
		return certificate, fmt.Errorf("%s: tls: %w", c.File, err)
	}
	return certificate, nil
}

// tlsConfig reads the certificate now, and again at most once a second, so that a
// renewed one needs no restart.
func (n *Node) tlsConfig(protocol string) (*tls.Config, error) {
	first, err := loadCertificate(n.config)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	current, loaded := &first, time.Now()
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{protocol}, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loaded) > time.Second {
			// While the two files are half replaced, the last good pair serves.
			if next, err := loadCertificate(n.config); err == nil {
				current = &next
			}
			loaded = time.Now()
		}
		return current, nil
	}}, nil
}
