package router

// This file runs aggregates. Each partition streams its partial result in the order of the groups, and the asking node
// merges those streams and finishes one group at a time. So no node holds all groups in memory.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// minScanMemory is the least memory with which a partition sorts or groups.
const minScanMemory = 256 << 10

// LeaseScanMemory takes memory for one partition's part in a sort or an aggregate that has some parts. The parts
// together get half of what is free. A query that starts while others run thus spills sooner, and seldom has to wait.
func (r *Router) LeaseScanMemory(ctx context.Context, parts int) (bytes int, release func(), err error) {
	lease := r.ScanMemory.Lease(nil)
	for bytes = r.ScanMemory.Free() / 2 / max(1, parts); bytes > minScanMemory; bytes /= 2 {
		if lease.Try(bytes) {
			return bytes, lease.Release, nil
		}
	}
	return minScanMemory, lease.Release, lease.Grow(ctx, minScanMemory)
}

func (r *Router) groupsHere(
	ctx context.Context, p *engine.Partition, request QueryRequest, emit Emit,
) (scans []wire.Scan, err error) {
	q, reader, err := r.OpenQuery(p, request)
	if err != nil {
		return nil, err
	}
	plan, err := reader.Binding.Compile(r.Secrets)
	if err != nil {
		return nil, err
	}
	memory, release, err := r.LeaseScanMemory(ctx, request.Parts)
	if err != nil {
		return nil, err
	}
	defer release()
	grouping := read.NewGrouping(plan, r.Spill, memory)
	defer grouping.Close()
	scans, err = p.Storages.Scan(ctx, q, reader, grouping.Scan())
	if err != nil {
		return nil, err
	}
	return scans, grouping.Emit(ctx, aggregate.SinkFunc(emit))
}

// ColumnOf returns the index of the output column that a sort term names, or -1.
func ColumnOf(outputs []aggregate.Output, term query.Sort) int {
	name := strings.Join(term.Path, ".")
	return slices.IndexFunc(outputs, func(output aggregate.Output) bool { return output.Name == name })
}

// EachGroup runs the grouped plan of reader.Binding on a query's rows, and passes each group that passes having to
// visit, in the order of the groups' values. The rank of a group is bytes that sort as the query's sort terms require,
// each of which must name a column. Both arguments are valid only during the call.
func (r *Router) EachGroup(
	ctx context.Context, q *query.Query, reader Reader, visit func(rank []byte, values []expr.Value) error,
) ([]wire.Scan, error) {
	plan, err := reader.Binding.Compile(r.Secrets)
	if err != nil {
		return nil, err
	}
	return r.eachGroup(ctx, q, reader, plan, visit)
}

func (r *Router) eachGroup(
	ctx context.Context, q *query.Query, reader Reader, plan *aggregate.Plan,
	visit func(rank []byte, values []expr.Value) error,
) ([]wire.Scan, error) {
	outputs := plan.Outputs()
	columns := make([]int, len(q.Sort))
	for i, term := range q.Sort {
		columns[i] = ColumnOf(outputs, term)
	}
	var rank []byte
	finisher := plan.NewFinisher(func(group []byte, values []expr.Value) error {
		rank = rank[:0]
		for i, column := range columns {
			start := len(rank)
			rank = expr.AppendSortKey(rank, values[column], outputs[column].Type.Kind)
			if q.Sort[i].Desc {
				expr.InvertSortKey(rank[start:])
			}
		}
		// The last byte keeps the rank from being empty when there is no group_by.
		rank = append(append(rank, group...), 0)
		return visit(rank, values)
	})
	request := r.NewQueryRequest(q, reader)
	answers, err := r.calls.groups.Merge(ctx, r.Placement().In(q.Keys), request, finisher.Add)
	if err == nil {
		err = finisher.Close()
	}
	if _, isUsers := errors.AsType[*aggregate.Error](err); isUsers {
		err = wire.AsProblem(err, wire.Invalid)
	}
	return slices.Concat(answers...), err
}

// errPageFull stops the groups of a query that has no sort, once they no longer fit its page.
var errPageFull = errors.New("the page is full")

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
	page := query.NewPage(q, ranker)
	row := change.Change{Op: change.Put, JSON: true, ContentType: change.JSONType}
	scans, err := r.eachGroup(ctx, q, reader, plan, func(rank []byte, values []expr.Value) error {
		switch cutoff := page.Cutoff(); {
		case cutoff != nil && len(q.Sort) == 0 && !q.Explain:
			return errPageFull
		case cutoff != nil && bytes.Compare(rank, cutoff) >= 0, bytes.Compare(rank, ranker.After()) <= 0:
			return nil
		}
		row.Value = plan.AppendRow(row.Value[:0], values)
		page.OfferRanked(&row, rank)
		return reader.hold(page.Bytes())
	})
	if err != nil && !errors.Is(err, errPageFull) {
		return nil, err
	}
	result := &store.Result{Scans: scans}
	result.Rows, result.Token = page.Finish()
	return result, nil
}
