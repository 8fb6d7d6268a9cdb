package expr

// This file has the conversions, except for those to times.

import (
	"bytes"
	"math"
	"strconv"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

func conversionFunctions() []*function {
	numeric := []kinds{booleans | numbers | texts}
	return []*function{
		{usage: "int(value)", params: numeric, result: Int, kernel: toInt},
		{usage: "decimal(value)", params: numeric, result: Decimal, kernel: toDecimal, batch: batchToDecimal},
		{
			usage:   "numeric(value)",
			params:  numeric,
			result:  Decimal,
			prepare: prepareNumeric,
			kernel:  toNumeric,
			batch:   batchToDecimal,
		},
		{usage: "double(value)", params: numeric, result: Double, kernel: toDouble, batch: batchToDouble},
		{usage: "bool(value)", params: numeric, result: Bool, kernel: toBool},
		{usage: "string(value)", params: []kinds{anything}, result: String, kernel: toString},
	}
}

// parseNumber reads text as an exact number. Unlike JSON, it may have spaces around it, a plus sign, leading zeros,
// and no digit on one side of its point.
func parseNumber(text []byte) Value {
	text = bytes.TrimSpace(text)
	if rawjson.KindOf(text) == rawjson.Number && rawjson.Valid(text) {
		return parseExact(text)
	}
	negative, rest := cutSign(text)
	mantissa := rest[:len(rest)-len(bytes.TrimLeft(rest, "0123456789."))]
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	var json []byte
	if negative {
		json = append(json, '-')
	}
	significant := bytes.TrimLeft(whole, "0")
	if len(significant) == 0 {
		json = append(json, '0')
	}
	json = append(json, significant...)
	if len(fraction) > 0 {
		json = append(append(json, '.'), fraction...)
	}
	exponent := rest[len(mantissa):]
	json = append(json, exponent...)
	if len(whole)+len(fraction) == 0 || !rawjson.Valid(json) {
		return fail("the text is not a number")
	}
	return parseExact(json)
}

func toDecimal(_ *scratch, args []Value) Value {
	v := args[0]
	switch v.kind {
	case String:
		v = parseNumber(v.text)
	case Double:
		if f := v.double(); math.IsInf(f, 0) || math.IsNaN(f) {
			return fail("an infinity or NaN is not an exact number")
		}
		v = parseExact(strconv.AppendFloat(nil, v.double(), 'g', -1, 64))
	}
	if !v.Failed() {
		v.kind = Decimal
	}
	return v
}

// prepareNumeric refuses an argument that is known to be text, since a field of a schema's own holds no decimal NaN.
func prepareNumeric(c *compiler, s *step) error {
	if s.args[0].typ.Kind == String {
		return c.errorf(s, "numeric() is for values with no schema; convert a string with decimal()")
	}
	return nil
}

// toNumeric reads a value as FromJSON reads a decimal field, which in a captured table may be NaN or an infinity.
func toNumeric(s *scratch, args []Value) Value {
	if args[0].kind == String {
		if f, ok := parseNonFinite(args[0].text); ok {
			return DoubleValue(f)
		}
	}
	return toDecimal(s, args)
}

// toInt rounds as DuckDB does: a tie goes away from zero, except that a double goes to the even neighbour.
func toInt(_ *scratch, args []Value) Value {
	const tooLarge = "the number does not fit an integer of 64 bits"
	v := args[0]
	if v.kind == Double {
		f := math.RoundToEven(v.double())
		if math.IsNaN(f) || f < -(1<<63) || f >= 1<<63 {
			return fail(tooLarge)
		}
		return IntValue(int64(f))
	}
	if v.kind == String {
		v = parseNumber(v.text)
	}
	if v.kind == Decimal {
		v = roundExact(v, 0, halfAwayFromZero)
	}
	switch {
	case v.Failed():
		return v
	case !v.isNarrow():
		return fail(tooLarge)
	}
	return IntValue(v.n)
}

func toDouble(_ *scratch, args []Value) Value {
	v := args[0]
	if v.kind == String {
		if f, ok := parseNonFinite(bytes.TrimSpace(v.text)); ok {
			return DoubleValue(f)
		}
		v = parseNumber(v.text)
	}
	switch {
	case v.Failed():
		return v
	case v.isOutsized():
		return parseDouble(v.text)
	}
	return DoubleValue(v.Float())
}

func toBool(_ *scratch, args []Value) Value {
	v := args[0]
	switch v.kind {
	case Bool:
		return v
	case String:
		for i, word := range [...]string{"true", "false", "t", "f", "yes", "no", "y", "n", "1", "0"} {
			if bytes.EqualFold(v.text, []byte(word)) {
				return BoolValue(i%2 == 0)
			}
		}
		return fail("the text is not true, t, yes, y or 1, nor false, f, no, n or 0")
	}
	return BoolValue(compareNumbers(v, IntValue(0)) != 0)
}

func toString(s *scratch, args []Value) Value {
	if args[0].kind == String {
		return args[0]
	}
	return concat(s, args[:1])
}

// appendAsString appends the string that a value converts to. That is its JSON, except that DuckDB's spelling is used
// for a double.
func (v Value) appendAsString(dst []byte) []byte {
	if v.kind != Double {
		return v.AppendText(dst)
	}
	f := v.double()
	switch magnitude := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "nan"...)
	case math.IsInf(f, 1):
		return append(dst, "inf"...)
	case math.IsInf(f, -1):
		return append(dst, "-inf"...)
	case magnitude != 0 && (magnitude < 1e-4 || magnitude >= 1e16):
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.AppendFloat(dst, f, 'f', 1, 64)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, 64)
}
