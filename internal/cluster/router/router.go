// Package router sends each piece of the hub's work to the partition that has its keys.
//
// A partition has a log with its catalog, one sequencer, and storages and sinks of its own. A single hub has one
// partition and always runs it. In a cluster each partition is run by one node at a time, its owner, and the other
// nodes call that one. Code above this package is the same for both: all that differs is behind Topology.
package router

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

var (
	// ErrNoOwner is the error of a call that reached no owner, and so had no effect.
	ErrNoOwner = errors.New("no node answers for it at present")
	// ErrLost is the error of a call whose owner went away before it answered. It may have had its effect.
	ErrLost = errors.New("its node went away before it answered")
)

// ScanBytes is the size of Router.ScanMemory in a hub with storage.BaseMemory.
const ScanBytes = 64 << 20

// Options describe a router.
type Options struct {
	Partitions int
	Topology   Topology
	// Clock gives the time and makes ids. The versions of changes come from each partition's own clock.
	Clock  *change.Clock
	Logger *slog.Logger
}

// Router is the partitions of a hub, as one node sees them.
type Router struct {
	Options
	// Secrets has this node's secrets for hmac(), which no call carries. It must be set before the first call.
	Secrets query.Secrets
	// Spill is where this node's queries keep their temporary files. It must be set before the first query.
	Spill *spill.Space
	// ScanMemory is the memory in which this node sorts and groups. It may be replaced before the first query.
	ScanMemory *admission.Budget

	// scanGate limits how many cores the scans of this node take together.
	scanGate batch.Gate

	placement atomic.Pointer[wire.Placement]
	// local has, by number, the partitions that this node owns.
	local []atomic.Pointer[localPartition]
	// handlers and streams have, by name, the calls that other nodes may send.
	handlers map[string]handler
	streams  map[string]streamHandler
	calls    calls

	// reloading is held while the readers of definitions run.
	reloading sync.Mutex
	readers   []func() error
}

// New returns a router that owns no partition yet.
func New(options Options) *Router {
	r := &Router{
		Options:    options,
		ScanMemory: admission.NewBudget("scans", ScanBytes),
		scanGate:   batch.NewGate(read.Workers()),
		local:      make([]atomic.Pointer[localPartition], options.Partitions),
		handlers:   map[string]handler{},
		streams:    map[string]streamHandler{},
	}
	r.SetSpread(nil)
	r.defineCalls()
	return r
}

// Placement returns the rule that gives each key its partition.
func (r *Router) Placement() *wire.Placement { return r.placement.Load() }

// SetSpread changes which spaces have their keys spread over all partitions.
func (r *Router) SetSpread(spaces []string) {
	r.placement.Store(&wire.Placement{Partitions: r.Partitions, Spread: spaces})
}

// localPartition is a partition that this node owns.
type localPartition struct {
	partition *engine.Partition
	// owned ends when the node gives the partition up, which cancels the calls that are running.
	owned context.Context
	// calls is held for reading by each running call, so that giving up the partition can wait for them.
	calls sync.RWMutex
}

// Own sends the calls for a partition to p, until disown is called.
func (r *Router) Own(p *engine.Partition) (disown func()) {
	owned, cancel := context.WithCancelCause(context.Background())
	local := &localPartition{partition: p, owned: owned}
	r.local[p.Number].Store(local)
	return func() {
		r.local[p.Number].Store(nil)
		cancel(ErrLost)
		local.calls.Lock() // It stays locked, which turns away any call that comes late.
	}
}

// CheckValue refuses a put that is too large for a storage of its key.
func (r *Router) CheckValue(c *change.Change) error { return r.Topology.CheckValue(c) }
