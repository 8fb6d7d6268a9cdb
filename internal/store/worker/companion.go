package worker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/storage"
)

const (
	companionFormat = 1
	// These prefixes start the names of the companions. No user's storage starts with "_".
	destinationsPrefix = "_to_"
	cursorsPrefix      = "_at_"
	// maxNameBytes is the limit of storage.Spec.Name.
	maxNameBytes = 40
	// companionCheckpoint is a companion's storage.Mark. A companion follows no log, so that never changes.
	companionCheckpoint = storage.Mark("destinations")
)

// companion is a second storage on a storage's volume, for what a later hub needs to know of the first and a
// checkpoint has no room for. It is an ordinary storage, so it needs nothing of a driver. Its first row creates it.
// There are two kinds, which destinations.go and cursors.go describe.
type companion struct {
	volume storage.Volume
	name   string
	// driver is nil until the companion is first used, and again after close.
	driver storage.Driver
}

// CompanionName returns the name of a storage's companion. A digest stands for a name that would be too long.
func CompanionName(prefix, storageName string) string {
	if len(prefix+storageName) > maxNameBytes {
		return prefix + layout.Digest("%s", storageName)
	}
	return prefix + storageName
}

// addressedValue is the value of a companion's row, as JSON.
type addressedValue struct {
	Format int `json:"format"`
	// Key and Version are those of the put or the delete.
	Key     string         `json:"key"`
	Version change.Version `json:"version"`
	// To is the wire.AttributeTo of its commit.
	To string `json:"to"`
}

// rowKey identifies the value as sequencer.DestinationName does, but is short enough for a key whatever the put's is.
func (v *addressedValue) rowKey() string {
	digest := sha256.Sum256([]byte(v.Key))
	return fmt.Sprintf("%016x-%x", v.Version.Time, digest[:12])
}

func (c *companion) open(ctx context.Context) error {
	if c.driver != nil {
		return nil
	}
	driver, err := c.volume.Open(ctx, storage.Spec{Name: c.name})
	if err == nil {
		c.driver = driver
	}
	return err
}

// openExisting opens the companion and returns true, unless nothing was ever stored in it.
func (c *companion) openExisting(ctx context.Context) (bool, error) {
	if c.driver == nil {
		if exists, err := storage.MayHave(ctx, c.volume, c.name); !exists || err != nil {
			return false, err
		}
	}
	if err := c.open(ctx); err != nil {
		return false, err
	}
	marks, err := c.driver.Marks(ctx)
	if err != nil || marks.Of(0) == "" {
		return false, errors.Join(err, c.close())
	}
	return true, nil
}

func (c *companion) close() error {
	if c.driver == nil {
		return nil
	}
	driver := c.driver
	c.driver = nil
	return driver.Close()
}

func rowsOf(values []addressedValue) ([]*change.Change, error) {
	rows := make([]*change.Change, len(values))
	for i, value := range values {
		value.Format = companionFormat
		text, err := json.Marshal(&value)
		if err != nil {
			return nil, err
		}
		rows[i] = &change.Change{Op: change.Put, Key: value.rowKey(), Value: text, Version: value.Version}
	}
	return rows, nil
}

// get returns a row, or the zero Change.
func (c *companion) get(ctx context.Context, key string) (change.Change, error) {
	if exists, err := c.openExisting(ctx); !exists {
		return change.Change{}, err
	}
	rows, _, err := c.driver.Get(ctx, []string{key})
	if err != nil {
		return change.Change{}, err
	}
	return rows[0], nil
}

// put stores some rows, so that a crash of the database cannot lose them and keep a later write.
func (c *companion) put(ctx context.Context, rows []*change.Change) error {
	if err := c.open(ctx); err != nil {
		return err
	}
	marks, err := c.driver.Marks(ctx)
	if err != nil {
		return err
	}
	if marks.Of(0) == "" {
		// Reset creates whatever the driver needs in the database.
		if err := c.driver.Reset(ctx); err != nil {
			return err
		}
	}
	batch := storage.Batch{From: marks.Of(0), To: companionCheckpoint, Changes: storage.Newest(rows)}
	if err := c.driver.Apply(ctx, batch); err != nil {
		return err
	}
	return c.barrier(ctx, c.driver)
}

// barrier ensures that a crash of the database cannot lose a driver's batches so far and yet keep a later write. The
// driver is the companion's or its storage's, and the companion must be open.
//
// A storage.SlowSyncer is too slow to wait for. The only one, Redis, needs no sync for this, because its snapshot or
// journal has all the writes of a server in their order.
func (c *companion) barrier(ctx context.Context, driver storage.Driver) error {
	if _, slow := c.driver.(storage.SlowSyncer); slow {
		return nil
	}
	return driver.Sync(ctx)
}

// page returns the values from a row key on, and the row key to go on from, which is "" at the end.
func (c *companion) page(ctx context.Context, from string) (values []addressedValue, next string, err error) {
	if exists, err := c.openExisting(ctx); !exists {
		return nil, "", err
	}
	page, err := read.NextPage(ctx, c.driver, from, "", read.AllKeys)
	if err != nil {
		return nil, "", err
	}
	rows := slices.DeleteFunc(page.Rows, func(row *change.Change) bool { return row.Key == stampKey })
	values = make([]addressedValue, len(rows))
	for i, row := range rows {
		if json.Unmarshal(row.Value, &values[i]) != nil || values[i].Format != companionFormat {
			return nil, "", fmt.Errorf("row %q of storage %s, which says what sinks may have a value, "+
				"is damaged or needs a newer Freshet", row.Key, c.name)
		}
	}
	return values, page.Next, nil
}

// drop removes some values that page has returned.
func (c *companion) drop(ctx context.Context, values []addressedValue) error {
	batch := storage.Batch{From: companionCheckpoint, To: companionCheckpoint}
	for i := range values {
		batch.Drop = append(batch.Drop, values[i].rowKey())
	}
	return c.driver.Apply(ctx, batch)
}

// remove empties the companion, and takes it off a volume that can do so.
func (c *companion) remove(ctx context.Context) error {
	if exists, err := c.openExisting(ctx); !exists {
		return err
	}
	if err := c.driver.Reset(ctx); err != nil {
		return err
	}
	if err := c.driver.Sync(ctx); err != nil {
		return err
	}
	if err := c.close(); err != nil {
		return err
	}
	if volume, ok := c.volume.(remover); ok {
		return volume.Remove(c.name)
	}
	return nil
}

// companionRow returns a row of a companion or the zero Change. It raises the clock above the row's version, which may
// be from a hub whose clock was ahead, because a driver would ignore a write with an older one.
func (w *Worker) companionRow(ctx context.Context, c *companion, key string) (change.Change, error) {
	row, err := c.get(ctx, key)
	w.env.Clock.Observe(row.Version)
	return row, err
}

// companionHas reports whether a row of a companion has at least some version. It reads nothing for the zero version.
func (w *Worker) companionHas(ctx context.Context, c *companion, key string, version change.Version) (bool, error) {
	if version.IsZero() {
		return true, nil
	}
	row, err := w.companionRow(ctx, c, key)
	return !version.After(row.Version), err
}
