package upload

// This file writes the records that have passed a retry. A record's outputs go together: if one of them has to wait for
// force, so do the others. They may be in several partitions, so all are checked before any is written.
// They are then logged through an intent that also deletes the rejected records (intent.go). Otherwise a crash could
// leave a record both written and rejected. The next retry would then log it again if its home keeps no rows, and would
// give it other keys after an edit of the transform.

import (
	"context"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// retried is what has become of one rejected record. It has neither changes nor a fault if it was filtered.
type retried struct {
	id      change.Version
	changes []change.Change
	fault   *schema.Error
	// replayable says that a replay has to find the record's rows; see retriedRows.
	replayable bool
}

// write writes the changes of a page, whose newest record comes first. It gives a fault to each record that has to
// wait for force, and returns the number of records of which some change was written.
func (r *retry) write(ctx context.Context, to string, page []retried) (records int, err error) {
	// A record with a generated id has a key that nobody can have deleted.
	force := r.options.Force || r.stream.Template.Keyless
	for {
		changes := newestChanges(page, nil)
		checked, err := r.service.streams.CheckLate(ctx, r.stream.Commit(to, changes), force)
		if err != nil {
			return 0, err
		}
		if len(checked.MayBeDeleted) > 0 {
			// Older records may have changes for the other keys of those that wait, so the rest is checked again.
			holdBack(page, checked.MayBeDeleted)
			continue
		}
		passed := setOf(checked.Keys)
		events := setOf(checked.Events)
		changes = slices.DeleteFunc(newestChanges(page, events), func(c change.Change) bool { return !passed[c.Key] })
		return countOwners(page, checked.Keys, events), r.logChecked(ctx, to, changes, page)
	}
}

// retryInput names the intents of a stream's retries. The name of an upload's cursor has more parts.
func retryInput(s *stream.Stream) string { return s.Name + "/retries" }

// logChecked logs changes that have passed CheckLate, and deletes the records of a page that have changes.
func (r *retry) logChecked(ctx context.Context, to string, changes []change.Change, page []retried) (err error) {
	if len(changes) == 0 {
		return nil
	}
	b := &batch{changes: changes}
	for _, record := range page {
		if len(record.changes) > 0 {
			b.records = append(b.records, rejected.Delete(rejected.Name(r.stream.Name, record.id)))
		}
		if record.replayable && len(record.changes) > 1 {
			b.records = append(b.records, rememberRetried(r.stream, record.id, record.changes))
		}
	}
	input := retryInput(r.stream)
	pl := r.service.newPipeline(ctx, r.stream)
	pl.intents, err = r.service.newIntentWriter(ctx, input, true)
	if err != nil {
		return err
	}
	// Another retry may have stored an intent since this one began, and that must not be overwritten.
	if err := r.service.deliverLeftIntent(ctx, input); err != nil {
		return err
	}
	pl.send(r.stream, to, b, partitionBatch{Late: true, Force: true, Retried: true})
	return pl.flush()
}

// newestChanges returns the newest change of each key among the records that have no fault, the oldest first. Of
// the keys in events it returns every change.
func newestChanges(page []retried, events map[string]bool) (changes []change.Change) {
	seen := map[string]bool{}
	for _, record := range page {
		for _, c := range slices.Backward(record.changes) {
			if !seen[c.Key] || events[c.Key] {
				seen[c.Key] = true
				changes = append(changes, c)
			}
		}
	}
	slices.Reverse(changes)
	return changes
}

// holdBack replaces a record's changes with a fault if one of them has a key that may have been deleted.
func holdBack(page []retried, mayBeDeleted []string) {
	doubtful := setOf(mayBeDeleted)
	for i, record := range page {
		at := slices.IndexFunc(record.changes, func(c change.Change) bool { return doubtful[c.Key] })
		if at >= 0 {
			page[i].fault = mayBeDeletedFault(record.changes[at].Key)
			page[i].changes = nil
		}
	}
}

func mayBeDeletedFault(key string) *schema.Error {
	return &schema.Error{Reason: "it is older than the deletes that the hub remembers (tombstones), so its key " + key +
		" may have been deleted since; to write it all the same, retry with force (--force)"}
}

// countOwners returns the number of records that have the newest change of one of some keys, or any change of a key
// in events.
func countOwners(page []retried, keys []string, events map[string]bool) (records int) {
	unclaimed := setOf(keys)
	for _, record := range page {
		owns := false
		for _, c := range record.changes {
			owns = owns || unclaimed[c.Key] || events[c.Key]
			delete(unclaimed, c.Key)
		}
		if owns {
			records++
		}
	}
	return records
}

func setOf(keys []string) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	return set
}
