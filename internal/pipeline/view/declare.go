package view

// A declared view is one that the configuration file defines. A mistake in the file keeps the hub from starting. But
// what the hub has stored may also be in a view's way, and only a running hub can remove that. The hub then starts
// without the declaration, shows why in its status, and tries it again from time to time.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Declared is the views of a configuration file.
type Declared struct {
	// views has each view after those that it reads.
	views []*View
}

// File is what the views of a configuration file are checked against.
type File struct {
	// Streams has the declared streams that compile.
	Streams   map[string]*stream.Stream
	Writers   []Writer
	Placement *wire.Placement
	Secrets   query.Secrets
}

// DefinitionError says what is wrong with a view of the configuration file.
type DefinitionError struct {
	View  string
	Cause error
}

func (e *DefinitionError) Error() string { return e.Cause.Error() }

// fileAuthor is the Author of a declared view.
type fileAuthor struct{}

func (fileAuthor) MayWrite(keyexpr.Expr) error { return nil }
func (fileAuthor) MayRead(keyexpr.Expr) error  { return nil }
func (fileAuthor) Unrestricted() bool          { return true }

func (v *View) declaration() request {
	return request{name: v.Name, definition: v.Definition, author: fileAuthor{}, declared: true}
}

func (f File) planner() planner {
	return planner{secrets: f.Secrets, writers: f.Writers, placement: f.Placement, version: change.Version{Time: 1}}
}

// Compile checks the views of a file against the rest of it. Its error is a *DefinitionError.
func (f File) Compile(views map[string]wire.View) (Declared, error) {
	entries := map[string]entry{}
	for _, name := range slices.Sorted(maps.Keys(views)) {
		if _, err := Check(name, views[name]); err != nil {
			return Declared{}, &DefinitionError{View: name, Cause: err}
		}
		entries[name] = entry{stored: stored{View: views[name], Declared: true}}
	}
	all := compileAll(entries, f.Streams, f.Secrets, nil)
	for _, v := range all.ordered {
		cause := v.Fault
		if cause == nil || errors.Is(cause, ErrWaiting) {
			cause = f.planner().checkOverlap(all, v)
		}
		if cause != nil {
			return Declared{}, &DefinitionError{View: v.Name, Cause: fmt.Errorf("view %s: %w", v.Name, cause)}
		}
	}
	return Declared{views: all.ordered}, nil
}

// Views returns the declared views, compiled against the file alone.
func (d Declared) Views() []*View { return d.views }

// Objections returns, by name, why a hub with the logs of some partitions would not store a declared view. It does not
// know whether a view's keys have values.
func (f File) Objections(declared Declared, logs []commitlog.Log) (map[string]error, error) {
	p := f.planner()
	p.irreplaceable = func(name string) (*viewrunner.Basis, error) {
		for _, log := range logs {
			if built, err := viewrunner.Irreplaceable(log, name); built != nil || err != nil {
				return built, err
			}
		}
		return nil, nil
	}
	from := logs[0]
	streams, err := stream.Stored(from)
	if err != nil {
		return nil, err
	}
	for name, s := range f.Streams {
		if streams[name] == nil || !s.AwaitsSchema() {
			streams[name] = s
		}
	}
	entries, err := readEntries(from)
	if err != nil {
		return nil, err
	}
	objections := map[string]error{}
	present := compileAll(entries, streams, f.Secrets, nil)
	for _, v := range declared.views {
		if next, err := p.with(present, v.declaration()); err != nil {
			objections[v.Name] = err
		} else {
			present = next
		}
	}
	return objections, nil
}

// Declare makes the stored views match the configuration file, as far as it can at once. A view that has left the file
// stays, and may then be changed through the API. The caller should run retry in the background.
func (r *Registry) Declare(ctx context.Context, declared Declared) (retry func(context.Context), err error) {
	if err := r.undeclareOthers(ctx, declared); err != nil {
		return nil, err
	}
	pending := r.declare(ctx, declared.views)
	return func(ctx context.Context) {
		pause := backoff.Backoff{Initial: time.Second, Max: 5 * time.Second}
		for len(pending) > 0 && pause.Wait(ctx) == nil {
			pending = r.declare(ctx, pending)
		}
	}, nil
}

// undeclareOthers lets the API change the views that have left the file.
func (r *Registry) undeclareOthers(ctx context.Context, declared Declared) error {
	hasLeft := func(v *View) bool {
		return v.stored.Declared && !slices.ContainsFunc(declared.views, func(d *View) bool { return d.Name == v.Name })
	}
	for {
		views := r.List()
		at := slices.IndexFunc(views, hasLeft)
		if at < 0 {
			return nil
		}
		v := views[at]
		next := v.stored
		next.Declared = false
		// Nodes that start together all do this. Those that lose the race look again.
		err := r.partitions.Redefine(ctx, []commitlog.Record{v.record}, definitions.Put(v.Name, next))
		if err != nil && !errors.Is(err, sequencer.ErrChanged) {
			return err
		}
	}
}

// declareTimeout is how long one attempt waits for a storage, or for the claim of a node that has died.
const declareTimeout = 5 * time.Second

// declare tries each view once, and returns those that have failed.
func (r *Registry) declare(ctx context.Context, views []*View) (failed []*View) {
	for _, v := range views {
		attempt, cancel := context.WithTimeout(ctx, declareTimeout)
		wanted := v.declaration()
		wanted.abandon = slices.Contains(r.Abandon, v.Name)
		err := r.define(attempt, wanted)
		if err == nil {
			// Sources start next, and a put on the volume none counts only once the view has started. The view's status
			// shows whatever holds that up.
			_ = r.runner.Sync(attempt, v.Name)
		}
		cancel()
		if err == nil {
			r.failures.Delete(v.Name)
			continue
		}
		failed = append(failed, v)
		info := v.Info()
		info.State = wire.Failed
		info.Error = "it is not as the configuration file declares it: " +
			wire.AsProblem(err, wire.Unavailable).Public().Detail
		if _, known := r.failures.Swap(v.Name, info); !known {
			r.logger.Error("a view cannot be made as it is declared", "view", v.Name, "error", err)
		}
	}
	return failed
}

// Definitions returns View.Info of every view by name. For a declared view that could not be stored it returns the
// declaration and the reason, although an earlier definition of that view goes on.
func (r *Registry) Definitions() map[string]wire.ViewInfo {
	all := map[string]wire.ViewInfo{}
	for _, v := range r.List() {
		all[v.Name] = v.Info()
	}
	for name, info := range r.failures.Range {
		all[name.(string)] = info.(wire.ViewInfo)
	}
	return all
}

// CheckPlacement refuses a configuration that would spread the space of a stored view.
func (r *Registry) CheckPlacement(placement *wire.Placement) error {
	for _, v := range r.List() {
		if placement.Spreads(v.Keys.String()) {
			return fmt.Errorf("the space %q cannot be spread, because view %s writes it; undo that, "+
				"and first remove the view", wire.Space(v.Keys.String()), v.Name)
		}
	}
	return nil
}
