package transform

import (
	"errors"
	"fmt"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Output is one record that a transform has made.
type Output struct {
	// Value is JSON. An output that deletes has one too, from which the caller makes the key.
	Value  []byte
	Delete bool
	// To is the result of the last step "to" that was not null or empty.
	To string
	// filtered says that the condition of a step "where" does not hold; see Runner.OnlyFiltered.
	filtered bool
}

// Runner runs a Program on one record at a time. It is not safe for concurrent use. Once its buffers have grown, it
// allocates nothing for a record besides what its expressions do.
type Runner struct {
	// Lookup is as in expr.Evaluator, and must be set if the program looks up.
	Lookup func(key string) ([]byte, error)
	// OnlyFiltered makes Run give the outputs that a step "where" leaves out, and no others. A later
	// expression that fails on such an output gives null, since the condition is often there to prevent that failure.
	OnlyFiltered bool
	// FieldEnds, if set, is schema.Converter.FieldEnds for the record that Run is given next.
	FieldEnds []int

	program   *Program
	registers []register
	// states has the state of each operation.
	states []operationState
	// destinations has the results of "to" that have been seen, so that each is allocated once.
	destinations map[string]string

	// The other fields belong to the record that is being transformed.
	record   *expr.Record
	buffer   []byte
	start    int
	outputs  []Output
	elements int
	// ends is FieldEnds if splitAtEnds could use them for the present record, and otherwise nil.
	ends []int
	// computed and read are the numbers of bytes that count towards MaxComputedBytes and MaxReadBytes.
	computed, read int
	// filteredBy is the last operation that has left something out.
	filteredBy *operation
}

// register holds a slice of JSON, or else the result of an expression. The zero register is a missing path.
type register struct {
	json []byte
	// result points into the state of the operation that computed it.
	result *expr.Value
}

// text returns the JSON in a register, if it can have members or elements.
func (r *register) text() []byte {
	if r.result != nil && (r.result.Kind() == expr.Object || r.result.Kind() == expr.List) {
		return r.result.Text()
	}
	return r.json
}

// operationState is the memory of one operation. Each has its own, so a result stays valid while later ones run.
type operationState struct {
	evaluator *expr.Evaluator
	slots     []expr.Value
	result    expr.Value
	buffer    []byte
}

// NewRunner returns a Runner of p.
func (p *Program) NewRunner() *Runner {
	r := &Runner{
		program:      p,
		registers:    make([]register, p.registers),
		states:       make([]operationState, len(p.operations)),
		destinations: map[string]string{},
	}
	for i := range p.operations {
		if e := p.operations[i].expression; e != nil {
			r.states[i] = operationState{evaluator: e.NewEvaluator(), slots: make([]expr.Value, len(e.Inputs()))}
			r.states[i].evaluator.Lookup = func(key string) ([]byte, error) { return r.Lookup(key) }
		}
	}
	return r
}

// Run transforms a record. It appends the values of the outputs to dst, and returns the extended buffer. The list of
// outputs is valid until the next call. If it is empty, Filtered says why.
//
// An *Error means that the transform fails on this record, which then has no output at all. Any other error wraps one
// from Lookup, and the record is not at fault.
func (r *Runner) Run(dst []byte, record *expr.Record) (buffer []byte, outputs []Output, err error) {
	if r.computed > expr.KeptBytes {
		r.shrink()
	}
	r.computed = 0
	r.read = 0
	r.record = record
	r.buffer = dst
	r.start = len(dst)
	r.outputs = r.outputs[:0]
	r.elements = 0
	r.ends = nil
	r.filteredBy = nil
	r.registers[inputRegister].json = rawjson.Trim(record.Document)
	if err := r.run(0, Output{}); err != nil {
		return dst, nil, err
	}
	return r.buffer, r.outputs, nil
}

// shrink frees the memory that a large record has made the operations take. Otherwise each could keep its own largest.
func (r *Runner) shrink() {
	for i := range r.states {
		state := &r.states[i]
		state.result = expr.Value{}
		clear(state.slots)
		if state.evaluator != nil {
			state.evaluator.Shrink()
		}
		if cap(state.buffer) > expr.KeptBytes {
			state.buffer = nil
		}
	}
}

// Filtered says which step has left out the last record, or some of its elements. It is empty if none has.
func (r *Runner) Filtered() string {
	switch {
	case r.filteredBy == nil:
		return ""
	case r.filteredBy.code == explode:
		return r.filteredBy.place.place() + ": the list has no element"
	}
	return r.filteredBy.place.place() + ": the condition does not hold"
}

// run executes the operations from an index on, and adds the outputs. Out has what earlier operations have decided.
func (r *Runner) run(from int, out Output) error {
	for i := from; i < len(r.program.operations); i++ {
		op, state := &r.program.operations[i], &r.states[i]
		if op.expression != nil {
			err := r.evaluate(op, state)
			if out.filtered && isStepFailure(err) {
				state.result = expr.Value{}
			} else if err != nil {
				return err
			}
		}
		if r.computed > MaxComputedBytes {
			return op.fail(errors.New("what the steps compute for one record is past the limit of 64 MiB"))
		}
		if r.read > MaxReadBytes {
			return op.fail(errors.New("what the steps read for one record is past the limit of 256 MiB; " +
				"compute what its elements share before the explode"))
		}
		switch op.code {
		case split:
			r.split(op)
		case build:
			state.buffer = r.appendNode(state.buffer[:0], op.node, change.MaxValueBytes)
			if len(state.buffer) > change.MaxValueBytes {
				return op.fail(errTooLarge)
			}
			r.computed += len(state.buffer)
			r.registers[op.target].json = state.buffer
		case compute:
			r.registers[op.target].result = &state.result
		case explode:
			return r.explode(i, out)
		case filter:
			out.filtered = out.filtered || !state.result.IsTrue()
			if out.filtered && !r.OnlyFiltered {
				r.filteredBy = op
				return nil
			}
		case markDelete:
			out.Delete = out.Delete || state.result.IsTrue()
		case address:
			if err := r.address(op, state.result, &out); err != nil {
				return err
			}
		}
	}
	if r.OnlyFiltered && !out.filtered {
		return nil
	}
	return r.write(out)
}

// isStepFailure tells the failure of a step on a record from that of a lookup's storage.
func isStepFailure(err error) bool {
	_, failed := errors.AsType[*Error](err)
	return failed
}

func (op *operation) fail(cause error) error {
	failure := op.place
	failure.Cause = cause
	return &failure
}

func (r *Runner) evaluate(op *operation, state *operationState) (err error) {
	inputs := op.expression.Inputs()
	for slot := range inputs {
		switch from := &r.registers[op.inputs[slot]]; {
		case inputs[slot].Source != expr.FromField:
			state.slots[slot] = r.record.Value(&inputs[slot])
		case from.result != nil:
			state.slots[slot] = *from.result
		default:
			state.slots[slot].SetJSON(from.json, inputs[slot].Type.Kind)
		}
		r.read += state.slots[slot].TextBytes()
	}
	err = state.evaluator.EvalInto(&state.result, state.slots)
	r.computed += state.evaluator.MadeBytes()
	if err == nil {
		return nil
	}
	if _, failed := errors.AsType[*expr.Error](err); failed {
		return op.fail(err)
	}
	return err
}

func (r *Runner) explode(index int, out Output) error {
	op := &r.program.operations[index]
	source := &r.registers[op.source]
	list := source.text()
	r.read += len(list)
	isNull := rawjson.KindOf(source.json) == rawjson.Null && (source.result == nil || source.result.IsNull())
	if !isNull && rawjson.KindOf(list) != rawjson.Array {
		return op.fail(errors.New("the value is not a list"))
	}
	before := r.elements
	for element := range rawjson.Elements(list) {
		r.elements++
		if r.elements > MaxElements {
			return op.fail(fmt.Errorf("the record is past the limit of %d elements", MaxElements))
		}
		r.registers[op.target].json = element
		if err := r.run(index+1, out); err != nil {
			return err
		}
	}
	if r.elements == before {
		r.filteredBy = op
	}
	return nil
}

// maxDestinations bounds the results of "to" that a Runner remembers.
const maxDestinations = 256

func (r *Runner) address(op *operation, result expr.Value, out *Output) error {
	text := result.Text()
	switch {
	case result.Kind() != expr.String && !result.IsNull():
		return op.fail(fmt.Errorf("the value is %s, and not a string that lists sinks", result.Kind()))
	case len(text) > change.MaxAttributeBytes:
		return op.fail(errors.New("the list of sinks is past the limit of 16 KiB"))
	case len(text) == 0:
		return nil
	}
	to, known := r.destinations[string(text)]
	if !known {
		if len(r.destinations) == maxDestinations {
			clear(r.destinations)
		}
		to = string(text)
		r.destinations[to] = to
	}
	out.To = to
	return nil
}
