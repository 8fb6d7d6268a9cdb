package store

import (
	"context"

	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/storage"
)

// cachedStorage is a target as the column cache sees it. It implements columns.Storage.
type cachedStorage struct{ target *target }

// epoch tells apart all that decides which rows a target answers with, except for the log.
type epoch struct {
	table    *routingTable
	storage  *Storage
	byName   bool
	revision int
}

func (c cachedStorage) Answers(key string) bool { return c.target.Answers(key) }

func (c cachedStorage) State() columns.State { return c.stateOf(c.target.storage.worker.View()) }

func (c cachedStorage) stateOf(v *worker.View) columns.State {
	t := c.target
	set := t.storage.set
	state := columns.State{Applied: v.Applied, Purges: v.Purges, PurgedBefore: set.Clock.Now().Add(-set.Tombstones)}
	if v.Attached && v.Checkpoint.Phase == backfill.Complete && set.table() == t.table {
		state.Epoch = epoch{table: t.table, storage: t.storage, byName: t.byName, revision: v.Revision}
	}
	return state
}

func (c cachedStorage) Read(
	ctx context.Context, after uint64, read func(storage.Driver) (storage.Marks, error),
) (columns.State, error) {
	t := *c.target
	t.after = max(t.after, after)
	s := t.storage
	v, err := s.worker.Read(ctx, s.set.terms(t.table, t.ready), func(v *worker.View) (storage.Marks, error) {
		return read(v.Driver)
	})
	if err != nil {
		return columns.State{}, err
	}
	return c.stateOf(v), nil
}
