package sqldb

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	mapping "github.com/freshet-hub/freshet/internal/column"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/wire"
)

const (
	typedKey     name = mapping.Key
	typedVersion name = mapping.Version
)

// typedRow is a change with, for a put, a parameter for each column.
type typedRow struct {
	*change.Change
	cells []any
}

// tableWriter is the sink.Writer of a table.
type tableWriter struct {
	db      *database
	dialect tableDialect
	table   *typedTable
	reader  *mapping.Reader
	ledger  sink.Ledger
	noted   trace
	// share is nil unless other partitions write to the table too.
	share *wire.Share
	// file is a SQLite database's, and opened what was at that path at first.
	file   string
	opened os.FileInfo
}

func (w *tableWriter) Close() error { return w.db.close() }

// Write is one transaction.
func (w *tableWriter) Write(ctx context.Context, commits []sink.Commit) error {
	rows := w.read(commits)
	if len(rows) == 0 {
		return nil
	}
	refused := map[*change.Change]string{}
	var left trace
	err := w.db.transact(ctx, durable, func(tx *transaction) (err error) {
		if err := w.verify(tx, w.dialect.lock(tx, w.table)); err != nil {
			return err
		}
		if err := w.settle(tx, rows, refused); err != nil {
			return err
		}
		if left, err = w.retrace(tx, rows); err != nil || left == w.noted {
			return err
		}
		// A crash may come on either side of the commit, so the note claims nothing across it.
		return w.note(ctx, commits[0].Before, trace{})
	})
	if err == nil {
		err = w.note(ctx, commits[0].Before, left)
	}
	if err = w.explain(err); err != nil {
		return err
	}
	for c, reason := range refused {
		w.ledger.Reject(c, reason)
	}
	return nil
}

// explain names the table in the outcome of a transaction. One that went to a SQLite
// file which was removed or replaced meanwhile is lost, even if it succeeded.
func (w *tableWriter) explain(err error) error {
	if w.noted.filled && w.db.noTable(err) {
		err = sink.ErrLost
	} else if w.file != "" {
		if now, _ := os.Stat(w.file); !os.SameFile(w.opened, now) {
			err = sink.ErrLost
		}
	}
	if err != nil {
		return fmt.Errorf("table %s: %w", w.table.title, err)
	}
	return nil
}

// read returns the rows of the changes that fit, and rejects the others.
func (w *tableWriter) read(commits []sink.Commit) (rows []*typedRow) {
	for _, commit := range commits {
		for i := range commit.Changes {
			row := &typedRow{Change: &commit.Changes[i]}
			if err := w.fill(row); err != nil {
				w.ledger.Reject(row.Change, err.Error())
			} else {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// fill gives a put its cells.
func (w *tableWriter) fill(row *typedRow) error {
	if row.Op != change.Put {
		return nil
	}
	values, err := w.reader.Read(row.Change)
	if err != nil {
		return err
	}
	row.cells = make([]any, len(values))
	for i, c := range w.table.Columns {
		if values[i].Null {
			continue
		} else if row.cells[i], err = w.dialect.cell(c, &values[i]); err != nil {
			return c.Refuse("%v", err)
		}
	}
	return nil
}

// settle applies rows. If the database refuses one, it applies each half in turn, down to
// the rows at fault. That keeps their order, so a row that only clashed with one which
// was about to go is not among them.
func (w *tableWriter) settle(tx *transaction, rows []*typedRow, refused map[*change.Change]string) error {
	release := compose("RELEASE SAVEPOINT attempt").exec()
	tx.do("SAVEPOINT attempt")
	err := w.apply(tx, rows)
	if err == nil {
		tx.queue(release)
		return nil
	}
	reason := w.dialect.refusal(err)
	if reason == "" {
		return err
	}
	if err := tx.run(compose("ROLLBACK TO SAVEPOINT attempt").exec()); err != nil {
		return err
	}
	if tx.queue(release); len(rows) == 1 {
		refused[rows[0].Change] = reason
		return nil
	}
	if err := w.settle(tx, rows[:len(rows)/2], refused); err != nil {
		return err
	}
	return w.settle(tx, rows[len(rows)/2:], refused)
}

// apply makes the last change of each key, unless the table has that version or a later one.
func (w *tableWriter) apply(tx *transaction, rows []*typedRow) error {
	rows = slices.Clone(rows)
	slices.SortFunc(rows, func(a, b *typedRow) int {
		if order := strings.Compare(a.Key, b.Key); order != 0 {
			return order
		}
		return b.Version.Compare(a.Version)
	})
	rows = slices.CompactFunc(rows, func(a, b *typedRow) bool { return a.Key == b.Key })
	stored, err := w.versions(tx, rows)
	if err != nil {
		return err
	}
	var gone []string
	var known, fresh []*typedRow
	for _, row := range rows {
		switch version, has := stored[row.Key]; {
		case has && version >= row.Version.String():
		case has && row.Op != change.Put:
			gone = append(gone, row.Key)
		case has:
			known = append(known, row)
		case row.Op == change.Put:
			fresh = append(fresh, row)
		}
	}
	for _, test := range w.dialect.keyTests(gone) {
		tx.queue(compose("DELETE FROM ? WHERE ?", w.table.quoted, test).exec())
	}
	if err := w.dialect.update(tx, w.table, known); err != nil {
		return err
	}
	if err := w.dialect.insert(tx, w.table, fresh); err != nil {
		return err
	}
	return tx.run()
}

// versions returns those that the table has for some rows, which are in order of key.
func (w *tableWriter) versions(tx *transaction, rows []*typedRow) (map[string]string, error) {
	// While a table is being filled, one look shows that it has none of them. If a user's
	// table sorts keys otherwise, the primary key refuses the rows and settle splits them.
	if len(rows) >= copyRows && !slices.ContainsFunc(rows, func(row *typedRow) bool { return row.Op != change.Put }) {
		var some []string
		within := compose("SELECT ? FROM ? WHERE ? BETWEEN ? AND ? LIMIT 1", typedKey, w.table.quoted, typedKey, rows[0].Key, rows[len(rows)-1].Key)
		if err := tx.run(within.collect(&some)); err != nil || some == nil {
			return nil, err
		}
	}
	keys, stored := make([]string, len(rows)), map[string]string{}
	for i, row := range rows {
		keys[i] = row.Key
	}
	for _, test := range w.dialect.keyTests(keys) {
		tx.queue(compose("SELECT ?, ? FROM ? WHERE ?", typedKey, typedVersion, w.table.quoted, test).rows(func(row scanner) error {
			var key, version string
			err := row.Scan(&key, &version)
			stored[key] = version
			return err
		}))
	}
	return stored, tx.run()
}
