package view

// The keys of a removed view, and those that a changed view has left, stay reserved until the runner has deleted their
// rows. Otherwise it could delete what someone else has written there since.

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/wire"
)

// cleanupTimeout is how long CleanUp waits for one view before it turns to the others.
const cleanupTimeout = 2 * time.Second

// CleanUp releases such keys until ctx ends. It runs where partition 0 does.
func (r *Registry) CleanUp(ctx context.Context) {
	var pause backoff.Backoff
	for ctx.Err() == nil {
		changed := r.changed()
		var again <-chan time.Time
		if r.releaseAll(ctx) {
			pause.Reset()
		} else {
			again = time.After(pause.Next())
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// releaseAll reports whether there is nothing left to release.
func (r *Registry) releaseAll(ctx context.Context) (done bool) {
	done = true
	for _, v := range r.List() {
		if v.stored.Removing || len(v.stored.Retired) > 0 {
			done = r.release(ctx, v) && done
		}
	}
	return done
}

// release reports whether the view's old rows were gone, and their keys have been released. The view's status shows
// whatever holds that up.
func (r *Registry) release(ctx context.Context, v *View) bool {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if r.runner.Sync(ctx, v.Name) != nil {
		return false
	}
	next := definitions.Delete(v.Name)
	if !v.stored.Removing {
		status, err := r.runner.Status(ctx, v.Name)
		if err != nil || status.State != wire.Live {
			return false
		}
		rebuilt := v.stored
		rebuilt.Retired = nil
		next = definitions.Put(v.Name, rebuilt)
	}
	return r.partitions.Redefine(ctx, []commitlog.Record{v.record}, next) == nil
}
