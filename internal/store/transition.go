package store

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/layout"
)

const (
	// stepInterval is how often a transition is checked for a step that is ready.
	stepInterval = 10 * time.Millisecond
	// maxHandoverLag is how far a storage may be behind the log when it becomes a home. Its first reads wait about
	// that long.
	maxHandoverLag = 500 * time.Millisecond
)

func (set *Set) writeCatalog(ctx context.Context, records ...commitlog.Record) error {
	return set.Sequencer.Write(ctx, nil, records...)
}

// save logs what has changed in the state. The caller holds mu.
func (set *Set) save(ctx context.Context, state layout.State) error {
	saved, records := set.saved.Update(state)
	if len(records) > 0 {
		// The hub must know what the catalog has, so the answer is awaited even if ctx ends.
		if err := set.writeCatalog(context.WithoutCancel(ctx), records...); err != nil {
			return err
		}
	}
	set.saved = saved
	return nil
}

// apply saves a state and puts it to work. Wanted is what its overrides give. The caller holds mu.
func (set *Set) apply(ctx context.Context, state layout.State, wanted layout.Assignments) error {
	if err := set.save(ctx, state); err != nil {
		return err
	}
	set.publish(state, wanted)
	return nil
}

// applyLayout is apply for a change that leaves the configuration as it is.
func (set *Set) applyLayout(ctx context.Context, l layout.Layout) error {
	t := set.table()
	return set.apply(ctx, layout.State{Layout: l, Overrides: t.state.Overrides}, t.transition.Wanted)
}

// publish puts a state to work. Readers and backfills learn that their tables and plans are stale before any worker
// gets a new desired state. So no read is believed during which a storage may have dropped keys. The caller holds mu.
func (set *Set) publish(state layout.State, wanted layout.Assignments) {
	next, floor := set.buildTable(state, wanted)
	var created, changed []*Storage
	for _, s := range next.listed {
		switch desired := next.desired(s); s.worker.Desired() {
		case desired:
		case nil:
			s.worker.SetDesired(desired)
			created = append(created, s)
		default:
			changed = append(changed, s)
		}
	}

	previous := set.current.Swap(next)
	floor()
	if previous != nil {
		close(previous.replaced)
		for id, old := range previous.byID {
			now := next.byID[id]
			if now.desired != old.desired {
				old.desired.Supersede()
			}
			if old.storage.Keeps() && (now.storage == nil || now.storage.worker != old.storage.worker) {
				set.runs[id].stop()
			}
		}
	}

	for _, s := range changed {
		s.worker.SetDesired(next.desired(s))
	}
	// A storage that is to be dropped waits for its history, so that has to learn of the drop first.
	set.history.Configure(set.historySpecs(next))
	for _, s := range created {
		if s.Keeps() {
			set.startWorker(s)
		}
	}
}

// workerRun is the goroutine of a worker.
type workerRun struct {
	stop context.CancelFunc
	// done is closed once the worker has closed its driver.
	done chan struct{}
}

// startWorker runs a storage's worker, once the previous worker of the same data has ended. The caller holds mu.
func (set *Set) startWorker(s *Storage) {
	ctx, stop := context.WithCancel(set.background)
	previous := set.runs[s.ID()]
	run := workerRun{stop: stop, done: make(chan struct{})}
	set.runs[s.ID()] = run
	set.running.Go(func() {
		defer close(run.done)
		if previous.done != nil {
			<-previous.done
		}
		if !s.dropping {
			s.worker.Run(ctx)
			return
		}
		if set.history.WaitRemoved(ctx, s.ID()) == nil && s.worker.Drop(ctx) == nil {
			set.recordDropped(ctx, s)
		}
	})
}

// recordDropped takes a storage whose data is gone out of the layout.
func (set *Set) recordDropped(ctx context.Context, s *Storage) {
	set.mu.Lock()
	defer set.mu.Unlock()
	// If the storage was added again meanwhile, publish has ended the worker's context.
	if ctx.Err() != nil {
		return
	}
	l := set.table().state.Layout
	l.Dropped(s.ID())
	_ = set.applyLayout(ctx, l) // It fails only if the hub is stopping, and the next start drops the data again.
}

// commitSteps commits each step of a transition as soon as it is ready, until ctx ends.
func (set *Set) commitSteps(ctx context.Context) {
	// recent is an index that was the log's end at most maxHandoverLag ago.
	var recent uint64
	var recentAt time.Time
	for {
		if time.Since(recentAt) > maxHandoverLag {
			recent = set.Feed.End().Index
			recentAt = time.Now()
		}
		t := set.table()
		var poll <-chan time.Time
		for _, step := range t.transition.Steps {
			poll = time.After(stepInterval)
			if t.ready(step, recent) && set.commitStep(ctx, t, step) != nil {
				// The hub is stopping, and the next start commits the step.
				return
			}
		}
		select {
		case <-poll:
		case <-t.replaced:
		case <-ctx.Done():
			return
		}
	}
}

// ready reports whether the storages that a step awaits have their keys, indexes and history as of a log index.
func (t *routingTable) ready(step layout.Step, index uint64) bool {
	for _, id := range step.Awaited {
		s := t.at(id)
		if s == nil || !s.Keeps() {
			continue
		}
		v := s.worker.View()
		complete := v.Checkpoint.Phase == backfill.Complete && len(v.Indexes) >= len(s.Indexes) &&
			s.set.history.Covers(id)
		if !complete || !v.Fulfils(t.desired(s), index) || t.state.Layout.LacksAdoptedRows(id) {
			return false
		}
	}
	return true
}

// commitStep changes the layout by a step, if the table is still in use and the step is still ready.
func (set *Set) commitStep(ctx context.Context, t *routingTable, step layout.Step) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.env.Emptying.Lock()
	defer set.env.Emptying.Unlock()
	if set.table() != t || !t.ready(step, 0) {
		return nil
	}
	next := t.transition.Commit(step, func(id layout.ID) layout.Provenance {
		c := t.at(id).worker.View().Checkpoint
		return layout.Provenance{Copied: c.Copied > 0, Adopted: c.Adopted}
	})
	next, err := next.Towards(t.transition.Wanted, set.hasVolume, set.Feed.End())
	if err != nil {
		return err
	}
	if err := set.applyLayout(ctx, next); err != nil {
		return err
	}
	if step.Final {
		set.Logger.Info("every storage holds the keys of the new configuration")
	}
	return nil
}
