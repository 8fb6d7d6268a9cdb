package columns

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sort"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
)

const (
	// The tail is sealed once it has tailRows or tailBytes. Until then each scan parses its JSON.
	tailRows  = 1024
	tailBytes = 256 << 10
	// logReadBytes bounds the entries that are read from the log at once.
	logReadBytes = 1 << 20
	// indexEntryBytes is about how much memory an entry of writer.appended takes.
	indexEntryBytes = 20
	// maxSealed is the number of sealed segments that a location can tell apart.
	maxSealed = 1<<(32-rowBits) - 1
)

// writer applies the log to a table. It is not safe for concurrent use.
type writer struct {
	// next is the snapshot that is published next, but without the tail.
	next snapshot
	// baseParts is the number of parts at the start of next that are the base.
	baseParts int
	tail      *draft
	// generation counts the snapshots that were published, and changed says that the next one has other rows.
	generation uint64
	changed    bool
	// overhead is the memory of the parts that cannot be evicted.
	overhead int64
	// purges is State.Purges at the start of the build.
	purges int
	// err is why the table cannot be brought up to date.
	err error

	// appended finds the newest row of each key that has changed since the build. It is a hash table with linear
	// probing, which does not store the keys again, since millions of them would not fit in memory. Its values are
	// locations that count from the end of the base.
	appended map[uint32]uint32
	seed     maphash.Seed

	picker *picker
	reader rowReader
	// newEncoder makes an encoder for each seal. One that was kept would hold buffers that the pool does not count.
	newEncoder func() *encoder
}

// location is a row of a table. The tail counts as the part after the last.
type location struct{ part, row int }

// catchUp returns a snapshot with every commit up to state.Applied.
func (t *table) catchUp(ctx context.Context, state State) (*snapshot, error) {
	if s := t.current.Load(); s.point.Index >= state.Applied.Index {
		return s, nil
	}
	select {
	case t.writing <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	defer func() { <-t.writing }()
	err := t.replay(ctx, state)
	if t.writer.err != nil {
		t.retire(t.writer.err)
		return nil, t.writer.err
	}
	// A replay that was cancelled has stopped between two commits, so its work need not be lost.
	return t.publish(), err
}

// replay applies the log up to state.Applied. It goes no further, so that the storage has every row that a scan finds.
func (t *table) replay(ctx context.Context, state State) error {
	w := &t.writer
	for w.err == nil && w.next.point.Index < state.Applied.Index {
		entries, err := t.partition.log.Read(ctx, w.next.point.Index, logReadBytes)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || len(entries) == 0 {
			// The log was trimmed, or it cannot be read. A new build needs none of its past.
			w.err = errOutdated
			break
		}
		w.err = t.applyEntries(entries, state)
	}
	return w.err
}

func (t *table) applyEntries(entries []*follow.Entry, state State) error {
	w := &t.writer
	for _, entry := range entries {
		if entry.Index > state.Applied.Index {
			break
		}
		for i := range entry.Commit.Changes {
			c := &entry.Commit.Changes[i]
			if !t.holds(c.Key) {
				continue
			}
			if state.Purges != w.purges && c.Version.Wall().Before(state.PurgedBefore) {
				// Whether the storage has kept this change depends on a tombstone that it may have purged.
				return errOutdated
			}
			if err := w.apply(c); err != nil {
				return err
			}
		}
		w.next.point = entry.Point
	}
	t.pin(t.pinnedBytes())
	if cause := context.Cause(t.life); errors.Is(cause, errNoRoom) {
		return cause
	}
	return nil
}

// apply appends a change, unless the table has a newer one of its key.
func (w *writer) apply(c *change.Change) error {
	slot, at, found, err := w.locate(c.Key)
	if err != nil {
		return err
	}
	if found {
		version, err := w.versionAt(at)
		if err != nil || !c.Version.After(version) {
			return err
		}
		w.kill(at)
	}
	sealed := len(w.next.parts) - w.baseParts
	if sealed >= maxSealed {
		return errOutdated
	}
	w.appended[slot] = uint32(sealed<<rowBits | w.tail.rows())
	w.tail.addRow(c)
	w.picker.addCells(w.tail, documentOf(c))
	w.next.appended++
	w.changed = true
	if w.tail.full(1) {
		w.seal()
	}
	return nil
}

// documentOf returns the JSON in which a row's fields are found, if it has any.
func documentOf(row *change.Change) []byte {
	if row.Op != change.Put {
		return nil
	}
	return row.Document()
}

// locate returns the newest row of a key, and the slot of w.appended that the key has or would get.
func (w *writer) locate(key string) (slot uint32, at location, found bool, err error) {
	for slot = uint32(maphash.String(w.seed, key)); ; slot++ {
		packed, taken := w.appended[slot]
		if !taken {
			break
		}
		at = location{part: w.baseParts + int(packed>>rowBits), row: int(packed % segmentRows)}
		if other, err := w.keyAt(at); err != nil || string(other) == key {
			return slot, at, true, err
		}
	}
	at.part = sort.Search(w.baseParts, func(i int) bool { return w.next.parts[i].last >= key })
	if at.part == w.baseParts {
		return slot, at, false, nil
	}
	at.row, found, err = w.reader.find(w.next.parts[at.part].segment, key)
	return slot, at, found, err
}

func (w *writer) keyAt(at location) ([]byte, error) {
	if at.part == len(w.next.parts) {
		return w.tail.keys.at(at.row), nil
	}
	return w.reader.key(w.next.parts[at.part].segment, at.row)
}

func (w *writer) versionAt(at location) (change.Version, error) {
	if at.part == len(w.next.parts) {
		return w.tail.version(at.row), nil
	}
	return w.reader.version(w.next.parts[at.part].segment, at.row)
}

// kill clears the live bit of a row. It first copies a bitmap that a snapshot has.
func (w *writer) kill(at location) {
	if at.part == len(w.next.parts) {
		w.tail.live[at.row] = false
		return
	}
	p := &w.next.parts[at.part]
	if p.generation != w.generation {
		p.live = slices.Clone(p.live)
		p.generation = w.generation
	}
	p.live.Remove(at.row)
}

// seal turns the tail into a segment. Snapshots may refer to its draft, so that is not reused.
func (w *writer) seal() {
	encoder := w.newEncoder()
	sealed := encoder.encode(w.tail)
	w.overhead += sealed.overhead()
	w.next.parts = append(w.next.parts, sealed)
	w.tail = newDraft(encoder.fields)
}

func (t *table) pinnedBytes() int64 {
	w := &t.writer
	return w.overhead + t.blobs.overhead() + int64(len(w.appended)*indexEntryBytes+2*w.tail.size())
}

// publish makes all that was applied visible to scans.
func (t *table) publish() *snapshot {
	w := &t.writer
	if w.tail.rows() >= tailRows || w.tail.size() >= tailBytes {
		w.seal()
		t.pin(t.pinnedBytes())
	}
	w.picker.forget()
	s := w.next
	if last := t.current.Load(); last != nil && !w.changed {
		s.parts = last.parts
	} else {
		s.parts = append(make([]part, 0, len(s.parts)+1), s.parts...)
		if w.tail.rows() > 0 {
			s.parts = append(s.parts, borrowPart(w.tail, t.fields))
		}
	}
	w.changed = false
	w.generation++
	t.current.Store(&s)
	return &s
}
