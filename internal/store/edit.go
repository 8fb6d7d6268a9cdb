package store

import (
	"cmp"
	"context"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// maxAdded bounds the storages that are added at run time. Each has a worker and buffers.
const maxAdded = 100

// Edit is a change to one storage at run time. It is durable when its call returns, and takes effect once the
// storages that it concerns hold their keys.
type Edit struct {
	Name string
	wire.StorageOptions
	// May refuses a caller who may not manage some keys.
	May func(keys keyexpr.Expr) error
}

func (e Edit) request() worker.Request {
	return worker.Request{Abandon: e.Abandon, DryRun: e.DryRun, May: e.May}
}

// Define adds a storage, or changes one that was added.
func (set *Set) Define(ctx context.Context, e Edit, definition wire.Storage) (wire.Loss, error) {
	c := Config{Name: e.Name, Storage: definition}
	c.Volume = cmp.Or(c.Volume, set.Storages[len(set.Storages)-1].Volume)
	if _, err := config.CheckStorage(c.Name, &c.Storage); err != nil {
		return wire.Loss{}, wire.AsProblem(err, wire.Invalid)
	}
	if err := e.May(c.Keys); err != nil {
		return wire.Loss{}, err
	}
	if err := set.checkVolume(c.Volume); err != nil {
		return wire.Loss{}, err
	}
	defer set.history.WaitBegun(ctx)
	return set.edit(ctx, e, func(t *routingTable, next *layout.State) error {
		site := layout.Site{Name: c.Name, Volume: c.Volume}
		added := next.Overrides.Added
		switch old := t.at(site.ID()); {
		case set.inFile(c.Name):
			return errInFile(c.Name)
		case old != nil && !old.dropping && old.StripPrefix != c.StripPrefix:
			return layout.ErrStripPrefix(old.Site)
		case len(added) >= maxAdded && !added.Has(c.Name):
			return wire.Errorf(wire.LimitExceeded,
				"a hub may have %d storages besides those in its file; remove one first", maxAdded)
		}
		next.Overrides.Define(c)
		if !e.Promote {
			return nil
		}
		next.Overrides.Promote(c.Name)
		return e.checkPromotable(site)
	})
}

// Promote makes a storage the home of all its keys.
func (set *Set) Promote(ctx context.Context, e Edit) (wire.Loss, error) {
	return set.edit(ctx, e, func(t *routingTable, next *layout.State) error {
		s := t.named(e.Name)
		if s == nil || s.leaving {
			return ErrNoStorage(e.Name)
		}
		switch status := s.Status(); {
		case e.Name == config.DefaultStorage:
			return wire.Errorf(wire.Conflict,
				"%s keeps only the keys that no other storage does; remove that one to give it more", s)
		case status.State == wire.Down || status.State == wire.Failed:
			return wire.Errorf(wire.Conflict, "%s is %s, so it cannot become a home: %s", s, status.State, status.Error)
		}
		next.Overrides.Promote(e.Name)
		return e.checkPromotable(s.Site)
	})
}

// checkPromotable refuses to make a storage that is not persistent a home, unless the edit abandons its keys.
func (e Edit) checkPromotable(s layout.Site) error {
	if s.Persistent() || e.Abandon || e.DryRun {
		return nil
	}
	return wire.Errorf(wire.Conflict, "%s is on volume %q: as a home it would answer without the keys that its "+
		"replicas keep, at the latest after a restart. To go on all the same, %s", s, s.Volume, worker.HowToAbandon)
}

// Remove takes away a storage that was added, once others hold its keys. For a storage that is retiring already, it
// applies the edit's options.
func (set *Set) Remove(ctx context.Context, e Edit) (wire.Loss, error) {
	return set.edit(ctx, e, func(t *routingTable, next *layout.State) error {
		named := t.allNamed(e.Name)
		if len(named) == 0 {
			return ErrNoStorage(e.Name)
		}
		inFile := set.inFile(e.Name)
		// The storages that leave are listed last.
		if retiring := named[len(named)-1].leaving; inFile && (!retiring || !e.Abandon && !e.Drop) {
			return errInFile(e.Name)
		}
		if !inFile {
			next.Overrides.Remove(e.Name)
		}
		for _, s := range named {
			if !e.Abandon || inFile && !s.leaving {
				continue
			}
			next.Layout.GiveUp(s.ID())
			if s.dropping && !e.Drop {
				// This is the way to end a drop whose database will never come back.
				next.Layout.CancelDrop(s.ID())
			}
		}
		return nil
	})
}

// allNamed returns the storages of a name. There are several while one moves to another volume.
func (t *routingTable) allNamed(name string) (named []*Storage) {
	for _, s := range t.listed {
		if s.Name == name {
			named = append(named, s)
		}
	}
	return named
}

func (set *Set) inFile(name string) bool { return layout.Configs(set.Storages).Has(name) }

func errInFile(name string) error {
	if name == config.DefaultStorage {
		return wire.Errorf(wire.Conflict,
			`the storage "default" always exists; default_volume in the hub's file says where`)
	}
	return wire.Errorf(wire.Conflict, "storage %q is declared in the hub's file; "+
		"change it there, or add another for its keys and promote that", name)
}

// edit lets change make the next state out of a copy of the present one, and applies that. It returns the keys that
// this loses.
func (set *Set) edit(ctx context.Context, e Edit, change func(*routingTable, *layout.State) error) (wire.Loss, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	t := set.table()
	named := t.allNamed(e.Name)
	for _, s := range named {
		if err := e.checkMayChange(t, s); err != nil {
			return wire.Loss{}, err
		}
	}
	next := t.state
	if err := change(t, &next); err != nil {
		return wire.Loss{}, err
	}
	wanted := next.Overrides.Wanted(set.Storages)
	var loss wire.Loss
	for _, s := range named {
		if next.Layout.GivenUp(s.ID()) {
			loss = loss.Plus(set.countOnlyCopies(ctx, &next.Layout, s))
		}
		if s.Keeps() && (e.Drop || !s.Persistent()) {
			next.Layout.Drop(s.Site, s.scope)
		}
	}
	abandoned, err := set.abandonRisks(ctx, e, &next.Layout, wanted)
	if err != nil {
		return loss, err
	}
	loss = loss.Plus(abandoned)
	if loss.History, err = e.abandonHistory(t.transition.Wanted, wanted); err != nil {
		return loss, err
	}
	if next.Layout, err = next.Layout.Towards(wanted, set.hasVolume, set.Feed.End()); err != nil {
		return loss, wire.AsProblem(err, wire.Conflict)
	}
	if e.DryRun {
		return loss, nil
	}
	if loss != (wire.Loss{}) {
		set.Logger.Warn("keys were abandoned",
			"storage", e.Name, "keys", loss.Keys, "uncounted", loss.Uncounted, "history", loss.History)
	}
	return loss, set.apply(ctx, next, wanted)
}

// checkMayChange refuses a caller who may not manage a storage's keys, including those that it has yet to hand over.
// It also refuses a change that could lose adopted rows.
func (e Edit) checkMayChange(t *routingTable, s *Storage) error {
	if err := e.May(s.Keys()); err != nil {
		return err
	}
	if settled := t.transition.Settled(s.ID()); settled != nil {
		return e.May(settled.Scope.Outer())
	}
	// A storage that is not settled hands nothing over, and drops its rows if its keys change.
	if s.worker.View().Checkpoint.Adopted && !s.dropping && !e.Abandon {
		return wire.Errorf(wire.Conflict, "%s was adopted, and may hold the only copy of its keys until it is no "+
			"longer pending; wait for that, or %s", s, worker.HowToAbandon)
	}
	return nil
}
