package sqldb

// The table files are a sink that keeps a stream's keys as the rows of a typed table.
// It shares the lower layer with storages, and nothing else.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	mapping "github.com/freshet-hub/freshet/internal/column"
	"github.com/freshet-hub/freshet/internal/sink"
)

// maxNameBytes is where PostgreSQL would cut a name short. MySQL allows one more.
const maxNameBytes = 63

var tableNameForm = regexp.MustCompile(`^(?:(\w{1,63})\.)?(\w{1,63})$`)

type tableTarget struct {
	sink.Spec
	kind engine
	// place names the database, without a secret. For SQLite it is the file.
	place string
}

// ConnectSink returns the target at an address that Connect takes.
func ConnectSink(spec sink.Spec) (sink.Target, error) {
	if err := spec.Takes("table", "expiry"); err != nil {
		return nil, err
	}
	db, kind, err := connect(spec.Address)
	if err != nil {
		return nil, err
	}
	t := &tableTarget{Spec: spec, kind: kind}
	switch pool := db.pool.(type) {
	case postgresPool:
		config := pool.Config().ConnConfig
		t.place = fmt.Sprintf("postgres://%s:%d/%s", config.Host, config.Port, config.Database)
	case sqlitePool:
		t.place = pool.file
	default:
		config, _ := mysqlConfig(spec.Address) // connect has checked it
		t.place = "mysql://" + config.Addr + "/" + config.DBName
	}
	return t, db.close()
}

// typedTable is what a sink makes of its stream.
type typedTable struct {
	*mapping.Table
	// title is its name in messages, and quoted that in SQL.
	title  string
	quoted fragment
}

func (t *typedTable) names() []name {
	names := make([]name, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = name(c.Name)
	}
	return names
}

func (t *tableTarget) tableOf(stream *sink.Stream) (*typedTable, error) {
	if stream == nil {
		return nil, errors.New(`a table takes its columns from a stream; name one with "stream"`)
	}
	columns, err := mapping.Map(stream.Plan, mapping.Layout{Flat: true})
	if err != nil {
		return nil, err
	}
	for _, c := range columns.Columns {
		if len(c.Name) > maxNameBytes {
			return nil, c.Misnamed("SQL, whose names have at most 63 bytes,")
		}
	}
	made := &typedTable{Table: columns, title: columns.TableName(t.Table, stream.Name)}
	switch parts := tableNameForm.FindStringSubmatch(made.title); {
	case parts == nil || parts[1] != "" && t.kind != postgresEngine:
		return nil, fmt.Errorf(`%.80q cannot name a table; set "table" to at most 63 letters, digits and underscores`, made.title)
	case strings.HasPrefix(strings.ToLower(parts[2]), "freshet_"):
		return nil, errors.New(`names that start with freshet_ are kept for the hub's own tables; set "table" to another`)
	case parts[1] != "":
		made.quoted = compose("?.?", name(parts[1]), name(parts[2]))
	default:
		made.quoted = compose("?", name(parts[2]))
	}
	return made, nil
}

func (t *tableTarget) Traits(stream *sink.Stream) (sink.Traits, error) {
	table, err := t.tableOf(stream)
	if err != nil {
		return sink.Traits{}, err
	}
	endpoint := t.place + "/" + table.title
	if t.kind == sqliteEngine {
		endpoint = "sqlite:" + endpoint
	}
	return sink.Traits{Endpoints: []string{endpoint}, Rows: true}, nil
}

func (t *tableTarget) Check(ctx context.Context) error {
	if absent, err := absentFile(t.place); t.kind == sqliteEngine && absent {
		return err
	}
	db, _, err := connect(t.Address)
	if err != nil {
		return err
	}
	probe := [...]string{postgresEngine: "SELECT 1", mysqlEngine: "DO 1", sqliteEngine: "PRAGMA schema_version"}[t.kind]
	return cmp.Or(db.run(ctx, lookup, compose(probe).exec()), db.close())
}

func (t *tableTarget) Open(ctx context.Context, session sink.Session) (sink.Writer, error) {
	table, err := t.tableOf(session.Stream)
	if err != nil {
		return nil, err
	}
	noted, err := readTrace(session.Note)
	if err != nil {
		return nil, err
	}
	db, _, err := connect(t.Address)
	if err != nil {
		return nil, err
	}
	w := &tableWriter{
		db: db, table: table, reader: table.NewReader(), ledger: session.Ledger, noted: noted,
		dialect: tableDialects[t.kind], share: session.Share,
	}
	if err := db.transact(ctx, definition, func(tx *transaction) error { return w.prepare(tx, t.Keys) }); err != nil {
		return nil, errors.Join(fmt.Errorf("table %s: %w", table.title, err), w.Close())
	}
	if t.kind == sqliteEngine {
		w.file = t.place
		w.opened, _ = os.Stat(w.file) // if it is gone already, the first call finds it lost
	}
	return w, nil
}
