package replica

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	batchBytes  = 8 << 20
	recordBytes = 128 << 10
	// probeEvery is how often an idle storage is checked for its mark.
	probeEvery = 2 * time.Second
	// markSlack is how many commits of other keys a mark may trail by.
	markSlack  = 100
	firstPurge = 10 * time.Minute
	purgeEvery = 6 * time.Hour
)

// errReattach sends the worker back to check the stored mark, with no fault.
var errReattach = errors.New("the storage must be attached again")

// worker is the one goroutine that writes to a storage. Between batches of the
// log it does one bounded step of any other work, so none of that holds up a write.
type worker struct {
	*instance
	// now is the next view.
	now view
	// serving is the duty that the mark was last made to fit.
	serving *duty
	// copyFloor is the index that a donor must have reached: the storage follows
	// the copied keys itself only after it.
	copyFloor uint64
	recorded  commitlog.Point
	pacer     storage.Pacer
	purgeAt   time.Time
	batch     []*change.Change
}

func (w *worker) publish() {
	next := w.now
	next.replaced = make(chan struct{})
	close(w.view.Swap(&next).replaced)
}

func (w *worker) run(ctx context.Context) {
	defer w.close()
	w.purgeAt = time.Now().Add(min(firstPurge, w.set.Tombstones))
	if point, _ := durables.Get(w.set.Catalog, w.place(), time.Time{}); point != nil {
		w.recorded = *point // without it, more of the log is kept
	}
	if d := w.duty.Load(); d.settled == nil {
		w.holdFrom(ctx, d.began)
	}
	for retry := newBackOff(); ; {
		err := w.attach(ctx)
		if attachedAt := w.now.at; err == nil {
			if err = w.follow(ctx); w.now.at != attachedAt {
				retry.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		w.detach(err)
		select {
		case <-time.After(retry.NextBackOff()):
		case c := <-w.commands:
			c.done <- c.run(ctx, w)
			retry.Reset()
		case <-ctx.Done():
			return
		}
	}
}

func newBackOff() backoff.BackOff {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = 20*time.Millisecond, 2*time.Second
	return retry
}

// holdFrom lets the log go that a new storage has no use for, even while it is down.
func (w *worker) holdFrom(ctx context.Context, began uint64) {
	w.now.durable, _ = w.set.Feed.Point(ctx, began) // without it, more of the log is kept
	if w.recorded.Index > began {
		w.now.durable = w.recorded
	}
	w.publish()
}

func (w *worker) detach(err error) {
	if errors.Is(err, errReattach) || errors.Is(err, storage.ErrMoved) {
		err = nil
	}
	if err != nil && (w.now.fault == nil || w.now.fault.Error() != err.Error()) {
		w.set.Logger.Warn("a storage does not answer", "storage", w.Name, "error", err)
	}
	if w.now.attached, w.now.fault = false, err; w.serving == nil && w.duty.Load().settled != nil {
		w.now.durable = w.recorded
	}
	w.publish()
}

func (w *worker) close() {
	if w.now.attached {
		// This spares the next start the commits that did not concern the storage.
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = w.checkpoint(ctx, w.now.mark) // the older mark is as true
	}
	w.now.fault = errors.New("it is closed")
	w.closeDriver()
}

func (w *worker) closeDriver() {
	driver := w.now.driver
	w.now.driver = nil
	if w.voidReads(); driver == nil {
		return
	}
	w.reading.Lock()
	defer w.reading.Unlock()
	if err := driver.Close(); err != nil {
		w.set.Logger.Warn("closing a storage", "storage", w.Name, "error", err)
	}
}

// follow applies the log until something goes wrong.
func (w *worker) follow(ctx context.Context) error {
	probe := time.NewTicker(probeEvery)
	defer probe.Stop()
	ready := make(chan struct{})
	close(ready)
	for {
		_, wake := w.set.Feed.Head()
		entries, err := w.set.Feed.Read(ctx, w.now.at.Index, batchBytes)
		if wire.CodeOf(err) == wire.PositionGone {
			return errReattach
		}
		if err == nil && len(entries) > 0 {
			err, wake = w.apply(ctx, entries), ready
		}
		if err != nil {
			return err
		}
		busy, blocked, err := w.upkeep(ctx)
		if err != nil {
			return err
		} else if busy {
			wake = ready
		}
		select {
		case <-wake:
		case <-blocked:
		case <-w.pace():
		case <-w.poked:
		case <-probe.C:
			w.doubted.Store(true)
		case c := <-w.commands:
			err := c.run(ctx, w)
			if c.done <- err; !w.now.attached {
				return errReattach
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pace publishes whether the database is congested. While it is, the channel says
// when to ask again.
func (w *worker) pace() <-chan struct{} {
	if congested := w.pacer != nil && w.pacer.Congested(); congested != w.now.congested {
		w.now.congested = congested
		w.publish()
	}
	if !w.now.congested {
		return nil
	}
	return after(20 * time.Millisecond)
}

func (w *worker) apply(ctx context.Context, entries []*follow.Entry) error {
	batch := w.batch[:0]
	for _, e := range entries {
		for i := range e.Commit.Changes {
			if c := &e.Commit.Changes[i]; w.serving.follows(c.Key) {
				batch = append(batch, c)
			}
		}
	}
	defer clear(batch)
	w.batch = batch
	before := w.now.at
	if w.now.at = entries[len(entries)-1].Point; len(batch) == 0 {
		w.publish()
		return nil
	}
	if err := w.store(ctx, storage.Batch{Changes: storage.Newest(batch)}, w.now.mark); err != nil {
		w.now.at = before
		return err
	}
	w.publish()
	return nil
}

// store applies a batch that leaves the mark m at the worker's point.
func (w *worker) store(ctx context.Context, batch storage.Batch, m mark) error {
	m.Position, m.Volume = w.set.Feed.Position(w.now.at), w.Volume
	batch.From, batch.To = w.now.text, m.text()
	if batch.From != batch.To || len(batch.Changes)+len(batch.Drop) > 0 {
		if err := w.now.driver.Apply(ctx, batch); err != nil {
			return err
		}
	}
	w.now.mark, w.now.text = m, batch.To
	return nil
}

// checkpoint makes the mark m durable at the worker's point.
func (w *worker) checkpoint(ctx context.Context, m mark) error {
	if err := w.store(ctx, storage.Batch{}, m); err != nil {
		return err
	}
	if err := w.now.driver.Sync(ctx); err != nil {
		return err
	}
	// A database that crashed before the sync has made an earlier mark durable.
	if err := w.checkMark(ctx); err != nil {
		return err
	}
	if err := w.record(ctx); err != nil {
		return err
	}
	w.now.durable, w.now.duty = w.now.at, w.serving
	w.now.lacking = m.Phase != whole && (m.Phase == copying || len(w.serving.donors) > 0 || !w.serving.had.covers(w.serving.wants))
	w.publish()
	return nil
}

// durables holds, by place, a point that a storage is known to have made durable.
// It stands in while the hub has not reached the database since it started.
const durables = catalog.Table[commitlog.Point](catalog.Durables)

// record notes the worker's point as durable, if that is news worth an entry.
func (w *worker) record(ctx context.Context) error {
	if gain := w.now.at.Offset - w.recorded.Offset; !w.durable() || gain >= 0 && gain < recordBytes {
		return nil
	}
	err := w.set.Sequencer.Write(ctx, nil, durables.Put(w.place(), w.now.at))
	if err == nil {
		w.recorded = w.now.at
	}
	return err
}

func (w *worker) checkMark(ctx context.Context) error {
	marks, err := w.now.driver.Marks(ctx)
	if err == nil && marks.Of(0) != w.now.text {
		return errReattach
	}
	return err
}

// upkeep does one step of the most pressing work besides the log. Busy says that
// there is more to do at once; blocked, if set, is closed when there may be.
func (w *worker) upkeep(ctx context.Context) (busy bool, blocked <-chan struct{}, err error) {
	switch {
	case w.doubted.Swap(false):
		err := w.checkMark(ctx)
		if err == nil && w.now.at.Index > w.now.mark.Position.Index+markSlack {
			err = w.store(ctx, storage.Batch{}, w.now.mark)
		}
		return true, nil, err
	case w.serving != w.duty.Load():
		return true, nil, w.takeUpDuty(ctx)
	case w.nudged.Swap(false) && w.now.durable != w.now.at:
		return true, nil, w.checkpoint(ctx, w.now.mark)
	case w.now.mark.Phase == pruning:
		return true, nil, w.pruneStep(ctx)
	case w.now.mark.Phase == replaying:
		return true, nil, w.replayStep(ctx)
	case w.now.mark.Phase != whole:
		blocked, err = w.copyStep(ctx)
		return blocked == nil, blocked, err
	case len(w.now.indexes) < len(w.Indexes):
		return w.buildStep(ctx)
	case time.Now().After(w.purgeAt):
		done, err := w.now.driver.Purge(ctx, w.set.Clock.Now().Add(-w.set.Tombstones))
		if done {
			w.purgeAt = time.Now().Add(min(purgeEvery, w.set.Tombstones))
		}
		return true, nil, err
	}
	return false, nil, nil
}

// buildStep paces a driver whose step is only to ask whether its database is done.
func (w *worker) buildStep(ctx context.Context) (busy bool, blocked <-chan struct{}, err error) {
	start := time.Now()
	if w.now.indexes, err = w.now.driver.BuildIndexes(ctx); err != nil {
		return false, nil, err
	}
	w.publish()
	return false, after(time.Millisecond - time.Since(start)), nil
}
