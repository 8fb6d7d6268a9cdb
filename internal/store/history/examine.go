package history

// This file decides what a stored checkpoint is worth. The recorder goes on from it if the log has all that the
// companion lacks. Otherwise it keeps the versions and begins a resync, unless this hub may not serve them, or
// another storage has a better copy.

import (
	"context"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/layout"
)

// examine returns the checkpoint to go on with, and sets the applied point. Or else it says how the history was lost.
func (r *recorder) examine(ctx context.Context) (c checkpoint, lost string, err error) {
	if r.next.mark == "" {
		return c, "its database is empty", nil
	}
	if c, err = parseCheckpoint(r.next.mark); err != nil {
		return c, "", err
	}
	rewritten, err := r.service.lastRewrite(&c)
	if err != nil {
		return c, "", err
	}
	if rewritten.After(c.Rewritten) {
		return c, "it has records of a schema that was changed since", nil
	}
	adoptions := r.options.Storages.Adoptions(r.spec.Load().Keys)
	if c.Position.Log != r.options.Feed.Position(r.created).Log {
		adopts := func(a layout.Adoption) bool { return a.ID == r.id && a.Until.After(c.Adopted) }
		if !slices.ContainsFunc(adoptions, adopts) && !slices.Contains(r.options.Ancestors, c.Position.Log) {
			// The operator has discarded that hub's rows, and so its versions must not be served either.
			return c, "it was written by another hub, and the storage was not adopted", nil
		}
		c.Former = c.Position.Version
	}
	missed := c.takeAdoptions(adoptions)
	resumed, err := r.resume(ctx, &c, missed)
	switch {
	case err != nil || resumed:
		return c, "", err
	case len(c.Parts) == 0:
		return c, "its starting rows were not all copied yet", nil
	}
	sure := c.sureUntil(missed)
	replaceable, err := r.hasBetterCopy(&c, Instant(sure.Time))
	if err != nil {
		return c, "", err
	}
	if replaceable {
		return c, "another storage has the changes that it lacks", nil
	}
	c, err = r.beginResync(ctx, c, sure)
	return c, "", err
}

// hasBetterCopy reports whether another history of the keys goes as far back as a checkpoint, and has the changes that
// this lacks after an instant. That is so when keys move back to a volume that still has their former history.
func (r *recorder) hasBetterCopy(c *checkpoint, sure Instant) (bool, error) {
	spec := r.spec.Load()
	for _, other := range r.service.list() {
		otherSpec := other.spec.Load()
		if other == r || !otherSpec.meets(spec.Keys) {
			continue
		}
		v := other.snapshot.Load()
		// The history of a home is awaited, and is preferred even if it has gaps.
		preferred := otherSpec.Home && !spec.Home
		if !other.current(v, 0) {
			if preferred {
				return false, errReattach
			}
			continue
		}
		startsLater := func(p part) bool {
			start, covered := v.checkpoint.start(p.Keys)
			return !covered || start > max(p.Start, c.Trimmed, r.service.windowStart(spec))
		}
		whole := v.checkpoint.requireNoGap(sure, r.now()) == nil
		if (preferred || whole) && !slices.ContainsFunc(c.Parts, startsLater) {
			return true, nil
		}
	}
	return false, nil
}

// takeAdoptions makes the checkpoint name the last of some adoptions, and returns those that its rows do not reflect.
func (c *checkpoint) takeAdoptions(adoptions []layout.Adoption) (missed []layout.Adoption) {
	reflected := c.Adopted
	c.Adopted = change.Version{}
	for _, a := range adoptions {
		c.Adopted = a.Until
		concerned := func(p part) bool { return a.Keys.Overlaps(layout.Scope{Keys: p.Keys}) }
		if a.Until.After(reflected) && (c.Backfill != nil || slices.ContainsFunc(c.Parts, concerned)) {
			missed = append(missed, a)
		}
	}
	return missed
}

// resume sets the applied point and reports true if the log has every change that a companion lacks.
func (r *recorder) resume(ctx context.Context, c *checkpoint, missed []layout.Adoption) (resumed bool, err error) {
	if len(missed) == 0 {
		r.next.applied, err = r.resolve(ctx, c)
		if errors.Is(err, follow.ErrForeign) || errors.Is(err, commitlog.ErrTrimmed) {
			return false, nil
		}
		return err == nil, err
	}
	// After an adoption, the history and its storage must have exactly the same changes of the former hub.
	former := missed[0].Former
	inStep := former.Node == c.Position.Version.Node &&
		!c.LastChange.Version.After(former) && !former.After(c.Position.Version)
	alone := len(missed) == 1 && missed[0].ID == r.id && r.spec.Load().Alone
	if !inStep || !alone || c.Backfill != nil || c.Resync != nil {
		return false, nil
	}
	// The storage gets what is left of this log too. The entries up to the former hub's point are those that both had.
	shared := func(p commitlog.Point) bool { return !p.Version.After(former) }
	r.next.applied, err = r.options.Feed.Last(ctx, shared)
	c.LastChange = r.options.Feed.Position(r.next.applied)
	return err == nil, err
}

// sureUntil returns a version up to which a companion has every change, although it has missed some adoptions.
func (c *checkpoint) sureUntil(missed []layout.Adoption) change.Version {
	sure := c.Position.Version
	for _, a := range missed {
		if c.Former == c.Position.Version || a.Former.Node == c.Position.Version.Node {
			// The companion has followed the hub that owned the keys.
			continue
		}
		// It has followed this hub, while another may have changed the keys.
		shared := a.Known
		if a.Former.Node == c.Former.Node && c.Former.After(shared) {
			shared = c.Former
		}
		if sure.After(shared) {
			sure = shared
		}
	}
	return sure
}

// resolve returns the point of this log at which a checkpoint goes on.
func (r *recorder) resolve(ctx context.Context, c *checkpoint) (commitlog.Point, error) {
	feed := r.options.Feed
	if !slices.Contains(r.options.Ancestors, c.Position.Log) {
		return feed.Resolve(ctx, c.Position)
	}
	asOurs := func(position change.Position) change.Position {
		position.Log = feed.Position(r.created).Log
		return position
	}
	point, err := feed.Resolve(ctx, asOurs(c.Position))
	if !errors.Is(err, follow.ErrForeign) {
		return point, err
	}
	// The original hub went on after the copy. That does not matter if it changed none of the keys.
	point, err = feed.Resolve(ctx, asOurs(c.LastChange))
	if errors.Is(err, commitlog.ErrTrimmed) {
		return feed.Base(), nil
	}
	return point, err
}

// lastAdoption identifies the last adoption of a storage of the keys. Such a storage brings rows that did not pass
// through the log.
func (r *recorder) lastAdoption() (until change.Version) {
	if adoptions := r.options.Storages.Adoptions(r.spec.Load().Keys); len(adoptions) > 0 {
		until = adoptions[len(adoptions)-1].Until
	}
	return until
}

// missesAdoption reports whether a checkpoint has yet to be examined for the last adoption.
func (r *recorder) missesAdoption(c *checkpoint) bool { return r.lastAdoption() != c.Adopted }
