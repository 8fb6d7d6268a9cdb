package history_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/storage"
)

var errCrashed = errors.New("the database crashed")

// volume is a database without transactions. A crash takes each companion back to any moment since its last sync,
// which may be in the middle of a batch. It counts the rows that are read from companions.
type volume struct {
	*enginetest.Volume
	random *rand.Rand

	mu         sync.Mutex
	companions map[string]*companion
	// fuse is the number of batches until the next crash, or zero.
	fuse        int
	rowsRead    int
	historyDown bool
	// forgetful makes the database lose its next batch with rows.
	forgetful bool
}

func newVolume(seed uint64) *volume {
	return &volume{
		Volume:     enginetest.NewVolume(),
		random:     rand.New(rand.NewPCG(seed, 1)),
		companions: map[string]*companion{},
	}
}

func (v *volume) Open(ctx context.Context, spec storage.Spec) (storage.Driver, error) {
	driver, err := v.Volume.Open(ctx, spec)
	if !strings.HasPrefix(spec.Name, "_history_") {
		return driver, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.companions[spec.Name] == nil {
		v.companions[spec.Name] = &companion{Driver: driver, volume: v}
	}
	return v.companions[spec.Name], err
}

func (v *volume) locked(work func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	work()
}

// crashAfter makes the database crash during one of the next batches.
func (v *volume) crashAfter(batches int) { v.locked(func() { v.fuse = batches }) }

// loseNextRows makes the database acknowledge its next batch with rows and then lose it, as a failover can.
func (v *volume) loseNextRows() { v.locked(func() { v.forgetful = true }) }

// setHistoryDown makes every batch and sync of a companion fail, or work again.
func (v *volume) setHistoryDown(down bool) { v.locked(func() { v.historyDown = down }) }

// takeRowsRead returns how many rows were read since the last call.
func (v *volume) takeRowsRead() (rows int) {
	v.locked(func() {
		rows = v.rowsRead
		v.rowsRead = 0
	})
	return rows
}

// backUp returns a function that takes a storage's companion back to its present state.
func (v *volume) backUp(name string) (restore func()) {
	var journal []storage.Batch
	v.locked(func() { journal = slices.Clone(v.companions["_history_"+name].journal) })
	return func() { v.locked(func() { v.companions["_history_"+name].replay(journal) }) }
}

// empty takes away the rows and the checkpoint of a storage's companion.
func (v *volume) empty(name string) { v.locked(func() { v.companions["_history_"+name].replay(nil) }) }

// rows returns the key and the value of each row of a storage's companion.
func (v *volume) rows(name string) (rows []string) {
	v.locked(func() {
		_, _ = v.companions["_history_"+name].Driver.Scan(context.Background(), storage.Plan{},
			func(row *change.Change) bool {
				rows = append(rows, row.Key+" "+string(row.Value))
				return true
			})
	})
	return rows
}

type companion struct {
	storage.Driver
	volume *volume
	// journal has the batches since the last reset, of which the first synced are durable.
	journal []storage.Batch
	synced  int
}

func (c *companion) replay(journal []storage.Batch) {
	_ = c.Driver.Reset(context.Background())
	for _, batch := range journal {
		_ = c.Driver.Apply(context.Background(), batch)
	}
	c.journal = slices.Clip(journal)
	c.synced = len(journal)
}

func (c *companion) crash() {
	random := c.volume.random
	kept := len(c.journal) - 1
	if random.IntN(2) == 0 {
		kept = c.synced + random.IntN(len(c.journal)-c.synced)
	}
	torn := c.journal[kept]
	torn.To = torn.From
	lost := func(*change.Change) bool { return random.IntN(2) == 0 }
	torn.Changes = slices.DeleteFunc(slices.Clone(torn.Changes), lost)
	torn.Drop = slices.DeleteFunc(slices.Clone(torn.Drop), func(string) bool { return random.IntN(2) == 0 })
	c.replay(append(slices.Clone(c.journal[:kept]), torn))
}

func (c *companion) Apply(ctx context.Context, batch storage.Batch) error {
	v := c.volume
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, row := range batch.Changes {
		if len(row.Key) > 512 || strings.ToValidUTF8(row.Key, "") != row.Key || slices.Contains(batch.Drop, row.Key) {
			panic("the row key breaks the contract of a driver: " + row.Key)
		}
	}
	if len(batch.To) > 4096 {
		panic("the mark is too long")
	}
	if v.historyDown {
		return enginetest.ErrDown
	}
	if v.forgetful && len(batch.Changes)+len(batch.Drop) > 0 {
		v.forgetful = false
		return nil
	}
	if err := c.Driver.Apply(ctx, batch); err != nil {
		return err
	}
	c.journal = append(c.journal, batch)
	v.fuse--
	if v.fuse == 0 {
		c.crash()
		return errCrashed
	}
	return nil
}

func (c *companion) Sync(ctx context.Context) (err error) {
	c.volume.locked(func() {
		err = enginetest.ErrDown
		if !c.volume.historyDown {
			c.synced = len(c.journal)
			err = c.Driver.Sync(ctx)
		}
	})
	return err
}

func (c *companion) Reset(context.Context) error {
	c.volume.locked(func() { c.replay(nil) })
	return nil
}

func (c *companion) Get(ctx context.Context, keys []string) (rows []change.Change, marks storage.Marks, err error) {
	c.volume.locked(func() {
		c.volume.rowsRead += len(keys)
		rows, marks, err = c.Driver.Get(ctx, keys)
	})
	return rows, marks, err
}

func (c *companion) Scan(
	ctx context.Context, plan storage.Plan, yield func(*change.Change) bool,
) (report storage.Report, err error) {
	c.volume.locked(func() {
		report, err = c.Driver.Scan(ctx, plan, yield)
		c.volume.rowsRead += report.Fetched
	})
	return report, err
}
