package expr

// This file has the contract of the batch kernels, and the conversions of their arguments.

import "math"

// batchKernel computes a call's column in call.out, and returns true. It returns false if it cannot handle the layouts
// or the values of the arguments.
type batchKernel func(call *batchCall) bool

// useBatch gives one step a batchKernel of its own.
func (s *step) useBatch(batch batchKernel) {
	own := *s.function
	own.batch = batch
	s.function = &own
}

// batchCall is the work of a batchKernel. At least one argument is not a constant.
type batchCall struct {
	args []*Column
	rows int
	// wanted has the rows that need a result. A kernel may compute others too.
	wanted Bitmap
	out    *columnBuffer
	memo   **memo
	// operands is memory for converted arguments.
	operands []columnBuffer
}

// These are the indexes in batchCall.operands. The first two uses have two buffers, one for each side of an operator.
const (
	denseOperand     = 0
	convertedOperand = 2
	entriesOperand   = 4
	operandBuffers   = 5
)

func (c *batchCall) operand(i int) *columnBuffer {
	if c.operands == nil {
		c.operands = make([]columnBuffer, operandBuffers)
	}
	return &c.operands[i]
}

// dense returns a column with an entry of Ints or Floats for each row, or nil if it cannot make one. Side, which is 0
// or 1, selects the memory for it. A missing path may become null.
func (c *batchCall) dense(column *Column, side int) *Column {
	codes := column.Codes
	if column.constant || codes != nil && column.Layout == ValueLayout {
		entries := c.operand(entriesOperand)
		entries.all = entries.all.Reset(len(column.Values), nil)
		if len(column.Values) > c.rows || !entries.pack(column.Values, entries.all) {
			return nil
		}
		column = &entries.column
	} else if codes == nil && (column.Layout == IntLayout || column.Layout == FloatLayout) {
		return column
	}
	out := c.operand(denseOperand + side)
	switch column.Layout {
	case IntLayout:
		gather(out.startInts(column.Kind, column.Scale, c.rows), column.Ints, codes)
		if column.Places != nil {
			gather(out.startPlaces(), column.Places, codes)
		}
	case FloatLayout:
		gather(out.startFloats(c.rows), column.Floats, codes)
	default:
		return nil
	}
	if column.Nulls != nil {
		out.nulls = out.spread(out.nulls, column.Nulls, codes[:c.rows], column.Entries())
		out.column.Nulls = out.nulls
	}
	return &out.column
}

// Expander turns dictionaries and constants of numbers and times into columns with an entry for each row.
type Expander struct{ call batchCall }

// Expand returns the first rows of a column as Ints or Floats without Codes, or nil if it has no quick way to do so.
// The result is valid until the next call.
func (e *Expander) Expand(column *Column, rows int) *Column {
	e.call.rows = rows
	return e.call.dense(column, 0)
}

// gather fills out with the entries that some codes name, or with the first entry if there are no codes.
func gather[T any](out, entries []T, codes []uint16) {
	if codes == nil {
		for filled := copy(out, entries[:1]); filled < len(out); {
			filled += copy(out[filled:], out[:filled])
		}
		return
	}
	for row, code := range codes[:len(out)] {
		out[row] = entries[code]
	}
}

// intsAt returns the Ints of a dense column at a scale that is no less than its own, or nil if one does not fit.
func (c *batchCall) intsAt(column *Column, scale, side int) []int64 {
	if scale == column.Scale {
		return column.Ints[:c.rows]
	}
	if scale-column.Scale >= len(powersOfTen) {
		return nil
	}
	factor := powersOfTen[scale-column.Scale]
	limit := uint64(math.MaxInt64 / factor)
	out := c.operand(convertedOperand+side).startInts(column.Kind, scale, c.rows)
	for row, n := range column.Ints[:len(out)] {
		if uint64(n)+limit > 2*limit {
			return nil
		}
		out[row] = n * factor
	}
	return out
}

// places returns the places of each number of a dense column of Ints.
func (c *batchCall) places(column *Column, side int) []uint8 {
	if column.Places != nil {
		return column.Places[:c.rows]
	}
	buffer := c.operand(convertedOperand + side)
	buffer.places = resize(buffer.places, c.rows)
	gather(buffer.places, []uint8{uint8(column.Scale)}, nil)
	return buffer.places
}

// floats returns the doubles that are nearest to the numbers of a dense column, or nil if it has no quick way to them.
func (c *batchCall) floats(column *Column, side int) []float64 {
	if column.Layout == FloatLayout {
		return column.Floats[:c.rows]
	}
	if !column.HoldsExacts() {
		return nil
	}
	out := c.operand(convertedOperand + side).startFloats(c.rows)
	if column.Scale == 0 {
		for row, n := range column.Ints[:len(out)] {
			out[row] = float64(n)
		}
		return out
	}
	if !DecimalValue(0, column.Scale).isShort() {
		return nil
	}
	unit := math.Pow10(column.Scale)
	for row, n := range column.Ints[:len(out)] {
		if n >= shortLimit || n <= -shortLimit {
			return nil
		}
		out[row] = float64(n) / unit
	}
	return out
}

// memo is what a step has derived from its constants, for the columns of one layout, kind and scale. An input can be
// a constant in one batch and not in the next, so the memo of a comparison also notes the relation that it is for.
type memo struct {
	layout   Layout
	kind     Kind
	scale    int
	relation relation
	constant Value

	// usable is false if the batch kernel does not apply.
	usable bool
	// ranges is sorted, and has the ranks of the values that pass a test.
	ranges []rankRange
	texts  map[string]struct{}
	// days and starts map days, by their low bits, to the start of the unit of date_trunc in which they lie.
	days, starts []int64
}

// recall returns the step's memo for a column that is compared with a constant. If it has none, derive fills a new one.
func (c *batchCall) recall(column *Column, r relation, constant Value, derive func(*memo) (usable bool)) *memo {
	m := *c.memo
	if m == nil || m.layout != column.Layout || m.kind != column.Kind || m.scale != column.Scale ||
		m.relation != r || m.constant.kind != constant.kind || Order(m.constant, constant) != 0 {
		m = &memo{layout: column.Layout, kind: column.Kind, scale: column.Scale, relation: r}
		m.constant = constant.Clone()
		m.usable = derive(m)
		*c.memo = m
	}
	return m
}
