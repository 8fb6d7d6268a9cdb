package hub

import (
	"context"
	"fmt"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/keyexpr"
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

// storageEdit returns an edit that needs an admin of all the keys that it touches.
func storageEdit(c *auth.Caller, name string, options wire.StorageOptions) replica.Edit {
	return replica.Edit{Name: name, StorageOptions: options, May: func(keys keyexpr.Expr) error {
		if !c.MayAll(auth.Admin, keys) {
			return c.Lacks(auth.Admin, fmt.Sprintf("all the keys of storage %.80q", name))
		}
		return nil
	}}
}

// DefineStorage is replica.Set.Define, for an admin of the storage's old and new keys.
func (h *Hub) DefineStorage(ctx context.Context, c *auth.Caller, name string, definition wire.Storage, options wire.StorageOptions) (wire.StorageStatus, error) {
	if err := h.storages.Define(ctx, storageEdit(c, name, options), definition); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(c, name)
}

// PromoteStorage is replica.Set.Promote, for an admin of the storage's keys.
func (h *Hub) PromoteStorage(ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions) (wire.StorageStatus, error) {
	if options.Drop {
		return wire.StorageStatus{}, wire.Errorf(wire.Invalid, "a promotion drops nothing: the old home stays, as a replica, until it is removed")
	}
	if err := h.storages.Promote(ctx, storageEdit(c, name, options)); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(c, name)
}

// RemoveStorage is replica.Set.Remove, for an admin of the storage's keys.
func (h *Hub) RemoveStorage(ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions) error {
	if options.Promote {
		return wire.Errorf(wire.Invalid, "a storage that is removed cannot be promoted")
	}
	return h.storages.Remove(ctx, storageEdit(c, name, options))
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
