package viewrunner

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// statusTimeout is how long a status waits for a view that was asleep to look at the log.
	statusTimeout = 100 * time.Millisecond
	// catchingUpBytes is the lag from which a view is not called live.
	catchingUpBytes = 4 << 20
)

type statusRequest struct {
	View viewVersion
	// Failures is how many failures to list.
	Failures int
}

// Status returns the state of this node's version of a view, summed over its partitions. It is live only once the rows
// of earlier definitions are gone.
func (s *Service) Status(ctx context.Context, name string) (wire.ViewStatus, error) {
	return s.status(ctx, name, 0)
}

// Failures returns up to limit of the rows and groups that a view leaves out at present.
func (s *Service) Failures(ctx context.Context, name string, limit int) ([]wire.ViewFailure, error) {
	status, err := s.status(ctx, name, limit)
	return status.Failures, err
}

func (s *Service) status(ctx context.Context, name string, failures int) (wire.ViewStatus, error) {
	v, err := s.find(name)
	if err != nil {
		return wire.ViewStatus{}, err
	}
	if v.Broken != nil && !v.Removing {
		return wire.ViewStatus{State: wire.Failed, Error: v.Broken.Error()}, nil
	}
	parts, err := s.calls.status.Each(ctx, s.partitionsOf(v), statusRequest{View: versionOf(v), Failures: failures})
	if err != nil {
		return wire.ViewStatus{}, err
	}
	worstLast := []wire.State{wire.Live, wire.CatchingUp, wire.Filling, wire.Starting, wire.Down, wire.Failed}
	total := wire.ViewStatus{State: wire.Live}
	for _, part := range parts {
		if slices.Index(worstLast, part.State) > slices.Index(worstLast, total.State) {
			total.State = part.State
		}
		total.LagCommits += part.LagCommits
		total.LagBytes += part.LagBytes
		total.Backfilled += part.Backfilled
		total.FailedRows += part.FailedRows
		total.Failures = append(total.Failures, part.Failures...)
		total.Error = cmp.Or(total.Error, part.Error)
	}
	total.Failures = total.Failures[:min(len(total.Failures), failures)]
	return total, nil
}

func (s *Service) answerStatus(
	ctx context.Context, p *engine.Partition, request statusRequest,
) (status wire.ViewStatus, err error) {
	r := s.runnerOf(p, request.View.Name)
	if r == nil {
		return wire.ViewStatus{State: wire.Starting}, nil
	}
	end := p.Feed.End()
	now, _ := r.observe(request.View)
	if now.input.build != "" && r.asleep.Load() {
		// A view sleeps through the commits of other keys, which are no lag.
		now, _ = r.waitFor(ctx, statusTimeout, request.View, func(now progress) bool { return now.applied(end.Index) })
	}
	status = wire.ViewStatus{Backfilled: now.input.backfilled, FailedRows: now.input.failed + now.output.failed}
	if !now.applied(end.Index) {
		status.LagCommits = end.Index - now.input.applied.Index
		status.LagBytes = end.Offset - now.input.applied.Offset
	}
	state, trouble := r.health.Status()
	status.Error = trouble.Error
	switch {
	case trouble.Error != "":
		status.State = state
	case !now.started:
		status.State = wire.Starting
	case now.input.backfilling || !now.published():
		status.State = wire.Filling
	case status.LagBytes > catchingUpBytes:
		status.State = wire.CatchingUp
	default:
		status.State = wire.Live
	}
	if request.Failures == 0 {
		return status, nil
	}
	inputPrefix := failuresPrefix(r.name, inputStage, now.input.build)
	if status.Failures, err = appendFailures(nil, p.Catalog, inputPrefix, request.Failures); err != nil {
		return status, err
	}
	outputPrefix := failuresPrefix(r.name, outputStage, now.output.build)
	status.Failures, err = appendFailures(status.Failures, p.Catalog, outputPrefix, request.Failures)
	return status, err
}

// applied reports whether the input stage, if there is one, has handed on the log up to an index.
func (p progress) applied(index uint64) bool {
	return p.input.build == "" || p.input.applied.Index >= index
}

// published reports whether the rows of the output stage, if there is one, are those of its groups.
func (p progress) published() bool { return p.output.build == "" || p.output.published }
