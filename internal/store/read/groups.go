package read

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/batch"
)

// Grouping computes one partition's partial result of an aggregate. Each worker of a scan fills a hash table, whose
// entries go to an external sort when it is full and at the end. The sort brings together the entries of each group.
type Grouping struct {
	plan  *aggregate.Plan
	space *spill.Space
	// memory is shared by the tables and the sort, which gets a quarter. A larger table combines more rows, while a
	// larger sort only writes fewer runs.
	memory int
	// workerCount is read once, because the runtime may change the number of cores during the query.
	workerCount int

	sorter  *spill.Sorter
	workers []groupWorker
}

type groupWorker struct {
	// table is nil until the worker gets a batch.
	table   *aggregate.Table
	columns []expr.Column
	rows    expr.Bitmap
}

// NewGrouping returns a Grouping that holds about memory bytes at most, and spills the rest. It must be closed.
func NewGrouping(plan *aggregate.Plan, space *spill.Space, memory int) *Grouping {
	return &Grouping{plan: plan, space: space, memory: memory, workerCount: Workers()}
}

// Workers returns the number of goroutines that scan rows, and that Finish emits on.
func (g *Grouping) Workers() int { return g.workerCount }

// Scan returns the scan that gives the Grouping its rows.
func (g *Grouping) Scan() Scan {
	inputs := g.plan.Inputs()
	return Scan{
		Inputs:    inputs,
		CountOnly: len(inputs) == 0,
		Workers:   g.workerCount,
		MaxRows:   g.plan.BatchRows(),
		Start:     g.start,
		Step:      "aggregate",
	}
}

func (g *Grouping) start() (batch.Visit, error) {
	err := g.Close()
	g.workers = make([]groupWorker, g.workerCount)
	g.sorter = g.space.NewSorter(g.memory/4, len(g.workers))
	return g.visit, err
}

func (g *Grouping) visit(worker int, b *batch.Batch) error {
	w := &g.workers[worker]
	if w.table == nil {
		sink := aggregate.SinkFunc(func(key, value []byte) error { return g.sorter.Add(worker, key, value) })
		w.table = g.plan.NewTable(g.memory/4*3/len(g.workers), sink)
	}
	w.columns = b.AppendColumns(w.columns[:0], 0, len(g.plan.Inputs()))
	w.rows = w.rows.Reset(b.Rows, b.Live)
	return RowFailure(b, w.table.Add(w.columns, b.Rows, w.rows))
}

// Finish makes the rows of the whole result without a sort, for a scan that has read all of a query's rows. It calls
// emit as aggregate.FinishTables does. If the groups do not fit the memory it returns false, and Emit must be used.
func (g *Grouping) Finish(
	ctx context.Context, emit func(worker int, group []byte, values []expr.Value) error,
) (finished bool, err error) {
	var tables []*aggregate.Table
	for _, w := range g.workers {
		if w.table != nil {
			tables = append(tables, w.table)
		}
	}
	return aggregate.FinishTables(ctx, tables, emit)
}

// Emit passes the partial result to a sink, in key order. The scan must have succeeded.
func (g *Grouping) Emit(ctx context.Context, sink aggregate.Sink) error {
	var flushes errgroup.Group
	for _, w := range g.workers {
		if w.table != nil {
			flushes.Go(w.table.Flush)
		}
	}
	err := flushes.Wait()
	g.workers = nil
	if err != nil {
		return err
	}
	entries, err := g.sorter.Sort(ctx)
	if err != nil {
		return err
	}
	combiner := g.plan.NewCombiner(sink)
	for entries.Next() {
		if err := combiner.Add(entries.Key(), entries.Value()); err != nil {
			return err
		}
	}
	if err := entries.Err(); err != nil {
		return err
	}
	return combiner.Close()
}

// Close removes the temporary files.
func (g *Grouping) Close() error {
	if g.sorter == nil {
		return nil
	}
	return g.sorter.Close()
}
