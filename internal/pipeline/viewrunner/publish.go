package viewrunner

// A publication makes a view's stored rows equal to its groups. It first writes each row that differs, and then deletes
// the keys that have no row. Deltas are applied between its steps, and write their own rows as usual.

import (
	"bytes"
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/keyexpr"
)

// publication is the progress of a publication. The JSON names are stored.
type publication struct {
	// Cursor is that of a scan of the groups, until Sweep is set.
	Cursor uint64 `json:"cursor,omitzero"`
	Sweep  *sweep `json:"sweep,omitzero"`
}

// sweep says how far a walk over all the keys of View.owned has come.
type sweep struct {
	Expression int    `json:"expression"`
	From       string `json:"from"`
}

func (s *sweep) done(v *View) bool { return s.Expression >= len(v.owned()) }

// next returns the next keys that have a value as of an index of the log, or later.
func (s *sweep) next(ctx context.Context, p *engine.Partition, v *View, after uint64) (keys []string, err error) {
	if s.done(v) {
		return nil, nil
	}
	from := s.From
	s.From = ""
	seen := 0
	err = p.Storages.Walk(ctx, "", v.owned()[s.Expression], from, "", after, func(row *change.Change) bool {
		if row.Op == change.Put {
			keys = append(keys, row.Key)
		}
		seen++
		if seen == engine.BulkChanges {
			s.From = keyexpr.Successor(row.Key)
		}
		return s.From == ""
	})
	if s.From == "" {
		s.Expression++
	}
	return keys, err
}

// publishSome does one step of the publication.
func (o *output) publishSome(ctx context.Context) error {
	if o.state.Publication.Sweep != nil {
		deletes, err := o.staleRows(ctx)
		if err != nil {
			return err
		}
		return o.commit(ctx, deletes, nil)
	}
	entries, cursor, err := o.groups.Scan(o.state.Publication.Cursor)
	if err != nil {
		return err
	}
	o.state.Publication.Cursor = cursor
	if cursor == 0 {
		o.state.Publication.Sweep = new(sweep)
	}
	rows, outdated, err := o.rowsOf(entries)
	if err != nil {
		return err
	}
	puts, err := o.differingRows(ctx, rows)
	if err != nil {
		return err
	}
	// The sweep and later deltas go by the entries, so those have to say which rows are shown from now on.
	keyOf := func(i int) []byte { return outdated[i] }
	_, records, err := o.editEntries(len(outdated), keyOf, func([]int) []groupRecord { return nil })
	if err != nil {
		return err
	}
	return o.commit(ctx, puts, records)
}

// rowsOf computes the rows of some entries. It also returns the keys whose entries no longer describe their rows, as
// when a new home takes a value that was too large for the former one.
func (o *output) rowsOf(entries []packed.Entry) (rows []change.Change, outdated [][]byte, err error) {
	for _, e := range entries {
		result, err := o.editor.edit(e.Key, e.Value, nil)
		if err != nil {
			return nil, nil, err
		}
		if result.row.Op == change.Put {
			rows = append(rows, changeTo(e.Key, result.row))
		}
		old := groupEntry(e.Value)
		if result.entry.rowHash() != old.rowHash() || result.entry.failed() != old.failed() {
			outdated = append(outdated, e.Key)
		}
	}
	return rows, outdated, nil
}

// differingRows returns those of some rows that are not stored as they should be.
func (o *output) differingRows(ctx context.Context, rows []change.Change) (changes []change.Change, err error) {
	keys := make([]string, len(rows))
	for i := range rows {
		keys[i] = rows[i].Key
	}
	stored, err := o.engine.Storages.GetAll(ctx, keys, o.written)
	if err != nil {
		return nil, err
	}
	for i, row := range rows {
		same := bytes.Equal(stored[i].Value, row.Value) && stored[i].ContentType == row.ContentType
		if !same || stored[i].Op != change.Put || stored[i].Expires != 0 {
			changes = append(changes, row)
		}
	}
	return changes, nil
}

// staleRows returns the deletes for the next stored keys that no group gives.
func (o *output) staleRows(ctx context.Context) (changes []change.Change, err error) {
	walk := o.state.Publication.Sweep
	keys, err := walk.next(ctx, o.engine, o.view, o.written)
	if err != nil {
		return nil, err
	}
	if walk.done(o.view) {
		o.state.Publication = nil
	}
	keyOf := func(i int) []byte { return []byte(keys[i]) }
	_, err = o.groups.Update(len(keys), keyOf, func(key, stored []byte, _ []int) ([]byte, error) {
		if groupEntry(stored).rowHash() == 0 {
			changes = append(changes, change.Change{Op: change.Delete, Key: string(key)})
		}
		return stored, nil
	})
	return changes, err
}
