package hub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/deliver"
	"github.com/freshet-hub/freshet/wire"
)

// Sink returns one on all of whose keys the caller has a right.
func (h *Hub) Sink(c *auth.Caller, name string, right auth.Right) (*deliver.Sink, error) {
	s, err := h.Sinks.Get(name)
	if err == nil && !c.MayAll(right, s.Keys()) {
		return nil, c.Lacks(right, "all the keys of "+s.String())
	}
	return s, err
}

// DefineSink adds or changes a sink. That takes an admin of the whole hub, since it
// can write to any table, topic or file that a volume reaches.
func (h *Hub) DefineSink(ctx context.Context, c *auth.Caller, name string, definition wire.Sink) (wire.SinkStatus, error) {
	if err := h.Root(c); err != nil {
		return wire.SinkStatus{}, err
	}
	if err := config.CheckName("a sink", name); err != nil {
		return wire.SinkStatus{}, Invalid(err)
	}
	s, err := h.Sinks.Define(ctx, name, definition)
	if err != nil {
		return wire.SinkStatus{}, err
	}
	return s.Status(), nil
}

// RemoveSink takes an admin of the whole hub too.
func (h *Hub) RemoveSink(ctx context.Context, c *auth.Caller, name string) error {
	if err := h.Root(c); err != nil {
		return err
	}
	return h.Sinks.Remove(ctx, name)
}
