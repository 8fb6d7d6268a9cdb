// Package worker keeps one storage following the log.
//
// One goroutine does all the writing to a storage. It applies the log in batches, and between two batches it does
// one bounded step of any other work, so that no backfill, index build or purge holds up a write for long.
//
// Two immutable values connect the worker with the rest of the hub. The hub gives it a Desired state, which says
// what keys the storage should hold. The worker publishes a View after each change, which says what it does hold.
//
// The hub does not trust its memory of a database, which someone may empty, restore or take over at any time. So
// each batch is stored atomically with a checkpoint, and only if the stored checkpoint is the one that the worker
// last wrote. Each read returns the checkpoint with its rows, and is believed only if that is no older than the
// view. After any mismatch the worker attaches again: it reads the checkpoint, and decides afresh how to go on.
package worker

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/directory"
	"github.com/freshet-hub/freshet/internal/store/handover"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/middleware"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Host is what a worker needs to know about the other storages of its hub.
type Host interface {
	// Has reports whether the hub has a storage with an ID.
	Has(id layout.ID) bool
	// IsHome reports whether a storage is home to any key.
	IsHome(id layout.ID) bool
	// Forks returns the logs that this one was restored or copied from.
	Forks() []layout.Fork
	// TombstoneRetention returns for how long into the past every delete is still known.
	TombstoneRetention() time.Duration
	// RecordAdoption logs an adoption, after it has filled in the storages that have to be merged.
	RecordAdoption(ctx context.Context, adoption layout.Adoption) error
}

// Sequencer logs catalog records.
type Sequencer interface {
	Write(ctx context.Context, expect []commitlog.Record, records ...commitlog.Record) error
	// Rescheduled announces the earliest of some expiries that were just recorded.
	Rescheduled(at int64)
}

// Directory lists a storage that was added at run time on its volume.
type Directory interface {
	Put(ctx context.Context, entry *directory.Entry) error
}

// Env is what the workers of one log share.
type Env struct {
	Host      Host
	Directory Directory
	Catalog   commitlog.Catalog
	Feed      *follow.Feed
	Sequencer Sequencer
	Clock     *change.Clock
	Logger    *slog.Logger
	// Ancestors has the ids of the logs that this one was restored or copied from.
	Ancestors []uint64
	// Mount and OnSnapshot are as in store.Options.
	Mount      int64
	OnSnapshot func()
	// Guarded reports whether the hub's callers need a token.
	Guarded func() bool
	// Tombstones is how long a tombstone is kept.
	Tombstones time.Duration

	// Emptying is held from a worker's choice of the replica that will refill its storage until it has published
	// that the storage is empty. So two storages cannot each empty itself while counting on the other. The hub also
	// holds it while it commits a layout that counts on a storage.
	Emptying sync.Mutex
}

// LogID returns the id of the log.
func (e *Env) LogID() uint64 { return e.Feed.Position(commitlog.Point{}).Log }

// Worker runs one storage on one volume. Its exported methods are safe for concurrent use.
type Worker struct {
	env    *Env
	site   layout.Site
	volume storage.Volume
	// created is the log's last index at the time when the worker was made.
	created uint64

	desired atomic.Pointer[Desired]
	view    atomic.Pointer[View]

	// reading is held for reading during each read, and for writing while the driver is closed.
	reading sync.RWMutex
	limiter *middleware.ReadLimiter

	// wakeup makes the goroutine look at the desired state and at the two requests.
	wakeup         chan struct{}
	syncRequested  atomic.Bool
	checkRequested atomic.Bool
	// pinsLog stops the trimming of the log while the storage looks for a point to start from.
	pinsLog  atomic.Bool
	commands chan command
	// stopped is closed when Run or Drop has returned.
	stopped chan struct{}

	// The remaining fields belong to the goroutine of Run or Drop.

	// next is the view that is published next.
	next View
	// driver is nil while the database is not open.
	driver storage.Driver
	pacer  storage.Pacer
	// target is the desired state that the checkpoint was last made to fit.
	target *Desired
	// listed is the entry that the volume's directory is known to have.
	listed *directory.Entry
	// sourceIndex is backfill.Job.SourceIndex.
	sourceIndex uint64
	// summary describes the log up to next.Applied. Only a storage outside the data folder has one.
	summary *handover.Summary
	// everAttached says that the storage has followed the log since the hub started.
	everAttached bool
	// probeRemoved says that one probe has already disappeared from the checkpoint; see snapshot.go.
	probeRemoved bool
	// recorded is the durable point that the catalog has for the storage.
	recorded commitlog.Point
	slowSync slowSync
	purgeAt  time.Time
	// destinations and cursors are the companions, which only a storage outside the data folder uses.
	destinations companion
	cursors      companion
	// stamp is the version of the last stamp that was written to destinations.
	stamp change.Version
	// The sweep of destinations goes on at sweepAt, from the row sweepFrom.
	sweepAt   time.Time
	sweepFrom string
	// batch is reused for the changes of each batch.
	batch []*change.Change
}

// New returns the worker of a storage. The caller gives it a desired state, and then calls either Run or Drop. A
// storage that keeps nothing has no volume, and its worker is never run.
func New(env *Env, site layout.Site, volume storage.Volume) *Worker {
	w := &Worker{
		env:      env,
		site:     site,
		volume:   volume,
		created:  env.Feed.End().Index,
		limiter:  middleware.NewReadLimiter(),
		wakeup:   make(chan struct{}, 1),
		commands: make(chan command),
		stopped:  make(chan struct{}),
	}
	w.destinations = companion{volume: volume, name: CompanionName(destinationsPrefix, site.Name)}
	w.cursors = companion{volume: volume, name: CompanionName(cursorsPrefix, site.Name)}
	w.view.Store(&View{replaced: make(chan struct{})})
	return w
}

// String names the storage in a message.
func (w *Worker) String() string { return w.site.String() }

// Created returns the log's last index at the time when the worker was made.
func (w *Worker) Created() uint64 { return w.created }

// View returns what the storage holds at present.
func (w *Worker) View() *View { return w.view.Load() }

// Desired returns what the storage should hold, or nil before the first SetDesired.
func (w *Worker) Desired() *Desired { return w.desired.Load() }

// SetDesired tells the worker what the storage should hold. The former state must have been superseded.
func (w *Worker) SetDesired(desired *Desired) {
	w.desired.Store(desired)
	w.wake()
}

// Durable implements follow.Follower.
func (w *Worker) Durable() commitlog.Point {
	if w.pinsLog.Load() {
		return commitlog.Point{}
	}
	return w.View().Durable
}

// RequestSync implements follow.Follower.
func (w *Worker) RequestSync() {
	if !w.syncRequested.Swap(true) {
		w.wake()
	}
}

func (w *Worker) wake() {
	select {
	case w.wakeup <- struct{}{}:
	default:
	}
}

// publish makes the next view the present one.
func (w *Worker) publish() {
	view := w.next
	view.replaced = make(chan struct{})
	close(w.view.Swap(&view).replaced)
}

// command is work that another goroutine hands to the worker's.
type command struct {
	run  func(context.Context) error
	done chan error
}

// do runs a function on the worker's goroutine, between two batches. The function gets the worker's context, so it
// is not interrupted if the caller gives up.
func (w *Worker) do(ctx context.Context, run func(context.Context) error) error {
	c := command{run: run, done: make(chan error, 1)}
	select {
	case w.commands <- c:
	case <-w.stopped:
		return ErrStale
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-c.done:
		if err != nil {
			return wire.AsProblem(err, wire.Unavailable)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// doAttached is do for work that needs a storage which follows the log.
func (w *Worker) doAttached(ctx context.Context, run func(context.Context) error) error {
	return w.do(ctx, func(ctx context.Context) error {
		if !w.next.Attached {
			return ErrStale
		}
		return run(ctx)
	})
}
