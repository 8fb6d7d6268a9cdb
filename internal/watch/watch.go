// Package watch delivers a key expression's changes to one watcher: a snapshot if
// wanted, then the log.
package watch

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// readBytes is how much of the log a watcher holds without a lease.
	readBytes = 32 << 10
	// KeepAlive is the longest that a watch stays silent.
	KeepAlive = 15 * time.Second
)

// Sink takes a watch's events. It may buffer them until Flush.
type Sink interface {
	// Begin starts an event with changes of a commit.
	Begin(commit *change.Commit)
	// Change adds one. Left says that its value fails the filter, and must not be sent.
	Change(c *change.Change, left bool) error
	// End ends the event. The position is zero during a snapshot.
	End(position change.Position)
	// Ready ends a snapshot.
	Ready(position change.Position)
	// Reached tells of a position up to which all was delivered.
	Reached(position change.Position)
	Flush() error
}

// Watch is one watcher. It has no queue: it holds a place in the log, and at most
// one read of it.
type Watch struct {
	Keys   keyexpr.Expr
	Filter query.Filter
	// Sees, if set, limits the keys that exist for this watcher.
	Sees func(key string) bool
	// Allowed is asked before each delivery, and its error ends the watch.
	Allowed  func() error
	Lease    *admit.Lease
	Feed     *follow.Feed
	Storages *replica.Set

	at       commitlog.Point
	snapshot bool
	matcher  *query.Matcher
	sink     Sink
}

// Seek sets where the watch starts: "now", "snapshot", "start", a time or a position.
func (w *Watch) Seek(ctx context.Context, from string) (err error) {
	w.at = w.Feed.End()
	switch from {
	case "", "now":
		return nil
	case "start":
		w.at = w.Feed.Base()
		return nil
	case "snapshot":
		w.snapshot = true
		for _, home := range w.Storages.HomesIn(w.Keys) {
			if err := home.Await(ctx, w.at.Index); err != nil {
				return err
			}
		}
		return nil
	}
	if t, err := time.Parse(time.RFC3339Nano, from); err == nil {
		return w.seekTime(ctx, t)
	}
	position, err := change.ParsePosition(from)
	if err != nil {
		return wire.Errorf(wire.Invalid, `a watch cannot start from %.60q; give now, snapshot, start, a position or a time such as 2025-06-15T17:06:40Z`, from)
	}
	w.at, err = w.Feed.Resolve(ctx, position)
	return err
}

func (w *Watch) seekTime(ctx context.Context, t time.Time) (err error) {
	early := func(p commitlog.Point) bool { return p.Index == 0 || p.Version.Wall().Before(t) }
	w.Feed.Steady(func(commitlog.Point) { w.at, err = w.Feed.Last(ctx, early) })
	if err == nil && !early(w.at) {
		return wire.Errorf(wire.PositionGone, "the log reaches back only to %s; start again from a snapshot", w.at.Version.Wall().Format(time.RFC3339))
	}
	return err
}

// Run delivers events until ctx ends or something fails.
func (w *Watch) Run(ctx context.Context, sink Sink) error {
	defer w.Lease.Release()
	w.sink, w.matcher = sink, query.NewMatcher(w.Filter)
	if w.snapshot {
		if err := w.sendSnapshot(ctx); err != nil {
			return fmt.Errorf("snapshot: %w", err)
		}
		sink.Ready(w.Feed.Position(w.at))
	} else {
		sink.Reached(w.Feed.Position(w.at))
	}
	alarm := time.NewTicker(KeepAlive)
	defer alarm.Stop()
	for {
		if err := w.sink.Flush(); err != nil {
			return err
		}
		w.Lease.Release()
		var rang bool
		w.at, rang = w.Feed.Sleep(ctx, w.at, w.Keys.Prefix(), alarm.C)
		select {
		case <-alarm.C:
			rang = true
		case <-ctx.Done():
			return context.Cause(ctx)
		default:
		}
		if err := w.advance(ctx); err != nil {
			return err
		}
		if rang {
			// With the position, so that a watcher of quiet keys can resume after a trim.
			sink.Reached(w.Feed.Position(w.at))
		}
	}
}

// sendSnapshot leaves the watcher with exactly the keys as they are at w.at: it sends
// the pages, and then the log up to its end as of the last one.
func (w *Watch) sendSnapshot(ctx context.Context) (err error) {
	snapshot := Snapshot{Feed: w.Feed, Storages: w.Storages, At: w.at}
	q := query.Query{Keys: w.Keys, Filter: w.Filter}
	for more := true; more && err == nil; more = q.Token != "" {
		page := change.Commit{Source: wire.SnapshotSource}
		page.Changes, q.Token, err = snapshot.Page(ctx, q, replica.Reader{Sees: w.Sees, Grow: w.Lease.Grower(ctx)})
		if err = cmp.Or(err, w.Allowed()); err == nil {
			err = w.send(&page, change.Position{})
		}
		w.Lease.Release()
	}
	for end := w.Feed.End(); err == nil && w.at.Index < end.Index; w.Lease.Release() {
		err = w.advance(ctx)
	}
	w.snapshot = false
	return err
}

// advance delivers one read of the log.
func (w *Watch) advance(ctx context.Context) error {
	entries, err := w.read(ctx)
	if err != nil {
		return err
	}
	if err := w.Allowed(); err != nil {
		return err
	}
	for _, e := range entries {
		var position change.Position
		if !w.snapshot {
			position = w.Feed.Position(e.Point)
		}
		if err := w.send(e.Commit, position); err != nil {
			return err
		}
		w.at = e.Point
	}
	return nil
}

// read lets go of a large commit while it waits for the memory to hold it.
func (w *Watch) read(ctx context.Context) ([]*follow.Entry, error) {
	for {
		entries, err := w.Feed.Read(ctx, w.at.Index, readBytes)
		if err != nil || len(entries) == 0 {
			return nil, err
		}
		size := entries[len(entries)-1].Bytes
		if size <= readBytes || w.Lease.Try(size) {
			return entries, nil
		}
		if err := w.Lease.Wait(ctx, size); err != nil {
			return nil, err
		}
	}
}

func (w *Watch) send(commit *change.Commit, position change.Position) error {
	begun := false
	for i := range commit.Changes {
		c := &commit.Changes[i]
		if !w.Keys.Matches(c.Key) || w.Sees != nil && !w.Sees(c.Key) {
			continue
		}
		passes := c.Op == change.Put && w.matcher.Matches(c.Document())
		if !passes && !w.mayHavePassed(c.Before) {
			continue
		}
		if !begun {
			w.sink.Begin(commit)
			begun = true
		}
		if err := w.sink.Change(c, c.Op == change.Put && !passes); err != nil {
			return err
		}
	}
	if begun {
		w.sink.End(position)
	}
	return nil
}

func (w *Watch) mayHavePassed(before []byte) bool {
	switch {
	case before == nil || w.Filter == nil:
		return true
	case !rawjson.Valid(before):
		before = nil
	}
	return w.matcher.Matches(before)
}
