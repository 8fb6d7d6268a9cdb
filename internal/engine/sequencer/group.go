package sequencer

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// groupBytes is the size at which a group takes no more requests.
	groupBytes = 1 << 20
	// entryOverhead is what an entry counts towards the log's budget besides its commit.
	entryOverhead = 32
)

// group is the requests that share one sync. Each sees the effects of those before it, and none is answered before
// all are durable.
type group struct {
	sequencer *Sequencer
	// head is the end of the log once the group is appended.
	head commitlog.Point
	// stored and entries are the same commits, encoded for the log and decoded for the feed.
	stored  []commitlog.Entry
	entries []*follow.Entry
	// records has the group's changes to the catalog, by key.
	records map[string][]byte
	changes int
	// expires is the earliest time at which a put of the group expires, or zero.
	expires int64
}

// logGroup logs and answers the first of the waiting tickets, as many as fit in a group, and returns the rest.
func (s *Sequencer) logGroup(ctx context.Context, waiting []*Ticket) (rest []*Ticket, err error) {
	g := group{sequencer: s, head: s.feed.End()}
	s.buffer = s.buffer[:0]
	n := 0
	for ; n < len(waiting) && len(s.buffer) < groupBytes; n++ {
		if t := waiting[n]; t.previous != nil && t.previous.err != nil {
			t.err = t.previous.err
		} else if t.request != nil {
			t.result, t.err = g.add(t.request)
		}
	}
	if len(g.stored) > 0 {
		err = g.append(ctx)
	}
	if err != nil {
		s.mu.Lock()
		s.refusal = ErrStopped
		s.mu.Unlock()
	}
	for _, t := range waiting[:n] {
		t.request = nil
		if err != nil {
			t.err = wire.Errorf(wire.OutcomeUnknown,
				"the log failed (%v); repeat the write with the same commit id once the hub is back", err)
		}
		close(t.done)
	}
	if cap(s.buffer) > 4*groupBytes {
		s.buffer = nil
	}
	return slices.Delete(waiting, 0, n), err
}

func (g *group) append(ctx context.Context) error {
	start := time.Now()
	if err := g.sequencer.log.Append(ctx, g.stored); err != nil {
		return fmt.Errorf("appending to the log: %w", err)
	}
	g.sequencer.feed.Publish(g.entries)
	g.sequencer.expiries.lower(g.expires)
	if g.sequencer.Observe != nil {
		g.sequencer.Observe(len(g.stored), g.changes, time.Since(start))
	}
	return nil
}

// Get reads the catalog as it will be once the group is appended.
func (g *group) Get(key string) ([]byte, error) {
	if value, ok := g.records[key]; ok {
		return value, nil
	}
	return g.sequencer.log.Get(key)
}

// put makes records visible to the rest of the group.
func (g *group) put(records []commitlog.Record) {
	for _, record := range records {
		if g.records == nil {
			g.records = map[string][]byte{}
		}
		g.records[record.Key] = record.Value
	}
}

// add decides on one request, and makes it part of the group unless it is a repeat or is refused.
func (g *group) add(r *Request) (Result, error) {
	before, err := g.recall(r.Commit.ID, &r.Dedup)
	if err != nil {
		return Result{}, err
	}
	if before != nil {
		return *before, nil
	}
	for _, want := range r.Expect {
		value, err := g.Get(want.Key)
		if err != nil {
			return Result{}, err
		}
		if !bytes.Equal(value, want.Value) {
			return Result{}, ErrChanged
		}
	}
	if r.Guard != nil {
		latest, err := g.update(r.Guard)
		if err == nil {
			err = r.Guard.Decide(r)
		}
		if err != nil {
			return Result{Point: latest}, err
		}
	}
	if err := g.checkReserved(r); err != nil {
		return Result{}, err
	}
	return g.stamp(r), nil
}

// checkReserved refuses a request that would write a view's keys. Every way in passes here. An expiry is allowed,
// since it can only concern a value that had expired before the view was made.
func (g *group) checkReserved(r *Request) error {
	if r.ByView {
		return nil
	}
	for i := range r.Commit.Changes {
		c := &r.Commit.Changes[i]
		if err := g.sequencer.Reserved(c.Key); err != nil && c.Op != change.Expire {
			return err
		}
	}
	return nil
}

// update brings a guard's rows up to date, and returns the last point that changed one.
func (g *group) update(guard *Guard) (latest commitlog.Point, err error) {
	if len(guard.Rows) == 0 {
		return latest, nil
	}
	recent, ok := g.sequencer.feed.Recent(guard.Since, math.MaxInt)
	if !ok {
		return latest, ErrStale
	}
	for _, e := range append(recent, g.entries...) {
		for i := range e.Commit.Changes {
			c := &e.Commit.Changes[i]
			if row, guarded := guard.Rows[c.Key]; guarded && c.Version.After(row.Version) {
				guard.Rows[c.Key] = *c
				latest = e.Point
			}
		}
	}
	return latest, nil
}

// stamp gives a request its versions and its place in the log.
func (g *group) stamp(r *Request) Result {
	first := g.sequencer.clock.Reserve(max(1, len(r.Commit.Changes)))
	last := r.Commit
	next := first
	for i, part := range r.Parts {
		last = part
		if i < len(r.Parts)-1 {
			g.addEntry(follow.WithCursors(part, nil), next, nil)
			next = next.Plus(len(part.Changes))
		}
	}
	records := r.Records
	if r.Stamped != nil {
		records = append(slices.Clip(records), r.Stamped(first)...)
	}
	// This is a copy, so that followers do not keep the whole request alive.
	g.addEntry(follow.WithCursors(last, r.Records), next, records)
	result := Result{Point: g.head, Changes: len(r.Commit.Changes)}
	remembered := g.remember(r, result)
	g.put(remembered)
	entry := &g.stored[len(g.stored)-1]
	entry.Catalog = append(entry.Catalog, remembered...)
	return result
}

// addEntry encodes a commit as the group's next entry. Its changes get the versions from first on.
func (g *group) addEntry(commit change.Commit, first change.Version, records []commitlog.Record) {
	for i := range commit.Changes {
		if c := &commit.Changes[i]; c.Version.IsZero() {
			c.Version = first.Plus(i)
		}
	}
	start := len(g.sequencer.buffer)
	g.sequencer.buffer, _ = commit.AppendBinary(g.sequencer.buffer)
	data := g.sequencer.buffer[start:]
	g.head = commitlog.Point{
		Index:   g.head.Index + 1,
		Version: first.Plus(max(1, len(commit.Changes)) - 1),
		Offset:  g.head.Offset + int64(len(data)) + entryOverhead,
	}
	records = append(slices.Clip(records), g.schedule(commit.Changes)...)
	records = append(records, DestinationsOf(&commit)...)
	g.put(records)
	g.stored = append(g.stored, commitlog.Entry{Point: g.head, Data: data, Catalog: records})
	g.entries = append(g.entries, follow.NewEntry(g.head, &commit, len(data)))
	g.changes += len(commit.Changes)
}

func (g *group) schedule(changes []change.Change) []commitlog.Record {
	records, first := Schedule(changes, g.head.Version)
	if first != 0 && (g.expires == 0 || first < g.expires) {
		g.expires = first
	}
	return records
}
