package server

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/adapter/pebbledb"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
)

// connectVolumes sets n.volumes to the built-in volumes and those of the configuration that can hold a storage.
func (n *Node) connectVolumes() error {
	n.volumes = map[string]storage.Volume{
		config.Embedded: n.embedded,
		config.Memory:   pebbledb.NewMemory(n.options.Logger),
	}
	n.lifecycle.onClose(func() (err error) {
		for _, volume := range n.volumes {
			err = errors.Join(err, volume.Close())
		}
		return err
	})
	for name := range n.config.Volumes {
		volume, err := n.connector.volume(name)
		if err != nil {
			return err
		}
		if volume != nil {
			n.volumes[name] = volume
		}
	}
	return nil
}

// openHub builds the parts that all of a node's partitions share, and sets n.Hub, n.streams and n.pipelines. It checks
// the streams, sources and sinks of the configuration file, but runs none of them.
func (n *Node) openHub(declared map[string]*stream.Stream, views declaredViews) error {
	id := hubID(n.logIDs[0])
	// A hub that was restored or copied is a fork of its parent. For any other hub both ids are empty.
	var forkID, parentID string
	if len(n.ancestors) > 0 {
		forkID = id
		parentID = hubID(n.ancestors[len(n.ancestors)-1])
	}
	tokens, err := hub.OpenTokens(n.router, n.options.AdminToken, forkID)
	if err != nil {
		return err
	}
	n.router.Secrets = n.config.Secrets.Get
	n.router.Spill = n.spill
	locks := new(stream.Locks)
	rejectedRecords := rejected.NewStore(n.router, n.router.Clock, locks)
	n.streams, err = stream.Open(n.router, locks, rejectedRecords)
	if err != nil {
		return err
	}
	n.viewRunner = viewrunner.New(n.router)
	n.views, err = view.Open(n.router, n.streams, n.viewRunner)
	if err != nil {
		return err
	}
	if err := n.views.CheckPlacement(views.file.Placement); err != nil {
		return err
	}
	n.views.Writers = views.file.Writers
	n.views.Abandon = n.options.AbandonViews
	uploads := upload.NewService(n.router, n.streams, rejectedRecords, n.embedded.OpenScratch)
	if err := n.streams.CheckDeclared(declared); err != nil {
		return err
	}
	n.Hub = hub.New(hub.Options{
		Router:       n.router,
		Streams:      n.streams,
		Views:        n.views,
		ViewRunner:   n.viewRunner,
		Uploads:      uploads,
		Rejected:     rejectedRecords,
		Tokens:       tokens,
		Metrics:      hub.NewMetrics(n.disk.Usage),
		QueryTimeout: time.Duration(n.config.QueryTimeout.Value),
		Resources:    n.resources,
	})
	n.Hub.ID = id
	n.Hub.Columns = n.Columns
	uploads.Destinations = func(list string, keys keyexpr.Expr) (string, error) {
		return n.Hub.Sinks.Load().Destinations(list, keys)
	}

	identity, err := hub.OpenIdentity(n.router, id, parentID)
	if err != nil {
		return err
	}
	n.pipelines = &pipelines{
		config:      n.config,
		connector:   n.connector,
		router:      n.router,
		hub:         n.Hub,
		streams:     n.streams,
		views:       n.views,
		uploads:     uploads,
		openScratch: n.embedded.OpenScratch,
		guard:       owner.NewGuard(identity, cmp.Or(n.options.Lease, owner.DefaultLease), n.mounts),
		logIDs:      n.logIDs,
	}
	if err := n.pipelines.connectSources(); err != nil {
		return err
	}
	n.views.CheckLoops = n.pipelines.checkLoopsWith
	return n.pipelines.loadSinks(views.withStreams(declared))
}

// hubID returns the name by which outside resources know the hub, or the partition, that has a log.
func hubID(logID uint64) string { return fmt.Sprintf("%016x", logID) }
