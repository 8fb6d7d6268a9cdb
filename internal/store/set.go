// Package store runs the storages of one log. It knows each key's home, reads from it, and carries out changes to the
// configuration of the storages. The packages below it each do one part of that:
//
//   - layout computes which storage holds which keys, and the steps from one configuration to the next;
//   - worker keeps one storage following the log;
//   - backfill decides what a storage copies from the others, and what it drops;
//   - columns caches the fields that queries scan;
//   - history keeps the old versions of keys;
//   - read merges the rows of several storages;
//   - directory lists the storages that were added at run time on their volumes;
//   - middleware wraps the drivers.
//
// This package connects them. From the layout it builds a routing table, which readers use without a lock, and a
// desired state for each worker. It commits the next step of a transition when the workers report that they are ready.
//
// Locks are taken in the order Set.mu, worker.Env.Emptying, and then the lock of Feed.WithBase. Set.mu is held while
// an edit reads from storages and waits for the sequencer, and a worker takes it to record an adoption. So no
// command may be sent to a worker while Set.mu is held.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/internal/store/directory"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// startTimeout is how long a start waits for a storage in order to count the keys that it would lose.
const startTimeout = time.Minute

// Config declares one storage.
type Config = layout.Config

// Options are what a Set is made of.
type Options struct {
	// Storages are those of the file, in order of precedence. The last is the default, whose Keys are ignored.
	Storages []Config
	// Volumes has every volume that can hold a storage, except "none". SinkVolumes names the other volumes.
	Volumes     map[string]storage.Volume
	SinkVolumes []string
	// Abandon names the storages whose keys this configuration may leave behind.
	Abandon []string
	// Ancestors has the ids of the logs that this one was restored or copied from.
	Ancestors []uint64
	// Mount is the id of the data folder's present mount, which package owner explains. OnSnapshot is called when a
	// storage shows that the folder is a snapshot. Both are zero for a log that is not in a folder.
	Mount      int64
	OnSnapshot func()
	// Guarded reports whether the hub's callers need a token.
	Guarded func() bool
	// Tombstones is how long a tombstone is kept.
	Tombstones time.Duration
	// Timeout is how long a request waits for a storage that is behind.
	Timeout time.Duration
	// Columns is the hub's column cache. If it is nil, every scan reads the databases.
	Columns *columns.Cache

	Catalog   commitlog.Catalog
	Feed      *follow.Feed
	Sequencer *sequencer.Sequencer
	Clock     *change.Clock
	Logger    *slog.Logger
}

func (o *Options) hasVolume(name string) bool { return o.Volumes[name] != nil }

// checkVolume refuses the name of a volume that cannot hold a storage.
func (o *Options) checkVolume(name string) error {
	if name == config.None || o.hasVolume(name) {
		return nil
	}
	reason := "is not declared in the hub's file"
	if scheme, _, isURL := strings.Cut(name, ":"); isURL {
		// The rest of a URL may have a password in it.
		name = scheme + ":…"
		reason = `is a URL; declare it under "volumes" in the hub's file, and give its name`
	}
	if slices.Contains(o.SinkVolumes, name) {
		reason = "is for sinks only, and cannot hold a storage"
	}
	usable := append(slices.Sorted(maps.Keys(o.Volumes)), config.None)
	return wire.Errorf(wire.Invalid, "volume %.80q %s; a storage can go on %s",
		name, reason, strings.Join(usable, ", "))
}

// Set is the storages of one log.
type Set struct {
	Options
	env       *worker.Env
	directory *directory.Directory
	history   *history.Service
	current   atomic.Pointer[routingTable]
	// columns is nil if Options.Columns is.
	columns *columns.Partition

	// background ends when the Set is closed. It is the context of all that is running.
	background context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup

	// mu is held from reading the routing table to replacing it. It guards the fields below.
	mu    sync.Mutex
	saved layout.Saved
	// isNew is true while a hub that has no keys yet is starting.
	isNew bool
	// runs has the worker that was last started for each ID.
	runs map[layout.ID]workerRun
}

// Open starts the storages. It waits for their databases in three cases only: to learn whether a changed configuration
// would leave keys behind; briefly at the first start of a new or restored hub, to find storages that an earlier hub
// had added; and briefly when a history is turned on.
func Open(ctx context.Context, options Options) (_ *Set, err error) {
	for _, c := range options.Storages {
		if err := options.checkVolume(c.Volume); err != nil {
			return nil, fmt.Errorf("storage %q: %w", c.Name, err)
		}
	}
	set := &Set{Options: options, runs: map[layout.ID]workerRun{}}
	set.env = &worker.Env{
		Host:       host{set},
		Catalog:    options.Catalog,
		Feed:       options.Feed,
		Sequencer:  options.Sequencer,
		Clock:      options.Clock,
		Logger:     options.Logger,
		Ancestors:  options.Ancestors,
		Mount:      options.Mount,
		OnSnapshot: options.OnSnapshot,
		Guarded:    options.Guarded,
		Tombstones: options.Tombstones,
	}
	set.directory, err = directory.Open(directory.Options{
		LogEnd:  options.Feed.End().Version,
		Volumes: options.Volumes,
		Catalog: options.Catalog,
		Write:   set.writeCatalog,
		Clock:   options.Clock,
		LogID:   set.env.LogID(),
	})
	if err != nil {
		return nil, err
	}
	set.env.Directory = set.directory
	if err := set.openHistory(ctx); err != nil {
		return nil, errors.Join(err, set.directory.Close())
	}
	if options.Columns != nil {
		set.columns = options.Columns.Open(options.Feed)
	}
	set.background, set.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := set.start(ctx); err != nil {
		set.Close()
		return nil, err
	}
	set.running.Go(func() { set.commitSteps(set.background) })
	set.running.Go(func() { set.mergeAdoptions(set.background) })
	set.running.Go(func() { set.searchVolumes(set.background) })
	set.running.Go(func() { set.sweepDirectory(set.background) })
	set.history.WaitBegun(ctx)
	return set, nil
}

func (set *Set) start(ctx context.Context) (err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.saved, err = layout.Load(set.Catalog); err != nil {
		return err
	}
	set.isNew = !set.saved.Exists
	defer func() { set.isNew = false }()
	if set.saved.FromFirstRelease() {
		if err := set.recordFormerDestinations(ctx); err != nil {
			return err
		}
	}
	stored := set.initialState(ctx)
	overrides, removed := stored.Overrides.Reconcile(set.Storages, set.hasVolume)
	for _, c := range removed {
		set.Logger.Warn("a storage that was added at run time is removed, since its volume is no longer declared",
			"storage", c.Name, "volume", c.Volume)
	}
	wanted := overrides.Wanted(set.Storages)
	l := stored.Layout
	l.Retention = l.Retention.Under(set.Tombstones, set.Clock.Now())
	set.applyAbandon(&l, wanted)
	if risks := l.UnconsentedHistoryRisks(set.Storages, wanted); len(risks) > 0 {
		return withStartRemedy(risks[0].Refusal())
	}
	if l, err = l.Towards(wanted, set.hasVolume, set.Feed.End()); err != nil {
		return withStartRemedy(err)
	}
	// The reconciled overrides are saved only at the end, so that a start which is refused has forgotten nothing.
	if err := set.save(ctx, layout.State{Layout: l, Overrides: stored.Overrides}); err != nil {
		return err
	}
	state := layout.State{Layout: l, Overrides: overrides}
	set.publish(state, wanted)
	if losses := set.countRisks(ctx, &l, wanted, startTimeout); len(losses) > 0 {
		return withStartRemedy(losses[0].refusal())
	}
	return set.save(ctx, state)
}

// applyAbandon gives the layout the consents of Options.Abandon.
func (set *Set) applyAbandon(l *layout.Layout, wanted layout.Assignments) {
	for _, a := range l.Settled {
		switch {
		case !slices.Contains(set.Abandon, a.Name):
		case a.Keeps() && !set.hasVolume(a.Volume):
			l.GiveUp(a.ID())
		default:
			l.Abandon(a.ID(), wanted)
		}
	}
}

// withStartRemedy adds to a layout.LossError the way out for a hub that is starting.
func withStartRemedy(err error) error {
	loss, ok := errors.AsType[*layout.LossError](err)
	if !ok {
		return err
	}
	lost := "keys"
	if loss.History {
		lost = "versions"
	}
	return fmt.Errorf("%w. Undo the change or, to go on without those %s, start once with --abandon %s",
		err, lost, loss.Storage)
}

// Close stops the storages and closes their drivers. No read may be running.
func (set *Set) Close() {
	if set.columns != nil {
		set.columns.Close()
	}
	set.history.Close()
	set.stop()
	set.running.Wait()
	if err := set.directory.Close(); err != nil {
		set.Logger.Warn("closing the directory of added storages", "error", err)
	}
}

// TombstoneRetention returns for how long into the past every delete is still known.
func (set *Set) TombstoneRetention() time.Duration {
	return min(set.Tombstones, set.Clock.Now().Sub(set.table().state.Layout.Retention.Since))
}

// host implements worker.Host.
type host struct{ set *Set }

func (h host) Has(id layout.ID) bool             { return h.set.table().at(id) != nil }
func (h host) IsHome(id layout.ID) bool          { return h.set.table().isHome(id) }
func (h host) Forks() []layout.Fork              { return h.set.table().state.Layout.Forks }
func (h host) TombstoneRetention() time.Duration { return h.set.TombstoneRetention() }

func (h host) RecordAdoption(ctx context.Context, adoption layout.Adoption) error {
	return h.set.recordAdoption(ctx, adoption)
}
