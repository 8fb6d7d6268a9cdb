package read

import (
	"bytes"
	"math"
	"math/bits"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/query"
)

// bound is the value of the first sort term in a rank, as a limit for a column. Narrowing by a bound is only a
// shortcut: it may keep too many rows, and the ranks decide.
type bound struct {
	rank  []byte
	value expr.Value
	valid bool
}

// set takes the value from the start of a rank, and reports whether that has one. Ranks never change, so the value is
// decoded only if the rank is another slice than the last.
func (b *bound) set(rank []byte, order *Order) bool {
	if len(b.rank) != len(rank) || &b.rank[0] != &rank[0] {
		b.rank = rank
		b.value, b.valid = order.firstValue(rank)
	}
	return b.valid
}

// firstValue decodes the first sort term of a rank. It returns false if the values of that term's column would not
// compare with the result as their ranks do.
func (o *Order) firstValue(rank []byte) (expr.Value, bool) {
	term := &o.terms[0]
	if term.sort.Desc {
		rank = slices.Clone(rank)
		expr.InvertSortKey(rank)
	}
	if term.program != nil {
		value, _ := expr.CutSortKey(rank, expr.Any)
		return value, !value.Failed()
	}
	json, valid := query.FirstOrdered(rank)
	if !valid {
		return expr.Value{}, false
	}
	if kind := o.inputs[term.from].Type.Kind; kind == expr.Date || kind == expr.Timestamp {
		// A field sorts as text, which is the order of time only for the spelling that a stream stores. The rank may be
		// that of a direct put with an offset, in another storage or partition.
		value := expr.FromJSON([]byte(json), kind)
		return value, !value.Failed() && string(value.AppendJSON(nil)) == string(json)
	}
	// The kind is not Double even for such a field, because the infinities are stored as strings, and sort as those.
	value := expr.FromJSON([]byte(json), expr.Any)
	return value, !value.Failed()
}

// narrow removes from rows those whose value is above the bound, if isUpper is set, and otherwise those below it.
func (b *bound) narrow(rows expr.Bitmap, column *expr.Column, isUpper bool) {
	sign := -1
	if isUpper {
		sign = 1
	}
	switch {
	case column.Codes != nil:
		b.narrowCodes(rows, column, sign)
	case column.Layout == expr.IntLayout:
		b.narrowInts(rows, column, sign)
	case column.Layout == expr.FloatLayout && isNumber(b.value):
		narrowFloats(rows, column, b.value.Float(), float64(sign))
	case column.Layout == expr.StringLayout && b.value.Kind() == expr.String:
		for row := range rows.All() {
			if bytes.Compare(column.TextAt(row), b.value.Text()) == sign && !column.Nulls.Has(row) {
				rows.Remove(row)
			}
		}
	default:
		for row := range rows.All() {
			if b.excludes(column.At(row), sign) {
				rows.Remove(row)
			}
		}
		return
	}
	if column.Codes == nil && b.excludes(expr.Value{}, sign) {
		rows.Subtract(column.Nulls)
	}
}

func isNumber(v expr.Value) bool {
	return v.Kind() == expr.Int || v.Kind() == expr.Decimal || v.Kind() == expr.Double
}

// excludes reports whether a value is surely on the side of the bound that sign gives.
func (b *bound) excludes(v expr.Value, sign int) bool {
	// Ranks and expr.Order differ on where the infinite numbers of a field sort, and on lists against times.
	composite := v.Kind() == expr.List || v.Kind() == expr.Object
	if v.Failed() || v.Kind() == expr.Double && !isFinite(v.Float()) || composite && b.value.Kind() > expr.String {
		return false
	}
	return expr.Order(v, b.value) == sign
}

func isFinite(f float64) bool { return f-f == 0 }

// narrowCodes tests each entry of a dictionary once at most.
func (b *bound) narrowCodes(rows expr.Bitmap, column *expr.Column, sign int) {
	const unknown, kept, excluded = 0, 1, 2
	verdicts := make([]uint8, column.Entries())
	for row := range rows.All() {
		code := column.Codes[row]
		if verdicts[code] == unknown {
			verdicts[code] = kept
			if b.excludes(column.Entry(int(code)), sign) {
				verdicts[code] = excluded
			}
		}
		if verdicts[code] == excluded {
			rows.Remove(row)
		}
	}
}

// narrowInts finds the bound among the integers of the column's scale by bisection, and then compares integers only.
// It leaves the null rows.
func (b *bound) narrowInts(rows expr.Bitmap, column *expr.Column, sign int) {
	probe := expr.Column{Layout: expr.IntLayout, Kind: column.Kind, Scale: column.Scale, Ints: make([]int64, 1)}
	if column.HoldsExacts() {
		probe.Kind = expr.Decimal
	}
	// Inverting the bits of an integer reverses its order, so a lower bound becomes an upper one.
	flip := int64(min(0, sign))
	last := int64(math.MinInt64)
	for step := uint64(1) << 63; step > 0; step /= 2 {
		next := last + int64(step)
		probe.Ints[0] = next ^ flip
		if !b.excludes(probe.Entry(0), sign) {
			last = next
		}
	}
	for i, word := range rows {
		if column.Nulls != nil {
			word &^= column.Nulls[i]
		}
		values := column.Ints[64*i:]
		var beyond uint64
		for ; word != 0; word &= word - 1 {
			bit := bits.TrailingZeros64(word)
			if values[bit]^flip > last {
				beyond |= 1 << bit
			}
		}
		rows[i] &^= beyond
	}
}

// narrowFloats leaves the null rows. Rounding the bound to a double keeps the order, so no row is removed wrongly.
func narrowFloats(rows expr.Bitmap, column *expr.Column, limit, sign float64) {
	for row := range rows.All() {
		if f := column.Floats[row]; sign*f > sign*limit && isFinite(f) && !column.Nulls.Has(row) {
			rows.Remove(row)
		}
	}
}
