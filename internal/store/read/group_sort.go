package read

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
)

// maxShards bounds the shards of a groupSort, since each more makes the runs of all shorter.
const maxShards = 4

// groupSort is the external sort of the entries that an aggregate's tables spill. The groups are divided among shards,
// because one sorted sequence could be merged and finished on only one core.
type groupSort struct {
	plan   *aggregate.Plan
	shards []*spill.Sorter
}

func newGroupSort(plan *aggregate.Plan, space *spill.Space, memory, workers int) *groupSort {
	shards := min(workers, maxShards)
	if plan.HasOneGroup() {
		shards = 1
	}
	return &groupSort{plan: plan, shards: space.NewSorters(shards, memory/shards, workers)}
}

// sinks returns the sinks of a worker's table.
func (s *groupSort) sinks(worker int) (sinks []aggregate.Sink) {
	for _, shard := range s.shards {
		add := func(key, value []byte) error { return shard.Add(worker, key, value) }
		sinks = append(sinks, aggregate.SinkFunc(add))
	}
	return sinks
}

// finish makes the rows of each shard on a goroutine of its own, in the order of their groups.
func (s *groupSort) finish(ctx context.Context, emit EmitGroup) error {
	running, ctx := errgroup.WithContext(ctx)
	for worker, shard := range s.shards {
		running.Go(func() error {
			entries, err := shard.Sort(ctx)
			if err != nil {
				return err
			}
			own := func(group []byte, values []expr.Value) error { return emit(worker, group, values) }
			err = drain(entries, s.plan.NewFinisher(own))
			if errors.Is(err, ErrEnoughGroups) {
				return nil
			}
			return err
		})
	}
	return running.Wait()
}

// combine passes the entries of all shards to a sink, in key order and with each key once.
func (s *groupSort) combine(ctx context.Context, sink aggregate.Sink) error {
	var sources []spill.Source
	for _, shard := range s.shards {
		entries, err := shard.Sort(ctx)
		if err != nil {
			return err
		}
		sources = append(sources, entries)
	}
	return drain(spill.Merge(ctx, sources...), s.plan.NewCombiner(sink))
}

// closingSink holds back its last entries until it is closed.
type closingSink interface {
	aggregate.Sink
	Close() error
}

func drain(entries *spill.Iterator, sink closingSink) error {
	for entries.Next() {
		if err := sink.Add(entries.Key(), entries.Value()); err != nil {
			return err
		}
	}
	if err := entries.Err(); err != nil {
		return err
	}
	return sink.Close()
}

func (s *groupSort) close() (err error) {
	for _, shard := range s.shards {
		err = errors.Join(err, shard.Close())
	}
	return err
}
