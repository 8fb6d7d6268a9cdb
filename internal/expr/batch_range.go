package expr

// This file tests packed numbers and times against constants. Such a test is one for a range of 64-bit integers. The
// range is found by a binary search with the comparison of single values, so the rules for scales, doubles and strings
// that spell times are not written again here.

import (
	"math"
	"slices"
)

// rankRange is an inclusive range of ranks. The rank of an entry of Ints is that integer, and the rank of an entry of
// Floats is the flipNegative of its bits.
type rankRange struct{ first, last int64 }

// ranked returns the value that has a rank in columns like this one.
func (m *memo) ranked(rank int64) Value {
	switch {
	case m.layout == FloatLayout:
		return Value{kind: Double, n: flipNegative(rank)}
	case times.has(m.kind):
		return timeValue(m.kind, rank/1e9, rank%1e9)
	}
	return DecimalValue(rank, m.scale)
}

// addRange adds the range of the ranks that are in a relation to a constant. It returns false if there is no such
// range, because the comparison fails or the constant is NaN.
func (m *memo) addRange(r relation, constant Value) bool {
	all := rankRange{math.MinInt64, math.MaxInt64}
	if m.layout == FloatLayout {
		all = rankRange{RankOfDouble(math.Inf(-1)), RankOfDouble(math.Inf(1))}
	}
	if constant.isNaN() || r.test(m.ranked(0), constant).Failed() {
		return false
	}
	passing := all
	found := true
	if r&less == 0 {
		above := func(rank int64) bool { return (r | greater).test(m.ranked(rank), constant).IsTrue() }
		passing.first, found = firstRank(all, above)
	}
	if r&greater == 0 && found {
		// Inverting the bits of ranks reverses their order.
		below := func(rank int64) bool { return (r | less).test(m.ranked(^rank), constant).IsTrue() }
		passing.last, found = firstRank(rankRange{^all.last, ^all.first}, below)
		passing.last = ^passing.last
	}
	if found && passing.first <= passing.last {
		m.ranges = append(m.ranges, passing)
	}
	return true
}

// firstRank returns the first rank that passes a test which all later ranks pass too, or false if none does.
func firstRank(within rankRange, passes func(int64) bool) (int64, bool) {
	for within.first < within.last {
		middle := within.first + int64(uint64(within.last-within.first)/2)
		if passes(middle) {
			within.last = middle
		} else {
			within.first = middle + 1
		}
	}
	return within.first, passes(within.first)
}

// markRanges sets the call's result to whether each row of a dense column is in one of some ranges.
func (c *batchCall) markRanges(column *Column, ranges []rankRange) {
	out := c.out.startBits(c.rows)
	ranks := column.Ints
	if column.Layout == FloatLayout {
		ranks = c.operand(convertedOperand).startInts(Int, 0, c.rows)
		for row, f := range column.Floats[:len(ranks)] {
			ranks[row] = flipNegative(int64(math.Float64bits(f)))
		}
	}
	// A pass over all rows costs about as much as one step of a binary search.
	const maxPasses = 16
	if len(ranges) <= maxPasses {
		for _, passing := range ranges {
			markRange(out, ranks[:c.rows], c.wanted, passing)
		}
		return
	}
	for row := range c.wanted.All() {
		if _, found := slices.BinarySearchFunc(ranges, ranks[row], rankRange.compare); found {
			out.Add(row)
		}
	}
}

// compare returns -1, 0 or 1 as the range is before, around or after a rank.
func (r rankRange) compare(rank int64) int { return int(bit(r.first > rank)) - int(bit(r.last < rank)) }

// markRange adds to out the wanted rows whose rank is in a range, and perhaps other rows whose rank is.
func markRange(out Bitmap, ranks []int64, wanted Bitmap, passing rankRange) {
	first := passing.first
	width := uint64(passing.last - first)
	row := 0
	for ; row+64 <= len(ranks); row += 64 {
		if wanted[row>>6] == 0 {
			continue
		}
		chunk := (*[64]int64)(ranks[row:])
		var word uint64
		for i := 0; i <= 60; i += 4 {
			low := bit(uint64(chunk[i]-first) <= width) + 2*bit(uint64(chunk[i+1]-first) <= width)
			high := bit(uint64(chunk[i+2]-first) <= width) + 2*bit(uint64(chunk[i+3]-first) <= width)
			word = word>>4 | (low+4*high)<<60
		}
		out[row>>6] |= word
	}
	for ; row < len(ranks); row++ {
		out[row>>6] |= bit(uint64(ranks[row]-first) <= width) << (row & 63)
	}
}
