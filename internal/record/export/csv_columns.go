package export

import (
	"bytes"
	"math"
	"strconv"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// cellStyle is the way in which the entries of a column are spelled. It is chosen once for each batch.
type cellStyle uint8

const (
	valueCells cellStyle = iota
	jsonCells
	// copiedCells are copied from cellWriter.spelled.
	copiedCells
	textCells
	// unquotedCells are text in which no byte needs quotes.
	unquotedCells
	intCells
	timeCells
	doubleCells
	boolCells
)

// cellWriter spells the values of one column of a batch as cells of CSV.
type cellWriter struct {
	column *expr.Column
	asJSON bool
	style  cellStyle
	// spelled has the cell of each entry of a dictionary, which ends at the offset of the next one.
	spelled []byte
	offsets []uint32
}

// load starts on a column of which some rows will be written.
func (w *cellWriter) load(column *expr.Column, rows int) {
	w.column = column
	w.style = w.chooseStyle(rows)
	if column.Codes == nil || column.Entries() > rows/2 {
		return
	}
	w.spelled = w.spelled[:0]
	w.offsets = append(w.offsets[:0], 0)
	for entry := range column.Entries() {
		w.spelled = w.appendEntry(w.spelled, entry)
		w.offsets = append(w.offsets, uint32(len(w.spelled)))
	}
	w.style = copiedCells
}

func (w *cellWriter) chooseStyle(rows int) cellStyle {
	switch c := w.column; {
	case c.Layout == expr.JSONLayout:
		return jsonCells
	case w.asJSON:
		return valueCells
	case c.Layout == expr.StringLayout:
		// One search of all entries is faster than a search of each cell, unless few of them are written.
		if n := c.Entries(); n > 0 && n <= 4*rows && !hasQuotedByte(c.Text[c.Offsets[0]:c.Offsets[n]]) {
			return unquotedCells
		}
		return textCells
	case c.Layout == expr.IntLayout && c.Kind == expr.Int:
		return intCells
	case c.Layout == expr.IntLayout && (c.Kind == expr.Timestamp || c.Kind == expr.Date):
		return timeCells
	case c.Layout == expr.FloatLayout:
		return doubleCells
	case c.Layout == expr.BitLayout:
		return boolCells
	}
	return valueCells
}

func hasQuotedByte(text []byte) bool {
	for b, quoted := range &needsQuotes {
		if quoted && bytes.IndexByte(text, byte(b)) >= 0 {
			return true
		}
	}
	return false
}

// keepsSpelling reports whether the column's cells are those that the stored rows would give.
func (w *cellWriter) keepsSpelling() bool {
	c := w.column
	return !c.Respelled || c.Layout == expr.JSONLayout || c.Layout == expr.StringLayout && !w.asJSON
}

// appendCells appends the cells of a row, each with a comma after it.
func appendCells(dst []byte, writers []cellWriter, row int) []byte {
	for i := range writers {
		w := &writers[i]
		switch c := w.column; {
		case w.style == copiedCells:
			entry := int(c.Codes[row])
			dst = append(dst, w.spelled[w.offsets[entry]:w.offsets[entry+1]]...)
		case c.Codes != nil:
			dst = w.appendEntry(dst, int(c.Codes[row]))
		case c.Layout == expr.ValueLayout:
			dst = appendValue(dst, c.At(row), w.asJSON) // The column may be a constant.
		default:
			dst = w.appendEntry(dst, row)
		}
		dst = append(dst, ',')
	}
	return dst
}

func (w *cellWriter) appendEntry(dst []byte, entry int) []byte {
	c := w.column
	if w.style != valueCells && w.style != jsonCells && c.Nulls.Has(entry) {
		return dst
	}
	switch w.style {
	case jsonCells:
		return appendCell(dst, oneLine(c.TextAt(entry)), w.asJSON)
	case textCells, unquotedCells:
		text := c.TextAt(entry)
		if w.style == unquotedCells && len(text) > 0 && hasPlainEnds(text) {
			return append(dst, text...)
		}
		return appendText(dst, text)
	case intCells:
		return strconv.AppendInt(dst, c.Ints[entry], 10)
	case timeCells:
		return c.Entry(entry).AppendText(dst)
	case doubleCells:
		if math.Abs(c.Floats[entry]) <= math.MaxFloat64 {
			return appendDouble(dst, c.Floats[entry])
		}
	case boolCells:
		return strconv.AppendBool(dst, c.Bits.Has(entry))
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
