package aggregate

// This file finds the group of each row of a batch.
//
// The general way makes each row's key, and looks that up in the hash table. But most groups are of columns with few
// values: dictionaries, booleans and small integers. Their codes combine into one small number for each row, and only
// the first row with each number needs a key.

import (
	"math/bits"

	"github.com/freshet-hub/freshet/internal/expr"
)

// maxCombinations limits the combined codes of a batch, so that they fit 16 bits.
const maxCombinations = 1 << 16

// grouper is the memory for finding groups.
type grouper struct {
	// kinds has the kind of each of the groups' columns.
	kinds []expr.Kind
	keys  keyList

	// combined has the codes of all columns together, and own those of a column that has no dictionary.
	combined, own []uint16
	// groupOfCode has the group of each combined code, and firstRows a row for each code that occurs.
	groupOfCode []uint32
	firstRows   []uint16
	firstGroups []uint32
}

// appendGroups appends the group of each of some rows, and adds the groups that are new to an index.
func (g *grouper) appendGroups(dst []uint32, index *keyIndex, columns []*expr.Column, rows []uint16) []uint32 {
	size := int(rows[len(rows)-1]) + 1
	codes, combinations := g.combine(columns, size, min(maxCombinations, 4*len(rows)))
	if codes == nil {
		return g.lookUp(dst, index, columns, rows)
	}
	g.groupOfCode = resizeCells(g.groupOfCode[:0], combinations)
	groupOfCode := g.groupOfCode
	g.firstRows = g.firstRows[:0]
	for _, row := range rows {
		if groupOfCode[codes[row]] == 0 {
			groupOfCode[codes[row]] = 1
			g.firstRows = append(g.firstRows, row)
			if len(g.firstRows) == combinations {
				break
			}
		}
	}
	g.firstGroups = g.lookUp(g.firstGroups[:0], index, columns, g.firstRows)
	for i, row := range g.firstRows {
		groupOfCode[codes[row]] = g.firstGroups[i]
	}
	start := len(dst)
	dst = reserve(dst, len(rows))[:start+len(rows)]
	groups := dst[start:][:len(rows)]
	for i, row := range rows {
		groups[i] = groupOfCode[codes[row]]
	}
	return dst
}

// lookUp is appendGroups by the general way.
func (g *grouper) lookUp(dst []uint32, index *keyIndex, columns []*expr.Column, rows []uint16) []uint32 {
	g.keys.reset()
	for _, row := range rows {
		for i, column := range columns {
			g.keys.bytes = column.AppendSortKey(g.keys.bytes, int(row), g.kinds[i])
		}
		g.keys.end()
	}
	return index.appendNumbers(dst, &g.keys)
}

// combine returns a code for each of the first rows, such that rows with the same code are in the same group, and the
// number of possible codes. It returns nil if that would pass a limit.
func (g *grouper) combine(columns []*expr.Column, rows, limit int) (codes []uint16, combinations int) {
	if len(columns) == 1 {
		return g.codesOf(columns[0], rows, limit)
	}
	g.combined = resizeCells(g.combined[:0], rows)
	combinations = 1
	for _, column := range columns {
		own, count := g.codesOf(column, rows, limit/combinations)
		if own == nil {
			return nil, 0
		}
		for row, code := range own[:len(g.combined)] {
			g.combined[row] += code * uint16(combinations)
		}
		combinations *= count
	}
	return g.combined, combinations
}

// codesOf is combine for a single column.
func (g *grouper) codesOf(column *expr.Column, rows, limit int) (codes []uint16, count int) {
	if column.Codes != nil && column.Entries() <= limit {
		return column.Codes, column.Entries()
	}
	g.own = reserve(g.own[:0], rows)[:rows]
	codes = g.own
	switch {
	case column.Codes != nil:
		return nil, 0
	case column.Layout == expr.BitLayout && limit > 2:
		count = 2
		for row := range codes {
			codes[row] = uint16(column.Bits[row>>6] >> (row & 63) & 1)
		}
	case column.Layout == expr.IntLayout:
		count = codeInts(codes, column.Ints[:rows], limit-1)
	}
	if count == 0 {
		return nil, 0
	}
	if column.Nulls == nil {
		return codes, count
	}
	for row := range column.Nulls[:expr.Words(rows)].All() {
		if row < rows {
			codes[row] = uint16(count)
		}
	}
	return codes, count + 1
}

// codeInts sets each code to an integer's distance from the least, and returns the number of possible codes. It
// returns zero if that passes a limit.
func codeInts(codes []uint16, ints []int64, limit int) int {
	least, most := ints[0], ints[0]
	for start := 0; start < len(ints); start += 256 {
		for _, n := range ints[start:min(start+256, len(ints))] {
			least = min(least, n)
			most = max(most, n)
		}
		if uint64(most-least) >= uint64(limit) {
			return 0
		}
	}
	for row, n := range ints[:len(codes)] {
		codes[row] = uint16(n - least)
	}
	return int(most-least) + 1
}

// appendRows appends the rows of a selection.
func appendRows(dst []uint16, selection expr.Bitmap) []uint16 {
	count := len(dst)
	dst = reserve(dst, 64*len(selection))[:count+64*len(selection)]
	for i, word := range selection {
		base := uint16(i << 6)
		if word == ^uint64(0) {
			run := (*[64]uint16)(dst[count:])
			for j := uint16(0); j < 64; j += 4 {
				*(*[4]uint16)(run[j:]) = [4]uint16{base + j, base + j + 1, base + j + 2, base + j + 3}
			}
			count += 64
			continue
		}
		for ; word != 0; word &= word - 1 {
			dst[count] = base + uint16(bits.TrailingZeros64(word))
			count++
		}
	}
	return dst[:count]
}
