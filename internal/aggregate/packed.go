package aggregate

// This file keeps the values of a set that only quantile reads as plain integers, which need no sort key and no hash
// table. That holds every repeated value again, so a table moves them to its counted set before it is full. It does so
// too when it meets a value that has no such integer.

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
)

// packing says what some integers stand for: the digits of numbers at a scale if the kind is Decimal, the
// expr.RankOfDouble of doubles, or the nanoseconds of times. They sort as those values do.
type packing struct {
	kind  expr.Kind
	scale int
}

func packingOf(kind expr.Kind, scale int) packing {
	if kind == expr.Int || kind == expr.Decimal || kind == expr.Any {
		return packing{kind: expr.Decimal, scale: scale}
	}
	return packing{kind: kind}
}

// column returns the values that some integers stand for.
func (p packing) column(ints []int64) expr.Column {
	if p.kind != expr.Double {
		return expr.Column{Layout: expr.IntLayout, Kind: p.kind, Scale: p.scale, Ints: ints}
	}
	floats := make([]float64, len(ints))
	for i, rank := range ints {
		floats[i] = math.Float64frombits(uint64(rank ^ rank>>63&math.MaxInt64))
	}
	return expr.Column{Layout: expr.FloatLayout, Kind: expr.Double, Floats: floats}
}

// packedBatch has the values of one batch, each with its group.
type packedBatch struct {
	packing packing
	ints    []int64
	groups  []uint32
}

// size counts half of the batch's memory, because a table's limit allows for slices that are half empty.
func (b *packedBatch) size() int { return (12*len(b.ints) + 128) / 2 }

// pack returns the values of some rows, none of which is null, or false if they have no common packing.
func pack(column *expr.Column, from groupedRows) (_ packedBatch, ok bool) {
	b := packedBatch{ints: make([]int64, len(from.rows)), groups: slices.Clone(from.groups)}
	entries := from.rows
	if column.Codes != nil {
		entries = make([]uint16, len(from.rows))
		for i, row := range from.rows {
			entries[i] = column.Codes[row]
		}
	}
	switch column.Layout {
	case expr.IntLayout:
		b.packing = packingOf(column.Kind, column.Scale)
		for i, entry := range entries {
			b.ints[i] = column.Ints[entry]
		}
	case expr.FloatLayout:
		b.packing = packing{kind: expr.Double}
		for i, entry := range entries {
			b.ints[i] = expr.RankOfDouble(column.Floats[entry])
		}
	default:
		for i, row := range from.rows {
			if !b.set(i, column.At(int(row))) {
				return b, false
			}
		}
	}
	return b, true
}

// set packs a value at an index, and returns false if it has no common packing with the values before it.
func (b *packedBatch) set(i int, v expr.Value) bool {
	n, scale, fits := v.Packed()
	if v.Kind() == expr.Double {
		n = expr.RankOfDouble(v.Float())
	} else if !fits {
		return false
	}
	own := packingOf(v.Kind(), scale)
	if i > 0 && own.kind != b.packing.kind {
		return false
	}
	b.ints[i] = n
	common := packing{kind: own.kind, scale: max(own.scale, b.packing.scale)}
	if !addPlaces(b.ints[:i], common.scale-b.packing.scale) || !addPlaces(b.ints[i:i+1], common.scale-own.scale) {
		return false
	}
	b.packing = common
	return true
}

// addPlaces multiplies integers by a power of ten. It changes none and returns false if one would overflow.
func addPlaces(ints []int64, places int) bool {
	const maxPlaces = 18
	if places == 0 {
		return true
	}
	if places > maxPlaces {
		return false
	}
	factor := int64(powerOfTen(places))
	most := math.MaxInt64 / factor
	if slices.ContainsFunc(ints, func(n int64) bool { return n > most || n < -most }) {
		return false
	}
	for i := range ints {
		ints[i] *= factor
	}
	return true
}

// alignPacked gives all values that some tables have in one set the same packing, and returns false if it cannot.
func alignPacked(tables []*Table, set int) bool {
	var batches []*packedBatch
	scale := 0
	for _, t := range tables {
		values := &t.sets[set]
		if !values.packs {
			return false
		}
		for i := range values.packed {
			batches = append(batches, &values.packed[i])
			scale = max(scale, values.packed[i].packing.scale)
		}
	}
	for _, b := range batches {
		if b.packing.kind != batches[0].packing.kind || !addPlaces(b.ints, scale-b.packing.scale) {
			return false
		}
		b.packing.scale = scale
	}
	return true
}

// unpack moves the packed values of a set to its counted values, which also take all later ones. Whenever the table is
// full meanwhile, those go to the sinks. The groups stay, because the remaining values refer to them.
func (t *Table) unpack(set int) error {
	values := &t.sets[set]
	values.packs = false
	var rows []uint16
	for i, b := range values.packed {
		for len(rows) < len(b.ints) {
			rows = append(rows, uint16(len(rows)))
		}
		column := b.packing.column(b.ints)
		values.addCounted(&column, groupedRows{rows[:len(b.ints)], b.groups})
		values.packed[i] = packedBatch{}
		values.packedBytes -= b.size()
		if t.size() > t.limit {
			if err := t.flushSet(set); err != nil {
				return err
			}
		}
	}
	values.packed = nil
	return nil
}

// packedByGroup is byGroup for a set whose values are all packed alike.
func (c *countedValues) packedByGroup(groups int) groupedValues {
	starts := make([]uint32, groups+1)
	for _, b := range c.packed {
		for _, group := range b.groups {
			starts[group]++
		}
	}
	for group := range groups {
		starts[group+1] += starts[group]
	}
	ints := make([]int64, starts[groups])
	for _, b := range c.packed {
		for i, group := range b.groups {
			starts[group]--
			ints[starts[group]] = b.ints[i]
		}
	}
	return groupedValues{ints: ints, starts: starts}
}

// packedSet is the Set of one group whose values are packed.
type packedSet struct {
	all  *countedValues
	ints []int64
}

func (s *packedSet) Len() int64 { return int64(len(s.ints)) }

func (s *packedSet) Distinct() int64 {
	slices.Sort(s.ints)
	return int64(len(slices.Compact(slices.Clone(s.ints))))
}

func (s *packedSet) At(rank int64) ([]byte, error) {
	selectRank(s.ints, int(rank))
	column := s.all.packed[0].packing.column(s.ints[rank : rank+1])
	return column.AppendSortKey(nil, 0, s.all.kind), nil
}

// selectRank reorders integers by quickselect, so that one index has the integer that sorting would put there.
func selectRank(ints []int64, rank int) {
	for len(ints) > 1 {
		pivot := ints[rand.IntN(len(ints))]
		below := moveToFront(ints, pivot)
		if rank < below {
			ints = ints[:below]
			continue
		}
		if below == 0 {
			// The pivot is the least. Its copies are split off, so that equal integers cannot stall the search.
			if pivot == math.MaxInt64 {
				return
			}
			below = moveToFront(ints, pivot+1)
			if rank < below {
				return
			}
		}
		ints = ints[below:]
		rank -= below
	}
}

// moveToFront moves the integers below a bound to the front, and returns their number. It swaps at every step, which
// costs less than a branch that cannot be predicted.
func moveToFront(ints []int64, bound int64) (below int) {
	for i, n := range ints {
		ints[i] = ints[below]
		ints[below] = n
		if n < bound {
			below++
		}
	}
	return below
}
