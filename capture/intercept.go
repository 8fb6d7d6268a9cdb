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
	v, err := p.survey(ctx, db, lex(p.dialect, text, args))
	switch {
	case err != nil:
		return nil, err
	case v.marks && tx != nil:
		return tx.savepoint(ctx, v.parts[0])
	case v.begins || v.controls && (tx != nil || len(v.tables) > 0):
		return nil, fmt.Errorf("%w: the plugin has to see transactions begin and end; use GORM's Begin, Commit, Rollback and SavePoint", ErrUnseen)
	case v.defines:
		if err := tx.migrating(); err != nil {
			return nil, err
		}
		if p.dialect == outbox.MySQL && len(v.tables) > 0 {
			return nil, errCommitsEarly
		}
		defer p.forget()
	}
	switch {
	case len(v.tables) > 0:
		return in.capture(&step{Plugin: p, ctx: ctx, wantsRows: wantsRows}, v)
	case !v.defines || wantsRows:
		return nil, nil
	}
	result, err := in.ConnPool.ExecContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	affected, _ := result.RowsAffected() // a definition may have no count
	return &answer{affected: affected}, nil
}

// capture follows SQL exactly where it can, and else by the rows that the application names.
func (in *interceptor) capture(s *step, v *survey) (*answer, error) {
	names, err := s.namedIn(s.ctx, v.catalog)
	if err != nil {
		return nil, err
	}
	unnamed := allNamed(v.tables, names)
	if unnamed != nil && (in.raw || v.statement == nil) {
		return nil, unnamed
	}
	err = s.within(underlying(in.ConnPool), func() (err error) {
		switch {
		case v.statement == nil:
			return s.trust(v.whole, names)
		case v.statement.verb == "insert":
			err = s.insert(s.touch(v.tables[0]), v.statement)
		default:
			err = s.change(s.touch(v.tables[0]), v.statement)
		}
		if errors.Is(err, ErrUnseen) && s.answer == nil && unnamed == nil {
			return s.trust(v.whole, names)
		}
		return err
	})
	return s.answer, err
}

// within runs a step in the connection's transaction, or in one of its own.
func (s *step) within(conn gorm.ConnPool, body func() error) error {
	switch own := conn.(type) {
	case *transaction:
		return own.capture(s, body)
	case *pool:
		conn = own.ConnPool
	case gorm.TxCommitter:
		return fmt.Errorf("%w: this transaction was not begun through the plugin; in place of db.Connection use Plugin.Connection, and install the plugin before any session is made", ErrUnseen)
	}
	tx, err := s.begin(s.ctx, conn, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit, and any other error is returned first.
	if err := tx.capture(s, body); err != nil {
		return err
	}
	return tx.Commit()
}
