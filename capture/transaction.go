package capture

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/freshet-hub/freshet/outbox"
)

// pool stands between GORM and a *sql.DB or *sql.Conn, since GORM has no callback on a commit.
type pool struct {
	gorm.ConnPool
	plugin *Plugin
}

// GetDBConn implements gorm.GetDBConnector.
func (p *pool) GetDBConn() (*sql.DB, error) { return p.plugin.db, nil }

// Ping is what GORM looks for.
func (p *pool) Ping() error { return p.plugin.db.PingContext(context.Background()) }

// BeginTx implements gorm.ConnPoolBeginner.
func (p *pool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := p.plugin.begin(ctx, p.ConnPool, options)
	if err != nil {
		return (*transaction)(nil), err // GORM looks for a nil pointer before it rolls back
	}
	return tx, nil
}

func (p *Plugin) begin(ctx context.Context, on gorm.ConnPool, options *sql.TxOptions) (*transaction, error) {
	beginner, ok := on.(gorm.TxBeginner)
	if !ok {
		return nil, fmt.Errorf("%w: the plugin cannot begin a transaction on a %T; give GORM a *sql.DB", ErrUnseen, on)
	}
	tx, err := beginner.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	if options == nil || !options.ReadOnly {
		if err := p.outbox.Lock(ctx, tx); err != nil {
			_ = tx.Rollback() // the first error tells more
			return nil, err
		}
	}
	return &transaction{plugin: p, ctx: ctx, tx: tx, request: requestOf(ctx)}, nil
}

// transaction is a gorm.Tx that gathers its changes, and writes them to the outbox as it commits.
type transaction struct {
	plugin *Plugin
	ctx    context.Context
	tx     *sql.Tx
	// unsure is set once the database may have ended the transaction; see ended.go.
	unsure atomic.Bool

	mu      sync.Mutex
	request *request
	journal journal
	marks   []mark
	// doomed is why the transaction must not commit.
	doomed error
	// migrated is set if it may have changed the definition of a table.
	migrated bool
	// anchored is set once it has the savepoint anchor.
	anchored bool
}

// mark is a savepoint, with the length that the journal had there.
type mark struct {
	name   string
	length int
}

func (t *transaction) GetDBConn() (*sql.DB, error) {
	if t == nil {
		return nil, gorm.ErrInvalidDB
	}
	return t.plugin.db, nil
}

func (t *transaction) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	t.unsure.Store(true)
	return t.tx.PrepareContext(ctx, query)
}

func (t *transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	t.unsure.Store(true)
	return t.tx.StmtContext(ctx, stmt)
}

func (t *transaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	result, err := t.tx.ExecContext(ctx, query, args...)
	if err != nil || t.plugin.dialect == outbox.MySQL {
		t.unsure.Store(true)
	}
	return result, err
}

func (t *transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	t.unsure.Store(true) // its error may come with any row
	return t.tx.QueryContext(ctx, query, args...)
}

func (t *transaction) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	t.unsure.Store(true)
	return t.tx.QueryRowContext(ctx, query, args...)
}

// capture runs a step, and keeps its changes.
func (t *transaction) capture(s *step, body func() error) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.sound(s.ctx); err != nil {
		return err
	}
	if err := t.setAnchor(s.ctx); err != nil {
		return err
	}
	// Until the changes are kept, a panic in a model's method must not leave them to be committed.
	t.doomed, s.tx = fmt.Errorf("%w: a write of this transaction panicked", ErrUnseen), t.tx
	if err = body(); err != nil {
		// A statement that was cut off may have had its effect.
		if t.doomed = nil; s.answer != nil || s.ctx.Err() != nil {
			t.doomed = err
		}
		if t.unsure.Store(true); strings.Contains(strings.ToLower(err.Error()), "column") && !errors.Is(err, ErrUnseen) {
			t.plugin.hurry() // another process may have dropped one
		}
		return err
	}
	if t.journal.record(s); t.request == nil {
		t.request = requestOf(s.ctx)
	}
	if t.doomed = nil; t.plugin.dialect == outbox.MySQL {
		t.unsure.Store(true)
	}
	return nil
}

// savepoint runs SAVEPOINT, RELEASE or ROLLBACK TO, and does the same to the journal.
func (t *transaction) savepoint(ctx context.Context, s span) (*answer, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	verb, name := s.name(s.from), s.name(s.to-1)
	if verb != "rollback" && t.doomed != nil {
		return nil, t.doomed
	}
	if verb == "savepoint" {
		if err := t.setAnchor(ctx); err != nil {
			return nil, err
		}
	}
	if _, err := t.ExecContext(ctx, s.text); err != nil {
		return nil, err
	}
	last := -1
	for i, m := range t.marks {
		if m.name == name {
			last = i
		}
	}
	switch {
	case verb == "savepoint":
		t.marks = append(t.marks, mark{name, len(t.journal)})
	case last < 0:
		t.doomed = fmt.Errorf("%w: the savepoint %s was not set through GORM", ErrUnseen, name)
	case verb == "release":
		t.marks = t.marks[:last]
	default:
		t.journal, t.marks = slices.Delete(t.journal, t.marks[last].length, len(t.journal)), t.marks[:last+1]
		if !errors.Is(t.doomed, errEnded) {
			t.doomed = nil
		}
	}
	return &answer{}, nil
}

// Commit implements gorm.TxCommitter.
func (t *transaction) Commit() error {
	keys, err := t.commit()
	// A commit whose answer was lost may have happened.
	if len(keys) > 0 {
		t.plugin.committed(keys)
	}
	return err
}

func (t *transaction) commit() (keys []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.end()
	commit, err := t.journal.net(t.plugin.options.Source), t.doomed
	if err == nil && len(t.journal) > 0 {
		err = t.unbroken(t.ctx)
	}
	if err == nil && len(commit.Changes) > 0 {
		defer t.request.join(commit.Attributes)()
		err = t.plugin.outbox.Append(t.ctx, t.tx, commit)
	}
	if err != nil {
		_ = t.tx.Rollback() // the first error tells more
		return nil, err
	}
	for _, w := range commit.Changes {
		keys = append(keys, w.Key)
	}
	return keys, t.tx.Commit()
}

// Rollback implements gorm.TxCommitter.
func (t *transaction) Rollback() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.end()
	return t.tx.Rollback()
}

func (t *transaction) end() {
	if t.migrated {
		t.plugin.forget()
	}
	t.journal, t.marks, t.migrated = nil, nil, false
}
