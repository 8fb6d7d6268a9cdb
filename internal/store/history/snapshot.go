package history

// This file has all that other goroutines see of a recorder: its snapshots, its commands and its status.

import (
	"context"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// snapshot is the state of a recorder at one moment. It is never changed once it is published.
type snapshot struct {
	// driver may be used only for reading, and only through a reader.
	driver storage.Driver
	// attached is false until the stored checkpoint has been examined, and again after a fault.
	attached bool
	fault    error
	// checkpoint is the stored one, and mark is its stored form. synced is the last that is known to be durable.
	checkpoint checkpoint
	mark       storage.Mark
	synced     checkpoint
	// applied is how far the recorder has followed the log. The checkpoint trails it over commits of other keys.
	applied commitlog.Point
	durable commitlog.Point
	// complete says that no backfill is needed.
	complete bool
	// begun says that the first backfill has stored a page, or was not needed.
	begun bool
	// blocked says that a backfill has had to wait for another storage.
	blocked bool
	// epoch rises whenever the data may have gone back, which voids the reads that are under way.
	epoch int
	// replaced is closed when there is a newer snapshot.
	replaced chan struct{}
}

// publish makes the next snapshot the present one.
func (r *recorder) publish() {
	state := r.next
	state.replaced = make(chan struct{})
	close(r.snapshot.Swap(&state).replaced)
}

// current reports whether a snapshot has the log up to an index, and reflects every erasure and adoption.
func (r *recorder) current(state *snapshot, index uint64) bool {
	c := &state.checkpoint
	erased := c.Erased == r.service.erasures.last() && !c.Pruning
	return state.attached && state.applied.Index >= index && erased && c.Resync == nil && !r.missesAdoption(c)
}

// wait waits for a snapshot that is ready. It gives up when ctx ends, and when an attempt of the recorder fails.
func (r *recorder) wait(ctx context.Context, ready func(*snapshot) bool) (*snapshot, error) {
	first := r.snapshot.Load()
	for state := first; ; state = r.snapshot.Load() {
		switch {
		case ready(state):
			return state, nil
		case state.fault != nil && state != first:
			return nil, r.errUnavailable(state.fault)
		}
		// This ends the pause after a fault that may be over, and has an erasure or an adoption noticed at once.
		if state == first {
			r.wake()
		}
		select {
		case <-state.replaced:
		case <-r.stopped:
			return nil, r.errUnavailable(errStopped)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// waitForRequest is wait, for as long as a request may.
func (r *recorder) waitForRequest(ctx context.Context, ready func(*snapshot) bool) (*snapshot, error) {
	timeout := wire.Errorf(wire.Unavailable, "%s is not ready yet; see: freshet status", r)
	ctx, cancel := context.WithTimeoutCause(ctx, r.options.Timeout, timeout)
	defer cancel()
	return r.wait(ctx, ready)
}

func (r *recorder) errUnavailable(cause error) error {
	return wire.Errorf(wire.Unavailable, "%s cannot be used: %v", r, cause)
}

// command is work that another goroutine hands to the recorder's.
type command struct {
	run  func(context.Context) error
	done chan error
}

// do runs a function between two batches, if the data has not gone back since a snapshot. The function gets the
// recorder's context, and its error is a fault of the recorder.
func (r *recorder) do(ctx context.Context, since *snapshot, run func(context.Context) error) error {
	c := command{done: make(chan error, 1), run: func(ctx context.Context) error {
		if r.next.epoch != since.epoch {
			return errReattach
		}
		return run(ctx)
	}}
	select {
	case r.commands <- c:
	case <-r.stopped:
		return r.errUnavailable(errReattach)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-c.done:
		if err != nil {
			return r.errUnavailable(err)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Status returns the state of a storage's history, or nil if it has none.
func (s *Service) Status(id layout.ID) *wire.HistoryStatus {
	r := s.find(id)
	if r == nil {
		return nil
	}
	state := r.snapshot.Load()
	spec := r.spec.Load()
	status := &wire.HistoryStatus{Keep: wire.Duration(spec.Keep), State: wire.Live}
	start, covered := state.checkpoint.start(spec.Keys)
	switch {
	case state.fault != nil:
		status.State = wire.Down
		status.Error = state.fault.Error()
	case !state.attached:
		status.State = wire.Starting
	case !covered:
		status.State = wire.Filling
	case !r.current(state, 0):
		status.State = wire.CatchingUp
	}
	if covered {
		status.Since = max(start, s.windowStart(spec)).Wall()
	}
	for _, g := range state.checkpoint.Gaps {
		status.Gaps = append(status.Gaps, wire.HistoryGap{From: g.From.Wall(), To: g.To.Wall()})
	}
	status.LagCommits = s.options.Feed.End().Index - max(state.applied.Index, s.options.Feed.Base().Index)
	return status
}

// windowStart returns the time from which a spec asks for the versions to be kept.
func (s *Service) windowStart(spec *Spec) Instant {
	return instantOf(s.options.Clock.Now().Add(-spec.Keep))
}
