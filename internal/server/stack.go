package server

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// stack is things that have started, and stop in the reverse order.
type stack struct {
	stops []func() error
	// failed gives the error of one that the others cannot go on without.
	failed chan error
}

func newStack() stack { return stack{failed: make(chan error, 1)} }

func (s *stack) onStop(stop func()) {
	s.stops = append(s.stops, func() error {
		stop()
		return nil
	})
}

// spawn runs a function until the stack is unwound.
func (s *stack) spawn(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	s.onStop(func() {
		cancel()
		running.Wait()
	})
}

func (s *stack) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

func (s *stack) unwind() (err error) {
	for _, stop := range slices.Backward(s.stops) {
		err = errors.Join(err, stop())
	}
	return err
}
