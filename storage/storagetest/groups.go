package storagetest

// This file extends the random queries and their model to aggregates.

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/query"
)

// addends are the numbers that the random sums include. Their sums are exact in any spelling but one with an exponent.
const addends = "0, 1, -1, 9, 10, 0.1, -2.5, 1000000, 9007199254740993, 18446744073709551615"

// operand is an expression on a row, and the model's function for it.
type operand struct {
	text  string
	value func(document any) any
}

// guarded returns a random field, or null where a condition on it does not hold. The condition has $ for the field.
func (g generator) guarded(condition string, keeps func(value any) bool) operand {
	name := g.one(commonNames)
	return operand{
		text: strings.ReplaceAll("if("+condition+", $, null)", "$", name),
		value: func(document any) any {
			if value, _ := lookup(document, []string{name}); keeps(value) {
				return value
			}
			return nil
		},
	}
}

// single returns a field of any type, with null in place of lists and objects.
func (g generator) single() operand {
	return g.guarded(`$ >= "" or $ <= 0 or $ > 0 or $ in (true, false)`, func(v any) bool { return typeRank(v) < 4 })
}

func (g generator) addend() operand {
	list := decode([]byte("[" + addends + "]"))
	return g.guarded("$ in ("+addends+")", func(v any) bool { return holds("IN", v, list) })
}

// modelCall is a call of an aggregate function. Its result gets the group's values that are not null, sorted.
type modelCall struct {
	format   string
	argument operand
	result   func(values []any) any
}

func (g generator) calls() []modelCall {
	number := func(n int) any { return big.NewRat(int64(n), 1) }
	at := func(index func(n int) int) func([]any) any {
		return func(values []any) any {
			if len(values) == 0 {
				return nil
			}
			return values[index(len(values))]
		}
	}
	name := g.one(commonNames)
	anything := operand{name, func(document any) any {
		value, _ := lookup(document, []string{name})
		return value
	}}
	calls := []modelCall{
		{"count(%s)", anything, func(values []any) any { return number(len(values)) }},
		{"count_distinct(%s)", g.single(), func(values []any) any {
			return number(len(slices.CompactFunc(values, func(a, b any) bool { return compareValues(a, b) == 0 })))
		}},
		{"min(%s)", g.single(), at(func(int) int { return 0 })},
		{"max(%s)", g.single(), at(func(n int) int { return n - 1 })},
		{"quantile(%s, 0.5)", g.single(), at(func(n int) int { return (n - 1) / 2 })},
		{"coalesce(sum(%s), 0)", g.addend(), func(values []any) any {
			sum := new(big.Rat)
			for _, value := range values {
				sum.Add(sum, value.(*big.Rat))
			}
			return sum
		}},
	}
	return slices.DeleteFunc(calls, func(modelCall) bool { return g.IntN(2) == 0 })
}

// modelGroups returns the rows of an aggregate: the groups' values, their number of rows, and the calls' results.
func modelGroups(rows []modelRow, by []operand, calls []modelCall) (groups [][]any) {
	valuesOf := func(row modelRow) (values []any) {
		for _, term := range by {
			values = append(values, term.value(row.document))
		}
		return values
	}
	compare := func(a, b modelRow) int { return slices.CompareFunc(valuesOf(a), valuesOf(b), compareValues) }
	finish := func(group []any, members []modelRow) {
		group = append(group, big.NewRat(int64(len(members)), 1))
		for _, call := range calls {
			var values []any
			for _, row := range members {
				if value := call.argument.value(row.document); value != nil {
					values = append(values, value)
				}
			}
			slices.SortFunc(values, compareValues)
			group = append(group, call.result(values))
		}
		groups = append(groups, group)
	}
	if len(by) == 0 {
		finish(nil, rows)
		return groups
	}
	slices.SortFunc(rows, compare)
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && compare(rows[0], rows[n]) == 0 {
			n++
		}
		finish(valuesOf(rows[0]), rows[:n])
		rows = rows[n:]
	}
	return groups
}

// groupCheck returns a function that runs one random aggregate, and compares the answer with the model's. It returns
// the values as JSON, whose spelling must not depend on how the rows were read.
func (g generator) groupCheck(s *store, rows []modelRow) func() []string {
	text, rows := g.selection(rows)
	q := s.parse(text + "}")
	by := make([]operand, g.IntN(3))
	for i := range by {
		by[i] = g.single()
		q.GroupBy = append(q.GroupBy, query.Named{Name: fmt.Sprint("g", i), Expr: by[i].text})
	}
	q.Select = query.NamedList{{Name: "n", Expr: "count()"}}
	calls := g.calls()
	for i, call := range calls {
		text := fmt.Sprintf(call.format, call.argument.text)
		q.Select = append(q.Select, query.Named{Name: fmt.Sprint("s", i), Expr: text})
	}
	want := modelGroups(rows, by, calls)
	if g.IntN(4) == 0 {
		q.Having = "n > 1"
		want = slices.DeleteFunc(want, func(group []any) bool { return holds("LTE", group[len(by)], big.NewRat(1, 1)) })
	}
	return func() (spellings []string) {
		var got [][]any
		s.tested().Aggregate(s.t, q, now, func(values []expr.Value) {
			var group []any
			for _, value := range values {
				json := value.AppendJSON(nil)
				spellings = append(spellings, string(json))
				group = append(group, decode(json))
			}
			got = append(got, group)
		})
		same := func(a, b []any) bool { return slices.CompareFunc(a, b, compareValues) == 0 }
		if !slices.EqualFunc(got, want, same) {
			s.t.Fatalf("%s}\ngrouped by %v for %v, with cache %t, gives %s\nwant %v",
				text, q.GroupBy, q.Select, s.cache != nil, spellings, want)
		}
		return spellings
	}
}
