package replica

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Walk passes the rows of keys with from <= key < to to yield, in key order, until
// that returns false. An empty bound is open. Tombstones and expired puts come too.
// The rows are the named storage's or, with "", each key's home's, once those have
// the log up to an index. They are read a page at a time, so they are of different
// moments, and no database waits on yield. A row is valid only during the call.
func (set *Set) Walk(ctx context.Context, storage string, keys keyexpr.Expr, from, to string, after uint64, yield func(*change.Change) bool) error {
	first, end := keys.Bounds()
	if from = max(from, first); to == "" || end != "" && end < to {
		to = end
	}
	targets := set.HomesIn(keys)
	if storage != "" {
		s, ok := set.Named(storage)
		if !ok || s.leaving {
			return wire.Errorf(wire.NotFound, "there is no storage %.80q; see: freshet storage list", storage)
		}
		targets = []*Storage{s}
	}
	var cursors []*cursor
	for _, s := range targets {
		if s.Keeps() && (to == "" || from < to) {
			cursors = append(cursors, &cursor{of: s, from: from, to: to, after: after, wanted: func(key string) bool {
				return keys.Matches(key) && s.Scope.contains(key) && (storage != "" || set.Home(key) == s)
			}})
		}
	}
	return merge(ctx, cursors, yield)
}

// cursor is a place in one storage's rows.
type cursor struct {
	of       *Storage
	from, to string
	after    uint64
	wanted   func(key string) bool
	rows     []*change.Change
	ended    bool
}

// load reads pages until it has a row, or there is none left.
func (c *cursor) load(ctx context.Context) error {
	for len(c.rows) == 0 && !c.ended {
		_, err := c.of.read(ctx, c.of.set.Patience, func(v *view) bool { return v.answers(c.after) }, func(v *view) (marks storage.Marks, err error) {
			c.rows, c.from, marks, err = page(ctx, v.driver, c.from, c.to, c.wanted)
			return marks, err
		})
		if err != nil {
			return err
		}
		c.ended = c.from == ""
	}
	return nil
}

func merge(ctx context.Context, cursors []*cursor, yield func(*change.Change) bool) error {
	for {
		var least *cursor
		for _, c := range cursors {
			if err := c.load(ctx); err != nil {
				return err
			}
			if len(c.rows) > 0 && (least == nil || c.rows[0].Key < least.rows[0].Key) {
				least = c
			}
		}
		if least == nil || !yield(least.rows[0]) {
			return nil
		}
		least.rows = least.rows[1:]
	}
}
