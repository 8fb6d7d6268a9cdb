package viewrunner

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// waitSlice is how long one call waits. Its caller then looks whether the definition has changed, and calls again.
const waitSlice = 250 * time.Millisecond

// milestone is what a call waits for.
type milestone int

const (
	// assigned is reached when the partition has started the view, or has removed it.
	assigned milestone = iota
	// inputApplied is reached when the output stage has got the partition's log up to a position.
	inputApplied
	// rowsPublished is reached when the view's rows are those of its groups.
	rowsPublished
)

type waitRequest struct {
	View  viewVersion
	Until milestone
	After change.Position `json:",omitzero"`
}

type waitAnswer struct {
	Reached bool
	// End is the end of the partition's log when the milestone was reached.
	End change.Position `json:",omitzero"`
	// Trouble is the error that holds the view up, if there is one.
	Trouble string
	// Timeout is the partition's storage_timeout, in nanoseconds.
	Timeout int64
}

// Sync returns once every partition has started this node's version of a view, so that all later puts are counted. For
// a view that is being removed, it returns once the rows and the state are gone. It fails if an error holds that up.
func (s *Service) Sync(ctx context.Context, name string) error {
	for {
		v, err := s.find(name)
		if err != nil || v.Broken != nil && !v.Removing {
			return nil //nolint:nilerr // A view that is gone has nothing to wait for.
		}
		answers, err := s.calls.wait.Each(ctx, s.partitionsOf(v), waitRequest{View: versionOf(v), Until: assigned})
		if err != nil {
			return err
		}
		answers = slices.DeleteFunc(answers, func(a waitAnswer) bool { return a.Reached })
		if len(answers) == 0 {
			return nil
		}
		for _, a := range answers {
			if a.Trouble != "" {
				// The cause may quote a database. As an error, it is withheld from a caller who may not see that.
				cause := errors.New(a.Trouble)
				return wire.Errorf(wire.Unavailable,
					"the change to view %s is stored, and takes effect once this has passed: %v", name, cause)
			}
		}
	}
}

// Await waits until the views that write some keys have taken in the log up to a position, also by way of other views.
// It returns the position after which those keys can be read. It gives up on a view after storage_timeout.
func (s *Service) Await(ctx context.Context, keys keyexpr.Expr, after change.Position) (change.Position, error) {
	if after.IsZero() {
		return after, nil
	}
	w := waiter{service: s, after: after}
	return w.awaitWriters(ctx, keys)
}

// waiter is one call of Await.
type waiter struct {
	service *Service
	// after is the caller's position. Each view that has been waited for has moved it on past its own rows.
	after   change.Position
	visited []string
}

// awaitWriters waits for each view that writes some of the keys, and returns the position after its rows.
func (w *waiter) awaitWriters(ctx context.Context, keys keyexpr.Expr) (change.Position, error) {
	for _, v := range *w.service.views.Load() {
		if v.Removing || !v.Keys.Intersects(keys) || slices.Contains(w.visited, v.Name) {
			continue
		}
		w.visited = append(w.visited, v.Name)
		if err := w.awaitView(ctx, v); err != nil {
			return w.after, err
		}
	}
	return w.after, nil
}

// awaitView waits for the views that feed a view, then for its input stages, and then for its output stage.
func (w *waiter) awaitView(ctx context.Context, v *View) error {
	s := w.service
	output := s.outputOf(v)
	if v.Broken != nil {
		// A view that was never built has no rows that could be out of date.
		stored, err := outputStates.Read(s.router.Mirror(output), v.Name)
		if stored.Value == nil {
			return err
		}
		return wire.Errorf(wire.Unavailable, "view %s has stopped; see: freshet view show %[1]s", v.Name)
	}
	if _, err := w.awaitWriters(ctx, v.From); err != nil {
		return err
	}
	hasInputWrite := false
	for _, input := range s.inputsOf(v) {
		if part := w.after.In(input); !part.IsZero() {
			hasInputWrite = true
			if _, err := s.reach(ctx, v.Name, input, waitRequest{Until: inputApplied, After: part}); err != nil {
				return err
			}
		}
	}
	if !hasInputWrite {
		return nil
	}
	end, err := s.reach(ctx, v.Name, output, waitRequest{Until: rowsPublished, After: w.after.In(output)})
	if err != nil {
		return err
	}
	parts := make([]change.Position, s.router.Partitions)
	for partition := range parts {
		parts[partition] = w.after.In(partition)
	}
	parts[output] = end
	w.after = change.JoinPositions(parts...)
	return nil
}

// reach waits for a milestone on one partition, and returns the end of that partition's log.
func (s *Service) reach(ctx context.Context, name string, partition int, request waitRequest) (change.Position, error) {
	began := time.Now()
	for {
		v, err := s.find(name)
		if err != nil || v.Removing {
			return request.After, nil //nolint:nilerr // A view that is gone has nothing to wait for.
		}
		request.View = versionOf(v)
		answer, err := s.calls.wait.On(ctx, partition, request)
		if err != nil || answer.Reached {
			return answer.End, err
		}
		if time.Since(began) >= time.Duration(answer.Timeout) {
			return answer.End, wire.Errorf(wire.Unavailable,
				"view %s has not reached that position yet; try again, or see: freshet view show %[1]s", name)
		}
	}
}

func (s *Service) answerWait(ctx context.Context, p *engine.Partition, request waitRequest) (waitAnswer, error) {
	answer := waitAnswer{Timeout: int64(p.Storages.Timeout)}
	index, err := p.Storages.Index(ctx, request.After)
	if err != nil {
		return answer, err
	}
	r := s.runnerOf(p, request.View.Name)
	if r == nil {
		return answer, backoff.Sleep(ctx, waitSlice/10)
	}
	r.waiters.Add(1)
	defer r.waiters.Add(-1)
	select {
	case r.hurry <- struct{}{}:
	default:
	}
	_, answer.Reached = r.waitFor(ctx, waitSlice, request.View, func(now progress) bool {
		switch request.Until {
		case inputApplied:
			return now.started && now.applied(index)
		case rowsPublished:
			return now.started && now.published()
		}
		return now.started || now.removed
	})
	if !answer.Reached {
		_, trouble := r.health.Status()
		answer.Trouble = trouble.Error
		return answer, context.Cause(ctx)
	}
	answer.End = p.Feed.Position(p.Feed.End())
	return answer, nil
}

// waitFor wakes the runner, and waits a limited time for its progress with a version of the view to pass a test.
func (r *runner) waitFor(
	ctx context.Context, timeout time.Duration, of viewVersion, reached func(progress) bool,
) (progress, bool) {
	now, changed := r.observe(of)
	if reached(now) {
		return now, true
	}
	r.wake()
	deadline := time.After(timeout)
	for !reached(now) {
		select {
		case <-changed:
			now, changed = r.observe(of)
		case <-deadline:
			return now, false
		case <-ctx.Done():
			return now, false
		}
	}
	return now, true
}
