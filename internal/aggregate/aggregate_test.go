package aggregate_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// recordsOf returns a record {"x": VALUE} for each of some values, which are separated by spaces.
func recordsOf(values string) (records []string) {
	for value := range strings.FieldsSeq(values) {
		records = append(records, `{"x":`+value+`}`)
	}
	return records
}

// checkEveryWay checks that a query, a spilling query across partitions and a view all give some rows.
func checkEveryWay(t *testing.T, spec aggregate.Spec, fields expr.Fields, records []string, want ...string) {
	t.Helper()
	plan := compile(t, spec, fields)
	for seed := range 8 {
		got, err := inMemory(t, seeded(seed), plan, records)
		testkit.Must(t, err)
		testkit.Equal(t, got, want)
		got, err = acrossPartitions(t, seeded(seed), plan, records)
		testkit.Must(t, err)
		testkit.Equal(t, got, want)
	}
	if len(records) > 0 {
		v := newView(t, spec, fields)
		for _, record := range records {
			testkit.Must(t, v.apply(record, 1))
		}
		testkit.Equal(t, v.rows(), want)
	}
}

func TestEachFunctionGivesTheExactResult(t *testing.T) {
	nines := strings.Repeat("9", expr.MaxDigits)
	for _, c := range []struct {
		kind               expr.Kind
		call, values, want string
	}{
		{expr.Any, "count()", `1 null "a"`, "3"},
		{expr.Any, "count()", "", "0"},
		{expr.Any, "count(x)", `1 null [] {}`, "3"},
		{expr.Any, "count_distinct(x)", `1 1.0 1e0 "1" true null`, "3"},
		{expr.Double, "count_distinct(x)", `0 -0 "NaN" "NaN" "Infinity"`, "3"},
		{expr.Any, "count_distinct(x)", "null", "0"},
		{expr.Any, "sum(x)", "", "null"},
		{expr.Any, "sum(x)", "null", "null"},
		{expr.Any, "sum(x)", "0.1 0.2", "0.3"},
		{expr.Any, "sum(x)", "1.50 2.5 6", "10"},
		{expr.Any, "sum(x)", "0.1 0.2 1e-20", "0.3"},
		{expr.Int, "sum(x)", "9223372036854775807 9223372036854775807 2", "18446744073709551616"},
		{expr.Int, "sum(x)", "-9223372036854775808 -1", "-9223372036854775809"},
		{expr.Decimal, "sum(x)", nines + " 1", "1" + strings.Repeat("0", expr.MaxDigits)},
		{expr.Decimal, "sum(x)", "1e30 1e-30 -1e30", "0." + strings.Repeat("0", 29) + "1"},
		{expr.Double, "sum(x)", "1e308 1e308 1 -1e308 -1e308", "1"},
		{expr.Double, "sum(x)", "1e308 1e308", `"Infinity"`},
		{expr.Double, "sum(x)", "5e-324 5e-324 0 -0", "1e-323"},
		{expr.Double, "sum(x)", "9007199254740992 1", "9007199254740992"},
		{expr.Double, "sum(x)", "9007199254740992 1 1e-9", "9007199254740994"},
		{expr.Double, "sum(x)", `1 "-Infinity"`, `"-Infinity"`},
		{expr.Double, "sum(x)", `"Infinity" "-Infinity"`, `"NaN"`},
		{expr.Duration, "sum(x)", `"1.5s" "-0.25s" "315000000000s"`, `"315000000001.250s"`},
		{expr.Any, "avg(x)", "0.1 0.1 0.1 null", "0.1"},
		{expr.Int, "avg(x)", "9223372036854775807 9223372036854775807", "9223372036854776000"},
		{expr.Duration, "avg(x)", `"1s" "1s" "0s"`, `"0.666666667s"`},
		{expr.Any, "min(x)", `"a" 2.50 3 null`, "2.5"},
		{expr.Any, "max(x)", `"a\u0000b" "a" 7 true`, `"a\u0000b"`},
		{expr.Any, "min(x)", "-1e400 -1e300 0", "-1e400"},
		{expr.Double, "max(x)", `1 "NaN" "Infinity"`, `"NaN"`},
		{expr.Date, "min(x)", `"2025-06-15" "0001-01-01"`, `"0001-01-01"`},
		{expr.Any, "quantile(x, 0.5)", "4 1 3 2", "2"},
		{expr.Any, "quantile(x, 0.3)", "1 2 3 4 5 6 7 8 9 10", "3"},
		{expr.Any, "quantile(x, 0)", "2 1", "1"},
		{expr.Any, "quantile(x, 1)", "2 1 1 null", "2"},
		{expr.Any, "quantile(x, 0.5)", "null", "null"},
		{expr.Any, "round(sum(x) / count(), 1)", "1 1 null", "0.7"},
	} {
		t.Run(c.call+" of "+c.values, func(t *testing.T) {
			checkEveryWay(t, specOf("", "v="+c.call, ""), flatFields{"x": c.kind}, recordsOf(c.values),
				`{"v":`+c.want+`}`)
		})
	}
}

func TestEqualValuesAreOneGroupAndGroupsComeInOrder(t *testing.T) {
	records := append(recordsOf(`"b" 10 1.0 "" true 1 -0.50 null 1e0 "\u0062" false`), "{}")
	checkEveryWay(t, specOf("x", "n=count()", ""), nil, records,
		`{"x":null,"n":2}`, `{"x":false,"n":1}`, `{"x":true,"n":1}`, `{"x":-0.5,"n":1}`, `{"x":1,"n":3}`,
		`{"x":10,"n":1}`, `{"x":"","n":1}`, `{"x":"b","n":2}`)
	checkEveryWay(t, specOf("x", "n=count()", ""), nil, nil)
}

func TestColumnsAndHavingComputeOnGroupsAndEarlierColumns(t *testing.T) {
	spec := specOf("odd=x % 2", "n=count(); twice=n * 2; tens=(x % 2) * 10 + odd", "twice > 2 and max(x) < 9")
	checkEveryWay(t, spec, nil, recordsOf("1 3 5 2 10"), `{"odd":1,"n":3,"twice":6,"tens":11}`)
}

func TestALiteralIsRespelledOnEveryNode(t *testing.T) {
	spec := specOf("status", `n=sum(if(status = "paid", 1, 0))`, `status != "new"`)
	checkEveryWay(t, spec, flatFields{"status": expr.String}, []string{`{"status":"PAID"}`, `{"status":"NEW"}`},
		`{"status":"PAID","n":1}`)
}

func TestAColumnMayFailOnlyInAGroupThatHavingDrops(t *testing.T) {
	records := recordsOf(`"7" "seven"`)
	checkEveryWay(t, specOf("x", "n=int(x)", `x = "7"`), nil, records, `{"x":"7","n":7}`)
	_, err := inMemory(t, seeded(0), compile(t, specOf("x", "n=int(x)", "n > 0"), nil), records)
	testkit.ErrorHas(t, err, `select "n", column 1: int(x): the text is not a number`)
}

func TestAWrongValueIsAnErrorForItsRowIfThatIsSelected(t *testing.T) {
	for _, c := range []struct{ groupBy, selected, bad, want string }{
		{"", "s=1 + sum(x)", `"secret"`, `select "s", column 5: sum(x): the value is a string, but sum()`},
		{"", "s=avg(x)", "true", "a boolean, but avg() takes a number; convert it with int()"},
		{"", "s=sum(x)", "1e400", "a decimal may have 76 digits"},
		{"", "s=sum(x * 2)", "9223372036854775807", `select "s", column 5: x * 2: the result does not fit`},
		{"", "s=max(x)", `["secret"]`, "a list, but max() takes a single value"},
		{"g=x", "", `{"a":"secret"}`, `group_by "g", column 1: x: the value is an object, but group_by takes a single`},
	} {
		spec := specOf(c.groupBy, c.selected, "")
		plan := compile(t, spec, nil)
		records := recordsOf("1 1 1 " + c.bad + " 1")
		for seed := range 10 {
			columns := columnsOf(seeded(seed), plan, records)
			table := plan.NewTable(1<<20, nil)
			testkit.Must(t, table.Add(columns, len(records), expr.Bitmap{0b10111}))
			var failure *aggregate.RowError
			testkit.Equal(t, errors.As(table.Add(columns, len(records), nil), &failure), true)
			testkit.Equal(t, failure.Row, 3)
			testkit.ErrorHas(t, failure, c.want)
			testkit.Equal(t, strings.Contains(failure.Error(), "secret"), false)
		}
		testkit.ErrorHas(t, newView(t, spec, nil).apply(records[3], 1), c.want)
	}
}

func TestASelectWithoutAggregatesComputesEachRow(t *testing.T) {
	spec := specOf("", "x; twice=x * 2", "")
	spec.Where = "x > 1"
	plan := compile(t, spec, nil)
	testkit.Equal(t, plan.Grouped(), false)
	records := recordsOf("1 2.50")
	columns, err := plan.NewProjector().Eval(columnsOf(seeded(0), plan, records), 2, expr.Bitmap{0b11})
	testkit.Must(t, err)
	const want = `{"x":2.50,"twice":5.00}`
	testkit.Equal(t, string(plan.AppendRow(nil, []expr.Value{columns[0].At(1), columns[1].At(1)})), want)

	contributor := plan.NewContributor()
	_, matched, err := contributor.Row(&expr.Record{Document: []byte(records[0])})
	testkit.Must(t, err)
	testkit.Equal(t, matched, false)
	values, _, err := contributor.Row(&expr.Record{Document: []byte(records[1])})
	testkit.Must(t, err)
	testkit.Equal(t, string(plan.AppendRow(nil, values)), want)
}

func TestOneGroupWithManyDistinctValuesSpills(t *testing.T) {
	plan := compile(t, specOf("", "n=count_distinct(x); p=quantile(x, 0.9)", ""), flatFields{"x": expr.Int})
	const memory, batchRows, batches = 64 << 10, 500, 40
	var spilled entries
	table := plan.NewTable(memory, &spilled)
	column := expr.Column{Layout: expr.IntLayout, Kind: expr.Int, Ints: make([]int64, batchRows)}
	for batch := range batches {
		for row := range column.Ints {
			column.Ints[row] = int64(row*batches + batch + 1)
		}
		testkit.Must(t, table.Add([]expr.Column{column}, batchRows, nil))
	}
	testkit.Equal(t, len(spilled) > batchRows*batches*9/10, true)
	finished, err := aggregate.FinishTables(t.Context(), []*aggregate.Table{table}, nil)
	testkit.Must(t, err)
	testkit.Equal(t, finished, false)
	testkit.Must(t, table.Flush())
	rows, err := spilled.finish(plan)
	testkit.Must(t, err)
	testkit.Equal(t, rows, []string{`{"n":20000,"p":18000}`})
}

// groupsAtFirstFlush returns how many groups of one batch a table of 1 MiB takes before it first spills.
func groupsAtFirstFlush(t *testing.T, plan *aggregate.Plan, rows int, more ...expr.Column) int {
	t.Helper()
	ids := expr.Column{Layout: expr.IntLayout, Kind: expr.Int}
	for id := range int64(rows) {
		ids.Ints = append(ids.Ints, id)
	}
	// The sink stops the first flush at once, so the second shows what the table had by then.
	stop := errors.New("stop")
	flushed := -1
	table := plan.NewTable(1<<20, aggregate.SinkFunc(func(_, _ []byte) error {
		flushed++
		if flushed == 0 {
			return stop
		}
		return nil
	}))
	testkit.Equal(t, errors.Is(table.Add(append([]expr.Column{ids}, more...), rows, nil), stop), true)
	testkit.Must(t, table.Flush())
	return flushed
}

func TestOneBatchDoesNotFillATableManyTimesOver(t *testing.T) {
	long := expr.ConstantColumn(expr.StringValue([]byte(strings.Repeat("x", 1<<20))))
	testkit.Equal(t, groupsAtFirstFlush(t, compile(t, specOf("id; long", "", ""), nil), 64, long), 4)

	var sums strings.Builder
	for i := range 200 {
		fmt.Fprintf(&sums, "sum(id + %d);", i)
	}
	testkit.Equal(t, groupsAtFirstFlush(t, compile(t, specOf("id", sums.String(), ""), nil), 4096), 512)
}

func TestComputedColumnsShareTheLimitOnText(t *testing.T) {
	plan := compile(t, specOf("", "a=upper(x); b=lower(x); c=concat(x, 1)", ""), nil)
	values := slices.Repeat([]expr.Value{expr.StringValue([]byte(strings.Repeat("xY", 1<<19)))}, 6)
	_, err := plan.NewProjector().Eval([]expr.Column{{Values: values}}, len(values), expr.Bitmap{0b111111})
	testkit.Equal(t, errors.Is(err, expr.ErrBatchTooLarge), true)
}

// manyColumns returns some columns with different expressions, in which # stands for the column's number.
func manyColumns(count int, expression string) string {
	var columns strings.Builder
	for i := range count {
		fmt.Fprintf(&columns, "c%d=%s;", i, strings.ReplaceAll(expression, "#", fmt.Sprint(i)))
	}
	return columns.String()
}

func TestTheTextOfOneRowOrGroupIsLimited(t *testing.T) {
	records := recordsOf(`"a" "` + strings.Repeat("x", 1<<20) + `"`)
	for _, expression := range []string{"x", "length(concat(x, #))", "max(x)", "length(concat(max(x), #))"} {
		for count, refused := range map[int]bool{20: false, 40: true} {
			plan := compile(t, specOf("", manyColumns(count, expression), ""), nil)
			if plan.Grouped() {
				_, err := inMemory(t, seeded(0), plan, records)
				testkit.Equal(t, errors.Is(err, expr.ErrLimit), refused)
				continue
			}
			_, _, err := plan.NewContributor().Row(&expr.Record{Document: []byte(records[1])})
			testkit.Equal(t, errors.Is(err, expr.ErrLimit), refused)
			columns := columnsOf(seeded(0), plan, records)
			projector := plan.NewProjector()
			err = expr.InParts(expr.Bitmap{0b11}, func(part expr.Bitmap) error {
				_, err := projector.Eval(columns, len(records), part)
				return err
			})
			testkit.Equal(t, errors.Is(err, expr.ErrLimit), refused)
			if failure, ok := errors.AsType[*aggregate.RowError](err); refused && (!ok || failure.Row != 1) {
				t.Errorf("%s fails with %v, which does not name the long row", expression, err)
			}
		}
	}
}

func TestOnlyAPlanWithManyCallsAsksForShortBatches(t *testing.T) {
	batchRows := func(selected string) int { return compile(t, specOf("", selected, ""), nil).BatchRows() }
	testkit.Equal(t, batchRows(manyColumns(1000, "x#")) >= expr.MaxBatchRows, true)
	testkit.Equal(t, batchRows(manyColumns(1000, "x + #")), 262)
	testkit.Equal(t, batchRows(manyColumns(1000, "sum(x * x + #)")), 131)
}

func TestTheConstantsOfAPlanAreLimitedTogether(t *testing.T) {
	// Each replacement makes the text a hundred times as long, so each column has a million bytes.
	hundred := strings.Repeat("x", 100)
	long := fmt.Sprintf("replace(replace('%s', 'x', '%[1]s'), 'x', '%[1]s')", hundred)
	compile(t, specOf("", manyColumns(10, long), ""), nil)
	for _, groupBy := range []string{"", "x"} {
		_, err := aggregate.Compile(specOf(groupBy, manyColumns(20, long), ""), expr.Options{})
		testkit.ErrorHas(t, err, "all its constants together may have 16 MiB")
	}
}

// Views store these bytes. If this test has to change, so does aggregate.Version.
func TestTheEncodingOfAContributionIsStable(t *testing.T) {
	spec := specOf("s; t", "n=count(); d=sum(d); f=avg(f); m=max(i); u=count_distinct(d)", "")
	const record = `{"s":"a","t":"1970-01-01T00:00:01Z","d":-1.25,"f":0.5,"i":3}`
	plan := newView(t, spec, typedFields()).plan
	contribution, _, err := plan.NewContributor().Append(nil, &expr.Record{Document: []byte(record)})
	testkit.Must(t, err)
	testkit.Equal(t, fmt.Sprint(aggregate.Version, " ", hex.EncodeToString(contribution)),
		"2 2207610001098000000000000001000000010806811f000a047ef2ccff"+
			"02050202027d00c21f020016020000000000000000000000")

	_, arguments := aggregate.Split(contribution)
	for size := range arguments {
		testkit.Equal(t, errors.Is(plan.NewState().Add(slices.Clone(arguments[:size]), 1), aggregate.ErrDamaged), true)
	}
}
