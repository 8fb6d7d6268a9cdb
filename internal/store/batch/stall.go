package batch

import (
	"context"
	"sync/atomic"
	"time"
)

// progressKey is the key under which a context has the flag that Progress sets.
type progressKey struct{}

// WithStallTimeout returns a context for a scan that may take any time as long as it advances. The context is cancelled
// with a cause after a period of the timeout's length in which no Progress was reported. The caller must call stop.
func WithStallTimeout(ctx context.Context, timeout time.Duration, cause error) (_ context.Context, stop func()) {
	advanced := new(atomic.Bool)
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, progressKey{}, advanced))
	go func() {
		ticker := time.NewTicker(timeout)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if !advanced.Swap(false) {
				cancel(cause)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Progress returns the function by which a scan reports that it has read more rows, whether or not they pass its
// filter. That function is cheap enough for every row, and is safe for concurrent use.
func Progress(ctx context.Context) func() {
	advanced, ok := ctx.Value(progressKey{}).(*atomic.Bool)
	return func() {
		if ok && !advanced.Load() {
			advanced.Store(true)
		}
	}
}
