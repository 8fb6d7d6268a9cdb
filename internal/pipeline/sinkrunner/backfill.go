package sinkrunner

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

const backfillPageRows = 4000

// readBackfill returns the next page of the existing keys, and the checkpoint after it.
func (s *session) readBackfill(ctx context.Context) (commits []sink.Commit, next sink.Checkpoint, err error) {
	q := query.Query{Keys: s.entry.Keys(), Token: s.next.Token, Limit: backfillPageRows}
	rows, token, err := s.backfill.Page(ctx, q)
	if err != nil {
		return nil, next, fmt.Errorf("reading the keys that exist: %w", err)
	}
	if s.steps != nil && s.schemaChanged() {
		return nil, s.next, nil // As in read, the session ends.
	}
	next = s.next
	next.Token = token
	if len(rows) > 0 {
		next.Key = max(next.Key, rows[len(rows)-1].Key)
	}
	if token == "" {
		next = sink.Checkpoint{Point: next.Point}
	}

	// The checkpoint may lie inside the page.
	rows = slices.DeleteFunc(rows, func(row change.Change) bool { return row.Key <= s.next.Key })
	rows = slices.DeleteFunc(rows, func(row change.Change) bool { return s.isNested(row.Key) || s.isOutsideView(&row) })
	rows, err = s.withoutExcluded(rows)
	if err != nil {
		return nil, next, err
	}
	rows, err = s.transformChanges(rows, func(int) position { return positionAfter(s.next.Point.Index) })
	if err != nil || len(rows) == 0 {
		return nil, next, err
	}
	page := syntheticCommit(wire.SnapshotSource, rows, s.next)
	page.Entry = s.next.Point.Version
	page.Inherited = page.Entry.Node != s.state.Node
	if s.next.Adopted {
		_, page.Entry = s.partition.Storages.AdoptedRows(s.entry.Keys(), s.state.AdoptedBefore)
		page.Inherited = true
		page.LateEntries = s.lateEntries(rows)
	}
	return []sink.Commit{page}, next, nil
}

// lateEntries returns sink.Commit.LateEntries for some adopted rows.
func (s *session) lateEntries(rows []change.Change) (entries []sink.LateEntry) {
	spanOf := s.partition.Storages.LateSpan(s.entry.Keys(), s.state.AdoptedBefore)
	for i := range rows {
		earliest, latest := spanOf(&rows[i])
		if latest.IsZero() {
			continue
		}
		if entries == nil {
			entries = make([]sink.LateEntry, len(rows))
		}
		entries[i] = sink.LateEntry{Earliest: earliest, Latest: latest}
	}
	return entries
}

// queryBackfill reads a page of rows for watch.Snapshot.
func (s *session) queryBackfill(ctx context.Context, q query.Query) (*store.Result, error) {
	if s.next.Adopted {
		return s.queryAdopted(ctx, q)
	}
	result, err := s.partition.Storages.Query(ctx, &q, store.Reader{})
	if err != nil || s.traits.Mirrors() {
		return result, err
	}
	// Adopted rows come in a backfill of their own, and this target would keep both copies.
	adopted, _ := s.partition.Storages.AdoptedRows(q.Keys, s.state.Adopted)
	result.Rows = slices.DeleteFunc(result.Rows, func(row change.Change) bool { return adopted(&row) })
	return result, nil
}

// withoutExcluded returns a copy of some stored values, from a backfill or a rewrite, without those that
// the log would not have brought the sink: the ones that were addressed to other sinks, and the ones from
// before a sink that starts from now.
func (s *session) withoutExcluded(values []change.Change) ([]change.Change, error) {
	kept, err := s.withoutOlderThanSink(values)
	if err != nil {
		return nil, err
	}
	return s.partition.onlyAddressedTo(s.entry.name, kept)
}

// syntheticCommit makes a commit of changes that were not logged together.
func syntheticCommit(source string, changes []change.Change, before sink.Checkpoint) sink.Commit {
	hash := fnv.New128a()
	buffer := make([]byte, 0, change.VersionSize)
	for i := range changes {
		hash.Write(changes[i].Version.AppendBytes(buffer))
	}
	return sink.Commit{
		Commit:     change.Commit{Source: source, Changes: changes},
		DeliveryID: fmt.Sprintf("%x", hash.Sum(nil)),
		Before:     before,
	}
}
