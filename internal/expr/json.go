package expr

import (
	"bytes"
	"math"
	"strconv"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// FromJSON reads valid JSON with no space around it as a value of a kind. Empty JSON is a missing path. JSON that does
// not fit the kind gives a value that fails whichever expression depends on it. The result refers to json.
func FromJSON(json []byte, kind Kind) Value {
	var v Value
	switch rawjson.KindOf(json) {
	case rawjson.Null:
		return Value{missing: len(json) == 0}
	case rawjson.Bool:
		v = BoolValue(json[0] == 't')
	case rawjson.Number:
		return numberAs(json, kind)
	case rawjson.String:
		return textAs(rawjson.Unquote(json), kind)
	case rawjson.Array:
		v = Value{kind: List, text: json}
	default:
		v = Value{kind: Object, text: json}
	}
	if kind != Any && kind != v.kind {
		return mismatch(v.kind, kind)
	}
	return v
}

// SetJSON sets v to the result of FromJSON. It writes the usual strings and numbers in place; see Evaluator.EvalInto.
func (v *Value) SetJSON(json []byte, kind Kind) {
	switch {
	case kind == String && len(json) > 0 && json[0] == '"':
		*v = Value{kind: String, text: rawjson.Unquote(json)}
	case (kind == Int || kind == Double) && v.setShortNumber(json, kind):
	default:
		*v = FromJSON(json, kind)
	}
}

// TextBytes returns the length of Text, and copies no Value.
func (v *Value) TextBytes() int { return len(v.text) }

// setShortNumber is SetJSON for a number with no sign or exponent that is short, as Value.isShort means it. It reports
// false for any other JSON.
func (v *Value) setShortNumber(json []byte, kind Kind) bool {
	const maxBytes = 15
	if len(json) == 0 || len(json) > maxBytes {
		return false
	}
	var digits int64
	scale := 0
	for i, c := range json {
		switch {
		case isDigit(c):
			digits = 10*digits + int64(c-'0')
		case c == '.' && kind == Double:
			scale = len(json) - i - 1
		default:
			return false
		}
	}
	if kind == Double {
		digits = int64(math.Float64bits(float64(digits) / float64(powersOfTen[scale])))
	}
	*v = Value{kind: kind, n: digits}
	return true
}

func mismatch(got, want Kind) Value { return fail("the value is %s, and not %s", got, want) }

func numberAs(json []byte, kind Kind) Value {
	if kind == Double {
		return parseDouble(json)
	}
	v := parseExact(json)
	switch {
	case kind == v.kind:
	case kind == Decimal:
		v.kind = Decimal
	case kind != Any:
		return mismatch(v.kind, kind)
	case v.kind == Decimal && bytes.ContainsAny(json, "eE"):
		// Programs write doubles with an exponent. The number stays exact if no double is spelled with its digits.
		if double := parseDouble(json); !double.Failed() && compareNumbers(double, v) == 0 {
			return double
		}
	}
	return v
}

func parseDouble(number []byte) Value {
	f, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return fail("the number is too large for a double")
	}
	return DoubleValue(f)
}

func textAs(text []byte, kind Kind) Value {
	switch kind {
	case String, Any:
		return StringValue(text)
	case Date, Timestamp, Duration:
		return parseAs(text, kind)
	case Double, Decimal:
		if f, ok := parseNonFinite(text); ok {
			return DoubleValue(f)
		}
	}
	return mismatch(String, kind)
}

// parseNonFinite reads the names of the doubles that JSON has no numbers for.
func parseNonFinite(text []byte) (float64, bool) {
	negative, name := cutSign(text)
	switch {
	case bytes.EqualFold(name, []byte("nan")):
		return math.NaN(), true
	case !bytes.EqualFold(name, []byte("inf")) && !bytes.EqualFold(name, []byte("infinity")):
		return 0, false
	case negative:
		return math.Inf(-1), true
	}
	return math.Inf(1), true
}

// AppendJSON appends v as typed JSON spells it. The value must not be a failure.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.kind {
	case Bool:
		return strconv.AppendBool(dst, v.n != 0)
	case Int, Decimal:
		return v.appendExact(dst)
	case Double:
		return rawjson.AppendFloat(dst, v.double(), 64)
	case String:
		return rawjson.AppendQuoted(dst, v.text)
	case Date, Timestamp, Duration:
		return append(v.appendTime(append(dst, '"')), '"')
	case List, Object:
		return append(dst, v.text...)
	}
	return append(dst, "null"...)
}

// AppendText appends v as its JSON, but without quotes or escapes. That is how a key spells it. Null appends nothing.
func (v Value) AppendText(dst []byte) []byte {
	switch v.kind {
	case Null:
		return dst
	case String:
		return append(dst, v.text...)
	case Date, Timestamp, Duration:
		return v.appendTime(dst)
	}
	start := len(dst)
	dst = v.AppendJSON(dst)
	if dst[start] == '"' {
		return append(dst[:start], dst[start+1:len(dst)-1]...)
	}
	return dst
}
