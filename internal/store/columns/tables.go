package columns

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/keyexpr"
)

const (
	// maxTables bounds the goroutines and the open files of the cache, and maxBuilds the memory of its builds.
	maxTables = 256
	maxBuilds = 4
	// maxInherited is how many fields a new table takes over from others, besides those of its own scan. It keeps an
	// export of hundreds of fields from slowing every later build.
	maxInherited = 32
	// retryOversized is how long a table that did not fit is not tried again.
	retryOversized = 10 * time.Minute
)

// demand is what a scan needs of a table.
type demand struct {
	partition *Partition
	storage   Storage
	epoch     any
	keys      keyexpr.Expr
	fields    []field
	// now is the pool's time of the scan.
	now uint64
	// outdated is the last table that the scan could not use, or nil.
	outdated *table
	// waits counts the builds that the scan has waited for.
	waits int
}

// oversized remembers a table that did not fit.
type oversized struct {
	epoch  any
	keys   string
	fields int
	until  time.Time
}

// sameRows reports whether a table has exactly the rows of an epoch and some keys.
func (t *table) sameRows(epoch any, keys keyexpr.Expr) bool {
	return t.epoch == epoch && t.keys.String() == keys.String() && !t.retired()
}

// acquire returns a table for a scan, which has to release it. If built is false, the scan must call await first.
func (c *Cache) acquire(d *demand) (t *table, built bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t = c.findBuilt(d); t != nil {
		t.use(d)
		c.rebuildIfDue(t, d)
		return t, true, nil
	}
	if t = c.findUnbuilt(d); t == nil {
		if len(d.fields) >= c.tooManyFields(d) {
			return nil, false, batch.ErrDeclined
		}
		t = c.create(d)
	}
	t.use(d)
	t.waiting++
	d.waits++
	return t, false, nil
}

// findBuilt returns the newest table with the fields and exactly the keys of a scan, or else one with more keys.
func (c *Cache) findBuilt(d *demand) (wider *table) {
	for _, t := range slices.Backward(c.tables) {
		switch {
		case t.epoch != d.epoch || t.current.Load() == nil || t.retired() || !t.hasAll(d.fields):
		case t.sameRows(d.epoch, d.keys):
			return t
		case wider == nil && t.keys.Includes(d.keys):
			wider = t
		}
	}
	return wider
}

// findUnbuilt returns a table whose build a scan can share. One that has not started takes on the scan's fields, so
// any number of first queries cost two passes at most.
func (c *Cache) findUnbuilt(d *demand) *table {
	for _, t := range c.tables {
		if !t.sameRows(d.epoch, d.keys) || t.current.Load() != nil {
			continue
		}
		if !t.started {
			for _, f := range d.fields {
				t.addField(f, d.now)
			}
		}
		if t.hasAll(d.fields) {
			return t
		}
	}
	return nil
}

func (t *table) addField(f field, used uint64) {
	if t.indexOf(f) < 0 {
		t.fields = append(t.fields, f)
		t.fieldUse = append(t.fieldUse, used)
	}
}

// use records that a scan has taken the table, and wakes the table's goroutine.
func (t *table) use(d *demand) {
	t.users.Add(1)
	t.used = d.now
	t.usedAt = time.Now()
	for _, f := range d.fields {
		t.fieldUse[t.indexOf(f)] = d.now
	}
	select {
	case t.scanned <- struct{}{}:
	default:
	}
}

// rebuildIfDue starts to build a replacement for a table that needs one. The old table serves until that is built.
func (c *Cache) rebuildIfDue(t *table, d *demand) {
	if !t.current.Load().needsRebuild() || t.beingReplaced {
		return
	}
	same := *d
	same.keys = t.keys
	if len(d.fields) >= c.tooManyFields(&same) {
		t.retire(errRetired)
		return
	}
	t.beingReplaced = true
	replacement := c.create(&same)
	replacement.replaces = t
	replacement.waiting++
}

// tooManyFields returns the least number of fields with which a table of the scan's rows has lately not fitted. If
// there was no such table, it returns more than a new table can have.
func (c *Cache) tooManyFields(d *demand) int {
	c.oversized = slices.DeleteFunc(c.oversized, func(o oversized) bool { return time.Now().After(o.until) })
	least := len(d.fields) + maxInherited + 1
	for _, o := range c.oversized {
		if o.epoch == d.epoch && o.keys == d.keys.String() {
			least = min(least, o.fields)
		}
	}
	return least
}

// create starts the goroutine of a new table.
func (c *Cache) create(d *demand) *table {
	t := &table{
		partition: d.partition,
		storage:   d.storage,
		epoch:     d.epoch,
		keys:      d.keys,
		built:     make(chan struct{}),
		scanned:   make(chan struct{}, 1),
		writing:   make(chan struct{}, 1),
		used:      d.now,
		usedAt:    time.Now(),
	}
	t.life, t.retire = context.WithCancelCause(d.partition.life)
	t.blobs.pool = &c.pool
	t.blobs.file.space = c.space
	t.blobs.onFull = func(err error) { t.retire(fmt.Errorf("%w: %w", errNoRoom, err)) }
	t.users.Store(1)
	for _, f := range d.fields {
		t.addField(f, d.now)
	}
	if c.tooManyFields(d) > len(d.fields)+maxInherited {
		c.inheritFields(t, d)
	}
	var earlierBuild <-chan struct{}
	for _, other := range c.tables {
		if other.sameRows(d.epoch, d.keys) && other.current.Load() == nil {
			earlierBuild = other.built
		}
	}
	c.makeRoom()
	c.tables = append(c.tables, t)
	d.partition.running.Go(func() { t.run(earlierBuild) })
	return t
}

// inheritFields adds the fields that were scanned last in other tables of the same storage and keys, and in the table
// that the scan has just found outdated.
func (c *Cache) inheritFields(t *table, d *demand) {
	type use struct {
		field field
		at    uint64
	}
	var uses []use
	for _, other := range append(slices.Clip(c.tables), d.outdated) {
		if other != nil && other.epoch == t.epoch && other.keys.String() == t.keys.String() {
			for i, f := range other.fields {
				uses = append(uses, use{f, other.fieldUse[i]})
			}
		}
	}
	slices.SortStableFunc(uses, func(a, b use) int { return cmp.Compare(b.at, a.at) })
	for _, u := range uses {
		if len(t.fields) < len(d.fields)+maxInherited {
			t.addField(u.field, u.at)
		}
	}
}
