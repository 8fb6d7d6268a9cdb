package columns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// maxWaits is how many builds a scan waits for before it leaves the rows to the driver. A table that is found
	// outdated does not count, since it is retired, and costs the scan little.
	maxWaits = 2
	// A table is built afresh if the log that it has yet to read has more than half the bytes of its rows, and at least
	// minRebuildBytes. A logged row costs about twice as much to apply as a stored one does to build.
	rebuildFraction = 2
	minRebuildBytes = 1 << 20
)

// Storage is the origin of a table's rows. A table keeps the value that its first scan gave, and uses it from any
// goroutine.
type Storage interface {
	// Answers reports whether the storage answers for a key. The answer does not change within an epoch.
	Answers(key string) bool
	// State returns the present state, without waiting.
	State() State
	// Read waits until the storage has applied the log up to an index, calls read, and verifies the checkpoints that
	// this returns. It returns the state from before the call.
	Read(ctx context.Context, after uint64, read func(storage.Driver) (storage.Marks, error)) (State, error)
}

// State is what a storage holds at one moment.
type State struct {
	// Epoch is a comparable value that no other storage has. It changes whenever the rows that the storage answers for
	// may have changed otherwise than through the log. It is nil while that goes on, as in a backfill.
	Epoch any
	// Applied is how far the storage has followed the log.
	Applied change.Point
	// Purges changes both before and after the storage purges tombstones, all of which are older than PurgedBefore.
	Purges       int
	PurgedBefore time.Time
}

// verify returns the state of a storage that has applied the log up to an index, and whose database still has that.
func verify(ctx context.Context, s Storage, after uint64) (State, error) {
	return s.Read(ctx, after, func(driver storage.Driver) (storage.Marks, error) { return driver.Marks(ctx) })
}

// Source returns the cached rows of a storage. Its scans may yield rows that fail the request's filter.
func (p *Partition) Source(s Storage) *Source { return &Source{partition: p, storage: s} }

// Source is the cached rows of one storage.
type Source struct {
	partition *Partition
	storage   Storage
}

// Has reports whether a table of exactly some keys exists or is being built. It may lack any field. A table with more
// keys does not count, since the driver is faster for a few rows of it.
func (s *Source) Has(keys keyexpr.Expr) bool {
	epoch := s.storage.State().Epoch
	cache := s.partition.cache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	same := func(t *table) bool { return t.sameRows(epoch, keys) }
	return cache.forced.Load() || slices.ContainsFunc(cache.tables, same)
}

// Prepare starts to build the table for a request, unless there is one. It does not wait.
func (s *Source) Prepare(request batch.Request) {
	d := s.demandOf(&request)
	d.epoch = s.storage.State().Epoch
	if d.epoch == nil {
		return
	}
	// The request stays among those that wait for the build, so no other scan can cancel it.
	if t, _, err := s.partition.cache.acquire(d); err == nil {
		t.release()
	}
}

func (s *Source) demandOf(request *batch.Request) *demand {
	return &demand{
		partition: s.partition,
		storage:   s.storage,
		keys:      request.Keys,
		fields:    fieldsOf(request.Inputs),
		now:       s.partition.cache.pool.clock.Add(1),
	}
}

// Scan implements batch.Source.
func (s *Source) Scan(ctx context.Context, request batch.Request, visit batch.Visit) (wire.Scan, error) {
	d := s.demandOf(&request)
	for d.waits < maxWaits {
		description, err := s.attempt(ctx, d, &request, visit)
		if errors.Is(err, batch.ErrDeclined) {
			break
		}
		if !errors.Is(err, errOutdated) {
			return description, err
		}
	}
	s.partition.cache.declines.Add(1)
	return wire.Scan{}, batch.ErrDeclined
}

func fieldsOf(inputs []expr.Input) (fields []field) {
	for _, input := range inputs {
		if f, ok := fieldOf(&input); ok && !slices.ContainsFunc(fields, f.equal) {
			fields = append(fields, f)
		}
	}
	return fields
}

// attempt scans one table. It returns errOutdated, before any visit, if another table has to be tried.
func (s *Source) attempt(
	ctx context.Context, d *demand, request *batch.Request, visit batch.Visit,
) (description wire.Scan, err error) {
	cache := s.partition.cache
	state, err := verify(ctx, s.storage, request.After)
	if err != nil {
		return description, err
	}
	if state.Epoch == nil {
		return description, batch.ErrDeclined
	}
	d.epoch = state.Epoch
	t, built, err := cache.acquire(d)
	if err != nil {
		return description, err
	}
	defer t.release()
	rows, err := t.snapshotFor(ctx, state, built)
	switch {
	case ctx.Err() != nil:
		return description, context.Cause(ctx)
	case errors.Is(err, errDamaged), errors.Is(err, errRetired), errors.Is(err, errNoRoom), errors.Is(err, errOutdated):
		d.outdated = t
		return description, errOutdated
	case err != nil:
		return description, err
	}

	description.Native = "fill the column cache, and scan it"
	if built {
		cache.hits.Add(1)
		description.Native = "scan the column cache"
	}
	err = newScan(t, rows, request, d.now).run(ctx, visit)
	if errors.Is(err, errDamaged) {
		t.retire(err)
		cache.logger.Warn("a table of the column cache is built afresh", "keys", t.keys, "error", err)
		return description, fmt.Errorf("%w: %w", batch.ErrRestart, err)
	}
	return description, err
}

// snapshotFor returns a snapshot with every commit up to state.Applied. It first waits for a table that is not built.
func (t *table) snapshotFor(ctx context.Context, state State, built bool) (*snapshot, error) {
	if !built {
		err := t.partition.cache.await(ctx, t)
		if errors.Is(err, errOutdated) {
			// What has overtaken this build, such as a load that has the log trimmed, may overtake the next one too.
			return nil, batch.ErrDeclined
		}
		if err != nil {
			return nil, err
		}
	}
	s := t.current.Load()
	if state.Applied.Offset-s.point.Offset > max(minRebuildBytes, s.baseBytes/rebuildFraction) {
		t.retire(errOutdated)
		return nil, errOutdated
	}
	return t.catchUp(ctx, state)
}
