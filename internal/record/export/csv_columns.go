package export

import (
	"bytes"
	"math"
	"strconv"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// cellWriter spells the values of one column of a batch as cells of CSV.
type cellWriter struct {
	column *expr.Column
	asJSON bool
	// spelled has the cell of each entry of a dictionary, which ends at the offset of the next one. The offsets are
	// empty if the cells are spelled row by row.
	spelled []byte
	offsets []uint32
}

// load starts on a column of which some rows will be written.
func (w *cellWriter) load(column *expr.Column, rows int) {
	w.column = column
	w.offsets = w.offsets[:0]
	if column.Codes == nil || column.Entries() > rows/2 {
		return
	}
	w.spelled = w.spelled[:0]
	w.offsets = append(w.offsets, 0)
	for entry := range column.Entries() {
		w.spelled = w.appendEntry(w.spelled, entry)
		w.offsets = append(w.offsets, uint32(len(w.spelled)))
	}
}

// keepsSpelling reports whether the column's cells are those that the stored rows would give.
func (w *cellWriter) keepsSpelling() bool {
	c := w.column
	return !c.Respelled || c.Layout == expr.JSONLayout || c.Layout == expr.StringLayout && !w.asJSON
}

func (w *cellWriter) appendRow(dst []byte, row int) []byte {
	c := w.column
	switch {
	case len(w.offsets) > 0:
		entry := int(c.Codes[row])
		return append(dst, w.spelled[w.offsets[entry]:w.offsets[entry+1]]...)
	case c.Codes != nil:
		return w.appendEntry(dst, int(c.Codes[row]))
	case c.Layout == expr.ValueLayout:
		return appendValue(dst, c.At(row), w.asJSON) // The column may be a constant.
	}
	return w.appendEntry(dst, row)
}

func (w *cellWriter) appendEntry(dst []byte, entry int) []byte {
	c := w.column
	switch {
	case c.Layout == expr.JSONLayout:
		return appendCell(dst, oneLine(c.TextAt(entry)), w.asJSON)
	case c.Layout == expr.ValueLayout || w.asJSON:
	case c.Nulls.Has(entry):
		return dst
	case c.Layout == expr.StringLayout:
		return appendText(dst, c.TextAt(entry))
	case c.Layout == expr.IntLayout && c.Kind == expr.Int:
		return strconv.AppendInt(dst, c.Ints[entry], 10)
	case c.Layout == expr.IntLayout && (c.Kind == expr.Timestamp || c.Kind == expr.Date):
		return c.Entry(entry).AppendText(dst)
	case c.Layout == expr.FloatLayout && math.Abs(c.Floats[entry]) <= math.MaxFloat64:
		return appendDouble(dst, c.Floats[entry])
	}
	return appendValue(dst, c.Entry(entry), w.asJSON)
}

// appendDouble appends a finite double as its JSON. Many are amounts with two places, for which integer arithmetic
// takes 23 ns in place of 58.
func appendDouble(dst []byte, f float64) []byte {
	// No two numbers of up to 15 digits have the same double, so these digits are the shortest that give f.
	cents := int64(math.Abs(f)*100 + 0.5)
	if cents <= 0 || cents >= 1e15 || float64(cents)/100 != math.Abs(f) {
		return rawjson.AppendFloat(dst, f, 64)
	}
	if f < 0 {
		dst = append(dst, '-')
	}
	dst = strconv.AppendInt(dst, cents/100, 10)
	switch fraction := byte(cents % 100); {
	case fraction%10 != 0:
		return append(dst, '.', '0'+fraction/10, '0'+fraction%10)
	case fraction != 0:
		return append(dst, '.', '0'+fraction/10)
	}
	return dst
}

// appendValue appends the cell of a value, as appendCell spells the value's JSON.
func appendValue(dst []byte, v expr.Value, asJSON bool) []byte {
	switch v.Kind() {
	case expr.Null:
		return dst
	case expr.Bool, expr.Int, expr.Decimal:
		return v.AppendJSON(dst)
	case expr.String:
		if !asJSON {
			return appendText(dst, v.Text())
		}
	}
	// The JSON is written where the cell will be, and the cell after it, so that neither needs memory of its own.
	start := len(dst)
	dst = v.AppendJSON(dst)
	end := len(dst)
	dst = appendCell(dst, oneLine(dst[start:end:end]), asJSON)
	return append(dst[:start], dst[end:]...)
}

// oneLine returns JSON without line breaks, as every answer has it.
func oneLine(value []byte) []byte {
	if bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return value
	}
	return rawjson.AppendCompact(nil, value)
}
