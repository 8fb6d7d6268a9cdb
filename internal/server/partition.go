package server

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/storage"
)

// clockOf returns the clock that issues the versions of a log. The clock's node id comes from the log's id, so it is
// the same whichever node runs the log.
func clockOf(logID uint64, now func() time.Time) *change.Clock {
	return change.NewClock(uint32(logID>>32), now)
}

// startPartition starts the engine, the sinks and the sources of one partition. They stop with life.
func (n *Node) startPartition(
	ctx context.Context, life *lifecycle, number int, log commitlog.Log, clock *change.Clock,
) (*engine.Partition, error) {
	partition, err := engine.Open(ctx, engine.Options{
		Number:    number,
		Log:       log,
		Clock:     clock,
		Logger:    n.deployment.partitionLogger(n.options.Logger, number),
		LogBudget: int64(n.config.LogBudget.Value),
		LogKeep:   time.Duration(n.config.LogKeep.Value),
		Resources: n.resources,
		Storages:  n.storageOptions(number),
		OnAppend:  n.Hub.Metrics.ObserveAppend,
		Reserved:  n.views.Reserved,
		OnFailure: life.fail,
	})
	if err != nil {
		return nil, err
	}
	life.onStop(partition.Close)
	restoredAt, err := n.deployment.restoredAt(ctx, n, partition)
	if err != nil {
		return nil, err
	}
	local, err := n.pipelines.attach(ctx, partition, restoredAt)
	if err != nil {
		return nil, err
	}
	views := n.viewRunner.Attach(partition)
	life.onStop(views.Close)
	followers := func() []follow.Follower { return append(local.Sinks.Followers(), views.Followers()...) }
	if err := partition.Start(followers); err != nil {
		return nil, err
	}
	// The sources are registered last, so they stop first, and the sinks can deliver all that the sources have logged.
	life.onStop(local.Sinks.Close)
	release := n.Hub.Own(local)
	life.onStop(release)
	life.spawnAfter(n.streamsDeclared, func(context.Context) { local.Sinks.Start() })
	if number == 0 {
		life.spawnAfter(n.streamsDeclared, n.streams.Rewrite)
		life.spawnAfter(n.streamsDeclared, n.views.CleanUp)
	}
	for _, source := range local.Sources {
		name, _ := source.Named()
		run := func(ctx context.Context) { local.Removals.Supervise(ctx, name, source.Run) }
		life.spawnAfter(n.streamsDeclared, run)
	}
	life.spawnAfter(n.streamsDeclared, func(ctx context.Context) { local.Removals.Run(ctx, number) })
	return partition, nil
}

// storageOptions returns the options of one partition's storages.
func (n *Node) storageOptions(number int) store.Options {
	var sinkVolumes []string
	for name := range n.config.Volumes {
		if n.volumes[name] == nil {
			sinkVolumes = append(sinkVolumes, name)
		}
	}
	return store.Options{
		Storages:    declaredStorages(n.config),
		Volumes:     partitionVolumes(n.deployment, n.volumes, number),
		SinkVolumes: sinkVolumes,
		Abandon:     n.options.Abandon,
		Ancestors:   n.ancestors,
		Mount:       n.mounts.Present(),
		OnSnapshot:  n.mounts.OnSnapshot,
		Guarded:     n.Hub.Tokens.Required,
		Tombstones:  time.Duration(n.config.Tombstones.Value),
		Timeout:     time.Duration(n.config.StorageTimeout.Value),
		Columns:     n.Columns,
	}
}

// partitionVolumes returns the volumes as one partition uses them.
func partitionVolumes(d deployment, volumes map[string]storage.Volume, number int) map[string]storage.Volume {
	own := make(map[string]storage.Volume, len(volumes))
	for name, volume := range volumes {
		own[name] = d.partitionVolume(volume, number)
	}
	return own
}
