package expr

// This file encodes values as sort keys: bytes that compare as Order compares the values. Equal values, such as 1 and
// 1.0, have the same key, and no key is a prefix of another, so keys can be concatenated, or inverted for a descending
// order. A value that JSON can hold has the ordered encoding of package rawjson, which indexes use too.
//
// Views store sort keys, so changing the encoding changes their stored format.

import (
	"encoding/binary"
	"math"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// The tags of the values that JSON lacks, and of numbers whose kind is known, which need no decimal digits.
const (
	tagInstant = rawjson.TagComposite + 1 + iota
	tagDuration
	tagInt
	tagDouble
)

// The keys of the doubles that are not finite. They have exponents beyond those of all JSON numbers.
const (
	negativeInfinityKey = string(rune(rawjson.TagNegative)) + "\x00\x00"
	positiveInfinityKey = string(rune(rawjson.TagPositive)) + "\xff\xfe"
	nanKey              = string(rune(rawjson.TagPositive)) + "\xff\xff"
)

// AppendSortKey appends the sort key of a value that is not a failure. Kind is that of the expression which gave the
// value, or Any. Keys can be compared only if they were made with the same kind.
//
// There are two departures from Order, both for a mixture of kinds: times come after lists and objects, and a date
// comes just before the timestamp of its midnight.
func AppendSortKey(dst []byte, v Value, kind Kind) []byte {
	switch v.kind {
	case Null:
		return append(dst, rawjson.TagNull)
	case Bool:
		return append(dst, rawjson.TagFalse+byte(v.n))
	case String:
		return rawjson.AppendOrderedString(dst, v.text)
	case Int, Decimal, Double:
		return appendNumberKey(dst, v, kind)
	case Date:
		return appendTimeKey(dst, tagInstant, v.n, -1)
	case Timestamp:
		return appendTimeKey(dst, tagInstant, v.n, int64(v.nanos))
	case Duration:
		return appendTimeKey(dst, tagDuration, v.n, int64(v.nanos))
	}
	return append(dst, rawjson.TagComposite)
}

// AppendSortKey appends the sort key of a row's value. It is faster than the function of that name.
func (c *Column) AppendSortKey(dst []byte, row int, kind Kind) []byte {
	switch i := c.entryOf(row); {
	case c.Nulls.Has(i):
		return append(dst, rawjson.TagNull)
	case c.Layout == StringLayout:
		return rawjson.AppendOrderedString(dst, c.TextAt(i))
	case c.Layout == IntLayout && kind == Int:
		return appendSigned(append(dst, tagInt), c.Ints[i])
	case c.Layout == IntLayout && c.Kind == Timestamp && c.Ints[i] >= 0:
		return appendTimeKey(dst, tagInstant, c.Ints[i]/1e9, c.Ints[i]%1e9)
	case c.Layout == FloatLayout && kind == Double:
		return appendSigned(append(dst, tagDouble), RankOfDouble(c.Floats[i]))
	default:
		return AppendSortKey(dst, c.Entry(i), kind)
	}
}

// InvertSortKey turns a key, in place, into one for the opposite order.
func InvertSortKey(key []byte) { rawjson.Invert(key) }

// appendTimeKey appends the key of a time. The nanos of a date are -1.
func appendTimeKey(dst []byte, tag byte, seconds, nanos int64) []byte {
	return binary.BigEndian.AppendUint32(appendSigned(append(dst, tag), seconds), uint32(nanos+1))
}

func appendSigned(dst []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(n)^1<<63)
}

func appendNumberKey(dst []byte, v Value, kind Kind) []byte {
	switch {
	case kind == Int:
		return appendSigned(append(dst, tagInt), v.n)
	case kind == Double:
		return appendSigned(append(dst, tagDouble), RankOfDouble(v.Float()))
	case v.isNaN():
		return append(dst, nanKey...)
	case v.kind == Double && math.IsInf(v.double(), 1):
		return append(dst, positiveInfinityKey...)
	case v.kind == Double && math.IsInf(v.double(), -1):
		return append(dst, negativeInfinityKey...)
	}
	// The JSON is written to dst first, because a buffer of its own would be allocated.
	start := len(dst)
	dst = v.AppendJSON(dst)
	end := len(dst)
	dst = rawjson.AppendOrdered(dst, dst[start:end])
	return append(dst[:start], dst[end:]...)
}

// RankOfDouble returns an integer that is ordered as Order orders the double.
func RankOfDouble(f float64) int64 {
	switch {
	case math.IsNaN(f):
		return math.MaxInt64
	case f == 0:
		return 0
	}
	return flipNegative(int64(math.Float64bits(f)))
}

// flipNegative turns the bits of a double into an integer of the same order, and back.
func flipNegative(bits int64) int64 { return bits ^ bits>>63&math.MaxInt64 }

// CutSortKey reads the sort key at the start of key, which was made with the same kind, and returns the bytes after it.
// A number comes back in its shortest spelling, and a String refers to key. The value is a failure for a list or an
// object, and for bytes that are no key.
func CutSortKey(key []byte, kind Kind) (v Value, rest []byte) {
	if len(key) == 0 {
		return badSortKey(), nil
	}
	switch tag := key[0]; {
	case tag == rawjson.TagNull:
		return Value{}, key[1:]
	case tag == rawjson.TagFalse || tag == rawjson.TagTrue:
		return BoolValue(tag == rawjson.TagTrue), key[1:]
	case tag >= rawjson.TagNegative && tag <= rawjson.TagPositive:
		return cutNumberKey(key, kind)
	case tag == rawjson.TagString:
		if text, rest, ok := rawjson.CutOrderedString(key); ok {
			return StringValue(text), rest
		}
	case tag == tagInt && len(key) >= 9:
		return IntValue(readSigned(key[1:])), key[9:]
	case tag == tagDouble && len(key) >= 9:
		return Value{kind: Double, n: flipNegative(readSigned(key[1:]))}, key[9:]
	case (tag == tagInstant || tag == tagDuration) && len(key) >= 13:
		return readTimeKey(key), key[13:]
	}
	return badSortKey(), nil
}

func badSortKey() Value { return fail("the sort key is damaged") }

func readSigned(key []byte) int64 { return int64(binary.BigEndian.Uint64(key) ^ 1<<63) }

func readTimeKey(key []byte) Value {
	v := Value{kind: Timestamp, n: readSigned(key[1:]), nanos: int32(binary.BigEndian.Uint32(key[9:]) - 1)}
	switch {
	case v.nanos < 0:
		return Value{kind: Date, n: v.n}
	case key[0] == tagDuration:
		v.kind = Duration
	}
	return v
}

func cutNumberKey(key []byte, kind Kind) (v Value, rest []byte) {
	switch size := min(len(key), len(nanKey)); string(key[:size]) {
	case negativeInfinityKey:
		return DoubleValue(math.Inf(-1)), key[size:]
	case positiveInfinityKey:
		return DoubleValue(math.Inf(1)), key[size:]
	case nanKey:
		return DoubleValue(math.NaN()), key[size:]
	}
	// JSON spells doubles without an exponent up to about this many zeros.
	const maxZeros = 20
	number, rest, ok := rawjson.CutOrderedNumber(make([]byte, 0, 24), key, maxZeros)
	if !ok {
		return badSortKey(), nil
	}
	return numberAs(number, kind), rest
}
