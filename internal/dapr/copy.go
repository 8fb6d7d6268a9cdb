package dapr

import (
	"context"
	"fmt"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/daprstate"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/internal/writer"
)

// copies holds, by a store's keys, how far the copy of Dapr's own rows has come. It
// is written with the rows, so a copy resumes, and never runs again over newer state.
const copies = catalog.Table[copied](catalog.Copies)

type copied struct {
	Cursor string `json:"cursor,omitzero"`
	Done   bool   `json:"done,omitzero"`
}

// SkipCopy records that a store has had its copy, as one that is adopted has.
func (a *App) SkipCopy(ctx context.Context, w *writer.Writer, name string) error {
	return w.Sequencer.Write(ctx, nil, copies.Put(a.stores[name].folder, copied{Done: true}))
}

// Copied reports whether a store's copy is complete.
func (a *App) Copied(w *writer.Writer, name string) (bool, error) {
	state, err := copies.Get(w.Catalog, a.stores[name].folder, w.Clock.Now())
	return state != nil && state.Done, err
}

// Copy brings in the rows that Dapr wrote for a store, and returns how many it added.
func (a *App) Copy(ctx context.Context, w *writer.Writer, name string, from daprstate.Reader) (rows int, err error) {
	s := a.stores[name]
	state, err := copies.Get(w.Catalog, s.folder, w.Clock.Now())
	if state == nil {
		state = new(copied)
	}
	source := daprstate.Source{Table: s.Existing, Version: s.Version, Prefix: prefix(a.config, s.DaprStore)}
	for err == nil && !state.Done {
		var page []daprstate.Row
		var changes []change.Change
		if page, state.Cursor, err = from.ReadDapr(ctx, source, state.Cursor); err == nil {
			changes, err = s.changesOf(w, page)
		}
		if err != nil {
			break
		}
		state.Done, rows = state.Cursor == "", rows+len(changes)
		_, err = w.Load(ctx, &sequencer.Request{
			Commit: change.Commit{Source: a.caller.Name, Changes: changes}, Records: []commitlog.Record{copies.Put(s.folder, *state)},
		})
	}
	if err == nil {
		keys, _ := Keys(a.config, s.DaprStore) // NewApp has checked them
		err = w.Reach(ctx, keys, w.Keeper.Feed.End().Index)
	}
	return rows, err
}

func (s *store) changesOf(w *writer.Writer, page []daprstate.Row) (changes []change.Change, err error) {
	for _, row := range page {
		c := change.Change{Op: change.Put, Value: row.Value, Expires: row.Expires}
		if !c.Live(w.Clock.Now()) {
			continue
		}
		writer.Classify(&c)
		if c.Key, err = s.key(row.Key); err == nil {
			err = w.Storages.CheckValue(&c)
		}
		if err != nil {
			return nil, fmt.Errorf("the row of key %.100q cannot be copied: %w", row.Key, err)
		}
		changes = append(changes, c)
	}
	return changes, nil
}
