package expr

// This file has the operators on conditions, and the functions that choose among their arguments.

func choiceFunctions() []*function {
	return []*function{
		{
			usage: "if(condition, then, else)", params: []kinds{anything, anything, anything},
			strictness: takesFailures, kernel: choose, prepare: prepareIf, next: nextOfIf, batch: batchIf,
		},
		{
			usage: "coalesce(value, …)", params: []kinds{anything}, variadic: true,
			strictness: takesFailures, kernel: coalesce, prepare: unifyAll, next: nextOfCoalesce, batch: batchCoalesce,
		},
		{
			usage: "nullif(value, other)", params: []kinds{anything, anything},
			strictness: takesNulls, kernel: nullIf, prepare: prepareNullIf,
		},
		{
			usage: "least(value, …)", params: []kinds{scalars}, variadic: true,
			strictness: takesNulls, kernel: extreme(less), prepare: unifyAll,
		},
		{
			usage: "greatest(value, …)", params: []kinds{scalars}, variadic: true,
			strictness: takesNulls, kernel: extreme(greater), prepare: unifyAll,
		},
		{usage: "try(value)", params: []kinds{anything}, strictness: takesFailures, kernel: try, prepare: unifyAll},
	}
}

// logic says how "and", "or" and "not" read an operand. It returns a Bool, null or a failure.
type logic func(operand Value) Value

// twoValued is the logic of a filter, in which whatever is not true is false. So "not is_test" passes a null.
func twoValued(v Value) Value {
	if v.Failed() {
		return v
	}
	return BoolValue(v.IsTrue())
}

// threeValued is the logic of SQL, in which null means unknown. It applies wherever the result is used as a value.
func threeValued(v Value) Value {
	switch v.kind {
	case Bool, failure:
		return v
	case Null:
		return Value{}
	}
	return fail("an operand is %s, and not a boolean; convert it with bool()", v.kind)
}

// operators returns the definitions of "and", "or" and "not".
func (read logic) operators() map[string]*function {
	return map[string]*function{"and": read.junction(false), "or": read.junction(true), "not": read.negation()}
}

// junction defines "and", which one false part decides, or "or", which one true part decides. A part that fails or is
// unknown matters only if no other part decides.
func (read logic) junction(decisive bool) *function {
	decides := func(v Value) bool { return v.kind == Bool && v.IsTrue() == decisive }
	return &function{
		params:     []kinds{anything},
		variadic:   true,
		result:     Bool,
		strictness: takesFailures,
		prepare:    prepareConditions,
		batch:      read.batchJunction(decisive),
		decides:    removeDecided(decisive),
		kernel: func(_ *scratch, args []Value) Value {
			result := BoolValue(!decisive)
			for _, arg := range args {
				part := read(arg)
				if decides(part) {
					return part
				}
				if part.kind != Bool && !result.Failed() {
					result = part
				}
			}
			return result
		},
		next: func(args []Value, i int) int {
			if decides(read(args[i])) {
				return len(args)
			}
			return i + 1
		},
	}
}

func (read logic) negation() *function {
	return &function{
		params:     []kinds{anything},
		result:     Bool,
		strictness: takesFailures,
		prepare:    prepareConditions,
		batch:      read.batchNot,
		kernel: func(_ *scratch, args []Value) Value {
			operand := read(args[0])
			if operand.kind != Bool {
				return operand
			}
			return BoolValue(!operand.IsTrue())
		},
	}
}

func prepareConditions(c *compiler, s *step) error {
	for _, arg := range s.args {
		if err := c.requireCondition(arg); err != nil {
			return err
		}
	}
	return nil
}

func unifyAll(c *compiler, s *step) error { return c.unify(s, s.args) }

func prepareIf(c *compiler, s *step) error {
	if err := c.requireCondition(s.args[0]); err != nil {
		return err
	}
	return c.unify(s, s.args[1:])
}

// branchOf returns the index of the argument that is the result of an if.
func branchOf(condition Value) int {
	switch {
	case condition.Failed():
		return 0
	case condition.IsTrue():
		return 1
	}
	return 2
}

func choose(_ *scratch, args []Value) Value { return args[branchOf(args[0])] }

func nextOfIf(args []Value, i int) int {
	if branch := branchOf(args[0]); branch > i {
		return branch
	}
	return len(args)
}

func coalesce(_ *scratch, args []Value) Value {
	for _, arg := range args {
		if !arg.IsNull() {
			return arg
		}
	}
	return Value{}
}

func nextOfCoalesce(args []Value, i int) int {
	if args[i].IsNull() {
		return i + 1
	}
	return len(args)
}

func prepareNullIf(c *compiler, s *step) error {
	s.typ = s.args[0].typ
	return prepareComparisons(c, s)
}

func nullIf(_ *scratch, args []Value) Value {
	switch same := equal.test(args[0], args[1]); {
	case same.Failed():
		return same
	case same.IsTrue():
		return Value{}
	}
	return args[0]
}

// extreme returns the kernel that picks the value which is in a relation to all others. It skips nulls.
func extreme(r relation) kernel {
	return func(_ *scratch, args []Value) Value {
		var best Value
		for _, arg := range args {
			a, b := alike(arg, best)
			switch {
			case a.Failed():
				return a
			case a.IsNull():
			case b.IsNull():
				best = a
			case familyOf(a.kind) != familyOf(b.kind):
				return fail("%s cannot be compared with %s", a.kind, b.kind)
			case r.holds(Order(a, b)):
				best = a
			default:
				best = b
			}
		}
		return best
	}
}

func try(_ *scratch, args []Value) Value {
	if args[0].Failed() {
		return Value{}
	}
	return args[0]
}
