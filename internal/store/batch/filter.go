package batch

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/query"
)

// ErrMistyped is the ErrRestart for a value that only its JSON can filter or sort as a driver would. A scan whose
// columns have the kind Any may succeed.
var ErrMistyped = fmt.Errorf("%w: a value does not fit its column", ErrRestart)

// Inexact reports whether some values of a column may not compare as their JSON does. Plain filters and sorts go by
// the JSON, and a direct put can have a time with an offset, or a number with more digits than a double.
func Inexact(column *expr.Column) bool {
	return column.Respelled && ParsingMayReorder(column.Kind)
}

// ParsingMayReorder reports whether two values of a kind can compare otherwise than the JSON that they were read from.
func ParsingMayReorder(kind expr.Kind) bool {
	return kind == expr.Double || kind == expr.Date || kind == expr.Timestamp
}

// Filter evaluates the filter of a request on columns, for a source that does not do so itself.
type Filter struct {
	// program is nil if the request has no filter.
	program *expr.Program
}

// CompileFilter prepares a request's filter. Its columns have the types that fields gives, if the filter fits those.
func CompileFilter(request Request, fields expr.Fields) (Filter, error) {
	if request.Filter == nil {
		return Filter{}, nil
	}
	text := query.FilterText(request.Filter)
	options := expr.Options{
		Fields:    fields,
		Condition: true,
		Key:       true,
		ChangedAt: true,
		FixedNow:  request.Now,
		Secret:    request.Secrets,
	}
	program, err := expr.CompileText(text, options)
	if err != nil {
		options.Fields = nil
		program, err = expr.CompileText(text, options)
	}
	return Filter{program}, err
}

// Extend returns the request with the filter's inputs after its own.
func (f Filter) Extend(request Request) Request {
	if f.program != nil {
		request.Inputs = slices.Concat(request.Inputs, f.program.Inputs())
	}
	return request
}

// Apply returns the visitor for a scan of Extend(request). It passes the batches that have passing rows on to visit,
// with only those rows live.
//
// If the filter fails on a row, the visitor returns ErrMistyped, because the type of a column may be the only cause.
func (f Filter) Apply(request Request, visit Visit) Visit {
	if f.program == nil {
		return visit
	}
	type state struct {
		evaluator *expr.BatchEvaluator
		columns   []expr.Column
		selected  expr.Bitmap
		passed    Batch
	}
	workers := make([]*state, max(1, request.Workers))
	first := len(request.Inputs)
	return func(worker int, b *Batch) error {
		if workers[worker] == nil {
			workers[worker] = &state{evaluator: f.program.NewBatchEvaluator()}
		}
		w := workers[worker]
		w.columns = b.AppendColumns(w.columns[:0], first, first+len(f.program.Inputs()))
		for i := range w.columns {
			if Inexact(&w.columns[i]) {
				return ErrMistyped
			}
		}
		w.selected = w.selected.Reset(b.Rows, b.Live)
		if _, err := w.evaluator.Select(w.columns, b.Rows, w.selected); err != nil {
			return ErrMistyped
		}
		if !slices.ContainsFunc(w.selected, func(word uint64) bool { return word != 0 }) {
			return nil
		}
		w.passed = Batch{Rows: b.Rows, Live: w.selected, Data: b.Data}
		return visit(worker, &w.passed)
	}
}
