package store

// This file connects package history with the storages.

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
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

// historySelection returns the selection of some keys, in the named storage or else wherever their history is.
func (set *Set) historySelection(keys keyexpr.Expr, name string, sees func(key string) bool) history.Selection {
	t := set.table()
	selection := history.Selection{Keys: keys, Storage: name, Sees: sees}
	for _, s := range t.homesIn(layout.Scope{Keys: keys}) {
		answers := func(key string) bool { return t.home(key) == s }
		selection.Homes = append(selection.Homes, history.Home{ID: s.ID(), Keys: s.routes.Outer(), Answers: answers})
	}
	return selection
}

// Changes begins a read of the history of q.Keys during q.History, from the changes after a stamp on. Sees may be nil.
func (set *Set) Changes(
	ctx context.Context, q *query.Query, after history.Stamp, sees func(key string) bool,
) (*history.Changes, error) {
	return set.history.Changes(ctx, set.historySelection(q.Keys, q.Storage, sees), *q.History, after)
}

// historySource returns the rows that a query with "at" or "history" reads, and nil for any other query.
func (set *Set) historySource(q *query.Query) batch.Source {
	if q.At.IsZero() && q.History == nil {
		return nil
	}
	scan := func(ctx context.Context, request batch.Request, yield func(*change.Change) bool) (wire.Scan, error) {
		return set.ScanHistory(ctx, q, request.Sees, func(c *change.Change) bool {
			c.Expires = 0 // A version counts although it has expired since.
			return yield(c)
		})
	}
	return batch.FromRows(scan)
}

// ScanHistory passes to yield the changes during q.History or, if that is nil, the values at q.At. Sees may be nil.
func (set *Set) ScanHistory(
	ctx context.Context, q *query.Query, sees func(key string) bool, yield func(*change.Change) bool,
) (wire.Scan, error) {
	if q.History == nil {
		return set.history.At(ctx, set.historySelection(q.Keys, q.Storage, sees), q.At, yield)
	}
	changes, err := set.Changes(ctx, q, "", sees)
	if err != nil {
		return wire.Scan{}, err
	}
	err = changes.Each(ctx, yield)
	return changes.Scan(), err
}

// EraseHistory removes every version of a key from the histories for good, except for the value that it has.
func (set *Set) EraseHistory(ctx context.Context, key string) (erased wire.Erased, err error) {
	// Every write that is older than this version is logged once the sequencer has drained, and so is in the row.
	below := set.Clock.Reserve(1)
	if err := set.Sequencer.Drain(ctx); err != nil {
		return erased, err
	}
	row, err := set.Get(ctx, key, set.Feed.End().Index)
	if err != nil {
		return erased, err
	}
	if row.Live(set.Clock.Now()) {
		erased.Present = row.Version
		below = row.Version
	}
	return erased, set.history.Erase(ctx, key, below)
}

// RewriteHistory runs history.Service.Rewrite.
func (set *Set) RewriteHistory(ctx context.Context, keys keyexpr.Expr, convert history.Convert) error {
	return set.history.Rewrite(ctx, keys, convert)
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

func (h historyStorages) LastAdoption(keys keyexpr.Expr) (last layout.Adoption) {
	if adoptions := h.set.adoptions(keys, time.Time{}); len(adoptions) > 0 {
		last = adoptions[len(adoptions)-1]
	}
	return last
}

func (h historyStorages) TombstoneRetention() time.Duration { return h.set.TombstoneRetention() }
