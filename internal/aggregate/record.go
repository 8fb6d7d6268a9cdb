package aggregate

// This file serves views, which take one record at a time.
//
// A record's contribution is its group's key, with its length, followed by its arguments. Those are a value for each
// counted set, with its length, and then the state of a group that has only this record.
//
// All of these spell a number in the same way whatever its kind. So a view's state stays valid when a field of integers
// becomes one of decimals or doubles.

import (
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Contributor evaluates a plan on records, each in one pass over its JSON. It is not safe for concurrent use.
type Contributor struct {
	plan   *Plan
	picker rawjson.Picker
	// inputs has those of all programs, where included, and picked has the picker's slot for each that is a field.
	inputs []expr.Input
	picked []int
	bound  []expr.Value
	// programs has the plan's programs, and then its where.
	programs []boundProgram
	slots    []expr.Value

	// values has the result of each of the plan's programs, and single the state of a group of only this record.
	values []expr.Value
	single states
	key    []byte
}

// boundProgram is a program with what a Contributor needs to run it.
type boundProgram struct {
	*rowProgram
	evaluator *expr.Evaluator
	// bound has the index in Contributor.inputs of each of the program's inputs.
	bound []int
}

// NewContributor returns a Contributor of p.
func (p *Plan) NewContributor() *Contributor {
	c := &Contributor{plan: p, single: p.newStates(), values: make([]expr.Value, len(p.programs))}
	for _, r := range p.programs {
		c.bind(r)
	}
	if p.where != nil {
		c.bind(p.where)
	}
	c.bound = make([]expr.Value, len(c.inputs))
	c.picked = make([]int, len(c.inputs))
	for i, input := range c.inputs {
		if input.Source == expr.FromField {
			c.picked[i] = c.picker.Add(input.Path)
		}
	}
	return c
}

func (c *Contributor) bind(r *rowProgram) {
	b := boundProgram{rowProgram: r, evaluator: r.program.NewEvaluator()}
	for _, input := range r.program.Inputs() {
		b.bound = append(b.bound, addInput(&c.inputs, input))
	}
	c.programs = append(c.programs, b)
}

func (c *Contributor) eval(b *boundProgram) (expr.Value, error) {
	if slot, isInput := b.program.Slot(); isInput {
		v := c.bound[b.bound[slot]]
		return v, b.check(v)
	}
	c.slots = c.slots[:0]
	for _, input := range b.bound {
		c.slots = append(c.slots, c.bound[input])
	}
	v, err := b.evaluator.Eval(c.slots)
	if err != nil {
		return v, b.source.wrap(err)
	}
	return v, b.check(v)
}

// Row returns the outputs of a plan that is not grouped, or false if the record does not pass the plan's where. They
// are valid until the next call, and while the record is. The error is an *Error.
func (c *Contributor) Row(record *expr.Record) (values []expr.Value, matched bool, err error) {
	c.picker.Pick(record.Document)
	for i := range c.inputs {
		if input := &c.inputs[i]; input.Source == expr.FromField {
			c.bound[i] = expr.FromJSON(c.picker.Value(c.picked[i]), input.Type.Kind)
		} else {
			c.bound[i] = record.Value(input)
		}
	}
	if c.plan.where != nil {
		verdict, err := c.eval(&c.programs[len(c.values)])
		if err != nil || !verdict.IsTrue() {
			return nil, false, err
		}
	}
	text := 0
	for i := range c.values {
		program := &c.programs[i]
		c.values[i], err = c.eval(program)
		if err != nil {
			return nil, false, err
		}
		text += program.evaluator.MadeBytes() + c.values[i].TextBytes()
		if text > maxRowTextBytes {
			return nil, false, tooMuchText(program.source)
		}
	}
	return c.values, true, nil
}

// Append appends a record's contribution to a grouped plan. It appends nothing if the record does not pass the plan's
// where, or fails with an *Error.
func (c *Contributor) Append(dst []byte, record *expr.Record) (_ []byte, matched bool, err error) {
	values, matched, err := c.Row(record)
	if !matched {
		return dst, false, err
	}
	plan := c.plan
	c.key = c.key[:0]
	for i := range plan.groups {
		c.key = expr.AppendSortKey(c.key, values[i], expr.Any)
	}
	dst = appendBytes(dst, c.key)
	for _, set := range plan.sets {
		c.key = c.key[:0]
		if v := values[set.program]; !v.IsNull() {
			c.key = expr.AppendSortKey(c.key, v, expr.Any)
		}
		dst = appendBytes(dst, c.key)
	}
	c.single.reset()
	for i, part := range plan.parts {
		if part.program == noProgram {
			c.single.accumulators[i].add(0, expr.Value{})
		} else if v := values[part.program]; !v.IsNull() {
			c.single.accumulators[i].add(0, v)
		}
	}
	return c.single.appendState(dst, 0), true, nil
}

// Split returns the two parts of a contribution. Groups with equal values have the same key.
func Split(contribution []byte) (group, arguments []byte) {
	d := decoder{rest: contribution}
	group = d.bytes()
	return group, d.rest
}

// AppendKeyValues appends the values of the group that Split has returned. Unlike the group's outputs, they do not
// depend on the kinds of a plan's numbers. The only error is ErrDamaged.
func AppendKeyValues(dst []expr.Value, group []byte) ([]expr.Value, error) {
	for len(group) > 0 {
		var v expr.Value
		v, group = expr.CutSortKey(group, expr.Any)
		if v.Failed() {
			return nil, ErrDamaged
		}
		dst = append(dst, v)
	}
	return dst, nil
}

// Sets returns the number of counted sets that each group has. A State keeps nothing of them.
func (p *Plan) Sets() int { return len(p.sets) }

// SetValue returns the value that a contribution's arguments put in one of the sets, or nothing for a null.
func SetValue(arguments []byte, set int) []byte {
	d := decoder{rest: arguments}
	for range set {
		d.bytes()
	}
	if value := d.bytes(); len(value) > 0 {
		return value
	}
	return nil
}

// State is the state of one group, or a change to it, in which counts can be negative. It is not safe for concurrent
// use.
type State struct {
	plan    *Plan
	states  states
	decoder decoder
	maker   *rowMaker
}

// NewState returns an empty State of a grouped plan.
func (p *Plan) NewState() *State {
	s := &State{plan: p, states: p.newStates()}
	s.Reset()
	return s
}

// Reset empties the state.
func (s *State) Reset() { s.states.reset() }

// Rows returns the number of rows that were added, less those that were retracted.
func (s *State) Rows() int64 { return s.states.count(0, 0) }

// Add adds the arguments of a contribution if sign is 1, and retracts them if it is -1, which needs a retractable plan.
// The only error is ErrDamaged.
func (s *State) Add(arguments []byte, sign int64) error {
	s.decoder = decoder{rest: arguments}
	for range s.plan.sets {
		s.decoder.bytes()
	}
	return s.states.merge(0, &s.decoder, sign)
}

// Append appends the state's encoding.
func (s *State) Append(dst []byte) []byte { return s.states.appendState(dst, 0) }

// Merge adds an encoded state. The only error is ErrDamaged.
func (s *State) Merge(encoded []byte) error {
	s.decoder = decoder{rest: encoded}
	return s.states.merge(0, &s.decoder, 1)
}

// Finish returns the outputs of the group that has this state and some sets, or false if they do not pass having. They
// are valid until the state is next used. The error is an *Error if an expression fails on the group, and otherwise
// ErrDamaged or that of a set.
func (s *State) Finish(group []byte, sets []Set) (values []expr.Value, passes bool, err error) {
	if s.maker == nil {
		s.maker = s.plan.newRowMaker()
	}
	return s.maker.row(group, &s.states, 0, sets)
}
