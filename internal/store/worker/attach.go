package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/backfill"
)

var (
	errAwaitsReplica  = errors.New("it has to be refilled, and waits for another storage that holds its keys")
	errNoRefillSource = errors.New("neither the log nor another storage holds all of its keys")
)

// errUnusable returns the failure of a storage whose data the hub may neither use nor discard unasked.
func (w *Worker) errUnusable(reason string) error {
	return &failure{text: fmt.Sprintf("%s. To keep what it holds, run: freshet storage adopt %s. "+
		"To discard that and refill it, run: freshet storage rebuild %[2]s", reason, w.site.Name)}
}

// attach learns from the stored checkpoint where the storage is. If the log cannot lead on from there, it empties
// the storage and starts to refill it.
func (w *Worker) attach(ctx context.Context) error {
	if err := w.openDriver(ctx); err != nil {
		return err
	}
	w.target = w.Desired()
	c, lost, err := w.examine(ctx)
	if err != nil {
		return err
	}
	if lost != "" {
		c, err = w.startOver(ctx, lost)
	} else {
		err = w.probe(ctx)
	}
	if err != nil {
		return err
	}
	if err := w.recordClaim(ctx); err != nil {
		return err
	}
	w.stamp = c.Stamp
	if err := w.repairDestinations(ctx); err != nil {
		return err
	}
	w.sourceIndex = w.env.Feed.End().Index
	w.next.floor = w.sourceIndex
	if err := w.writeDurably(ctx, c); err != nil {
		return err
	}
	w.pinsLog.Store(false)
	// Whatever happened to the storage may have happened to the directory on its volume too.
	w.listed = nil
	if err := w.updateDirectory(ctx); err != nil {
		return err
	}
	if w.next.Indexes, err = w.driver.BuildIndexes(ctx); err != nil {
		return err
	}
	if w.next.Fault != nil {
		w.env.Logger.Info("a storage is back", "storage", w.site.Name)
	}
	w.everAttached = true
	w.next.Revision++
	w.next.Attached = true
	w.next.Fault = nil
	w.publish()
	return nil
}

// updateDirectory lists a storage that was added at run time on its volume. The worker does so before it reports
// the storage as ready, so the storage is listed by the time that it has the only copy of any key.
func (w *Worker) updateDirectory(ctx context.Context) error {
	entry := w.target.Entry
	if entry != nil && !entry.Equal(w.listed) {
		// Only the storage's owner may write its entry.
		if err := w.checkUnchanged(ctx); err != nil {
			return err
		}
		if err := w.env.Directory.Put(ctx, entry); err != nil {
			return fmt.Errorf("recording its definition on volume %q: %w", w.site.Volume, err)
		}
	}
	w.listed = entry
	return nil
}

// examine returns the checkpoint to go on with, or else says how the storage's data was lost.
func (w *Worker) examine(ctx context.Context) (c Checkpoint, lost string, err error) {
	if w.next.mark == "" {
		return c, "its database is empty", w.checkMayEmpty(ctx)
	}
	if c, err = parseCheckpoint(w.next.mark); err != nil {
		return c, "", w.errUnusable(err.Error())
	}
	point, err := w.env.Feed.Resolve(ctx, c.Position)
	abandoned := w.target.Abandoned && w.target.Assignment == nil && c.Generation != w.target.Generation
	switch {
	case c.Adopting && w.ours(c):
		text := "its adoption was interrupted; run again: freshet storage adopt " + w.site.Name
		return c, "", &failure{text: text, foreign: true}
	case errors.Is(err, follow.ErrForeign):
		w.noteDiverged(c)
		return c, "", w.recordReplaced(ctx)
	case c.Volume != w.site.Volume || abandoned:
		return c, "", w.errUnusable("it holds keys from an earlier configuration")
	case errors.Is(err, commitlog.ErrTrimmed):
		return c, "its database went back to a position that the log no longer has", nil
	case err != nil:
		return c, "", err
	}
	w.next.Applied = point
	w.summary = c.Summary
	c, fits := w.fit(c)
	if !fits {
		return c, "its database went back to an earlier configuration", nil
	}
	return c, "", nil
}

// fit converts a checkpoint to one for the target. It returns false if the storage's data, as that checkpoint
// describes it, does not hold the target's settled scope.
func (w *Worker) fit(c Checkpoint) (_ Checkpoint, fits bool) {
	target := w.target
	next := target.firstCheckpoint()
	if c.Generation == next.Generation && c.Wanted == next.Wanted {
		return c, true
	}
	// Either the assignment was settled on the strength of this very checkpoint, or the wanted scope has changed.
	justSettled := target.Assignment != nil && c.precedes(target.Assignment)
	if !justSettled && c.Generation != target.Generation {
		return c, false
	}
	if justSettled {
		c.Extra = target.Assignment.Narrowed || c.Adopted
	}
	next.Phase = c.Phase
	next.Extra = true
	next.Former = c.Former
	next.Stamp = c.Stamp
	switch {
	case c.Phase == backfill.Refilling:
		next.Source = c.Source
		next.From = c.From
	case c.Extra:
		next.Phase = backfill.Pruning
	case justSettled && c.Wanted == next.Wanted:
		next.Extra = false
	default:
		next.Progress = target.Plan.AfterPruning(next.Progress, w.next.Applied.Index)
	}
	return next, true
}

// retarget moves an attached storage on to its latest desired state.
func (w *Worker) retarget(ctx context.Context) error {
	w.target = w.Desired()
	w.sourceIndex = w.env.Feed.End().Index
	c, fits := w.fit(w.next.Checkpoint)
	if !fits {
		return errReattach
	}
	if err := w.updateDirectory(ctx); err != nil {
		return err
	}
	if c != w.next.Checkpoint {
		return w.writeDurably(ctx, c)
	}
	w.publishTarget()
	return nil
}

// startOver empties the storage, provided that something can refill it, and returns its first checkpoint. It pins
// the log, and attach releases that once the storage has a durable point again.
func (w *Worker) startOver(ctx context.Context, reason string) (Checkpoint, error) {
	wasOpenBefore := w.next.epoch > 0
	replica, err := w.declareEmpty(ctx)
	if errors.Is(err, errNoRefillSource) {
		err = &failure{text: fmt.Sprintf("%s, and %v. Restore its database or, to go on with what it holds, "+
			"run: freshet storage adopt %s", reason, err, w.site.Name)}
	}
	if err != nil {
		return Checkpoint{}, err
	}
	c := w.target.firstCheckpoint()
	if replica != nil {
		c.Phase = backfill.Refilling
		c.Source = replica.Assignment.ID()
	} else {
		c.Progress = w.target.Plan.AfterPruning(c.Progress, w.next.Applied.Index)
	}
	replaysHistory := w.site.Persistent() && w.next.Applied.Index+1 < w.created
	if wasOpenBefore || replica != nil || replaysHistory {
		w.env.Logger.Info("backfilling a storage", "storage", w.site.Name, "because", reason)
	}
	if err := w.driver.Reset(ctx); err != nil {
		return c, err
	}
	w.next.mark = ""
	return c, nil
}

// declareEmpty chooses what refills the storage, and publishes that the storage no longer holds its keys.
func (w *Worker) declareEmpty(ctx context.Context) (replica *backfill.Source, err error) {
	w.env.Emptying.Lock()
	defer w.env.Emptying.Unlock()
	desired := w.Desired()
	w.env.Feed.WithBase(func(commitlog.Point) { w.pinsLog.Store(true) })
	start, replica, err := w.RefillSource(ctx, desired)
	if err != nil {
		return nil, err
	}
	w.target = desired
	w.next.Applied = start
	w.summary = nil
	w.next.Durable = start
	w.next.Indexes = nil
	w.voidReads()
	return replica, nil
}

// RefillSource returns the point from which the storage would follow the log if it were emptied. If the log is not
// enough to refill the storage, it also returns the replica that the settled keys would be copied from.
func (w *Worker) RefillSource(ctx context.Context, desired *Desired) (commitlog.Point, *backfill.Source, error) {
	feed := w.env.Feed
	base := feed.Base().Index
	assignment := desired.Assignment
	switch {
	case assignment == nil || !w.site.Persistent():
		start, err := feed.Point(ctx, max(base, desired.Start))
		return start, nil, err
	case assignment.Origin != nil && *assignment.Origin >= base:
		start, err := feed.Point(ctx, *assignment.Origin)
		return start, nil, err
	}
	replicas := desired.Plan.Replicas
	for i := range replicas {
		if holds, _ := replicas[i].Peer.Holds(&replicas[i].Assignment, 0); holds {
			return feed.End(), &replicas[i], nil
		}
	}
	if slices.ContainsFunc(replicas, func(s backfill.Source) bool { return s.Peer.MayRecover() }) {
		return commitlog.Point{}, nil, errAwaitsReplica
	}
	return commitlog.Point{}, nil, errNoRefillSource
}
