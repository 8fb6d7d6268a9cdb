package sqlsink

// Beside its table, a sink keeps a record table. Its first row, the record, says which hub owns the sink's table
// and how many rows that should have. Each write locks the record and checks it, so a hub that was replaced writes
// nothing more. The record remains if the sink's table is dropped, so the name stays reserved for its owner. Each
// table has a record table of its own, so that sinks with different database users need no rights on a shared one.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	"github.com/freshet-hub/freshet/ownership"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

const (
	recordPrefix = "freshet_sink_"
	recordFormat = 1
)

// tableRecord is the first row of a record table.
type tableRecord struct {
	owner string
	// generation is a random text that changes whenever the table has lost data. A sink (in a cluster, each of its
	// partitions) that last wrote to another generation backfills the table.
	generation string
	// rows is how many rows the table has, unless a user has added or deleted some.
	rows int64
	// rewrite is 1 if a column was lost, or if a sink with a transform has written to the table. A backfill must then
	// also write the rows whose version is unchanged.
	rewrite int
}

// read queues a query that reads the record into r. If the record does not exist, r is left unchanged.
func (r *tableRecord) read(tx *sqlconn.Tx, t *typedTable, lock string) {
	query := sqlconn.Compose("SELECT format, hub, generation, row_count, rewrite FROM ? WHERE id = 1"+lock, t.record)
	tx.Queue(query.Rows(func(row sqlconn.Scanner) error {
		var format int
		err := row.Scan(&format, &r.owner, &r.generation, &r.rows, &r.rewrite)
		if err != nil || format == recordFormat {
			return err
		}
		return wire.Errorf(wire.Conflict, "its record %s is not of format %d; a newer Freshet may have written it",
			t.record.Text, recordFormat)
	}))
}

// checkOwner returns an error if the record's owner is not the hub that the context names.
func (r *tableRecord) checkOwner(ctx context.Context) error {
	if own := ownership.FromContext(ctx); own != "" && own != r.owner {
		return errors.New("the record of its owner has changed, so this hub has stopped writing to it")
	}
	return nil
}

// addRows returns the statement that adds n to the record's row count. The statement has no parameter, so that
// MySQL need not prepare it.
func addRows(t *typedTable, n int64) sqlconn.Statement {
	update := "UPDATE ? SET row_count = row_count + (" + strconv.FormatInt(n, 10) + ") WHERE id = 1"
	return sqlconn.Compose(update, t.record).Exec()
}

func setRows(t *typedTable, n int64) sqlconn.Statement {
	return sqlconn.Compose("UPDATE ? SET row_count = ? WHERE id = 1", t.record, n).Exec()
}

// newGeneration gives r a new generation, and returns the statement that stores it.
func (r *tableRecord) newGeneration(t *typedTable) sqlconn.Statement {
	return r.setGeneration(t, rand.Text())
}

// newColumnsPrefix starts a generation that began because the sink replaced a column, and not because of a loss.
const newColumnsPrefix = "columns-"

// newColumnsGeneration is like newGeneration, for a column that the sink has replaced.
func (r *tableRecord) newColumnsGeneration(t *typedTable) sqlconn.Statement {
	return r.setGeneration(t, newColumnsPrefix+rand.Text())
}

func (r *tableRecord) setGeneration(t *typedTable, generation string) sqlconn.Statement {
	r.generation = generation
	const update = "UPDATE ? SET generation = ?, rewrite = ? WHERE id = 1"
	return sqlconn.Compose(update, t.record, r.generation, r.rewrite).Exec()
}

// openRecord returns the record. If there is none, it creates one without an owner.
func (t *typedTable) openRecord(ctx context.Context, db *sqlconn.DB) (tableRecord, error) {
	record, err := t.findRecord(ctx, db)
	if err != nil || record.generation != "" {
		return record, err
	}
	const create = `CREATE TABLE ? (id integer PRIMARY KEY, format integer NOT NULL, hub varchar(64) NOT NULL,
		generation varchar(64) NOT NULL, row_count bigint NOT NULL, rewrite integer NOT NULL, fields text NOT NULL)`
	insert := sqlconn.Compose("INSERT INTO ? VALUES (1, ?, '', ?, 0, 0, '')", t.record, recordFormat, rand.Text())
	// Either step may fail because another process has done it first. So their errors matter only if the record
	// still does not exist afterwards.
	notCreated := db.Run(ctx, sqlconn.Definition, sqlconn.Compose(create, t.record).Exec())
	notInserted := db.Run(ctx, sqlconn.Durable, insert.Exec())
	if record, err = t.findRecord(ctx, db); err == nil && record.generation == "" {
		err = fmt.Errorf("creating the table %s, which records its owner: %w",
			t.record.Text, errors.Join(notCreated, notInserted))
	}
	return record, err
}

// findRecord returns the zero record if there is none.
func (t *typedTable) findRecord(ctx context.Context, db *sqlconn.DB) (record tableRecord, err error) {
	if absent, err := db.FileAbsent(); absent {
		return record, err
	}
	err = db.Transact(ctx, sqlconn.Lookup, func(tx *sqlconn.Tx) error {
		record.read(tx, t, "")
		return nil
	})
	if db.IsNoTable(err) {
		err = nil
	}
	return record, err
}

// tableRegister is the sink.Register of a table.
type tableRegister struct {
	db      *sqlconn.DB
	dialect tableDialect
	table   *typedTable
}

var (
	_ sink.Owned       = (*tableTarget)(nil)
	_ sink.Inspector   = (*tableRegister)(nil)
	_ ownership.Fenced = (*tableRegister)(nil)
)

// OpenRegister implements sink.Owned.
func (t *tableTarget) OpenRegister(_ context.Context, stream *sink.Stream) (sink.Register, error) {
	table, err := t.tableOf(stream)
	if err != nil {
		return nil, err
	}
	db, err := sqlconn.Open(t.spec.Address)
	return &tableRegister{db: db, dialect: tableDialects[t.engine], table: table}, err
}

func (r *tableRegister) Close() error { return r.db.Close() }

// FencesWrites implements ownership.Fenced.
func (*tableRegister) FencesWrites() {}

func (r *tableRegister) Owner(ctx context.Context) (string, error) {
	record, err := r.table.findRecord(ctx, r.db)
	return record.owner, r.table.wrapError(err)
}

func (r *tableRegister) SetOwner(ctx context.Context, from, to string) error {
	_, err := r.table.openRecord(ctx, r.db)
	if err == nil {
		swap := sqlconn.Compose("UPDATE ? SET hub = ? WHERE id = 1 AND hub = ?", r.table.record, to, from)
		err = r.db.Run(ctx, sqlconn.Durable, swap.Exec())
	}
	return r.table.wrapError(err)
}

// Inspect implements sink.Inspector. It examines only the first page of the table's rows.
func (r *tableRegister) Inspect(ctx context.Context) (written bool, nodes []uint32, err error) {
	if absent, err := r.db.FileAbsent(); absent {
		return false, nil, err
	}
	var found foundColumns
	err = r.db.Run(ctx, sqlconn.Snapshot, found.read(r.dialect, r.table))
	if err != nil || !found.fits(r.table) {
		return false, nil, r.table.wrapError(err)
	}
	rows, err := r.table.list(ctx, r.db, r.dialect, "")
	for _, row := range rows {
		if !row.Version.IsZero() {
			nodes = append(nodes, row.Version.Node)
		}
	}
	return len(nodes) > 0, nodes, r.table.wrapError(err)
}
