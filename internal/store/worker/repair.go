package worker

import (
	"bytes"
	"context"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// MergeRows stores rows that did not come from the log. Each replaces only an older row of its key. The rows are
// not durable until the next Sync. If stale is closed, nothing is stored.
func (w *Worker) MergeRows(ctx context.Context, stale <-chan struct{}, rows []*change.Change) error {
	if len(rows) == 0 {
		return nil
	}
	return w.doAttached(ctx, func(ctx context.Context) error {
		if closed(stale) {
			return ErrStale
		}
		// The rows may be ahead of the storage's position, so it answers no read until it has caught up.
		w.next.floor = w.env.Feed.End().Index
		w.publish()
		c := w.next.Checkpoint
		c.Copied += len(rows)
		err := w.write(ctx, storage.Batch{Changes: rows}, c)
		w.publish()
		return err
	})
}

// Sync makes all that the storage has stored durable.
func (w *Worker) Sync(ctx context.Context) error {
	return w.doAttached(ctx, func(ctx context.Context) error { return w.writeDurably(ctx, w.next.Checkpoint) })
}

// Reference is what another storage had for some keys.
type Reference struct {
	// Keys are sorted. Rows has a row for each, which is the zero Change if the key had none.
	Keys []string
	Rows []change.Change
	// Since is an index that the other storage had applied before it was read.
	Since uint64
}

// Repair makes the storage's rows of some keys agree with a reference, and returns how many differed. The reference
// was read while writes went on, so the worker first brings it up to its own position by replaying the log over it.
// Terms.Ready must therefore accept only a view that no row of the reference is ahead of.
func (w *Worker) Repair(ctx context.Context, terms Terms, reference Reference) (int, error) {
	if _, err := w.Wait(ctx, terms); err != nil {
		return 0, err
	}
	var repaired int
	err := w.do(ctx, func(ctx context.Context) (err error) {
		if closed(terms.Stale) || !terms.Ready(&w.next) {
			return ErrStale
		}
		if err := w.replayOver(ctx, reference); err != nil {
			return err
		}
		repaired, err = w.overwrite(ctx, reference)
		return err
	})
	if err != nil {
		return 0, err
	}
	return repaired, nil
}

// replayOver brings the rows of a reference up to the storage's position.
func (w *Worker) replayOver(ctx context.Context, reference Reference) error {
	applied := w.next.Applied.Index
	for since := reference.Since; since < applied; {
		entries, err := w.env.Feed.Read(ctx, since, batchBytes)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.Index > applied {
				break
			}
			for _, c := range entry.Commit.Changes {
				i, found := slices.BinarySearch(reference.Keys, c.Key)
				if found && c.Version.After(reference.Rows[i].Version) {
					reference.Rows[i] = c
				}
			}
			since = entry.Index
		}
	}
	return nil
}

// overwrite makes the storage's rows those of a reference, and counts the ones that were not.
func (w *Worker) overwrite(ctx context.Context, reference Reference) (differed int, err error) {
	stored, _, err := w.driver.Get(ctx, reference.Keys)
	if err != nil {
		return 0, err
	}
	var drops, puts storage.Batch
	for i, key := range reference.Keys {
		right := &reference.Rows[i]
		if sameRow(&stored[i], right) {
			continue
		}
		differed++
		// A driver keeps the newest version, so a wrong row that is no older has to be dropped first.
		if stored[i].Key != "" && !right.Version.After(stored[i].Version) {
			drops.Drop = append(drops.Drop, key)
		}
		if right.Key != "" {
			puts.Changes = append(puts.Changes, right)
		}
	}
	if differed == 0 {
		return 0, nil
	}
	// Some rows may have changed even if a write fails.
	defer w.publish()
	for _, batch := range []storage.Batch{drops, puts} {
		if err := w.write(ctx, batch, w.next.Checkpoint); err != nil {
			return 0, err
		}
	}
	return differed, w.writeDurably(ctx, w.next.Checkpoint)
}

func sameRow(a, b *change.Change) bool {
	return a.Op == b.Op && a.Version == b.Version && a.Expires == b.Expires && a.ContentType == b.ContentType &&
		bytes.Equal(a.Value, b.Value)
}
