package hub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/wire"
)

// ReplaySource is ingest.Source.Replay, for an admin of all the keys that the source may write.
func (h *Hub) ReplaySource(ctx context.Context, c *auth.Caller, name string, options wire.ReplayOptions) (wire.Replay, error) {
	request := orderOf(c, name)
	request.Replay = options
	parts, err := h.replaySource.Each(ctx, h.everywhere(), request)
	if err != nil {
		return wire.Replay{}, err
	}
	for _, part := range parts {
		if part != nil {
			return *part, nil
		}
	}
	return wire.Replay{}, wire.Errorf(wire.NotFound, "there is no source %.80q; see: freshet status", name)
}

func (p *Part) replaySource(ctx context.Context, o order) (*wire.Replay, error) {
	for _, s := range p.Sources {
		if name, _ := s.Named(); name != o.Name {
			continue
		}
		for _, keys := range s.Inlet().Keys {
			if c := o.caller(); !c.MayAll(auth.Admin, keys) {
				return nil, c.Lacks(auth.Admin, "all the keys of source "+o.Name)
			}
		}
		result, err := s.Replay(ctx, o.Replay)
		return &result, err
	}
	return nil, nil
}
