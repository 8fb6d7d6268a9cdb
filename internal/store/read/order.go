package read

import (
	"errors"
	"fmt"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Order is the order of a query's rows, for ranking them in batches. Unless the order is opaque, a row has the same
// rank as query.Ranker gives it, so page tokens are the same however the rows were read.
type Order struct {
	terms  []orderTerm
	inputs []expr.Input
	// descending says that ties are broken by descending key, and versioned that a key may have several rows.
	descending, versioned bool
}

// orderTerm is a field, which sorts as its JSON does, or a computed column, which sorts as expr.Order says.
type orderTerm struct {
	sort query.Sort
	// program is nil for a field.
	program *expr.Program
	// from and to delimit the term's inputs.
	from, to int
}

// NewOrder returns the order of a valid query's rows.
func NewOrder(q *query.Query, reader Reader) (*Order, error) {
	binding := reader.Binding
	o := &Order{descending: len(q.Sort) > 0 && q.Sort[len(q.Sort)-1].Desc, versioned: q.History != nil}
	terms := q.Sort
	if !binding.Opaque(q) {
		// The Ranker leaves out the terms that cannot affect the order.
		ranker, err := binding.NewRanker(q)
		if err != nil {
			return nil, err
		}
		terms = ranker.Order().Terms
	}
	for i, sort := range terms {
		term := orderTerm{sort: sort, from: len(o.inputs)}
		if i < len(binding.Sort) && binding.Sort[i] != "" {
			var err error
			term.program, err = expr.CompileText(binding.Sort[i], binding.options(q.Secrets))
			if err != nil {
				return nil, wire.AsProblem(err, wire.Invalid)
			}
			o.inputs = append(o.inputs, term.program.Inputs()...)
		} else {
			o.inputs = append(o.inputs, expr.Input{Path: sort.Path, Type: binding.Kinds.typeOf(sort.Path)})
		}
		term.to = len(o.inputs)
		o.terms = append(o.terms, term)
	}
	return o, nil
}

// Inputs returns the columns that the order needs. They must be the first of a scan.
func (o *Order) Inputs() []expr.Input { return o.inputs }

// BatchRanker computes the ranks of rows, one batch after another. It is not safe for concurrent use.
type BatchRanker struct {
	order *Order
	batch *batch.Batch
	// columns has the loaded columns of the order's inputs, and nil for the others.
	columns []*expr.Column
	// evaluators has one for each term that is computed.
	evaluators []*expr.Evaluator
	slots      []expr.Value
	// leading evaluates the first term on a whole batch, if that term is computed, and leadingInputs has its inputs.
	leading       *expr.BatchEvaluator
	leadingInputs []expr.Column
	// picker finds the fields in whole rows, and picked has its slot for the input of each term that is a field.
	picker rawjson.Picker
	picked []int
	json   []byte
}

// NewRanker returns a BatchRanker for one goroutine.
func (o *Order) NewRanker() *BatchRanker {
	r := &BatchRanker{
		order:      o,
		columns:    make([]*expr.Column, len(o.inputs)),
		picked:     make([]int, len(o.inputs)),
		evaluators: make([]*expr.Evaluator, len(o.terms)),
	}
	for i, term := range o.terms {
		if term.program != nil {
			r.evaluators[i] = term.program.NewEvaluator()
		} else {
			r.picked[term.from] = r.picker.Add(term.sort.Path)
		}
	}
	return r
}

// Load makes b the batch whose rows are ranked.
func (r *BatchRanker) Load(b *batch.Batch) {
	r.batch = b
	clear(r.columns)
}

func (r *BatchRanker) column(input int) *expr.Column {
	if r.columns[input] == nil {
		r.columns[input] = r.batch.Column(input)
	}
	return r.columns[input]
}

// firstTerm returns the values of the first sort term in the live rows, or nil if they cannot be had all at once.
func (r *BatchRanker) firstTerm(live expr.Bitmap) *expr.Column {
	term := &r.order.terms[0]
	if term.program == nil {
		if column := r.column(term.from); !batch.Inexact(column) {
			return column
		}
		return nil
	}
	if r.leading == nil {
		r.leading = term.program.NewBatchEvaluator()
	}
	r.leadingInputs = r.leadingInputs[:0]
	for input := term.from; input < term.to; input++ {
		r.leadingInputs = append(r.leadingInputs, *r.column(input))
	}
	values, err := r.leading.Eval(r.leadingInputs, r.batch.Rows, live)
	if err != nil {
		return nil
	}
	return values
}

// AppendRank appends the rank of a live row: bytes that sort as the row does.
func (r *BatchRanker) AppendRank(dst []byte, row int) ([]byte, error) {
	dst, err := r.appendTerms(dst, row)
	if err != nil {
		return dst, err
	}
	return r.appendIdentity(dst, row), nil
}

// appendTerms appends the first part of a rank, which has the values of the sort terms.
func (r *BatchRanker) appendTerms(dst []byte, row int) (_ []byte, err error) {
	for i := range r.order.terms {
		term := &r.order.terms[i]
		start := len(dst)
		if term.program == nil {
			dst, err = r.appendField(dst, term, row)
		} else {
			dst, err = r.appendComputed(dst, i, row)
		}
		if err != nil {
			return dst, err
		}
		if term.sort.Desc {
			expr.InvertSortKey(dst[start:])
		}
	}
	return dst, nil
}

// appendField ranks a field as its JSON sorts.
func (r *BatchRanker) appendField(dst []byte, term *orderTerm, row int) ([]byte, error) {
	if whole := r.batch.Data.Whole(row); whole != nil {
		r.picker.Pick(whole.Document())
		return query.AppendOrdered(dst, r.picker.Value(r.picked[term.from])), nil
	}
	column := r.column(term.from)
	value := column.At(row)
	if value.Failed() || batch.Inexact(column) {
		return dst, batch.ErrMistyped
	}
	if kind := value.Kind(); kind == expr.Timestamp || kind == expr.Date {
		// The text of a time has nothing to escape, so it is written in place, as rawjson.AppendOrderedString would.
		return append(value.AppendText(append(dst, rawjson.TagString)), 0, 1), nil
	}
	r.json = value.AppendJSON(r.json[:0])
	return query.AppendOrdered(dst, r.json), nil
}

func (r *BatchRanker) appendComputed(dst []byte, i, row int) ([]byte, error) {
	term := &r.order.terms[i]
	r.slots = r.slots[:0]
	for input := term.from; input < term.to; input++ {
		r.slots = append(r.slots, r.column(input).At(row))
	}
	value, err := r.evaluators[i].Eval(r.slots)
	if err != nil {
		if located, ok := errors.AsType[*expr.Error](err); ok {
			err = located.Cause // The position would be that in the text as the hub has rewritten it.
		}
		return dst, FailureOn(string(r.batch.Data.AppendKey(nil, row)), fmt.Errorf("sort %q: %w", term.sort.Path, err))
	}
	return expr.AppendSortKey(dst, value, expr.Any), nil
}

// appendIdentity appends the rest of a rank, which breaks ties.
func (r *BatchRanker) appendIdentity(dst []byte, row int) []byte {
	start := len(dst)
	dst = append(r.batch.Data.AppendKey(dst, row), 0)
	if r.order.versioned {
		dst = r.batch.Data.Version(row).AppendBytes(dst)
	}
	if r.order.descending {
		expr.InvertSortKey(dst[start:])
	}
	return dst
}
