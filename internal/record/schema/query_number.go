package schema

// This file makes a range on numbers find the infinite ones. JSON has no number for them, so they are stored as
// strings, and a range on numbers matches no string. The filter therefore has to name them. NaN is in no range.

import (
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/table"
)

const (
	infinity         query.Operand = `"Infinity"`
	negativeInfinity query.Operand = `"-Infinity"`
)

// mayBeInfinite reports whether a numeric field can hold an infinity. Of decimals, only a captured column with no
// declared precision can.
func (t pathTarget) mayBeInfinite() bool {
	if t.column != nil && t.column.Type == table.Decimal {
		return t.column.Precision == 0
	}
	return t.values.Kind == Float || t.values.Kind == Double
}

// numberRange returns the filter for a range on a numeric field.
func (c *queryChecker) numberRange(t pathTarget, f query.Compare) query.Filter {
	// The range is open towards the infinity called inside.
	inside, outside := negativeInfinity, infinity
	if f.Op == query.GT || f.Op == query.GTE {
		inside, outside = outside, inside
	}
	equals := func(operand query.Operand) query.Filter {
		return query.Compare{Op: query.EQ, Path: f.Path, Operand: operand}
	}
	var parts query.Or
	switch {
	case f.Operand.Kind() == query.Number && t.mayBeInfinite():
		return query.Or{f, equals(inside)}
	case f.Operand.Kind() != query.String:
		return f
	case f.Operand == outside:
		numbers := query.Or{
			query.Compare{Op: query.GTE, Path: f.Path, Operand: "0"},
			query.Compare{Op: query.LT, Path: f.Path, Operand: "0"},
		}
		// In a column of doubles, unlike in JSON, the infinities are numbers. The filter must suit both.
		parts = query.Or{query.And{numbers, query.Not{Filter: equals(outside)}}, equals(inside)}
	case f.Operand != inside:
		c.fail(t, "can be compared with NaN only for equality")
	}
	if f.Op == query.GTE || f.Op == query.LTE {
		parts = append(parts, equals(f.Operand))
	}
	if len(parts) == 0 {
		return query.And{equals(inside), query.Not{Filter: equals(inside)}} // Nothing lies beyond an infinity.
	}
	return parts
}
