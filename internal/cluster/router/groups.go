package router

// This file runs aggregates. Each partition streams its partial result in the order of the groups, and the asking node
// merges those streams and finishes one group at a time. So no node holds all groups in memory. As a shortcut, a page
// of groups that are all on this node is made on several cores, and without a sort if they fit the memory.

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// groupsHere aggregates the rows of a partition, and emits its partial result in the order of the groups.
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
	most := math.MaxInt
	if len(q.GroupBy) == 0 && plan.Sets() == 0 {
		most = 0 // A count or a sum of all rows has one group, whose size does not grow with the rows.
	}
	memory, release, err := r.LeaseScanMemory(ctx, request.Parts, most)
	if err != nil {
		return nil, err
	}
	defer release()
	grouping := read.NewGrouping(plan, r.Spill, memory)
	defer grouping.Close()
	finish := request.reader.finishGroups
	finishesHere := finish != nil && request.Parts == 1
	// A page in the order of the groups is left to the sort, which can stop at the end of the page.
	if finishesHere && (len(q.Sort) > 0 || plan.HasOneGroup()) {
		grouping.ForgoOrder()
	}
	scans, err = p.Storages.Scan(ctx, q, reader, grouping.Scan())
	if err != nil {
		return nil, err
	}
	if finishesHere {
		return scans, finish(ctx, grouping)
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
	ranker := newGroupRanker(q, plan)
	finisher := plan.NewFinisher(func(group []byte, values []expr.Value) error {
		return visit(ranker.rank(group, values), values)
	})
	scans, err := r.mergeGroups(ctx, q, reader, finisher)
	if err == nil {
		err = finisher.Close()
	}
	return scans, asInvalidQuery(err)
}

func (r *Router) mergeGroups(
	ctx context.Context, q *query.Query, reader Reader, sink aggregate.Sink,
) ([]wire.Scan, error) {
	partitions := r.Placement().In(q.Keys)
	request := r.NewQueryRequest(q, reader)
	request.Parts = len(partitions) // The shortcut relies on this, and the placement may have changed just now.
	answers, err := r.calls.groups.Merge(ctx, partitions, request, sink.Add)
	return slices.Concat(answers...), err
}

// asInvalidQuery marks the failure of an expression on a group as the user's mistake.
func asInvalidQuery(err error) error {
	if _, ok := errors.AsType[*aggregate.Error](err); ok {
		return wire.AsProblem(err, wire.Invalid)
	}
	return err
}
