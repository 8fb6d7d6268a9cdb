package expr

import (
	"iter"
	"math/bits"
)

// Bitmap is a set of rows. Row r is bit r%64 of word r/64.
type Bitmap []uint64

// Words returns the length of a Bitmap for some rows.
func Words(rows int) int { return (rows + 63) / 64 }

// Has reports whether a row is in the set. A nil Bitmap has none.
func (b Bitmap) Has(row int) bool { return b != nil && b[row>>6]>>(row&63)&1 != 0 }

// Add puts a row in the set.
func (b Bitmap) Add(row int) { b[row>>6] |= 1 << (row & 63) }

// Remove takes a row out of the set.
func (b Bitmap) Remove(row int) { b[row>>6] &^= 1 << (row & 63) }

// Count returns the number of rows in the set.
func (b Bitmap) Count() int {
	count := 0
	for _, word := range b {
		count += bits.OnesCount64(word)
	}
	return count
}

// All yields the rows in ascending order. The loop may remove the row that it is given.
func (b Bitmap) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range b {
			for ; word != 0; word &= word - 1 {
				if !yield(i<<6 | bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// Reset returns a selection of the first rows that are in from, or of all the first rows if from is nil. It reuses b's
// memory. A selection has Words(rows) words, and no bit beyond the rows.
func (b Bitmap) Reset(rows int, from Bitmap) Bitmap {
	b = resize(b, Words(rows))
	if from != nil {
		copy(b, from)
	} else {
		b.fill()
	}
	if rows%64 != 0 {
		b[len(b)-1] &= 1<<(rows%64) - 1
	}
	return b
}

// Intersect removes the rows that are not in other, which is at least as long.
func (b Bitmap) Intersect(other Bitmap) {
	for i := range b {
		b[i] &= other[i]
	}
}

// Subtract removes the rows that are in other, which is nil or at least as long.
func (b Bitmap) Subtract(other Bitmap) {
	for i := range min(len(b), len(other)) {
		b[i] &^= other[i]
	}
}

// unite adds the rows that are in other, which is nil or at least as long.
func (b Bitmap) unite(other Bitmap) {
	for i := range min(len(b), len(other)) {
		b[i] |= other[i]
	}
}

func (b Bitmap) fill() {
	for i := range b {
		b[i] = ^uint64(0)
	}
}
