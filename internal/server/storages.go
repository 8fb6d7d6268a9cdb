package server

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

func (n *Node) startStorages(ctx context.Context, w *writer.Writer, volumes map[string]storage.Volume) (err error) {
	var storages []replica.Config
	for _, s := range n.config.Storages {
		declared := replica.Config{Name: s.Name, Keys: s.Keys.Value, Volume: s.Volume, StripPrefix: s.StripPrefix}
		for _, index := range s.Indexes {
			declared.Indexes = append(declared.Indexes, query.Index(index))
		}
		storages = append(storages, declared)
	}
	w.Storages, err = replica.Open(ctx, replica.Options{
		Storages: append(storages, replica.Config{Name: config.DefaultStorage, Volume: n.config.DefaultVolume}),
		Volumes:  volumes, Abandon: n.Abandon,
		Tombstones: time.Duration(n.config.Tombstones.Value), Patience: time.Duration(n.config.StorageTimeout.Value),
		Catalog: w.Catalog, Feed: w.Keeper.Feed, Sequencer: w.Sequencer, Clock: w.Clock, Logger: n.Logger,
	})
	if err != nil {
		return err
	}
	n.onStop(w.Storages.Close)
	return nil
}
