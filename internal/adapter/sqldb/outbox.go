package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/outbox"
)

// outboxSource runs the relay of an application's outbox inside the hub.
type outboxSource struct{ spec source.Spec }

// ConnectSource is a source.Connect for the addresses that Connect takes.
func ConnectSource(spec source.Spec) (source.Source, error) {
	if err := spec.Takes("keys", "table", "poll"); err != nil {
		return nil, err
	}
	if spec.Keys.String() == "" {
		return nil, errors.New(`it needs keys, such as "shop/**": all that the outbox may write`)
	}
	if _, err := outbox.NewTable(nil, outbox.SQLite, spec.Table); err != nil {
		return nil, err
	}
	db, _, err := connect(spec.Address)
	if err != nil {
		return nil, err
	}
	return &outboxSource{spec}, db.close()
}

func (s *outboxSource) Endpoints() []string {
	u, err := url.Parse(s.spec.URL)
	if err != nil {
		return nil
	}
	endpoint := url.URL{Scheme: u.Scheme, Host: u.Host, Path: cmp.Or(u.Path, u.Opaque) + "/" + s.table() + "/"}
	return []string{endpoint.String()}
}

func (s *outboxSource) table() string { return cmp.Or(s.spec.Table, outbox.DefaultName) }

// use calls body with the outbox, once that is known to exist.
func (s *outboxSource) use(ctx context.Context, m mode, body func(*outbox.Table) error) error {
	db, _, err := connect(s.spec.Address)
	if err != nil {
		return err
	}
	defer db.close()
	var handle *sql.DB
	var dialect outbox.Dialect
	switch p := db.pool.(type) {
	case postgresPool:
		handle, dialect = stdlib.OpenDBFromPool(p.Pool), outbox.PostgreSQL
		defer handle.Close()
	case mysqlPool:
		handle, dialect = p.DB, outbox.MySQL
	case sqlitePool:
		// Opening a file would create it.
		if _, err := os.Stat(p.file); err != nil {
			return err
		}
		if handle, dialect = p.writer, outbox.SQLite; m == lookup {
			handle = p.readers
		}
	}
	table, err := outbox.NewTable(handle, dialect, s.spec.Table)
	if err != nil {
		return err
	}
	checking, cancel := context.WithTimeoutCause(ctx, db.patience, errSilent)
	defer cancel()
	if err := table.Check(checking); db.noTable(err) {
		return fmt.Errorf("the database has no outbox %s yet; the application creates it when it starts", s.table())
	} else if err != nil {
		return cmp.Or(context.Cause(checking), err)
	}
	return body(table)
}

func (s *outboxSource) Check(ctx context.Context) error {
	return s.use(ctx, lookup, func(*outbox.Table) error { return nil })
}

func (s *outboxSource) Run(ctx context.Context, intake source.Intake) error {
	report := func(backlog outbox.Backlog) {
		if backlog.Refused == 0 {
			intake.Well(backlog.Waiting)
			return
		}
		intake.Trouble(fmt.Errorf("%s_refused holds %d refused commits, each with its reason, and later ones go on; "+
			"remove the cause, resync their tables and delete them", s.table(), backlog.Refused))
	}
	return s.use(ctx, durable, func(table *outbox.Table) error {
		options := outbox.RelayOptions{Poll: time.Duration(s.spec.Poll), Logger: s.spec.Logger, Report: report}
		return outbox.NewRelay(table, intake.Commits, options).Run(ctx)
	})
}
