package columns

import (
	"bytes"

	"github.com/freshet-hub/freshet/internal/expr"
)

// hasRespelledCell reports whether a column of the JSONLayout has a cell whose value would be written in another way.
// A cell that is not of the column's kind does not count, since it is read as a failure.
func hasRespelledCell(column *expr.Column) bool {
	var spelling []byte
	for entry := range column.Entries() {
		cell := column.TextAt(entry)
		if len(cell) == 0 || plainlySpelled(column.Kind, cell) {
			continue
		}
		value := column.Entry(entry)
		if value.Failed() {
			continue
		}
		spelling = value.AppendJSON(spelling[:0])
		if !bytes.Equal(spelling, cell) {
			return true
		}
	}
	return false
}

// plainlySpelled reports whether a cell that was read as a kind is sure to be written in the same way again. It spares
// a build the cost of writing most numbers and times in order to find that out.
func plainlySpelled(kind expr.Kind, cell []byte) bool {
	switch kind {
	case expr.Bool:
		return true
	case expr.Int:
		return string(cell) != "-0"
	case expr.Timestamp:
		return len(cell) == len(`"2025-06-15T17:06:40.000000000Z"`) && cell[11] == 'T' && cell[30] == 'Z'
	case expr.Double:
		// A double keeps any 15 digits. One that is near zero may be written with an exponent, or without its sign.
		digits := bytes.TrimPrefix(cell, []byte("-"))
		if len(digits) > 15 || digits[0] < '1' || digits[0] > '9' {
			return false
		}
		fraction := false
		for _, c := range digits {
			if c > '9' {
				return false
			}
			fraction = fraction || c == '.'
		}
		return !fraction || digits[len(digits)-1] != '0'
	}
	return false
}
