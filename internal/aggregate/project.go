package aggregate

import "github.com/freshet-hub/freshet/internal/expr"

// Projector evaluates a plan's expressions on batches of rows. It is not safe for concurrent use.
type Projector struct {
	plan       *Plan
	evaluators []*expr.BatchEvaluator
	// inputs has the columns of each program's own inputs.
	inputs  [][]expr.Column
	results []*expr.Column
}

// NewProjector returns the Projector of a plan that is not grouped.
func (p *Plan) NewProjector() *Projector {
	j := &Projector{plan: p, results: make([]*expr.Column, len(p.programs))}
	for _, r := range p.programs {
		j.evaluators = append(j.evaluators, r.program.NewBatchEvaluator())
		j.inputs = append(j.inputs, make([]expr.Column, len(r.inputs)))
	}
	return j
}

// BatchRows returns the most rows that a batch for a Projector or a Table should have. Each call in the plan's
// expressions may keep a buffer with a value for each row, so a plan with hundreds of them needs short batches.
func (p *Plan) BatchRows() int {
	const maxValues = 1 << 18
	calls := 0
	for _, r := range p.programs {
		calls += r.program.Calls()
	}
	return max(maxValues/max(calls, 1), 1)
}

// Eval returns a column for each output, given one for each of the plan's inputs. The selection is one that
// expr.Bitmap.Reset has made, and the results are right for its rows until the next call.
//
// The error is a *RowError, or expr.ErrBatchTooLarge, which expr.InParts handles.
func (j *Projector) Eval(columns []expr.Column, rows int, selection expr.Bitmap) ([]*expr.Column, error) {
	// The results of all programs are held at once, so they share the limits on text.
	made, mostText := 0, 0
	for i, r := range j.plan.programs {
		for slot, input := range r.inputs {
			j.inputs[i][slot] = columns[input]
		}
		result, err := j.evaluators[i].Eval(j.inputs[i], rows, selection)
		if err != nil {
			return nil, err
		}
		made += j.evaluators[i].MadeBytes()
		if made > expr.MaxScratchBytes && selection.Count() > 1 {
			return nil, expr.ErrBatchTooLarge
		}
		if err := checkColumn(r, result, selection); err != nil {
			return nil, err
		}
		j.results[i] = result
		mostText += mostTextBytes(result, selection)
		if made > maxRowTextBytes {
			break // checkText refuses the row, before it has taken more memory.
		}
	}
	if made+mostText <= maxRowTextBytes {
		return j.results, nil
	}
	return j.results, j.checkText(selection)
}

// checkText returns an error if the results for some rows pass maxRowTextBytes. It counts their text exactly.
func (j *Projector) checkText(selection expr.Bitmap) error {
	text := 0
	for i, r := range j.plan.programs {
		text += j.evaluators[i].MadeBytes() + j.results[i].TextBytes(selection)
		if text <= maxRowTextBytes {
			continue
		}
		if selection.Count() > 1 {
			return expr.ErrBatchTooLarge
		}
		for row := range selection.All() {
			return &RowError{Row: row, Cause: tooMuchText(r.source)}
		}
	}
	return nil
}

// checkColumn returns the error for the first selected row whose value an expression may not have.
func checkColumn(r *rowProgram, column *expr.Column, selection expr.Bitmap) error {
	if isSurelyGood(r, column, selection) {
		return nil
	}
	for row := range selection.All() {
		if err := r.check(column.At(row)); err != nil {
			return &RowError{Row: row, Cause: err}
		}
	}
	return nil
}

// isSurelyGood reports whether a column's layout or its dictionary shows that all its values pass the checks.
func isSurelyGood(r *rowProgram, column *expr.Column, selection expr.Bitmap) bool {
	if v, isConstant := column.Constant(); isConstant {
		return r.check(v) == nil
	}
	if column.Layout != expr.ValueLayout && column.Layout != expr.JSONLayout {
		for i := range r.requirements {
			if !r.requirements[i].admits(kindOfPacked(column)) {
				return false
			}
		}
		return true
	}
	if column.Codes == nil || column.Entries() > selection.Count() {
		return false
	}
	for entry := range column.Entries() {
		if r.check(column.Entry(entry)) != nil {
			return false
		}
	}
	return true
}

func kindOfPacked(column *expr.Column) expr.Kind {
	switch column.Layout {
	case expr.StringLayout:
		return expr.String
	case expr.BitLayout:
		return expr.Bool
	}
	return column.Kind
}
