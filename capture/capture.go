// Package capture is a GORM plugin that publishes every committed change of chosen
// models to a Freshet hub: whole rows, before and after, one commit a transaction.
//
// The changes go to an outbox table in the same transaction, so none is published
// for a rollback and none is lost in a crash. See docs/capture.md.
package capture

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/outbox"
)

// Options say what is captured, and where it goes.
type Options struct {
	// Prefix starts the keys: PREFIX/TABLE/PRIMARY-KEY.
	Prefix string
	// Models are pointers to structs, or results of Keyed. The join table between two of them is captured too.
	Models []any
	// Hub is where this process relays the outbox to. With nil, another relay has to, such as the hub's own.
	Hub *client.Client
	// Committed, if set, is given the keys that a transaction of this process changed, after its
	// commit and before that returns; also if the commit's outcome is unknown. Calls may be concurrent.
	Committed func(keys []string)
	// Source names the application in its commits. It may be empty.
	Source string
	// Table is the outbox. Empty means outbox.DefaultName.
	Table string
	// Poll is the relay's longest pause. Zero means outbox.DefaultPoll.
	Poll time.Duration
	// Logger is told of failures in the background. Nil means slog.Default().
	Logger *slog.Logger
}

// Plugin captures the changes of one gorm.DB. Its methods are for use after db.Use.
type Plugin struct {
	options Options
	gorm    *gorm.DB
	db      *sql.DB
	dialect outbox.Dialect
	// returnsOld is set if an update of this database can return its rows as they were.
	returnsOld bool
	models     []*model
	catalog    atomic.Pointer[catalog]
	outbox     *outbox.Table
	// relay is nil without a hub.
	relay     *outbox.Relay
	resyncing *outbox.Lease

	hurried, synced chan struct{}
	stop            context.CancelFunc
	background      sync.WaitGroup
}

// New returns a plugin for db.Use, which reports any fault of the options.
func New(options Options) *Plugin {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &Plugin{options: options, hurried: make(chan struct{}, 1), synced: make(chan struct{}), stop: func() {}}
}

// Name implements gorm.Plugin.
func (*Plugin) Name() string { return "freshet:capture" }

// Initialize implements gorm.Plugin. It creates the outbox, and starts the work in the background.
func (p *Plugin) Initialize(db *gorm.DB) error {
	if p.gorm != nil {
		return errors.New("capture: this plugin serves a database already; make one for each")
	}
	ctx := context.WithoutCancel(db.Statement.Context)
	err := p.configure(db)
	if err == nil {
		err = p.prepare(ctx)
	}
	if err == nil {
		err = p.hook(db)
	}
	if err != nil {
		return fmt.Errorf("capture: %w", err)
	}
	p.gorm = db
	if prepared, ok := db.ConnPool.(*gorm.PreparedStmtDB); ok {
		prepared.ConnPool = &pool{prepared.ConnPool, p}
	} else {
		db.ConnPool = &pool{db.ConnPool, p}
		db.Statement.ConnPool = db.ConnPool
	}
	ctx, p.stop = context.WithCancel(ctx)
	if p.options.Hub != nil {
		p.relay = outbox.NewRelay(p.outbox, p.options.Hub.CommitAll, outbox.RelayOptions{Poll: p.options.Poll, Logger: p.options.Logger})
		p.background.Go(func() { p.relay.Keep(ctx) })
	}
	p.background.Go(func() { p.refresh(ctx) })
	p.background.Go(func() { p.sendExisting(ctx) })
	return nil
}

func (p *Plugin) configure(db *gorm.DB) (err error) {
	dialect, ok := map[string]outbox.Dialect{"postgres": outbox.PostgreSQL, "mysql": outbox.MySQL, "sqlite": outbox.SQLite}[db.Name()]
	switch {
	case !ok:
		return fmt.Errorf("it works with PostgreSQL, MySQL, MariaDB and SQLite, not %s", db.Name())
	case len(p.options.Models) == 0:
		return errors.New("the options list no Models")
	case len(p.options.Source) > change.MaxLabelBytes:
		return fmt.Errorf("the Source may have %d bytes at most", change.MaxLabelBytes)
	}
	if _, ok := underlying(db.ConnPool).(gorm.TxBeginner); !ok {
		return fmt.Errorf("it needs GORM to be opened on a *sql.DB, not a %T", underlying(db.ConnPool))
	}
	if p.models, err = parseModels(db, &p.options); err != nil {
		return err
	}
	if p.db, err = db.DB(); err != nil {
		return err
	}
	p.dialect = dialect
	p.outbox, err = outbox.NewTable(p.db, dialect, p.options.Table)
	return err
}

func (p *Plugin) prepare(ctx context.Context) error {
	if p.dialect == outbox.SQLite && p.db.Stats().MaxOpenConnections != 1 {
		// The plugin writes in the background, on a connection of its own.
		switch settings, err := texts(ctx, p.db, "SELECT timeout, file FROM pragma_busy_timeout, pragma_database_list WHERE name = 'main'"); {
		case err != nil:
			return err
		case settings[0][0] == "0" || settings[0][1] == "":
			return errors.New("SQLite needs a file and a busy timeout, as in shop.db?_pragma=busy_timeout(5000), or else SetMaxOpenConns(1)")
		}
	}
	if p.dialect == outbox.PostgreSQL {
		var version int
		if err := p.db.QueryRowContext(ctx, "SELECT current_setting('server_version_num')").Scan(&version); err != nil {
			return err
		}
		p.returnsOld = version >= firstWithOld
	}
	p.forget()
	p.resyncing = p.outbox.Lease("resync")
	return p.outbox.Prepare(ctx)
}

// Close stops the work in the background. The relay sends what waits, for two seconds at
// most, and hands its lease over, so call it on SIGTERM. Later writes are still captured.
func (p *Plugin) Close() {
	p.stop()
	p.background.Wait()
}

// Synced is closed once the rows that the tables had before they were captured are all in the outbox, or past it.
func (p *Plugin) Synced() <-chan struct{} { return p.synced }

func (p *Plugin) wake() {
	if p.relay != nil {
		p.relay.Wake()
	}
}

func (p *Plugin) committed(keys []string) {
	if p.wake(); p.options.Committed != nil {
		p.options.Committed(keys)
	}
}

var errNotInstalled = errors.New("capture: the plugin is not installed; call db.Use first")

// tableOf takes a model, or a table's name.
func (p *Plugin) tableOf(value any) (string, error) {
	if p.gorm == nil {
		return "", errNotInstalled
	}
	if name, ok := value.(string); ok {
		return name, nil
	}
	s, err := schemaOf(p.gorm, value)
	if err != nil {
		return "", fmt.Errorf("capture: %w", err)
	}
	return s.Table, nil
}

func (p *Plugin) modelOf(value any) (*model, error) {
	name, err := p.tableOf(value)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(p.models, func(m *model) bool { return m.Table == name })
	if i < 0 {
		return nil, fmt.Errorf("capture: the table %s is not captured; add its model to Options.Models", name)
	}
	return p.models[i], nil
}

// Keys returns the expression of all keys of a model, or of a table given by name.
func (p *Plugin) Keys(model any) (keyexpr.Expr, error) {
	m, err := p.modelOf(model)
	if err != nil {
		return keyexpr.Expr{}, err
	}
	return m.keys, nil
}

// Key returns the key of a row, such as &Order{ID: 42}. It reads only the fields that are part of the key.
func (p *Plugin) Key(row any) (string, error) {
	m, err := p.modelOf(row)
	if err != nil {
		return "", err
	}
	value := reflect.Indirect(reflect.ValueOf(row))
	if !value.IsValid() || value.Type() != m.ModelType {
		return "", fmt.Errorf("capture: a key is made from one %s, not a %T", m.Name, row)
	}
	t := p.catalog.Load().byModel[m]
	return m.key(func(field *schema.Field) (kind, any) {
		k := kindOf(string(field.DataType), field)
		if t != nil && !t.absent {
			k = t.column(field.DBName).kind
		}
		own, _ := field.ValueOf(context.Background(), value)
		return k, k.plain(driverValue(own))
	}), nil
}

// Connection is db.Connection for a function that begins transactions. The plugin
// cannot see those of db.Connection, and refuses their writes to captured tables.
func (p *Plugin) Connection(db *gorm.DB, use func(*gorm.DB) error) error {
	return db.Connection(func(tx *gorm.DB) error {
		p.adopt(tx.Statement)
		return use(tx.Session(&gorm.Session{}))
	})
}
