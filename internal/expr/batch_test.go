package expr_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/expr/exprtest"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// grammar has the forms of a random expression of each type: a Number, a String, a Time and a Condition. The forms with
// no part come first.
var grammar = map[string][]string{
	"N": {
		"m", "n", "i", "d", "e", "e", "x", "2", "-0.50", "1e3", "null",
		"(N + N)", "(N - N)", "N * N", "(N % N)", "N / N", "- N", "round(N, m)", "abs(N)", "length(S)", "int(S)",
		"if(C, N, N)", "coalesce(N, N)", "least(N, N)", "nullif(N, N)", "try(N)", "double(N)", "decimal(N)",
	},
	"S": {
		"s", "u", "numeral", `"a"`, "''",
		"lower(S)", "concat(S, N, T)", "substr(S, m, n)", "replace(S, S, S)", "string(N)", "if(C, S, S)",
		`regexp_replace(S, '\d', S, 'g')`,
	},
	"T": {
		"t", "day", `date("2010-03-28")`, `timestamp("2005-01-01T12:00:00Z")`,
		`(T + duration("1.5h"))`, "date(T)", "date_trunc('day', T, 'Europe/Berlin')", "greatest(T, T)",
		"date_trunc('week', T)", "date_trunc('century', T)", "timestamp(T)", "(T - (T - t))", "coalesce(T, T)",
	},
	"C": {
		"b", "true",
		"N = N", "N < N", "N >= N", "N != N", "S <= S", "T > T", "T <= T", "T = T", "N in (1, 2, null)", "N in (N, N)",
		"S prefix S", "S is null", "not C", "(C and C)", "(C or C or C)", "exists u", "(C) = (C)",
		"S = S", "S in ('a', '')", "N in (0, 1, 1.5, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 1e3)",
	},
}

var partPattern = regexp.MustCompile(`\b[NSTC]\b`)

func (g generator) expression(part string, depth int) string {
	form := g.one(grammar[part]...)
	for depth == 0 && partPattern.MatchString(form) {
		form = g.one(grammar[part]...)
	}
	return partPattern.ReplaceAllStringFunc(form, func(part string) string { return g.expression(part, depth-1) })
}

// eachProgram calls test with random programs, and skips those whose constants fail.
func eachProgram(t *testing.T, test func(g generator, text string, program *expr.Program)) {
	t.Helper()
	count := testkit.Scale(1500, 100_000)
	compiled := 0
	for seed := range count {
		g := seeded(seed)
		text := g.expression(g.one("N", "S", "T", "C", "C"), 1+g.IntN(4))
		if program, err := expr.CompileText(text, expr.Options{Fields: testFields()}); err == nil {
			compiled++
			test(g, text, program)
		}
	}
	testkit.Equal(t, compiled > count*3/4, true)
}

func outcome(v expr.Value, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(v.Kind(), " ", string(v.AppendJSON(nil)))
}

// columns returns the inputs of a program for some rows, in random layouts.
func (g generator) columns(program *expr.Program, rows []string) (columns []expr.Column) {
	for _, input := range program.Inputs() {
		var values [][]byte
		for _, row := range rows {
			values = append(values, rawjson.Member([]byte(row), input.Path[0]))
		}
		columns = append(columns, exprtest.RandomColumn(g.Rand, values, input.Type.Kind))
	}
	return columns
}

// plainRows returns rows with few distinct values, which fit the packed layouts and seldom overflow.
func (g generator) plainRows(count int) []string {
	numbers := strings.Fields("0 1 2 -3 7 null 1.5 -0.50 2.000 1000")
	choices := map[expr.Kind][]string{
		expr.Int:       numbers[:6],
		expr.Decimal:   numbers,
		expr.Double:    append(numbers, "-0", "1e3", `"NaN"`, `"-Infinity"`),
		expr.String:    {`"a"`, `"ab"`, `"ba"`, `""`, `"12"`, "null"},
		expr.Bool:      {"true", "false", "null"},
		expr.Date:      {`"2010-03-28"`, `"1969-12-31"`, `"1970-01-01"`, "null"},
		expr.Timestamp: {`"2005-01-01T12:00:00Z"`, `"1969-12-31T23:59:59.5Z"`, `"2010-03-28T00:00:00Z"`, "null"},
	}
	rows := make([]string, count)
	for i := range rows {
		row := []byte("{")
		for _, column := range testColumns {
			if g.IntN(30) > 0 {
				row = append(rawjson.AppendName(row, column.name), g.one(choices[column.kind]...)...)
			}
		}
		rows[i] = string(row) + "}"
	}
	return rows
}

// checkBatches compares a program's results on random batches with those of single evaluations.
func (g generator) checkBatches(t *testing.T, text string, program *expr.Program, all []string) {
	t.Helper()
	single := program.NewEvaluator()
	batch := program.NewBatchEvaluator()
	for _, size := range []int{70, 1, 3, 0, 6} {
		rows := all[g.IntN(len(all)-size):][:size]
		columns := g.columns(program, rows)
		selection := exprtest.RandomSelection(g.Rand, size)
		results, err := batch.Eval(columns, size, selection)
		testkit.Must(t, err)
		passing := slices.Clone(selection)
		firstFailure := -1
		for i := range selection.All() {
			got := outcome(results.At(i), program.Err(results.At(i)))
			v, err := single.EvalRecord(&expr.Record{Document: []byte(rows[i])})
			if want := outcome(v, err); got != want {
				t.Fatalf("%s is %s in a batch, and %s alone, for %s", text, got, want, inputsOf(program, rows[i]))
			}
			if err != nil && firstFailure < 0 {
				firstFailure = i
			}
			if !v.IsTrue() {
				passing.Remove(i)
			}
		}
		failedRow, err := batch.Select(columns, size, selection)
		testkit.Equal(t, failedRow, firstFailure)
		if err == nil {
			testkit.Equal(t, selection, passing)
		}
	}
}

func TestABatchGivesEachRowTheResultOfASingleEvaluation(t *testing.T) {
	varied := seeded(2).rows(300)
	plain := seeded(2).plainRows(300)
	eachProgram(t, func(g generator, text string, program *expr.Program) {
		g.checkBatches(t, text, program, varied)
		g.checkBatches(t, text, program, plain)
		for _, options := range []expr.Options{{}, {Condition: true}} {
			if untyped, err := expr.CompileText(text, options); err == nil {
				g.checkBatches(t, text, untyped, plain)
			}
		}
	})
}

func TestABatchThatMakesTooMuchTextIsEvaluatedInParts(t *testing.T) {
	program, err := expr.CompileText("length(upper(s)) > 1", expr.Options{})
	testkit.Must(t, err)
	const rows = 20
	values := slices.Repeat([]expr.Value{expr.StringValue([]byte(strings.Repeat("x", 1<<20)))}, rows)
	values[7] = expr.StringValue([]byte("x"))
	columns := []expr.Column{{Values: values}}
	batch := program.NewBatchEvaluator()
	_, err = batch.Eval(columns, rows, nil)
	testkit.Equal(t, errors.Is(err, expr.ErrBatchTooLarge), true)
	selection := expr.Bitmap{}.Reset(rows, nil)
	_, err = batch.Select(columns, rows, selection)
	testkit.Must(t, err)
	testkit.Equal(t, selection, expr.Bitmap{1<<rows - 1 - 1<<7})
}

func TestEitherSideOfAComparisonMayBeAConstantInOneBatch(t *testing.T) {
	program, err := expr.CompileText("x + 0 < y + 0", expr.Options{})
	testkit.Must(t, err)
	five := expr.ConstantColumn(expr.IntValue(5))
	varying := expr.Column{Layout: expr.IntLayout, Kind: expr.Int, Ints: []int64{1, 9}}
	batch := program.NewBatchEvaluator()
	passing := func(columns ...expr.Column) expr.Bitmap {
		selection := expr.Bitmap{0b11}
		_, err := batch.Select(columns, 2, selection)
		testkit.Must(t, err)
		return selection
	}
	testkit.Equal(t, passing(varying, five), expr.Bitmap{0b01})
	testkit.Equal(t, passing(five, varying), expr.Bitmap{0b10})
}

func TestResultsHaveTheProgramsTypeAndPortableTextGivesThemWithoutASchema(t *testing.T) {
	rows := seeded(3).rows(30)
	eachProgram(t, func(_ generator, text string, program *expr.Program) {
		// A plain filter takes an infinite double for the string that spells it. A call has no plain filter within it.
		if slices.ContainsFunc(program.Inputs(), func(in expr.Input) bool { return in.Type.Kind == expr.Double }) {
			var err error
			program, err = expr.CompileText("coalesce("+text+")", expr.Options{Fields: testFields()})
			testkit.Must(t, err)
		}
		portable, err := expr.CompileText(program.Portable(), expr.Options{})
		if err != nil {
			t.Fatalf("%s gives %s: %v", text, program.Portable(), err)
		}
		typed := program.NewEvaluator()
		untyped := portable.NewEvaluator()
		for _, row := range rows {
			record := &expr.Record{Document: []byte(row)}
			want, wantErr := typed.EvalRecord(record)
			got, gotErr := untyped.EvalRecord(record)
			if !want.IsNull() && want.Kind() != program.Type().Kind {
				t.Fatalf("%s is %s, but its type is %s", text, outcome(want, nil), program.Type().Kind)
			}
			if outcome(got, nil) != outcome(want, nil) || (gotErr == nil) != (wantErr == nil) {
				t.Fatalf("%s is %s, but %s is %s, for %s", text, outcome(want, wantErr), program.Portable(),
					outcome(got, gotErr), inputsOf(program, row))
			}
		}
	})
}
