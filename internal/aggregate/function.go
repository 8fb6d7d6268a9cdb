package aggregate

// This file defines the aggregate functions: what each keeps of a group, and how it derives its result from that.

import (
	"math/bits"

	"github.com/freshet-hub/freshet/internal/expr"
)

// function defines an aggregate function.
type function struct {
	name, usage string
	arguments   int
	// takes limits the values of the first argument.
	takes domain
	// prepare sets the call's type and result, and adds what it keeps to the plan.
	prepare func(c *compiler, k *call) error
}

// functionOf returns the aggregate function that a node calls, or nil.
func functionOf(n *expr.Node) *function {
	if n.Form != expr.Call {
		return nil
	}
	for _, f := range []function{
		{"count", "count() or count(value)", 1, anyValues, prepareCount},
		{"count_distinct", "count_distinct(value)", 1, singleValues, prepareCountDistinct},
		{"sum", "sum(number)", 1, addends, prepareSum},
		{"avg", "avg(number)", 1, addends, prepareAverage},
		{"min", "min(value), or least() to compare the values of one row", 1, singleValues, prepareExtreme},
		{"max", "max(value), or greatest() to compare the values of one row", 1, singleValues, prepareExtreme},
		{"quantile", "quantile(value, fraction), as in quantile(latency, 0.99)", 2, singleValues, prepareQuantile},
	} {
		if f.name == n.Name {
			return &f
		}
	}
	return nil
}

// noProgram is the argument of count().
const noProgram = -1

// call is a call of an aggregate function.
type call struct {
	source   source
	function *function
	// program is the index of the first argument in Plan.programs, and argument is its kind.
	program  int
	argument expr.Kind
	typ      expr.Type
	// result returns the call's value for one group of a state.
	result func(state *states, group uint32, sets []Set) (expr.Value, error)

	// set is the index of the call's counted set, if it has one.
	set int
	// countsDistinct says that the result is the number of different values in that set.
	countsDistinct bool
	// fraction is not nil if the result is the value at some rank of that set. Then part is the accumulator that counts
	// the set's values, unless the plan is retractable.
	fraction *fraction
	part     int
}

func prepareCount(c *compiler, k *call) error {
	part := c.addPart(k, countPart)
	k.typ = expr.Type{Kind: expr.Int}
	k.result = func(state *states, group uint32, _ []Set) (expr.Value, error) {
		return expr.IntValue(state.count(part, group)), nil
	}
	return nil
}

func prepareCountDistinct(c *compiler, k *call) error {
	c.addSet(k)
	k.countsDistinct = true
	k.typ = expr.Type{Kind: expr.Int}
	k.result = func(_ *states, _ uint32, sets []Set) (expr.Value, error) {
		return expr.IntValue(sets[k.set].Distinct()), nil
	}
	return nil
}

func prepareSum(c *compiler, k *call) error {
	k.typ = expr.Type{Kind: k.argument}
	if k.argument == expr.Int {
		k.typ.Kind = expr.Decimal
	}
	k.deriveFromSums(c, (*sums).total)
	return nil
}

func prepareAverage(c *compiler, k *call) error {
	k.typ = expr.Type{Kind: expr.Double}
	if k.argument == expr.Duration {
		k.typ.Kind = expr.Duration
	}
	k.deriveFromSums(c, (*sums).mean)
	return nil
}

func (k *call) deriveFromSums(c *compiler, derive func(*sums, uint32, expr.Kind) expr.Value) {
	part := c.addPart(k, sumPart)
	k.result = func(state *states, group uint32, _ []Set) (expr.Value, error) {
		v := derive(state.accumulators[part].(*sums), group, k.typ.Kind)
		if v.Failed() {
			return v, k.source.errorf("%.60s: %s", k.source, v.Text())
		}
		return v, nil
	}
}

func prepareExtreme(c *compiler, k *call) error {
	class := minPart
	end := fraction{0, 1}
	if k.function.name == "max" {
		class = maxPart
		end = fraction{1, 1}
	}
	if c.retractable {
		k.pickByRank(c, end)
		return nil
	}
	part := c.addPart(k, class)
	k.result = func(state *states, group uint32, _ []Set) (expr.Value, error) {
		return k.valueOfKey(state.accumulators[part].(*extremes).best(group))
	}
	return nil
}

func prepareQuantile(c *compiler, k *call) error {
	s := k.source.at(k.source.Root.Args[1])
	asDecimal := &expr.Node{Form: expr.Call, Name: "decimal", Args: []*expr.Node{s.Root}, Start: s.Root.Start}
	asDecimal.End = s.Root.End
	var v expr.Value
	if program, err := expr.Compile(s.Part(asDecimal), expr.Options{}); err == nil {
		v, _ = program.Constant()
	}
	const maxPlaces = 18
	digits, places, ok := v.Unscaled()
	if !ok || places > maxPlaces || digits < 0 || uint64(digits) > powerOfTen(places) {
		return s.errorf("the fraction of quantile() must be a number from 0 to 1, such as 0.5 for the median")
	}
	k.pickByRank(c, fraction{uint64(digits), powerOfTen(places)})
	return nil
}

// pickByRank makes the result the value at a fraction of the call's counted set.
func (k *call) pickByRank(c *compiler, at fraction) {
	c.addSet(k)
	k.fraction = &at
	if !c.retractable {
		k.part = c.addPart(k, countPart)
	}
	k.result = func(_ *states, _ uint32, sets []Set) (expr.Value, error) {
		set := sets[k.set]
		length := set.Len()
		if length <= 0 {
			return expr.Value{}, nil
		}
		key, err := set.At(at.rank(length))
		if err != nil {
			return expr.Value{}, err
		}
		return k.valueOfKey(key)
	}
}

// valueOfKey returns the argument's value that has a sort key, or null if the key is empty.
func (k *call) valueOfKey(key []byte) (expr.Value, error) {
	if len(key) == 0 {
		return expr.Value{}, nil
	}
	v, _ := expr.CutSortKey(key, k.argument)
	if v.Failed() {
		return v, ErrDamaged
	}
	return v, nil
}

// fraction is a number from 0 to 1.
type fraction struct{ numerator, denominator uint64 }

// rank returns the index, among some sorted values, of the first that at least the fraction of them do not exceed. That
// is DuckDB's discrete quantile.
func (f fraction) rank(values int64) int64 {
	high, low := bits.Mul64(uint64(values), f.numerator)
	needed, remainder := bits.Div64(high, low, f.denominator)
	if remainder > 0 {
		needed++
	}
	return max(int64(needed), 1) - 1
}

func powerOfTen(exponent int) uint64 {
	power := uint64(1)
	for range exponent {
		power *= 10
	}
	return power
}
