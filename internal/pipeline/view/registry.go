package view

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// definitions has a record for each view, by name.
const definitions = catalog.Table[stored](catalog.Views)

type stored struct {
	View wire.View      `json:"view"`
	Born change.Version `json:"born"`
	// Version is that of the last change of View.
	Version  change.Version `json:"version"`
	Declared bool           `json:"declared,omitzero"`
	// Restricted says that the author was no admin of the whole hub. Approved then has the keys that the view may read.
	Restricted bool         `json:"restricted,omitzero"`
	Approved   keyexpr.Expr `json:"approved,omitzero"`
	// Earlier has the keys of earlier definitions, and Retired has those of them that may still have rows.
	Earlier  []keyexpr.Expr `json:"earlier,omitempty"`
	Retired  []keyexpr.Expr `json:"retired,omitempty"`
	Removing bool           `json:"removing,omitzero"`
}

// partitions is what a Registry needs of the router.
type partitions interface {
	Placement() *wire.Placement
	Redefine(ctx context.Context, expect []commitlog.Record, records ...commitlog.Record) error
	Each(ctx context.Context, q query.Query, visit func([]change.Change) error) error
}

// Runner is what a Registry needs of the service that computes the views' rows.
type Runner interface {
	Set(views []*viewrunner.View)
	Sync(ctx context.Context, name string) error
	Status(ctx context.Context, name string) (wire.ViewStatus, error)
	Irreplaceable(name string) (*viewrunner.Basis, error)
}

// Registry is the views of a hub. Each node has one, and keeps all definitions in memory.
type Registry struct {
	// Writers lists what else in the configuration writes keys, and CheckLoops returns an error if some views would
	// feed a sink its own output. Both may be set only before the hub starts to serve.
	Writers    []Writer
	CheckLoops func([]*View) error
	// Abandon names the declared views that are defined with wire.ViewOptions.Abandon. It is set like Writers.
	Abandon []string

	partitions partitions
	runner     Runner
	secrets    query.Secrets
	clock      *change.Clock
	logger     *slog.Logger

	current atomic.Pointer[snapshot]
	// failures has a wire.ViewInfo for each declared view that could not be stored, by name.
	failures sync.Map
}

// snapshot is the definitions at one moment.
type snapshot struct {
	set
	// claim is nil unless a view is being defined. The record stores it.
	claim       *claim
	claimRecord commitlog.Record
	reserved    []reservation
	// replaced is closed when there is a newer snapshot.
	replaced chan struct{}
}

// reservation is some keys that only one view may write.
type reservation struct {
	keys   keyexpr.Expr
	prefix string
	view   string
	// until is zero for the keys of a stored view.
	until time.Time
}

// Open loads the stored views, and makes each appear among the streams. The Registry follows every later change of a
// view or a stream, whichever node makes it.
func Open(hub *router.Router, streams *stream.Registry, runner Runner) (*Registry, error) {
	r := &Registry{
		CheckLoops: func([]*View) error { return nil },
		partitions: hub,
		runner:     runner,
		secrets:    hub.Secrets,
		clock:      hub.Clock,
		logger:     hub.Logger,
	}
	r.current.Store(&snapshot{replaced: make(chan struct{})})
	streams.SetViews(r)
	return r, hub.Reload()
}

// Derive implements stream.Views. It also brings the Registry and the runner up to date.
func (r *Registry) Derive(from commitlog.Catalog, streams map[string]*stream.Stream) error {
	before := r.current.Load()
	entries, err := readEntries(from)
	if err != nil {
		return err
	}
	next := &snapshot{set: compileAll(entries, streams, r.secrets, before.byName), replaced: make(chan struct{})}
	if next.claimRecord, err = claims.Read(from, claimName); err != nil {
		return err
	}
	if next.claim, err = claims.Decode(next.claimRecord, time.Time{}); err != nil {
		return err
	}
	var work []*viewrunner.View
	for _, v := range next.ordered {
		work = append(work, v.work)
		if streams[v.Name] == nil {
			streams[v.Name] = v.stream
		}
		for _, keys := range v.owned() {
			next.reserved = append(next.reserved, reservation{keys: keys, prefix: keys.Prefix(), view: v.Name})
		}
	}
	if c := next.claim; c != nil {
		next.reserved = append(next.reserved,
			reservation{keys: c.Keys, prefix: c.Keys.Prefix(), view: c.View, until: c.Until})
	}
	r.current.Store(next)
	r.runner.Set(work)
	close(before.replaced)
	return nil
}

// entry is a view before it is compiled.
type entry struct {
	stored stored
	// record is the definition as the catalog has it.
	record commitlog.Record
}

func readEntries(from commitlog.Catalog) (map[string]entry, error) {
	var decodeErr error
	entries := map[string]entry{}
	err := from.Scan(definitions.Span(""), func(record commitlog.Record) bool {
		var value *stored
		if value, decodeErr = definitions.Decode(record, time.Time{}); decodeErr != nil {
			return false
		}
		record.Value = slices.Clone(record.Value)
		entries[strings.TrimPrefix(record.Key, definitions.Key(""))] = entry{stored: *value, record: record}
		return true
	})
	return entries, errors.Join(err, decodeErr)
}

// find returns a view by name, or nil.
func (r *Registry) find(name string) *View { return r.current.Load().byName[name] }

// ErrNotFound returns the error for a name that no view has.
func ErrNotFound(name string) error {
	return wire.Errorf(wire.NotFound, "there is no view %.80q; see: freshet view list", name)
}

// List returns the views, each after those that it reads. The caller must not change the slice.
func (r *Registry) List() []*View { return r.current.Load().ordered }

// changed returns a channel that is closed when a view may have changed.
func (r *Registry) changed() <-chan struct{} { return r.current.Load().replaced }

// Reserved returns an error if only a view may write a key. The sequencer calls it for every change.
func (r *Registry) Reserved(key string) error {
	reserved := r.current.Load().reserved
	for i := range reserved {
		at := &reserved[i]
		if !strings.HasPrefix(key, at.prefix) || !at.keys.Matches(key) {
			continue
		}
		if at.until.IsZero() || r.clock.Now().Before(at.until) {
			return errReserved(key, at.view).About(key)
		}
	}
	return nil
}

// CheckWildcard refuses a wildcard put or delete that could reach only the rows of a view. A wider one passes over
// those rows.
func (r *Registry) CheckWildcard(keys keyexpr.Expr) error {
	for _, v := range r.List() {
		if v.Keys.Includes(keys) {
			return errReserved(keys.String(), v.Name)
		}
	}
	return nil
}

func errReserved(keys, view string) *wire.Problem {
	return wire.Errorf(wire.Conflict,
		"only view %s may write %s; change the view's input instead, or see: freshet view show %[1]s", view, keys)
}
