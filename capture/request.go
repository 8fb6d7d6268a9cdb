package capture

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

type requestKey struct{}

// request groups transactions.
type request struct {
	id    string
	wrote atomic.Bool
	// mu is shared by commits that are under way, so that the end comes after them.
	mu    sync.RWMutex
	ended bool
}

func requestOf(ctx context.Context) *request {
	r, _ := ctx.Value(requestKey{}).(*request)
	return r
}

// RequestID returns the id of the request that a context is part of, or "".
func RequestID(ctx context.Context) string {
	if r := requestOf(ctx); r != nil {
		return r.id
	}
	return ""
}

// join makes a commit part of the request, unless that is nil or has ended. Call done after the commit.
func (r *request) join(attributes map[string]string) (done func()) {
	if r == nil {
		return func() {}
	}
	if r.mu.RLock(); !r.ended {
		attributes[wire.AttributeRequest] = r.id
		r.wrote.Store(true)
	}
	return r.mu.RUnlock
}

// Request starts a request with a new id, as for a job or a message. Transactions that
// have the returned context are part of it until end is called. Inside a request it starts no other.
func (p *Plugin) Request(ctx context.Context) (_ context.Context, end func()) {
	if requestOf(ctx) != nil {
		return ctx, func() {}
	}
	r := &request{id: rand.Text()}
	return context.WithValue(ctx, requestKey{}, r), sync.OnceFunc(func() {
		r.mu.Lock()
		r.ended = true
		r.mu.Unlock()
		if !r.wrote.Load() {
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if err := p.outbox.EndRequest(ctx, p.options.Source, r.id); err != nil {
			p.options.Logger.Warn("the end of a request was not marked; sinks will send it after their time-out", "request", r.id, "error", err)
		}
		p.wake()
	})
}

// Middleware makes each HTTP request a Request. Handlers pass its context on: db.WithContext(r.Context()).
func (p *Plugin) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end := p.Request(r.Context())
		defer end()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
