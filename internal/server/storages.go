package server

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

func (n *Node) startStorages(ctx context.Context, w *writer.Writer, volumes map[string]storage.Volume) (err error) {
	var storages []replica.Config
	for _, s := range n.config.Storages {
		storages = append(storages, replica.Config{Name: s.Name, Storage: s.Definition()})
	}
	forSinks := slices.DeleteFunc(slices.Collect(maps.Keys(n.config.Volumes)), func(name string) bool { return volumes[name] != nil })
	w.Storages, err = replica.Open(ctx, replica.Options{
		Storages: append(storages, replica.Config{Name: config.DefaultStorage, Storage: wire.Storage{Volume: n.config.DefaultVolume}}),
		Volumes:  volumes, SinkVolumes: forSinks, Abandon: n.Abandon,
		Tombstones: time.Duration(n.config.Tombstones.Value), Patience: time.Duration(n.config.StorageTimeout.Value),
		Catalog: w.Catalog, Feed: w.Keeper.Feed, Sequencer: w.Sequencer, Clock: w.Clock, Logger: n.Logger,
	})
	if err != nil {
		return err
	}
	n.onStop(w.Storages.Close)
	return nil
}
