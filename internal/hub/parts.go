package hub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/deliver"
	"github.com/freshet-hub/freshet/internal/ingest"
	"github.com/freshet-hub/freshet/internal/owner"
	"github.com/freshet-hub/freshet/internal/partition"
	"github.com/freshet-hub/freshet/wire"
)

// Part is a partition that this node runs, with its sinks and its sources.
type Part struct {
	*partition.Core
	Sinks   *deliver.Sinks
	Sources []*ingest.Source
	// Guard knows which of those belong to another hub.
	Guard *owner.Guard
}

// Own puts a part to work, until disown is called.
func (h *Hub) Own(p *Part) (disown func()) {
	h.parts.Store(p.Core, p)
	release := h.partitions.Own(p.Core)
	return func() {
		release()
		h.parts.Delete(p.Core)
	}
}

// calls are what an admin asks of each partition.
type calls struct {
	status                      partition.Call[order, wire.Status]
	rebuild, adopt              partition.Call[order, wire.Loss]
	replace                     partition.Call[order, struct{}]
	takeOver                    partition.Call[order, survey]
	align                       partition.Call[order, wire.Alignment]
	reseed                      partition.Call[order, *wire.Reseed]
	replaySource                partition.Call[order, *wire.Replay]
	link                        partition.Call[wire.LinkRequest, wire.LinkAnswer]
	defineSink                  partition.Call[order, struct{}]
	removeSink                  partition.Call[order, bool]
	sinkRejected                partition.Call[order, wire.RejectedChanges]
	retrySink, dropSinkRejected partition.Call[order, wire.Retry]
}

// order is a caller's request about the storage, source or sink of a name.
type order struct {
	Caller string
	Rights wire.Rights
	Name   string
	// With is the other storage of an alignment, or the token of a page.
	With string `json:",omitzero"`
	// Act says to repair or to reseed, and not only to count.
	Act bool `json:",omitzero"`
	// Owners are those that a takeover replaces.
	Owners  []string            `json:",omitempty"`
	Storage wire.StorageOptions `json:",omitzero"`
	Replay  wire.ReplayOptions  `json:",omitzero"`
	Sink    wire.Sink           `json:",omitzero"`
}

func orderOf(c *auth.Caller, name string) order {
	return order{Caller: c.Name, Rights: c.Rights, Name: name}
}

func (o order) caller() *auth.Caller { return auth.NewCaller(o.Caller, o.Rights) }

func define[A any](h *Hub, name string, run func(*Part, context.Context, order) (A, error)) partition.Call[order, A] {
	return partition.Define(h.partitions, name, func(ctx context.Context, core *partition.Core, o order) (A, error) {
		part, _ := h.parts.Load(core)
		return run(part.(*Part), ctx, o)
	})
}

func (h *Hub) defineCalls() {
	h.calls = calls{
		status:  define(h, "status", (*Part).status),
		rebuild: define(h, "rebuild", (*Part).rebuild), adopt: define(h, "adopt", (*Part).adopt), align: define(h, "align", (*Part).align),
		takeOver: define(h, "take-over", (*Part).takeOver), replace: define(h, "replace", (*Part).replace),
		reseed: define(h, "reseed", (*Part).reseed), link: partition.Define(h.partitions, "link", h.answerLink),
		replaySource: define(h, "replay-source", (*Part).replaySource),
		defineSink:   define(h, "define-sink", (*Part).defineSink), removeSink: define(h, "remove-sink", (*Part).removeSink),
		sinkRejected: define(h, "sink-rejected", (*Part).sinkRejected),
		retrySink:    define(h, "retry-sink", (*Part).retrySink), dropSinkRejected: define(h, "drop-sink-rejected", (*Part).dropSinkRejected),
	}
}

func (h *Hub) everywhere() []int { return h.partitions.Placement().All() }
