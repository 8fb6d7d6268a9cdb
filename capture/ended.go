package capture

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/freshet-hub/freshet/outbox"
)

// MySQL and SQLite answer some errors by rolling the whole transaction back, and the
// application may not notice. MySQL 9.6 even reports success, after a deadlock in ON UPDATE
// CASCADE. The journal then tells of changes that are gone, and two things must not happen:
//
//   - With autocommit on, a further write would commit by itself, without its outbox row.
//     So before a captured write, sound checks that there is a transaction.
//   - With autocommit off, the next statement begins another, which would commit the journal.
//     So MySQL's transaction gets a savepoint, the anchor, which unbroken must still find.
//
// PostgreSQL needs neither: after an error it refuses every statement, and the commit.

const (
	anchor = "SAVEPOINT freshet_anchor"
	probe  = "SAVEPOINT freshet_probe"
)

var errEnded = errors.New("capture: the database has ended this transaction, as it does on a deadlock; run it again")

// failed takes note of a statement's error.
func (t *transaction) failed(err error) {
	const deadlock = "Error 1213"
	if t.unsure.Store(true); t.plugin.dialect == outbox.MySQL && strings.Contains(err.Error(), deadlock) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.doomed = fmt.Errorf("%w: %w", errEnded, err)
	}
}

// sound returns an error if the transaction must go no further.
func (t *transaction) sound(ctx context.Context) error {
	if t.doomed != nil || t.plugin.dialect == outbox.PostgreSQL || !t.unsure.Swap(false) {
		return t.doomed
	}
	if t.plugin.dialect == outbox.SQLite {
		if _, err := t.tx.ExecContext(context.WithoutCancel(ctx), "BEGIN"); err == nil {
			t.doomed = errEnded
		}
		return t.doomed
	}
	// Outside a transaction, a savepoint is forgotten at once.
	_, err := t.tx.ExecContext(ctx, probe)
	if err == nil {
		err = t.release(ctx, probe)
	}
	if err != nil {
		t.unsure.Store(true)
	}
	return err
}

// setAnchor comes before the first captured write, and before the application's first
// savepoint, since releasing one or rolling back to it removes those that were set later.
func (t *transaction) setAnchor(ctx context.Context) error {
	if t.anchored || t.plugin.dialect != outbox.MySQL {
		return nil
	}
	_, err := t.tx.ExecContext(ctx, anchor)
	t.anchored = err == nil
	return err
}

// unbroken returns an error unless this is still the transaction that made the journal. It is asked once, last.
func (t *transaction) unbroken(ctx context.Context) error {
	if t.plugin.dialect == outbox.MySQL {
		return t.release(ctx, anchor)
	}
	return t.sound(ctx)
}

// release dooms the transaction if MySQL has lost the savepoint.
func (t *transaction) release(ctx context.Context, savepoint string) error {
	const noSuchSavepoint = "1305"
	_, err := t.tx.ExecContext(ctx, "RELEASE "+savepoint)
	if err != nil && strings.Contains(err.Error(), noSuchSavepoint) {
		t.doomed = errEnded
		return t.doomed
	}
	return err
}

var errCommitsEarly = fmt.Errorf("%w: MySQL commits a transaction when it defines a table; commit its writes first", ErrUnseen)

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
	t.unsure.Store(true)
	if t.anchored = false; len(t.journal) > 0 {
		return errCommitsEarly
	}
	return nil
}
