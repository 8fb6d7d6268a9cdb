// Package cache keeps values in memory for as long as a hub reports no change to them.
//
// A cache has one watch, which only ever removes entries. Values come from the
// application's own function (New) or from the hub (FromHub). While the watch is
// down or silent, nothing is kept and every read loads.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2/stats"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/keyexpr"
)

// ErrNotFound is the error of a key that has no value. It is the one error that is
// cached: a load that returns or wraps it is not repeated until the key changes.
var ErrNotFound = errors.New("not found")

// Options bound a cache.
type Options struct {
	// MaxEntries is 10,000 if zero.
	MaxEntries int
	// MaxAge is how long an entry is served, from the start of its load. It bounds the
	// harm of a change that never reaches the hub. Zero means five minutes.
	MaxAge time.Duration
	// Logger is told when the watch is lost and when it is back. Nil means slog.Default.
	Logger *slog.Logger
}

// Stats are a cache's counts since it was made, and its present state.
type Stats struct {
	// Hits are reads that were answered without a load of their own.
	Hits  uint64
	Loads uint64
	// Entries is an estimate.
	Entries int
	// Live is false while reads go straight through.
	Live bool
}

// Cache holds values of type V by ids of type K. It is safe for concurrent use.
// Callers share a value, so they must not change what it points to.
type Cache[K, V any] struct {
	keys    keyexpr.Expr
	keyOf   func(K) string
	load    loader[K, V]
	options Options
	counts  *stats.Counter
	// current is nil unless the watch is live.
	current atomic.Pointer[generation[V]]
	stop    context.CancelFunc
	stopped chan struct{}
}

// A loader returns a value no older than a position, and when it expires, or zero for never.
type loader[K, V any] func(ctx context.Context, id K, key string, after change.Position) (V, time.Time, error)

// New returns a cache that is filled by load, and starts its watch of keys. It does not
// wait for the hub.
//
// An id fills the "*" of keys, so 42 in "shop/users/*" is the key shop/users/42. It is an
// integer, a string or a type with MarshalText, such as a UUID; or a struct of those, with
// a field for each "*" in order; or a Key.
//
// load must read committed data that is up to date: not through an open transaction, and
// not from a replica that lags.
func New[K, V any](hub *client.Client, keys string, load func(context.Context, K) (V, error), options Options) (*Cache[K, V], error) {
	if load == nil {
		return nil, fmt.Errorf("cache of %s: load is nil; give a function, or use FromHub", keys)
	}
	return start(hub, keys, options, func(ctx context.Context, id K, _ string, _ change.Position) (V, time.Time, error) {
		value, err := load(ctx, id)
		return value, time.Time{}, err
	})
}

func start[K, V any](hub *client.Client, keys string, options Options, load loader[K, V]) (*Cache[K, V], error) {
	expr, err := keyexpr.Parse(keys)
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	keyOf, err := keyFunc[K](expr)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cache of %s: %w", keys, err)
	case hub == nil:
		return nil, fmt.Errorf("cache of %s: the hub is nil; get one from client.New", keys)
	case options.MaxEntries < 0 || options.MaxAge < 0:
		return nil, fmt.Errorf("cache of %s: MaxEntries and MaxAge cannot be negative; zero gives the default", keys)
	}
	options.MaxEntries, options.MaxAge = cmp.Or(options.MaxEntries, 10_000), cmp.Or(options.MaxAge, 5*time.Minute)
	options.Logger = cmp.Or(options.Logger, slog.Default()).With("keys", keys)
	ctx, stop := context.WithCancel(context.Background())
	c := &Cache[K, V]{keys: expr, keyOf: keyOf, load: load, options: options, counts: stats.NewCounter(), stop: stop, stopped: make(chan struct{})}
	go c.follow(ctx, hub)
	return c, nil
}

// Get returns an id's value. Concurrent reads of one id share a load, which runs in the
// goroutine and with the context of the first.
func (c *Cache[K, V]) Get(ctx context.Context, id K) (V, error) {
	key := c.keyOf(id)
	for {
		g := c.current.Load()
		if g == nil {
			return c.readThrough(ctx, id, key)
		}
		e, found := g.entries.GetIfPresent(fold(key))
		if !found {
			if !c.watches(key) {
				return c.readThrough(ctx, id, key)
			}
			if e, found = g.reserve(key); !found {
				c.counts.RecordMisses(1)
				g.fill(ctx, key, e, func(after change.Position) (V, time.Time, error) { return c.load(ctx, id, key, after) })
				return e.value, e.err
			}
		}
		if e.key != key {
			return c.readThrough(ctx, id, key)
		}
		if err := e.wait(ctx); err != nil {
			return *new(V), err
		}
		if e.usable() {
			c.counts.RecordHits(1)
			return e.value, e.err
		}
		g.remove(key, e)
	}
}

// watches is false for text that no change can ever name, such as the key of an empty id.
func (c *Cache[K, V]) watches(key string) bool {
	return keyexpr.ValidateKey(key) == nil && c.keys.Matches(key)
}

// readThrough shares nothing, since a load that began earlier may have missed a change.
func (c *Cache[K, V]) readThrough(ctx context.Context, id K, key string) (V, error) {
	c.counts.RecordMisses(1)
	value, _, err := c.load(ctx, id, key, change.Position{})
	return value, err
}

// Invalidate forgets keys, and any loads of them that are under way. Keys of other
// expressions are ignored. A process that calls it after each of its own commits sees
// them at once, without waiting for the hub.
func (c *Cache[K, V]) Invalidate(keys ...string) {
	if g := c.current.Load(); g != nil {
		for _, key := range keys {
			g.invalidate(key)
		}
	}
}

// Stats returns the counts.
func (c *Cache[K, V]) Stats() Stats {
	counts := c.counts.Snapshot()
	s := Stats{Hits: counts.Hits, Loads: counts.Misses}
	if g := c.current.Load(); g != nil {
		s.Entries, s.Live = g.entries.EstimatedSize(), true
	}
	return s
}

// Close ends the watch and frees the entries. Later reads go straight through.
func (c *Cache[K, V]) Close() {
	c.stop()
	<-c.stopped
}
