package hub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/wire"
)

func (h *Hub) storage(c *auth.Caller, name string, admin bool) (*replica.Storage, error) {
	s, ok := h.storages.Named(name)
	switch {
	case !ok:
		return nil, wire.Errorf(wire.NotFound, "there is no storage %.80q; see: freshet storage list", name)
	case admin && !c.MayAll(auth.Admin, s.Keys()):
		return nil, c.Lacks(auth.Admin, "all the keys of "+s.String())
	case !c.MaySome(auth.Any, s.Keys()):
		return nil, c.Lacks(auth.Any, "the keys of "+s.String())
	}
	return s, nil
}

// Storage returns the state of one storage.
func (h *Hub) Storage(c *auth.Caller, name string) (wire.StorageStatus, error) {
	s, err := h.storage(c, name, false)
	if err != nil {
		return wire.StorageStatus{}, err
	}
	return s.Status(), nil
}

// Rebuild is replica.Storage.Rebuild, for an admin of the storage's keys.
func (h *Hub) Rebuild(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	return h.repair(ctx, c, name, (*replica.Storage).Rebuild)
}

// Adopt is replica.Storage.Adopt, for an admin of the storage's keys.
func (h *Hub) Adopt(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	return h.repair(ctx, c, name, (*replica.Storage).Adopt)
}

func (h *Hub) repair(ctx context.Context, c *auth.Caller, name string, repair func(*replica.Storage, context.Context) error) (wire.StorageStatus, error) {
	s, err := h.storage(c, name, true)
	if err == nil {
		err = repair(s, ctx)
	}
	if err != nil {
		return wire.StorageStatus{}, err
	}
	return s.Status(), nil
}
