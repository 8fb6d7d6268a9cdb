package store

// This file tells package history what to keep, and answers its questions about the storages.

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
)

// historyPrefix starts the name of the companion that has a storage's history.
const historyPrefix = "_history_"

func (set *Set) openHistory(ctx context.Context) (err error) {
	set.history, err = history.Open(ctx, history.Options{
		Storages:  historyStorages{set},
		Catalog:   set.Catalog,
		Feed:      set.Feed,
		Sequencer: set.Sequencer,
		Clock:     set.Clock,
		Logger:    set.Logger,
		Ancestors: set.Ancestors,
		Timeout:   set.Timeout,
	})
	return err
}

// historySpecs returns what history each storage of a table should have.
func (set *Set) historySpecs(t *routingTable) (specs []history.Spec) {
	for _, s := range t.listed {
		if !s.Keeps() {
			continue
		}
		spec := history.Spec{
			ID:        s.ID(),
			Volume:    set.Volumes[s.Volume],
			Companion: worker.CompanionName(historyPrefix, s.Name),
			Keys:      s.Keys(),
			Settled:   s.Keys(),
			Leaving:   s.leaving,
			Dropping:  s.dropping,
		}
		if s.History == 0 || s.dropping {
			specs = append(specs, spec)
			continue
		}
		if settled := t.transition.Settled(spec.ID); settled != nil {
			spec.Settled = settled.Scope.Outer()
		}
		shares := func(other *Storage) bool { return other != s && other.scope.Overlaps(s.scope) }
		forgets := func(a layout.Assignment) bool { return !a.Persistent() && a.Scope.Overlaps(s.scope) }
		spec.Keep = time.Duration(s.History)
		spec.Home = t.isHome(spec.ID)
		spec.Alone = !slices.ContainsFunc(t.listed, shares)
		spec.Traceable = set.isNew || !slices.ContainsFunc(t.state.Layout.Settled, forgets)
		specs = append(specs, spec)
	}
	return specs
}

// historyStorages implements history.Storages. It finds a storage at each call, because an edit may replace its worker.
type historyStorages struct{ set *Set }

func (h historyStorages) WaitOwned(ctx context.Context, id layout.ID) error {
	return h.set.withStableTable(func(t *routingTable) error {
		s := t.at(id)
		if s == nil {
			return ErrNoStorage(id.Name)
		}
		_, err := s.worker.Wait(ctx, h.set.terms(t, func(v *worker.View) bool { return v.Attached }))
		return err
	})
}

func (h historyStorages) ConfirmOwned(ctx context.Context, id layout.ID) error {
	s := h.set.table().at(id)
	if s == nil {
		return ErrNoStorage(id.Name)
	}
	return s.worker.Sync(ctx)
}

func (h historyStorages) Foreign(id layout.ID) bool {
	s := h.set.table().at(id)
	return s != nil && s.Foreign()
}

func (h historyStorages) Complete(id layout.ID, index uint64) bool {
	t := h.set.table()
	s := t.at(id)
	merging := t.state.Layout.LacksAdoptedRows(id) || t.state.Layout.HasUnmergedRows(id)
	return s != nil && !merging && s.worker.View().Fulfils(t.desired(s), index)
}

func (h historyStorages) Walk(
	ctx context.Context, id layout.ID, keys keyexpr.Expr, from string, index uint64, yield func(*change.Change) bool,
) error {
	return h.set.Walk(ctx, id.Name, keys, from, "", index, yield)
}

func (h historyStorages) Adoptions(keys keyexpr.Expr) []layout.Adoption {
	return h.set.adoptions(keys, time.Time{})
}

func (h historyStorages) PurgeHorizon(at time.Time) time.Time {
	horizon := at.Add(-h.set.Tombstones)
	if since := h.set.table().state.Layout.Retention.Since; since.After(horizon) {
		return since
	}
	return horizon
}
