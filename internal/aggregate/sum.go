package aggregate

// This file has the accumulator of sums and averages.
//
// Adding doubles one after another rounds at each step. The result then depends on the order of the rows, and taking a
// row away does not restore the earlier sum. So a sum is kept exactly, as an integer number of some unit, and is
// rounded once when it is read. The unit is a power of ten for integers and decimals, and a power of two for doubles.
//
// A group's cell holds 128 bits, which is enough for all but extreme data. What does not fit there, because it is too
// large, too fine, not finite or of the other base, goes to the group's wideSum.

import (
	"bytes"
	"math"
	"math/big"

	"github.com/freshet-hub/freshet/internal/expr"
)

// unit names the value of a sum's last digit. Within one base, a lesser unit is finer. Zero means that there is no sum.
type unit int32

const (
	// A unit u below zero is 10^(u+1).
	finestDecimal unit = -expr.MaxDigits - 1
	// The units above zero start with three that only count the doubles which are not finite.
	nanUnit              unit = 1
	positiveInfinityUnit unit = 2
	negativeInfinityUnit unit = 3
	// The unit binaryBase+e is that of the last bit of a double whose exponent field is e. The base keeps these units
	// more than 64 away from all others.
	binaryBase   unit = 1 << 10
	finestBinary      = binaryBase + 1
	// The coarsest unit is 63 bits below that of the largest doubles, and so 64 below the exponent of an infinity.
	coarsestBinary = binaryBase + 0x7ff - 64
	// Only every binaryStep-th unit is used, so that most sums have the same one, and add without being aligned.
	binaryStep = 32
)

func decimalUnit(scale int) unit { return unit(-scale - 1) }

func (u unit) scale() int { return -int(u) - 1 }

func (u unit) isBinary() bool { return u > binaryBase }

func (u unit) isNonFinite() bool { return u > 0 && !u.isBinary() }

// exponent returns the power of two that a binary unit is.
func (u unit) exponent() int { return int(u-finestBinary) - 1074 }

// term is the sum of a count of numbers.
type term struct {
	digits int128
	count  int64
	unit   unit
	// wide is used only in a cell. It is one more than the index of the group's wideSum, or zero.
	wide uint32
}

func termOfDouble(f float64) term {
	switch {
	case math.IsNaN(f):
		return term{count: 1, unit: nanUnit}
	case math.IsInf(f, 1):
		return term{count: 1, unit: positiveInfinityUnit}
	case math.IsInf(f, -1):
		return term{count: 1, unit: negativeInfinityUnit}
	}
	bits := math.Float64bits(f)
	own := binaryBase + unit(bits>>52&0x7ff)
	mantissa := bits & (1<<52 - 1)
	if own == binaryBase {
		own++ // A subnormal number has no implied first bit.
	} else {
		mantissa |= 1 << 52
	}
	t := term{count: 1, unit: min(own-(own-finestBinary)%binaryStep, coarsestBinary)}
	shift := own - t.unit
	t.digits = int128{mantissa << shift, mantissa >> (64 - shift)}
	if f < 0 {
		t.digits = t.digits.negated()
	}
	return t
}

// digitsIn returns a term's digits in a unit that is no coarser than its own, or false if they do not fit.
func (t *term) digitsIn(finer unit) (digits int128, fits bool) {
	digits, fits = t.digits, true
	for steps := int(t.unit - finer); steps > 0 && fits; {
		step := min(steps, 18)
		factor := uint64(1) << step
		if !finer.isBinary() {
			factor = powerOfTen(step)
		}
		digits, fits = digits.times(factor)
		steps -= step
	}
	return digits, fits
}

// absorb adds another finite term to t, and returns false if the sum does not fit one term.
func (t *term) absorb(other term) bool {
	if t.unit != 0 && t.unit.isBinary() != other.unit.isBinary() {
		return false
	}
	switch {
	case t.digits.isZero():
		t.digits = other.digits
		t.unit = other.unit
	case !other.digits.isZero():
		finer := min(t.unit, other.unit)
		a, aFits := t.digitsIn(finer)
		b, bFits := other.digitsIn(finer)
		sum, fits := a.plus(b)
		if !aFits || !bFits || !fits {
			return false
		}
		t.digits = sum
		t.unit = finer
	}
	t.count += other.count
	return true
}

// sums is the accumulator of sum and avg. It takes a duration as a decimal number of seconds.
type sums struct {
	cells []term
	wides []*wideSum
}

func (s *sums) resize(groups int) {
	s.cells = resizeCells(s.cells, groups)
	if groups == 0 {
		s.wides = nil
	}
}

func (s *sums) size() int { return 32*len(s.cells) + wideSumBytes*len(s.wides) }

// wideOf returns a cell's wideSum, which it first makes if there is none.
func (s *sums) wideOf(cell *term) *wideSum {
	if cell.wide == 0 {
		s.wides = append(s.wides, &wideSum{})
		cell.wide = uint32(len(s.wides))
	}
	return s.wides[cell.wide-1]
}

// widen moves a cell's own term to its wideSum, and returns that.
func (s *sums) widen(cell *term) *wideSum {
	wide := s.wideOf(cell)
	if cell.unit != 0 {
		wide.add(cell.digits.big(), cell.count, cell.unit)
	}
	*cell = term{wide: cell.wide}
	return wide
}

func (s *sums) addTerm(cell *term, t term) {
	switch {
	case t.unit.isNonFinite():
		s.wideOf(cell).add(nil, t.count, t.unit)
	case !cell.absorb(t):
		// The new term takes the cell, because the next number is more likely to resemble it than an early outlier.
		s.widen(cell)
		cell.absorb(t)
	}
}

func (s *sums) add(group uint32, v expr.Value) {
	cell := &s.cells[group]
	n, scale, fits := v.Packed()
	switch {
	case v.Kind() == expr.Double:
		s.addTerm(cell, termOfDouble(v.Float()))
	case fits:
		s.addTerm(cell, term{digits: int128Of(n), count: 1, unit: unitOfPacked(v.Kind(), scale)})
	default:
		whole, places, _ := bytes.Cut(bytes.TrimSuffix(v.AppendText(nil), []byte("s")), []byte("."))
		digits, _ := new(big.Int).SetString(string(whole)+string(places), 10)
		s.wideOf(cell).add(digits, 1, decimalUnit(len(places)))
	}
}

func unitOfPacked(kind expr.Kind, scale int) unit {
	if kind == expr.Duration {
		return decimalUnit(9)
	}
	return decimalUnit(scale)
}

func (s *sums) addPacked(column *expr.Column, from groupedRows) bool {
	if column.Layout != expr.IntLayout && column.Layout != expr.FloatLayout {
		return false
	}
	// The loops stop at a row that needs addTerm. With no call in them, their variables stay in registers.
	for done := 0; done < len(from.rows); done++ {
		rest := groupedRows{from.rows[done:], from.groups[done:]}
		var t term
		if column.Layout == expr.IntLayout {
			t = term{count: 1, unit: unitOfPacked(column.Kind, column.Scale)}
			done += addAlignedInts(s.cells, column.Ints, t.unit, rest)
		} else {
			done += addAlignedDoubles(s.cells, column.Floats, rest)
		}
		switch {
		case done == len(from.rows):
			return true
		case column.Layout == expr.IntLayout:
			t.digits = int128Of(column.Ints[from.rows[done]])
		default:
			t = termOfDouble(column.Floats[from.rows[done]])
		}
		s.addTerm(&s.cells[from.groups[done]], t)
	}
	return true
}

// addAlignedInts adds rows to their cells as long as those have the rows' unit, and returns how many it has added.
func addAlignedInts(cells []term, ints []int64, u unit, from groupedRows) int {
	groups := from.groups[:len(from.rows)]
	for i, row := range from.rows {
		cell := &cells[groups[i]]
		sum, fits := cell.digits.plus(int128Of(ints[row]))
		if cell.unit != u || !fits {
			return i
		}
		cell.digits = sum
		cell.count++
	}
	return len(groups)
}

// addAlignedDoubles adds rows to their cells as long as each row's last bit is within 64 bits above its cell's unit,
// and returns how many it has added. That test also stops it at a zero, a subnormal number, an infinity and NaN.
func addAlignedDoubles(cells []term, floats []float64, from groupedRows) int {
	groups := from.groups[:len(from.rows)]
	for i, row := range from.rows {
		cell := &cells[groups[i]]
		bits := math.Float64bits(floats[row])
		shift := uint32(binaryBase + unit(bits>>52&0x7ff) - cell.unit)
		sign := int64(bits) >> 63
		mantissa := (int64(bits&(1<<52-1)|1<<52) ^ sign) - sign // This negates it if the sign is -1.
		sum, fits := cell.digits.plus(int128{uint64(mantissa << (shift & 63)), uint64(mantissa >> 1 >> (^shift & 63))})
		if shift > 63 || !fits {
			return i
		}
		cell.digits = sum
		cell.count++
	}
	return len(groups)
}
