package column

// This file reads the answer of a query. Its columns are single fields or computed values, and it must hold all that
// the query returns, so the options that rename, retype or leave out a field in a sink do not apply.

import (
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// OfKind returns a column for single values of a kind other than Message.
func OfKind(kind schema.Kind) *Column {
	return OfField(&schema.Field{Type: &schema.Type{Kind: kind}})
}

// OfField returns a column for the values of a field. A message with too many fields becomes JSON.
func OfField(f *schema.Field) *Column {
	m := &mapper{verbatim: true}
	c, err := m.column(&Column{}, f, 1)
	if err != nil {
		return OfKind(schema.Value)
	}
	return c
}

// CellReader reads JSON values by columns of OfField and OfKind. It is not safe for concurrent use.
type CellReader struct {
	reader *Reader
	// wholeDigits is how many digits the target's decimals have before the point.
	wholeDigits int
}

// NewCellReader returns a reader for a target with a precision, whose decimals have so many digits before the point.
func NewCellReader(precision Precision, wholeDigits int) *CellReader {
	table := &Table{root: &Column{Type: Record}, precision: precision}
	return &CellReader{reader: table.NewReader(), wholeDigits: wholeDigits}
}

// Prepare must be called once with each column before it is read.
func (r *CellReader) Prepare(c *Column) { r.reader.table.precision.markLimited([]*Column{c}) }

// Fits reports whether a column can hold a value, and whether some of its digits would then go into Remainders.
func (r *CellReader) Fits(c *Column, cell []byte) (fits, remainder bool) {
	row := r.start(1)
	if r.reader.field(c, &row[0], cell) != nil || !r.hasRoom(c, &row[0], c.Repeated) {
		return false, false
	}
	r.reader.cutRecord([]*Column{c}, row, r.reader.path[:0])
	return true, len(r.reader.remainders) > 0
}

// hasRoom reports whether each decimal within a value has few enough digits before its point.
func (r *CellReader) hasRoom(c *Column, v *Value, isList bool) bool {
	if v.Null || !c.limited {
		return true
	}
	if c.Type == Decimal && !isList {
		var buffer [80]byte
		_, fits := appendPlain(buffer[:0], v.Text, r.wholeDigits, maxPlainDigits)
		return fits
	}
	for i := range v.Items {
		inner := c
		if !isList {
			inner = c.Columns[i]
		}
		if !r.hasRoom(inner, &v.Items[i], !isList && inner.Repeated) {
			return false
		}
	}
	return true
}

// Read returns a value for each column, and then that of Remainders. An empty cell is null. The values are valid until
// the next call.
func (r *CellReader) Read(columns []*Column, cells [][]byte) ([]Value, error) {
	row := r.start(len(columns) + 1)
	for i, c := range columns {
		if rawjson.KindOf(cells[i]) == rawjson.Null {
			continue
		}
		if err := r.reader.field(c, &row[i], cells[i]); err != nil {
			return nil, err
		}
	}
	r.reader.table.root.Columns = columns
	row[len(columns)] = r.reader.cutRemainders(row)
	return row, nil
}

// start frees the last values, and returns n Null ones.
func (r *CellReader) start(n int) []Value {
	r.reader.values = r.reader.values[:0]
	r.reader.text = r.reader.text[:0]
	r.reader.remainders = r.reader.remainders[:0]
	return r.reader.allocate(n)
}
