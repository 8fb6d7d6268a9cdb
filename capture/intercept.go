package capture

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/freshet-hub/freshet/outbox"
)

// callbacks is the part of one of GORM's chains that the plugin uses.
type callbacks interface {
	Get(name string) func(*gorm.DB)
	Replace(name string, callback func(*gorm.DB)) error
}

// hook wraps the callbacks that send SQL. A model's hooks see only the caller's struct,
// and a callback that comes earlier sees a WHERE that is not finished.
func (p *Plugin) hook(db *gorm.DB) error {
	all := db.Callback()
	for name, chain := range map[string]callbacks{
		"create": all.Create(), "update": all.Update(), "delete": all.Delete(), "raw": all.Raw(), "query": all.Query(), "row": all.Row(),
	} {
		if err := chain.Replace("gorm:"+name, p.intercepting(chain.Get("gorm:"+name), name == "query" || name == "row")); err != nil {
			return err
		}
		const begins = "gorm:begin_transaction"
		if begin := chain.Get(begins); begin != nil {
			if err := chain.Replace(begins, func(db *gorm.DB) { p.adopt(db.Statement); begin(db) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// adopt makes the transactions of a statement the plugin's, if its connection came from elsewhere.
func (p *Plugin) adopt(stmt *gorm.Statement) {
	if _, ok := underlying(stmt.ConnPool).(gorm.TxBeginner); ok {
		stmt.ConnPool = &pool{underlying(stmt.ConnPool), p}
	}
}

// underlying takes off GORM's layers of prepared statements, of which there can be several.
func underlying(conn gorm.ConnPool) gorm.ConnPool {
	for {
		switch layer := conn.(type) {
		case *gorm.PreparedStmtDB:
			conn = layer.ConnPool
		case *gorm.PreparedStmtTX:
			conn = layer.Tx
		case *interceptor:
			conn = layer.ConnPool
		default:
			return conn
		}
	}
}

func (p *Plugin) intercepting(core func(*gorm.DB), reads bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		conn, raw, failed := db.Statement.ConnPool, db.Statement.SQL.Len() > 0, db.Error != nil
		if raw || !reads {
			db.Statement.ConnPool = &interceptor{conn, p, raw}
			defer func() { db.Statement.ConnPool = conn }()
		}
		if core(db); db.Error != nil && !failed {
			if tx, ok := underlying(conn).(*transaction); ok && tx != nil {
				tx.failed(db.Error)
			}
		}
	}
}

// interceptor takes the place of a connection for one call of GORM.
type interceptor struct {
	gorm.ConnPool
	plugin *Plugin
	// raw is set if the application wrote the SQL.
	raw bool
}

func (in *interceptor) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	a, err := in.take(ctx, query, args, false)
	switch {
	case err != nil:
		return nil, err
	case a == nil:
		return in.ConnPool.ExecContext(ctx, query, args...)
	}
	return a, nil
}

func (in *interceptor) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if a, err := in.take(ctx, query, args, true); a != nil || err != nil {
		return playback().QueryContext(context.WithoutCancel(ctx), "", a, err)
	}
	return in.ConnPool.QueryContext(ctx, query, args...)
}

func (in *interceptor) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if a, err := in.take(ctx, query, args, true); a != nil || err != nil {
		return playback().QueryRowContext(context.WithoutCancel(ctx), "", a, err)
	}
	return in.ConnPool.QueryRowContext(ctx, query, args...)
}

// take runs SQL that concerns the plugin. For any other it returns nothing.
func (in *interceptor) take(ctx context.Context, text string, args []any, wantsRows bool) (*answer, error) {
	p, conn := in.plugin, underlying(in.ConnPool)
	tx, _ := conn.(*transaction)
	var db querier = conn
	if tx != nil {
		db = tx.tx
	}
	whole := lex(p.dialect, text, args)
	parts := statements(p.dialect, whole)
	var tables []*table
	var st *statement
	var c *catalog
	migrates := false
	for _, part := range parts {
		switch {
		case part.is(part.from, "SAVEPOINT", "RELEASE"), part.is(part.from, "ROLLBACK") && part.has("TO"):
			if tx != nil && len(parts) == 1 {
				return tx.savepoint(ctx, part)
			}
			fallthrough
		case part.is(part.from, "BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT") && !part.is(part.from+1, "NOT", "REPLICA", "SLAVE"):
			if tx != nil || len(parts) == 1 && part.is(part.from, "BEGIN", "START") {
				return nil, fmt.Errorf("%w: the plugin has to see transactions begin and end; use GORM's Begin, Commit, Rollback and SavePoint", ErrUnseen)
			}
		case part.is(part.from, "CREATE", "ALTER", "DROP", "RENAME") && !part.is(part.from+1, "TEMPORARY", "TEMP"):
			migrates = true
		}
		if written := writings(part); len(written) > 0 {
			var err error
			if c, err = p.current(ctx, db, written...); err != nil {
				return nil, err
			}
			st = parse(p.dialect, part)
			tables = append(tables, c.concerned(part, st, written)...)
		}
	}
	if migrates {
		if err := tx.migrating(); err != nil {
			return nil, err
		}
		defer p.forget()
	}
	s := &step{Plugin: p, ctx: ctx, wantsRows: wantsRows}
	switch {
	case len(tables) == 0 && migrates && !wantsRows:
		result, err := in.ConnPool.ExecContext(ctx, text, args...)
		if err != nil {
			return nil, err
		}
		affected, _ := result.RowsAffected() // a definition may have no count
		return &answer{affected: affected}, nil
	case len(tables) == 0:
		return nil, nil
	case len(parts) > 1 || len(tables) > 1 || st != nil && c.find(st.table) != tables[0]:
		st = nil
	}
	names, err := p.namedIn(ctx, c)
	if err != nil {
		return nil, err
	}
	unnamed := allNamed(tables, names)
	if unnamed != nil && (in.raw || st == nil) {
		return nil, unnamed
	}
	err = p.within(ctx, conn, s, func() error {
		if st == nil {
			return s.trust(whole, names)
		}
		err := s.follow(tables[0], st)
		if errors.Is(err, ErrUnseen) && s.answer == nil && unnamed == nil {
			return s.trust(whole, names)
		}
		return err
	})
	return s.answer, err
}

func (s *step) follow(t *table, st *statement) error {
	if st.verb == "insert" {
		return s.insert(s.touch(t), st)
	}
	return s.change(s.touch(t), st)
}

// statements splits a script. The body of a trigger or a routine is part of its definition.
func statements(dialect outbox.Dialect, whole span) []span {
	parts := whole.split(";")
	for i, part := range parts {
		if dialect != outbox.PostgreSQL && part.is(part.from, "CREATE") && part.find("BEGIN") < part.to && part.find("TRIGGER", "PROCEDURE", "FUNCTION", "EVENT") < part.to {
			return parts[:i+1]
		}
	}
	return parts
}

// migrating is called before a table is defined, in a transaction or with nil.
func (t *transaction) migrating() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.migrated = true; t.plugin.dialect != outbox.MySQL {
		return nil
	}
	if t.unsure.Store(true); len(t.journal) > 0 {
		return fmt.Errorf("%w: MySQL commits a transaction when it defines a table; commit its writes first", ErrUnseen)
	}
	return nil
}

// within runs a step in the connection's transaction, or in one of its own.
func (p *Plugin) within(ctx context.Context, conn gorm.ConnPool, s *step, body func() error) error {
	switch own := conn.(type) {
	case *transaction:
		return own.capture(s, body)
	case *pool:
		conn = own.ConnPool
	case gorm.TxCommitter:
		return fmt.Errorf("%w: this transaction was not begun through the plugin; in place of db.Connection use Plugin.Connection, and install the plugin before any session is made", ErrUnseen)
	}
	tx, err := p.begin(ctx, conn, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit, and any other error is returned first.
	if err := tx.capture(s, body); err != nil {
		return err
	}
	return tx.Commit()
}
