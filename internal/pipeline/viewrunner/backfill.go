package viewrunner

// A backfill reads the input's stored rows between batches of the log, and sets each key's contribution as a put
// would. It leaves out the rows that the log has yet to bring. If keys had contributed before it began, it then audits
// them: it retracts those that no longer have a value. Its pages are of different moments, so it is complete only when
// the log has been read as far as the last of them.

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/watch"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/query"
)

const backfillPageRows = 4000

// backfillPhase is a part of a backfill. The numbers are stored.
type backfillPhase int

const (
	readingRows backfillPhase = iota
	auditing
	finishing
)

// backfill is the progress of a backfill. The JSON names are stored.
type backfill struct {
	Phase backfillPhase `json:"phase"`
	// After is an index up to which the log has to be read before the phase goes on.
	After uint64 `json:"after"`
	// Audit says whether the backfill has the phase auditing.
	Audit bool `json:"audit,omitzero"`
	// Token is that of the next page of rows, and Cursor that of the audit's scan.
	Token  string `json:"token,omitzero"`
	Cursor uint64 `json:"cursor,omitzero"`
	Rows   int64  `json:"rows,omitzero"`
}

// startBackfill starts from the first row. The log is read to its present end first, because its changes may be older
// than the rows of a storage that was adopted, or may be of rows that a storage in memory has lost.
func (in *input) startBackfill() {
	in.state.Backfill = &backfill{After: in.engine.Feed.End().Index, Audit: in.state.Sequence > 0}
	in.unsent = true
}

// backfillSome adds at least one page to the batch, unless more of the log has to be read first. The batch ends with
// its phase, so that the next phase finds all contributions in the catalog.
func (in *input) backfillSome(ctx context.Context) error {
	b := in.state.Backfill
	if in.state.Checkpoint.Index < b.After {
		return nil
	}
	if b.Phase == finishing {
		in.state.Backfill = nil
		in.unsent = true
		return nil
	}
	addPage := in.addStoredRows
	if b.Phase == auditing {
		addPage = in.addVanishedRows
	}
	for pages := 1; ; pages++ {
		last, err := addPage(ctx, b)
		if err != nil {
			return err
		}
		if last {
			break
		}
		if pages*backfillPageRows >= in.batchRows || !in.hasRoom(backfillPageRows) {
			return nil
		}
	}
	b.Phase++
	if !b.Audit {
		b.Phase = finishing
	}
	b.After = in.engine.Feed.End().Index
	return nil
}

// addStoredRows adds the next page of the input's rows to the batch.
func (in *input) addStoredRows(ctx context.Context, b *backfill) (last bool, err error) {
	snapshot := watch.Snapshot{
		Feed: in.engine.Feed,
		At:   in.state.Checkpoint,
		Query: func(ctx context.Context, q query.Query) (*store.Result, error) {
			return in.engine.Storages.Query(ctx, &q, store.Reader{})
		},
	}
	rows, token, err := snapshot.Page(ctx, query.Query{Keys: in.view.From, Token: b.Token, Limit: backfillPageRows})
	if err != nil {
		return false, err
	}
	if ctx.Err() != nil {
		return false, context.Cause(ctx) // As in readLog, the rows may be of a new schema.
	}
	for i := range rows {
		in.batch.add(&rows[i])
	}
	b.Token = token
	b.Rows += int64(len(rows))
	return token == "", nil
}

// addVanishedRows looks at the next contributing keys, and adds a delete for each that has no value.
func (in *input) addVanishedRows(ctx context.Context, b *backfill) (last bool, err error) {
	entries, cursor, err := in.contributions.Scan(b.Cursor)
	if err != nil {
		return false, err
	}
	var keys []string
	for _, e := range entries {
		if key := string(e.Key); in.engine.Storages.Home(key).Keeps() {
			keys = append(keys, key)
		}
	}
	rows, err := in.engine.Storages.GetAll(ctx, keys, in.state.Checkpoint.Index)
	if err != nil {
		return false, err
	}
	now := change.VersionAt(in.engine.Clock.Now())
	for i, key := range keys {
		if rows[i].Op != change.Put {
			in.batch.add(&change.Change{Op: change.Delete, Key: key, Version: now})
		}
	}
	b.Cursor = cursor
	return cursor == 0, nil
}
