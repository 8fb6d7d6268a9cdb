package rawjson

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

// The ordered encoding turns a JSON value into bytes that start with one of these tags. It has two properties.
// Comparing two encodings as bytes gives the same result as comparing the values in a query. And no encoding is a
// prefix of another, so encodings can be concatenated into tuples, or inverted bit by bit for a descending order.
//
// Indexes store these bytes, so changing the encoding changes the stored format of every storage.
const (
	TagNull byte = iota + 1
	TagFalse
	TagTrue
	TagNegative
	TagZero
	TagPositive
	TagString
	TagComposite // arrays and objects, all equal

	// maxExponent is the magnitude to which larger exponents are clamped.
	maxExponent = 1e17
)

// AppendOrdered appends the ordered encoding of a JSON value, which must have no whitespace around it. An empty value
// is encoded as null.
func AppendOrdered(dst, value []byte) []byte {
	switch KindOf(value) {
	case Null:
		return append(dst, TagNull)
	case Bool:
		if value[0] == 't' {
			return append(dst, TagTrue)
		}
		return append(dst, TagFalse)
	case Number:
		return appendNumber(dst, value)
	case String:
		return AppendOrderedString(dst, Unquote(value))
	default:
		return append(dst, TagComposite)
	}
}

// AppendOrderedString appends the ordered encoding of an unquoted string.
func AppendOrderedString(dst, text []byte) []byte {
	return append(AppendOrderedPrefix(dst, text), 0, 1)
}

// AppendOrderedPrefix appends the prefix that the encodings of all strings starting with text share. A zero byte is
// escaped as 00 ff, which sorts after the terminator 00 01.
func AppendOrderedPrefix(dst, text []byte) []byte {
	dst = append(dst, TagString)
	for {
		before, after, found := bytes.Cut(text, []byte{0})
		dst = append(dst, before...)
		if !found {
			return dst
		}
		dst = append(dst, 0, 0xff)
		text = after
	}
}

// appendNumber normalizes a number to 0.DIGITS × 10^exponent. It appends the sign's tag, the exponent, the digits
// packed two to a byte, and a zero byte. For a negative number the bytes after the tag are inverted. The encoding is
// exact for any number of digits.
func appendNumber(dst, text []byte) []byte {
	negative := text[0] == '-'
	var buffer [32]byte
	digits := buffer[:0] // the significant digits
	var exponent int64
	fraction := false // whether the scan has passed the decimal point
scan:
	for i, c := range text {
		switch {
		case c == '-':
		case c == '.':
			fraction = true
		case c > '9': // 'e' or 'E'
			exponent += parseExponent(text[i+1:])
			break scan
		case c != '0' || len(digits) > 0:
			digits = append(digits, c-'0')
			if !fraction {
				exponent++
			}
		case fraction:
			exponent--
		}
	}
	for len(digits) > 0 && digits[len(digits)-1] == 0 {
		digits = digits[:len(digits)-1]
	}
	if len(digits) == 0 {
		return append(dst, TagZero)
	}
	start := len(dst)
	dst = append(dst, TagPositive)
	dst = appendExponent(dst, max(-maxExponent, min(exponent, maxExponent)))
	digits = append(digits, 0) // pads an odd number of digits
	for ; len(digits) > 1; digits = digits[2:] {
		dst = append(dst, 1+10*digits[0]+digits[1])
	}
	dst = append(dst, 0)
	if negative {
		Invert(dst[start:])
		dst[start] = TagNegative
	}
	return dst
}

// parseExponent parses the text after the "e" of a number. It clamps the result instead of overflowing.
func parseExponent(text []byte) (n int64) {
	for _, c := range text {
		if c >= '0' {
			n = min(10*n+int64(c-'0'), 2*maxExponent)
		}
	}
	if text[0] == '-' {
		return -n
	}
	return n
}

// appendExponent appends a small exponent as one byte. Any other is a byte that sorts before or after all small
// exponents, followed by eight bytes.
func appendExponent(dst []byte, exponent int64) []byte {
	switch {
	case exponent < -126:
		return binary.BigEndian.AppendUint64(append(dst, 1), uint64(exponent))
	case exponent > 126:
		return binary.BigEndian.AppendUint64(append(dst, 255), uint64(exponent))
	}
	return append(dst, byte(128+exponent))
}

// Invert flips every bit, which reverses the order of encodings.
func Invert(b []byte) {
	for i := range b {
		b[i] = ^b[i]
	}
}

// CutOrderedString splits the ordered encoding of a string from the start of encoded, and returns the unquoted string.
// That refers to encoded unless it has a zero byte. The result is false if encoded is cut short.
func CutOrderedString(encoded []byte) (text, rest []byte, ok bool) {
	rest = encoded[1:]
	for {
		zero := bytes.IndexByte(rest, 0)
		switch {
		case zero < 0 || zero == len(rest)-1:
			return nil, nil, false
		case rest[zero+1] == 0xff:
			text = append(text, rest[:zero+1]...)
			rest = rest[zero+2:]
		case text == nil:
			return rest[:zero:zero], rest[zero+2:], true
		default:
			return append(text, rest[:zero]...), rest[zero+2:], true
		}
	}
}

// CutOrderedNumber splits the ordered encoding of a number from the start of encoded, and appends the number to dst
// as JSON with no trailing zeros in its fraction. It uses an exponent only if the number would need more than maxZeros
// zeros around its significant digits. The result is false if encoded is cut short or damaged.
func CutOrderedNumber(dst, encoded []byte, maxZeros int) (number, rest []byte, ok bool) {
	if encoded[0] == TagZero {
		return append(dst, '0'), encoded[1:], true
	}
	var flip byte
	if encoded[0] == TagNegative {
		flip = 0xff
		dst = append(dst, '-')
	}
	if len(encoded) < 2 {
		return nil, nil, false
	}
	exponent := int64(encoded[1]^flip) - 128
	rest = encoded[2:]
	if exponent < -126 || exponent > 126 {
		if len(rest) < 8 {
			return nil, nil, false
		}
		exponent = int64(binary.BigEndian.Uint64(rest)) ^ int64(int8(flip))
		rest = rest[8:]
	}
	end := bytes.IndexByte(rest, flip)
	if end < 1 {
		return nil, nil, false
	}
	var buffer [32]byte
	digits := buffer[:0]
	for _, pair := range rest[:end] {
		pair = (pair ^ flip) - 1
		if pair > 99 {
			return nil, nil, false
		}
		digits = append(digits, '0'+pair/10, '0'+pair%10)
	}
	if last := len(digits) - 1; digits[last] == '0' {
		digits = digits[:last]
	}
	return appendScaled(dst, digits, exponent, int64(maxZeros)), rest[end+1:], true
}

// appendScaled appends the number 0.DIGITS × 10^exponent as JSON.
func appendScaled(dst, digits []byte, exponent, maxZeros int64) []byte {
	trailing := exponent - int64(len(digits))
	switch {
	case trailing > maxZeros || -exponent > maxZeros:
		return strconv.AppendInt(append(append(dst, digits...), 'e'), trailing, 10)
	case trailing >= 0:
		return appendZeros(append(dst, digits...), trailing)
	case exponent <= 0:
		return append(appendZeros(append(dst, '0', '.'), -exponent), digits...)
	}
	dst = append(append(dst, digits[:exponent]...), '.')
	return append(dst, digits[exponent:]...)
}

func appendZeros(dst []byte, count int64) []byte {
	for range count {
		dst = append(dst, '0')
	}
	return dst
}
