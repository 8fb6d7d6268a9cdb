package router

// This file ranks groups, and collects a page of them.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// groupRanker makes the ranks of groups. It is not safe for concurrent use.
type groupRanker struct {
	sort    []query.Sort
	outputs []aggregate.Output
	// columns has the index of each sort term's column.
	columns []int
	buffer  []byte
}

func newGroupRanker(q *query.Query, plan *aggregate.Plan) *groupRanker {
	g := &groupRanker{sort: q.Sort, outputs: plan.Outputs()}
	for _, term := range q.Sort {
		g.columns = append(g.columns, ColumnOf(g.outputs, term))
	}
	return g
}

// rank returns a group's rank, which is valid until the next call.
func (g *groupRanker) rank(group []byte, values []expr.Value) []byte {
	rank := g.buffer[:0]
	for i, column := range g.columns {
		start := len(rank)
		rank = expr.AppendSortKey(rank, values[column], g.outputs[column].Type.Kind)
		if g.sort[i].Desc {
			expr.InvertSortKey(rank[start:])
		}
	}
	// The last byte keeps the rank from being empty when there is no group_by.
	g.buffer = append(append(rank, group...), 0)
	return g.buffer
}

// groupPage collects a page of groups from several goroutines.
type groupPage struct {
	query  *query.Query
	plan   *aggregate.Plan
	reader Reader
	// after is the rank at which the previous page has ended.
	after []byte

	lock sync.Mutex
	page *query.Page
	row  change.Change
}

// groupOfferer offers groups to a page for one goroutine. It takes the lock only for a group that may belong there.
type groupOfferer struct {
	page   *groupPage
	ranker *groupRanker
	// cutoff is the page's, as of the last offer.
	cutoff []byte
	// inOrder says that the ranks rise, so that none is wanted after the first that is past the cutoff.
	inOrder bool
}

func (p *groupPage) newOfferer(inOrder bool) *groupOfferer {
	return &groupOfferer{page: p, ranker: newGroupRanker(p.query, p.plan), inOrder: inOrder}
}

// offerers returns a function that offers groups from some number of workers.
func (p *groupPage) offerers(workers int, inOrder bool) read.EmitGroup {
	offerers := make([]*groupOfferer, workers)
	for i := range offerers {
		offerers[i] = p.newOfferer(inOrder)
	}
	return func(worker int, group []byte, values []expr.Value) error {
		return offerers[worker].offer(group, values)
	}
}

func (o *groupOfferer) offer(group []byte, values []expr.Value) error {
	p := o.page
	rank := o.ranker.rank(group, values)
	late := o.cutoff != nil && bytes.Compare(rank, o.cutoff) >= 0
	if late && o.inOrder {
		return read.ErrEnoughGroups
	}
	if late || bytes.Compare(rank, p.after) <= 0 {
		return nil
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	p.row.Value = p.plan.AppendRow(p.row.Value[:0], values)
	p.page.OfferRanked(&p.row, rank)
	o.cutoff = p.page.Cutoff()
	return p.reader.hold(p.page.Bytes())
}

// Groups returns one page of the groups that EachGroup gives, in the query's order. Its rows have no key.
func (r *Router) Groups(ctx context.Context, q *query.Query, reader Reader) (*store.Result, error) {
	plan, err := reader.Binding.Compile(r.Secrets)
	if err != nil {
		return nil, err
	}
	ranker, err := query.NewOpaqueRanker(q.Token, fmt.Sprint("groups", q.Sort, q.GroupBy))
	if err != nil {
		return nil, wire.AsProblem(err, wire.Invalid)
	}
	newPage := func() *groupPage {
		row := change.Change{Op: change.Put, JSON: true, ContentType: change.JSONType}
		page := query.NewPage(q, ranker)
		return &groupPage{query: q, plan: plan, reader: reader, after: ranker.After(), page: page, row: row}
	}
	// Groups that come in their own order can stop at the end of the page, unless the query sorts them otherwise.
	stopsEarly := len(q.Sort) == 0 && !q.Explain
	// If all groups are in one partition on this node, they are finished there on several cores. They fill a page of
	// their own, because the partition may move meanwhile, and then be asked again.
	var direct *groupPage
	reader.finishGroups = func(ctx context.Context, grouping *read.Grouping) error {
		page := newPage()
		finished, err := grouping.FinishUnordered(ctx, page.offerers(grouping.Workers(), false))
		if !finished && err == nil {
			err = grouping.FinishSorted(ctx, page.offerers(grouping.Workers(), stopsEarly))
		}
		if err == nil {
			direct = page
		}
		return err
	}
	merged := newPage()
	finisher := plan.NewFinisher(merged.newOfferer(stopsEarly).offer)
	scans, err := r.mergeGroups(ctx, q, reader, finisher)
	if err == nil && direct == nil {
		err = finisher.Close()
	}
	if err != nil && !errors.Is(err, read.ErrEnoughGroups) {
		return nil, asInvalidQuery(err)
	}
	result := &store.Result{Scans: scans}
	result.Rows, result.Token = cmp.Or(direct, merged).page.Finish()
	return result, nil
}
