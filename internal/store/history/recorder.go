package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/middleware"
	"github.com/freshet-hub/freshet/storage"
)

const (
	// recordBytes is how far along the log a durable point must move before the catalog records it again.
	recordBytes = 128 << 10
	// checkInterval is how often the recorder compares the stored checkpoint with its own, even if it is idle.
	checkInterval = 2 * time.Second
	firstRetry    = 20 * time.Millisecond
	closeTimeout  = 2 * time.Second
)

var (
	// errReattach makes the recorder examine the stored checkpoint again. It is not a fault.
	errReattach = errors.New("the history must be attached again")
	errStopped  = errors.New("it was turned off, or the hub is stopping")
)

// recorder keeps one companion following the log. One goroutine does all of its writing.
type recorder struct {
	service *Service
	options *Options
	id      layout.ID
	// removes says that the recorder's only work is to remove the companion.
	removes bool
	// isNew says that the hub had no history of the storage when the recorder was made, at the point created.
	isNew   bool
	created commitlog.Point
	// awaited says that Service.WaitBegun has waited for the recorder.
	awaited atomic.Bool
	// cancelled is guarded by Service.mu.
	cancelled bool
	cancel    context.CancelFunc

	spec     atomic.Pointer[Spec]
	snapshot atomic.Pointer[snapshot]
	// reading is held for reading during each read, and for writing while the driver is closed.
	reading sync.RWMutex
	limiter *middleware.ReadLimiter

	wakeup         chan struct{}
	syncRequested  atomic.Bool
	checkRequested atomic.Bool
	commands       chan command
	stopped        chan struct{}

	// The remaining fields belong to the goroutine.

	// next is the snapshot that is published next.
	next snapshot
	// driver is nil while the database is not open.
	driver storage.Driver
	// appliedSpec is the spec that the checkpoint was last narrowed to.
	appliedSpec *Spec
	// The cursors are the row keys at which an erasure, the pruning and a pass of trimming go on.
	eraseCursor string
	pruneCursor string
	trimCursor  string
	trimAt      time.Time
}

func newRecorder(s *Service, spec Spec, cancel context.CancelFunc) *recorder {
	end := s.options.Feed.End()
	recorded := s.recordedPoint(spec.ID)
	r := &recorder{
		service:  s,
		options:  &s.options,
		id:       spec.ID,
		removes:  spec.Keep == 0,
		isNew:    recorded == nil,
		created:  end,
		cancel:   cancel,
		limiter:  middleware.NewReadLimiter(),
		wakeup:   make(chan struct{}, 1),
		commands: make(chan command),
		stopped:  make(chan struct{}),
	}
	r.spec.Store(&spec)
	r.next.durable = *cmp.Or(recorded, &end)
	r.snapshot.Store(&snapshot{durable: r.next.durable, replaced: make(chan struct{})})
	return r
}

// stop ends the recorder's goroutine. The caller holds Service.mu.
func (r *recorder) stop() {
	r.cancelled = true
	r.cancel()
}

// String implements follow.Follower.
func (r *recorder) String() string { return fmt.Sprintf("the history of storage %q", r.id.Name) }

// Durable implements follow.Follower.
func (r *recorder) Durable() commitlog.Point { return r.snapshot.Load().durable }

// RequestSync implements follow.Follower.
func (r *recorder) RequestSync() {
	r.syncRequested.Store(true)
	r.wake()
}

func (r *recorder) wake() {
	select {
	case r.wakeup <- struct{}{}:
	default:
	}
}

// run keeps the companion following the log until ctx ends. It retries after every fault.
func (r *recorder) run(ctx context.Context) {
	defer r.close()
	retry := backoff.Backoff{Initial: firstRetry}
	for {
		err := r.attach(ctx)
		if err == nil {
			attachedAt := r.next.applied
			err = r.followLog(ctx)
			if r.next.applied != attachedAt {
				retry.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		r.detach(err)
		select {
		case <-time.After(retry.Next()):
		case <-r.wakeup:
		case <-ctx.Done():
			return
		}
	}
}

// detach publishes that the recorder has stopped following the log, and why.
func (r *recorder) detach(err error) {
	if errors.Is(err, errReattach) || errors.Is(err, storage.ErrMoved) {
		err = nil
	}
	if err != nil && r.next.fault == nil {
		r.options.Logger.Warn("a history does not answer", "storage", r.id.Name, "error", err)
	}
	r.next.fault = err
	r.next.attached = false
	r.publish()
}

func (r *recorder) close() {
	if r.next.attached {
		// A last checkpoint lets a hub that takes the storage over keep its history. The older one is true as well.
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = r.writeDurably(ctx, r.next.checkpoint)
	}
	r.next.fault = errStopped
	r.closeDriver()
}

// followLog applies the log, and does maintenance between the batches, until something goes wrong.
func (r *recorder) followLog(ctx context.Context) error {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for {
		maintenanceDue, err := r.maintain(ctx)
		if err != nil {
			return err
		}
		logGrew, err := r.applyNext(ctx)
		if err != nil {
			return err
		}
		select {
		case <-logGrew:
		case <-maintenanceDue:
		case <-r.wakeup:
		case <-check.C:
			r.checkRequested.Store(true)
		case c := <-r.commands:
			err := c.run(ctx)
			c.done <- err
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// maintain does one step of the most pressing work besides the log. The channel is closed when there may be more to
// do, and is nil if there was nothing.
func (r *recorder) maintain(ctx context.Context) (due <-chan struct{}, err error) {
	c := &r.next.checkpoint
	spec := r.spec.Load()
	switch {
	case r.options.Storages.Foreign(r.id) || r.missesAdoption(c):
		return nil, errReattach
	case r.checkRequested.Swap(false):
		return follow.Ready, r.refreshCheckpoint(ctx)
	case r.syncRequested.Swap(false) && r.next.durable != r.next.applied:
		return follow.Ready, r.releaseLog(ctx)
	case r.appliedSpec != spec:
		return follow.Ready, r.applySpec(ctx, spec)
	case c.Erased != r.service.erasures.last():
		return follow.Ready, r.eraseStep(ctx)
	case c.Pruning:
		return follow.Ready, r.pruneStep(ctx)
	case c.Resync != nil:
		return r.resyncStep(ctx)
	case c.Backfill != nil:
		return r.backfillStep(ctx)
	case !r.next.complete:
		return r.beginBackfill(ctx)
	case time.Now().After(r.trimAt):
		return follow.Ready, r.trimStep(ctx)
	}
	return nil, nil
}

// releaseLog lets the hub trim the log up to where the recorder is, now and after a restart.
func (r *recorder) releaseLog(ctx context.Context) error {
	if err := r.writeDurably(ctx, r.next.checkpoint); err != nil {
		return err
	}
	// The record is itself a log entry, so one for every sync would keep the log from ever coming to rest.
	recorded := r.service.recordedPoint(r.id)
	if recorded != nil && r.next.durable.Offset-recorded.Offset < recordBytes {
		return nil
	}
	return r.record(ctx, r.next.durable)
}

// refreshCheckpoint checks that the stored checkpoint is the recorder's own, and brings its position up to date.
func (r *recorder) refreshCheckpoint(ctx context.Context) error {
	if err := r.checkUnchanged(ctx); err != nil {
		return err
	}
	return r.write(ctx, storage.Batch{}, r.next.checkpoint)
}

// applySpec narrows the checkpoint to a spec that has changed, and notes whether a backfill is needed.
func (r *recorder) applySpec(ctx context.Context, spec *Spec) error {
	c, changed := r.next.checkpoint.narrowed(spec)
	_, covered := c.start(spec.Keys)
	r.next.complete = covered || spec.Leaving
	r.next.begun = r.next.begun || r.next.complete
	r.trimAt = time.Time{}
	if changed {
		r.pruneCursor = ""
	}
	if err := r.write(ctx, storage.Batch{}, c); err != nil {
		return err
	}
	r.appliedSpec = spec
	return nil
}
