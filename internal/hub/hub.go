// Package hub is the layer between the APIs and the partitions. Every call carries its caller, and this is the one
// place where rights and limits are checked.
//
// hub.go has the type Hub, and rights.go and limits.go have the checks that its methods share. Each other file has
// the methods of one topic. Keys are written in commit.go and wildcard.go, and read in get.go, query.go, watch.go and
// browse.go. An administrative request is sent to the owner of each partition, which may be another node, and the
// results are summed; partition.go has that mechanism. tokens.go authenticates callers.
package hub

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/removal"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkrunner"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Hub is one running hub, or one node of a cluster.
type Hub struct {
	// ID identifies the hub as the owner of outside resources. It must be set before the first call.
	ID      string
	Tokens  *Tokens
	Metrics *Metrics
	// Memory has the budgets from which an API leases memory before it reads a request.
	Memory Memory
	// Connections limits the connections of all of the hub's listeners.
	Connections *admission.Connections
	// Backups is nil in a cluster.
	Backups Backups
	// Columns is the node's column cache, if it has one.
	Columns *columns.Cache
	// Sinks lists the sinks. It is replaced whenever their definitions change.
	Sinks atomic.Pointer[sinkrunner.Directory]
	// Removals must be set before the first call.
	Removals *removal.Service
	// PartitionsWaitingForSinks returns, in order of number, the partitions with a source that waits for the sinks of
	// some keys. It must be set before the first call.
	PartitionsWaitingForSinks func(keyexpr.Expr) []int

	partitions   *router.Router
	streams      *stream.Registry
	views        *view.Registry
	viewRunner   *viewrunner.Service
	uploads      *upload.Service
	rejected     *rejected.Store
	logger       *slog.Logger
	queryTimeout time.Duration
	sizes        sizeHints
	// logReads limits how much watchers and links read from the log's disk at once.
	logReads admission.Gate
	// watchedKeys is the memory in which filtered watches remember the keys that they have sent.
	watchedKeys *admission.Budget
	// countMemory is the memory for counting the keys of wildcards.
	countMemory *admission.Budget
	calls       partitionCalls
	// local maps each *engine.Partition that this node runs to its *LocalPartition.
	local sync.Map

	// serving is cancelled by Drain.
	serving     context.Context
	stopServing context.CancelCauseFunc
}

// Memory has a separate budget for each kind of request, so that no kind can starve another.
type Memory struct {
	Writes, Uploads, Reads, Watches *admission.Budget
}

// Options are the collaborators and settings of a hub.
type Options struct {
	Router     *router.Router
	Streams    *stream.Registry
	Views      *view.Registry
	ViewRunner *viewrunner.Service
	Uploads    *upload.Service
	Rejected   *rejected.Store
	Tokens     *Tokens
	Metrics    *Metrics
	// QueryTimeout is how long one page of a query may take.
	QueryTimeout time.Duration
	Resources    storage.Resources
}

// New returns a hub that does not yet own a partition.
func New(options Options) *Hub {
	scale := options.Resources.Scale
	h := &Hub{
		Tokens:       options.Tokens,
		Metrics:      options.Metrics,
		partitions:   options.Router,
		streams:      options.Streams,
		views:        options.Views,
		viewRunner:   options.ViewRunner,
		uploads:      options.Uploads,
		rejected:     options.Rejected,
		logger:       options.Router.Logger,
		queryTimeout: options.QueryTimeout,
		Memory: Memory{
			Writes:  admission.NewBudget("writes", scale(48<<20)),
			Uploads: admission.NewBudget("uploads", scale(64<<20)),
			Reads:   admission.NewBudget("reads", scale(48<<20)),
			Watches: admission.NewBudget("watches", scale(32<<20)),
		},
		Connections: admission.NewConnections(admission.ConnectionLimit(), options.Router.Logger),
		watchedKeys: admission.NewBudget("watched keys", scale(32<<20)),
		countMemory: admission.NewBudget("counting keys", scale(8*change.MaxValueBytes)),
		sizes:       sizeHints{seed: maphash.MakeSeed()},
		logReads:    admission.Gate{Width: 4},
	}
	h.partitions.ScanMemory = admission.NewBudget("scans", scale(router.ScanBytes))
	h.serving, h.stopServing = context.WithCancelCause(context.Background())
	h.defineCalls()
	h.Metrics.registry.MustRegister(stateCollector{h})
	return h
}

// Drain prepares the hub to stop: it ends watches and other long requests, and makes Ready report false.
func (h *Hub) Drain() { h.stopServing(wire.Errorf(wire.Unavailable, "the hub is stopping")) }

// longRequestContext returns a child of ctx that is also cancelled when the caller is revoked or the hub drains.
func (h *Hub) longRequestContext(ctx context.Context, c *auth.Caller) (_ context.Context, release func()) {
	ctx, unbind := c.Bind(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(h.serving, func() { cancel(context.Cause(h.serving)) })
	return ctx, func() {
		stop()
		cancel(nil)
		unbind()
	}
}

// Invalid gives an error in a key, an expression or a query its code: wire.LimitExceeded or wire.Invalid. It returns
// nil for nil.
func Invalid(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, keyexpr.ErrTooLong) || errors.Is(err, query.ErrLimit):
		return wire.AsProblem(err, wire.LimitExceeded)
	}
	return wire.AsProblem(err, wire.Invalid)
}

// Now returns the time of the clock that decides when keys expire.
func (h *Hub) Now() time.Time { return h.partitions.Clock.Now() }
