package hub

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/wire"
)

// unleasedBytes is the largest value that a get holds without a lease.
const unleasedBytes = 16 << 10

// sizeHints is a lock-free cache of the sizes of large values. It lets a get wait for memory before it fetches such
// a value, and not while it holds it. Each slot packs the upper half of a key's hash above a size. A collision only
// gives a wrong hint, which the get corrects.
type sizeHints struct {
	seed  maphash.Seed
	slots [4096]atomic.Uint64
}

// lookup returns a key's slot, the tag that marks the slot as that key's, and the hinted size, which is zero if there
// is no hint.
func (s *sizeHints) lookup(key string) (slot *atomic.Uint64, tag uint64, size int) {
	hash := maphash.String(s.seed, key)
	slot = &s.slots[hash%uint64(len(s.slots))]
	tag = hash >> 32 << 32
	if stored := slot.Load(); stored>>32<<32 == tag {
		size = int(stored - tag)
	}
	return slot, tag, size
}

// Get returns the current row of a key, or fails with wire.NotFound. It first waits until the key's home has applied
// the position after, which may be zero. It grows the lease to cover the row.
func (h *Hub) Get(
	ctx context.Context, c *auth.Caller, key string, after change.Position, lease *admission.Lease,
) (change.Change, error) {
	if err := requireKey(c, auth.Read, key); err != nil {
		return change.Change{}, err
	}
	after, err := h.afterViewOfKey(ctx, c, key, after)
	if err != nil {
		return change.Change{}, err
	}
	for {
		slot, tag, expected := h.sizes.lookup(key)
		if expected > unleasedBytes {
			if err := lease.Grow(ctx, expected); err != nil {
				return change.Change{}, err
			}
		}
		row, err := h.partitions.Get(ctx, key, after)
		if err != nil {
			return change.Change{}, err
		}
		size := len(row.Value)
		if size != expected && max(size, expected) > unleasedBytes {
			slot.Store(tag | uint64(size))
		}
		switch {
		case row.Op == 0:
			return row, wire.Errorf(wire.NotFound, "%s has no value", key).About(key)
		case size <= unleasedBytes || lease.Try(size):
			return row, nil
		}
		// The row is dropped, and fetched again once there is room for it.
		if err := lease.Grow(ctx, size); err != nil {
			return change.Change{}, err
		}
	}
}

// MaxReplyBytes limits a reply that has to be held in memory whole.
const MaxReplyBytes = 32 << 20

// ErrLargeReply is the error for a reply that exceeds MaxReplyBytes.
var ErrLargeReply = wire.Errorf(wire.TooLarge,
	"the answer is past the limit of 32 MiB; ask for fewer keys, or set page.limit and follow the token")

// GetAll returns the current row of each key, or the zero Change for an absent one. It reads the keys concurrently,
// so that they share round trips. It grows the lease to cover both the rows and a reply that is built from them.
func (h *Hub) GetAll(
	ctx context.Context, c *auth.Caller, keys []string, lease *admission.Lease,
) ([]change.Change, error) {
	for _, key := range keys {
		if err := requireKey(c, auth.Read, key); err != nil {
			return nil, err
		}
	}
	return admission.Fetch(ctx, lease, func(hold func(int) error) ([]change.Change, error) {
		const rowBytes = 128 // This is the size of a Change without its key and value.
		size := rowBytes * len(keys)
		if err := hold(2 * size); err != nil {
			return nil, err
		}
		var mu sync.Mutex
		rows := make([]change.Change, len(keys))
		reads, running := errgroup.WithContext(ctx)
		reads.SetLimit(16)
		for i := 0; i < len(keys) && running.Err() == nil; i++ {
			reads.Go(func() error {
				row, err := h.partitions.Get(running, keys[i], change.Position{})
				if err != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				size += row.Size()
				if size-rowBytes*len(keys) > MaxReplyBytes {
					return ErrLargeReply
				}
				if err := hold(2 * size); err != nil {
					return err
				}
				rows[i] = row
				return nil
			})
		}
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		return rows, context.Cause(ctx)
	})
}
