package history

import (
	"context"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Selection says which keys a read is of.
type Selection struct {
	Keys keyexpr.Expr
	// Sees, if set, limits the keys that exist for the reader.
	Sees func(key string) bool
	// Storage, if set, names the storage that answers, for those of the keys that it has.
	Storage string
	// Homes has the homes of the keys.
	Homes []Home
}

// Home is a storage that is home to some keys of a read.
type Home struct {
	ID layout.ID
	// Keys has all of those keys, and Answers reports whether a key is one of them.
	Keys    keyexpr.Expr
	Answers func(key string) bool
}

// target is one companion's part in a read.
type target struct {
	reader *reader
	keys   keyexpr.Expr
	// wants reports whether the target answers for a key, and the reader may see it.
	wants func(key string) bool
	// start is the time from which the target's history is complete, and windowStart that from which it is asked to be.
	start, windowStart Instant
}

// end returns the first instant that the target's snapshot may lack changes of. A read stops there, so that it sees
// each commit whole or not at all, however many scans it takes.
func (t *target) end() Instant { return Instant(t.reader.snapshot.applied.Version.Time) + 1 }

// require fails unless the target can answer from an instant on, and has its reads verify that it still can.
func (t *target) require(from Instant) error {
	if from < t.start {
		return errTooEarly(from, max(t.start, t.windowStart))
	}
	t.reader.needs = from
	return nil
}

// targets returns the companions that answer for a selection, once they have every change that has been logged.
func (s *Service) targets(ctx context.Context, selection Selection) ([]*target, error) {
	keys := selection.Keys
	if name := selection.Storage; name != "" {
		for _, r := range s.list() {
			if spec := r.spec.Load(); r.id.Name == name && !spec.Leaving {
				t, err := r.target(ctx, selection, spec.Keys, spec.Keys.Matches)
				return []*target{t}, err
			}
		}
		return nil, wire.Errorf(wire.Invalid, "storage %.80q keeps no history; see: freshet storage list", name)
	}
	if r := s.holderOf(keys, selection.Homes); r != nil {
		t, err := r.target(ctx, selection, keys, nil)
		return []*target{t}, err
	}
	var targets []*target
	for _, home := range selection.Homes {
		r := s.holderOf(home.Keys, []Home{home})
		if r == nil {
			return nil, wire.Errorf(wire.Invalid, "no storage keeps the history of all the keys %s; "+
				"narrow them, or give their storage the setting history, see: freshet storage add --help", keys)
		}
		t, err := r.target(ctx, selection, home.Keys, home.Answers)
		if err != nil {
			return nil, err
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// holderOf returns the best recorder among those that are meant to have all of some keys, or nil. That is one that
// can answer, and of those a home before a replica.
func (s *Service) holderOf(keys keyexpr.Expr, homes []Home) (best *recorder) {
	bestRank := -1
	for _, r := range s.list() {
		spec := r.spec.Load()
		if !spec.Keys.Includes(keys) && !spec.Settled.Includes(keys) {
			continue
		}
		rank := 0
		if slices.ContainsFunc(homes, func(home Home) bool { return home.ID == r.id }) {
			rank++
		}
		state := r.snapshot.Load()
		if _, covered := state.checkpoint.start(keys); covered && state.attached {
			rank += 2
		}
		if rank > bestRank {
			best = r
			bestRank = rank
		}
	}
	return best
}

// target waits until the recorder can answer for those keys of a selection that lie within some others. Answers may be
// nil.
func (r *recorder) target(
	ctx context.Context, selection Selection, within keyexpr.Expr, answers func(key string) bool,
) (*target, error) {
	if within.Includes(selection.Keys) {
		within = selection.Keys
	}
	end := r.options.Feed.End().Index
	t := &target{keys: selection.Keys, windowStart: r.service.windowStart(r.spec.Load())}
	state, err := r.waitForRequest(ctx, func(state *snapshot) (covered bool) {
		t.start, covered = state.checkpoint.start(within)
		return covered && r.current(state, end)
	})
	t.reader = &reader{recorder: r, snapshot: state}
	t.wants = func(key string) bool {
		seen := selection.Sees == nil || selection.Sees(key)
		return selection.Keys.Matches(key) && seen && (answers == nil || answers(key))
	}
	return t, err
}

// describe returns what "explain" says of a read that has ended.
func describe(targets []*target, how string) wire.Scan {
	scan := wire.Scan{Native: how}
	var names []string
	for _, t := range targets {
		names = append(names, t.reader.recorder.id.Name)
		scan.Fetched += t.reader.examined
	}
	scan.Storage = strings.Join(names, ", ")
	return scan
}
