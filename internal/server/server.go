// Package server turns a configuration into a running hub, and owns the order in
// which its parts start and stop.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/adapter/pebbledb"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/rest"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Options are what a node is made of besides its configuration.
type Options struct {
	Adapters
	// AdminToken, if set, is the secret of an admin of every key.
	AdminToken string
	// Abandon is replica.Options.Abandon.
	Abandon []string
	// Adopt makes the failed storages of Dapr components part of this hub.
	Adopt  bool
	Logger *slog.Logger
	// FS and Now default to the real ones.
	FS  vfs.FS
	Now func() time.Time
}

// Node is a running hub.
type Node struct {
	// URL is where its API is, unless the configuration has no address for that.
	URL string
	// Dapr has the addresses of each app, in order.
	Dapr []DaprAddresses
	Hub  *hub.Hub

	config    *config.Config
	connector connector
	Options
	failed chan error
	disk   *pebbledb.Disk
	// stops holds, for each part that has started, what stops it. They run in reverse.
	stops []func() error
	once  sync.Once
}

// Start returns once the hub answers. It does not wait for outside databases.
func Start(ctx context.Context, c *config.Config, options Options) (*Node, error) {
	n := &Node{config: c, connector: connector{options.Adapters, c, options.Logger}, Options: options, failed: make(chan error, 1)}
	if n.FS == nil {
		n.FS = vfs.Default
	}
	if n.Now == nil {
		n.Now = time.Now
	}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Failed gives the error of a part that the hub cannot go on without.
func (n *Node) Failed() <-chan error { return n.failed }

// Close lets requests under way finish, for a while, and stops the hub.
func (n *Node) Close() (err error) {
	n.once.Do(func() {
		if n.disk != nil {
			defer time.AfterFunc(2*drainTime, n.disk.StopWaiting).Stop()
		}
		for _, stop := range slices.Backward(n.stops) {
			err = errors.Join(err, stop())
		}
	})
	return err
}

func (n *Node) onStop(stop func()) {
	n.stops = append(n.stops, func() error {
		stop()
		return nil
	})
}

// spawn runs a part until the node stops.
func (n *Node) spawn(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	n.onStop(func() {
		cancel()
		running.Wait()
	})
}

func (n *Node) fail(err error) {
	select {
	case n.failed <- err:
	default:
	}
}

func (n *Node) start(ctx context.Context) (err error) {
	declared, err := declaredStreams(ctx, n.config)
	if err != nil {
		return err
	}
	if n.disk, err = pebbledb.NewDisk(n.FS, n.config.Path(n.config.Data), n.Logger); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	log, err := pebbledb.OpenLog(n.disk)
	if err != nil {
		return err
	}
	n.stops = append(n.stops, log.Close)
	embedded, metrics := pebbledb.NewVolume(n.disk, "storages"), hub.NewMetrics(n.disk.Usage)
	volumes, err := n.connect(embedded)
	if err != nil {
		return err
	}
	w := n.startLog(log, metrics)
	tokens, err := hub.OpenTokens(w, n.AdminToken)
	if err != nil {
		return err
	}
	// A hub that cannot listen has then changed nothing.
	var listener net.Listener
	if n.config.Listen != "" {
		if listener, err = n.listen(ctx, n.config.Listen, tokens.Required(), needsTokens); err != nil {
			return err
		}
	}
	if err := errors.Join(embedded.ClearScratch(), n.startStorages(ctx, w, volumes)); err != nil {
		return err
	}
	w.Keeper.Holders = w.Storages.Holders
	streams, err := stream.Open(ctx, w, embedded.OpenScratch, declared)
	if err != nil {
		return err
	}
	n.onStop(streams.Close)
	n.Hub = hub.New(w, streams, tokens, metrics, time.Duration(n.config.QueryTimeout.Value))
	n.Hub.Backups = n.backups(w, log, embedded)
	if n.Hub.Wildcards, err = w.OpenWildcards(); err != nil {
		return err
	}
	n.onStop(n.Hub.Wildcards.Close)
	n.connector.link(n.Hub.Wildcards)
	if err := n.openPipes(ctx, w, streams, fmt.Sprintf("%016x", log.ID())); err != nil {
		return err
	}
	if err := n.Hub.Wildcards.Resume(); err != nil {
		return err
	}
	streams.Resume(ctx)
	n.spawn(w.Keeper.Run)
	n.spawn(w.Expire)
	n.spawn(w.Sweep)
	n.startPipes()
	if err = n.serveDapr(ctx, w, volumes); err == nil && listener != nil {
		n.URL, err = n.serveHTTP(listener, n.config.TLS.Cert != "", rest.NewHandler(n.Hub, n.Logger, time.Duration(n.config.ClientTimeout.Value)))
	}
	n.onStop(n.Hub.Drain)
	return err
}

func declaredStreams(ctx context.Context, c *config.Config) (map[string]wire.Stream, error) {
	declared := map[string]wire.Stream{}
	for _, s := range c.Streams {
		source, imports, err := schema.ReadFiles(c.Path(s.Schema))
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.Name, err)
		}
		declared[s.Name] = wire.Stream{Schema: source, Imports: imports, Message: s.Message, Key: s.Key, TTL: s.TTL.Value, Reading: s.Reading}
		if _, err := stream.Compile(ctx, s.Name, declared[s.Name]); err != nil {
			return nil, err
		}
	}
	return declared, nil
}

func (n *Node) connect(embedded storage.Volume) (map[string]storage.Volume, error) {
	volumes := map[string]storage.Volume{config.Embedded: embedded, config.Memory: pebbledb.NewMemory(n.Logger)}
	n.stops = append(n.stops, func() (err error) {
		for _, volume := range volumes {
			err = errors.Join(err, volume.Close())
		}
		return err
	})
	for name := range n.config.Volumes {
		if volume, err := n.connector.volume(name); err != nil {
			return nil, err
		} else if volume != nil {
			volumes[name] = volume
		}
	}
	return volumes, nil
}

// startLog returns a writer that lacks only its storages.
func (n *Node) startLog(log commitlog.Log, metrics *hub.Metrics) *writer.Writer {
	feed, clock := follow.NewFeed(log), change.NewClock(uint32(log.ID()>>32), n.Now)
	w := &writer.Writer{
		Sequencer: sequencer.New(log, feed, clock), Catalog: log, Clock: clock, Logger: n.Logger,
		Keeper: &follow.Keeper{
			Feed: feed, Budget: int64(n.config.LogBudget.Value), Keep: time.Duration(n.config.LogKeep.Value), Now: n.Now, Logger: n.Logger,
		},
	}
	w.Sequencer.Observe = metrics.Appended
	n.spawn(func(ctx context.Context) {
		if err := w.Sequencer.Run(ctx); err != nil {
			n.fail(err)
		}
	})
	return w
}
