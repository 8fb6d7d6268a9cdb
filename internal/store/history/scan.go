package history

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/middleware"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// pageRows is the number of rows on a page of a walk.
	pageRows = 1000
	// PageBytes is the size of the values at which any page ends.
	PageBytes = 2 << 20
)

// span is a bounded scan of the rows with from <= key < to.
type span struct {
	from, to string
	reverse  bool
	rows     int
}

// rest returns what is left of the span after a row.
func (s span) rest(rowKey string) span {
	if s.reverse {
		s.to = rowKey
	} else {
		s.from = rowKey + "\x01"
	}
	return s
}

// reader reads a companion on behalf of one snapshot, from any goroutine. It believes a database only if that returns a
// checkpoint which still has all that the snapshot promised.
type reader struct {
	recorder *recorder
	snapshot *snapshot
	// needs is the earliest time whose versions the read relies on.
	needs Instant
	// examined counts the rows that were read.
	examined int
}

// ownReader returns a reader for the recorder's own goroutine.
func (r *recorder) ownReader() *reader {
	return &reader{recorder: r, snapshot: r.snapshot.Load(), needs: r.next.checkpoint.Trimmed}
}

var errWentBack = errors.New("its database was emptied or rolled back; try again")

// use calls read with the driver, and verifies the checkpoint that this returns.
func (r *reader) use(ctx context.Context, read func(storage.Driver) (storage.Marks, error)) error {
	recorder := r.recorder
	recorder.reading.RLock()
	defer recorder.reading.RUnlock()
	var marks storage.Marks
	err := errWentBack
	// The recorder raises the epoch before it closes a driver, so this one is open if the epoch is the same.
	if recorder.snapshot.Load().epoch == r.snapshot.epoch {
		marks, err = read(r.snapshot.driver)
	}
	if err == nil {
		err = r.verify(marks.Of(0))
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil || wire.CodeOf(err) != "":
		return err
	}
	recorder.checkRequested.Store(true)
	recorder.wake()
	return recorder.errUnavailable(err)
}

// verify fails unless the checkpoint that came with some rows still has all that the read relies on.
func (r *reader) verify(mark storage.Mark) error {
	latest := r.recorder.snapshot.Load()
	promised := &r.snapshot.checkpoint
	found := latest.checkpoint
	if mark != latest.mark {
		found, _ = parseCheckpoint(mark) // One that cannot be read has another Began.
	}
	sameHistory := latest.epoch == r.snapshot.epoch && found.Began == promised.Began
	wentBack := found.Position.Log != promised.Position.Log || found.Position.Index < promised.Position.Index ||
		promised.Rewritten.After(found.Rewritten) || found.Trimmed < promised.Trimmed ||
		promised.Erased.After(found.Erased) || found.Pruning && !promised.Pruning
	switch {
	case !sameHistory || wentBack:
		return errWentBack
	case !latest.attached:
		// A database without transactions may have half of the batch that failed.
		return errors.New("a write to it has failed; try again")
	case found.Trimmed > r.needs:
		return errTooEarly(r.needs, found.Trimmed)
	}
	for _, p := range promised.Parts {
		if _, covered := found.start(p.Keys); !covered {
			return errors.New("its keys changed meanwhile; try again")
		}
	}
	return nil
}

func errTooEarly(asked, start Instant) error {
	return wire.Errorf(wire.Invalid, "the history of these keys goes back to %s, so it cannot answer for %s",
		start.Wall().Format(time.RFC3339Nano), asked.Wall().Format(time.RFC3339Nano))
}

// scan passes the first rows of a span to visit, which may not keep them. The rows count only if scan returns no
// error. If the span may have more rows, scan returns the rest of it.
func (r *reader) scan(ctx context.Context, s span, visit func(row *change.Change) error) (rest *span, _ error) {
	if s.from >= s.to {
		return nil, nil
	}
	plan := storage.Plan{From: s.from, To: s.to, Reverse: s.reverse, Want: s.rows}
	var rows, bytes int
	err := r.use(ctx, func(driver storage.Driver) (storage.Marks, error) {
		var failure error
		report, err := driver.Scan(ctx, plan, func(row *change.Change) bool {
			rows++
			bytes += len(row.Value)
			failure = visit(row)
			if rows == s.rows || bytes >= PageBytes {
				rest = new(s.rest(strings.Clone(row.Key)))
			}
			return failure == nil && rest == nil
		})
		return report.Marks, errors.Join(err, failure)
	})
	r.examined += rows
	return rest, err
}

// storedRecord is a record that owns its memory, and the row that it was read from.
type storedRecord struct {
	Record
	rowKey     string
	rowVersion change.Version
}

func decodeStored(row *change.Change) (storedRecord, error) {
	record, err := decodeRecord(row)
	record.Value = slices.Clone(record.Value)
	return storedRecord{Record: record, rowKey: strings.Clone(row.Key), rowVersion: row.Version}, err
}

// records is scan for version rows and base rows.
func (r *reader) records(ctx context.Context, s span) (records []storedRecord, rest *span, err error) {
	rest, err = r.scan(ctx, s, func(row *change.Change) error {
		record, err := decodeStored(row)
		records = append(records, record)
		return err
	})
	return records, rest, err
}

// references is scan for index rows.
func (r *reader) references(ctx context.Context, s span) (references []reference, rest *span, err error) {
	rest, err = r.scan(ctx, s, func(row *change.Change) error {
		reference, err := decodeReference(row)
		references = append(references, reference)
		return err
	})
	return references, rest, err
}

// get returns the records of some row keys, in their order. A row that does not exist gives the zero record.
func (r *reader) get(ctx context.Context, rowKeys []string) ([]storedRecord, error) {
	records := make([]storedRecord, 0, len(rowKeys))
	for batch := range slices.Chunk(rowKeys, middleware.BatchKeys) {
		err := r.use(ctx, func(driver storage.Driver) (storage.Marks, error) {
			rows, marks, err := driver.Get(ctx, batch)
			for i := 0; err == nil && i < len(rows); i++ {
				var record storedRecord
				if rows[i].Key != "" {
					record, err = decodeStored(&rows[i])
				}
				records = append(records, record)
			}
			return marks, err
		})
		if err != nil {
			return nil, err
		}
	}
	r.examined += len(rowKeys)
	return records, nil
}

// fetch returns the records of the first references, as many as PageBytes allows.
func (r *reader) fetch(ctx context.Context, references []reference) ([]storedRecord, error) {
	var rowKeys []string
	bytes := 0
	for _, reference := range references {
		if bytes >= PageBytes {
			break
		}
		bytes += reference.size
		rowKeys = append(rowKeys, versionKey(reference.key, reference.stamp))
	}
	return r.get(ctx, rowKeys)
}
