package store

import (
	"context"
	"errors"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

type (
	// Result is the answer to a query.
	Result = read.Result
	// Reader says on whose behalf a query runs.
	Reader = read.Reader
	// Level asks for some names of one level of the key tree.
	Level = read.Level
)

// Query returns a page of the rows of a valid query, from the homes of its keys or from the storage that it names.
func (set *Set) Query(ctx context.Context, q *query.Query, reader Reader) (result *Result, err error) {
	reader = set.withHistory(q, reader, true)
	err = set.withTargets(ctx, q, func(targets []read.Target) error {
		result, err = read.Query(ctx, targets, q, reader, set.Clock.Now())
		return err
	})
	return result, err
}

// Scan passes all rows of a valid query to a visitor, from the homes of its keys or from the storage that it names.
func (set *Set) Scan(
	ctx context.Context, q *query.Query, reader Reader, scan read.Scan,
) (scans []wire.Scan, err error) {
	reader = set.withHistory(q, reader, false)
	err = set.withTargets(ctx, q, func(targets []read.Target) error {
		scans, err = read.ScanAll(ctx, targets, q, reader, set.Clock.Now(), scan)
		return err
	})
	return scans, err
}

// withTargets calls run with the storages that a query reads. It does so again if they change meanwhile.
func (set *Set) withTargets(ctx context.Context, q *query.Query, run func([]read.Target) error) error {
	after, err := set.Index(ctx, q.After)
	if err != nil {
		return err
	}
	return set.withStableTable(func(t *routingTable) error {
		targets, err := t.targets(q.Storage, q.Keys, after)
		if err != nil {
			return err
		}
		return run(targets)
	})
}

// Walk passes the rows of keys with from <= key < to to yield, in key order, until yield returns false. An empty
// bound is open. Tombstones and expired puts come too. The rows are those of the named storage or, if the name is
// empty, those of each key's home, once the storages have applied the log up to an index. They are read a page at a
// time, so they are of different moments. A row is valid only during the call.
func (set *Set) Walk(
	ctx context.Context, name string, keys keyexpr.Expr, from, to string, after uint64, yield func(*change.Change) bool,
) error {
	for {
		targets, err := set.table().targets(name, keys, after)
		if err != nil {
			return err
		}
		var last string
		err = read.Walk(ctx, targets, keys, from, to, func(row *change.Change) bool {
			last = row.Key
			return yield(row)
		})
		if !errors.Is(err, worker.ErrStale) {
			return err
		}
		// The homes may have changed, so the walk goes on from its last key under the new routing table.
		if last != "" {
			from = keyexpr.Successor(last)
		}
	}
}

// Names lists one level of the key tree from the homes of its keys.
func (set *Set) Names(ctx context.Context, level Level) (names []string, err error) {
	if len(level.Keys) == 0 {
		level.Keys = []keyexpr.Expr{keyexpr.Everything()}
	}
	err = set.withStableTable(func(t *routingTable) error {
		names = nil
		for _, keys := range level.Keys {
			targets, err := t.targets("", keys, 0)
			if err != nil {
				return err
			}
			if names, err = read.Names(ctx, targets, &level, keys, names, set.Clock.Now()); err != nil {
				return err
			}
		}
		return nil
	})
	return names, err
}

// targets returns the named storage or, if the name is empty, the homes of some keys. It leaves out those that keep
// nothing.
func (t *routingTable) targets(name string, keys keyexpr.Expr, after uint64) (targets []read.Target, err error) {
	asked := layout.Scope{Keys: keys}
	if name == "" {
		for i, s := range t.homesIn(asked) {
			if s.Keeps() {
				targets = append(targets, &target{table: t, storage: s, asked: asked, after: after, first: i == 0})
			}
		}
		return targets, nil
	}
	switch s := t.named(name); {
	case s == nil || s.leaving:
		return nil, ErrNoStorage(name)
	case s.Merging():
		return nil, wire.Errorf(wire.Unavailable,
			"%s has yet to be merged with a storage that was adopted; see: freshet status", s)
	case s.Keeps():
		targets = append(targets, &target{table: t, storage: s, asked: asked, after: after, byName: true})
	}
	return targets, nil
}

// target implements read.Target.
type target struct {
	table   *routingTable
	storage *Storage
	// asked has the keys that are read, and after is the log index that the read has to see.
	asked layout.Scope
	after uint64
	// byName says that the storage answers for all of its keys, and not only for those that it is home to.
	byName bool
	// first says that no earlier home has any of the asked keys.
	first bool
}

func (t *target) Name() string       { return t.storage.Name }
func (t *target) Keys() keyexpr.Expr { return t.storage.Keys() }

func (t *target) Answers(key string) bool {
	if t.byName {
		return t.storage.Follows(key)
	}
	return t.table.home(key) == t.storage
}

func (t *target) Read(ctx context.Context, run func(read.Handle) (storage.Marks, error)) error {
	s := t.storage
	_, err := s.worker.Read(ctx, s.set.terms(t.table, t.ready), func(v *worker.View) (storage.Marks, error) {
		return run(read.Handle{Driver: v.Driver, Indexes: v.Indexes, Exact: t.exact(v)})
	})
	return err
}

func (t *target) Columns() read.Cache {
	if cache := t.storage.set.columns; cache != nil {
		return cache.Source(cachedStorage{t})
	}
	return nil
}

// bookmarkBytes is about how much of the log a bookmark's function reads.
const bookmarkBytes = 4 << 20

func (t *target) Bookmark() read.Recent {
	applied := t.storage.worker.View().Applied.Index
	return func(ctx context.Context, visit func(*change.Change)) error {
		entries, err := t.storage.set.Feed.Read(ctx, applied, bookmarkBytes)
		if err != nil && !errors.Is(err, commitlog.ErrTrimmed) {
			return err
		}
		for _, entry := range entries {
			for i := range entry.Commit.Changes {
				visit(&entry.Commit.Changes[i])
			}
		}
		return nil
	}
}

func (t *target) ready(v *worker.View) bool {
	if t.byName {
		return v.Fulfils(t.table.desired(t.storage), t.after)
	}
	return t.storage.serves(t.table, v, t.after)
}

// exact reports whether the storage answers for every row that it has among the asked keys.
func (t *target) exact(v *worker.View) bool {
	s := t.storage
	onlyOwnKeys := !v.Checkpoint.Extra && v.Desired == t.table.desired(s)
	if t.byName {
		return onlyOwnKeys || s.scope.Covers(t.asked)
	}
	// The default storage's scope leaves out the keys of all others, so it shares no key with an earlier home.
	homeOfOwnKeys := t.first || s.region.Rest
	return s.assignment != nil && (onlyOwnKeys && homeOfOwnKeys || s.region.Covers(t.asked))
}
