package expr

// This file has the memory in which steps build their columns.

import "math"

// columnBuffer is the memory of one computed column. It is reused from step to step and from batch to batch, so the
// column refers to no other buffer.
type columnBuffer struct {
	column Column
	values []Value
	ints   []int64
	places []uint8
	floats []float64
	bits   Bitmap
	nulls  Bitmap
	// all selects every entry of a dictionary.
	all Bitmap
	// flags has a byte for each entry of a dictionary of booleans.
	flags []uint8
}

// startInts makes the column one of Ints without nulls, and returns those for the caller to fill.
func (b *columnBuffer) startInts(kind Kind, scale, rows int) []int64 {
	b.ints = resize(b.ints, rows)
	b.column = Column{Layout: IntLayout, Kind: kind, Scale: scale, Ints: b.ints}
	return b.ints
}

// startPlaces gives a column of Ints its Places, and returns those for the caller to fill.
func (b *columnBuffer) startPlaces() []uint8 {
	b.places = resize(b.places, len(b.ints))
	b.column.Places = b.places
	return b.places
}

func (b *columnBuffer) startFloats(rows int) []float64 {
	b.floats = resize(b.floats, rows)
	b.column = Column{Layout: FloatLayout, Kind: Double, Floats: b.floats}
	return b.floats
}

// startBits makes the column one of booleans that are all false.
func (b *columnBuffer) startBits(rows int) Bitmap {
	b.bits = emptyBitmap(b.bits, rows)
	b.column = Column{Layout: BitLayout, Kind: Bool, Bits: b.bits}
	return b.bits
}

func emptyBitmap(reuse Bitmap, rows int) Bitmap {
	reuse = resize(reuse, Words(rows))
	clear(reuse)
	return reuse
}

// ownNulls returns the column's Nulls, which it first makes if there are none.
func (b *columnBuffer) ownNulls(rows int) Bitmap {
	if b.column.Nulls == nil {
		b.nulls = emptyBitmap(b.nulls, rows)
		b.column.Nulls = b.nulls
	}
	return b.nulls
}

// inheritNulls makes each row null in which one of some packed columns is.
func (b *columnBuffer) inheritNulls(rows int, from ...*Column) {
	for _, column := range from {
		if column.Nulls != nil {
			b.ownNulls(rows).unite(column.Nulls)
		}
	}
}

// nullWord returns one word of the set of rows in which a packed column is null.
func (c *Column) nullWord(i int) uint64 {
	if c.Nulls == nil {
		return 0
	}
	return c.Nulls[i]
}

// wordOf returns one word of the set of rows in which a column of Bits has a value.
func (c *Column) wordOf(value bool, i int) uint64 { return (c.Bits[i] ^ -bit(!value)) &^ c.nullWord(i) }

func (c *Column) trueWord(i int) uint64 { return c.wordOf(true, i) }

// pack makes the column a packed copy of the wanted values, and returns false if no packed layout holds them all.
func (b *columnBuffer) pack(values []Value, wanted Bitmap) bool {
	var found kinds
	least, most := uint8(MaxDigits), uint8(0)
	for row := range wanted.All() {
		v := &values[row]
		if v.kind == Null && !v.missing {
			continue
		}
		if _, _, ok := v.Packed(); !ok {
			return false
		}
		found |= 1 << v.kind
		least = min(least, v.scale)
		most = max(most, v.scale)
	}
	switch found {
	case 0, booleans:
		b.startBits(len(values))
	case 1 << Double:
		clear(b.startFloats(len(values)))
	case 1 << Int, 1 << Decimal, 1 << Date, 1 << Timestamp, 1 << Duration, exacts:
		clear(b.startInts(found.only(), int(most), len(values)))
		if least < most || found == exacts {
			clear(b.startPlaces())
		}
	default:
		return false
	}
	for row := range wanted.All() {
		if values[row].kind == Null {
			b.ownNulls(len(values)).Add(row)
		} else if !b.set(row, &values[row]) {
			return false
		}
	}
	return true
}

// only returns the single kind in a set, or Any if there are several.
func (s kinds) only() Kind {
	for k := range Any {
		if s == 1<<k {
			return k
		}
	}
	return Any
}

// set stores a value in a packed column of its kind, and returns false if it does not fit.
func (b *columnBuffer) set(row int, v *Value) bool {
	n, _, fits := v.Packed()
	switch column := &b.column; {
	case column.Layout == BitLayout:
		b.bits[row>>6] |= uint64(n) << (row & 63)
	case column.Layout == FloatLayout:
		b.floats[row] = math.Float64frombits(uint64(n))
	case column.Places == nil:
		b.ints[row] = n
	case column.Kind == Any && v.kind == Decimal && v.scale == 0:
		return false // It would come back as an Int.
	default:
		b.ints[row], fits = v.narrowAt(uint8(column.Scale))
		b.places[row] = v.scale
	}
	return fits
}

// applyCodes turns a column with a result for each entry of a dictionary into one for the rows that have some codes.
func (b *columnBuffer) applyCodes(codes []uint16, entries int) {
	if b.column.Layout != BitLayout {
		b.column.Codes = codes
		return
	}
	b.bits = b.spread(b.bits, b.bits, codes, entries)
	b.column.Bits = b.bits
	if b.column.Nulls != nil {
		b.nulls = b.spread(b.nulls, b.nulls, codes, entries)
		b.column.Nulls = b.nulls
	}
}

// spread returns the set of the rows whose code is in a set of entries. It reuses some memory, which may be that set's.
func (b *columnBuffer) spread(reuse, set Bitmap, codes []uint16, entries int) Bitmap {
	b.flags = resize(b.flags, entries)
	flags := b.flags
	for entry := range flags {
		flags[entry] = uint8(bit(set.Has(entry)))
	}
	out := emptyBitmap(reuse, len(codes))
	row := 0
	for ; row+64 <= len(codes); row += 64 {
		var word uint64
		for i := 56; i >= 0; i -= 8 {
			c := (*[8]uint16)(codes[row+i:])
			low := flags[c[0]] + 2*flags[c[1]] + 4*(flags[c[2]]+2*flags[c[3]])
			high := flags[c[4]] + 2*flags[c[5]] + 4*(flags[c[6]]+2*flags[c[7]])
			word = word<<8 | uint64(low+16*high)
		}
		out[row>>6] = word
	}
	for ; row < len(codes); row++ {
		out[row>>6] |= uint64(flags[codes[row]]) << (row & 63)
	}
	return out
}

// bit compiles to code without a branch.
func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
