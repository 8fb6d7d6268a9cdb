package expr

import (
	"fmt"
	"math"
	"math/big"
	"time"
)

// Value is one typed value. The zero Value is null. A Value does not own the bytes that it refers to.
type Value struct {
	kind Kind
	// missing marks the null of a path that does not exist.
	missing bool
	// scale is the number of a Decimal's digits that follow its point.
	scale uint8
	// nanos is the fraction of a second of a Timestamp or a Duration. It is never negative.
	nanos int32
	// n holds a Bool, an Int, the bits of a Double, a Decimal without its point, or the seconds of a time. A Date is
	// its midnight in UTC. In a failure, n is the number of the step that failed, or zero until that is known.
	n int64
	// text holds a String, the JSON of a List or an Object, or the reason for a failure. In a Decimal it is set only
	// for a number with more than MaxDigits, which can be compared and copied but not computed with.
	text []byte
	// wide takes the place of n in a Decimal that does not fit it. It is never changed.
	wide *big.Int
}

// Missing returns the value of a path that does not exist. Only "exists" can tell it from null.
func Missing() Value { return Value{missing: true} }

// BoolValue returns a Bool.
func BoolValue(b bool) Value {
	if b {
		return Value{kind: Bool, n: 1}
	}
	return Value{kind: Bool}
}

// IntValue returns an Int.
func IntValue(n int64) Value { return Value{kind: Int, n: n} }

// DecimalValue returns the Decimal unscaled / 10^scale. The scale must be from 0 to MaxDigits.
func DecimalValue(unscaled int64, scale int) Value {
	return Value{kind: Decimal, n: unscaled, scale: uint8(scale)}
}

// DoubleValue returns a Double.
func DoubleValue(f float64) Value { return Value{kind: Double, n: int64(math.Float64bits(f))} }

// StringValue returns a String that refers to text, which must be UTF-8.
func StringValue(text []byte) Value { return Value{kind: String, text: text} }

// TimestampValue returns a Timestamp.
func TimestampValue(t time.Time) Value { return timeValue(Timestamp, t.Unix(), int64(t.Nanosecond())) }

// DateValue returns the Date that t has in its own zone.
func DateValue(t time.Time) Value {
	_, offset := t.Zone()
	return timeValue(Date, floorTo(t.Unix()+int64(offset), secondsPerDay), 0)
}

func fail(format string, args ...any) Value {
	return Value{kind: failure, text: fmt.Appendf(nil, format, args...)}
}

// Kind returns the kind of v.
func (v Value) Kind() Kind { return v.kind }

// IsNull reports whether v is null or missing.
func (v Value) IsNull() bool { return v.kind == Null }

// IsTrue reports whether v is the Bool true. A condition holds only for that value.
func (v Value) IsTrue() bool { return v.kind == Bool && v.n != 0 }

// Failed reports whether v stands for a failure. FromJSON and a BatchEvaluator can return such a value.
func (v Value) Failed() bool { return v.kind == failure }

// Int returns an Int's value.
func (v Value) Int() int64 { return v.n }

// Unscaled returns an Int or a Decimal as unscaled / 10^scale. It returns false if the digits do not fit 64 bits.
func (v Value) Unscaled() (unscaled int64, scale int, ok bool) {
	return v.n, int(v.scale), exacts.has(v.kind) && v.isNarrow()
}

// Packed returns v as the IntLayout of a Column holds it, or the bits of a Double, or 0 or 1 for a Bool. It returns
// false for any other kind, and for a value that does not fit.
func (v Value) Packed() (n int64, scale int, ok bool) {
	if !times.has(v.kind) {
		return v.n, int(v.scale), v.kind == Bool || numbers.has(v.kind) && v.isNarrow()
	}
	n, ok = multiply64(v.n, 1e9)
	if ok {
		n, ok = add64(n, int64(v.nanos))
	}
	return n, 0, ok
}

// Text returns the bytes of a String, or the JSON of a List or an Object.
func (v Value) Text() []byte { return v.text }

// Time returns a Timestamp, or the midnight of a Date, in UTC.
func (v Value) Time() time.Time { return time.Unix(v.n, int64(v.nanos)).UTC() }

// Clone returns a copy of v that shares no bytes with the record or the evaluator that v came from.
func (v Value) Clone() Value {
	if v.text != nil {
		v.text = append([]byte{}, v.text...)
	}
	return v
}

// double returns a Double's value.
func (v Value) double() float64 { return math.Float64frombits(uint64(v.n)) }
