package columns

import (
	"hash/maphash"
	"math"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// maxEntries is the size of the largest dictionary. A filter is evaluated on each entry for each batch, so a dictionary
// has to be much smaller than a batch.
const maxEntries = 1024

// encoder turns drafts into segments. Each segment chooses the layout of each vector by its own values, so one odd
// value slows down only its neighbours. Every layout gives back exactly what expr.FromJSON gives for the cell. An
// encoder is not safe for concurrent use.
type encoder struct {
	blobs  *blobSet
	fields []field
	// used has the time with which the blobs of each field enter the pool.
	used []uint64
	seed maphash.Seed

	// The rest is reused from vector to vector.
	numbers        []int64
	places         []uint8
	nulls, missing expr.Bitmap
	codes          []uint16
	known          map[string]uint16
	entries        texts
	unquoted       texts
	spare          buffer
	spelling       []byte
	// respelled says that the vector being made does not keep the spelling of some cell.
	respelled bool
}

// encode returns a part with a copy of a draft's rows, of which there is at least one.
func (e *encoder) encode(d *draft) part {
	// Most scans read no key and no version, so those take only memory that is free.
	store := func(data []byte) *blob { return e.blobs.add(data, 0) }
	s := &segment{
		rows:        d.rows(),
		keys:        textVector(expr.StringLayout, expr.String, &d.keys, store),
		times:       packInts(d.times, &e.spare, store),
		nodes:       packInts(d.nodes, &e.spare, store),
		expires:     packInts(d.expires, &e.spare, store),
		firstExpiry: firstExpiry(d.expires),
		largest:     d.largest,
		vectors:     make([]vector, len(e.fields)),
	}
	for i, f := range e.fields {
		s.vectors[i] = e.vector(&d.cells[i], f.kind, func(data []byte) *blob { return e.blobs.add(data, e.used[i]) })
	}
	return part{segment: s, live: bitmapOf(d.live)}
}

func textVector(layout expr.Layout, kind expr.Kind, entries *texts, store func([]byte) *blob) vector {
	return vector{layout: layout, kind: kind, offsets: store(bytesOf(entries.offsets)), data: store(entries.bytes)}
}

func (e *encoder) vector(cells *texts, kind expr.Kind, store func([]byte) *blob) vector {
	if v, ok := e.numeric(cells, kind, store); ok {
		return v
	}
	if !e.findDictionary(cells) {
		v := e.textual(cells, kind, store)
		if v.layout == expr.StringLayout {
			v.bloom = store(bytesOf(newBloom(e.seed, &e.unquoted)))
		}
		return v
	}
	v := e.textual(&e.entries, kind, store)
	v.dictionary = true
	if e.entries.len() > 1 {
		v.codes = store(bytesOf(e.codes))
	}
	return v
}

// findDictionary puts the distinct cells in e.entries and their codes in e.codes, unless there are too many.
func (e *encoder) findDictionary(cells *texts) bool {
	if e.known == nil {
		e.known = map[string]uint16{}
	}
	defer clear(e.known)
	e.entries.reset()
	e.codes = resize(e.codes, cells.len())
	limit := min(maxEntries, cells.len()/4)
	for row := range e.codes {
		cell := cells.at(row)
		code, known := e.known[string(cell)]
		if !known {
			if len(e.known) >= limit {
				return false
			}
			code = uint16(len(e.known))
			e.known[borrowString(cell)] = code
			addText(&e.entries, cell)
		}
		e.codes[row] = code
	}
	return true
}

// textual stores cells as strings if all are, and otherwise as JSON.
func (e *encoder) textual(cells *texts, kind expr.Kind, store func([]byte) *blob) vector {
	if kind != expr.String && kind != expr.Any {
		return textVector(expr.JSONLayout, kind, cells, store)
	}
	e.resetNulls(cells.len())
	e.respelled = false
	e.unquoted.reset()
	for row := range cells.len() {
		switch cell := cells.at(row); rawjson.KindOf(cell) {
		case rawjson.String:
			text := rawjson.Unquote(cell)
			addText(&e.unquoted, text)
			if len(text) != len(cell)-len(`""`) {
				e.checkSpelling(expr.StringValue(text), cell)
			}
		case rawjson.Null:
			e.noteNull(row, cell)
			addText(&e.unquoted, "")
		default:
			return textVector(expr.JSONLayout, kind, cells, store)
		}
	}
	v := textVector(expr.StringLayout, expr.String, &e.unquoted, store)
	v.respelled = e.respelled
	e.storeNulls(&v, store)
	return v
}

// numeric stores cells as integers, doubles or bits, if they are of one such kind and not all null.
func (e *encoder) numeric(cells *texts, kind expr.Kind, store func([]byte) *blob) (v vector, ok bool) {
	if v.kind, ok = e.readNumbers(cells, kind); !ok {
		return v, false
	}
	switch v.kind {
	case expr.Double:
		v.layout = expr.FloatLayout
		v.data = store(bytesOf(e.numbers))
	case expr.Bool:
		v.layout = expr.BitLayout
		bits := make(expr.Bitmap, expr.Words(len(e.numbers)))
		for row, n := range e.numbers {
			bits[row/64] |= uint64(n) << (row % 64)
		}
		v.data = store(bytesOf(bits))
	default:
		v.layout = expr.IntLayout
		v.scale = int(slices.Max(e.places))
		padded, fits := e.padToScale(v.scale)
		if !fits {
			return v, false
		}
		if padded || v.kind == expr.Any {
			v.places = store(e.places)
		}
		v.numbers = packInts(e.numbers, &e.spare, store)
	}
	v.respelled = e.respelled
	e.storeNulls(&v, store)
	return v, true
}

// readNumbers fills e.numbers, e.places and the nulls, and returns the kind that all values have. That is Any for a
// mixture of integers and of decimals that have places.
func (e *encoder) readNumbers(cells *texts, kind expr.Kind) (common expr.Kind, ok bool) {
	e.resetNulls(cells.len())
	e.numbers = resize(e.numbers, cells.len())
	e.places = resize(e.places, cells.len())
	e.respelled = false
	mixable := true
	var value expr.Value
	for row := range e.numbers {
		cell := cells.at(row)
		value.SetJSON(cell, kind)
		if value.IsNull() {
			e.noteNull(row, cell)
			e.numbers[row], e.places[row] = 0, 0
			continue
		}
		n, scale, packs := value.Packed()
		if !packs {
			return common, false
		}
		e.numbers[row], e.places[row] = n, uint8(scale)
		if !plainlySpelled(value.Kind(), cell) {
			e.checkSpelling(value, cell)
		}
		mixable = mixable && (value.Kind() == expr.Int || value.Kind() == expr.Decimal && scale > 0)
		if common == expr.Null {
			common = value.Kind()
		} else if common != value.Kind() {
			common = expr.Any
		}
	}
	return common, common != expr.Null && (common != expr.Any || mixable)
}

// checkSpelling notes if a value would not be written as the cell that it was read from.
func (e *encoder) checkSpelling(value expr.Value, cell []byte) {
	if !e.respelled {
		e.spelling = value.AppendJSON(e.spelling[:0])
		e.respelled = string(e.spelling) != string(cell)
	}
}

// padToScale brings all numbers to one scale, and reports whether any had fewer places, and whether all still fit.
func (e *encoder) padToScale(scale int) (padded, fits bool) {
	for row, places := range e.places {
		if int(places) == scale || e.nulls.Has(row) {
			continue
		}
		padded = true
		for range scale - int(places) {
			if n := e.numbers[row]; n > math.MaxInt64/10 || n < math.MinInt64/10 {
				return padded, false
			}
			e.numbers[row] *= 10
		}
	}
	return padded, true
}

func (e *encoder) resetNulls(rows int) {
	e.nulls = resize(e.nulls, expr.Words(rows))
	e.missing = resize(e.missing, expr.Words(rows))
	clear(e.nulls)
	clear(e.missing)
}

func (e *encoder) noteNull(row int, cell []byte) {
	e.nulls.Add(row)
	if len(cell) == 0 {
		e.missing.Add(row)
	}
}

func (e *encoder) storeNulls(v *vector, store func([]byte) *blob) {
	if e.nulls.Count() > 0 {
		v.nulls = store(bytesOf(e.nulls))
	}
	if e.missing.Count() > 0 {
		v.missing = store(bytesOf(e.missing))
	}
}
