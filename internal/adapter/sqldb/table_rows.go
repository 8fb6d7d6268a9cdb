package sqldb

// What a table sink finds out about the rows that its table has.

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	mapping "github.com/freshet-hub/freshet/internal/column"
	"github.com/freshet-hub/freshet/internal/sink"
)

const (
	noteFilled, noteEmpty = "1 filled", "1 empty"
	toMicroseconds        = "2006-01-02T15:04:05.000000"
	// listRows is the size of a page of rows.
	listRows = 4000
)

// trace is what the ledger's note says is in the table. The note says so only after the
// row is committed, and stops before its deletion is. So a table that lacks it was
// emptied by someone else.
type trace struct {
	// filled says that it has a row.
	filled bool
	// witness is the key of one, if the table is shared with the cluster's other
	// partitions. They may have begun to fill it again before this one looks.
	witness string
}

func readTrace(note string) (trace, error) {
	if witness, filled := strings.CutPrefix(note, noteFilled); filled {
		return trace{true, strings.TrimPrefix(witness, " ")}, nil
	} else if note != "" && note != noteEmpty {
		return trace{}, errors.New("the sink's place is not of format 1; a newer Freshet may have written it")
	}
	return trace{}, nil
}

// note has the ledger keep a trace, without moving on from a place.
func (w *tableWriter) note(ctx context.Context, at sink.Place, t trace) error {
	if t == w.noted {
		return nil
	}
	text := noteEmpty
	if w.noted = t; t.witness != "" {
		text = noteFilled + " " + t.witness
	} else if t.filled {
		text = noteFilled
	}
	return w.ledger.Once(ctx, at, text, func() error { return nil })
}

func (w *tableWriter) firstKey(direction string) fragment {
	return compose("SELECT ? FROM ? ORDER BY 1"+direction+" LIMIT 1", typedKey, w.table.quoted)
}

func (w *tableWriter) findKey(key string) fragment {
	return compose("SELECT ? FROM ? WHERE ? = ?", typedKey, w.table.quoted, typedKey, key)
}

// verify returns sink.ErrLost unless the table is as the note says. Lock is from tableDialect.lock.
func (w *tableWriter) verify(tx *transaction, lock string) error {
	var first, witness []string
	tx.queue(compose("?"+lock, w.firstKey("")).collect(&first))
	if w.noted.witness != "" {
		tx.queue(w.findKey(w.noted.witness).collect(&witness))
	}
	if err := tx.run(); err != nil {
		return err
	} else if w.noted.filled && first == nil || w.noted.witness != "" && witness == nil {
		return sink.ErrLost
	}
	return nil
}

// retrace returns the trace of the table once rows were applied. The witness is the one
// that there was, else the last key that was put, else one among the table's first.
func (w *tableWriter) retrace(tx *transaction, rows []*typedRow) (trace, error) {
	var keys []string
	if w.share == nil {
		err := tx.run(w.firstKey("").collect(&keys))
		return trace{filled: keys != nil}, err
	}
	var put string
	for _, row := range rows {
		if row.Op == change.Put {
			put = row.Key
		}
	}
	for _, query := range []fragment{
		w.findKey(w.noted.witness), w.findKey(put),
		compose("SELECT ? FROM ? ORDER BY 1 LIMIT ?", typedKey, w.table.quoted, listRows),
	} {
		if err := tx.run(query.collect(&keys)); err != nil {
			return trace{}, err
		} else if at := slices.IndexFunc(keys, w.share.Holds); at >= 0 {
			return trace{true, keys[at]}, nil
		}
	}
	return trace{}, nil
}

// Probe implements sink.Prober.
func (w *tableWriter) Probe(ctx context.Context, _ sink.Place) error {
	return w.explain(w.db.transact(ctx, lookup, func(tx *transaction) error { return w.verify(tx, "") }))
}

// List implements sink.Lister. A row is a sink's if its time of arrival is that in its version.
func (w *tableWriter) List(ctx context.Context, after string) (rows []sink.Row, err error) {
	arrival := name(mapping.Arrival).of(w.dialect.timeText())
	query := compose("SELECT ?, ?, ? FROM ? WHERE ? > ? ORDER BY 1 LIMIT ?", typedKey, typedVersion, arrival, w.table.quoted, typedKey, after, listRows)
	err = w.db.run(ctx, snapshot, query.rows(func(found scanner) error {
		var row sink.Row
		var version, arrived sql.NullString
		err := found.Scan(&row.Key, &version, &arrived)
		if v, _ := change.ParseVersion(version.String); strings.HasPrefix(arrived.String, v.Wall().Format(toMicroseconds)) {
			row.Version = v
		}
		rows = append(rows, row)
		return err
	}))
	return rows, w.explain(err)
}
