// Package admission is the hub's admission control: it limits the memory and the connections that requests hold, so
// that an overloaded hub refuses work quickly and does not run out of memory.
//
// A Budget is memory that requests of one kind share, and a Lease is one request's part of it. A Gate limits reads
// whose size is known only afterwards. Connections limits the open connections.
package admission

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

const (
	// smallLease is the size up to which a lease may overdraw its budget by a quarter, so that large requests cannot
	// starve small ones.
	smallLease = 64 << 10
	// evictAfter is how long a lease may stay stalled while other requests wait for its memory.
	evictAfter = time.Second
	// waitTimeout is how long Lease.Grow and Gate.Enter wait for room.
	waitTimeout = 2 * time.Second
)

// Budget is memory that requests of one kind share.
//
// A plain weighted semaphore is not enough, for two reasons. A request learns its size as it goes, so several large
// leases can each wait for memory that the others hold; the smaller ones then fail, so that the largest can finish.
// And a request can stall on a slow client or database while it holds memory; it is then evicted if others wait.
type Budget struct {
	name string
	size int

	mu   sync.Mutex
	used int
	// stalled has the leases that are inside RunEvictable.
	stalled map[*Lease]struct{}
	// growing has the large leases that are waiting in Grow, with the size that each wants.
	growing map[*Lease]int
	// changed is closed to wake the leases that wait. It is nil while none waits.
	changed chan struct{}
}

// NewBudget returns a budget of size bytes. Its name appears in errors and in metrics.
func NewBudget(name string, size int) *Budget {
	return &Budget{name: name, size: size, stalled: map[*Lease]struct{}{}, growing: map[*Lease]int{}}
}

// Name returns the budget's name.
func (b *Budget) Name() string { return b.name }

// Size returns the bytes that the budget has in all.
func (b *Budget) Size() int { return b.size }

// Free returns the bytes that are not leased.
func (b *Budget) Free() int { return max(0, b.size-b.Used()) }

// Used returns the bytes that are leased.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// Lease is one request's share of a budget. One goroutine uses it at a time.
type Lease struct {
	budget       *Budget
	bytes        int
	evict        func()
	stalledSince time.Time
}

// Lease returns an empty lease. The budget calls evict, from another goroutine, when the lease has stalled and its
// memory is needed. That function must make the stalled operation fail.
func (b *Budget) Lease(evict func()) *Lease { return &Lease{budget: b, evict: evict} }

// Sibling returns an empty lease for another goroutine of the same request.
func (l *Lease) Sibling() *Lease { return l.budget.Lease(l.evict) }

// Try raises the lease to bytes if there is room, and reports whether it did. A request for more than the largest
// possible lease is granted as that lease.
func (l *Lease) Try(bytes int) bool {
	if bytes <= l.bytes {
		return true
	}
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	return l.tryLocked(bytes)
}

func (l *Lease) tryLocked(bytes int) bool {
	b := l.budget
	bytes = min(bytes, b.maxLease())
	if bytes <= l.bytes {
		return true
	}
	limit := b.size
	if bytes <= smallLease {
		limit += b.size / 4
	}
	if b.used-l.bytes+bytes > limit {
		return false
	}
	// While large leases wait to grow, no other lease may become large, or they might never get their turn.
	if len(b.growing) > 0 && l.bytes <= smallLease && bytes > smallLease {
		return false
	}
	b.used += bytes - l.bytes
	l.bytes = bytes
	return true
}

// maxLease returns the size of the largest possible lease.
func (b *Budget) maxLease() int { return b.size / 8 * 7 }

// Grow raises the lease to bytes. It fails with wire.Overloaded if there is no room within waitTimeout, or sooner if
// the lease keeps a larger one from growing.
func (l *Lease) Grow(ctx context.Context, bytes int) error {
	if l.Try(bytes) {
		return nil
	}
	overloaded := wire.Errorf(wire.Overloaded, "the hub's memory for %s is taken; try again shortly", l.budget.name)
	ctx, cancel := context.WithTimeoutCause(ctx, waitTimeout, overloaded)
	defer cancel()
	if l.bytes <= smallLease {
		return l.Wait(ctx, bytes)
	}
	b := l.budget
	b.mu.Lock()
	b.growing[l] = min(bytes, b.maxLease())
	b.wake()
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.growing, l)
		b.wake()
	}()
	return l.wait(ctx, bytes, overloaded)
}

var errNoRoom = wire.Errorf(wire.Overloaded, "the hub's memory is taken; try again shortly")

// Fetch runs read, and grows the lease by the size of its result.
//
// The read calls hold with the number of bytes that it has gathered so far, and must return if that fails. Calls of
// hold must not overlap. After such a failure Fetch waits for more memory and runs the read again from the start, so
// that no request waits for memory while it holds rows that no lease covers.
func Fetch[T any](ctx context.Context, l *Lease, read func(hold func(bytes int) error) (T, error)) (T, error) {
	base := l.bytes
	for {
		wanted := 0
		result, err := read(func(bytes int) error {
			if base+bytes <= l.bytes || l.Try(base+bytes+bytes/4) {
				return nil
			}
			wanted = bytes
			return errNoRoom
		})
		if wanted == 0 || !errors.Is(err, errNoRoom) {
			return result, err
		}
		if err := l.Grow(ctx, base+2*wanted); err != nil {
			return *new(T), err
		}
	}
}

// Wait raises the lease to bytes. Unlike Grow, it waits until ctx is done.
func (l *Lease) Wait(ctx context.Context, bytes int) error { return l.wait(ctx, bytes, nil) }

// wait blocks until the lease has bytes. If errBlocking is not nil, wait returns it as soon as the lease keeps a
// larger one from growing.
func (l *Lease) wait(ctx context.Context, bytes int, errBlocking error) error {
	b := l.budget
	for {
		b.mu.Lock()
		if l.tryLocked(bytes) {
			b.mu.Unlock()
			return nil
		}
		if errBlocking != nil && l.blocksLarger() {
			delete(b.growing, l)
			b.mu.Unlock()
			return errBlocking
		}
		b.evictOne()
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		changed := b.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(evictAfter / 4): // A stalled lease may have become old enough to evict.
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// blocksLarger reports whether the growing leases hold so much that the largest of them, which is not l, cannot get
// what it wants.
func (l *Lease) blocksLarger() bool {
	b := l.budget
	largest := l
	held := 0
	for other := range b.growing {
		held += other.bytes
		if other != l && other.bytes >= largest.bytes {
			largest = other
		}
	}
	return largest != l && held-largest.bytes+b.growing[largest] > b.size
}

// evictOne evicts the lease that has been stalled longest, if that is longer than evictAfter.
func (b *Budget) evictOne() {
	var oldest *Lease
	for l := range b.stalled {
		if oldest == nil || l.stalledSince.Before(oldest.stalledSince) {
			oldest = l
		}
	}
	if oldest != nil && time.Since(oldest.stalledSince) > evictAfter {
		delete(b.stalled, oldest)
		oldest.evict()
	}
}

// RunEvictable runs fn, which waits on a client or on a database. If fn takes long while other requests need the
// lease's memory, the lease is evicted. A lease that holds very little is never evicted.
func (l *Lease) RunEvictable(fn func()) {
	if l.bytes < smallLease/2 {
		fn()
		return
	}
	b := l.budget
	b.mu.Lock()
	l.stalledSince = time.Now()
	b.stalled[l] = struct{}{}
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.stalled, l)
	}()
	fn()
}

// Release empties the lease, which may then grow again.
func (l *Lease) Release() {
	if l.bytes == 0 {
		return
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= l.bytes
	l.bytes = 0
	b.wake()
}

func (b *Budget) wake() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}
