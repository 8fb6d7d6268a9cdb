package aggregate

// This file reads sums and averages. A result depends only on the exact sum, and not on the terms that hold it.

import (
	"math"
	"math/big"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
)

// total returns a group's sum as a value of a kind. It is a double if any of the numbers is, and null if there is none.
func (s *sums) total(group uint32, kind expr.Kind) expr.Value {
	cell := &s.cells[group]
	if cell.wide == 0 {
		n, fits := cell.digits.int64()
		switch {
		case cell.count == 0:
			return expr.Value{}
		case cell.unit.isBinary():
			return expr.DoubleValue(cell.digits.float(cell.unit.exponent()))
		case fits && kind != expr.Duration && kind != expr.Double:
			return shortestDecimal(n, cell.unit.scale(), kind)
		}
	}
	wide := s.asWide(cell)
	switch {
	case wide.doubles() != 0:
		return expr.DoubleValue(wide.float())
	case wide.decimal.count == 0:
		return expr.Value{}
	case kind == expr.Double:
		// A view has added these numbers before their field became one of doubles.
		return expr.DoubleValue(wide.float())
	}
	return exactValue(wide.decimal.rat(), wide.decimal.unit.scale(), kind)
}

// mean returns a group's average as a Double or a Duration. That of exact numbers is the double nearest to the exact
// quotient, and that of doubles is their rounded sum divided by their count.
func (s *sums) mean(group uint32, kind expr.Kind) expr.Value {
	cell := &s.cells[group]
	if cell.wide == 0 {
		const exactInDouble = 1 << 53
		n, fits := cell.digits.int64()
		switch {
		case cell.count == 0:
			return expr.Value{}
		case cell.unit.isBinary():
			return expr.DoubleValue(cell.digits.float(cell.unit.exponent()) / float64(cell.count))
		case fits && kind != expr.Duration && n < exactInDouble && n > -exactInDouble:
			if divisor := float64(cell.count) * math.Pow10(cell.unit.scale()); divisor < exactInDouble {
				return expr.DoubleValue(float64(n) / divisor)
			}
		}
	}
	wide := s.asWide(cell)
	count := wide.decimal.count + wide.doubles()
	switch {
	case count == 0:
		return expr.Value{}
	case wide.doubles() != 0:
		return expr.DoubleValue(wide.float() / float64(count))
	}
	quotient := new(big.Rat).Quo(wide.decimal.rat(), big.NewRat(count, 1))
	if kind == expr.Duration {
		return exactValue(quotient, 9, kind)
	}
	f, _ := quotient.Float64()
	return expr.DoubleValue(f)
}

// asWide returns all of a cell's sum as a wideSum. If the cell has none, the result is a temporary copy, so that
// reading a sum takes no lasting memory.
func (s *sums) asWide(cell *term) *wideSum {
	if cell.wide != 0 {
		return s.widen(cell)
	}
	wide := &wideSum{}
	wide.add(cell.digits.big(), cell.count, cell.unit)
	return wide
}

// shortestDecimal returns digits / 10^scale without zeros at the end of its fraction.
func shortestDecimal(digits int64, scale int, kind expr.Kind) expr.Value {
	for scale > 0 && digits%10 == 0 {
		digits /= 10
		scale--
	}
	if scale == 0 && kind == expr.Any {
		return expr.IntValue(digits)
	}
	return expr.DecimalValue(digits, scale)
}

// exactValue rounds a number to some places, and returns it in its shortest spelling, or as a Duration of seconds.
func exactValue(number *big.Rat, places int, kind expr.Kind) expr.Value {
	text := number.FloatString(places)
	if places > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	if kind == expr.Duration {
		text = `"` + text + `s"`
	}
	return expr.FromJSON([]byte(text), kind)
}

// doubles returns how many of the numbers are doubles.
func (w *wideSum) doubles() int64 {
	return w.binary.count + w.nonFinite[nanUnit] + w.nonFinite[positiveInfinityUnit] + w.nonFinite[negativeInfinityUnit]
}

// float returns the double that is nearest to the sum.
func (w *wideSum) float() float64 {
	above := w.nonFinite[positiveInfinityUnit] != 0
	below := w.nonFinite[negativeInfinityUnit] != 0
	switch {
	case w.nonFinite[nanUnit] != 0 || above && below:
		return math.NaN()
	case above:
		return math.Inf(1)
	case below:
		return math.Inf(-1)
	}
	f, _ := new(big.Rat).Add(w.decimal.rat(), w.binary.rat()).Float64()
	return f
}

func (t *wideTerm) rat() *big.Rat {
	switch {
	case t.unit == 0:
		return new(big.Rat)
	case !t.unit.isBinary():
		return new(big.Rat).SetFrac(&t.digits, bigPowerOfTen(t.unit.scale()))
	}
	exact := new(big.Float).SetInt(&t.digits)
	rat, _ := exact.SetMantExp(exact, t.unit.exponent()).Rat(nil)
	return rat
}
