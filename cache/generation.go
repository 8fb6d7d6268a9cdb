package cache

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/freshet-hub/freshet/change"
)

// A generation holds the entries made during one connection of the watch.
//
// An entry is put in before its load starts, and the load only completes it in place.
// So a change either came before the load began, and the load sees it, or it finds
// the entry and removes it. No load can put back what a change has removed, as it could
// if it stored its value at the end.
type generation[V any] struct {
	entries *otter.Cache[string, *entry[V]]
	// reached is set before an event's keys are removed, so a load that follows the
	// removal asks for a position that has the change.
	reached atomic.Pointer[change.Position]
}

// fold returns the name of a key's entry. A database that ignores case loads one row for several
// spellings of an id, and a change names only one of them. So they share a name, and its entry
// answers for the spelling that came first.
func fold(key string) string { return strings.ToLower(key) }

type entry[V any] struct {
	key string
	// done is closed once the other fields are set.
	done  chan struct{}
	value V
	err   error
	// expires is the value's own end, or zero.
	expires time.Time
	// shared is false if the load panicked or its caller gave up, which says nothing to others.
	shared bool
}

func newGeneration[V any](options Options) *generation[V] {
	return &generation[V]{entries: otter.Must(&otter.Options[string, *entry[V]]{
		MaximumSize:      options.MaxEntries,
		ExpiryCalculator: otter.ExpiryCreating[string, *entry[V]](options.MaxAge),
	})}
}

// reserve returns a key's entry. If there was none, the caller must fill it.
func (g *generation[V]) reserve(key string) (e *entry[V], found bool) {
	e, added := g.entries.SetIfAbsent(fold(key), &entry[V]{key: key, done: make(chan struct{})})
	return e, !added
}

func (g *generation[V]) fill(ctx context.Context, key string, e *entry[V], load func(after change.Position) (V, time.Time, error)) {
	keep := false
	defer func() {
		if !keep {
			g.remove(key, e)
		}
		close(e.done)
	}()
	e.value, e.expires, e.err = load(*g.reached.Load())
	e.shared = e.err == nil || ctx.Err() == nil
	keep = e.shared && (e.err == nil || errors.Is(e.err, ErrNotFound))
}

func (g *generation[V]) invalidate(key string) { g.entries.Invalidate(fold(key)) }

// remove leaves a newer entry of the key alone.
func (g *generation[V]) remove(key string, e *entry[V]) {
	g.entries.ComputeIfPresent(fold(key), func(present *entry[V]) (*entry[V], otter.ComputeOp) {
		if present == e {
			return nil, otter.InvalidateOp
		}
		return present, otter.CancelOp
	})
}

func (e *entry[V]) wait(ctx context.Context) error {
	select {
	case <-e.done: // alone, this takes no lock
		return nil
	default:
	}
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *entry[V]) usable() bool {
	return e.shared && (e.expires.IsZero() || time.Now().Before(e.expires))
}
