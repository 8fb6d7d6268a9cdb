package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// checkReadBytes bounds the log entries that CheckLayout reads at once.
const checkReadBytes = 1 << 20

// Objection is a reason not to start a hub with a configuration.
type Objection struct {
	// Storage is the name of the storage that it concerns, if it concerns one.
	Storage string
	Err     error
}

// CheckLayout returns why Open would refuse a configuration, and which storages it would not find in their databases.
// It changes nothing, so the hub may be running. It reads the rows of a storage only if keys could go from there to
// the volume "memory" or "none". Of the options it needs Storages, Volumes, Catalog and Feed.
func CheckLayout(ctx context.Context, options Options) (objections []Objection) {
	saved, err := layout.Load(options.Catalog)
	if err != nil {
		return []Objection{{Err: err}}
	}
	if !saved.Exists {
		return nil
	}
	overrides, _ := saved.State.Overrides.Reconcile(options.Storages, options.hasVolume)
	wanted := overrides.Wanted(options.Storages)
	l, objections, err := options.towardsDespiteLosses(saved.State.Layout, wanted)
	if err != nil {
		return append(objections, Objection{Err: err})
	}
	for _, risk := range saved.State.Layout.UnconsentedHistoryRisks(options.Storages, wanted) {
		objections = append(objections, Objection{Storage: risk.From.Name, Err: withStartRemedy(risk.Refusal())})
	}
	for _, risk := range l.Risks(wanted) {
		if !options.hasVolume(risk.From.Volume) {
			continue
		}
		loss, err := options.countOffline(ctx, risk.From, risk.To.Scope, risk.Loses)
		loss.Uncounted = err != nil
		if loss.Keys > 0 || loss.Uncounted {
			refusal := errors.Join(withStartRemedy(risk.Refusal(loss)), err)
			objections = append(objections, Objection{Storage: risk.From.Name, Err: refusal})
		}
	}
	for _, a := range l.Keepers() {
		claimed, err := worker.Claimed(options.Catalog, options.logID(), a.ID())
		// The first release recorded no claims.
		if err == nil && a.External() && options.hasVolume(a.Volume) && (claimed || saved.FromFirstRelease()) {
			err = options.checkPresent(ctx, &a)
		}
		if err != nil {
			objections = append(objections, Objection{Storage: a.Name, Err: err})
		}
	}
	return objections
}

func (o *Options) logID() uint64 { return o.Feed.Position(o.Feed.End()).Log }

// towardsDespiteLosses is layout.Layout.Towards, but goes on as if each storage that has lost its volume were given up.
func (o *Options) towardsDespiteLosses(
	l layout.Layout, wanted layout.Assignments,
) (_ layout.Layout, objections []Objection, _ error) {
	for {
		next, err := l.Towards(wanted, o.hasVolume, o.Feed.End())
		loss, isLoss := errors.AsType[*layout.LossError](err)
		if !isLoss {
			return next, objections, err
		}
		objections = append(objections, Objection{Storage: loss.Storage, Err: withStartRemedy(err)})
		for _, a := range l.Settled {
			if a.Name == loss.Storage && !o.hasVolume(a.Volume) {
				l.GiveUp(a.ID())
			}
		}
	}
}

// checkPresent returns an error if the hub has stored keys in a storage, and its volume now leads to a database that
// is empty or is another hub's. The check of the volume itself reports a database that does not answer.
func (o *Options) checkPresent(ctx context.Context, a *layout.Assignment) error {
	var checkpoint storage.Mark
	answered := o.withDriver(ctx, a, func(_ storage.Driver, stored storage.Mark) error {
		checkpoint = stored
		return nil
	}) == nil
	if !answered {
		return nil
	}
	if checkpoint != "" {
		position, err := worker.PositionOf(checkpoint)
		if err == nil && position.Log != o.logID() {
			err = fmt.Errorf("%s belongs to another hub, so this hub would not find its keys there; "+
				`check the URL of volume %q, or start this hub and run "freshet takeover" if it replaces that one`,
				a.Site, a.Volume)
		}
		return err
	}
	if a.Origin == nil || *a.Origin < o.Feed.Base().Index {
		return fmt.Errorf("%s is not in its database, and the log no longer has all of its changes; check the URL of "+
			"volume %q, or restore the database. Otherwise the storage is failed, unless another has all its keys",
			a.Site, a.Volume)
	}
	keys, err := o.countOffline(ctx, a, a.Scope, a.Scope.Contains)
	if err != nil || keys.Keys == 0 {
		return err
	}
	return fmt.Errorf("%s is not in its database, although the hub has stored %s there; check the URL of volume %q. "+
		"If the database is meant to be new, start the hub, which backfills it from the log", a.Site, keys, a.Volume)
}

// withDriver calls use with a storage's driver and checkpoint. Both are zero if the volume lacks the storage.
func (o *Options) withDriver(
	ctx context.Context, a *layout.Assignment, use func(storage.Driver, storage.Mark) error,
) (err error) {
	volume := o.Volumes[a.Volume]
	exists, err := storage.MayHave(ctx, volume, a.Name)
	if err != nil {
		return err
	}
	if !exists {
		return use(nil, "")
	}
	driver, err := volume.Open(ctx, storage.Spec{Name: a.Name})
	if err != nil {
		return err
	}
	driver = worker.Wrap(driver, a.Site, volume.Traits())
	defer func() { err = errors.Join(err, driver.Close()) }()
	marks, err := driver.Marks(ctx)
	if err != nil {
		return err
	}
	return use(driver, marks.Of(0))
}

// countOffline counts the wanted keys of a storage within a scope, without a worker.
func (o *Options) countOffline(
	ctx context.Context, a *layout.Assignment, within layout.Scope, wanted func(key string) bool,
) (loss wire.Loss, err error) {
	err = o.withDriver(ctx, a, func(driver storage.Driver, checkpoint storage.Mark) error {
		applied, err := o.appliedIndex(a, checkpoint)
		if err != nil {
			return err
		}
		// The storage may be behind the log, so the log's later changes take the place of its rows.
		later, err := o.changesAfter(ctx, applied, wanted)
		if err != nil {
			return err
		}
		now := time.Now()
		if checkpoint != "" {
			unchanged := func(key string) bool { return later[key] == nil && wanted(key) }
			if loss, _, err = read.CountLoss(ctx, driver, within.Outer(), now, unchanged); err != nil {
				return err
			}
		}
		addLiveKeys(&loss, later, now)
		return nil
	})
	return loss, err
}

func addLiveKeys(loss *wire.Loss, changes map[string]*change.Change, now time.Time) {
	for key, c := range changes {
		if !c.Live(now) {
			continue
		}
		loss.Keys++
		if loss.Example == "" || key < loss.Example {
			loss.Example = key
		}
	}
}

// appliedIndex returns the index after which the log has changes that a storage with a checkpoint lacks.
func (o *Options) appliedIndex(a *layout.Assignment, checkpoint storage.Mark) (uint64, error) {
	if checkpoint == "" {
		if a.Origin == nil {
			return 0, errors.New("its database is empty")
		}
		return *a.Origin, nil
	}
	position, err := worker.PositionOf(checkpoint)
	if err == nil && position.Log != o.logID() {
		err = errors.New("it belongs to another hub's log")
	}
	return position.Index, err
}

// changesAfter returns the newest change of each wanted key among the log's entries after an index, without its value.
func (o *Options) changesAfter(
	ctx context.Context, index uint64, wanted func(key string) bool,
) (map[string]*change.Change, error) {
	newest := map[string]*change.Change{}
	for index < o.Feed.End().Index {
		entries, err := o.Feed.Read(ctx, index, checkReadBytes)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			for _, c := range entry.Commit.Changes {
				if known := newest[c.Key]; wanted(c.Key) && (known == nil || c.Version.After(known.Version)) {
					newest[strings.Clone(c.Key)] = &change.Change{Op: c.Op, Version: c.Version, Expires: c.Expires}
				}
			}
			index = entry.Index
		}
	}
	return newest, nil
}
