// Package server turns a configuration into a running hub, which it calls a Node, and owns the order in which the
// hub's parts start and stop.
//
// A node starts in this order:
//
//  1. It opens the data folder and the log.
//  2. It connects the volumes, and builds the hub: tokens, streams, uploads, and the definitions of sources and sinks.
//  3. It binds the API's port. No partition runs yet, so a hub that cannot listen has logged nothing.
//  4. It starts its partitions. A single hub has one, and a cluster's node runs those that the cluster assigns to it.
//  5. It declares the streams and views of the configuration file. Sources and sinks begin to run only after that.
//  6. It serves Dapr's API, and then its own.
//
// Each step registers how it is undone, and a node stops by undoing the steps in reverse, whether it is closed or its
// start has failed. It ends the watches, lets running requests finish, stops the sources, then the sinks, then the rest
// of each partition, and finally closes the volumes and the log.
//
// A single hub and a cluster's node start differently only through the interface in deployment.go, which single.go and
// cluster.go implement. hub.go, pipelines.go and partition.go build the parts, and connector.go finds the adapter for
// each URL. listen.go, tls.go and dapr.go serve the APIs. The files check*.go test a configuration without starting a
// hub, and backup.go restores a data folder.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/adapter/pebbledb"
	"github.com/freshet-hub/freshet/internal/api/console"
	"github.com/freshet-hub/freshet/internal/api/rest"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/storage"
)

// These folders are inside the data folder.
const (
	// embeddedFolder has the embedded volume's storages.
	embeddedFolder = "storages"
	// spillFolder has the temporary files of queries.
	spillFolder = "spill"
	// columnsFolder has what the column cache has evicted.
	columnsFolder = "columns"
)

// Options are what a node needs besides its configuration file.
type Options struct {
	Adapters Adapters
	// AdminToken, if set, is the secret of a token that is an admin of every key.
	AdminToken string
	// Abandon names the storages whose keys this configuration is allowed to leave behind.
	Abandon []string
	// AbandonViews names the declared views that may give up what their keys hold.
	AbandonViews []string
	// Copy says that the data folder is a copy which the hub cannot tell from the original, such as a disk snapshot.
	Copy bool
	// Mount, if set, replaces the system's name for its boot and for the data folder's device.
	Mount string
	// Lease is how long the hub keeps using a source or a sink's target after it last confirmed that it is the owner.
	// It defaults to owner.DefaultLease.
	Lease time.Duration
	// Adopt makes the hub adopt the storage of a Dapr component even if that belongs to another hub.
	Adopt  bool
	Logger *slog.Logger
	// FS and Now default to the real file system and the real clock.
	FS  vfs.FS
	Now func() time.Time
}

// Node is a running hub, or one running member of a cluster.
type Node struct {
	// URL is the address of the API. It is empty if the configuration gives no address to listen on.
	URL string
	// Dapr has the addresses of each Dapr app, in the order of the configuration.
	Dapr []DaprAddresses
	Hub  *hub.Hub
	// Columns is the column cache, which tests clear or evict.
	Columns *columns.Cache

	config     *config.Config
	options    Options
	resources  storage.Resources
	deployment deployment
	connector  *connector
	lifecycle  *lifecycle
	closeOnce  sync.Once

	disk     *pebbledb.Disk
	embedded *pebbledb.Volume
	spill    *spill.Space
	// volumes has the volumes that can hold a storage, by name.
	volumes map[string]storage.Volume

	// The deployment sets these fields.
	router *router.Router
	// logIDs has the id of each partition's log.
	logIDs []uint64
	// ancestors has the ids of the logs that this hub was restored or copied from, with its parent last.
	ancestors []uint64
	mounts    owner.Mounts
	// onlyPartition is nil in a cluster. It is needed only by "freshet dapr", which is always a single hub.
	onlyPartition *engine.Partition

	streams    *stream.Registry
	views      *view.Registry
	viewRunner *viewrunner.Service
	pipelines  *pipelines
	// streamsDeclared is closed once the hub's streams and views agree with the configuration file.
	streamsDeclared chan struct{}
}

// Start starts a node, and returns once it answers requests. It does not wait for outside databases.
func Start(ctx context.Context, c *config.Config, options Options) (*Node, error) {
	if options.FS == nil {
		options.FS = vfs.Default
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	n := &Node{
		config:          c,
		options:         options,
		resources:       Resources(c),
		deployment:      deploymentOf(c),
		connector:       &connector{adapters: options.Adapters, config: c, logger: options.Logger},
		lifecycle:       newLifecycle(),
		streamsDeclared: make(chan struct{}),
	}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Failed receives the error of a part that the hub cannot run without. The caller should then close the node.
func (n *Node) Failed() <-chan error { return n.lifecycle.failed }

// Close stops the node, after giving running requests drainTimeout to finish. Further calls do nothing.
func (n *Node) Close() (err error) {
	n.closeOnce.Do(func() {
		if n.disk != nil {
			// A write that waits for room on a full disk must not keep the node from stopping.
			giveUp := time.AfterFunc(2*drainTimeout, n.disk.StopWaiting)
			defer giveUp.Stop()
		}
		err = n.lifecycle.stop()
	})
	return err
}

// start follows the order that the package comment gives.
func (n *Node) start(ctx context.Context) error {
	declared := compileStreams(ctx, n.config)
	views, err := compileViews(n.config, declared)
	if err != nil {
		return err
	}
	if err := n.openDataFolder(); err != nil {
		return err
	}
	if err := n.deployment.open(ctx, n); err != nil {
		return err
	}
	if err := n.connectVolumes(); err != nil {
		return err
	}
	if err := n.openHub(declared, views); err != nil {
		return err
	}
	listener, err := n.listenForAPI(ctx)
	if err != nil {
		return err
	}
	if err := n.embedded.ClearScratch(); err != nil {
		return err
	}
	if err := n.spill.Clear(); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	if err := n.Columns.RemoveFiles(); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	if err := n.deployment.join(ctx, n); err != nil {
		return err
	}
	if err := n.streams.Declare(ctx, declared); err != nil {
		return err
	}
	retryViews, err := n.views.Declare(ctx, views.views)
	if err != nil {
		return err
	}
	if err := n.pipelines.checkLoops(); err != nil {
		return err
	}
	close(n.streamsDeclared)
	n.lifecycle.spawnAfter(n.streamsDeclared, retryViews)
	err = n.serve(ctx, listener)
	// Watches never end by themselves, so they are ended before the servers wait for their requests.
	n.lifecycle.onStop(n.Hub.Drain)
	return err
}

func (n *Node) openDataFolder() error {
	disk, err := pebbledb.NewDisk(n.options.FS, n.config.Path(n.config.Data), n.options.Logger)
	if err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	disk.Resources = n.resources
	n.disk = disk
	n.embedded = pebbledb.NewVolume(disk, embeddedFolder)
	n.spill = spill.NewSpace(spill.Options{
		FS:    n.options.FS,
		Dir:   n.options.FS.PathJoin(n.config.Path(n.config.Data), spillFolder),
		Limit: int64(n.config.SpillLimit.Value),
		Spare: disk.Spare,
	})
	n.Columns = n.newColumnCache()
	return nil
}

// listenForAPI binds the port of the hub's own API. It returns nil if the configuration has no address for that.
func (n *Node) listenForAPI(ctx context.Context) (net.Listener, error) {
	if n.config.Listen == "" {
		return nil, nil
	}
	return n.listen(ctx, n.config.Listen, n.Hub.Tokens.Required(), needsTokens)
}

// serve serves each Dapr app, and then the hub's own API and its console if there is a listener for them.
func (n *Node) serve(ctx context.Context, listener net.Listener) (err error) {
	if err := n.serveDapr(ctx); err != nil {
		return err
	}
	if listener == nil {
		return nil
	}
	api := rest.NewHandler(n.Hub, n.options.Logger, n.clientTimeout())
	n.URL, err = n.serveHTTP(listener, n.hasTLS(), console.Before(api))
	return err
}
