package expr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// otherNames has the functions that other languages know by another name.
var otherNames = map[string]string{
	"len": "length", "substring": "substr", "ifnull": "coalesce", "ceiling": "ceil", "lcase": "lower", "ucase": "upper",
	"tolower": "lower", "toupper": "upper", "float": "double", "str": "string", "iif": "if", "interval": "duration",
	"split": "string_split", "str_split": "string_split", "mean": "avg", "average": "avg",
	"median": "quantile", "percentile": "quantile", "quantile_disc": "quantile", "approx_quantile": "quantile",
	"distinct": "count_distinct", "approx_count_distinct": "count_distinct",
	"year": "date_trunc", "month": "date_trunc", "day": "date_trunc", "hour": "date_trunc", "date_part": "date_trunc",
}

// aggregateNames lists the functions of package aggregate.
var aggregateNames = []string{"count", "count_distinct", "sum", "avg", "min", "max", "quantile"}

// call returns the step that applies the entry of a table with some name.
func (c *compiler) call(table map[string]*function, n *Node, name string, args []*step) (*step, error) {
	f := table[name]
	s := &step{role: callStep, node: n, name: name, function: f, args: args}
	if f == nil {
		return nil, c.unknownFunction(s)
	}
	s.typ = Type{Kind: f.result}
	s.kernel = f.kernel
	if err := c.checkArguments(s); err != nil {
		return nil, err
	}
	s.written = s.args
	if f.prepare != nil {
		if err := f.prepare(c, s); err != nil {
			return nil, err
		}
	}
	return c.fold(s)
}

func (c *compiler) unknownFunction(s *step) error {
	if slices.Contains(aggregateNames, s.name) {
		return c.errorf(s, "%s() works on a group of rows, and cannot be used here; "+
			"having tests groups, and least() and greatest() compare the values of one row", s.name)
	}
	if near := cmp.Or(otherNames[s.name], Nearest(s.name, append(FunctionNames(), aggregateNames...))); near != "" {
		return c.errorf(s, "there is no function %.40q; did you mean %s()?", s.name, near)
	}
	return c.errorf(s, "there is no function %.40q; docs/expressions.md lists them", s.name)
}

// FunctionNames lists the functions in order of name.
func FunctionNames() []string { return slices.Sorted(maps.Keys(functions())) }

// checkArguments checks the number of a call's arguments, and the kinds that are known.
func (c *compiler) checkArguments(s *step) error {
	f := s.function
	least := len(f.params) - f.optional
	if len(s.args) < least || len(s.args) > len(f.params) && !f.variadic {
		return c.errorf(s, "%s() has %s here; write %s", s.name, countArguments(len(s.args)), f.usage)
	}
	for i, arg := range s.args {
		want := f.param(i)
		kind := arg.typ.Kind
		if kind == Any || kind == Null || want.has(kind) {
			continue
		}
		if arg.role != constantStep || !arg.value.becomeTime(want) {
			return c.errorf(arg, "%s is %s, but %s takes %s%s", c.source(arg), kind, s.title(), want, s.advice(want))
		}
		arg.typ.Kind = arg.value.kind
	}
	return nil
}

func countArguments(n int) string {
	if n == 1 {
		return "1 argument"
	}
	return fmt.Sprintf("%d arguments", n)
}

// title names a step's function or operator for a message.
func (s *step) title() string {
	switch {
	case s.name == "negate":
		return `"-"`
	case s.node.Form == Call:
		return s.name + "()"
	}
	return `"` + s.name + `"`
}

// advice returns the end of a message for an argument that is not of the wanted kinds.
func (s *step) advice(want kinds) string {
	switch {
	case s.name == "+":
		return "; join strings with concat(), or convert with decimal() or timestamp()"
	case want == integers:
		return "; convert it with int()"
	case want == numbers:
		return "; convert it with decimal() or double()"
	case want.has(String) && !want.has(Int):
		return "; convert it with string()"
	case want == instants:
		return "; convert it with timestamp()"
	}
	return ""
}

// replaceConstant gives a constant another value, unless that is a failure.
func (c *compiler) replaceConstant(s *step, v Value) error {
	if v.Failed() {
		return errorIn(c.text, s.node, v)
	}
	*s = *constant(s.node, v)
	return nil
}

// fold replaces a call whose arguments are all constants with its result.
func (c *compiler) fold(s *step) (*step, error) {
	if s.role != callStep || s.name == "lookup" {
		return s, nil
	}
	args := make([]Value, len(s.args))
	for i, arg := range s.args {
		if arg.role != constantStep {
			return s, nil
		}
		args[i] = arg.value
	}
	typ := s.typ
	if err := c.replaceConstant(s, s.apply(&c.scratch, args)); err != nil {
		return nil, err
	}
	if s.value.IsNull() {
		s.typ = typ // A null that came from int(null) is still an integer to a derived schema.
	}
	return s, nil
}

// setting returns an argument that must be the same string for every record, such as a pattern or a time zone.
func (c *compiler) setting(s *step, i int, what string) (string, error) {
	arg := s.args[i]
	if arg.role != constantStep || arg.value.kind != String {
		return "", c.errorf(arg, "%s of %s must be a quoted string; write %s", what, s.title(), s.function.usage)
	}
	return string(arg.value.text), nil
}

// unify gives a call the common type of the arguments that can be its result, and converts those that are narrower.
func (c *compiler) unify(s *step, choices []*step) error {
	if err := c.adaptToTime(choices); err != nil {
		return err
	}
	s.typ = Type{}
	for _, choice := range choices {
		kind, ok := common(s.typ.Kind, choice.typ.Kind)
		switch {
		case !ok:
			return c.errorf(choice, "%s is %s, but an earlier argument of %s is %s; convert one, as with string()",
				c.source(choice), choice.typ.Kind, s.title(), s.typ.Kind)
		case s.typ.Kind == Null:
			s.typ = choice.typ
		case choice.typ.Kind != Null && (kind != s.typ.Kind || choice.typ.Origin != s.typ.Origin):
			s.typ = Type{Kind: kind, Element: Any}
		case choice.typ.Kind == List && choice.typ.Element != s.typ.Element:
			s.typ.Element = Any
		}
	}
	for i, choice := range choices {
		if name := converters[s.typ.Kind]; name != "" && choice.typ.Kind != s.typ.Kind && choice.typ.Kind != Null {
			var err error
			conversion := &Node{Form: Call, Start: choice.node.Start, End: choice.node.End}
			choices[i], err = c.call(c.functions, conversion, name, []*step{choice})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// adaptToTime reads the constants among some choices as times, if another choice is one.
func (c *compiler) adaptToTime(choices []*step) error {
	first := slices.IndexFunc(choices, func(choice *step) bool { return times.has(choice.typ.Kind) })
	if first < 0 {
		return nil
	}
	other := choices[first].typ
	for _, choice := range choices {
		if err := c.adapt(choice, other); err != nil {
			return err
		}
	}
	return nil
}

// adapt reads a constant as a value of the type that it is compared with, if it is written in another way.
func (c *compiler) adapt(s *step, other Type) error {
	if s.role != constantStep || s.value.IsNull() || times.has(s.value.kind) {
		return nil
	}
	if other.Respell != nil && !numbers.has(other.Kind) && s.node.Form == Literal {
		json, err := other.Respell(s.node.JSON)
		if err != nil {
			return c.errorf(s, "%w", err)
		}
		return c.replaceConstant(s, FromJSON([]byte(json), other.Kind))
	}
	if s.value.kind != String {
		return nil
	}
	if f, ok := parseNonFinite(s.value.text); ok && numbers.has(other.Kind) {
		return c.replaceConstant(s, DoubleValue(f))
	}
	if times.has(other.Kind) {
		return c.replaceConstant(s, asTime(s.value, other.Kind))
	}
	return nil
}

// checkComparable adapts two operands to each other, and refuses them if they can never be equal.
func (c *compiler) checkComparable(a, b *step) error {
	if err := c.adapt(b, a.typ); err != nil {
		return err
	}
	if err := c.adapt(a, b.typ); err != nil {
		return err
	}
	kind, ok := common(a.typ.Kind, b.typ.Kind)
	switch {
	case !ok:
		return c.errorf(b, "%s is %s, and cannot be compared with %s, which is %s; "+
			"convert one, as with string(), decimal() or timestamp()", c.source(b), b.typ.Kind, c.source(a), a.typ.Kind)
	case familyOf(kind) == List && a.typ.Kind == b.typ.Kind:
		return c.errorf(a, "%s is %s, which cannot be compared; name a single value", c.source(a), kind)
	}
	return nil
}
