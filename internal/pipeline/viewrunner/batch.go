package viewrunner

// The input stage stores an entry for each key that contributes or fails. Its first byte is its kind:
//
//	counted   contribution
//	expiring  time in Unix milliseconds(8) contribution, only in a view that keeps expired rows
//	failed    and, in a batch only, the reason

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
)

const (
	counted = iota + 1
	expiring
	failed
)

// entry is what the input stage stores for one key. It is empty for a key that has no part in the view.
type entry []byte

func (e entry) is(kind byte) bool { return len(e) > 0 && e[0] == kind }

func (e entry) contribution() []byte {
	switch {
	case e.is(counted):
		return e[1:]
	case e.is(expiring):
		return e[1+8:]
	}
	return nil
}

func (e entry) expiredBy(millis int64) bool {
	return e.is(expiring) && int64(binary.BigEndian.Uint64(e[1:])) <= millis
}

func (e entry) reason() string {
	if e.is(failed) {
		return string(e[1:])
	}
	return ""
}

// batch collects changes of the input, and turns them into a delta.
type batch struct {
	view       *View
	calculator calculator
	failures   *failureList
	delta      deltaBuilder
	// rows is the number of changes that were added, and size is about the memory that they take.
	rows, size int
	// largest is the most rows that a batch has had since releaseIfIdle.
	largest int

	// data has the key and the new entry of each update.
	data    []byte
	updates []update
}

// update gives the key data[start:keyEnd] the entry data[keyEnd:end], as of a time in Unix milliseconds.
type update struct {
	start, keyEnd, end int
	millis             int64
}

// add adds a change of a key whose contribution is retracted when it changes again.
func (b *batch) add(c *change.Change) {
	u := update{start: len(b.data), millis: int64(c.Version.Time / 1e6)}
	b.data = append(b.data, c.Key...)
	u.keyEnd = len(b.data)
	switch c.Op {
	case change.Put:
		b.data = b.appendEntry(b.data, c)
	case change.Expire:
		u.millis = math.MaxInt64 // An expiry has the version of its put, whose time is too early.
	}
	u.end = len(b.data)
	b.updates = append(b.updates, u)
	b.rows++
	b.size += u.end - u.start
}

// addEvent adds a put on the volume "none". It is never retracted, so no entry is stored for its key.
func (b *batch) addEvent(put *change.Change) error {
	start := len(b.data)
	b.data = b.appendEntry(b.data, put)
	e := entry(b.data[start:])
	b.data = b.data[:start]
	b.rows++
	b.size += len(e)
	if e.is(failed) {
		return b.failures.update([]byte(put.Key), false, e.reason())
	}
	b.delta.add(e.contribution(), 1)
	return nil
}

// appendEntry appends the entry for a put, which is nothing if the view leaves the row out.
func (b *batch) appendEntry(dst []byte, put *change.Change) []byte {
	start := len(dst)
	if b.view.KeepExpired && put.Expires != 0 {
		dst = binary.BigEndian.AppendUint64(append(dst, expiring), uint64(put.Expires))
	} else {
		dst = append(dst, counted)
	}
	header := len(dst)
	dst, err := b.calculator.contribute(dst, put)
	switch {
	case err != nil:
		return append(append(dst[:start], failed), err.Error()...)
	case len(dst) == header:
		return dst[:start]
	}
	return dst
}

// finish updates the stored entries, and empties the batch. It returns the groups of the delta.
func (b *batch) finish(contributions *packed.Map) (groups []byte, records []commitlog.Record, err error) {
	keyOf := func(i int) []byte { return b.data[b.updates[i].start:b.updates[i].keyEnd] }
	if records, err = contributions.Update(len(b.updates), keyOf, b.updateKey); err != nil {
		return nil, nil, err
	}
	b.largest = max(b.largest, b.rows)
	b.rows = 0
	b.size = 0
	b.data = b.data[:0]
	b.updates = b.updates[:0]
	groups, err = b.delta.finish()
	return groups, b.failures.takeRecords(records), err
}

// releaseIfIdle frees the memory of an empty batch, unless a load has used it since the last call.
func (b *batch) releaseIfIdle() {
	if b.largest < loadRows {
		b.data = nil
		b.updates = nil
		b.delta = deltaBuilder{calculator: b.calculator}
	}
	b.largest = 0
}

// updateKey adds the net effect of one key's updates to the delta, and returns the entry to store.
func (b *batch) updateKey(key, stored []byte, updates []int) ([]byte, error) {
	// The groups have the contribution of base, which the key's last entry will replace.
	base := entry(stored)
	current := base
	for _, i := range updates {
		u := &b.updates[i]
		// A row that has expired stays counted, even if the key is written again before the expiry is logged.
		if current.expiredBy(u.millis) {
			b.replace(base, current)
			base = nil
		}
		current = b.data[u.keyEnd:u.end]
	}
	b.replace(base, current)
	if err := b.failures.update(key, entry(stored).is(failed), current.reason()); err != nil {
		return nil, err
	}
	// Neither the reason of a failure nor the value of a copy is stored in an entry.
	if current.is(failed) {
		return current[:1], nil
	}
	contribution := current.contribution()
	return current[:len(current)-len(contribution)+len(b.calculator.retained(contribution))], nil
}

// replace adds to the delta what turns the contribution of one entry into that of another.
func (b *batch) replace(old, current entry) {
	contribution := current.contribution()
	if retracted := old.contribution(); retracted != nil {
		if bytes.Equal(retracted, b.calculator.retained(contribution)) {
			return
		}
		b.delta.add(retracted, -1)
	}
	b.delta.add(contribution, 1)
}
