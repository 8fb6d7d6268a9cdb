package viewrunner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/wire"
)

// runner runs one view on one partition, through errors and changes of its definition.
type runner struct {
	name      string
	partition *Partition
	health    follow.Health
	// output is the output stage of the present session, if it has one.
	output atomic.Pointer[output]

	// alarm ends a session's sleep. It has the type that follow.Feed.Sleep takes.
	alarm  chan time.Time
	asleep atomic.Bool
	// waiters counts the readers that wait for the view. Each sends on hurry, to end a batch's wait for more commits.
	waiters atomic.Int32
	hurry   chan struct{}

	// held is the point from which the view needs the log, or nil.
	held atomic.Pointer[commitlog.Point]
	// needsLog is inputState.NeedsLog.
	needsLog      atomic.Bool
	syncRequested atomic.Bool

	// mu guards the rest.
	mu         sync.Mutex
	assignment *assignment
	// running is the assignment that progress is about.
	running  *assignment
	progress progress
	// changed is closed and replaced whenever progress changes.
	changed chan struct{}
}

// assignment is a definition that a runner is to carry out. A nil view ends the runner.
type assignment struct {
	view *View
	// since is the end of the log when the partition first had the view's fingerprint. A new build starts there.
	since commitlog.Point
	// ctx ends when the next assignment comes, or the partition stops.
	ctx    context.Context
	cancel context.CancelFunc
}

// progress says how far a runner has come with its assignment.
type progress struct {
	// started says that the stages are stored, and removed that nothing is left of a view that is being removed.
	started bool
	removed bool
	input   inputProgress
	output  outputProgress
}

// inputProgress is zero on a partition that has no input stage.
type inputProgress struct {
	build string
	// applied is the point up to which the output stage has got the log.
	applied     commitlog.Point
	backfilling bool
	backfilled  int64
	failed      int64
}

// outputProgress is zero on a partition that has no output stage.
type outputProgress struct {
	build     string
	published bool
	failed    int64
}

func newRunner(p *Partition, name string) *runner {
	r := &runner{
		name:      name,
		partition: p,
		alarm:     make(chan time.Time, 1),
		hurry:     make(chan struct{}),
		changed:   make(chan struct{}),
	}
	r.health.Logger = p.engine.Logger.With("view", name)
	// The session reports a record that cannot be read.
	if stored, _ := inputStates.Get(p.engine.Catalog, name, time.Time{}); stored != nil {
		r.holdLog(stored.Checkpoint)
		r.needsLog.Store(stored.NeedsLog)
	}
	return r
}

// assign replaces the runner's definition. The session of the old one evaluates nothing that is logged afterwards.
func (r *runner) assign(v *View) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.assignment
	if old != nil && old.view == v {
		return
	}
	a := &assignment{view: v, since: r.partition.engine.Feed.End()}
	a.ctx, a.cancel = context.WithCancel(r.partition.ctx)
	if old != nil {
		old.cancel()
		if old.view != nil && v != nil && old.view.Fingerprint == v.Fingerprint {
			a.since = old.since
		}
	}
	r.held.CompareAndSwap(nil, &a.since)
	r.assignment = a
}

// run carries out one assignment after another, until the partition stops or has no more use for the runner.
func (r *runner) run() {
	for r.partition.ctx.Err() == nil && !r.partition.retire(r) {
		r.mu.Lock()
		a := r.assignment
		r.mu.Unlock()
		if a.view == nil {
			continue
		}
		r.health.Healthy(wire.Starting)
		r.report(func(p *progress) {
			r.running = a
			*p = progress{}
		})
		for a.ctx.Err() == nil {
			err := r.health.Contain(func() error { return r.attempt(a) })
			if err != nil && a.ctx.Err() == nil {
				pause := r.health.Fail(err)
				r.report(func(*progress) {})    // This wakes the waiters, although only the health has changed.
				_ = backoff.Sleep(a.ctx, pause) // The loop checks the context.
			}
		}
	}
}

// attempt carries out an assignment until that ends, an error occurs, or its session has to start again.
func (r *runner) attempt(a *assignment) error {
	switch {
	case a.view.Removing:
		r.releaseLog()
		if err := removeView(a.ctx, r.partition.engine, a.view); err != nil {
			return err
		}
		r.health.Healthy(wire.Starting)
		r.report(func(p *progress) { p.removed = true })
	case a.view.Broken != nil:
		// A view that has a checkpoint holds the log as if it were slow, since its definition may soon work again.
		stored, err := inputStates.Read(r.partition.engine.Catalog, r.name)
		if err != nil {
			return err
		}
		if stored.Value == nil {
			r.releaseLog()
		}
	default:
		return runSession(a.ctx, r, a)
	}
	<-a.ctx.Done()
	return nil
}

// report edits the progress, and wakes those who wait for it.
func (r *runner) report(edit func(*progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.progress)
	close(r.changed)
	r.changed = make(chan struct{})
}

// observe returns the runner's progress with one version of the definition, which is zero while it runs another. The
// channel is closed when the progress changes.
func (r *runner) observe(of viewVersion) (progress, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil || versionOf(r.running.view) != of {
		return progress{}, r.changed
	}
	return r.progress, r.changed
}

func (r *runner) wake() {
	select {
	case r.alarm <- time.Time{}:
	default:
	}
}

// askBuild returns the build that the output stage has for a definition, or "" if it has none yet.
func (r *runner) askBuild(ctx context.Context, v *View) (string, error) {
	service := r.partition.service
	return service.calls.build.On(ctx, service.outputOf(v), versionOf(v))
}

// send has a delta applied by the output stage of another partition.
func (r *runner) send(ctx context.Context, v *View, d delta) (size int, err error) {
	service := r.partition.service
	return service.calls.apply.On(ctx, service.outputOf(v), d)
}

func (r *runner) holdLog(from commitlog.Point) { r.held.Store(&from) }

func (r *runner) releaseLog() { r.held.Store(nil) }

func (r *runner) String() string { return "view " + r.name }

// Durable implements follow.Follower. A view that a backfill can repair lets go of the log before its lag would slow
// writers down. It is backfilled if the log is then trimmed past it.
func (r *runner) Durable() commitlog.Point {
	p := r.partition.engine
	end := p.Feed.End()
	held := r.held.Load()
	if held == nil || !r.needsLog.Load() && end.Offset-held.Offset > p.Retention.Limit()/2 {
		return end
	}
	return *held
}

// RequestSync implements follow.Follower.
func (r *runner) RequestSync() {
	r.syncRequested.Store(true)
	r.wake()
}
