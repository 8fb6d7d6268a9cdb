package read

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/batch"
)

// Grouping computes one partition's partial result of an aggregate. Each worker of a scan fills a hash table, whose
// entries go to an external sort when it is full and at the end. The sort brings together the entries of each group.
// If the order of the groups does not matter, buckets that are merged by hashing may take the place of the sort.
type Grouping struct {
	plan  *aggregate.Plan
	space *spill.Space
	// memory is shared by the tables and the sort, which gets a quarter. A larger table combines more rows, while a
	// larger sort only writes fewer runs.
	memory int
	// workerCount is read once, because the runtime may change the number of cores during the query.
	workerCount int

	// hashes says that the entries go to hash, and not to sort.
	hashes bool

	sort    *groupSort
	hash    *groupHash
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

// ForgoOrder promises that the result will be read by FinishUnordered, which is then faster for many groups. It must be
// called before the scan, and rules out Emit.
func (g *Grouping) ForgoOrder() { g.hashes = g.plan.MergesByHash() }

// Workers returns the number of goroutines that scan rows, and that finish groups.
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
	if g.hashes {
		g.hash = newGroupHash(g.plan, g.space, g.memory/4, len(g.workers))
	} else {
		g.sort = newGroupSort(g.plan, g.space, g.memory/4, len(g.workers))
	}
	return g.visit, err
}

// tableMemory returns the memory of all tables together.
func (g *Grouping) tableMemory() int { return g.memory / 4 * 3 }

func (g *Grouping) newTable(worker int) *aggregate.Table {
	memory := g.tableMemory() / g.workerCount
	if g.hashes {
		return g.plan.NewTableForMerger(memory, g.hash.sinks(worker)...)
	}
	return g.plan.NewTable(memory, g.sort.sinks(worker)...)
}

func (g *Grouping) visit(worker int, b *batch.Batch) error {
	w := &g.workers[worker]
	if w.table == nil {
		w.table = g.newTable(worker)
	}
	w.columns = b.AppendColumns(w.columns[:0], 0, len(g.plan.Inputs()))
	w.rows = w.rows.Reset(b.Rows, b.Live)
	return RowFailure(b, w.table.Add(w.columns, b.Rows, w.rows))
}

// EmitGroup takes a row of the result, as an aggregate.Emit does. Calls with the same worker, a number below
// Grouping.Workers, do not overlap.
type EmitGroup func(worker int, group []byte, values []expr.Value) error

// ErrEnoughGroups is returned by the EmitGroup of FinishSorted to say that it wants no later group of that worker.
var ErrEnoughGroups = errors.New("no later group is wanted")

// FinishUnordered makes the rows of the whole result, in no order, for a scan that has read all of a query's rows. If
// the groups need the external sort it returns false, and FinishSorted must be used.
func (g *Grouping) FinishUnordered(ctx context.Context, emit EmitGroup) (finished bool, err error) {
	finished, err = aggregate.FinishTables(ctx, g.tables(), emit)
	if finished || err != nil || !g.hashes {
		return finished, err
	}
	if err := g.flush(); err != nil {
		return false, err
	}
	return true, g.hash.finish(ctx, g.tableMemory(), emit)
}

// FinishSorted is FinishUnordered through the external sort. Each worker gets its groups in their order.
func (g *Grouping) FinishSorted(ctx context.Context, emit EmitGroup) error {
	if err := g.flush(); err != nil {
		return err
	}
	return g.sort.finish(ctx, emit)
}

// Emit passes the partial result to a sink, in key order. The scan must have succeeded.
func (g *Grouping) Emit(ctx context.Context, sink aggregate.Sink) error {
	if err := g.flush(); err != nil {
		return err
	}
	return g.sort.combine(ctx, sink)
}

func (g *Grouping) tables() (tables []*aggregate.Table) {
	for _, w := range g.workers {
		if w.table != nil {
			tables = append(tables, w.table)
		}
	}
	return tables
}

// flush moves all entries to the sort or the buckets, and frees the tables.
func (g *Grouping) flush() error {
	var flushes errgroup.Group
	for _, table := range g.tables() {
		flushes.Go(table.Flush)
	}
	g.workers = nil
	return flushes.Wait()
}

// Close removes the temporary files.
func (g *Grouping) Close() error {
	switch {
	case g.hash != nil:
		return g.hash.close()
	case g.sort != nil:
		return g.sort.close()
	}
	return nil
}
