package expr

// This file has the arithmetic of integers and decimals. A decimal is an integer of digits and a scale. Each operation
// first tries 64 bits, which allocates nothing, and falls back on math/big.

import (
	"bytes"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// powersOfTen has the powers that fit 64 bits.
var powersOfTen = [...]int64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
}

// decimalLimit is the least integer with more than MaxDigits.
var decimalLimit = widePowerOfTen(MaxDigits)

func widePowerOfTen(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

func tooManyDigits() Value {
	return fail("a decimal may have %d digits in arithmetic; round it, or convert it with double()", MaxDigits)
}

func integerOverflow() Value {
	return fail("the result does not fit an integer of 64 bits; convert an operand with decimal() or double()")
}

// isNarrow reports whether an exact number's digits are in v.n.
func (v Value) isNarrow() bool { return v.wide == nil && v.text == nil }

// isOutsized reports whether v is a Decimal with more than MaxDigits.
func (v Value) isOutsized() bool { return v.kind == Decimal && v.text != nil }

func cutSign(text []byte) (negative bool, rest []byte) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

// parseExact reads a JSON number. The result is an Int if the number is written as an integer and fits one.
func parseExact(number []byte) Value {
	negative, digits := cutSign(number)
	if len(digits) >= len(powersOfTen) {
		return parseLong(number)
	}
	v := Value{kind: Int}
	for i, c := range digits {
		switch {
		case isDigit(c):
			v.n = 10*v.n + int64(c-'0')
		case c == '.':
			v.kind = Decimal
			v.scale = uint8(len(digits) - i - 1)
		default:
			return parseLong(number)
		}
	}
	if negative {
		v.n = -v.n
	}
	return v
}

// parseLong is parseExact for a number with many digits or with an exponent.
func parseLong(number []byte) Value {
	if !bytes.ContainsAny(number, ".eE") {
		if n, err := strconv.ParseInt(string(number), 10, 64); err == nil {
			return IntValue(n)
		}
	}
	negative, digits, exponent := rawjson.Digits(number)
	if digits == "" {
		exponent = 0
	}
	scale := max(0, -exponent)
	if _, fraction, found := bytes.Cut(number, []byte(".")); found && !bytes.ContainsAny(fraction, "eE") {
		scale = len(fraction)
	}
	if scale > MaxDigits || len(digits)+exponent+scale > MaxDigits {
		return Value{kind: Decimal, text: number}
	}
	unscaled, _ := new(big.Int).SetString("0"+digits+strings.Repeat("0", exponent+scale), 10)
	if negative {
		unscaled.Neg(unscaled)
	}
	return wideDecimal(unscaled, scale)
}

// wideDecimal returns the Decimal unscaled / 10^scale, or a failure if that has too many digits.
func wideDecimal(unscaled *big.Int, scale int) Value {
	switch {
	case scale > MaxDigits || unscaled.CmpAbs(decimalLimit) >= 0:
		return tooManyDigits()
	case unscaled.IsInt64():
		return DecimalValue(unscaled.Int64(), scale)
	}
	return Value{kind: Decimal, scale: uint8(scale), wide: unscaled}
}

// wideAt returns a new integer with the digits that v has at a scale no less than its own.
func (v Value) wideAt(scale uint8) *big.Int {
	digits := big.NewInt(v.n)
	if v.wide != nil {
		digits.Set(v.wide)
	}
	if scale > v.scale {
		digits.Mul(digits, widePowerOfTen(int(scale-v.scale)))
	}
	return digits
}

// narrowAt is wideAt in 64 bits. It returns false if the digits do not fit.
func (v Value) narrowAt(scale uint8) (int64, bool) {
	shift := int(scale - v.scale)
	switch {
	case !v.isNarrow() || shift >= len(powersOfTen):
		return 0, false
	case shift == 0:
		return v.n, true
	}
	return multiply64(v.n, powersOfTen[shift])
}

func add64(a, b int64) (int64, bool) {
	sum := a + b
	return sum, (a^sum)&(b^sum) >= 0
}

func subtract64(a, b int64) (int64, bool) {
	difference := a - b
	return difference, (a^b)&(a^difference) >= 0
}

func multiply64(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	signedHigh := int64(high) - (a>>63)&b - (b>>63)&a
	return int64(low), signedHigh == int64(low)>>63
}

func remainder64(a, b int64) (int64, bool) {
	if b == 0 {
		return 0, false
	}
	return a % b, true
}

// exactOperator is an operator on the digits of exact numbers.
type exactOperator struct {
	symbol byte
	narrow func(a, b int64) (int64, bool)
	wide   func(result, a, b *big.Int) *big.Int
	// addsScales is set for multiplication. The other operators first bring both operands to the larger scale.
	addsScales bool
}

// scales returns the scales at which the operator takes its operands, and that of its result.
func (op *exactOperator) scales(a, b uint8) (left, right, result uint8) {
	if op.addsScales {
		return a, b, a + b
	}
	larger := max(a, b)
	return larger, larger, larger
}

func (op *exactOperator) apply(a, b Value) Value {
	left, right, scale := op.scales(a.scale, b.scale)
	x, xFits := a.narrowAt(left)
	y, yFits := b.narrowAt(right)
	kind := max(a.kind, b.kind)
	if xFits && yFits && scale <= MaxDigits {
		if n, ok := op.narrow(x, y); ok {
			return Value{kind: kind, n: n, scale: scale}
		}
	}
	switch {
	case kind == Int:
		return integerOverflow()
	case a.isOutsized() || b.isOutsized():
		return tooManyDigits()
	}
	return wideDecimal(op.wide(new(big.Int), a.wideAt(left), b.wideAt(right)), int(scale))
}

// sign returns -1, 0 or 1 for an exact number that is not outsized.
func (v Value) sign() int {
	if v.wide != nil {
		return v.wide.Sign()
	}
	return int(min(1, max(-1, v.n)))
}

// rounding decides whether a number moves away from zero when digits that are not all zero are dropped. Half says
// that those digits make at least half of the last place that is kept.
type rounding func(negative, half bool) bool

func halfAwayFromZero(_, half bool) bool { return half }
func downward(negative, _ bool) bool     { return negative }
func upward(negative, _ bool) bool       { return !negative }

// roundExact rounds an exact number to some places after the point, or before it if places is negative.
func roundExact(v Value, places int64, away rounding) Value {
	if v.isOutsized() {
		return tooManyDigits()
	}
	if places >= int64(v.scale) {
		return v
	}
	places = max(places, -MaxDigits-1)
	dropped := int(v.scale) - int(places)
	sign := int64(v.sign())
	if v.isNarrow() && places >= 0 && dropped < len(powersOfTen) {
		unit := powersOfTen[dropped]
		kept := v.n / unit
		if rest := sign * (v.n % unit); rest != 0 && away(sign < 0, 2*rest >= unit) {
			kept += sign
		}
		return DecimalValue(kept, int(places))
	}
	unit := widePowerOfTen(dropped)
	kept, rest := new(big.Int).QuoRem(v.wideAt(v.scale), unit, new(big.Int))
	if rest.Sign() != 0 && away(sign < 0, rest.Lsh(rest, 1).CmpAbs(unit) >= 0) {
		kept.Add(kept, big.NewInt(sign))
	}
	kept.Mul(kept, widePowerOfTen(int(max(0, -places))))
	switch {
	case v.kind == Decimal:
		return wideDecimal(kept, int(max(0, places)))
	case kept.IsInt64():
		return IntValue(kept.Int64())
	}
	return integerOverflow()
}

// Float returns the double that is nearest to a number.
func (v Value) Float() float64 {
	switch {
	case v.kind == Double:
		return v.double()
	case v.isNarrow() && v.scale == 0:
		return float64(v.n)
	case v.isShort():
		return float64(v.n) / math.Pow10(int(v.scale))
	}
	var buffer [32]byte
	f, _ := strconv.ParseFloat(string(v.appendExact(buffer[:0])), 64) // An overflow gives an infinity.
	return f
}

// isShort reports whether an exact number has at most 15 digits, and a power of ten that a double holds exactly. One
// division then gives its nearest double, and no two such numbers have the same one.
func (v Value) isShort() bool {
	return v.isNarrow() && v.n < shortLimit && v.n > -shortLimit && v.scale <= 22
}

const shortLimit = 1e15

func (v Value) appendExact(dst []byte) []byte {
	start := len(dst)
	switch {
	case v.text != nil:
		return append(dst, v.text...)
	case v.wide != nil:
		dst = append(dst, v.wide.String()...)
	default:
		dst = strconv.AppendInt(dst, v.n, 10)
	}
	if v.scale == 0 {
		return dst
	}
	if dst[start] == '-' {
		start++
	}
	for len(dst)-start <= int(v.scale) {
		dst = insertByte(dst, start, '0')
	}
	return insertByte(dst, len(dst)-int(v.scale), '.')
}

func insertByte(text []byte, at int, c byte) []byte {
	text = append(text, 0)
	copy(text[at+1:], text[at:])
	text[at] = c
	return text
}
