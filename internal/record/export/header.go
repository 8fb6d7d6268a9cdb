package export

import (
	"encoding/base64"
	"encoding/binary"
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

// appendPacked appends a result of Cells in a form that is shorter and faster to read than JSON. It has the column and
// the size of each cell that is present, as varints, before that cell's bytes.
func appendPacked(dst []byte, cells [][]byte) []byte {
	for i, cell := range cells {
		if cell != nil {
			dst = binary.AppendUvarint(dst, uint64(i))
			dst = append(binary.AppendUvarint(dst, uint64(len(cell))), cell...)
		}
	}
	return dst
}

// Unpack is Cells for a result of appendPacked.
func (h *Header) Unpack(packed []byte) [][]byte {
	clear(h.cells)
	next := func() int {
		n, size := binary.Uvarint(packed)
		packed = packed[size:]
		return int(n)
	}
	for len(packed) > 0 {
		column := next()
		size := next()
		h.cells[column] = packed[:size:size]
		packed = packed[size:]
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
