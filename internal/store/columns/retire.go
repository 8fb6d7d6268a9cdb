package columns

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// makeRoom retires the tables of past epochs, and the one that is cheapest to build again if there are too many.
// The caller holds the lock.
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
