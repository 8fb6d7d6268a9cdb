// Package httpapi has the request handling that the hub's HTTP APIs share. It protects the hub from requests by web
// pages, and it reads and writes bodies within limits of memory and time.
package httpapi

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// ChunkBytes is how much of a long reply a handler buffers before it sends that part.
	ChunkBytes = 16 << 10
	// minBodyRate is the slowest rate, in bytes a second, at which a client may send a body that is buffered whole.
	minBodyRate = 32 << 10
	// freeHeaderBytes is the memory that a request's URL and headers may use without a lease.
	freeHeaderBytes = 16 << 10
)

// Call is one HTTP request and its reply. Each API extends it with the state of its own handlers.
type Call struct {
	W   http.ResponseWriter
	R   *http.Request
	Ctx context.Context
	// Status is the status of the reply. It is zero until the reply has begun.
	Status int

	// timeout is how long the client may take to send or to receive each part of a body.
	timeout     time.Duration
	control     http.ResponseController
	conn        *admission.Conn
	lease       *admission.Lease
	headerLease *admission.Lease
	evicted     atomic.Bool
	// cancel cancels Ctx. It is nil unless CancelOnEviction was called.
	cancel context.CancelCauseFunc
}

// Start initializes the call, which the handler must then Release. The client gets timeout to send or to receive
// each part of a body.
func (c *Call) Start(w http.ResponseWriter, r *http.Request, timeout time.Duration) {
	c.W = w
	c.R = r
	c.Ctx = r.Context()
	c.timeout = timeout
	c.control = *http.NewResponseController(w)
	maps.Copy(w.Header(), securityHeaders)
}

// Admit marks the call's connection as busy, so that it is not closed to make room for a newer one. Call it only
// after the caller is authenticated. An urgent call is admitted even when the hub is at its limit of connections.
func (c *Call) Admit(urgent bool) error {
	c.conn = admission.ConnAt(c.R.Context().Value(http.LocalAddrContextKey).(net.Addr))
	if err := c.conn.Begin(urgent); err != nil {
		return err
	}
	// Large URLs and headers need a lease, because a watch keeps its headers, and the filter that is built from its
	// URL, for as long as it runs.
	size := 16 * len(c.R.RequestURI)
	for name, values := range c.R.Header {
		for _, value := range values {
			size += 100 + len(name) + len(value)
		}
	}
	if size <= freeHeaderBytes {
		return nil
	}
	c.headerLease = c.conn.LeaseHeaders()
	return c.headerLease.Grow(c.Ctx, size-freeHeaderBytes)
}

// CancelOnEviction arranges for Ctx to be cancelled if the call's lease is evicted.
func (c *Call) CancelOnEviction() { c.Ctx, c.cancel = context.WithCancelCause(c.Ctx) }

var errEvicted = wire.Errorf(wire.Overloaded,
	"the request waited on its body or on a storage while others needed the hub's memory")

// LeaseFrom returns the call's memory lease. A call has only one, so the budget of the first use is the one that
// counts. Evicting the lease makes the call's reads and writes fail at once.
func (c *Call) LeaseFrom(budget *admission.Budget) *admission.Lease {
	if c.lease == nil {
		c.lease = budget.Lease(c.evict)
	}
	return c.lease
}

func (c *Call) evict() {
	c.evicted.Store(true)
	if c.cancel != nil {
		c.cancel(errEvicted)
	}
	// Setting a deadline fails only if the connection is already closed.
	_ = c.control.SetReadDeadline(time.Now())
	_ = c.control.SetWriteDeadline(time.Now())
}

// Release frees the call's memory and marks its connection as idle.
func (c *Call) Release() {
	if c.cancel != nil {
		c.cancel(nil)
	}
	if c.lease != nil {
		c.lease.Release()
	}
	if c.headerLease != nil {
		c.headerLease.Release()
	}
	if c.conn != nil {
		c.conn.End()
	}
}

// waitOnClient runs fn, which blocks on the client. The call's lease may be evicted meanwhile.
func (c *Call) waitOnClient(fn func()) {
	if c.lease == nil {
		fn()
	} else {
		c.lease.RunEvictable(fn)
	}
}

// read reads the next part of the body, which must arrive before the deadline.
func (c *Call) read(p []byte, deadline time.Time) (n int, err error) {
	_ = c.control.SetReadDeadline(deadline) // If this fails, so does the read.
	c.waitOnClient(func() { n, err = c.R.Body.Read(p) })
	switch {
	case c.evicted.Load():
		return 0, errEvicted
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, wire.Errorf(wire.SlowClient, "the body came too slowly, or stopped coming")
	}
	return n, err
}

// Stream returns a reader of the body, for a handler that processes the body as it arrives.
func (c *Call) Stream() io.Reader { return &bodyReader{call: c} }

type bodyReader struct {
	call *Call
	err  error
}

func (r *bodyReader) Read(p []byte) (n int, err error) {
	// A read deadline that is set after the end of the body would cancel the request when it passes.
	if r.err == nil {
		n, r.err = r.call.read(p, time.Now().Add(r.call.timeout))
	}
	return n, r.err
}

// Body reads a whole body of at most limit bytes. Errors refer to the body as what.
//
// It leases weight bytes from budget for each byte of its buffer, to cover the decoded form too. The buffer grows as
// data arrives, so a client cannot reserve memory merely by announcing a large Content-Length.
func (c *Call) Body(budget *admission.Budget, limit int, what string, weight int) ([]byte, error) {
	tooLarge := func() error { return wire.Errorf(wire.TooLarge, "%s is past the limit of %d MiB", what, limit>>20) }
	if c.R.ContentLength > int64(limit) {
		return nil, tooLarge()
	}
	if encoding := c.R.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, wire.Errorf(wire.UnsupportedFormat, "only uploads to a stream may have a Content-Encoding")
	}
	start := time.Now()
	size := limit
	if c.R.ContentLength >= 0 {
		size = int(c.R.ContentLength)
	}
	var body []byte
	for len(body) < size || c.R.ContentLength < 0 {
		if len(body) == cap(body) {
			capacity := max(4*len(body), 8<<10)
			if 2*capacity > size {
				// Grow straight to the full size, to avoid a last step that copies much and adds little.
				capacity = size + 1
			}
			if err := c.LeaseFrom(budget).Grow(c.Ctx, weight*capacity); err != nil {
				return nil, err
			}
			body = slices.Grow(body, capacity-len(body))
		}
		deadline := start.Add(c.timeout + time.Duration(len(body)/minBodyRate)*time.Second)
		n, err := c.read(body[len(body):cap(body)], deadline)
		body = body[:len(body)+n]
		switch {
		case len(body) > limit:
			return nil, tooLarge()
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, wire.AsProblem(err, wire.Invalid)
		}
	}
	return body, nil
}

// Begin sends the status and the headers.
func (c *Call) Begin(status int, contentType string) {
	c.evicted.Store(false) // A call that was evicted can still send its error.
	c.Status = status
	if contentType != "" {
		c.W.Header()["Content-Type"] = []string{contentType}
	}
	_ = c.control.SetWriteDeadline(time.Now().Add(c.timeout)) // If this fails, so does the write.
	c.W.WriteHeader(status)
}

// Write sends the next part of the reply. The client's timeout starts anew for every 256 KiB.
func (c *Call) Write(data []byte) (err error) {
	c.waitOnClient(func() {
		for part := range slices.Chunk(data, 256<<10) {
			if err = c.extendWriteDeadline(); err != nil {
				return
			}
			if _, err = c.W.Write(part); err != nil {
				return
			}
		}
	})
	return err
}

func (c *Call) extendWriteDeadline() error {
	if c.evicted.Load() {
		return os.ErrDeadlineExceeded
	}
	return c.control.SetWriteDeadline(time.Now().Add(c.timeout))
}

// Send sends a whole reply.
func (c *Call) Send(status int, contentType string, body []byte) error {
	c.W.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	c.Begin(status, contentType)
	return c.Write(body)
}

// ReplyAs sends a whole reply whose body is value, encoded as JSON.
func (c *Call) ReplyAs(status int, contentType string, value any) error {
	body, err := json.Marshal(value, rawjson.Lenient)
	if err != nil {
		return err
	}
	return c.Send(status, contentType, append(body, '\n'))
}

// Abort ends a reply that has begun, in a way that the client takes for a failure. It does not return.
func (c *Call) Abort() {
	// In HTTP/1.0, which some proxies speak, a body of unknown length ends normally when its connection is closed.
	if !c.R.ProtoAtLeast(1, 1) && c.conn != nil {
		c.conn.Reset()
	}
	panic(http.ErrAbortHandler)
}

// Flush sends all that has been written so far to the client.
func (c *Call) Flush() (err error) {
	if err := c.extendWriteDeadline(); err != nil {
		return err
	}
	c.waitOnClient(func() { err = c.control.Flush() })
	return err
}
