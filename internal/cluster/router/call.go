package router

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// HandoverTimeout is how long a call waits for a partition to get a new owner.
	HandoverTimeout = 20 * time.Second
	// handoverPoll is how often it tries meanwhile.
	handoverPoll = 50 * time.Millisecond
)

// Call is a function that runs on the node that owns a partition. It takes a Q and answers with an A.
//
// Both go to and from another node as JSON. When this node is the owner they are passed as they are, so their
// unexported fields survive only then.
type Call[Q, A any] struct {
	router *Router
	name   string
	run    func(context.Context, *engine.Partition, Q) (A, error)
}

// Once is implemented by each request that writes. Every other request is safe to repeat.
type Once interface {
	// Once reports whether the request must not be repeated after its answer was lost.
	Once() bool
}

// handler runs a call whose request and answer are JSON.
type handler func(ctx context.Context, p *engine.Partition, request []byte) (answer []byte, err error)

// Define makes a call. Every node must define the same calls before it serves the others.
func Define[Q, A any](r *Router, name string, run func(context.Context, *engine.Partition, Q) (A, error)) Call[Q, A] {
	r.handlers[name] = func(ctx context.Context, p *engine.Partition, body []byte) ([]byte, error) {
		var request Q
		if err := json.Unmarshal(body, &request, rawjson.Lenient); err != nil {
			return nil, err
		}
		answer, err := run(ctx, p, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(&answer, rawjson.Lenient)
	}
	return Call[Q, A]{r, name, run}
}

// Serve runs a call that another node has sent.
func (r *Router) Serve(ctx context.Context, partition int, name string, request []byte) ([]byte, error) {
	return r.serve(ctx, partition, name, r.handlers[name], request)
}

func (r *Router) serve(
	ctx context.Context, partition int, name string, handle handler, request []byte,
) ([]byte, error) {
	if handle == nil || partition < 0 || partition >= r.Partitions {
		return nil, wire.Errorf(wire.Unavailable,
			"the node that owns partition %d does not know the call %q; run one version of Freshet on all nodes",
			partition, name)
	}
	local := r.local[partition].Load()
	if local == nil {
		return nil, ErrNoOwner
	}
	return runWhileOwned(ctx, local, handle, request)
}

// runWhileOwned runs a call on a partition that this node may lose. The partition is not closed under the call, and
// losing it ends the call with ErrNoOwner or ErrLost.
func runWhileOwned[Q, A any](
	ctx context.Context, local *localPartition, run func(context.Context, *engine.Partition, Q) (A, error), request Q,
) (answer A, err error) {
	if !local.calls.TryRLock() {
		return answer, ErrNoOwner
	}
	defer local.calls.RUnlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := context.AfterFunc(local.owned, func() { cancel(ErrLost) })
	defer stop()

	answer, err = run(ctx, local.partition, request)
	appendFailed := wire.CodeOf(err) == wire.OutcomeUnknown && local.partition.Sequencer.Stopped()
	switch {
	case errors.Is(err, sequencer.ErrStopped):
		return answer, ErrNoOwner
	case appendFailed, err != nil && local.owned.Err() != nil:
		return answer, ErrLost
	}
	return answer, err
}

// Try runs the call once.
func (c Call[Q, A]) Try(ctx context.Context, partition int, request Q) (A, error) {
	local := c.router.local[partition].Load()
	switch {
	case local == nil:
		return c.send(ctx, partition, request)
	case c.router.Topology.Movable():
		return runWhileOwned(ctx, local, c.run, request)
	}
	return c.run(ctx, local.partition, request)
}

// send runs the call on another node.
func (c Call[Q, A]) send(ctx context.Context, partition int, request Q) (answer A, err error) {
	body, err := json.Marshal(&request, rawjson.Lenient)
	if err != nil {
		return answer, err
	}
	body, err = c.router.Topology.Call(ctx, partition, c.name, body)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(body, &answer, rawjson.Lenient)
	return answer, err
}

// On runs the call. If the partition changes its owner meanwhile, it repeats the call where that is safe.
func (c Call[Q, A]) On(ctx context.Context, partition int, request Q) (A, error) {
	answer, err := c.Try(ctx, partition, request)
	if !unanswered(err) {
		return answer, err
	}
	write, _ := any(request).(Once)
	err = repeatDuringHandover(ctx, partition, write, err, func() error {
		answer, err = c.Try(ctx, partition, request)
		return err
	})
	return answer, err
}

// repeatDuringHandover calls try until the partition's next owner answers it. An earlier attempt has gone unanswered
// with err. The request is write, or nil if it only reads.
func repeatDuringHandover(ctx context.Context, partition int, write Once, err error, try func() error) error {
	mayHaveWritten := false
	for deadline := time.Now().Add(HandoverTimeout); ; {
		mayHaveWritten = mayHaveWritten || write != nil && errors.Is(err, ErrLost)
		if mayHaveWritten && write.Once() || time.Now().After(deadline) || backoff.Sleep(ctx, handoverPoll) != nil {
			break
		}
		err = try()
		if !unanswered(err) {
			return err
		}
	}
	if mayHaveWritten {
		return wire.Errorf(wire.OutcomeUnknown, "the outcome is unknown: the node of partition %d went away "+
			"before it answered; repeat the write with the same commit id", partition)
	}
	return wire.Errorf(wire.Unavailable, "partition %d: %v; see: freshet status", partition, err)
}

func unanswered(err error) bool { return errors.Is(err, ErrLost) || errors.Is(err, ErrNoOwner) }

// Each runs the call on some partitions at the same time, and returns their answers in the same order.
func (c Call[Q, A]) Each(ctx context.Context, partitions []int, request Q) ([]A, error) {
	answers := make([]A, len(partitions))
	return answers, Parallel(partitions, func(i, partition int) (err error) {
		answers[i], err = c.On(ctx, partition, request)
		return err
	})
}

// Parallel does some work for all items at the same time. It waits for all of it, and returns the first error.
func Parallel[T any](items []T, work func(i int, item T) error) error {
	if len(items) == 1 {
		return work(0, items[0])
	}
	var group errgroup.Group
	for i, item := range items {
		group.Go(func() error { return work(i, item) })
	}
	return group.Wait()
}
