package columns

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/store/batch"
)

// makeRoom retires the tables of past epochs, and the one that is cheapest to build again if there are too many.
func (c *Cache) makeRoom() {
	var smallest *table
	count := 0
	for _, t := range c.tables {
		if t.storage.State().Epoch != t.epoch {
			t.retire(errOutdated)
		}
		s := t.current.Load()
		if t.retired() || s == nil {
			continue
		}
		count++
		if smallest == nil || s.base < smallest.current.Load().base {
			smallest = t
		}
	}
	if count >= maxTables {
		smallest.retire(errRetired)
	}
}

// shedPinned retires tables, from the least recently used, until what cannot be evicted takes half the memory at most.
func (c *Cache) shedPinned() {
	c.mu.Lock()
	defer c.mu.Unlock()
	tables := slices.DeleteFunc(slices.Clone(c.tables), (*table).retired)
	lastUse := func(t *table) uint64 {
		if t.current.Load() == nil {
			return math.MaxUint64 // A table that is being built is in use.
		}
		return t.used
	}
	slices.SortFunc(tables, func(a, b *table) int { return cmp.Compare(lastUse(b), lastUse(a)) })
	room := c.pool.limit / 2
	for _, t := range tables {
		switch pinned := t.pinned.Load(); {
		case pinned <= room:
			room -= pinned
		case pinned > c.pool.limit/2:
			t.retire(errNoRoom)
		default:
			t.retire(errRetired)
		}
	}
}

// progressPoll is how often a scan that waits for a build looks whether that advances.
const progressPoll = 50 * time.Millisecond

// await waits for the build of a table. The last scan that gives up takes the build with it.
func (c *Cache) await(ctx context.Context, t *table) error {
	// The progress of any build counts, since this one may have to wait for another.
	progress := batch.Progress(ctx)
	poll := time.NewTicker(progressPoll)
	defer poll.Stop()
	for seen := c.chunksRead.Load(); ctx.Err() == nil; {
		select {
		case <-t.built:
			return t.buildErr
		case <-ctx.Done():
		case <-poll.C:
		}
		if read := c.chunksRead.Load(); read != seen {
			seen = read
			progress()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.waiting--
	if t.waiting == 0 && t.current.Load() == nil {
		t.retire(errRetired)
	}
	return context.Cause(ctx)
}

// startBuild fixes a table's fields, and returns the time of the last scan of each. A build never waits for those of
// other tables, whose databases may be slow.
func (c *Cache) startBuild(t *table) (used []uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.started = true
	c.building++
	if c.building > maxBuilds {
		return nil, batch.ErrDeclined
	}
	c.builds.Add(1)
	return slices.Clone(t.fieldUse), context.Cause(t.life)
}

// endBuild records the result of a build, and retires the tables that a new one makes needless.
func (c *Cache) endBuild(t *table, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(t.built)
	c.building--
	replaces := t.replaces
	t.replaces = nil
	t.buildErr = err
	if err != nil {
		t.retire(err)
	}
	if cause := context.Cause(t.life); errors.Is(cause, errNoRoom) {
		c.logger.Warn("queries read the database, since the column cache has no room", "keys", t.keys, "error", cause)
		until := time.Now().Add(retryOversized)
		c.oversized = append(c.oversized, oversized{t.epoch, t.keys.String(), len(t.fields), until})
	}
	if t.retired() {
		return
	}
	for _, other := range c.tables {
		needless := other.sameRows(t.epoch, t.keys) && other.current.Load() != nil && t.hasAll(other.fields)
		if other != t && (needless || other == replaces) {
			other.retire(errRetired)
		}
	}
}

func (c *Cache) remove(t *table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tables = slices.DeleteFunc(c.tables, func(other *table) bool { return other == t })
}

func (c *Cache) idleFor(t *table) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(t.usedAt)
}
