package sqlsink

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	"github.com/freshet-hub/freshet/change"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/sink"
)

const (
	typedKey     sqlconn.Name = mapping.Key
	typedVersion sqlconn.Name = mapping.Version
)

// typedRow is a change together with the parameter of each column. Only a history has those for a delete.
type typedRow struct {
	*change.Change
	cells []any
}

func hasDelete(rows []*typedRow) bool {
	return slices.ContainsFunc(rows, func(row *typedRow) bool { return row.Op != change.Put })
}

// tableWriter is the sink.Writer of a table.
type tableWriter struct {
	db          *sqlconn.DB
	dialect     tableDialect
	table       *typedTable
	reader      *mapping.Reader
	checkpoints sink.CheckpointStore
	logger      *slog.Logger
	// generation is the record's generation when the writer was opened, and intent is the commit intent that the
	// checkpoint store holds.
	generation, intent string
	// fence is nil in a single hub.
	fence *partitionFence
	// verifyInserts is set after the table has lost rows. A user's trigger may be discarding them, so the writer
	// then counts only the inserted rows that it can read back. Otherwise it would backfill the table forever.
	verifyInserts bool
	// file is the path of a SQLite database, and opened identifies the file that was there when the writer opened.
	file   string
	opened os.FileInfo

	// stop ends the counting of rows.
	stop     context.CancelFunc
	counting sync.WaitGroup
	// backfilling says that the sink is receiving the existing keys (a backfill), and not new changes from the log.
	backfilling atomic.Bool
}

func (w *tableWriter) Close() error {
	w.stop()
	w.counting.Wait()
	return w.db.Close()
}

// tableWrite is one transaction of a writer.
type tableWrite struct {
	// rewrite is tableRecord.rewrite.
	rewrite bool
	// added is the net change in the number of rows, and rejected holds the reason for each row that the database
	// refused.
	added    int
	rejected map[*change.Change]string
}

// Write applies commits in one transaction.
func (w *tableWriter) Write(ctx context.Context, commits []sink.Commit) error {
	w.backfilling.Store(commits[0].Before.Snapshot)
	if err := w.recordGeneration(ctx, commits[0].Before); err != nil {
		return err
	}
	rows := w.read(commits)
	if len(rows) == 0 {
		return nil
	}
	write := &tableWrite{rejected: map[*change.Change]string{}}
	err := w.db.Transact(ctx, sqlconn.Durable, func(tx *sqlconn.Tx) error {
		record, err := w.verify(tx, w.dialect.lock(tx, w.table))
		if err != nil {
			return err
		}
		if w.fence != nil {
			if err := w.fence.pass(tx, rows); err != nil {
				return err
			}
		}
		write.rewrite = record.rewrite != 0
		if err := w.applyOrSplit(tx, rows, write); err != nil {
			return err
		}
		if write.added != 0 {
			tx.Queue(addRows(w.table, int64(write.added)))
		}
		return nil
	})
	if err = w.wrapError(err); err != nil {
		return err
	}
	if w.fence != nil {
		w.fence.committed(rows)
	}
	for c, reason := range write.rejected {
		w.checkpoints.Reject(c, reason)
	}
	return nil
}

// wrapError adds the table's name to the result of a transaction. It returns sink.ErrLost if the table is gone, or
// if the SQLite file was removed or replaced, even though the transaction succeeded.
func (w *tableWriter) wrapError(err error) error {
	if w.db.IsNoTable(err) {
		err = sink.ErrLost
	}
	if w.file != "" {
		if now, _ := os.Stat(w.file); !os.SameFile(w.opened, now) {
			err = sink.ErrLost
		}
	}
	return w.table.wrapError(err)
}

// read converts the commits' changes to rows, and rejects the changes that cannot be converted.
func (w *tableWriter) read(commits []sink.Commit) (rows []*typedRow) {
	for _, commit := range commits {
		for i := range commit.Changes {
			row := &typedRow{Change: &commit.Changes[i]}
			if err := w.encodeCells(row); err != nil {
				w.checkpoints.Reject(row.Change, err.Error())
			} else {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// encodeCells converts a change that makes a row into one parameter for each column.
func (w *tableWriter) encodeCells(row *typedRow) error {
	if row.Op != change.Put && !w.table.history {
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
		}
		if row.cells[i], err = w.dialect.cell(c, &values[i]); err != nil {
			return c.Refuse("%v", err)
		}
	}
	row.cells, err = w.table.pack(row.cells)
	return err
}

// applyOrSplit applies rows. If the database refuses one of them, it rolls back and applies each half in turn,
// until it has isolated the rows at fault. The halves keep their order, so a row is not rejected merely for
// conflicting with a row that an earlier change removes.
func (w *tableWriter) applyOrSplit(tx *sqlconn.Tx, rows []*typedRow, write *tableWrite) error {
	release := sqlconn.Compose("RELEASE SAVEPOINT attempt").Exec()
	tx.QueueText("SAVEPOINT attempt")
	apply := w.apply
	if w.table.history {
		apply = w.appendRows
	}
	added, err := apply(tx, rows, write.rewrite)
	if err == nil {
		write.added += added
		tx.Queue(release)
		return nil
	}
	reason := w.dialect.rejectionReason(err)
	if reason == "" {
		return err
	}
	if err := tx.Run(sqlconn.Compose("ROLLBACK TO SAVEPOINT attempt").Exec()); err != nil {
		return err
	}
	tx.Queue(release)
	if len(rows) == 1 {
		write.rejected[rows[0].Change] = reason
		return nil
	}
	if err := w.applyOrSplit(tx, rows[:len(rows)/2], write); err != nil {
		return err
	}
	return w.applyOrSplit(tx, rows[len(rows)/2:], write)
}

// apply writes the newest change of each key, unless the table already has that version or a later one. It returns
// the net change in the number of rows.
func (w *tableWriter) apply(tx *sqlconn.Tx, rows []*typedRow, rewrite bool) (added int, err error) {
	rows = sortedByKey(rows)
	rows = slices.CompactFunc(rows, func(a, b *typedRow) bool { return a.Key == b.Key })
	stored, err := w.versions(tx, rows)
	if err != nil {
		return 0, err
	}
	var deleted []string
	var known, fresh []*typedRow
	for _, row := range rows {
		switch version, has := stored[row.Key]; {
		case has && rewrite && row.Op == change.Put && version == row.Version.String():
			known = append(known, row)
		case has && version >= row.Version.String():
		case has && row.Op != change.Put:
			deleted = append(deleted, row.Key)
		case has:
			known = append(known, row)
		case row.Op == change.Put:
			fresh = append(fresh, row)
		}
	}
	for _, test := range w.dialect.keyTests(deleted) {
		tx.Queue(sqlconn.Compose("DELETE FROM ? WHERE ?", w.table.quoted, test).Exec())
	}
	if err := w.dialect.update(tx, w.table, known); err != nil {
		return 0, err
	}
	if err := w.dialect.insert(tx, w.table, fresh); err != nil {
		return 0, err
	}
	if w.verifyInserts && len(fresh) > 0 {
		stored, err = w.versions(tx, fresh)
		return len(stored) - len(deleted), err
	}
	return len(fresh) - len(deleted), tx.Run()
}

// versions returns the stored versions of those rows that the table has. The rows must be sorted by key.
func (w *tableWriter) versions(tx *sqlconn.Tx, rows []*typedRow) (map[string]string, error) {
	if none, err := w.hasNoKeyAmong(tx, rows); none || err != nil {
		return nil, err
	}
	stored := map[string]string{}
	for _, test := range w.dialect.keyTests(keysOf(rows)) {
		query := sqlconn.Compose("SELECT ?, ? FROM ? WHERE ?", typedKey, typedVersion, w.table.quoted, test)
		tx.Queue(query.Rows(func(row sqlconn.Scanner) error {
			var key, version string
			err := row.Scan(&key, &version)
			stored[key] = version
			return err
		}))
	}
	return stored, tx.Run()
}

// hasNoKeyAmong reports whether a quick check shows that the table has none of the keys of some sorted rows.
//
// During a backfill that is usually so, which one range query can show. If a user's table sorts keys in another order,
// that query may be wrong. The primary key then refuses the rows, and applyOrSplit retries them in smaller groups.
func (w *tableWriter) hasNoKeyAmong(tx *sqlconn.Tx, rows []*typedRow) (bool, error) {
	if len(rows) < sqlconn.MinCopyRows || hasDelete(rows) {
		return false, nil
	}
	var some []string
	within := sqlconn.Compose("SELECT ? FROM ? WHERE ? BETWEEN ? AND ? LIMIT 1",
		typedKey, w.table.quoted, typedKey, rows[0].Key, rows[len(rows)-1].Key)
	err := tx.Run(within.Collect(&some))
	return some == nil, err
}

// sortedByKey returns a sorted copy of rows, in which the newest version of each key comes first.
func sortedByKey(rows []*typedRow) []*typedRow {
	rows = slices.Clone(rows)
	slices.SortFunc(rows, func(a, b *typedRow) int {
		if order := strings.Compare(a.Key, b.Key); order != 0 {
			return order
		}
		return b.Version.Compare(a.Version)
	})
	return rows
}

func keysOf(rows []*typedRow) []string {
	keys := make([]string, len(rows))
	for i, row := range rows {
		keys[i] = row.Key
	}
	return keys
}
