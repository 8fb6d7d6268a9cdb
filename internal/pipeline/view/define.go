package view

// This file adds, changes and removes views.
//
// A view must start on keys that have no values, and must overlap no other view. Checking that and then storing the
// definition would leave a gap, in which a writer could put one of the keys, or another node could define a view on
// them. So a definition first takes the hub's one claim, which reserves its keys and keeps other definitions waiting.
// A claim expires, so that a node which dies while it has one holds up nothing for long.

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// claims has at most one record, which is named claimName.
const (
	claims    = catalog.Table[claim](catalog.ViewClaims)
	claimName = "claim"
	claimLife = 30 * time.Second
)

type claim struct {
	View  string       `json:"view"`
	Keys  keyexpr.Expr `json:"keys"`
	Until time.Time    `json:"until"`
}

// Author is who defines a view. The view later runs without anyone's rights, so the author's are checked beforehand.
type Author interface {
	// MayWrite returns an error unless the author may define the view that has some keys.
	MayWrite(keys keyexpr.Expr) error
	// MayRead returns an error unless the author may read all of the input with some keys.
	MayRead(keys keyexpr.Expr) error
	// Unrestricted reports whether the author is an admin of the whole hub, and so may also call hmac().
	Unrestricted() bool
}

// request is a wanted definition.
type request struct {
	name       string
	definition wire.View
	author     Author
	declared   bool
	// abandon gives up what the view's keys hold: values that are not its own, and counts that a rebuild loses.
	abandon bool
}

// Define makes or changes a view. It returns once later writes are sure to reach the view, and does not wait for the
// backfill.
func (r *Registry) Define(
	ctx context.Context, name string, definition wire.View, options wire.ViewOptions, author Author,
) error {
	wanted := request{name: name, definition: definition, author: author, abandon: options.Abandon}
	if err := r.define(ctx, wanted); err != nil {
		return err
	}
	return r.runner.Sync(ctx, name)
}

func (r *Registry) define(ctx context.Context, wanted request) error {
	var pause backoff.Backoff
	for {
		if err := r.tryDefine(ctx, wanted); !errors.Is(err, sequencer.ErrChanged) {
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// tryDefine fails with sequencer.ErrChanged if another definition is under way, or has come first.
func (r *Registry) tryDefine(ctx context.Context, wanted request) error {
	before := r.current.Load()
	v, err := r.plan(before, wanted)
	if err != nil {
		return err
	}
	old := before.byName[v.Name]
	if old != nil && old.stored.Version == v.stored.Version {
		if bytes.Equal(old.record.Value, definitions.Put(v.Name, v.stored).Value) {
			return nil
		}
		return r.partitions.Redefine(ctx, []commitlog.Record{old.record}, definitions.Put(v.Name, v.stored))
	}
	// This first look spares the writers of the keys if the definition is going to be refused.
	if err := r.checkUnused(ctx, wanted, v, old); err != nil {
		return err
	}
	if before.claim != nil && r.clock.Now().Before(before.claim.Until) {
		return sequencer.ErrChanged
	}
	ctx, cancel := context.WithTimeout(ctx, claimLife/2)
	defer cancel()
	own := claims.Put(claimName, claim{View: v.Name, Keys: v.Keys, Until: r.clock.Now().Add(claimLife)})
	if err := r.partitions.Redefine(ctx, []commitlog.Record{before.claimRecord}, own); err != nil {
		return err
	}
	if err = r.storeClaimed(ctx, wanted, own); err != nil {
		// If this fails too, the claim expires.
		_ = r.partitions.Redefine(ctx, []commitlog.Record{own}, claims.Delete(claimName))
	}
	return err
}

// storeClaimed checks a definition again, now that nothing can get in its way, and stores it in place of the claim.
func (r *Registry) storeClaimed(ctx context.Context, wanted request, own commitlog.Record) error {
	now := r.current.Load()
	v, err := r.plan(now, wanted)
	if err != nil {
		return err
	}
	old := now.byName[v.Name]
	if err := r.checkUnused(ctx, wanted, v, old); err != nil {
		return err
	}
	expect := []commitlog.Record{own, stream.Absent(v.Name), definitions.Delete(v.Name)}
	if old != nil {
		expect[2] = old.record
	}
	return r.partitions.Redefine(ctx, expect, definitions.Put(v.Name, v.stored), claims.Delete(claimName))
}

func (r *Registry) planner() planner {
	return planner{
		secrets:       r.secrets,
		writers:       r.Writers,
		placement:     r.partitions.Placement(),
		version:       r.clock.Reserve(1),
		irreplaceable: r.runner.Irreplaceable,
	}
}

func (r *Registry) plan(now *snapshot, wanted request) (*View, error) {
	next, err := r.planner().with(now.set, wanted)
	if err != nil {
		return nil, err
	}
	if err := r.CheckLoops(next.ordered); err != nil {
		return nil, wire.Errorf(wire.Conflict, "view %s: a sink of its rows would feed its input by way of a source, "+
			"so the data would go round for ever; choose other keys", wanted.name)
	}
	return next.byName[wanted.name], nil
}

// checkUnused refuses a view some of whose keys have values. Old is its earlier definition, or nil.
func (r *Registry) checkUnused(ctx context.Context, wanted request, v, old *View) error {
	if wanted.abandon {
		return nil
	}
	var own []keyexpr.Expr
	if old != nil {
		own = old.owned()
	}
	if slices.ContainsFunc(own, func(keys keyexpr.Expr) bool { return keys.Includes(v.Keys) }) {
		return nil
	}
	return r.partitions.Each(ctx, query.Query{Keys: v.Keys, Limit: 100}, func(rows []change.Change) error {
		for _, row := range rows {
			if !slices.ContainsFunc(own, func(keys keyexpr.Expr) bool { return keys.Matches(row.Key) }) {
				return wire.Errorf(wire.Conflict, "view %s: some of its keys %s have values already, such as "+
					"the rows that it had on a hub whose data folder is lost; choose other keys, or to replace "+
					"those values, %s", v.Name, v.Keys, viewrunner.HowToAbandon(v.Name))
			}
		}
		return nil
	})
}

// Remove deletes a view and its rows, unless allowed refuses. It waits for that, but the removal goes on if ctx ends.
func (r *Registry) Remove(ctx context.Context, name string, allowed func(*View) error) error {
	v := r.find(name)
	if _, failed := r.failures.Load(name); failed {
		return errDeclared(name)
	}
	if v == nil {
		return ErrNotFound(name)
	}
	if err := allowed(v); err != nil {
		return err
	}
	if v.stored.Declared {
		return errDeclared(name)
	}
	if err := r.CheckUnread(name); err != nil {
		return err
	}
	next := v.stored
	next.Removing = true
	if err := r.partitions.Redefine(ctx, []commitlog.Record{v.record}, definitions.Put(name, next)); err != nil {
		return err
	}
	for {
		changed := r.changed()
		if now := r.find(name); now == nil || now.stored.Born != v.stored.Born {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return wire.Errorf(wire.OutcomeUnknown,
				"view %s is still deleting its rows, and goes on with that; see: freshet view list", name)
		}
	}
}

func errDeclared(name string) error {
	return wire.Errorf(wire.Conflict, "view %s is declared in the configuration file; change it there", name)
}

// CheckUnread refuses the removal of a stream or a view that a view names as its input, or whose schema a view needs.
func (r *Registry) CheckUnread(name string) error {
	before := r.current.Load()
	for _, v := range before.ordered {
		if v.Definition.From == name && !v.stored.Removing {
			return wire.Errorf(wire.Conflict, "%s is the input of view %s; remove that first", name, v.Name)
		}
	}
	streams := maps.Clone(before.streams)
	delete(streams, name)
	return r.checkStreams(before, streams, name)
}

// CheckChange refuses a new definition of a stream with which a view that works would stop.
func (r *Registry) CheckChange(s *stream.Stream) error {
	before := r.current.Load()
	return r.checkStreams(before, before.streamsWith(s), s.Name)
}

func (r *Registry) checkStreams(before *snapshot, streams map[string]*stream.Stream, changed string) error {
	after := compileAll(before.entries(), streams, r.secrets, before.byName)
	return r.planner().checkOthers(before.set, after, "stream", changed)
}
