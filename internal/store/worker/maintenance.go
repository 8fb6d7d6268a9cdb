package worker

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/storage"
)

const (
	// checkpointSlack is the number of commits of other keys that the stored checkpoint may trail by.
	checkpointSlack = 100
	firstPurge      = 10 * time.Minute
	purgeInterval   = 6 * time.Hour
	// sourceRetry is the pause after a backfill source could not be read.
	sourceRetry = 100 * time.Millisecond
	// indexStepTime is the least time between two steps of an index build. Some drivers only ask in each step
	// whether their database has finished.
	indexStepTime = time.Millisecond
)

// maintain does one step of the most pressing work besides the log. The channel is closed when there may be more
// to do, and is nil if there was nothing.
func (w *Worker) maintain(ctx context.Context) (due <-chan struct{}, err error) {
	switch {
	case w.checkRequested.Swap(false):
		return follow.Ready, w.refreshCheckpoint(ctx)
	case w.target != w.Desired():
		return follow.Ready, w.retarget(ctx)
	case w.slowSync.finished():
		return follow.Ready, w.finishSlowSync(ctx)
	case w.syncRequested.Swap(false) && w.next.Durable != w.next.Applied:
		return follow.Ready, w.releaseLog(ctx)
	case w.next.Checkpoint.Phase != backfill.Complete:
		return w.backfillStep(ctx)
	case len(w.next.Indexes) < len(w.site.Indexes):
		return w.indexStep(ctx)
	case time.Now().After(w.purgeAt):
		return follow.Ready, w.purgeStep(ctx)
	case w.site.External() && time.Now().After(w.sweepAt):
		return follow.Ready, w.sweepStep(ctx)
	}
	return nil, nil
}

// refreshCheckpoint checks that the stored checkpoint is the worker's own, and rewrites it if it is out of date.
func (w *Worker) refreshCheckpoint(ctx context.Context) error {
	if err := w.checkUnchanged(ctx); err != nil {
		return err
	}
	c := w.next.Checkpoint
	if w.next.Applied.Index > c.Position.Index+checkpointSlack || c.Guarded != w.env.Guarded() {
		return w.write(ctx, storage.Batch{}, c)
	}
	return nil
}

func (w *Worker) backfillStep(ctx context.Context) (due <-chan struct{}, err error) {
	job := backfill.Job{
		Plan:        &w.target.Plan,
		Stale:       w.target.superseded,
		Driver:      w.driver,
		Log:         w.env.Feed,
		SourceIndex: w.sourceIndex,
	}
	c := w.next.Checkpoint
	step, err := job.Next(ctx, c.Progress)
	switch {
	case errors.Is(err, backfill.ErrNoReplica):
		return nil, w.emptyAndReattach(ctx)
	case errors.Is(err, backfill.ErrSourceFailed):
		return after(sourceRetry), nil
	case err != nil || step.Blocked != nil:
		return step.Blocked, err
	}
	c.Progress = step.Progress
	if err := w.write(ctx, step.Batch, c); err != nil {
		return nil, err
	}
	if !step.EndsPhase {
		w.publish()
		return follow.Ready, nil
	}
	w.sourceIndex = w.env.Feed.End().Index
	if c.Phase == backfill.Refilling || c.Phase == backfill.Copying {
		// The copied rows may be ahead of the storage's position, but none is ahead of the log's end.
		w.next.floor = w.sourceIndex
	}
	c.Progress = job.Plan.NextPhase(c.Progress, w.next.Applied.Index)
	return follow.Ready, w.writeDurably(ctx, c)
}

// emptyAndReattach empties the storage, so that attach decides afresh what refills it.
func (w *Worker) emptyAndReattach(ctx context.Context) error {
	w.voidReads()
	if err := w.driver.Reset(ctx); err != nil {
		return err
	}
	return errReattach
}

func (w *Worker) indexStep(ctx context.Context) (due <-chan struct{}, err error) {
	start := time.Now()
	w.next.Indexes, err = w.driver.BuildIndexes(ctx)
	if err != nil {
		return nil, err
	}
	w.publish()
	return after(indexStepTime - time.Since(start)), nil
}

func (w *Worker) purgeStep(ctx context.Context) error {
	w.next.Purges++
	w.publish()
	done, err := w.driver.Purge(ctx, w.env.Clock.Now().Add(-w.env.Tombstones))
	w.next.Purges++
	w.publish()
	if done {
		w.purgeAt = time.Now().Add(min(purgeInterval, w.env.Tombstones))
	}
	return err
}

// after returns a channel that is closed once a duration has passed.
func after(d time.Duration) <-chan struct{} {
	passed := make(chan struct{})
	time.AfterFunc(d, func() { close(passed) })
	return passed
}
