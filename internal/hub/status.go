package hub

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Ready reports whether the hub takes requests. A storage that is down does not
// count against it, since the other keys are served.
func (h *Hub) Ready() bool {
	if h.open.Err() != nil || h.writer.Keeper.Refusal() != nil {
		return false
	}
	for _, s := range h.storages.List() {
		if s.Status().State == wire.Live {
			return true
		}
	}
	return false
}

// Status tells of the storages and streams on whose keys the caller has any right, and
// of the sources and sinks all of whose keys it may read.
func (h *Hub) Status(c *auth.Caller) wire.Status {
	keeper := h.writer.Keeper
	base, head := keeper.Feed.Base(), keeper.Feed.End()
	status := wire.Status{Ready: h.Ready(), Log: wire.LogStatus{
		Start: keeper.Feed.Position(base), Head: keeper.Feed.Position(head),
		Bytes: head.Offset - base.Offset, BudgetBytes: keeper.Budget, Refusing: wire.CodeOf(keeper.Refusal()),
	}}
	for _, s := range h.storages.List() {
		if c.MaySome(auth.Any, s.Keys()) {
			status.Storages = append(status.Storages, s.Status())
		}
	}
	for _, s := range h.streams.List() {
		if c.MaySome(auth.Any, s.Keys) {
			status.Streams = append(status.Streams, wire.StreamStatus{Name: s.Name, Keys: s.Keys, HasRejected: h.streams.HasRejected(s)})
		}
	}
	for _, s := range h.Sources {
		// Its reports and errors quote its input, so a right on some of its keys will not do.
		if keys := s.Inlet().Keys; h.Root(c) == nil || len(keys) > 0 && !slices.ContainsFunc(keys, func(e keyexpr.Expr) bool { return !c.MayAll(auth.Read, e) }) {
			status.Sources = append(status.Sources, s.Status())
		}
	}
	for _, s := range h.Sinks.List() {
		if c.MayAll(auth.Read, s.Keys()) {
			status.Sinks = append(status.Sinks, s.Status())
		}
	}
	return status
}

// Root refuses a caller who is not admin of the whole hub.
func (h *Hub) Root(c *auth.Caller) error {
	if !c.MayAll(auth.Admin, keyexpr.Everything()) {
		return c.Lacks(auth.Admin, "**")
	}
	return nil
}
