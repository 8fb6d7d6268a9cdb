package hub

import (
	"context"
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// maxViewFailures is how many of its failed rows a view shows.
const maxViewFailures = 100

// Views lists, in order of name, the views on whose keys the caller has any right.
func (h *Hub) Views(ctx context.Context, c *auth.Caller) []wire.ViewInfo {
	ctx, cancel := context.WithTimeoutCause(ctx, statusTimeout, router.ErrNoOwner)
	defer cancel()
	all := h.views.Definitions()
	maps.DeleteFunc(all, func(_ string, info wire.ViewInfo) bool { return !c.MaySome(auth.Any, info.Keys) })
	names := slices.Sorted(maps.Keys(all))
	list := make([]wire.ViewInfo, len(names))
	_ = router.Parallel(names, func(i int, name string) error { // An error becomes a part of the view's state.
		list[i] = viewAsSeenBy(c, h.withViewStatus(ctx, all[name]))
		return nil
	})
	return list
}

// View returns one view, with some of the rows on which it fails. The caller must have some right on some of its keys.
func (h *Hub) View(ctx context.Context, c *auth.Caller, name string) (wire.ViewInfo, error) {
	info, found := h.views.Definitions()[name]
	if !found {
		return info, view.ErrNotFound(name)
	}
	if !c.MaySome(auth.Any, info.Keys) {
		return wire.ViewInfo{}, c.Lacks(auth.Any, "the keys of view "+name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, statusTimeout, router.ErrNoOwner)
	defer cancel()
	info = viewAsSeenBy(c, h.withViewStatus(ctx, info))
	if info.FailedRows == 0 {
		return info, nil
	}
	var err error
	info.Failures, err = h.viewRunner.Failures(ctx, name, maxViewFailures)
	return info, err
}

// withViewStatus adds what the runner reports to a definition, unless that has a state already.
func (h *Hub) withViewStatus(ctx context.Context, info wire.ViewInfo) wire.ViewInfo {
	if info.State != "" {
		return info
	}
	var err error
	if info.ViewStatus, err = h.viewRunner.Status(ctx, info.Name); err != nil {
		info.ViewStatus = wire.ViewStatus{State: wire.Down, Error: err.Error()}
	}
	return info
}

// viewAsSeenBy withholds all that tells of a view's input from a caller who may not read both that and the view. An
// error of the runner may quote a database, so it is only for an admin of the whole hub.
func viewAsSeenBy(c *auth.Caller, info wire.ViewInfo) wire.ViewInfo {
	if isHubAdmin(c) {
		return info
	}
	readsAll := info.Input.String() != "" && c.MayAll(auth.Read, info.Input) && c.MayAll(auth.Read, info.Keys)
	if info.Error != "" && (!readsAll || info.State == wire.Down) {
		info.Error = wire.Withheld
	}
	if !readsAll {
		info.View = wire.View{Key: info.Key}
		info.Input = keyexpr.Expr{}
		info.Backfilled = 0
		info.FailedRows = 0
	}
	return info
}

// viewAuthor implements view.Author. Its errors do not reveal which keys a stream or a view has.
type viewAuthor struct {
	caller *auth.Caller
	name   string
}

func (a viewAuthor) MayWrite(keys keyexpr.Expr) error {
	if !a.caller.MayAll(auth.Admin, keys) {
		return a.caller.Lacks(auth.Admin, "all the keys of view "+a.name)
	}
	return a.caller.Revoked()
}

func (a viewAuthor) MayRead(keys keyexpr.Expr) error {
	if !a.caller.MayAll(auth.Read, keys) {
		return a.caller.Lacks(auth.Read, "all the input of view "+a.name)
	}
	return nil
}

func (a viewAuthor) Unrestricted() bool { return isHubAdmin(a.caller) }

// DefineView adds or changes a view. The caller must be an admin of its old and new keys, and must have the read right
// on all of its input.
func (h *Hub) DefineView(
	ctx context.Context, c *auth.Caller, name string, definition wire.View, options wire.ViewOptions,
) (wire.ViewInfo, error) {
	if len(c.Rights.Admin) == 0 {
		return wire.ViewInfo{}, c.Lacks(auth.Admin, "any key")
	}
	if err := h.views.Define(ctx, name, definition, options, viewAuthor{caller: c, name: name}); err != nil {
		return wire.ViewInfo{}, err
	}
	return h.View(ctx, c, name)
}

// RemoveView deletes a view and its rows. The caller must be an admin of its keys.
func (h *Hub) RemoveView(ctx context.Context, c *auth.Caller, name string) error {
	ctx, release := h.longRequestContext(ctx, c)
	defer release()
	return h.views.Remove(ctx, name, func(v *view.View) error {
		if err := (viewAuthor{caller: c, name: name}).MayWrite(v.Keys); err != nil {
			return err
		}
		if h.Sinks.Load().NamesStream(name) {
			return wire.Errorf(wire.Conflict, "view %s feeds a sink, whose target would lose its rows too; "+
				"remove that first, see: freshet sink list", name)
		}
		return nil
	})
}

// afterViews waits until the views whose rows the caller may read among some keys have taken in the writes up to a
// position. It returns the position at which their rows show that.
func (h *Hub) afterViews(
	ctx context.Context, c *auth.Caller, keys keyexpr.Expr, after change.Position,
) (_ change.Position, err error) {
	if after.IsZero() {
		return after, nil
	}
	for _, v := range h.views.List() {
		if !v.Keys.Intersects(keys) || !c.MaySome(auth.Read, v.Keys) {
			continue
		}
		after, err = h.viewRunner.Await(ctx, v.Keys, after)
		if wire.CodeOf(err) == wire.Unavailable && !isHubAdmin(c) {
			// The runner's error may name a view that feeds this one.
			return after, wire.Errorf(wire.Unavailable, "view %s has not reached that position yet", v.Name)
		}
		if err != nil {
			return after, err
		}
	}
	return after, nil
}

// afterViewOfKey is afterViews for one valid key.
func (h *Hub) afterViewOfKey(
	ctx context.Context, c *auth.Caller, key string, after change.Position,
) (change.Position, error) {
	if after.IsZero() || h.views.Reserved(key) == nil {
		return after, nil
	}
	return h.afterViews(ctx, c, keyexpr.MustParse(key), after)
}

// views sends the gauges of the views.
func (g gauges) views(views []wire.ViewInfo) {
	for _, v := range views {
		g.labels = map[string]string{"view": v.Name}
		working := v.State == wire.Live || v.State == wire.Filling || v.State == wire.CatchingUp
		g.flag("freshet_view_up", "Whether a view is being kept up to date.", working)
		g.flag("freshet_view_backfilling", "Whether a view is being built.", v.State == wire.Filling)
		g.set("freshet_view_backfill_rows", "Rows that a view's unfinished backfill has read.", float64(v.Backfilled))
		g.set("freshet_view_lag_commits", "Commits that a view is behind the log.", float64(v.LagCommits))
		g.set("freshet_view_lag_bytes", "Bytes that a view is behind the log.", float64(v.LagBytes))
		g.set("freshet_view_failed_rows", "Rows that a view leaves out because they fail.", float64(v.FailedRows))
	}
}
