package history

// When a stream's records are converted to a new schema, their old versions are converted in place. To convert them
// as they are read would be cheaper, but a dropped field would stay in the database, and would come back with the
// stream's removal or with a new field of that name.
//
// The catalog records each rewrite, and so does the checkpoint of each history that took part. A history that lacks
// one, because its database was restored from before it, begins again.

import (
	"context"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// rewrites has, by key expression, the last rewrite of those keys.
const rewrites = catalog.Table[rewrite](catalog.HistoryRewrites)

type rewrite struct {
	Keys    keyexpr.Expr   `json:"keys"`
	Version change.Version `json:"version"`
}

// Convert returns the new value of a put, or nil to leave it as it is. It must leave a converted value as it is.
type Convert func(put *change.Change) []byte

// Rewrite converts every kept version of some keys. The storages' present rows must have been converted already. It may
// be repeated after an error.
func (s *Service) Rewrite(ctx context.Context, keys keyexpr.Expr, convert Convert) error {
	// A checkpoint names only its last rewrite, so they have to end in the order of their versions.
	s.rewriting.Lock()
	defer s.rewriting.Unlock()
	recorders := s.recorders.Load()
	stored := catalog.Pager[change.Point]{Catalog: s.options.Catalog, Table: companions}
	if len(*recorders) == 0 && !stored.Any() {
		return nil
	}
	unconcerned := func(r *recorder) bool { return !r.spec.Load().meets(keys) }
	concerned := slices.DeleteFunc(slices.Clone(*recorders), unconcerned)
	version := s.options.Clock.Reserve(1)
	for _, r := range concerned {
		if err := r.rewrite(ctx, keys, convert, version); err != nil {
			return err
		}
	}
	beganAgain := func(r *recorder) bool { return r.snapshot.Load().checkpoint.Rewritten != version }
	if recorders != s.recorders.Load() || slices.ContainsFunc(concerned, beganAgain) {
		// One history may have copied another that was not converted yet.
		return wire.Errorf(wire.Unavailable, "the storages changed meanwhile; try again")
	}
	return s.options.Sequencer.Write(ctx, nil, rewrites.Put(keys.String(), rewrite{Keys: keys, Version: version}))
}

// rewrite converts the versions in one companion. It reads backwards, because trimming may meanwhile move versions to
// their base rows, which come first in the order of the rows.
func (r *recorder) rewrite(ctx context.Context, keys keyexpr.Expr, convert Convert, version change.Version) error {
	end := r.options.Feed.End().Index
	state, err := r.wait(ctx, func(state *snapshot) bool { return r.current(state, end) && state.complete })
	if err != nil {
		return err
	}
	rest := &span{reverse: true, rows: pageRows}
	rest.from, rest.to = rowBounds(keys)
	for rest != nil {
		page := *rest
		var after *span
		err := r.do(ctx, state, func(ctx context.Context) (err error) {
			after, err = r.rewritePage(ctx, page, keys, convert)
			return err
		})
		if err != nil {
			return err
		}
		rest = after
	}
	return r.do(ctx, state, func(ctx context.Context) error {
		c := r.next.checkpoint
		c.Rewritten = version
		return r.writeDurably(ctx, c)
	})
}

func (r *recorder) rewritePage(ctx context.Context, s span, keys keyexpr.Expr, convert Convert) (*span, error) {
	records, rest, err := r.ownReader().records(ctx, s)
	if err != nil {
		return nil, err
	}
	var rows []*change.Change
	for i := range records {
		record := &records[i]
		if record.Op != change.Put || !keys.Matches(record.Key) {
			continue
		}
		if value := convert(&record.Change); value != nil {
			record.Value = value
			rows = append(rows, record.row(record.rowKey, record.rowVersion.Plus(1)))
		}
	}
	return rest, r.write(ctx, storage.Batch{Changes: storage.Newest(rows)}, r.next.checkpoint)
}

// lastRewrite returns the version of the last rewrite of any keys that a checkpoint follows.
func (s *Service) lastRewrite(c *checkpoint) (last change.Version, err error) {
	parts := c.Parts
	if c.Backfill != nil {
		parts = append(slices.Clip(parts), part{Keys: c.Backfill.Keys})
	}
	err = rewrites.Scan(s.options.Catalog, rewrites.Span(""), func(_ string, done *rewrite) bool {
		concerned := slices.ContainsFunc(parts, func(p part) bool { return p.Keys.Intersects(done.Keys) })
		if concerned && done.Version.After(last) {
			last = done.Version
		}
		return true
	})
	return last, err
}
