package schema

// This file is where a cell of a CSV or TSV table is typed. FromCells takes a row, appendCell decides whether a cell is
// null, and appendScalar reads its text as the field's type. JSON strings and the operands of queries go through
// appendScalar too.
//
// This is the hottest code of a load. The usual cell is typed without an allocation; see BenchmarkTypingCSV.

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Cell is one cell of a table, as UTF-8 without its quotes.
type Cell struct {
	Text   []byte
	Quoted bool
}

// Filled reports whether the cell has more than white space.
func (c Cell) Filled() bool { return len(TrimSpace(c.Text)) > 0 }

// FromCells appends the typed JSON of one row.
func (c *Converter) FromCells(dst []byte, t *Table, cells []Cell) ([]byte, *Error) {
	c.begin(dst)
	c.marks.semicolons = t.Semicolons
	c.marks.commas = t.Commas
	if t.export && !c.exported {
		c.beginExport()
	}
	if len(cells) < t.width && c.reading.PadRows {
		cells = slices.Concat(cells, make([]Cell, t.width-len(cells)))
	}
	if err := c.checkWidth(t, cells); err != nil {
		return dst, err
	}
	return c.appendRow(dst, t, t.root, cells)
}

// checkWidth rejects a row that lacks cells, or that has text in a cell which belongs to no field.
func (c *Converter) checkWidth(t *Table, cells []Cell) *Error {
	const counts = "the row has %d cells and the table has %d columns; "
	if len(cells) < t.width {
		return reject(counts+"if its last cells are empty, set pad_rows (--pad-rows)", len(cells), t.width)
	}
	width := max(t.width, len(t.Header))
	if len(cells) > width && slices.ContainsFunc(cells[width:], Cell.Filled) {
		return reject(counts+"%s", len(cells), t.width, adviseOnSeparator(cells))
	}
	for _, i := range t.unnamed {
		if i < len(cells) && cells[i].Filled() && !c.reading.IgnoreUnknown {
			return reject("column %d has no header, but holds %q; "+
				"to pass over it, set ignore_unknown (--ignore-unknown)", i+1, Clip(cells[i].Text))
		}
	}
	return nil
}

// adviseOnSeparator says how a row with too many cells may have meant to keep a separator as text.
func adviseOnSeparator(cells []Cell) string {
	for _, cell := range cells {
		switch text := TrimSpace(cell.Text); {
		case len(text) == 0:
		case text[len(text)-1] == '\\':
			return `if a backslash escapes the separator, set escape to "backslash" (--escape backslash)`
		case text[0] == '\'':
			return `if cells are in single quotes, set quote to "single" (--quote single)`
		}
	}
	return "a cell that holds the separator needs quotes"
}

// appendRow appends the message of a binding, from the cells of a row.
func (c *Converter) appendRow(dst []byte, t *Table, b *binding, cells []Cell) ([]byte, *Error) {
	return c.appendMessage(dst, b.plan, func(dst []byte, f *Field) ([]byte, *Error) {
		if column := b.columns[f.index]; column != noColumn {
			return c.appendCell(dst, t, f, &cells[column])
		}
		return c.appendNestedRow(dst, t, b.nested[f.index], cells)
	})
}

// appendNestedRow appends a message whose fields have columns of their own. It is null if all those cells are empty, or
// if it has no binding.
func (c *Converter) appendNestedRow(dst []byte, t *Table, b *binding, cells []Cell) ([]byte, *Error) {
	if b == nil || b.findColumn(func(column int) bool { return len(cells[column].Text) > 0 }) == noColumn {
		return appendNull(dst), nil
	}
	c.depth++
	dst, err := c.appendRow(dst, t, b, cells)
	c.depth--
	return dst, err
}

// appendCell appends the value of one cell for its field.
func (c *Converter) appendCell(dst []byte, t *Table, f *Field, cell *Cell) ([]byte, *Error) {
	text := cell.Text
	if t.export {
		text = Unguard(text)
	}
	if f.HoldsJSON() {
		return c.appendJSONCell(dst, f, text)
	}
	if c.mayBeNull(text) && (len(text) == 0 && emptyMeansNull(t, f, cell) || c.isNull(f.Type, text)) {
		return appendNull(dst), nil
	}
	if f.Kind == String {
		return rawjson.AppendQuoted(dst, text), nil // the usual cell is spared a call
	}
	return c.appendScalar(dst, f.Type, text)
}

// emptyMeansNull is false where an empty cell stands for the empty string: in a plain string field or, in a table that
// Freshet wrote, between quotes.
func emptyMeansNull(t *Table, f *Field, cell *Cell) bool {
	if t.export {
		return !cell.Quoted
	}
	return f.Presence || f.Kind != String
}

// appendJSONCell appends a cell for a message, a list or a map, which the cell spells as JSON.
func (c *Converter) appendJSONCell(dst []byte, f *Field, text []byte) ([]byte, *Error) {
	if rawjson.Valid(text) {
		value := rawjson.Trim(text)
		if nestsPast(value, rawjson.MaxDepth-1-c.depth) {
			return dst, tooDeep()
		}
		return c.jsonField(dst, f, value)
	}
	switch {
	case c.isNull(&Type{Kind: Message}, text):
		return appendNull(dst), nil
	case f.Kind == Value && f.single():
		return rawjson.AppendQuoted(dst, text), nil
	}
	return dst, reject("%q is not JSON, which a cell for a message, a list or a map must be", Clip(text))
}

// appendScalar appends the value that some UTF-8 text spells.
func (c *Converter) appendScalar(dst []byte, t *Type, text []byte) ([]byte, *Error) {
	if t.Kind == String {
		return rawjson.AppendQuoted(dst, text), nil
	}
	text = TrimSpace(text)
	switch t.Kind {
	case FieldMask:
		return rawjson.AppendQuoted(dst, text), nil
	case Bool:
		return appendBool(dst, text)
	case Enum:
		return c.appendEnum(dst, t.enum, text)
	case Timestamp, Date:
		return c.appendTime(dst, t.Kind, text)
	case Duration:
		return appendDurationText(dst, text)
	case Bytes:
		return appendBytesText(dst, text)
	default:
		return c.appendNumber(dst, t.Kind, text)
	}
}

func appendBool(dst, text []byte) ([]byte, *Error) {
	if string(text) == "true" || string(text) == "false" {
		return append(dst, text...), nil
	}
	switch strings.ToLower(string(text)) {
	case "true", "yes", "1", "t", "y":
		return append(dst, "true"...), nil
	case "false", "no", "0", "f", "n":
		return append(dst, "false"...), nil
	}
	return dst, reject("%q is not true or false", Clip(text))
}

var toStandardBase64 = strings.NewReplacer("-", "+", "_", "/")

// appendBytesText takes both alphabets of base64, with or without padding.
func appendBytesText(dst, text []byte) ([]byte, *Error) {
	standard := toStandardBase64.Replace(strings.TrimRight(string(text), "="))
	value, err := base64.RawStdEncoding.DecodeString(standard)
	if err != nil {
		return dst, reject("%q is not base64", Clip(text))
	}
	return appendBase64(dst, value), nil
}

func appendBase64(dst, value []byte) []byte {
	dst = append(dst, '"')
	dst = base64.StdEncoding.AppendEncode(dst, value)
	return append(dst, '"')
}

// isNull reports whether text stands for no value of a type.
func (c *Converter) isNull(t *Type, text []byte) bool {
	if len(c.reading.Nulls) > 0 && slices.Contains(c.reading.Nulls, string(TrimSpace(text))) {
		return true
	}
	if !c.mayBeNull(text) || t.Kind == String || t.Kind == Bytes || t.Kind == FieldMask {
		return false
	}
	text = TrimSpace(text)
	if IsNullMarker(text) {
		return t.Kind != Enum || t.enum.byFold[Fold(string(text))] == "" // an enum may have a value NONE
	}
	return len(text) == 0 || string(text) == "NaN" && t.Kind != Double && t.Kind != Float
}

// mayBeNull is false for nearly every cell, and small enough to be inlined.
func (c *Converter) mayBeNull(text []byte) bool {
	return len(text) == 0 || !isGraphicASCII(text[0]) || startsNullMarker(text[0]) || len(c.reading.Nulls) > 0
}

var nullMarkers = [...]string{"NA", "N/A", "#N/A", "NULL", "None", "nil", `\N`}

func startsNullMarker(b byte) bool { return b == 'n' || b == 'N' || b == '#' || b == '\\' }

// IsNullMarker reports whether text is one of the usual ways to write that there is no value. Only fields that are not
// text read it so, because among country codes NA is Namibia.
func IsNullMarker(text []byte) bool {
	return len(text) >= 2 && len(text) <= 4 && startsNullMarker(text[0]) && equalsNullMarker(text)
}

// equalsNullMarker is apart from IsNullMarker so that the compiler can inline the quick tests there.
func equalsNullMarker(text []byte) bool {
	for _, marker := range nullMarkers {
		if len(marker) == len(text) && strings.EqualFold(marker, string(text)) {
			return true
		}
	}
	return false
}

// isGraphicASCII reports whether b is an ASCII character other than a space or a control character before it.
func isGraphicASCII(b byte) bool { return b-'!' < 0x5f }

// TrimSpace is bytes.TrimSpace, but quicker when there is nothing to trim.
func TrimSpace(text []byte) []byte {
	if n := len(text); n > 0 && isGraphicASCII(text[0]) && isGraphicASCII(text[n-1]) {
		return text
	}
	return bytes.TrimSpace(text)
}
