package sinkrunner

import (
	"context"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

// read returns the next batch for the writer, which may be empty, and the checkpoint after it.
func (s *session) read(ctx context.Context) (commits []sink.Commit, next sink.Checkpoint, err error) {
	if s.next.Snapshot {
		return s.readBackfill(ctx)
	}
	next = s.next
	for {
		entries, err := s.partition.Feed.Read(ctx, next.Point.Index, batchBytes)
		if err != nil {
			return nil, next, err
		}
		if s.steps != nil && s.schemaChanged() {
			return nil, s.next, nil // The steps would reject what a newer schema has typed. The session ends.
		}
		for _, entry := range entries {
			commit, err := s.commitOf(entry, next)
			if err != nil {
				return nil, next, err
			}
			if len(commit.Changes) > 0 || s.traits.RequestEnds && endsRequest(entry.Commit) {
				commit.DeliveryID = entry.Version.String()
				if s.state.Revision.raise(entry.Version) != entry.Version {
					commit.DeliveryID += fmt.Sprintf("-%d", s.state.Revision.Increment)
				}
				commits = append(commits, commit)
			}
			next = sink.Checkpoint{Point: entry.Point}
		}
		if len(entries) == 0 || next.Point.Index >= s.state.DeleteBatchEnd {
			return commits, next, nil
		}
	}
}

// endsRequest reports whether a commit ends a request, or is a part of a transaction that was split.
func endsRequest(commit *change.Commit) bool {
	return commit.Attributes[wire.AttributeRequestEnd] != "" || commit.Attributes[wire.AttributePart] != ""
}

// isRewrite reports whether a commit only brings existing records to their stream's new schema.
func isRewrite(commit *change.Commit) bool { return commit.Attributes[wire.AttributeRewrite] != "" }

// commitOf returns the sink's part of the log entry that follows a checkpoint.
func (s *session) commitOf(entry *follow.Entry, before sink.Checkpoint) (commit sink.Commit, err error) {
	commit = sink.Commit{
		Commit:    *entry.Commit,
		Before:    before,
		Logged:    entry.Version.Wall(),
		Entry:     entry.Version,
		Inherited: entry.Version.Node != s.state.Node,
	}
	addressed := isAddressedTo(entry.Commit, s.entry.name)
	switch {
	case !isRewrite(entry.Commit):
		s.trackExceptions(entry.Commit, addressed)
		commit.Changes = nil
		if addressed {
			commit.Changes = s.wanted(entry.Commit.Changes)
		}
	case s.traits.History && entry.Index > s.state.BackfillEnd:
		// A history has these records already. Only those that were rewritten during its backfill
		// were left out of that, to come from the log.
		commit.Changes = nil
	default:
		commit.Changes, err = s.withoutExcluded(s.wanted(entry.Commit.Changes))
	}
	if err != nil {
		return commit, err
	}
	commit.Changes, err = s.transformChanges(commit.Changes, func(i int) position { return positionAt(entry.Index, i) })
	if err != nil {
		return commit, err
	}
	// The checkpoint may lie inside the commit.
	commit.Changes = commit.Changes[min(before.Changes, len(commit.Changes)):]
	return commit, s.forgetExpired(entry.Commit, entry.Index)
}

// wanted returns the changes that the sink wants. It copies them only if it must leave some out.
func (s *session) wanted(changes []change.Change) []change.Change {
	first := 0
	for first < len(changes) && s.wants(&changes[first]) {
		first++
	}
	kept := slices.Clip(changes[:first])
	for i := first + 1; i < len(changes); i++ {
		if s.wants(&changes[i]) {
			kept = append(kept, changes[i])
		}
	}
	return kept
}

// wants reports whether the sink takes changes of this key and kind.
func (s *session) wants(c *change.Change) bool {
	if c.Op == change.Expire && s.keepsExpiredRows() {
		return false
	}
	return s.entry.definition.Keys.Matches(c.Key) && !s.isNested(c.Key) && !s.isOutsideView(c)
}

// keepsExpiredRows reports whether the target is not told when a key expires.
func (s *session) keepsExpiredRows() bool { return s.traits.Rows && !s.entry.deletesExpired() }
