package expr

import (
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Evaluator runs a Program on one record at a time. It is not safe for concurrent use.
//
// It allocates nothing for ordinary values. Decimals beyond 64 bits, failures, lookups, and the extraction or
// replacement of a pattern's groups do allocate.
type Evaluator struct {
	// Lookup must be set if the program calls lookup(). It returns a key's value if that is JSON, and otherwise nil.
	// The value must stay unchanged while the result of the evaluation is in use.
	Lookup func(key string) ([]byte, error)

	program   *Program
	scratch   scratch
	arguments []Value
	slots     []Value

	// picker finds the fields for EvalRecord. picked has the picker's slot for each input, and bound the input's value.
	picker rawjson.Picker
	picked []int
	bound  []Value
}

// NewEvaluator returns an Evaluator of p.
func (p *Program) NewEvaluator() *Evaluator {
	e := &Evaluator{
		program:   p,
		arguments: make([]Value, p.arguments),
		picked:    make([]int, len(p.inputs)),
		bound:     make([]Value, len(p.inputs)),
	}
	for slot, input := range p.inputs {
		if input.Source == FromField {
			e.picked[slot] = e.picker.Add(input.Path)
		}
	}
	return e
}

// Eval returns the result for the given values of the program's inputs. The result may refer to those values, and to
// memory that the next evaluation reuses.
//
// An *Error means that the expression fails on this record. Any other error wraps one from Lookup.
func (e *Evaluator) Eval(slots []Value) (result Value, err error) {
	err = e.EvalInto(&result, slots)
	return result, err
}

// EvalInto is Eval for a result that has its place already. A Value is too large for registers, and the processor
// stalls on each copy of one that was just written, so loops over records use this and Value.SetJSON.
func (e *Evaluator) EvalInto(result *Value, slots []Value) (err error) {
	e.scratch.reset()
	e.scratch.lookup = e.Lookup
	e.slots = slots
	e.eval(result, e.program.root)
	switch {
	case e.scratch.lookupErr != nil:
		err = fmt.Errorf("lookup: %w", e.scratch.lookupErr)
	case result.kind == failure:
		err = e.program.Err(*result)
	default:
		return nil
	}
	*result = Value{}
	return err
}

// MadeBytes returns the size of the strings that the last evaluation made.
func (e *Evaluator) MadeBytes() int { return len(e.scratch.bytes) }

// KeptBytes is the memory for strings that an Evaluator keeps after Shrink.
const KeptBytes = 64 << 10

// Shrink frees the memory that an unusually large record has made the evaluator take. One that is kept for long, as in
// a watch, would otherwise hold up to MaxScratchBytes. The last result stays valid.
func (e *Evaluator) Shrink() {
	if cap(e.scratch.bytes) > KeptBytes {
		e.scratch.bytes = nil
		clear(e.arguments)
	}
}

// eval puts the value of a step into out.
func (e *Evaluator) eval(out *Value, s *step) {
	switch s.role {
	case constantStep:
		*out = s.value
		return
	case inputStep:
		*out = e.slots[s.slot]
		if out.kind == failure {
			*out = s.locate(*out)
		}
		return
	}
	args := e.arguments[s.base:][:len(s.args)]
	next := s.function.next
	for i := 0; i < len(args); {
		e.eval(&args[i], s.args[i])
		if next == nil {
			i++
		} else {
			i = next(args, i)
		}
	}
	s.applyInto(out, &e.scratch, args)
}

// Record is a record in JSON, with what the functions of the environment say of it. Only the parts that a program
// reads have to be set.
type Record struct {
	// Document is valid JSON, or nil for a value that is not JSON, in which every path is missing.
	Document  []byte
	Key       []byte
	ChangedAt time.Time
	Now       time.Time
	Meta      func(name string) Value
}

// Value returns the value of an input that is not a field.
func (r *Record) Value(input *Input) Value {
	switch {
	case input.Source == FromKey:
		return StringValue(r.Key)
	case input.Source == FromChangedAt:
		return TimestampValue(r.ChangedAt)
	case input.Source == FromNow:
		return TimestampValue(r.Now)
	case input.Source == FromMeta && r.Meta != nil:
		return r.Meta(input.Name)
	}
	return Value{}
}

// EvalRecord finds the program's inputs in one pass over a record, and calls Eval.
func (e *Evaluator) EvalRecord(r *Record) (Value, error) {
	e.picker.Pick(r.Document)
	for slot := range e.bound {
		input := &e.program.inputs[slot]
		if input.Source == FromField {
			e.bound[slot].SetJSON(e.picker.Value(e.picked[slot]), input.Type.Kind)
		} else {
			e.bound[slot] = r.Value(input)
		}
	}
	return e.Eval(e.bound)
}
