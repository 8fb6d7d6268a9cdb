package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/adapter/pebbledb"
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/directory"
	"github.com/freshet-hub/freshet/storage"
)

// clusterNode is the deployment of one node of a cluster, whose log is on a broker.
type clusterNode struct {
	cluster *cluster.Cluster
	// leave closes the cluster. Further calls return the result of the first.
	leave func() error
}

func (d *clusterNode) open(ctx context.Context, n *Node) error {
	connect := n.connector.logAdapter()
	if connect == nil {
		return errors.New("log: this build has no adapter for that kind of log")
	}
	mirror, err := pebbledb.OpenMirror(n.disk)
	if err != nil {
		return err
	}
	n.lifecycle.onClose(mirror.Close)
	c, err := cluster.Open(ctx, connect, n.connector.logSpec(mirror))
	if err != nil {
		return fmt.Errorf("log: %w", err)
	}
	d.cluster = c
	d.leave = sync.OnceValue(c.Close)
	n.lifecycle.onClose(d.leave) // This is for a node that never joins.
	for number := range c.Partitions() {
		n.logIDs = append(n.logIDs, c.LogID(number))
	}
	n.router = router.New(router.Options{
		Partitions: c.Partitions(),
		Topology:   clusterTopology{Cluster: c, node: n},
		Clock:      change.NewClock(rand.Uint32(), n.options.Now),
		Logger:     n.options.Logger,
	})
	return nil
}

func (d *clusterNode) join(ctx context.Context, n *Node) error {
	listener, address, err := listenForPeers(ctx, n.config)
	if err != nil {
		return err
	}
	stopServing := d.cluster.Serve(listener, n.options.Logger)
	n.lifecycle.onClose(stopServing)
	// Leaving is registered a second time, so that the node's partitions stop before the volumes close.
	n.lifecycle.onClose(d.leave)
	err = d.cluster.Join(ctx, n.router, cluster.Options{
		Member: cluster.Member{Address: address, Fingerprint: storagesFingerprint(n.config)},
		Spread: n.config.Spread,
		Run:    n.runPartition,
		Logger: n.options.Logger,
	})
	if err != nil {
		return err
	}
	// The node waits for each partition's owner, so that it can usually answer for every key once it listens. It
	// starts even if some partition has no owner yet.
	_ = router.Parallel(n.router.Placement().All(), func(_, number int) error {
		return d.cluster.SyncMirror(ctx, number)
	})
	n.options.Logger.Info("joined the cluster", "address", address, "partitions", d.cluster.Partitions())
	return d.cluster.ApplySpread(ctx)
}

func (*clusterNode) partitionLogger(logger *slog.Logger, number int) *slog.Logger {
	return logger.With("partition", number)
}

func (*clusterNode) partitionVolume(volume storage.Volume, number int) storage.Volume {
	return partitionedVolume{Volume: volume, number: number}
}

// restoredAt is always zero, because a cluster has no backups of its own.
func (*clusterNode) restoredAt(context.Context, *Node, *engine.Partition) (time.Time, error) {
	return time.Time{}, nil
}

func (*clusterNode) inspect(ctx context.Context, c *connector, read func([]commitlog.Log) error) error {
	connect := c.logAdapter()
	if connect == nil {
		return nil
	}
	// The mirror is kept in memory, so that a running node's data folder is left alone.
	disk, err := pebbledb.NewDisk(vfs.NewMem(), "check", slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	mirror, err := pebbledb.OpenMirror(disk)
	if err != nil {
		return err
	}
	defer mirror.Close()
	spec := c.logSpec(mirror)
	spec.Existing = true
	spec.OnCatalogChange = func(int, string) {}
	broker, err := connect(ctx, spec)
	if err != nil || broker == nil {
		return err
	}
	logs := make([]commitlog.Log, broker.Partitions())
	for number := range logs {
		logs[number] = broker.View(number)
	}
	err = read(logs)
	return errors.Join(err, broker.Close())
}

// listenForPeers binds the port for calls from other nodes, and returns the address that they should call. The port
// needs no token, because only a holder of the cluster's key gets past its TLS handshake.
func listenForPeers(ctx context.Context, c *config.Config) (_ net.Listener, address string, _ error) {
	apiHost, _, _ := net.SplitHostPort(c.Listen)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(c.Peers.Listen, net.JoinHostPort(apiHost, "0")))
	if err != nil {
		return nil, "", fmt.Errorf("peers: %w; choose another address", err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	switch {
	case c.Peers.Address != "":
		return listener, c.Peers.Address, nil
	case bound.IP.IsUnspecified():
		host, _ := os.Hostname()
		return listener, net.JoinHostPort(host, fmt.Sprint(bound.Port)), nil
	}
	return listener, bound.String(), nil
}

// storagesFingerprint returns a hash of the settings that decide each key's home. All nodes must have the same one.
func storagesFingerprint(c *config.Config) string {
	hash := xxhash.New()
	for _, s := range c.Storages {
		fmt.Fprintf(hash, "%q %q %q %q %q", s.Name, s.Keys.Value, s.Volume, s.StripPrefix, s.Indexes)
		if keep := s.History.Value; keep != 0 {
			fmt.Fprint(hash, keep)
		}
	}
	fmt.Fprint(hash, c.DefaultVolume)
	return fmt.Sprintf("%x", hash.Sum64())
}

// runPartition runs a partition that the cluster has assigned to this node, until ctx ends or the partition fails.
func (n *Node) runPartition(ctx context.Context, number int, log commitlog.Log) error {
	life := newLifecycle()
	_, err := n.startPartition(ctx, life, number, log, clockOf(log.ID(), n.options.Now))
	if err == nil {
		select {
		case err = <-life.failed:
		case <-ctx.Done():
		}
	}
	return errors.Join(err, life.stop())
}

// clusterTopology implements router.Topology. The cluster has every method but CheckValue, which needs the volumes.
type clusterTopology struct {
	*cluster.Cluster
	node *Node
}

// CheckValue refuses a value that is too large for any volume that would store it. It finds those volumes from the
// configuration, because the storages of the key's partition may be on another node.
func (t clusterTopology) CheckValue(c *change.Change) error {
	storages := t.node.config.Storages
	storesKey := func(s config.Storage) bool { return s.Keys.Value.Matches(c.Key) }
	// The size is checked before the key, because that is cheaper and almost always passes.
	for _, s := range storages {
		if err := t.checkSize(c, s.Volume); err != nil && storesKey(s) {
			return err
		}
	}
	if err := t.checkSize(c, t.node.config.DefaultVolume); err != nil && !slices.ContainsFunc(storages, storesKey) {
		return err
	}
	return nil
}

func (t clusterTopology) checkSize(c *change.Change, volumeName string) error {
	limit := 0
	if volume := t.node.volumes[volumeName]; volume != nil {
		limit = volume.Traits().ValueBytes
	}
	return store.CheckSize(c, volumeName, limit)
}

// partitionedVolume gives one partition storages of its own on a volume, by adding its number to their names. So only
// the partition's owner empties, backfills or indexes a storage, just as on a single hub.
type partitionedVolume struct {
	storage.Volume
	number int
}

// Open implements storage.Volume.
func (v partitionedVolume) Open(ctx context.Context, spec storage.Spec) (storage.Driver, error) {
	spec.Name = v.storedName(spec.Name)
	return v.Volume.Open(ctx, spec)
}

// Has implements storage.Finder. A cluster adds no storage at run time, so it never has a directory of such storages.
func (v partitionedVolume) Has(ctx context.Context, name string) (bool, error) {
	if name == directory.StorageName {
		return false, nil
	}
	return storage.MayHave(ctx, v.Volume, v.storedName(name))
}

func (v partitionedVolume) storedName(name string) string { return fmt.Sprint(name, "_p", v.number) }
