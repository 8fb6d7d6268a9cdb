package sqldb

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/freshet-hub/freshet/change"
)

const (
	// copyRows is the number of rows from which COPY pays for its round trips.
	copyRows = 500

	// What comes before and after the rows of a binary COPY.
	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	copyTrailer = "\xff\xff"
)

// load sends the new keys of a large batch by COPY, which costs the server much
// less than an insert that is ready for a conflict. No one else can add them
// meanwhile: a key has one partition, and the transaction holds that one's mark.
func (postgresDialect) load(tx *transaction, s *store, changes []*change.Change) ([]*change.Change, error) {
	if len(changes) < copyRows {
		s.census.pass(changes)
		return changes, nil
	}
	known, fresh, err := s.sift(tx, changes)
	if err == nil {
		err = tx.run()
	}
	if err != nil || len(fresh) == 0 {
		return known, err
	}
	data := &copyData{columns: s.rows.columns, encoder: &s.encoder, changes: fresh}
	data.unread.WriteString(copyHeader)
	defer data.stop()
	return known, tx.await(func() error {
		return tx.conn.(postgresConnection).copyFrom(tx.ctx, s.rows.name, s.rows.columnNames(), data)
	})
}

// sift parts the changes whose keys the table may have from those whose keys it lacks.
func (s *store) sift(tx *transaction, changes []*change.Change) (known, fresh []*change.Change, err error) {
	if err := s.census.begin(tx, s.rows.name); err != nil {
		return nil, nil, err
	}
	has := s.census.add
	if !s.census.whole() {
		has, err = s.lookUp(tx, changes)
	}
	for _, c := range changes {
		if has(c.Key) {
			known = append(known, c)
		} else {
			fresh = append(fresh, c)
		}
	}
	return known, fresh, err
}

// lookUp returns a test of whether the table has a key, to be asked of each change in turn.
func (s *store) lookUp(tx *transaction, changes []*change.Change) (has func(key string) bool, err error) {
	var found []string
	for some := range slices.Chunk(changes, s.rowsAtOnce()) {
		keys := make([]string, len(some))
		for i, c := range some {
			keys[i] = c.Key
		}
		tx.queue(compose(`SELECT "key" FROM ? WHERE ? ORDER BY 1`, s.rows.name, s.keyIn(keys)).collect(&found))
	}
	return func(key string) bool {
		next := len(found) > 0 && found[0] == key
		if next {
			found = found[1:]
		}
		return next
	}, tx.run()
}

// copyData encodes changes as it is read, so the server works on one part while
// the next is made.
type copyData struct {
	mu      sync.Mutex
	unread  bytes.Buffer
	columns []column
	encoder *encoder
	changes []*change.Change
}

// stop ends the use of the encoder. When a connection breaks, the library
// returns without waiting for the goroutine that reads.
func (d *copyData) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes = nil
}

func (d *copyData) Read(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.changes) > 0 && d.unread.Len() < len(p) {
		d.encoder.reset()
		d.unread.Write(appendCopyRow(d.unread.AvailableBuffer(), d.columns, d.encoder.row(d.changes[0])))
		if d.changes = d.changes[1:]; len(d.changes) == 0 {
			d.unread.WriteString(copyTrailer)
		}
	}
	return d.unread.Read(p)
}

func appendCopyRow(dst []byte, columns []column, row []cell) []byte {
	const null = 0xffffffff
	be := binary.BigEndian
	dst = be.AppendUint16(dst, uint16(len(row)))
	for i, c := range row {
		switch {
		case !c.set:
			dst = be.AppendUint32(dst, null)
		case columns[i].kind == smallType:
			dst = be.AppendUint16(be.AppendUint32(dst, 2), uint16(c.number))
		case columns[i].kind == bigType:
			dst = be.AppendUint64(be.AppendUint32(dst, 8), uint64(c.number))
		default:
			dst = append(be.AppendUint32(dst, uint32(len(c.bytes))), c.bytes...)
		}
	}
	return dst
}
