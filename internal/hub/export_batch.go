package hub

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
)

// exportPlan says how the batches of a scan become the records of an export.
type exportPlan struct {
	table *export.Table
	order *read.Order
	// computed is nil if the records are stored rows.
	computed *aggregate.Plan
	// inputs has those of the order, and then those of the computed columns or of the table.
	inputs []expr.Input
	// whole says that the records cannot be made from columns.
	whole bool
}

func planExport(q *query.Query, reader read.Reader, table *export.Table) (*exportPlan, error) {
	order, err := read.NewOrder(q, reader)
	if err != nil {
		return nil, err
	}
	plan := &exportPlan{table: table, order: order}
	if !q.Computes() {
		inputs := table.Inputs()
		plan.whole = inputs == nil
		plan.inputs = slices.Concat(order.Inputs(), inputs)
		return plan, nil
	}
	if plan.computed, err = reader.Binding.Compile(q.Secrets); err != nil {
		return nil, err
	}
	plan.inputs = slices.Concat(order.Inputs(), plan.computed.Inputs())
	return plan, nil
}

// batchEncoder turns batches into records on one goroutine.
type batchEncoder struct {
	plan    *exportPlan
	ranker  *read.BatchRanker
	encoder *export.Encoder
	// projector is nil for stored rows.
	projector *aggregate.Projector
	emit      router.Emit

	selection expr.Bitmap
	columns   []expr.Column
	values    []expr.Value
	rank, key []byte
}

// newEncoder returns an encoder that passes the rank and the record of each row to emit.
func (p *exportPlan) newEncoder(emit router.Emit) *batchEncoder {
	e := &batchEncoder{plan: p, ranker: p.order.NewRanker(), encoder: p.table.NewEncoder(), emit: emit}
	if p.computed != nil {
		e.projector = p.computed.NewProjector()
	}
	return e
}

// encode emits the live rows of a batch.
func (e *batchEncoder) encode(b *batch.Batch) error {
	e.selection = e.selection.Reset(b.Rows, b.Live)
	live := e.selection.Count()
	if live == 0 {
		return nil
	}
	e.ranker.Load(b)
	if e.projector == nil && b.Data.Whole(0) != nil {
		return e.emitRows(e.selection, func(row int) ([]byte, error) { return e.encoder.Row(b.Data.Whole(row)) })
	}
	e.columns = b.AppendColumns(e.columns[:0], len(e.plan.order.Inputs()), len(e.plan.inputs))
	if e.projector != nil {
		return expr.InParts(e.selection, func(part expr.Bitmap) error { return e.emitComputed(b, part) })
	}
	if err := e.encoder.Load(e.columns, live); err != nil {
		return err
	}
	return e.emitRows(e.selection, func(row int) ([]byte, error) {
		e.key = b.Data.AppendKey(e.key[:0], row)
		return e.encoder.LoadedRow(e.key, row)
	})
}

func (e *batchEncoder) emitComputed(b *batch.Batch, rows expr.Bitmap) error {
	outputs, err := e.projector.Eval(e.columns, b.Rows, rows)
	if err != nil {
		return read.RowFailure(b, err)
	}
	return e.emitRows(rows, func(row int) ([]byte, error) {
		e.key = b.Data.AppendKey(e.key[:0], row)
		e.values = e.values[:0]
		for _, output := range outputs {
			e.values = append(e.values, output.At(row))
		}
		return e.encoder.Values(e.key, b.Data.Version(row), e.values)
	})
}

func (e *batchEncoder) emitRows(rows expr.Bitmap, encode func(row int) ([]byte, error)) error {
	for row := range rows.All() {
		record, err := encode(row)
		if err != nil {
			return err
		}
		if e.rank, err = e.ranker.AppendRank(e.rank[:0], row); err != nil {
			return err
		}
		if err := e.emit(e.rank, record); err != nil {
			return err
		}
	}
	return nil
}
