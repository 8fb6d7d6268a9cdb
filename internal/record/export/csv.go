package export

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// needsQuotes marks the bytes for which a cell is quoted. The separators of other locales are among them, because a
// spreadsheet that split the cell at one could find a formula after it.
var needsQuotes = [256]bool{'"': true, ',': true, ';': true, '\t': true, '|': true, '\r': true, '\n': true}

// appendHeader appends the first line of a CSV file.
func appendHeader(dst []byte, keyed bool, names []string) []byte {
	if keyed {
		dst = append(dst, schema.ExportColumn+","...)
	}
	for _, name := range names {
		dst = append(appendText(dst, []byte(name)), ',')
	}
	return endLine(dst)
}

// endLine ends a line in which a comma follows every cell.
func endLine(line []byte) []byte {
	line[len(line)-1] = '\n'
	return line
}

// appendLine appends the line of a row whose cells are JSON. The key is empty for a group.
func appendLine(dst, key []byte, cells [][]byte, known []Column) []byte {
	start := len(dst)
	dst = appendKey(dst, key)
	for i, cell := range cells {
		dst = append(appendCell(dst, cell, i < len(known) && known[i].AsJSON), ',')
	}
	return endRow(dst, start)
}

func appendKey(dst, key []byte) []byte {
	if len(key) == 0 {
		return dst
	}
	return append(appendText(dst, key), ',')
}

// endRow is endLine for the row that begins at start. Readers skip an empty line, so a row whose only cell is null gets
// quotes.
func endRow(dst []byte, start int) []byte {
	if len(dst) == start+1 {
		dst = append(dst[:start], `"",`...)
	}
	return endLine(dst)
}

// appendCell appends the cell of a JSON value, which is empty for null.
func appendCell(dst, value []byte, asJSON bool) []byte {
	switch kind := rawjson.KindOf(value); {
	case kind == rawjson.Null:
		return dst
	case kind < rawjson.String:
		return append(dst, value...)
	case kind == rawjson.String && !asJSON:
		return appendText(dst, rawjson.Unquote(value))
	}
	return appendText(dst, value)
}

// appendText appends the cell of some text, guarded against being run as a formula.
func appendText(dst, text []byte) []byte {
	if len(text) == 0 {
		return append(dst, `""`...)
	}
	// Only text that starts or ends with something other than a letter or a digit can need a guard or be padded.
	guarded := !isAlphanumeric(text[0]) && schema.NeedsGuard(string(text))
	quoted := !hasPlainEnds(text) && isPadded(text, guarded)
	for _, b := range text {
		if needsQuotes[b] {
			quoted = true
			break
		}
	}
	if quoted {
		dst = append(dst, '"')
	}
	if guarded {
		dst = append(dst, '\'')
	}
	if !quoted {
		return append(dst, text...)
	}
	for {
		quote := bytes.IndexByte(text, '"')
		if quote < 0 {
			return append(append(dst, text...), '"')
		}
		dst = append(append(dst, text[:quote+1]...), '"')
		text = text[quote+1:]
	}
}

// hasPlainEnds reports whether text, which must not be empty, starts and ends with a letter or a digit.
func hasPlainEnds(text []byte) bool {
	return isAlphanumeric(text[0]) && isAlphanumeric(text[len(text)-1])
}

func isAlphanumeric(b byte) bool { return (b|0x20)-'a' < 26 || b-'0' < 10 }

// isPadded reports whether a cell starts or ends with white space, which some readers trim unless it is quoted.
func isPadded(text []byte, guarded bool) bool {
	first, _ := utf8.DecodeRune(text)
	last, _ := utf8.DecodeLastRune(text)
	return !guarded && unicode.IsSpace(first) || unicode.IsSpace(last)
}
