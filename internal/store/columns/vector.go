package columns

import (
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
)

// vector is the values of one field in one segment. It is an expr.Column whose arrays are blobs. Only Ints are stored
// otherwise than a column has them.
type vector struct {
	layout expr.Layout
	kind   expr.Kind
	scale  int
	// respelled is the column's Respelled.
	respelled bool
	// dictionary says that offsets, data, nulls and missing describe the entries that codes refer to.
	dictionary bool
	// codes is nil if the dictionary has only one entry.
	codes   *blob
	numbers ints
	// data has the Text, the Floats or the Bits.
	data    *blob
	offsets *blob
	places  *blob
	nulls   *blob
	missing *blob
	// bloom is nil unless the values are strings without a dictionary.
	bloom *blob
}

// borrowVector returns a vector that refers to the present entries of some texts.
func borrowVector(layout expr.Layout, kind expr.Kind, entries *texts) vector {
	return vector{layout: layout, kind: kind, offsets: borrow(entries.offsets), data: borrow(entries.bytes)}
}

// vectorReader reads one vector at a time, and cuts it into the columns of batches.
type vectorReader struct {
	// The vector is nil until one is opened. Whole is all of it but for its numbers, which are in stored.
	vector *vector
	whole  expr.Column
	stored []byte

	// column is the last result.
	column expr.Column
	ints   []int64
	// zeros has the codes of a dictionary with one entry.
	zeros  []uint16
	spares [7]buffer
}

// open fetches the arrays of a vector. Now is the pool's time of the scan.
func (r *vectorReader) open(v *vector, now uint64) error {
	r.vector = nil
	var arrays [len(r.spares)][]byte
	for i, b := range [...]*blob{v.numbers.blob, v.data, v.offsets, v.places, v.nulls, v.missing, v.codes} {
		if b == nil {
			continue
		}
		var err error
		if arrays[i], err = b.whole(now, &r.spares[i]); err != nil {
			return err
		}
	}
	r.stored = arrays[0]
	r.whole = expr.Column{
		Layout:  v.layout,
		Kind:    v.kind,
		Scale:   v.scale,
		Offsets: arrayOf[uint32](arrays[2]),
		Places:  arrays[3],
		Nulls:   arrayOf[uint64](arrays[4]),
		Missing: arrayOf[uint64](arrays[5]),
		Codes:   arrayOf[uint16](arrays[6]),
	}
	r.whole.Respelled = v.respelled
	switch data := arrays[1]; v.layout {
	case expr.FloatLayout:
		r.whole.Floats = arrayOf[float64](data)
	case expr.BitLayout:
		r.whole.Bits = arrayOf[uint64](data)
	default:
		r.whole.Text = data
	}
	if v.layout == expr.JSONLayout && batch.ParsingMayReorder(v.kind) {
		// The encoder has not read these cells, which are those of recent changes or of a segment with an odd value.
		r.whole.Respelled = hasRespelledCell(&r.whole)
	}
	r.vector = v
	return nil
}

// cut returns the column of some rows, the first of which is at a multiple of 64. It is valid until the next call.
func (r *vectorReader) cut(from, to int) *expr.Column {
	v, c := r.vector, &r.column
	*c = r.whole
	switch {
	case v.codes != nil:
		c.Codes = c.Codes[from:to]
		return c
	case v.dictionary:
		r.zeros = resize(r.zeros, to-from)
		c.Codes = r.zeros
		return c
	case v.layout == expr.IntLayout:
		c.Ints = v.numbers.unpack(r.stored, from, to, &r.ints)
	}
	c.Floats = cutArray(c.Floats, from, to)
	c.Offsets = cutArray(c.Offsets, from, to+1)
	c.Places = cutArray(c.Places, from, to)
	c.Bits = cutArray(c.Bits, from/64, expr.Words(to))
	c.Nulls = cutArray(c.Nulls, from/64, expr.Words(to))
	c.Missing = cutArray(c.Missing, from/64, expr.Words(to))
	return c
}

// cutArray returns a range of an array that the column may not have.
func cutArray[S ~[]T, T any](array S, from, to int) S {
	if array == nil {
		return nil
	}
	return array[from:to]
}
