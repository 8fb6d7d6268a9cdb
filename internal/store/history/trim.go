package history

// Trimming removes the versions that have left the window, oldest first, so that it costs only what it removes. The
// last such version of a key is still its value at the start of the window, and becomes the key's base row.
//
// A step writes in this order, and can be repeated after a crash between or inside any of its batches:
//
//  1. It raises the checkpoint's Trimmed, so that no read relies on the versions.
//  2. It writes the base rows. That of a key which was deleted says so for now.
//  3. It drops the version rows.
//  4. It drops the base rows of the deleted and expired keys, which no older version can replace any more.
//  5. It drops the index rows, which were its list of work.

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// trimSlack returns how long a version outlasts the window, which is also the pause between two passes. So a read
// that starts at the beginning of the window has time to finish.
func trimSlack(keep time.Duration) time.Duration {
	return min(max(keep/20, time.Second), 5*time.Minute)
}

func (r *recorder) trimStep(ctx context.Context) error {
	slack := trimSlack(r.appliedSpec.Keep)
	c := r.next.checkpoint
	c.Trimmed = max(c.Trimmed, instantOf(r.options.Clock.Now().Add(-r.appliedSpec.Keep).Add(-slack)))
	if err := r.write(ctx, storage.Batch{}, c.withGaps()); err != nil {
		return err
	}
	reader := r.ownReader()
	old := span{from: indexRows, to: indexRows + c.Trimmed.digits(), rows: pageRows}
	// Starting after the rows of the last step spares the database a pass over what it has just deleted.
	old.from = max(old.from, r.trimCursor)
	references, rest, err := reader.references(ctx, old)
	if err != nil {
		return err
	}
	versions, err := reader.fetch(ctx, references)
	if err != nil {
		return err
	}
	done := references[:len(versions)]
	if err := r.moveToBases(ctx, reader, done, versions); err != nil {
		return err
	}
	if rest != nil || len(done) < len(references) {
		r.trimCursor = indexKey(done[len(done)-1].stamp)
		return nil
	}
	r.trimCursor = ""
	r.trimAt = time.Now().Add(slack)
	return nil
}

// moveToBases does the steps 2 to 5 for some index rows and their versions, of which some may be gone already.
func (r *recorder) moveToBases(
	ctx context.Context, reader *reader, references []reference, versions []storedRecord,
) error {
	newest := map[string]*Record{}
	var baseKeys, versionKeys, indexKeys []string
	for i, reference := range references {
		key := baseKey(reference.key)
		if newest[key] == nil {
			baseKeys = append(baseKeys, key)
			newest[key] = new(Record)
		}
		if versions[i].supersedes(newest[key]) {
			newest[key] = &versions[i].Record
		}
		versionKeys = append(versionKeys, versionKey(reference.key, reference.stamp))
		indexKeys = append(indexKeys, indexKey(reference.stamp))
	}
	bases, err := reader.get(ctx, baseKeys)
	if err != nil {
		return err
	}
	var rows []*change.Change
	var deleted []string
	for i, key := range baseKeys {
		base := &bases[i].Record
		if version := newest[key]; version.supersedes(base) {
			base = version
			rows = append(rows, base.row(key, supersedingVersion(&bases[i], version.Version)))
		}
		if !base.Live(r.next.checkpoint.Trimmed.Wall()) {
			deleted = append(deleted, key)
		}
	}
	if err := r.write(ctx, storage.Batch{Changes: storage.Newest(rows)}, r.next.checkpoint); err != nil {
		return err
	}
	for _, rowKeys := range [][]string{versionKeys, deleted, indexKeys} {
		slices.Sort(rowKeys)
		if err := r.drop(ctx, rowKeys); err != nil {
			return err
		}
	}
	return nil
}

// supersedingVersion returns a version for a row that has to replace a stored one. That is the preferred one if it can.
func supersedingVersion(stored *storedRecord, preferred change.Version) change.Version {
	if preferred.After(stored.rowVersion) {
		return preferred
	}
	return stored.rowVersion.Plus(1)
}
