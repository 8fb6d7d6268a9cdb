package hub

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/align"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// storage returns one of whose keys the caller is admin.
func (p *Part) storage(c *auth.Caller, name string) (*replica.Storage, error) {
	s, ok := p.Storages.Named(name)
	if !ok {
		return nil, replica.ErrNoStorage(name)
	} else if !c.MayAll(auth.Admin, s.Keys()) {
		return nil, c.Lacks(auth.Admin, "all the keys of "+s.String())
	}
	return s, nil
}

// Storage returns the state of one storage.
func (h *Hub) Storage(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	all := h.Status(ctx, auth.NewCaller("", auth.Root())).Storages
	at := slices.IndexFunc(all, func(s wire.StorageStatus) bool { return s.Name == name })
	if at < 0 {
		return wire.StorageStatus{}, replica.ErrNoStorage(name)
	} else if !c.MaySome(auth.Any, all[at].Keys) {
		return wire.StorageStatus{}, c.Lacks(auth.Any, fmt.Sprintf("the keys of storage %q", name))
	}
	return all[at], nil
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

// editStorages changes those of a single hub.
func (h *Hub) editStorages(edit func(*replica.Set) error) error {
	if core := h.partitions.Sole(); core != nil {
		return edit(core.Storages)
	}
	return wire.Errorf(wire.Conflict, "a cluster's storages change only while it is stopped: stop every node, edit the file, and start them")
}

// DefineStorage is replica.Set.Define, for an admin of the storage's old and new keys.
func (h *Hub) DefineStorage(ctx context.Context, c *auth.Caller, name string, definition wire.Storage, options wire.StorageOptions) (wire.StorageStatus, error) {
	if err := h.editStorages(func(set *replica.Set) error { return set.Define(ctx, storageEdit(c, name, options), definition) }); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(ctx, c, name)
}

// PromoteStorage is replica.Set.Promote, for an admin of the storage's keys.
func (h *Hub) PromoteStorage(ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions) (wire.StorageStatus, error) {
	if options.Drop {
		return wire.StorageStatus{}, wire.Errorf(wire.Invalid, "a promotion drops nothing: the old home stays, as a replica, until it is removed")
	}
	if err := h.editStorages(func(set *replica.Set) error { return set.Promote(ctx, storageEdit(c, name, options)) }); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(ctx, c, name)
}

// RemoveStorage is replica.Set.Remove, for an admin of the storage's keys.
func (h *Hub) RemoveStorage(ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions) error {
	if options.Promote {
		return wire.Errorf(wire.Invalid, "a storage that is removed cannot be promoted")
	}
	return h.editStorages(func(set *replica.Set) error { return set.Remove(ctx, storageEdit(c, name, options)) })
}

// Rebuild is replica.Storage.Rebuild, for an admin of the storage's keys.
func (h *Hub) Rebuild(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	if _, err := h.rebuild.Each(ctx, h.everywhere(), orderOf(c, name)); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(ctx, c, name)
}

func (p *Part) rebuild(ctx context.Context, o order) (none struct{}, err error) {
	s, err := p.storage(o.caller(), o.Name)
	if err != nil {
		return none, err
	}
	return none, s.Rebuild(ctx)
}

// Adopt is replica.Storage.Adopt, for an admin of the storage's keys. In a cluster it
// passes over the partitions in which the storage is live, if it is failed in some.
func (h *Hub) Adopt(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	before, _ := h.Storage(ctx, c, name) // the partitions say what is wrong
	o := orderOf(c, name)
	o.Act = before.State == wire.Live
	if _, err := h.adopt.Each(ctx, h.everywhere(), o); err != nil {
		return wire.StorageStatus{}, err
	}
	return h.Storage(ctx, c, name)
}

func (p *Part) adopt(ctx context.Context, o order) (none struct{}, err error) {
	s, err := p.storage(o.caller(), o.Name)
	if err != nil || s.Status().State == wire.Live && !o.Act {
		return none, err
	}
	return none, s.Adopt(ctx)
}

// AlignOptions say what a storage is compared with, and what is done about a difference.
type AlignOptions struct {
	With   string `json:"with"`
	Repair bool   `json:"repair"`
}

// Align compares two storages, for an admin of the keys of both.
func (h *Hub) Align(ctx context.Context, c *auth.Caller, name string, options AlignOptions) (total wire.Alignment, err error) {
	o := orderOf(c, name)
	o.With, o.Act = options.With, options.Repair
	ctx, release := h.lasting(ctx, c)
	defer release()
	parts, err := h.align.Each(ctx, h.everywhere(), o)
	for _, part := range parts {
		total.Rows, total.Narrowed = total.Rows+part.Rows, total.Narrowed+part.Narrowed
		total.Differing, total.Repaired = total.Differing+part.Differing, total.Repaired+part.Repaired
		total.Differences = append(total.Differences, part.Differences...)
	}
	total.Differences = total.Differences[:min(len(total.Differences), wire.MaxListedDifferences)]
	return total, err
}

func (p *Part) align(ctx context.Context, o order) (wire.Alignment, error) {
	a, errA := p.storage(o.caller(), o.Name)
	b, errB := p.storage(o.caller(), o.With)
	if err := cmp.Or(errA, errB); err != nil {
		return wire.Alignment{}, err
	}
	return (&align.Storages{Writer: p.Writer, A: a, B: b, Repair: o.Act}).Align(ctx)
}
