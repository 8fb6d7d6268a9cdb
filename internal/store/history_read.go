package store

// This file has the reads and the edits of the storages' histories.

import (
	"bytes"
	"context"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// historySelection returns the selection of some keys, in the named storage or else wherever their history is.
func (set *Set) historySelection(keys keyexpr.Expr, name string, sees func(key string) bool) history.Selection {
	t := set.table()
	selection := history.Selection{Keys: keys, Storage: name, Sees: sees}
	for _, s := range t.homesIn(layout.Scope{Keys: keys}) {
		answers := func(key string) bool { return t.home(key) == s }
		selection.Homes = append(selection.Homes, history.Home{ID: s.ID(), Keys: s.routes.Outer(), Answers: answers})
	}
	return selection
}

// Changes begins a read of the history of q.Keys during q.History, from the changes after a stamp on. Sees may be nil.
func (set *Set) Changes(
	ctx context.Context, q *query.Query, after history.Stamp, sees func(key string) bool,
) (*history.Changes, error) {
	return set.history.Changes(ctx, set.historySelection(q.Keys, q.Storage, sees), *q.History, after)
}

// withHistory returns the reader of a query. For one with "at" or "history", that reads the history in place of the
// storages. Page says that the query needs only one page of its rows.
func (set *Set) withHistory(q *query.Query, reader Reader, page bool) Reader {
	if !q.At.IsZero() || q.History != nil {
		reader.Source = historySource{set: set, query: q, inKeyOrder: page && len(q.Sort) == 0}
	}
	return reader
}

// historySource implements batch.Source.
type historySource struct {
	set   *Set
	query *query.Query
	// inKeyOrder says that the scan is for a page in the order of the keys, and so need not read the other pages.
	inKeyOrder bool
}

func (s historySource) Scan(ctx context.Context, request batch.Request, visit batch.Visit) (wire.Scan, error) {
	var window history.Window
	// passed counts the rows for the page, except those of window.After, which the previous page may have had.
	var passed atomic.Int64
	if s.inKeyOrder {
		ranker, err := read.Binding{}.NewRanker(s.query)
		if err != nil {
			return wire.Scan{}, err
		}
		limit := int64(query.NewPage(s.query, ranker).Limit())
		// With no sort, a rank starts with the key and a zero byte. A short token has no rank, and so no window.
		after, _, _ := bytes.Cut(ranker.After(), []byte{0})
		window.After = string(after)
		if s.query.Token == "" || window.After != "" {
			window.Enough = func() bool { return passed.Load() > limit }
		}
		request.Workers = 1 // More workers would let the scan run further ahead of the count.
	}
	rows := func(ctx context.Context, _ batch.Request, yield func(*change.Change) bool) (wire.Scan, error) {
		return s.set.ScanHistory(ctx, s.query, request.Sees, window, func(c *change.Change) bool {
			if c.Key == window.After {
				passed.Add(-1)
			}
			c.Expires = 0 // A version counts although it has expired since.
			return yield(c)
		})
	}
	return batch.FromRows(rows).Scan(ctx, request, func(worker int, b *batch.Batch) error {
		passed.Add(int64(b.Count()))
		return visit(worker, b)
	})
}

// ScanHistory passes to yield a window of the changes during q.History or, if that is nil, of the values at q.At. Sees
// may be nil.
func (set *Set) ScanHistory(
	ctx context.Context, q *query.Query, sees func(key string) bool, window history.Window,
	yield func(*change.Change) bool,
) (wire.Scan, error) {
	if q.History == nil {
		return set.history.At(ctx, set.historySelection(q.Keys, q.Storage, sees), q.At, window, yield)
	}
	changes, err := set.Changes(ctx, q, "", sees)
	if err != nil {
		return wire.Scan{}, err
	}
	err = changes.Each(ctx, window, yield)
	return changes.Scan(), err
}

// EraseHistory removes every version of a key from the histories for good, except for the value that it has.
func (set *Set) EraseHistory(ctx context.Context, key string) (erased wire.Erased, err error) {
	// Every write that is older than this version is logged once the sequencer has drained, and so is in the row.
	below := set.Clock.Reserve(1)
	if err := set.Sequencer.Drain(ctx); err != nil {
		return erased, err
	}
	row, err := set.Get(ctx, key, set.Feed.End().Index)
	if err != nil {
		return erased, wire.Errorf(wire.Unavailable,
			"nothing was erased, because the key's present value cannot be read; try again later: %v", err)
	}
	if row.Live(set.Clock.Now()) {
		erased.Present = row.Version
		below = row.Version
	}
	return erased, set.history.Erase(ctx, key, below)
}

// RewriteHistory runs history.Service.Rewrite.
func (set *Set) RewriteHistory(ctx context.Context, keys keyexpr.Expr, convert history.Convert) error {
	return set.history.Rewrite(ctx, keys, convert)
}
