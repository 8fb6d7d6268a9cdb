package history

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// batchBytes bounds the log entries of one batch.
const batchBytes = 4 << 20

// applyNext applies one batch of the log, if there is one. The channel is closed when there may be another.
func (r *recorder) applyNext(ctx context.Context) (logGrew <-chan struct{}, err error) {
	_, logGrew = r.options.Feed.Head()
	if !r.next.begun && !r.next.blocked {
		// The first backfill has yet to say which keys are followed, and from where.
		return nil, nil
	}
	entries, err := r.options.Feed.Read(ctx, r.next.applied.Index, batchBytes)
	switch {
	case wire.CodeOf(err) == wire.PositionGone:
		return nil, errReattach
	case err != nil || len(entries) == 0:
		return logGrew, err
	}
	c := r.next.checkpoint
	var rows []*change.Change
	for _, entry := range entries {
		had := len(rows)
		if rows, err = r.appendEntry(rows, entry); err != nil {
			return nil, err
		}
		if len(rows) > had {
			c.LastChange = r.options.Feed.Position(entry.Point)
		}
	}
	before := r.next.applied
	r.next.applied = entries[len(entries)-1].Point
	if len(rows) == 0 {
		r.publish()
		return follow.Ready, nil
	}
	if err := r.write(ctx, storage.Batch{Changes: storage.Newest(rows)}, c); err != nil {
		r.next.applied = before
		return nil, err
	}
	return follow.Ready, nil
}

// appendEntry appends the rows of those changes of a log entry that the history keeps.
func (r *recorder) appendEntry(rows []*change.Change, entry *follow.Entry) ([]*change.Change, error) {
	changes := entry.Commit.Changes
	first := Instant(entry.Version.Time - uint64(max(1, len(changes))-1))
	// A late change is logged only if it beats the key's row, so its own time normally follows all the key's records.
	// The exceptions are a delete that the storage has purged, and the records of a resync.
	earliest := max(instantOf(r.options.Storages.PurgeHorizon(first.Wall())), r.next.checkpoint.Floor)
	silent := entry.Commit.Attributes[wire.AttributeRewrite] != ""
	for i := range changes {
		c := &changes[i]
		kept, err := r.keeps(c)
		if err != nil {
			return nil, err
		}
		if !kept {
			continue
		}
		record := Record{Change: *c, Time: first, silent: silent}
		if c.Op != change.Expire {
			record.Time = min(first, max(Instant(c.Version.Time), earliest))
		}
		rows = record.appendRows(rows)
	}
	return rows, nil
}
