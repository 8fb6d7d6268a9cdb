package expr

// This file has the arithmetic operators and the functions on numbers.

import (
	"math"
	"math/big"
)

// The operators on exact numbers. They never change.
var (
	addition       = &exactOperator{symbol: '+', narrow: add64, wide: (*big.Int).Add}
	subtraction    = &exactOperator{symbol: '-', narrow: subtract64, wide: (*big.Int).Sub}
	multiplication = &exactOperator{symbol: '*', narrow: multiply64, wide: (*big.Int).Mul, addsScales: true}
	remainder      = &exactOperator{symbol: '%', narrow: remainder64, wide: (*big.Int).Rem}
)

func numberFunctions() []*function {
	one := []kinds{numbers}
	return []*function{
		{usage: "abs(number)", params: one, kernel: abs, prepare: typeOfFirst},
		{usage: "floor(number)", params: one, kernel: toWhole(downward, math.Floor), prepare: typeOfFirst},
		{usage: "ceil(number)", params: one, kernel: toWhole(upward, math.Ceil), prepare: typeOfFirst},
		{
			usage: "round(number[, places])", params: []kinds{numbers, integers}, optional: 1,
			kernel: round, prepare: typeOfFirst,
		},
	}
}

func typeOfFirst(_ *compiler, s *step) error {
	s.typ = Type{Kind: s.args[0].typ.Kind}
	return nil
}

func additive(op *exactOperator, k kernel) *function {
	f := multiplicative(op, k)
	f.params = []kinds{numbers | times, numbers | times}
	return f
}

func multiplicative(op *exactOperator, k kernel) *function {
	return &function{params: []kinds{numbers, numbers}, kernel: k, prepare: prepareArithmetic, batch: op.batch}
}

func prepareArithmetic(c *compiler, s *step) error {
	a := s.args[0].typ.Kind
	b := s.args[1].typ.Kind
	switch {
	case a == Any || b == Any:
		s.typ.Kind = Any
	case a == Null || b == Null, numbers.has(a) && numbers.has(b):
		s.typ.Kind = max(a, b)
	default:
		s.typ.Kind = timeResult(a, b, s.name == "-")
		if s.typ.Kind == failure {
			return errorIn(c.text, s.node, badTimeOperands(a, b))
		}
	}
	return nil
}

func add(_ *scratch, args []Value) Value {
	switch a, b := args[0], args[1]; {
	case exacts.has(a.kind) && exacts.has(b.kind):
		return addition.apply(a, b)
	case numbers.has(a.kind) && numbers.has(b.kind):
		return DoubleValue(a.Float() + b.Float())
	default:
		return shiftTime(a, b, false)
	}
}

func subtract(_ *scratch, args []Value) Value {
	switch a, b := args[0], args[1]; {
	case exacts.has(a.kind) && exacts.has(b.kind):
		return subtraction.apply(a, b)
	case numbers.has(a.kind) && numbers.has(b.kind):
		return DoubleValue(a.Float() - b.Float())
	default:
		return shiftTime(a, b, true)
	}
}

func multiply(_ *scratch, args []Value) Value {
	if args[0].kind == Double || args[1].kind == Double {
		return DoubleValue(args[0].Float() * args[1].Float())
	}
	return multiplication.apply(args[0], args[1])
}

func divide(_ *scratch, args []Value) Value { return DoubleValue(args[0].Float() / args[1].Float()) }

func modulo(_ *scratch, args []Value) Value {
	switch a, b := args[0], args[1]; {
	case a.kind == Double || b.kind == Double:
		return DoubleValue(math.Mod(a.Float(), b.Float()))
	case !b.isOutsized() && b.sign() == 0:
		return Value{}
	default:
		return remainder.apply(a, b)
	}
}

func negate(_ *scratch, args []Value) Value {
	switch v := args[0]; v.kind {
	case Double:
		return DoubleValue(-v.double())
	case Duration:
		return timeValue(Duration, -v.n, -int64(v.nanos))
	default:
		return subtraction.apply(IntValue(0), v)
	}
}

func abs(s *scratch, args []Value) Value {
	switch v := args[0]; {
	case v.kind == Double:
		return DoubleValue(math.Abs(v.double()))
	case v.isOutsized() || v.sign() < 0:
		return negate(s, args)
	default:
		return v
	}
}

func toWhole(exact rounding, double func(float64) float64) kernel {
	return func(_ *scratch, args []Value) Value {
		if args[0].kind == Double {
			return DoubleValue(double(args[0].double()))
		}
		return roundExact(args[0], 0, exact)
	}
}

func round(_ *scratch, args []Value) Value {
	var places int64
	if len(args) > 1 {
		places = args[1].n
	}
	if args[0].kind != Double {
		return roundExact(args[0], places, halfAwayFromZero)
	}
	f := args[0].double()
	if math.IsInf(f, 0) || math.IsNaN(f) {
		return args[0]
	}
	unit := math.Pow10(int(min(math.Abs(float64(places)), 400)))
	rounded := math.Round(f*unit) / unit
	overflowed := f
	if places < 0 {
		rounded = math.Round(f/unit) * unit
		overflowed = 0
	}
	if math.IsInf(rounded, 0) || math.IsNaN(rounded) {
		return DoubleValue(overflowed)
	}
	return DoubleValue(rounded)
}
