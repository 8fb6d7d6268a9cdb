package expr

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// MaxBatchRows is the most rows that a batch may have, so that a row's number and a dictionary's code fit 16 bits.
// Batches of about 8,192 rows keep the intermediate results in the processor's cache.
const MaxBatchRows = 1 << 16

// Layout says which fields of a Column hold its entries.
type Layout uint8

// The layouts. All but the first are free of pointers, so a cache can keep them on disk as they are.
const (
	// ValueLayout has Values, of any kinds.
	ValueLayout Layout = iota
	// JSONLayout has the JSON of each entry in Text, which FromJSON reads as the Kind. An empty entry is missing.
	JSONLayout
	// StringLayout has the unquoted bytes of each String in Text.
	StringLayout
	// IntLayout has Ints. They are of the Kind Int, Decimal (without the point, at the Scale), or Date, Timestamp or
	// Duration (in nanoseconds, since 1970 for the first two). With Places, the Kind can also be Any.
	IntLayout
	// FloatLayout has Floats, of the Kind Double.
	FloatLayout
	// BitLayout has Bits, of the Kind Bool. It cannot have Codes.
	BitLayout
)

// Column holds one value for each row of a batch. Without Codes, entry r is the value of row r. With Codes, the entries
// are a dictionary, and a function of that column alone is computed once for each entry.
//
// Evaluators never change a column, and do not keep it beyond their next call. A slice may be longer than the batch,
// except that a dictionary has as many entries as its slices show.
type Column struct {
	Layout Layout
	Kind   Kind
	// Codes, if it is not nil, has the index of each row's entry.
	Codes []uint16

	Values []Value
	// Text has entry i at Text[Offsets[i]:Offsets[i+1]].
	Text    []byte
	Offsets []uint32
	Floats  []float64
	Bits    Bitmap
	Ints    []int64
	Scale   int
	// Places, if it is not nil, lets numbers that are written with different places share Ints. Entry i has Places[i]
	// digits after its point, and is padded with zeros to the Scale. If the Kind is Any, an entry with no places is an
	// Int, as in JSON without a schema.
	Places []uint8

	// Nulls marks the entries that are null or missing, and Missing those that are missing. Either may be nil. The
	// ValueLayout and the JSONLayout use neither. A null entry should hold zero, which keeps arithmetic from
	// overflowing on it.
	Nulls   Bitmap
	Missing Bitmap

	// Respelled says that Value.AppendJSON may spell an entry otherwise than the JSON that it was read from, as it
	// spells 1e2 or "\u0061".
	Respelled bool

	// constant says that every row has the first of Values.
	constant bool
}

// ConstantColumn returns a column that has v in every row, however many there are.
func ConstantColumn(v Value) Column { return Column{constant: true, Values: []Value{v}} }

// Constant returns the value of a column that ConstantColumn has made.
func (c *Column) Constant() (Value, bool) {
	if !c.constant {
		return Value{}, false
	}
	return c.Values[0], true
}

// At returns the value of a row.
func (c *Column) At(row int) Value { return c.Entry(c.entryOf(row)) }

func (c *Column) entryOf(row int) int {
	switch {
	case c.constant:
		return 0
	case c.Codes != nil:
		return int(c.Codes[row])
	}
	return row
}

// Entry returns the value of an entry.
func (c *Column) Entry(i int) Value {
	switch {
	case c.Layout == ValueLayout:
		return c.Values[i]
	case c.Layout == JSONLayout:
		return FromJSON(c.TextAt(i), c.Kind)
	case c.Nulls.Has(i):
		return Value{missing: c.Missing.Has(i)}
	case c.Layout == StringLayout:
		return StringValue(c.TextAt(i))
	case c.Layout == FloatLayout:
		return DoubleValue(c.Floats[i])
	case c.Layout == BitLayout:
		return BoolValue(c.Bits.Has(i))
	case times.has(c.Kind):
		return timeValue(c.Kind, c.Ints[i]/1e9, c.Ints[i]%1e9)
	case c.Places == nil:
		return Value{kind: c.Kind, n: c.Ints[i], scale: uint8(c.Scale)}
	}
	v := Value{kind: Decimal, n: c.Ints[i], scale: c.Places[i]}
	if padding := c.Scale - int(v.scale); padding > 0 {
		// Only zero fits 64 bits with more padding than the table has powers.
		v.n /= powersOfTen[min(padding, len(powersOfTen)-1)]
	}
	if v.scale == 0 && c.Kind == Any {
		v.kind = Int
	}
	return v
}

// IsNull reports whether a row is null or missing, without reading its value.
func (c *Column) IsNull(row int) bool {
	i := c.entryOf(row)
	switch c.Layout {
	case ValueLayout:
		return c.Values[i].kind == Null
	case JSONLayout:
		return rawjson.KindOf(c.TextAt(i)) == rawjson.Null
	}
	return c.Nulls.Has(i)
}

// TextAt returns the bytes of an entry in the StringLayout or the JSONLayout.
func (c *Column) TextAt(i int) []byte {
	end := c.Offsets[i+1]
	return c.Text[c.Offsets[i]:end:end]
}

// TextBytes returns the sum of the lengths of Value.Text in the selected rows.
func (c *Column) TextBytes(selection Bitmap) (total int) {
	for row := range selection.All() {
		total += len(c.At(row).text)
	}
	return total
}

// Entries returns the size of the dictionary of a column that has Codes.
func (c *Column) Entries() int {
	switch c.Layout {
	case ValueLayout:
		return len(c.Values)
	case IntLayout:
		return len(c.Ints)
	case FloatLayout:
		return len(c.Floats)
	}
	return len(c.Offsets) - 1
}

// HoldsExacts reports whether the column has integers or decimals in the IntLayout.
func (c *Column) HoldsExacts() bool { return c.Layout == IntLayout && !times.has(c.Kind) }

func resize[S ~[]T, T any](s S, n int) S { return slices.Grow(s[:0], n)[:n] }
