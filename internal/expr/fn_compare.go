package expr

// This file has the comparisons. They follow the rules of filters: the result is never null, null equals null, and
// values of different kinds are neither equal nor ordered.

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// relation is a set of the outcomes of Order.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
)

func (r relation) holds(order int) bool { return r>>(order+1)&1 != 0 }

// test returns the Bool that says whether a is in the relation to b, or a failure.
func (r relation) test(a, b Value) Value {
	if a.kind != b.kind || a.kind >= List {
		a, b = alike(a, b)
	}
	switch {
	case a.Failed():
		return a
	case familyOf(a.kind) != familyOf(b.kind), r != equal && (a.isNaN() || b.isNaN()):
		return BoolValue(false)
	}
	return BoolValue(r.holds(Order(a, b)))
}

// alike prepares two values for a comparison. The first result is a failure if the answer would mislead. That is so
// for a time and a value that is no time, which is mostly a time in a spelling that has to be converted.
func alike(a, b Value) (Value, Value) {
	switch {
	case a.Failed() || b.Failed():
	case a.IsNull() || b.IsNull():
	case familyOf(a.kind) == List && familyOf(b.kind) == List:
		a = fail("lists and objects cannot be compared; name a single value")
	case times.has(a.kind) && b.kind == String:
		b = asTime(b, a.kind)
	case times.has(b.kind) && a.kind == String:
		a = asTime(a, b.kind)
	case (times.has(a.kind) || times.has(b.kind)) && familyOf(a.kind) != familyOf(b.kind):
		a = fail("%s cannot be compared with %s; convert one, as with timestamp()", a.kind, b.kind)
	}
	if b.Failed() && !a.Failed() {
		return b, a
	}
	return a, b
}

func predicate(k kernel, prepare func(*compiler, *step) error) *function {
	return &function{
		params:     []kinds{anything},
		variadic:   true,
		result:     Bool,
		strictness: takesNulls,
		kernel:     k,
		prepare:    prepare,
	}
}

func comparison(r relation) *function {
	kernel := func(_ *scratch, args []Value) Value {
		if args[0].kind == Int && args[1].kind == Int {
			// Two integers are the usual case, which is compared without copying a Value.
			return BoolValue(r.holds(cmp.Compare(args[0].n, args[1].n)))
		}
		return r.test(args[0], args[1])
	}
	f := predicate(kernel, prepareComparisons)
	f.batch = r.batch
	return f
}

// prepareComparisons checks the first argument against each of the others.
func prepareComparisons(c *compiler, s *step) error {
	for _, arg := range s.args[1:] {
		if err := c.checkComparable(s.args[0], arg); err != nil {
			return err
		}
	}
	return nil
}

// isAmong is "in". Like a series of "or", it is true if any element is equal, even if another cannot be compared.
func isAmong(_ *scratch, args []Value) Value {
	result := BoolValue(false)
	for _, element := range args[1:] {
		found := equal.test(args[0], element)
		if found.IsTrue() {
			return found
		}
		if !result.Failed() {
			result = found
		}
	}
	return result
}

// prepareIn moves a list of plain constants into the kernel, which then needs only a binary search.
func prepareIn(c *compiler, s *step) error {
	if err := prepareComparisons(c, s); err != nil {
		return err
	}
	list := make([]Value, len(s.args))
	for i, arg := range s.args[1:] {
		if arg.role != constantStep || times.has(arg.value.kind) {
			return nil
		}
		list[i+1] = arg.value
	}
	sorted := slices.SortedFunc(slices.Values(list[1:]), Order)
	s.args = s.args[:1]
	s.useBatch(batchIn(sorted))
	s.kernel = func(_ *scratch, args []Value) Value {
		if times.has(args[0].kind) {
			return isAmong(nil, append(args[:1:1], list[1:]...))
		}
		_, found := slices.BinarySearchFunc(sorted, args[0], Order)
		return BoolValue(found)
	}
	return nil
}

func preparePrefix(c *compiler, s *step) error {
	s.useBatch(batchPrefix)
	if kind := s.args[1].typ.Kind; kind != String && kind != Any {
		return c.errorf(s.args[1], "prefix takes a string, and %s is %s", c.source(s.args[1]), kind)
	}
	if kind := s.args[0].typ.Kind; kind != Any && kind != Null && !(texts | times).has(kind) {
		return c.errorf(s, "%s is %s, and so has no prefix; convert it with string()", c.source(s.args[0]), kind)
	}
	return nil
}

// hasPrefix tests a time by its stored spelling, so that placed_at prefix "2025-06" selects a month.
func hasPrefix(s *scratch, args []Value) Value {
	if times.has(args[0].kind) {
		args[0] = toString(s, args)
	}
	if args[0].Failed() {
		return args[0]
	}
	return BoolValue(args[0].kind == String && args[1].kind == String && bytes.HasPrefix(args[0].text, args[1].text))
}

func prepareContains(c *compiler, s *step) error {
	list := s.args[0]
	element := &step{role: inputStep, node: list.node, typ: Type{Kind: Any}}
	switch list.typ.Kind {
	case List:
		element.typ = Type{Kind: list.typ.Element, Respell: list.typ.Respell}
	case Any, Null:
	default:
		return c.errorf(s, "%s is %s, and contains looks for an element of a list; to search a string, "+
			"use regexp_matches()", c.source(list), list.typ.Kind)
	}
	s.kernel = func(_ *scratch, args []Value) Value {
		result := BoolValue(false)
		if args[0].kind != List {
			return result
		}
		for json := range rawjson.Elements(args[0].text) {
			found := equal.test(FromJSON(json, element.typ.Kind), args[1])
			if found.IsTrue() {
				return found
			}
			if !result.Failed() {
				result = found
			}
		}
		return result
	}
	return c.checkComparable(element, s.args[1])
}

func exists(_ *scratch, args []Value) Value { return BoolValue(!args[0].missing) }
