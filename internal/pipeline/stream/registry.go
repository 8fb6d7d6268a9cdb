package stream

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// definitions has a record for each stream, by name.
const definitions = catalog.Table[storedDefinition](catalog.Streams)

type storedDefinition struct {
	Stream         wire.Stream    `json:"stream"`
	Incarnation    change.Version `json:"born"`
	Epoch          change.Version `json:"shape"`
	Declared       bool           `json:"declared,omitzero"`
	Rewriting      bool           `json:"rewriting,omitzero"`
	Revision       int            `json:"revision,omitzero"`
	DeclaredSchema string         `json:"declared_schema,omitzero"`
}

// partitions is what a Registry needs of the router.
type partitions interface {
	Placement() *wire.Placement
	Mirror(partition int) commitlog.Catalog
	Catalog(ctx context.Context, partition int) (commitlog.Catalog, error)
	Write(ctx context.Context, partition int, expect []commitlog.Record, records ...commitlog.Record) error
	Redefine(ctx context.Context, expect []commitlog.Record, records ...commitlog.Record) error
	Each(ctx context.Context, q query.Query, visit func([]change.Change) error) error
	Query(ctx context.Context, q *query.Query, reader router.Reader) (*store.Result, error)
	WaitApplied(ctx context.Context, keys keyexpr.Expr) error
	CheckValue(c *change.Change) error
}

// RejectedRecords is what a Registry needs of the store of rejected records. A stream that has any may neither be
// removed nor move to another partition, because they could not be reached afterwards.
type RejectedRecords interface {
	Any(s *Stream) bool
	Count(ctx context.Context, s *Stream) (int, error)
	// StreamRemoved is called once a stream's definition is gone.
	StreamRemoved(name string)
}

// Registry is the streams of a hub. Each node has one, and keeps all definitions in memory.
type Registry struct {
	// Keeper returns the name of the configured source that keeps a captured stream up to date, or "" if there is
	// none. It may be replaced only before the hub starts to serve.
	Keeper func(*Stream) string
	// SinksHide answers HiddenBySinks. It may be replaced only before the hub starts to serve.
	SinksHide func(*Stream) []string

	partitions partitions
	clock      *change.Clock
	logger     *slog.Logger
	locks      *Locks
	rejected   RejectedRecords
	// environment compiles the stored definitions.
	environment Environment

	// views is set by SetViews.
	views Views
	// afterFence is set by OnFence.
	afterFence func(ctx context.Context, streamName string) error

	checkLateCall router.Call[lateCheck, LateResult]
	fenceCall     router.Call[fenceRequest, struct{}]
	lateCall      router.Call[LateWrite, LateResult]
	historyCall   router.Call[Epoch, struct{}]

	current atomic.Pointer[snapshot]
	// failures has a *failure for each declared stream that takes no input, by name.
	failures sync.Map
}

// snapshot is the definitions at one moment.
type snapshot struct {
	byName map[string]*Stream
	// replaced is closed when there is a newer snapshot.
	replaced chan struct{}
}

// Open loads the stored streams. The Registry follows every later change, whichever node makes it.
func Open(hub *router.Router, locks *Locks, rejected RejectedRecords) (*Registry, error) {
	r := &Registry{
		Keeper:      func(*Stream) string { return "" },
		SinksHide:   func(*Stream) []string { return nil },
		partitions:  hub,
		clock:       hub.Clock,
		logger:      hub.Logger,
		locks:       locks,
		rejected:    rejected,
		environment: Environment{Secret: hub.Secrets},
		views:       noViews{},
		afterFence:  func(context.Context, string) error { return nil },

		checkLateCall: router.Define(hub, "check-late", checkLate),
		fenceCall:     router.Define(hub, "fence", raiseEpoch),
		lateCall:      router.Define(hub, "revise-late", ApplyLate),
	}
	r.historyCall = router.Define(hub, "rewrite-history", r.rewriteHistory)
	r.current.Store(&snapshot{replaced: make(chan struct{})})
	return r, hub.OnDefinitions(r.reload)
}

func (r *Registry) reload(from commitlog.Catalog) error {
	before := r.current.Load()
	byName, err := r.environment.readDefinitions(from, before.byName)
	if err != nil {
		return err
	}
	if err := r.views.Derive(from, byName); err != nil {
		return err
	}
	r.current.Store(&snapshot{byName: byName, replaced: make(chan struct{})})
	close(before.replaced)
	return nil
}

// readDefinitions compiles the stored streams. It reuses each stream in known whose record has not changed.
func (env Environment) readDefinitions(from commitlog.Catalog, known map[string]*Stream) (map[string]*Stream, error) {
	var decodeErr error
	byName := map[string]*Stream{}
	err := from.Scan(definitions.Span(""), func(record commitlog.Record) bool {
		name := strings.TrimPrefix(record.Key, definitions.Key(""))
		s := known[name]
		if s == nil || !bytes.Equal(s.record.Value, record.Value) {
			s, decodeErr = env.decodeDefinition(name, record)
		}
		byName[name] = s
		return decodeErr == nil
	})
	if err != nil {
		return nil, err
	}
	return byName, decodeErr
}

func (env Environment) decodeDefinition(name string, record commitlog.Record) (*Stream, error) {
	stored, err := definitions.Decode(record, time.Time{})
	if err != nil {
		return nil, err
	}
	s, err := env.Compile(context.Background(), name, stored.Stream)
	if err != nil {
		return nil, err
	}
	s.Declared = stored.Declared
	s.Rewriting = stored.Rewriting
	s.revision = stored.Revision
	s.declaredSchema = stored.DeclaredSchema
	s.record = record
	s.incarnation = stored.Incarnation
	s.epoch = stored.Epoch
	return s, nil
}

// publish stores s in place of s.record, and returns once every node has it. It fails with sequencer.ErrChanged if
// another node has changed the definition since that record was read.
func (r *Registry) publish(ctx context.Context, s *Stream) error {
	before := s.record
	s.record = definitions.Put(s.Name, storedDefinition{
		Stream:         s.Stream,
		Incarnation:    s.incarnation,
		Epoch:          s.epoch,
		Declared:       s.Declared,
		Rewriting:      s.Rewriting,
		Revision:       s.revision,
		DeclaredSchema: s.declaredSchema,
	})
	return r.partitions.Redefine(ctx, []commitlog.Record{before}, s.record)
}

// Get returns a stream by name.
func (r *Registry) Get(name string) (*Stream, error) {
	if s := r.find(name); s != nil {
		return s, nil
	}
	return nil, wire.Errorf(wire.NotFound, "there is no stream %.80q; see: freshet stream list", name)
}

// find returns a stream by name, or nil.
func (r *Registry) find(name string) *Stream { return r.current.Load().byName[name] }

// List returns the streams in order of name.
func (r *Registry) List() []*Stream {
	return slices.SortedFunc(maps.Values(r.current.Load().byName), func(a, b *Stream) int {
		return strings.Compare(a.Name, b.Name)
	})
}

// Describing is the function Describing, among all streams of the hub.
func (r *Registry) Describing(keys keyexpr.Expr) *Stream {
	return Describing(maps.Values(r.current.Load().byName), keys)
}

// HasRecords reports whether any of a stream's keys has a value, counting every write that is logged.
func (r *Registry) HasRecords(ctx context.Context, s *Stream) (bool, error) {
	if err := r.partitions.WaitApplied(ctx, s.Keys); err != nil {
		return false, err
	}
	result, err := r.partitions.Query(ctx, &query.Query{Keys: s.Keys, Limit: 1}, router.Reader{})
	if err != nil {
		return false, err
	}
	return len(result.Rows) > 0, nil
}

// EachRecord passes all of a stream's stored records to visit, in pages of the size of a bulk commit.
func (r *Registry) EachRecord(ctx context.Context, s *Stream, visit func([]change.Change) error) error {
	return r.partitions.Each(ctx, query.Query{Keys: s.Keys, Limit: engine.BulkChanges}, visit)
}

func (r *Registry) anchor(s *Stream) int { return r.partitions.Placement().Anchor(s.Keys) }
