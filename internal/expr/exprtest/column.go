// Package exprtest builds columns for the tests of code that works on batches.
package exprtest

import (
	"math/rand/v2"

	"github.com/freshet-hub/freshet/internal/expr"
)

// RandomColumn returns a column of some JSON values, which are read as a kind, in a random one of the layouts that can
// hold them. An empty value is missing.
func RandomColumn(random *rand.Rand, values [][]byte, kind expr.Kind) expr.Column {
	var codes []uint16
	entries := values
	if len(values) > 0 && random.IntN(3) == 0 {
		entries, codes = dictionary(values)
	}
	column, ok := Packed(entries, kind)
	switch {
	case ok && random.IntN(5) > 0 && (codes == nil || column.Layout != expr.BitLayout):
	case random.IntN(2) == 0:
		column = expr.Column{Layout: expr.JSONLayout, Kind: kind, Offsets: []uint32{0}}
		for _, json := range entries {
			appendText(&column, json)
		}
	default:
		column = expr.Column{}
		for _, json := range entries {
			column.Values = append(column.Values, expr.FromJSON(json, kind))
		}
	}
	column.Codes = codes
	return column
}

// RandomSelection returns a selection of all, most or few of some rows.
func RandomSelection(random *rand.Rand, rows int) expr.Bitmap {
	selection := expr.Bitmap{}.Reset(rows, nil)
	dropped := []int{0, 0, 1, 8}[random.IntN(4)]
	for row := range rows {
		if random.IntN(10) < dropped {
			selection.Remove(row)
		}
	}
	return selection
}

func dictionary(values [][]byte) (entries [][]byte, codes []uint16) {
	known := map[string]uint16{}
	for _, json := range values {
		if _, found := known[string(json)]; !found {
			known[string(json)] = uint16(len(entries))
			entries = append(entries, json)
		}
		codes = append(codes, known[string(json)])
	}
	return entries, codes
}

func appendText(column *expr.Column, text []byte) {
	column.Text = append(column.Text, text...)
	column.Offsets = append(column.Offsets, uint32(len(column.Text)))
}

// Packed returns a column of some JSON values in the layout of their kind, or false if they do not fit one.
func Packed(entries [][]byte, kind expr.Kind) (expr.Column, bool) {
	values := make([]expr.Value, len(entries))
	for i, json := range entries {
		values[i] = expr.FromJSON(json, kind)
	}
	column, ok := emptyColumn(values, kind)
	for i, v := range values {
		if v.IsNull() {
			column.Nulls = add(column.Nulls, i, len(values))
		}
		if len(entries[i]) == 0 {
			column.Missing = add(column.Missing, i, len(values))
		}
		ok = ok && appendValue(&column, i, v)
	}
	return column, ok
}

func add(set expr.Bitmap, row, rows int) expr.Bitmap {
	if set == nil {
		set = make(expr.Bitmap, expr.Words(rows))
	}
	set.Add(row)
	return set
}

// emptyColumn returns a column without entries, with the layout, kind and scale for some values.
func emptyColumn(values []expr.Value, kind expr.Kind) (column expr.Column, ok bool) {
	for _, v := range values {
		_, scale, _ := v.Packed()
		switch {
		case v.IsNull():
			continue
		case column.Kind == expr.Null:
			column.Kind = v.Kind()
			column.Scale = scale
		case column.Kind != v.Kind() && (kind != expr.Any || !isExact(column.Kind) || !isExact(v.Kind())):
			return column, false
		case column.Kind != v.Kind():
			column.Kind = expr.Any
		}
		if scale != column.Scale || column.Kind == expr.Any {
			column.Places = []uint8{}
			column.Scale = max(column.Scale, scale)
		}
	}
	switch column.Kind {
	case expr.Bool:
		column.Layout = expr.BitLayout
		column.Bits = make(expr.Bitmap, expr.Words(len(values)))
	case expr.Double:
		column.Layout = expr.FloatLayout
	case expr.String:
		column.Layout = expr.StringLayout
		column.Offsets = []uint32{0}
	default:
		column.Layout = expr.IntLayout
	}
	return column, column.Kind != expr.Null
}

func isExact(kind expr.Kind) bool {
	return kind == expr.Int || kind == expr.Decimal || kind == expr.Any
}

func appendValue(column *expr.Column, row int, v expr.Value) bool {
	n, scale, fits := v.Packed()
	switch column.Layout {
	case expr.BitLayout:
		column.Bits[row/64] |= uint64(n) << (row % 64)
	case expr.FloatLayout:
		column.Floats = append(column.Floats, v.Float())
	case expr.StringLayout:
		appendText(column, v.Text())
	default:
		for range column.Scale - scale {
			fits = fits && n*10/10 == n
			n *= 10
		}
		column.Ints = append(column.Ints, n)
		if column.Places != nil {
			column.Places = append(column.Places, uint8(scale))
		}
		return v.IsNull() || fits && (column.Kind != expr.Any || scale > 0 || v.Kind() == expr.Int)
	}
	return true
}
