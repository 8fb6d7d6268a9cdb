package hub

import (
	"context"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/align"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// storageForAdmin returns the named storage, if the caller is an admin of all of its keys.
func (p *LocalPartition) storageForAdmin(c *auth.Caller, name string) (*store.Storage, error) {
	s, ok := p.Partition.Storages.Named(name)
	if !ok {
		return nil, store.ErrNoStorage(name)
	}
	if !c.MayAll(auth.Admin, s.Keys()) {
		return nil, c.Lacks(auth.Admin, "all the keys of "+s.String())
	}
	return s, nil
}

// Storage returns the status of one storage. The caller must have some right on some of its keys.
func (h *Hub) Storage(ctx context.Context, c *auth.Caller, name string) (wire.StorageStatus, error) {
	all := h.Status(ctx, auth.NewCaller("", auth.Root())).Storages
	at := slices.IndexFunc(all, func(s wire.StorageStatus) bool { return s.Name == name })
	if at < 0 {
		return wire.StorageStatus{}, store.ErrNoStorage(name)
	}
	status := all[at]
	if !c.MaySome(auth.Any, status.Keys) {
		return wire.StorageStatus{}, c.Lacks(auth.Any, fmt.Sprintf("the keys of storage %q", name))
	}
	if !isHubAdmin(c) {
		withholdErrors(&wire.Status{Storages: all})
	}
	return all[at], nil
}

// storageEdit returns an edit that is refused unless the caller is an admin of all the keys that it touches.
func storageEdit(c *auth.Caller, name string, options wire.StorageOptions) store.Edit {
	return store.Edit{Name: name, StorageOptions: options, May: func(keys keyexpr.Expr) error {
		if !c.MayAll(auth.Admin, keys) {
			return c.Lacks(auth.Admin, fmt.Sprintf("all the keys of storage %.80q", name))
		}
		return nil
	}}
}

// statusAfterEdit returns the status of a storage, together with the keys that an edit of it has lost.
func (h *Hub) statusAfterEdit(
	ctx context.Context, c *auth.Caller, name string, loss wire.Loss,
) (wire.StorageStatus, error) {
	status, err := h.Storage(ctx, c, name)
	status.Loss = loss
	return status, err
}

// DefineStorage runs store.Set.Define. The caller must be an admin of the storage's old and new keys.
func (h *Hub) DefineStorage(
	ctx context.Context, c *auth.Caller, name string, definition wire.Storage, options wire.StorageOptions,
) (wire.StorageStatus, error) {
	storages, err := h.partitions.Topology.EditableStorages()
	if err != nil {
		return wire.StorageStatus{}, err
	}
	loss, err := storages.Define(ctx, storageEdit(c, name, options), definition)
	if err != nil {
		return wire.StorageStatus{}, err
	}
	if options.DryRun {
		return wire.StorageStatus{
			Name:   name,
			Keys:   definition.Keys,
			Volume: definition.Volume,
			State:  wire.Starting,
			Loss:   loss,
		}, nil
	}
	return h.statusAfterEdit(ctx, c, name, loss)
}

// PromoteStorage runs store.Set.Promote. The caller must be an admin of the storage's keys.
func (h *Hub) PromoteStorage(
	ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions,
) (wire.StorageStatus, error) {
	if options.Drop {
		return wire.StorageStatus{}, wire.Errorf(wire.Invalid,
			"a promotion drops nothing: the old home stays, as a replica, until it is removed")
	}
	storages, err := h.partitions.Topology.EditableStorages()
	if err != nil {
		return wire.StorageStatus{}, err
	}
	loss, err := storages.Promote(ctx, storageEdit(c, name, options))
	if err != nil {
		return wire.StorageStatus{}, err
	}
	return h.statusAfterEdit(ctx, c, name, loss)
}

// RemoveStorage runs store.Set.Remove. The caller must be an admin of the storage's keys.
func (h *Hub) RemoveStorage(
	ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions,
) (wire.Loss, error) {
	if options.Promote {
		return wire.Loss{}, wire.Errorf(wire.Invalid, "a storage that is removed cannot be promoted")
	}
	storages, err := h.partitions.Topology.EditableStorages()
	if err != nil {
		return wire.Loss{}, err
	}
	return storages.Remove(ctx, storageEdit(c, name, options))
}

// Rebuild runs store.Storage.Rebuild. The caller must be an admin of the storage's keys.
func (h *Hub) Rebuild(
	ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions,
) (wire.StorageStatus, error) {
	request := newAdminRequest(c, name)
	request.Storage = options
	return h.repair(ctx, c, h.calls.rebuild, request)
}

// Adopt runs store.Storage.Adopt. The caller must be an admin of the storage's keys. If the storage is live in only
// some partitions of a cluster, Adopt skips those.
func (h *Hub) Adopt(
	ctx context.Context, c *auth.Caller, name string, options wire.StorageOptions,
) (wire.StorageStatus, error) {
	before, _ := h.Storage(ctx, c, name) // If this fails, the partitions fail too, and report the reason.
	request := newAdminRequest(c, name)
	request.Storage = options
	request.Apply = before.State == wire.Live
	return h.repair(ctx, c, h.calls.adopt, request)
}

// repair runs a rebuild or an adoption on every partition, and sums the keys that they lose.
func (h *Hub) repair(
	ctx context.Context, c *auth.Caller, call router.Call[adminRequest, wire.Loss], request adminRequest,
) (wire.StorageStatus, error) {
	if request.Storage.Promote || request.Storage.Drop {
		return wire.StorageStatus{}, wire.Errorf(wire.Invalid, "a repair takes only the parameters abandon and dry_run")
	}
	ctx, release := h.longRequestContext(ctx, c)
	defer release()
	losses, err := call.Each(ctx, h.allPartitions(), request)
	if err != nil {
		return wire.StorageStatus{}, err
	}
	var total wire.Loss
	for _, loss := range losses {
		total = total.Plus(loss)
	}
	return h.statusAfterEdit(ctx, c, request.Name, total)
}

func (p *LocalPartition) rebuild(ctx context.Context, r adminRequest) (wire.Loss, error) {
	s, err := p.storageForAdmin(r.caller(), r.Name)
	if err != nil {
		return wire.Loss{}, err
	}
	return s.Rebuild(ctx, storageEdit(r.caller(), r.Name, r.Storage))
}

func (p *LocalPartition) adopt(ctx context.Context, r adminRequest) (wire.Loss, error) {
	s, err := p.storageForAdmin(r.caller(), r.Name)
	if err != nil {
		return wire.Loss{}, err
	}
	if s.Status().State == wire.Live && !r.Apply {
		return wire.Loss{}, nil
	}
	return s.Adopt(ctx, storageEdit(r.caller(), r.Name, r.Storage))
}

// AlignOptions name the storage to compare with, and say whether to repair the differences.
type AlignOptions struct {
	With   string `json:"with"`
	Repair bool   `json:"repair"`
}

// Align compares two storages. The caller must be an admin of the keys of both.
func (h *Hub) Align(
	ctx context.Context, c *auth.Caller, name string, options AlignOptions,
) (total wire.Alignment, err error) {
	request := newAdminRequest(c, name)
	request.With = options.With
	request.Apply = options.Repair
	ctx, release := h.longRequestContext(ctx, c)
	defer release()
	results, err := h.calls.align.Each(ctx, h.allPartitions(), request)
	for _, result := range results {
		total.Rows += result.Rows
		total.Narrowed += result.Narrowed
		total.Differing += result.Differing
		total.Repaired += result.Repaired
		total.Differences = append(total.Differences, result.Differences...)
	}
	total.Differences = total.Differences[:min(len(total.Differences), wire.MaxListedDifferences)]
	return total, err
}

func (p *LocalPartition) align(ctx context.Context, r adminRequest) (wire.Alignment, error) {
	a, err := p.storageForAdmin(r.caller(), r.Name)
	if err != nil {
		return wire.Alignment{}, err
	}
	b, err := p.storageForAdmin(r.caller(), r.With)
	if err != nil {
		return wire.Alignment{}, err
	}
	return (&align.Storages{Partition: p.Partition, A: a, B: b, Repair: r.Apply}).Align(ctx)
}
