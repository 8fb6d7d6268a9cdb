package history

// A resync brings a history back in step with its storage when the log cannot, as after a takeover. The stored versions
// stay. The time from the last change that the history is sure of to the end of the resync becomes a gap.
//
// The history may lack changes, or have some that the storage never got. A resync does not compare the two. It gives
// every key its value anew, with silent records, while the recorder follows the log again:
//
//  1. Each key of the history gets a delete just before the checkpoint's Floor.
//  2. Each row of the storage gets a put at the Floor.
//
// Nothing that comes through the log is earlier than the Floor. So it supersedes the delete, and its version decides
// between it and the put. A step that is repeated changes no answer.

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/storage"
)

// resync is the progress of a resync.
type resync struct {
	// From is the start of the gap.
	From Instant `json:"from"`
	// After is the point after which the recorder has followed the log.
	After change.Point `json:"after"`
	// Copying says that the deletes are written, and Part is the index of the part whose rows are being copied.
	Copying bool `json:"copying,omitzero"`
	Part    int  `json:"part,omitzero"`
	// Cursor is where the next page starts.
	Cursor string `json:"cursor,omitzero"`
}

// beginResync returns the checkpoint to go on with for a history that is sure of the changes up to a version, and sets
// the applied point.
func (r *recorder) beginResync(ctx context.Context, c checkpoint, sure change.Version) (checkpoint, error) {
	from := Instant(sure.Time) + 1
	if c.Resync != nil {
		from = min(from, c.Resync.From)
	}
	// The deletes and the puts get two instants that follow every stored record.
	r.options.Clock.Observe(c.Position.Version)
	r.options.Clock.Reserve(1)
	c.Floor = Instant(r.options.Clock.Reserve(1).Time)
	// A read ends at the last entry that was applied, so the log needs an entry that follows the Floor.
	if err := r.record(ctx, r.next.durable); err != nil {
		return c, err
	}
	r.next.applied = r.options.Feed.End()
	c.LastChange = r.options.Feed.Position(r.next.applied)
	c.Resync = &resync{From: from, After: r.next.applied}
	if c.Backfill != nil {
		c.Backfill = nil
		c.Pruning = true
	}
	r.options.Logger.Warn("a history may lack changes; it keeps its versions, and has a gap",
		"storage", r.id.Name, "from", from.Wall())
	return c, nil
}

func (r *recorder) resyncStep(ctx context.Context) (due <-chan struct{}, err error) {
	c := r.next.checkpoint
	job := *c.Resync
	switch {
	case !job.Copying:
		return follow.Ready, r.deleteKeys(ctx, job)
	case job.Part < len(c.Parts):
		return r.putRows(ctx, job)
	}
	c.Resync = nil
	return follow.Ready, r.writeDurably(ctx, c.withGaps(gap{From: job.From, To: r.now()}))
}

// deleteKeys does step 1 for the keys on one page of the companion.
func (r *recorder) deleteKeys(ctx context.Context, job resync) error {
	page := span{from: max(keyRows, job.Cursor), to: keyRowsEnd, rows: pageRows}
	records, rest, err := r.ownReader().records(ctx, page)
	if err != nil {
		return err
	}
	var rows []*change.Change
	for i := range records {
		key := records[i].Key
		if i+1 < len(records) && records[i+1].Key == key {
			continue
		}
		// The delete has the version of one of the key's records, so that it is erased with them.
		deletion := change.Change{Op: change.Delete, Key: key, Version: records[i].Version}
		record := Record{Change: deletion, Time: r.next.checkpoint.Floor - 1, silent: true}
		rows = record.appendRows(rows)
		job.Cursor = pastKey(key)
	}
	if rest == nil {
		job.Copying = true
		job.Cursor = ""
	}
	return r.storeResync(ctx, job, rows)
}

// putRows does step 2 for one page of the storage.
func (r *recorder) putRows(ctx context.Context, job resync) (due <-chan struct{}, err error) {
	c := &r.next.checkpoint
	page, next, ready := r.readStorage(ctx, c.Parts[job.Part].Keys, job.Cursor, job.After)
	if !ready {
		return r.waitForSource(), context.Cause(ctx)
	}
	var rows []*change.Change
	for _, row := range page {
		kept, err := r.keeps(&row)
		if err != nil {
			return nil, err
		}
		// A newer row comes through the log.
		if kept && row.Op == change.Put && !row.Version.After(job.After.Version) {
			record := Record{Change: row, Time: c.Floor, silent: true}
			rows = record.appendRows(rows)
		}
	}
	job.Cursor = next
	if next == "" {
		job.Part++
	}
	return follow.Ready, r.storeResync(ctx, job, rows)
}

func (r *recorder) storeResync(ctx context.Context, job resync, rows []*change.Change) error {
	c := r.next.checkpoint
	c.Resync = &job
	return r.write(ctx, storage.Batch{Changes: storage.Newest(rows)}, c)
}
