// Package sqlsink is the sink that keeps a stream's keys as the rows of a typed table in PostgreSQL, MySQL, MariaDB
// or SQLite.
//
// The files fit together as follows.
//   - sqlsink.go derives the table from a stream, schema.go creates and alters it, and write.go writes its rows.
//   - record.go stores which hub owns the table, fence.go stops a cluster node that has lost its partition, and
//     loss.go detects deleted rows.
//   - dialect.go declares what differs between the databases. postgres.go, mysql.go (with overflow.go) and
//     sqlite.go implement that, and standard.go has the SQL that they share.
//   - history.go writes a row for each change in place of one for each key.
//   - captured.go makes the table follow a captured one, and postgres_captured.go writes such a table's values.
package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkschema"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/sink"
)

// maxNameBytes is the longest name that PostgreSQL does not truncate. MySQL allows one more character.
const maxNameBytes = 63

// The values of SinkOptions.Mode.
const (
	modeLatest  = "latest"
	modeHistory = "history"
)

var tableNameForm = regexp.MustCompile(`^(?:(\w{1,63})\.)?(\w{1,63})$`)

// SinkOptions are the options of a sink that keeps a SQL table.
type SinkOptions struct {
	// Table is NAME or SCHEMA.NAME. The default is the schema's option table_name, or else the stream's name.
	Table string `json:"table"`
	// Mode is "latest", the default, for a row for each key, or "history" for a row for each change.
	Mode string `json:"mode"`
	// Expiry is described in wire.Sink.
	Expiry string `json:"expiry"`
}

type tableTarget struct {
	spec    sink.Spec
	options SinkOptions
	engine  sqlconn.Engine
	// location names the database, without a secret. For SQLite it is the file.
	location string
}

// Connect is the sink.Connect for postgres://, postgresql://, mysql://, mariadb:// and sqlite: addresses.
func Connect(spec sink.Spec) (sink.Target, error) {
	var options SinkOptions
	if err := spec.DecodeOptions(&options); err != nil {
		return nil, err
	}
	if err := schema.OneOf("mode", options.Mode, modeLatest, modeHistory); err != nil {
		return nil, err
	}
	db, err := sqlconn.Open(spec.Address)
	if err != nil {
		return nil, err
	}
	return &tableTarget{spec: spec, options: options, engine: db.Engine, location: db.Location}, db.Close()
}

// typedTable is the table that a sink derives from its stream.
type typedTable struct {
	*mapping.Table
	// title is the table's name for messages, and quoted is its name for SQL.
	title  string
	quoted sqlconn.Fragment
	// record is the SQL name of the record table; see record.go.
	record sqlconn.Fragment
	// fieldNames holds the names of all the stream's fields, including those that have no column.
	fieldNames []string
	// history says that the table has a row for each change; see history.go.
	history bool
	// transformed is sink.Stream.Transformed.
	transformed bool
	// overflow maps each virtual column to its member in overflowColumn; see overflow.go.
	overflow map[*mapping.Column]string
}

// addedNames returns the columns that the sink adds to those of the stream's fields.
func (t *typedTable) addedNames() []string {
	if t.history {
		return []string{mapping.Key, mapping.Version, mapping.Arrival, mapping.Op}
	}
	return []string{mapping.Key, mapping.Version, mapping.Arrival}
}

// primaryKey returns the columns of the table's primary key.
func (t *typedTable) primaryKey() []sqlconn.Name {
	if t.history {
		return []sqlconn.Name{typedKey, typedVersion}
	}
	return []sqlconn.Name{typedKey}
}

// storedNames returns the columns to which a write gives values.
func (t *typedTable) storedNames() (names []sqlconn.Name) {
	for _, c := range t.Columns {
		if t.overflow[c] == "" {
			names = append(names, sqlconn.Name(c.Name))
		}
	}
	if len(t.overflow) > 0 {
		names = append(names, overflowColumn)
	}
	return names
}

// wrapError names the table in an error, which may be nil.
func (t *typedTable) wrapError(err error) error {
	if err != nil {
		return fmt.Errorf("table %s: %w", t.title, err)
	}
	return nil
}

// columnsFor maps a stream's fields to columns. A captured table that is too wide gets as many as there is room for.
func columnsFor(stream *sink.Stream, dialect tableDialect, history bool) (*mapping.Table, error) {
	naming := mapping.Naming{MaxBytes: maxNameBytes, Escape: func(column string) string {
		if dialect.reserves(column) || strings.EqualFold(column, string(overflowColumn)) {
			return column + "_"
		}
		return column
	}}
	layout := mapping.Layout{Flat: true, Naming: naming, Precision: dialect.precision(), Captured: dialect.captured()}
	layout.History = history
	layout.Captured.OwnNames = true
	layout.Captured.Retypes = true
	for {
		columns, err := mapping.Map(sinkschema.Plan(stream), layout)
		if err != nil || !columns.Captured {
			return columns, err
		}
		most := dialect.maxFields(&typedTable{Table: columns, history: history})
		if columns.Fields <= most {
			return columns, nil
		}
		layout.Captured.MaxFields = most - 1 // One column is for the remainders.
	}
}

func (t *tableTarget) tableOf(stream *sink.Stream) (*typedTable, error) {
	if stream == nil {
		return nil, errors.New(`a table takes its columns from a stream; name one with "stream"`)
	}
	dialect := tableDialects[t.engine]
	history := t.options.Mode == modeHistory
	columns, err := columnsFor(stream, dialect, history)
	if err != nil {
		return nil, err
	}
	table := &typedTable{Table: columns, title: columns.TableName(t.options.Table, stream.Name), history: history}
	for _, f := range sinkschema.Plan(stream).Fields {
		table.fieldNames = append(table.fieldNames, f.Name)
	}
	if most := dialect.maxFields(table); table.Fields > most {
		return nil, fmt.Errorf("stream %s has %d fields, and a table of this database has room for %d of them; "+
			"gather some in a message, which becomes one column, or give some the option ignore",
			stream.Name, table.Fields, most)
	}
	table.transformed = stream.Transformed
	parts := tableNameForm.FindStringSubmatch(table.title)
	switch {
	case parts == nil || parts[1] != "" && t.engine != sqlconn.PostgreSQL:
		return nil, fmt.Errorf(`%.80q cannot name a table; `+
			`set "table" to at most 63 letters, digits and underscores`, table.title)
	case strings.HasPrefix(strings.ToLower(parts[2]), "freshet_"):
		return nil, errors.New(`names that start with freshet_ are kept for the hub's own tables; ` +
			`set "table" to another`)
	case t.engine == sqlconn.SQLite && strings.HasPrefix(strings.ToLower(parts[2]), "sqlite_"):
		return nil, errors.New(`SQLite keeps the names that start with sqlite_ for itself; set "table" to another`)
	}
	table.quoted = sqlconn.Compose("?", sqlconn.Name(parts[2]))
	table.record = sqlconn.Compose("?", sqlconn.Name(mapping.Shorten(recordPrefix+parts[2], maxNameBytes)))
	if schema := sqlconn.Name(parts[1]); schema != "" {
		table.quoted = sqlconn.Compose("?.?", schema, table.quoted)
		table.record = sqlconn.Compose("?.?", schema, table.record)
	}
	return table, nil
}

func (t *tableTarget) Traits(stream *sink.Stream) (sink.Traits, error) {
	table, err := t.tableOf(stream)
	if err != nil {
		return sink.Traits{}, err
	}
	endpoint := t.location + "/" + table.title
	if t.engine == sqlconn.SQLite {
		endpoint = "sqlite:" + endpoint
	}
	endpoints := []string{endpoint}
	if t.engine == sqlconn.PostgreSQL {
		endpoints = append(endpoints, sqlconn.PostgresTable(t.location, table.title))
	}
	return sink.Traits{Endpoints: endpoints, Rows: true, History: table.history, ForgetsDeletes: !table.history}, nil
}

func (t *tableTarget) Check(ctx context.Context) error {
	db, err := sqlconn.Open(t.spec.Address)
	if err != nil {
		return err
	}
	defer db.Close()
	if absent, err := db.FileAbsent(); absent {
		return err
	}
	probe := [...]string{
		sqlconn.PostgreSQL: "SELECT 1",
		sqlconn.MySQL:      "DO 1",
		sqlconn.SQLite:     "PRAGMA schema_version",
	}[t.engine]
	return db.Run(ctx, sqlconn.Lookup, sqlconn.Compose(probe).Exec())
}

func (t *tableTarget) Open(ctx context.Context, session sink.Session) (sink.Writer, error) {
	table, err := t.tableOf(session.Stream)
	if err != nil {
		return nil, err
	}
	db, err := sqlconn.Open(t.spec.Address)
	if err != nil {
		return nil, err
	}
	w := &tableWriter{
		db:            db,
		dialect:       tableDialects[t.engine],
		table:         table,
		reader:        table.NewReader(),
		checkpoints:   session.Checkpoints,
		intent:        session.Intent,
		verifyInserts: !session.Lost.IsZero(),
		logger:        cmp.Or(t.spec.Logger, slog.New(slog.DiscardHandler)),
	}
	ctx, w.stop = context.WithCancel(ctx)
	if err := w.open(ctx, t.spec.Keys); err != nil {
		return nil, errors.Join(table.wrapError(err), w.Close())
	}
	if session.Share != nil && !table.history {
		w.fence, err = openPartitionFence(ctx, db, table, session.Share.Partition)
		if err != nil {
			return nil, errors.Join(table.wrapError(err), w.Close())
		}
	}
	if t.engine == sqlconn.SQLite {
		w.file = t.location
		w.opened, _ = os.Stat(w.file) // If the file is gone already, the first write reports the loss.
	}
	// The rows of a history are not counted, because a user may delete old ones.
	if !table.history && (session.Share == nil || session.Share.Partition == 0) {
		w.counting.Go(func() { w.countPeriodically(ctx) })
	}
	return w, nil
}
