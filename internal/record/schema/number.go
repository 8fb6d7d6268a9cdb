package schema

// This file parses the spellings of numbers into JSON numbers, and fits a JSON number to a field's type.

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

func isDigit(b byte) bool { return b-'0' < 10 }

// leadingDigits counts the digits at the start of text.
func leadingDigits(text []byte) (n int) {
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	return n
}

// PlainNumber reports whether text is a JSON number with no exponent, and how many digits it has before and after its
// point.
func PlainNumber(text []byte) (whole, decimals int, ok bool) {
	if len(text) > 0 && text[0] == '-' {
		text = text[1:]
	}
	whole = leadingDigits(text)
	if whole == 0 || whole > 1 && text[0] == '0' {
		return 0, 0, false
	}
	if whole == len(text) {
		return whole, 0, true
	}
	decimals = leadingDigits(text[whole+1:])
	return whole, decimals, text[whole] == '.' && decimals > 0 && whole+1+decimals == len(text)
}

// AppendNumber appends, as a JSON number, what text spells under a decimal mark, which is '.' or ','. The other one of
// those, a space or an apostrophe may group thousands. If it is not ok, the appended bytes mean nothing.
func AppendNumber(dst, text []byte, mark byte) (_ []byte, ok bool) {
	text, negative := cutSign(text)
	if negative {
		dst = append(dst, '-')
	}
	start := len(dst)
	dst, text, ok = appendWholePart(dst, text, mark)
	if !ok {
		return dst, false
	}
	hasDigits := len(dst) > start
	dst = append(dst[:start], bytes.TrimLeft(dst[start:], "0")...)
	if len(dst) == start {
		dst = append(dst, '0')
	}
	if len(text) > 0 && text[0] == mark {
		text = text[1:]
		if n := leadingDigits(text); n > 0 {
			hasDigits = true
			dst = append(dst, '.')
			dst = append(dst, text[:n]...)
			text = text[n:]
		}
	}
	if len(text) == 0 {
		return dst, hasDigits
	}
	if !hasDigits || !isExponent(text) {
		return dst, false
	}
	return append(dst, text...), true
}

// cutSign takes a plus, a hyphen or the minus sign of Unicode off the start of text.
func cutSign(text []byte) (rest []byte, negative bool) {
	if len(text) > 0 && (text[0] == '+' || text[0] == '-') {
		return text[1:], text[0] == '-'
	}
	return bytes.CutPrefix(text, []byte("−"))
}

func isExponent(text []byte) bool {
	if len(text) < 2 || text[0] != 'e' && text[0] != 'E' {
		return false
	}
	digits := text[1:]
	if digits[0] == '+' || digits[0] == '-' {
		digits = digits[1:]
	}
	return len(digits) > 0 && leadingDigits(digits) == len(digits)
}

// thousandsMarks has what may stand between groups of digits: punctuation, and spaces of several widths.
var thousandsMarks = [...]string{",", ".", " ", "'", "\u00a0", "\u202f", "\u2009", "’"}

// appendWholePart appends the digits before the decimal mark, and returns the text after them. Groups have three
// digits. Between commas they may have two before the last one, as in India.
func appendWholePart(dst, text []byte, mark byte) (_, rest []byte, ok bool) {
	n := leadingDigits(text)
	dst = append(dst, text[:n]...)
	rest = text[n:]
	if len(rest) < 3 || n == 0 || n > 3 || text[0] == '0' {
		return dst, rest, true
	}
	for _, thousands := range thousandsMarks {
		if thousands[0] == mark || !bytes.HasPrefix(rest, []byte(thousands)) {
			continue
		}
		for bytes.HasPrefix(rest, []byte(thousands)) {
			rest = rest[len(thousands):]
			n = leadingDigits(rest)
			if n != 3 && (n != 2 || thousands != ",") {
				return dst, rest, false
			}
			dst = append(dst, rest[:n]...)
			rest = rest[n:]
		}
		return dst, rest, n == 3
	}
	return dst, rest, true
}

// ParseNonFinite reads the usual spellings of NaN and the infinities.
func ParseNonFinite(text []byte) (value float64, ok bool) {
	if len(text) < len("inf") || len(text) > len("-infinity") || isDigit(text[len(text)-1]) {
		return 0, false
	}
	value, err := strconv.ParseFloat(string(text), 64)
	return value, err == nil && (math.IsNaN(value) || math.IsInf(value, 0))
}

// appendJSONNumber appends a JSON number as a value of a kind. It never rounds an integer or a decimal.
func appendJSONNumber(dst []byte, kind Kind, number []byte) ([]byte, *Error) {
	switch kind {
	case Decimal:
		return append(dst, number...), nil
	case Double, Float:
		return appendFloat(dst, kind, number)
	}
	return appendInteger(dst, kind, number)
}

// isSmallNatural reports whether a plain number with some whole digits has nothing else, and fits every integer kind.
func isSmallNatural(number []byte, whole int) bool { return whole == len(number) && whole < 10 }

func appendInteger(dst []byte, kind Kind, number []byte) ([]byte, *Error) {
	whole, decimals, plain := PlainNumber(number)
	if plain && isSmallNatural(number, whole) {
		return append(dst, number...), nil
	}
	digits := number
	if !plain || decimals > 0 {
		var isWhole bool
		digits, isWhole = shiftedDigits(number, 0)
		if !isWhole {
			return dst, reject("%s is not a whole number, and the field is of type %s", Clip(number), kind)
		}
	}
	if kind.isSigned() || string(digits) == "-0" {
		n, err := strconv.ParseInt(string(digits), 10, kind.bits())
		if err != nil {
			return dst, outOfRange(number, kind)
		}
		return strconv.AppendInt(dst, n, 10), nil
	}
	n, err := strconv.ParseUint(string(digits), 10, kind.bits())
	if err != nil {
		return dst, outOfRange(number, kind)
	}
	return strconv.AppendUint(dst, n, 10), nil
}

func outOfRange(number []byte, kind Kind) *Error {
	return reject("%s is out of range for type %s", Clip(number), kind)
}

// shiftedDigits returns a JSON number times 10^shift as an integer, and whether that product is whole. Of a huge number
// it returns only enough digits to be out of any range.
func shiftedDigits(number []byte, shift int) (digits []byte, isWhole bool) {
	const enough = 40
	negative, significant, exponent := rawjson.Digits(number)
	if significant == "" {
		return []byte("0"), true
	}
	zeros := exponent + shift
	if negative {
		digits = append(digits, '-')
	}
	digits = append(digits, significant[:min(len(significant), enough)]...)
	digits = append(digits, strings.Repeat("0", max(0, min(zeros, enough)))...)
	return digits, zeros >= 0
}

// appendFloat appends the shortest spelling of the double or float that is nearest to a JSON number.
func appendFloat(dst []byte, kind Kind, number []byte) ([]byte, *Error) {
	if kind == Double {
		// A double holds any 15 digits, so those are its shortest spelling already, apart from final zeros. With more
		// than 6 decimals that spelling may have an exponent.
		if whole, decimals, plain := PlainNumber(number); plain && whole+decimals <= 15 && decimals <= 6 {
			if decimals > 0 && number[len(number)-1] == '0' {
				number = bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte{'.'})
			}
			return append(dst, number...), nil
		}
	}
	value, err := strconv.ParseFloat(string(number), kind.bits())
	if err != nil || value == 0 && !isZero(number) {
		return dst, outOfRange(number, kind)
	}
	return rawjson.AppendFloat(dst, value, kind.bits()), nil
}

func isZero(number []byte) bool {
	_, digits, _ := rawjson.Digits(number)
	return digits == ""
}

// appendDecimal appends the text of a google.type.Decimal message, where no text means zero.
func appendDecimal(dst, text []byte) ([]byte, *Error) {
	if len(text) == 0 {
		return append(dst, '0'), nil
	}
	withNumber, ok := AppendNumber(dst, text, '.')
	if !ok || bytes.IndexByte(text, ',') >= 0 {
		return dst, reject("%q is not a decimal number", Clip(text))
	}
	return withNumber, nil
}
