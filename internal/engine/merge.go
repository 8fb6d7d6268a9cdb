package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/wire"
)

var errNothingNew = errors.New("the commit has nothing that is newer")

// mergedVersions holds, by key, the version of the last change that was merged into a key whose home keeps no rows.
// It stands in for the row, and lives as long as a tombstone. Without it, a change that a link brings again after a
// crash, or that two links bring, would be logged twice.
const mergedVersions = catalog.Table[change.Version](catalog.MergedVersions)

// Merge logs commits in which changes may have their versions already, such as those that a link brings.
//
// It leaves out each such change that is not newer than its key's row, or that a newer wildcard delete covers. It also
// leaves out the rewrite of a row that has expired, the keys of this hub's views, and a commit that then has no
// changes. The records, if any, are logged after the commits. Merge waits while a home is down, and returns how many
// changes it logged.
func (p *Partition) Merge(
	ctx context.Context, commits []change.Commit, records ...commitlog.Record,
) (merged int, err error) {
	return p.MergeIf(ctx, commits, nil, records...)
}

// Admit reports whether to log a change that already has a version. The row is the current one of the change's key,
// without its value, or the zero Change if there is none. Admit may raise the change's version. It runs on the
// sequencer's goroutine, so it must be quick.
type Admit func(c *change.Change, row change.Change) bool

// MergeIf is like Merge, but it also leaves out the changes that admit refuses. Admit may be nil.
func (p *Partition) MergeIf(
	ctx context.Context, commits []change.Commit, admit Admit, records ...commitlog.Record,
) (merged int, err error) {
	var keys, rowless []string
	for _, commit := range commits {
		for i := range commit.Changes {
			c := &commit.Changes[i]
			p.Clock.Observe(c.Version)
			if p.Storages.Home(c.Key).Keeps() {
				keys = append(keys, c.Key)
			} else if !c.Version.IsZero() {
				rowless = append(rowless, c.Key)
			}
		}
	}
	slices.Sort(keys)
	slices.Sort(rowless)
	keys = slices.Compact(keys)
	for {
		if err := p.WaitForCapacity(ctx, commits); err != nil {
			return 0, err
		}
		merged, err = p.merge(ctx, keys, rowless, commits, admit, records)
		if !errors.Is(err, sequencer.ErrStale) {
			return merged, err
		}
	}
}

// mergeBase returns the rows that merged changes are compared with, and the index of the log that those rows reflect.
// A rowless key is one whose home keeps no rows. It gets a row that has only its version from mergedVersions.
func (p *Partition) mergeBase(ctx context.Context, keys, rowless []string) (map[string]change.Change, uint64, error) {
	rows, since, err := p.Storages.Rows(ctx, keys)
	if err != nil || len(rowless) == 0 {
		return rows, since, err
	}
	since = min(since, p.Feed.End().Index)
	now := p.Clock.Now()
	for _, key := range rowless {
		version, err := mergedVersions.Get(p.Catalog, key, now)
		if err != nil {
			return nil, 0, err
		}
		rows[key] = change.Change{}
		if version != nil {
			rows[key] = change.Change{Version: *version}
		}
	}
	return rows, since, nil
}

// merge makes one attempt of MergeIf. The rowless keys must be sorted.
//
// Its first request logs nothing, and only makes the sequencer bring the rows up to date. The commits follow with no
// other request between them, so each is decided on the rows as the previous one left them.
func (p *Partition) merge(
	ctx context.Context, keys, rowless []string, commits []change.Commit, admit Admit, records []commitlog.Record,
) (merged int, err error) {
	rows, since, err := p.mergeBase(ctx, keys, rowless)
	if err != nil {
		return 0, err
	}
	rememberUntil := p.Clock.Now().Add(p.Storages.TombstoneRetention())
	current := false
	refresh := &sequencer.Guard{Rows: rows, Since: since, Decide: func(*sequencer.Request) error {
		current = true
		return errNothingNew
	}}
	requests := []*sequencer.Request{{Guard: refresh}}
	logged := 0
	decide := &sequencer.Guard{Decide: func(r *sequencer.Request) error {
		if !current {
			return sequencer.ErrStale
		}
		had := len(r.Commit.Changes)
		kept := r.Commit.Changes[:0]
		isRewrite := r.Commit.Attributes[wire.AttributeRewrite] != ""
		for _, c := range r.Commit.Changes {
			if p.Sequencer.Reserved(c.Key) != nil {
				continue
			}
			// A rewrite's version follows that of its row's expiry, so it would otherwise put the row a second time.
			if isRewrite && rows[c.Key].Op == change.Expire {
				continue
			}
			if !c.Version.IsZero() {
				refused := admit != nil && !admit(&c, rows[c.Key])
				if refused || !c.Version.After(rows[c.Key].Version) || p.Shadowed(&c) {
					continue
				}
			}
			rows[c.Key] = change.Change{Op: c.Op, Version: c.Version}
			kept = append(kept, c)
			if _, found := slices.BinarySearch(rowless, c.Key); found {
				r.Records = append(r.Records, mergedVersions.PutUntil(c.Key, c.Version, rememberUntil))
			}
		}
		r.Commit.Changes = kept
		logged += len(kept)
		if had > 0 && len(kept) == 0 {
			return errNothingNew
		}
		return nil
	}}
	for _, commit := range commits {
		requests = append(requests, &sequencer.Request{Commit: commit, Guard: decide})
	}
	if len(records) > 0 {
		requests = append(requests, &sequencer.Request{Records: records, Guard: decide})
	}
	for _, ticket := range p.Sequencer.SubmitAll(requests...) {
		if _, err := ticket.Wait(ctx); err != nil && !errors.Is(err, errNothingNew) {
			return 0, err
		}
	}
	return logged, nil
}
