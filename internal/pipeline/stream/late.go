package stream

// A late change is one whose version lies in the past: a rejected record that is retried, a record of a file that was
// held while later files were loaded, or a value that is rewritten for a new schema. Giving it a new version would be
// simpler, but it would then overwrite what has been written since.
//
// A late change must lose to every newer change of its key, including a delete. A delete is remembered only while its
// tombstone lives. So if a late put is older than the oldest tombstones and its key has no row, nothing tells a key
// that never existed from one that was deleted. Such a put is logged only if it is forced.

import (
	"context"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// lateStride is the distance between the versions of two records of a late input. It leaves room for rewrites.
	lateStride = 8
	// MaxLateRecords is the number of such records that change.Version.Behind has room for.
	MaxLateRecords = 1<<30/lateStride - 1
)

// LateVersion returns the version of record n of a late input that belongs right after the version at.
func LateVersion(at change.Version, n int) change.Version { return at.Behind((n + 1) * lateStride) }

// LateWrite asks a partition to log late changes, which already have their versions.
type LateWrite struct {
	Epoch
	Commit router.Commit `json:"Commit"`
	// FromInput says that the versions come from LateVersion. An input that is loaded again, perhaps with other
	// options, then overwrites the rows of its own earlier load.
	FromInput bool `json:"Late"`
	// Force logs a put even if its key may have been deleted since.
	Force bool `json:"Force"`
}

var _ router.Once = LateWrite{}

// Once implements router.Once. A repeat would do no harm, but would count the changes as superseded.
func (LateWrite) Once() bool { return true }

// LateResult is the outcome of WriteLate or CheckLate.
type LateResult struct {
	Written int `json:"Written"`
	// MayBeDeleted lists the keys that were not written because they may have been deleted.
	MayBeDeleted []string `json:"Doubtful"`
	// Keys lists the keys that would be written. Only CheckLate sets it.
	Keys []string `json:"Keys,omitempty"`
	// Events lists those of Keys whose home keeps no rows, so that no change of them supersedes another.
	Events []string `json:"Events,omitempty"`
}

// ApplyLate logs those of the changes that are still the newest of their keys. It runs on the partition's owner.
func ApplyLate(ctx context.Context, p *engine.Partition, write LateWrite) (LateResult, error) {
	var result LateResult
	if _, err := write.Check(p); err != nil {
		return result, err
	}
	commit := change.Commit(write.Commit)
	commit.Changes = slices.Clone(commit.Changes)
	for i := range commit.Changes {
		// A home that keeps nothing has no row to compare with, so the change gets a new version.
		if !p.Storages.Home(commit.Changes[i].Key).Keeps() {
			commit.Changes[i].Version = change.Version{}
		}
	}
	admit := func(late *change.Change, row change.Change) bool {
		if !write.Force && mayBeDeleted(p, late, row) {
			result.MayBeDeleted = append(result.MayBeDeleted, late.Key)
			return false
		}
		if write.FromInput && isEarlierLoad(late, row) {
			late.Version = row.Version.Behind(1)
		}
		return true
	}
	commits := SplitByAddress(commit)
	if commits == nil {
		commits = []change.Commit{commit}
	}
	written, err := p.MergeIf(ctx, commits, admit)
	if err != nil {
		return LateResult{}, err
	}
	result.Written = written
	return result, p.WaitForCapacity(ctx, []change.Commit{change.Commit(write.Commit)})
}

// mayBeDeleted reports whether a late put could bring back a key whose tombstone has been purged.
func mayBeDeleted(p *engine.Partition, late *change.Change, row change.Change) bool {
	return row.Version.IsZero() && late.Op == change.Put && p.Horizon().After(late.Version) && !p.Shadowed(late)
}

// isEarlierLoad reports whether a row was written by the same record of the same input, or is a rewrite of that.
func isEarlierLoad(late *change.Change, row change.Change) bool {
	last := late.Version.Behind(lateStride - 1)
	return row.Op == change.Put && !late.Version.After(row.Version) && last.After(row.Version)
}

// lateCheck asks a partition what a LateWrite of some changes would do.
type lateCheck struct {
	Commit router.Commit `json:"Commit"`
	Force  bool          `json:"Force"`
}

// checkLate serves a lateCheck on the partition's owner.
func checkLate(ctx context.Context, p *engine.Partition, check lateCheck) (result LateResult, err error) {
	if err := p.WaitForCapacity(ctx, []change.Commit{change.Commit(check.Commit)}); err != nil {
		return result, err
	}
	var kept []string
	for _, c := range check.Commit.Changes {
		if p.Storages.Home(c.Key).Keeps() {
			kept = append(kept, c.Key)
		}
	}
	slices.Sort(kept)
	rows, _, err := p.Storages.Rows(ctx, slices.Compact(kept))
	if err != nil {
		return result, err
	}
	for _, c := range check.Commit.Changes {
		row := rows[c.Key]
		switch {
		case !p.Storages.Home(c.Key).Keeps():
			result.Keys = append(result.Keys, c.Key)
			result.Events = append(result.Events, c.Key)
		case !check.Force && mayBeDeleted(p, &c, row):
			result.MayBeDeleted = append(result.MayBeDeleted, c.Key)
		case c.Version.After(row.Version) && !p.Shadowed(&c):
			result.Keys = append(result.Keys, c.Key)
		}
	}
	return result, nil
}

// CheckLate returns what WriteLate would do, and writes nothing. The keys that it lists in Keys may then be written
// with force, because a delete that comes after the check has a fresh tombstone.
func (r *Registry) CheckLate(ctx context.Context, commit router.Commit, force bool) (LateResult, error) {
	return r.sumLate(commit, func(number int, part router.Commit) (LateResult, error) {
		return r.checkLateCall.On(ctx, number, lateCheck{Commit: part, Force: force})
	})
}

// WriteLate runs ApplyLate on the partition of each change in a commit, and adds up the results.
func (r *Registry) WriteLate(ctx context.Context, s *Stream, commit router.Commit, force bool) (LateResult, error) {
	return r.sumLate(commit, func(number int, part router.Commit) (LateResult, error) {
		return r.lateCall.On(ctx, number, LateWrite{Epoch: s.Epoch(), Commit: part, Force: force})
	})
}

// sumLate makes a call for each partition's part of a commit, and adds up the results.
func (r *Registry) sumLate(
	commit router.Commit, call func(number int, part router.Commit) (LateResult, error),
) (LateResult, error) {
	var total LateResult
	for number, changes := range ByPartition(r.partitions.Placement(), commit.Changes) {
		if len(changes) == 0 {
			continue
		}
		commit.Changes = changes
		result, err := call(number, commit)
		if err != nil {
			return total, err
		}
		total.Written += result.Written
		total.Keys = append(total.Keys, result.Keys...)
		total.Events = append(total.Events, result.Events...)
		total.MayBeDeleted = append(total.MayBeDeleted, result.MayBeDeleted...)
	}
	return total, nil
}

// ByPartition groups changes by the number of their partition, and keeps their order within each group.
func ByPartition(placement *wire.Placement, changes []change.Change) [][]change.Change {
	if placement.Partitions == 1 {
		return [][]change.Change{changes}
	}
	groups := make([][]change.Change, placement.Partitions)
	for i := range changes {
		number := placement.Of(changes[i].Key)
		groups[number] = append(groups[number], changes[i])
	}
	return groups
}
