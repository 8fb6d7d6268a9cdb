package hub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/removal"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkrunner"
	"github.com/freshet-hub/freshet/internal/pipeline/sourcerunner"
	"github.com/freshet-hub/freshet/wire"
)

// LocalPartition is a partition that this node runs, together with its sinks and its sources. Its methods are the
// per-partition halves of the hub's administrative requests.
type LocalPartition struct {
	Partition *engine.Partition
	Sinks     *sinkrunner.Sinks
	Sources   []*sourcerunner.Source
	// Guard tracks which of the sinks and sources belong to another hub.
	Guard *owner.Guard
	// Removals knows the sources that have been removed.
	Removals *removal.Service
}

// Own makes this node serve the requests of a partition, until disown is called.
func (h *Hub) Own(p *LocalPartition) (disown func()) {
	h.local.Store(p.Partition, p)
	release := h.partitions.Own(p.Partition)
	return func() {
		release()
		h.local.Delete(p.Partition)
	}
}

// partitionCalls are the operations that run on the owner of a partition. Each is a function call if this node is
// the owner, and a remote call otherwise.
type partitionCalls struct {
	status           router.Call[adminRequest, wire.Status]
	rebuild          router.Call[adminRequest, wire.Loss]
	adopt            router.Call[adminRequest, wire.Loss]
	align            router.Call[adminRequest, wire.Alignment]
	takeOver         router.Call[adminRequest, takeoverPlan]
	replaceOwners    router.Call[adminRequest, struct{}]
	link             router.Call[linkRequest, linkAnswer]
	reseed           router.Call[adminRequest, *wire.Reseed]
	replaySource     router.Call[adminRequest, *wire.Replay]
	removeSource     router.Call[adminRequest, bool]
	verifySource     router.Call[adminRequest, *wire.Verification]
	defineSink       router.Call[adminRequest, struct{}]
	pauseSources     router.Call[pausedSinkRequest, struct{}]
	removeSink       router.Call[adminRequest, bool]
	sinkRejected     router.Call[adminRequest, wire.RejectedChanges]
	retrySink        router.Call[adminRequest, wire.Retry]
	dropSinkRejected router.Call[adminRequest, wire.Retry]
	export           router.Stream[exportRequest, struct{}]
}

// adminRequest is the argument of an administrative call. It is sent between nodes as JSON, and each call uses only
// some of its fields.
type adminRequest struct {
	// Caller and Rights identify the caller, for a call that checks rights on the partition's owner.
	Caller string
	Rights wire.Rights
	// Name is the name of the storage, source or sink.
	Name string
	// With is the other storage of an alignment, or the page token of a list of rejected changes.
	With string `json:",omitzero"`
	// Apply makes an alignment, a reseed, a takeover or a source's removal change things, and not only report what it
	// would change. It makes an adoption run even where the storage is live.
	Apply bool `json:"Act,omitzero"`
	// Owners are the owners that a takeover replaces.
	Owners  []string            `json:",omitempty"`
	Storage wire.StorageOptions `json:",omitzero"`
	Replay  wire.ReplayOptions  `json:",omitzero"`
	Verify  wire.VerifyOptions  `json:",omitzero"`
	Sink    wire.Sink           `json:",omitzero"`
}

func newAdminRequest(c *auth.Caller, name string) adminRequest {
	return adminRequest{Caller: c.Name, Rights: c.Rights, Name: name}
}

func (r adminRequest) caller() *auth.Caller { return auth.NewCaller(r.Caller, r.Rights) }

// defineCall registers a method of LocalPartition with the router. Nodes call each other by the given name.
func defineCall[Result any](
	h *Hub, name string, method func(*LocalPartition, context.Context, adminRequest) (Result, error),
) router.Call[adminRequest, Result] {
	run := func(ctx context.Context, p *engine.Partition, r adminRequest) (Result, error) {
		local, _ := h.local.Load(p)
		return method(local.(*LocalPartition), ctx, r)
	}
	return router.Define(h.partitions, name, run)
}

func (h *Hub) defineCalls() {
	h.calls = partitionCalls{
		status:           defineCall(h, "status", (*LocalPartition).status),
		rebuild:          defineCall(h, "rebuild", (*LocalPartition).rebuild),
		adopt:            defineCall(h, "adopt", (*LocalPartition).adopt),
		align:            defineCall(h, "align", (*LocalPartition).align),
		takeOver:         defineCall(h, "take-over", (*LocalPartition).takeOver),
		replaceOwners:    defineCall(h, "replace", (*LocalPartition).replaceOwners),
		link:             router.Define(h.partitions, "link", h.answerLink),
		reseed:           defineCall(h, "reseed", (*LocalPartition).reseed),
		replaySource:     defineCall(h, "replay-source", (*LocalPartition).replaySource),
		removeSource:     defineCall(h, "remove-source", (*LocalPartition).removeSource),
		verifySource:     defineCall(h, "verify-source", (*LocalPartition).verifySource),
		defineSink:       defineCall(h, "define-sink", (*LocalPartition).defineSink),
		pauseSources:     router.Define(h.partitions, "pause-sources", h.pauseSources),
		removeSink:       defineCall(h, "remove-sink", (*LocalPartition).removeSink),
		sinkRejected:     defineCall(h, "sink-rejected", (*LocalPartition).sinkRejected),
		retrySink:        defineCall(h, "retry-sink", (*LocalPartition).retrySink),
		dropSinkRejected: defineCall(h, "drop-sink-rejected", (*LocalPartition).dropSinkRejected),
		export:           router.DefineStream(h.partitions, "export", h.exportHere),
	}
}

// allPartitions returns the number of every partition.
func (h *Hub) allPartitions() []int { return h.partitions.Placement().All() }
