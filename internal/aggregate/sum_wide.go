package aggregate

// This file has the sums that do not fit a cell, and the encoding of all sums.
//
// The state of a sum is a list of terms that ends with a zero byte. A term is four varints and the big-endian bytes of
// its magnitude. The varints are its unit, its count, 1 or 0 for whether it is negative, and the number of bytes.

import (
	"encoding/binary"
	"math/big"
)

// wideSum is a sum of any size and of numbers of any kinds.
type wideSum struct {
	decimal, binary wideTerm
	// nonFinite has a count for each unit that isNonFinite.
	nonFinite [negativeInfinityUnit + 1]int64
}

// wideSumBytes is about the most memory that a wideSum takes.
const wideSumBytes = 512

// wideTerm is a term with any number of digits.
type wideTerm struct {
	digits big.Int
	count  int64
	unit   unit
}

// add adds a term, and may change its digits.
func (w *wideSum) add(digits *big.Int, count int64, u unit) {
	if u.isNonFinite() {
		w.nonFinite[u] += count
		return
	}
	t := &w.decimal
	if u.isBinary() {
		t = &w.binary
	}
	if t.digits.Sign() == 0 {
		t.unit = u
	}
	finer := min(t.unit, u)
	t.digits.Add(refine(&t.digits, t.unit, finer), refine(digits, u, finer))
	t.unit = finer
	t.count += count
}

// refine changes digits from one unit to a finer one.
func refine(digits *big.Int, from, to unit) *big.Int {
	switch {
	case from == to:
		return digits
	case to.isBinary():
		return digits.Lsh(digits, uint(from-to))
	}
	return digits.Mul(digits, bigPowerOfTen(int(from-to)))
}

func bigPowerOfTen(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

// coarsen drops the zeros at the end of a binary term. A sum thus fits a cell again once an outlier is retracted.
func (t *wideTerm) coarsen() {
	if t.unit.isBinary() {
		zeros := min(unit(t.digits.TrailingZeroBits())/binaryStep*binaryStep, coarsestBinary-t.unit)
		t.digits.Rsh(&t.digits, uint(zeros))
		t.unit += zeros
	}
}

func appendTerm(dst []byte, u unit, count int64, negative bool, magnitude []byte) []byte {
	if count == 0 && len(magnitude) == 0 {
		return dst
	}
	var sign byte
	if negative {
		sign = 2 // This is the varint 1.
	}
	dst = binary.AppendVarint(binary.AppendVarint(dst, int64(u)), count)
	return appendBytes(append(dst, sign), magnitude)
}

func (s *sums) appendState(dst []byte, group uint32) []byte {
	cell := &s.cells[group]
	if cell.wide == 0 {
		var buffer [16]byte
		magnitude := cell.digits.appendMagnitude(buffer[:0])
		return append(appendTerm(dst, cell.unit, cell.count, cell.digits.isNegative(), magnitude), 0)
	}
	wide := s.widen(cell)
	for _, t := range []*wideTerm{&wide.decimal, &wide.binary} {
		t.coarsen()
		dst = appendTerm(dst, t.unit, t.count, t.digits.Sign() < 0, t.digits.Bytes())
	}
	for u, count := range wide.nonFinite {
		dst = appendTerm(dst, unit(u), count, false, nil)
	}
	return append(dst, 0)
}

func isUnit(n int64) bool {
	return n >= int64(finestDecimal) && n <= int64(negativeInfinityUnit) ||
		n >= int64(finestBinary) && n <= int64(coarsestBinary)
}

func (s *sums) merge(group uint32, state *decoder, sign int64) {
	cell := &s.cells[group]
	for u := state.varint(); u != 0; u = state.varint() {
		count := sign * state.varint()
		negative := (state.varint() == 1) != (sign < 0)
		magnitude := state.bytes()
		if !isUnit(u) {
			state.damaged = true
			return
		}
		if digits, fits := int128OfMagnitude(magnitude); fits {
			if negative {
				digits = digits.negated()
			}
			s.addTerm(cell, term{digits: digits, count: count, unit: unit(u)})
			continue
		}
		digits := new(big.Int).SetBytes(magnitude)
		if negative {
			digits.Neg(digits)
		}
		s.wideOf(cell).add(digits, count, unit(u))
	}
}
