package export

import (
	"encoding/base64"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Header gives each top-level member of some rows a column, in the order in which they first appear. The zero Header
// has no columns.
type Header struct {
	Names []string
	index map[string]int
	cells [][]byte
}

func newHeader(columns []Column) *Header {
	h := new(Header)
	for _, c := range columns {
		h.add(c.Name)
	}
	return h
}

func (h *Header) add(name string) {
	if h.index == nil {
		h.index = map[string]int{}
	}
	h.index[name] = len(h.Names)
	h.Names = append(h.Names, name)
	h.cells = append(h.cells, nil)
}

// Cells returns the JSON values of an object's members by column, and adds a column for each new name. The result is
// valid until the next call.
func (h *Header) Cells(object []byte) [][]byte {
	clear(h.cells)
	next := 0
	for name, value := range rawjson.Members(object) {
		// Most rows have their members in the order of the columns, which saves the lookup.
		if next == len(h.Names) || h.Names[next] != string(name) {
			var known bool
			next, known = h.index[string(name)]
			if !known {
				next = len(h.Names)
				h.add(string(name))
			}
		}
		h.cells[next] = value
		next++
	}
	return h.cells
}

// AppendObject appends a value as a JSON object. Any other value is wrapped in one, as "value" or "value_base64". JSON
// must be trimmed.
func AppendObject(dst, value []byte, isJSON bool) []byte {
	switch {
	case isJSON && rawjson.KindOf(value) == rawjson.Object:
		return append(dst, value...)
	case isJSON:
		dst = append(append(dst, `{"value":`...), value...)
	case utf8.Valid(value):
		dst = rawjson.AppendQuoted(append(dst, `{"value":`...), value)
	default:
		dst = append(base64.StdEncoding.AppendEncode(append(dst, `{"value_base64":"`...), value), '"')
	}
	return append(dst, '}')
}
