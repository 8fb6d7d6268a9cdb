package history

// A backfill makes a new part, while the recorder already follows the log for its keys. If another storage has the
// history of those keys, as when they move, that history is copied and keeps its start. Otherwise the storage's present
// rows are the starting point.
//
// Those rows are read a page at a time, so a key may be overwritten before its row is read, and its earlier value is
// then unknown. The part therefore starts at the time of the last page, when every key's value is known.

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
)

const (
	// sourcePoll is how often a backfill looks whether its source is ready.
	sourcePoll = 10 * time.Millisecond
	// partsBytes is how much of a mark the keys of copied parts may take.
	partsBytes = 1024
)

// waitForSource lets the recorder follow the log while its backfill cannot go on.
func (r *recorder) waitForSource() <-chan struct{} {
	if !r.next.blocked {
		r.next.blocked = true
		r.publish()
	}
	passed := make(chan struct{})
	time.AfterFunc(sourcePoll, func() { close(passed) })
	return passed
}

// beginBackfill chooses the next part to make, and its source.
func (r *recorder) beginBackfill(ctx context.Context) (due <-chan struct{}, err error) {
	spec := r.appliedSpec
	c := r.next.checkpoint
	job := backfill{Keys: spec.Keys, After: r.next.applied}
	for _, other := range r.service.list() {
		otherSpec := other.spec.Load()
		if other == r || !otherSpec.meets(spec.Keys) {
			continue
		}
		state := other.snapshot.Load()
		// The history of a home is awaited even while it is down, as the home's rows are.
		if !state.attached && (otherSpec.Home || state.fault == nil) {
			return r.waitForSource(), nil
		}
		if keys, found := c.lackingOf(&state.checkpoint, spec.Keys); found && state.attached {
			job.Keys = keys
			job.Source = other.id
			job.SourceBegan = state.checkpoint.Began
			c.Floor = max(c.Floor, state.checkpoint.Floor)
			break
		}
	}
	if job.SourceBegan.IsZero() && spec.Traceable && c.Adopted.IsZero() {
		job.EmptySince = r.options.Storages.PurgeHorizon(r.options.Clock.Now())
	}
	c.Backfill = &job
	// Whatever the backfill copies reflects the earlier rewrites of its keys.
	rewritten, err := r.service.lastRewrite(&c)
	if err != nil {
		return nil, err
	}
	if rewritten.After(c.Rewritten) {
		c.Rewritten = rewritten
	}
	return follow.Ready, r.write(ctx, storage.Batch{}, c)
}

// lackingOf returns some of the wanted keys whose history another checkpoint has, and c does not.
func (c *checkpoint) lackingOf(other *checkpoint, wanted keyexpr.Expr) (_ keyexpr.Expr, found bool) {
	room := partsBytes
	for _, p := range c.Parts {
		room -= len(p.Keys.String())
	}
	// A narrower part comes first, since it may go further back than the one that includes it.
	for _, p := range other.Parts {
		_, has := c.start(p.Keys)
		if !has && wanted.Includes(p.Keys) && len(p.Keys.String()) <= room {
			return p.Keys, true
		}
	}
	_, found = other.start(wanted)
	return wanted, found
}

func (r *recorder) backfillStep(ctx context.Context) (due <-chan struct{}, err error) {
	job := *r.next.checkpoint.Backfill
	if job.SourceBegan.IsZero() {
		return r.copyRows(ctx, job)
	}
	return r.copyHistory(ctx, job)
}

// lacks reports whether a backfill has to store a change: one of its keys, which no part has, and is not erased.
func (r *recorder) lacks(job *backfill, c *change.Change) (bool, error) {
	if !job.Keys.Matches(c.Key) || r.next.checkpoint.inPart(c.Key) {
		return false, nil
	}
	erased, err := r.service.erasures.covers(c)
	return !erased, err
}

// readStorage returns one page of the storage's present rows from a key on, and the first key of the next page if there
// is one. Ready is false if the storage cannot answer as of a point yet. Its own status then has the cause.
func (r *recorder) readStorage(
	ctx context.Context, keys keyexpr.Expr, from string, after change.Point,
) (page []change.Change, next string, ready bool) {
	if !r.options.Storages.Complete(r.id, after.Index) {
		return nil, "", false
	}
	bytes := 0
	err := r.options.Storages.Walk(ctx, r.id, keys, from, after.Index, func(row *change.Change) bool {
		if len(page) == pageRows || bytes >= PageBytes {
			next = strings.Clone(row.Key)
			return false
		}
		kept := *row
		kept.Key = strings.Clone(row.Key)
		kept.Value = slices.Clone(row.Value)
		page = append(page, kept)
		bytes += row.Size()
		return true
	})
	return page, next, err == nil
}

// now returns an instant that is no earlier than any change which has been logged.
func (r *recorder) now() Instant {
	return max(instantOf(r.options.Clock.Now()), Instant(r.options.Feed.End().Version.Time))
}

// copyRows stores one page of the storage's present rows.
func (r *recorder) copyRows(ctx context.Context, job backfill) (due <-chan struct{}, err error) {
	page, next, ready := r.readStorage(ctx, job.Keys, job.Cursor, job.After)
	if !ready {
		return r.waitForSource(), context.Cause(ctx)
	}
	rows, err := r.startingRows(&job, page)
	if err != nil {
		return nil, err
	}
	start := r.now()
	if !job.EmptySince.IsZero() {
		start = instantOf(job.EmptySince)
	}
	job.Cursor = next
	return follow.Ready, r.storePage(ctx, r.next.checkpoint, job, rows, start)
}

// startingRows returns the companion's rows for a page of the storage's.
func (r *recorder) startingRows(job *backfill, page []change.Change) (rows []*change.Change, _ error) {
	windowStart := r.service.windowStart(r.appliedSpec)
	for i := range page {
		record := Record{Change: page[i], Time: Instant(page[i].Version.Time)}
		if !r.next.checkpoint.inPart(record.Key) {
			job.EmptySince = time.Time{}
		}
		lacks, err := r.lacks(job, &record.Change)
		switch {
		case err != nil:
			return nil, err
		case !lacks || record.Op != change.Put || record.Version.After(job.After.Version):
			// A newer row comes through the log.
		case record.Time < windowStart:
			rows = append(rows, record.row(baseKey(record.Key), record.Version))
		default:
			rows = record.appendRows(rows)
		}
	}
	return rows, nil
}

// copyHistory stores one page of another storage's history. It reads backwards, because the source may be moving its
// oldest versions to their base rows meanwhile, and those come first in the order of the rows.
func (r *recorder) copyHistory(ctx context.Context, job backfill) (due <-chan struct{}, err error) {
	source := r.service.find(job.Source)
	if source == nil {
		return follow.Ready, r.abandonBackfill(ctx)
	}
	state := source.snapshot.Load()
	if !source.current(state, job.After.Index) {
		return r.waitForSource(), nil
	}
	if _, covered := state.checkpoint.start(job.Keys); !covered || state.checkpoint.Began != job.SourceBegan {
		return follow.Ready, r.abandonBackfill(ctx)
	}
	s := span{reverse: true, rows: pageRows}
	s.from, s.to = rowBounds(job.Keys)
	if job.Cursor != "" {
		s.to = job.Cursor
	}
	records, rest, err := (&reader{recorder: source, snapshot: state, needs: math.MaxUint64}).records(ctx, s)
	if err != nil {
		// The source's own status has the cause.
		return r.waitForSource(), context.Cause(ctx)
	}
	var rows []*change.Change
	for i := range records {
		record := &records[i]
		lacks, err := r.lacks(&job, &record.Change)
		switch {
		case err != nil:
			return nil, err
		case lacks && isBase(record.rowKey):
			rows = append(rows, record.row(record.rowKey, record.rowVersion))
		case lacks:
			rows = record.appendRows(rows)
		}
	}
	job.Cursor = ""
	if rest != nil {
		job.Cursor = rest.to
	}
	// The source may have trimmed its history up to the moment of the read.
	start, _ := state.checkpoint.start(job.Keys)
	start = max(start, source.snapshot.Load().checkpoint.Trimmed)
	c := r.next.checkpoint.withGaps(state.checkpoint.Gaps...)
	c.Floor = max(c.Floor, state.checkpoint.Floor)
	return follow.Ready, r.storePage(ctx, c, job, rows, start)
}

// storePage stores the rows of one step. If the job has no cursor to go on from, it adds the part with a start.
func (r *recorder) storePage(
	ctx context.Context, c checkpoint, job backfill, rows []*change.Change, start Instant,
) error {
	c.Backfill = &job
	if err := r.write(ctx, storage.Batch{Changes: storage.Newest(rows)}, c); err != nil {
		return err
	}
	if job.Cursor == "" {
		return r.finishBackfill(ctx, part{Keys: job.Keys, Start: start})
	}
	r.next.begun = true
	r.publish()
	return nil
}

func (r *recorder) finishBackfill(ctx context.Context, made part) error {
	// The rows are durable before the part is published, since their source may then be dropped.
	if err := r.writeDurably(ctx, r.next.checkpoint); err != nil {
		return err
	}
	c := r.next.checkpoint
	// The backfill left out the keys of other parts, so its part is no older than they are.
	for _, p := range c.Parts {
		if p.Keys.Intersects(made.Keys) {
			made.Start = max(made.Start, p.Start)
		}
	}
	c = c.with(made)
	c.Backfill = nil
	if err := r.writeDurably(ctx, c); err != nil {
		return err
	}
	_, r.next.complete = c.start(r.appliedSpec.Keys)
	r.next.begun = true
	r.publish()
	return nil
}

// abandonBackfill gives up a copy whose source has gone, and has its rows removed.
func (r *recorder) abandonBackfill(ctx context.Context) error {
	c := r.next.checkpoint
	c.Backfill = nil
	c.Pruning = true
	r.pruneCursor = ""
	return r.write(ctx, storage.Batch{}, c)
}
