package viewrunner

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/wire"
)

// checkInterval is how often a session frees memory and checks that it is not outdated, even while it is idle.
const checkInterval = 2 * time.Second

// session runs the stages that one partition has of a view. Any error ends it, and the next one starts from the
// catalog.
type session struct {
	runner *runner
	engine *engine.Partition
	view   *View
	inputs []int
	// Either stage is nil if the partition does not have it.
	input  *input
	output *output
	// layout is closed when the storages change.
	layout <-chan struct{}
}

// runSession opens the partition's stages of a view, and runs them. A nil result asks for a new session at once.
func runSession(ctx context.Context, r *runner, a *assignment) (err error) {
	service := r.partition.service
	s := &session{runner: r, engine: r.partition.engine, view: a.view, inputs: service.inputsOf(a.view)}
	s.layout = s.engine.Storages.LayoutChanged()
	if service.outputOf(s.view) == s.engine.Number {
		if s.output, err = openOutput(ctx, r, s.view, s.inputs); err != nil {
			return err
		}
		r.output.Store(s.output)
		defer s.output.close()
		defer r.output.Store(nil)
	}
	hasInput := slices.Contains(s.inputs, s.engine.Number)
	if !hasInput {
		r.releaseLog()
	}
	id, err := s.awaitBuild(ctx)
	if err != nil {
		return err
	}
	if hasInput {
		if s.input, err = openInput(ctx, r, a, id, s.output); err != nil {
			return err
		}
	}
	r.report(func(p *progress) { p.started = true })
	for _, stage := range []string{inputStage, outputStage} {
		if err := deleteOtherBuilds(ctx, s.engine, s.view.Name, stage, id); err != nil {
			return err
		}
	}
	return s.run(ctx)
}

// awaitBuild returns the build that the output stage has for the session's definition.
func (s *session) awaitBuild(ctx context.Context) (string, error) {
	if s.output != nil {
		return s.output.build, nil
	}
	pauses := backoff.Backoff{Initial: 5 * time.Millisecond, Max: time.Second}
	for {
		id, err := s.runner.askBuild(ctx, s.view)
		if id != "" || err != nil {
			return id, err
		}
		if err := pauses.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// run works until ctx ends, an error occurs or the session is outdated.
func (s *session) run(ctx context.Context) error {
	lastCheck := time.Now()
	timer := time.AfterFunc(checkInterval, s.runner.wake)
	defer timer.Stop()
	for ctx.Err() == nil {
		busy, err := s.work(ctx)
		if err != nil {
			return err
		}
		s.runner.health.Healthy(wire.Live)
		if time.Since(lastCheck) >= checkInterval {
			if s.outdated(ctx) {
				return nil
			}
			if s.input != nil {
				s.input.batch.releaseIfIdle()
			}
			lastCheck = time.Now()
			timer.Reset(checkInterval)
		}
		if !busy {
			s.sleep(ctx)
		}
	}
	return nil
}

// work does one bounded step of each stage, and reports whether there is more to do besides following the log.
func (s *session) work(ctx context.Context) (busy bool, err error) {
	layoutChanged := false
	select {
	case <-s.layout:
		s.layout = s.engine.Storages.LayoutChanged()
		layoutChanged = true
	default:
	}
	if s.input != nil {
		if layoutChanged {
			s.input.checkOrigin()
		}
		if busy, err = s.input.work(ctx); err != nil {
			return false, err
		}
	}
	if s.output == nil {
		return busy, nil
	}
	maintaining, err := s.output.maintain(ctx, layoutChanged)
	return busy || maintaining, err
}

// outdated reports whether the session has to start again although its definition is the same. It has to if the input
// has other partitions, or if the output stage, on another partition, has begun a new build.
func (s *session) outdated(ctx context.Context) bool {
	if s.input != nil && s.output == nil {
		id, err := s.runner.askBuild(ctx, s.view)
		if err == nil && id != "" && id != s.input.state.Build.ID {
			return true
		}
	}
	return !slices.Equal(s.inputs, s.runner.partition.service.inputsOf(s.view))
}

// sleep waits for a commit that may concern the view, or until the runner is woken. It moves the checkpoint past the
// commits of other keys.
func (s *session) sleep(ctx context.Context) {
	s.runner.asleep.Store(true)
	defer s.runner.asleep.Store(false)
	if s.input == nil {
		select {
		case <-s.runner.alarm:
		case <-ctx.Done():
		}
		return
	}
	checkpoint := &s.input.state.Checkpoint
	*checkpoint, _ = s.engine.Feed.Sleep(ctx, *checkpoint, s.view.From.Prefix(), s.runner.alarm)
}
