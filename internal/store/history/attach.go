package history

// A companion belongs to whichever hub owns its storage. So a recorder writes only while the storage follows this
// hub's log, and asks the database again before it replaces a checkpoint that it did not write. A former owner is
// fenced off as it is from the storage: its next batch finds that the checkpoint has moved.

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/storage"
)

// companions has, by storage ID, a point that each companion has made durable. That lets the hub trim the log while
// it has not reached the database since its start. The record is written before the companion is, so it also tells the
// hub that there is one to remove after a restart without the setting.
const companions = catalog.Table[commitlog.Point](catalog.Histories)

// recordedPoint returns a companion's record, or nil. One that cannot be read counts as the start of the log.
func (s *Service) recordedPoint(id layout.ID) *commitlog.Point {
	point, err := companions.Get(s.options.Catalog, id.String(), time.Time{})
	if err != nil {
		return new(commitlog.Point)
	}
	return point
}

// record stores a point in the companion's record.
func (r *recorder) record(ctx context.Context, point commitlog.Point) error {
	return r.options.Sequencer.Write(ctx, nil, companions.Put(r.id.String(), point))
}

// attach learns from the stored checkpoint where the companion is, and how the recorder goes on from there.
func (r *recorder) attach(ctx context.Context) error {
	if err := r.options.Storages.WaitOwned(ctx, r.id); err != nil {
		return err
	}
	if r.service.recordedPoint(r.id) == nil {
		if err := r.record(ctx, r.created); err != nil {
			return err
		}
	}
	if err := r.openDriver(ctx); err != nil {
		return err
	}
	c, lost, err := r.examine(ctx)
	if err != nil {
		return err
	}
	if lost != "" || c.Position.Log != r.options.Feed.Position(r.created).Log {
		if err := r.options.Storages.ConfirmOwned(ctx, r.id); err != nil {
			return err
		}
	}
	if lost != "" {
		if c, err = r.startOver(ctx, lost); err != nil {
			return err
		}
	}
	if err := r.writeDurably(ctx, c); err != nil {
		return err
	}
	r.appliedSpec = nil
	r.eraseCursor = ""
	r.pruneCursor = ""
	r.trimCursor = ""
	r.next.begun = len(c.Parts) > 0 || c.Backfill != nil
	r.next.blocked = false
	r.next.complete = false
	r.next.attached = true
	r.next.fault = nil
	r.publish()
	return nil
}

// startOver empties the companion, and returns the checkpoint of a history that has no part yet.
func (r *recorder) startOver(ctx context.Context, reason string) (checkpoint, error) {
	options := r.options
	firstTime := r.isNew && r.next.checkpoint.Began.IsZero()
	if !firstTime || r.next.mark != "" {
		options.Logger.Warn("a history begins again from the present rows", "storage", r.id.Name, "because", reason)
	}
	// The erasure is read first. Any later one then finds that the checkpoint lacks it.
	c := checkpoint{
		Erased:  r.service.erasures.last(),
		Adopted: r.lastAdoption(),
		Began:   options.Clock.Reserve(1),
	}
	c.Rewritten = c.Began
	r.next.applied = options.Feed.End()
	if firstTime && c.Adopted.IsZero() && r.created.Index >= options.Feed.Base().Index {
		r.next.applied = r.created
	}
	c.LastChange = options.Feed.Position(r.next.applied)
	r.next.checkpoint.Parts = nil
	r.voidReads()
	if err := r.driver.Reset(ctx); err != nil {
		return c, err
	}
	r.next.mark = ""
	return c, nil
}

// remover is a volume that can take away what is left of a storage that has been reset and closed.
type remover interface{ Remove(name string) error }

// remove deletes the companion, however long its database is down, unless ctx ends first.
func (r *recorder) remove(ctx context.Context) {
	retry := backoff.Backoff{Initial: firstRetry}
	for ctx.Err() == nil {
		err := r.tryRemove(ctx)
		r.closeDriver()
		if err == nil {
			return
		}
		if ctx.Err() == nil {
			r.detach(err)
		}
		_ = retry.Wait(ctx) // The loop's condition sees that ctx has ended.
	}
}

func (r *recorder) tryRemove(ctx context.Context) error {
	spec := r.spec.Load()
	if !spec.Dropping {
		if err := r.options.Storages.WaitOwned(ctx, r.id); err != nil {
			return err
		}
		if err := r.options.Storages.ConfirmOwned(ctx, r.id); err != nil {
			return err
		}
	}
	exists, err := storage.MayHave(ctx, spec.Volume, spec.Companion)
	if err != nil {
		return err
	}
	if exists {
		if err := r.removeCompanion(ctx, spec); err != nil {
			return err
		}
	}
	return r.options.Sequencer.Write(ctx, nil, companions.Delete(r.id.String()))
}

func (r *recorder) removeCompanion(ctx context.Context, spec *Spec) error {
	if err := r.openDriver(ctx); err != nil {
		return err
	}
	if spec.Dropping && r.next.mark != "" {
		// Nothing vouches for a storage that is being dropped, so the checkpoint has to show whose the history is.
		c, _ := parseCheckpoint(r.next.mark) // One that cannot be read names no log.
		_, err := r.options.Feed.Resolve(ctx, c.Position)
		if errors.Is(err, follow.ErrForeign) || c.Volume != r.id.Volume {
			return nil
		}
	}
	if err := r.driver.Reset(ctx); err != nil {
		return err
	}
	if err := r.driver.Sync(ctx); err != nil {
		return err
	}
	volume, ok := spec.Volume.(remover)
	if !ok {
		return nil
	}
	r.closeDriver()
	return volume.Remove(spec.Companion)
}
