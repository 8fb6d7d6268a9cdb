package expr

import (
	"errors"
	"slices"
)

// ErrBatchTooLarge is returned when the rows of a batch together exceed a limit for one record, such as
// MaxScratchBytes. The caller selects fewer rows at a time, as InParts does. A single row never has this error.
var ErrBatchTooLarge = errors.New("the batch makes or searches too much text; evaluate fewer rows at a time")

// BatchEvaluator runs a Program on columns, one step at a time. Each selected row gets the result that an Evaluator
// gives. It is not safe for concurrent use, and cannot run a program that calls lookup().
//
// A step calls its function's kernel for each selected row, or for each entry of a dictionary. The commonest calls also
// have a batchKernel, which loops over packed columns.
type BatchEvaluator struct {
	program *Program
	single  *Evaluator
	scratch scratch
	// constants and memos are indexed by the number of a step, less one.
	constants []*Column
	memos     []*memo

	inputs []Column
	rows   int
	// buffers are in use up to the index used. A step frees the buffers of its arguments, so their number follows the
	// depth of the program and not its size.
	buffers []*columnBuffer
	used    int
	// columns is a stack of the arguments of the calls in progress.
	columns []*Column

	call       batchCall
	arguments  []Value
	values     []Value
	dictionary Column
	allRows    Bitmap
	allEntries Bitmap
	passed     Bitmap
}

// NewBatchEvaluator returns a BatchEvaluator of p.
func (p *Program) NewBatchEvaluator() *BatchEvaluator {
	b := &BatchEvaluator{
		program:   p,
		constants: make([]*Column, len(p.steps)),
		memos:     make([]*memo, len(p.steps)),
	}
	for i, s := range p.steps {
		if s.role == constantStep {
			column := ConstantColumn(s.value)
			b.constants[i] = &column
		}
	}
	return b
}

// Eval returns the results for the selected rows of some columns, one for each of the program's inputs. A nil selection
// means all rows, and any other is one that Bitmap.Reset has made. The rows that are not selected have arbitrary
// results. A row on which the expression fails has a failed value, which Program.Err explains.
//
// The result is valid until the next call, and while the inputs are.
func (b *BatchEvaluator) Eval(inputs []Column, rows int, selection Bitmap) (*Column, error) {
	if b.program.looksUp {
		return nil, errors.New("lookup() cannot be evaluated on a batch")
	}
	if selection == nil {
		b.allRows = b.allRows.Reset(rows, nil)
		selection = b.allRows
	}
	b.inputs = inputs
	b.rows = rows
	b.used = 0
	b.scratch.reset()
	result := b.eval(b.program.root, selection)
	if !b.scratch.exhausted {
		return result, nil
	}
	if selection.Count() > 1 {
		return nil, ErrBatchTooLarge
	}
	for row := range selection.All() {
		result = b.evalOne(row)
	}
	return result, nil
}

// MadeBytes returns the size of the strings that the last evaluation made.
func (b *BatchEvaluator) MadeBytes() int { return len(b.scratch.bytes) }

// Select removes from a selection the rows for which a condition is not true. If the condition fails on a selected row,
// it returns that row and an *Error. The row is -1 with any other error.
func (b *BatchEvaluator) Select(inputs []Column, rows int, selection Bitmap) (failedRow int, err error) {
	failedRow = -1
	b.passed = b.passed.Reset(rows, selection)
	err = InParts(selection, func(part Bitmap) error {
		result, err := b.Eval(inputs, rows, part)
		if err != nil {
			return err
		}
		if result.Layout == BitLayout {
			for i, selected := range part {
				b.passed[i] &^= selected &^ result.trueWord(i)
			}
			return nil
		}
		for row := range part.All() {
			v := result.At(row)
			if v.Failed() {
				failedRow = row
				return b.program.Err(v)
			}
			if !v.IsTrue() {
				b.passed.Remove(row)
			}
		}
		return nil
	})
	copy(selection, b.passed)
	return failedRow, err
}

// InParts calls do with a selection. Whenever that returns ErrBatchTooLarge, it calls it with each half of those rows
// in turn.
func InParts(selection Bitmap, do func(part Bitmap) error) error {
	err := do(selection)
	if !errors.Is(err, ErrBatchTooLarge) {
		return err
	}
	first := make(Bitmap, len(selection))
	second := slices.Clone(selection)
	left := selection.Count() / 2
	for row := range selection.All() {
		if left == 0 {
			break
		}
		first.Add(row)
		second.Remove(row)
		left--
	}
	if err := InParts(first, do); err != nil {
		return err
	}
	return InParts(second, do)
}

// evalOne evaluates a single row. It skips the branches that are not taken, so those do not count against the limit.
func (b *BatchEvaluator) evalOne(row int) *Column {
	if b.single == nil {
		b.single = b.program.NewEvaluator()
	}
	e := b.single
	for slot := range e.bound {
		e.bound[slot] = b.inputs[slot].At(row)
	}
	e.scratch.reset()
	e.slots = e.bound
	var value Value
	e.eval(&value, b.program.root)
	// The strings of the row replace those of the attempt that has failed, so only they are kept and counted.
	b.scratch.bytes = e.scratch.bytes
	e.scratch.bytes = nil
	result := ConstantColumn(value)
	return &result
}

// eval returns a step's column, which is right for the wanted rows. A call leaves one more buffer in use.
func (b *BatchEvaluator) eval(s *step, wanted Bitmap) *Column {
	switch {
	case s.role == constantStep:
		return b.constants[s.number-1]
	case s.role == inputStep:
		return &b.inputs[s.slot]
	case s.function.decides != nil:
		return b.evalJunction(s, wanted)
	}
	firstBuffer := b.used
	firstColumn := len(b.columns)
	for _, arg := range s.args {
		column := b.eval(arg, wanted)
		b.columns = append(b.columns, column)
	}
	result := b.apply(s, s.args, b.columns[firstColumn:], wanted, firstBuffer)
	b.columns = b.columns[:firstColumn]
	return result
}

// evalJunction combines the operands of "and" or "or" two at a time, and evaluates each only for the rows that those
// before it have left undecided.
func (b *BatchEvaluator) evalJunction(s *step, wanted Bitmap) *Column {
	holder := b.takeBuffer()
	holder.bits = holder.bits.Reset(b.rows, wanted)
	firstBuffer := b.used
	result := b.eval(s.args[0], wanted)
	for i := 1; i < len(s.args); i++ {
		s.function.decides(holder.bits, result)
		next := b.eval(s.args[i], holder.bits)
		b.columns = append(b.columns, result, next)
		pair := len(b.columns) - 2
		result = b.apply(s, s.args[i-1:], b.columns[pair:], wanted, firstBuffer)
		b.columns = b.columns[:pair]
	}
	b.keepLastBuffer(firstBuffer - 1)
	return result
}

func (b *BatchEvaluator) takeBuffer() *columnBuffer {
	if b.used == len(b.buffers) {
		b.buffers = append(b.buffers, &columnBuffer{})
	}
	b.used++
	return b.buffers[b.used-1]
}

// keepLastBuffer frees the buffers from an index onward, except for the one that was taken last.
func (b *BatchEvaluator) keepLastBuffer(first int) {
	last := b.used - 1
	b.buffers[first], b.buffers[last] = b.buffers[last], b.buffers[first]
	b.used = first + 1
}

// apply computes a call from the columns that some steps have given, and frees the buffers from firstBuffer onward.
func (b *BatchEvaluator) apply(s *step, from []*step, args []*Column, wanted Bitmap, firstBuffer int) *Column {
	out := b.takeBuffer()
	b.call = batchCall{args: args, rows: b.rows, wanted: wanted, out: out, operands: b.call.operands}
	b.call.memo = &b.memos[s.number-1]
	varying, only := countVarying(args)
	switch {
	case varying == 0:
		out.values = append(out.values[:0], b.applyToRow(s, from, 0))
		out.column = Column{constant: true, Values: out.values}
	case varying == 1 && args[only].Codes != nil && args[only].Entries() < wanted.Count():
		codes := args[only].Codes
		b.dictionary = *args[only]
		b.dictionary.Codes = nil
		args[only] = &b.dictionary
		b.call.rows = b.dictionary.Entries()
		b.allEntries = b.allEntries.Reset(b.call.rows, nil)
		b.call.wanted = b.allEntries
		b.applyToRows(s, from)
		out.applyCodes(codes[:b.rows], b.call.rows)
	default:
		b.applyToRows(s, from)
	}
	b.keepLastBuffer(firstBuffer)
	return &out.column
}

// countVarying returns the number of columns that are not constants, and the index of the last of them.
func countVarying(columns []*Column) (count, last int) {
	for i, column := range columns {
		if !column.constant {
			count++
			last = i
		}
	}
	return count, last
}

// applyToRows computes b.call by the step's batchKernel, or else row by row.
func (b *BatchEvaluator) applyToRows(s *step, from []*step) {
	call := &b.call
	if batch := s.function.batch; batch != nil && batch(call) {
		return
	}
	b.values = resize(b.values, call.rows)
	for row := range call.wanted.All() {
		if b.scratch.exhausted {
			break
		}
		b.values[row] = b.applyToRow(s, from, row)
	}
	if !call.out.pack(b.values, call.wanted) {
		call.out.values, b.values = b.values, call.out.values
		call.out.column = Column{Values: call.out.values}
	}
}

func (b *BatchEvaluator) applyToRow(s *step, from []*step, row int) Value {
	b.arguments = resize(b.arguments, len(b.call.args))
	for i, column := range b.call.args {
		b.arguments[i] = from[i].locate(column.At(row))
	}
	return s.apply(&b.scratch, b.arguments)
}
