package aggregate

import "github.com/freshet-hub/freshet/internal/expr"

// rowMaker computes the row of a group.
type rowMaker struct {
	plan *Plan
	// evaluators has one for each of the plan's selects, and then one for its having.
	evaluators []*expr.Evaluator
	// values has the outputs, followed by the results of the calls.
	values []expr.Value
	slots  []expr.Value
}

func (p *Plan) newRowMaker() *rowMaker {
	return &rowMaker{
		plan:       p,
		evaluators: make([]*expr.Evaluator, len(p.selects)+1),
		values:     make([]expr.Value, len(p.outputs)+len(p.calls)),
	}
}

// row returns the outputs of one group of some states, and whether they pass having.
func (m *rowMaker) row(key []byte, state *states, group uint32, sets []Set) (_ []expr.Value, passes bool, err error) {
	plan := m.plan
	if _, err := plan.appendGroupValues(m.values[:0], key); err != nil {
		return nil, false, err
	}
	for i, k := range plan.calls {
		m.values[len(plan.outputs)+i], err = k.result(state, group, sets)
		if err != nil {
			return nil, false, err
		}
	}
	// A column that fails matters only if having needs it, or if the group passes without it.
	var failure error
	text := 0
	for i, selected := range plan.selects {
		value := &m.values[plan.groups+i]
		if slot, isInput := selected.program.Slot(); isInput {
			*value = m.values[selected.inputs[slot]]
		} else {
			*value, err = m.eval(i, selected)
			text += m.evaluators[i].MadeBytes()
			if err != nil {
				*value = failedValue
			}
			if failure == nil {
				failure = err
			}
		}
		text += value.TextBytes()
		if text > maxRowTextBytes {
			return nil, false, tooMuchText(selected.source)
		}
	}
	if plan.having != nil {
		verdict, err := m.eval(len(plan.selects), plan.having)
		if err == nil && !verdict.IsTrue() {
			return nil, false, nil
		}
		if failure == nil {
			failure = err
		}
	}
	return m.values[:len(plan.outputs)], failure == nil, failure
}

// failedValue stands for a column that has failed. Package expr has no constructor for a failure, so this one comes
// from a mismatch of kinds, whose message is never shown.
var failedValue = expr.FromJSON([]byte("true"), expr.Int)

func (m *rowMaker) eval(i int, g *groupProgram) (expr.Value, error) {
	if m.evaluators[i] == nil {
		m.evaluators[i] = g.program.NewEvaluator()
	}
	m.slots = m.slots[:0]
	for _, input := range g.inputs {
		m.slots = append(m.slots, m.values[input])
	}
	v, err := m.evaluators[i].Eval(m.slots)
	return v, g.source.wrap(err)
}
