package aggregate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

func typedFields() flatFields {
	return flatFields{
		"s": expr.String, "b": expr.Bool, "k": expr.Int, "i": expr.Int, "d": expr.Decimal, "f": expr.Double,
		"t": expr.Timestamp, "day": expr.Date, "wild": expr.Double, "any": expr.Any, "tags": expr.List,
	}
}

const duckColumns = `{s: 'VARCHAR', b: 'BOOLEAN', k: 'INTEGER', i: 'BIGINT', d: 'DECIMAL(12,3)', f: 'DOUBLE',
	t: 'TIMESTAMP', day: 'DATE'}`

func one(random *rand.Rand, of ...string) string { return of[random.IntN(len(of))] }

// wildDouble returns a finite double of any magnitude.
func wildDouble(random *rand.Rand) float64 {
	exponent := []int{0, 0, random.IntN(200) - 100, random.IntN(2090) - 1074}[random.IntN(4)]
	return math.Ldexp(random.NormFloat64(), exponent) * float64(min(1, random.IntN(10)))
}

func randomRecords(random *rand.Rand, count int) []string {
	records := make([]string, count)
	for i := range records {
		instant := time.Unix(random.Int64N(4e7)-2e7, 0).UTC()
		members := []string{
			`"s":` + one(random, `""`, `"a"`, `"ab"`, `"é"`, `"Z"`, `"名"`),
			`"b":` + one(random, "true", "false"),
			fmt.Sprint(`"k":`, random.IntN(7)-3),
			fmt.Sprint(`"i":`, int64(random.Uint64())>>random.IntN(64)),
			fmt.Sprintf(`"d":%.*f`, random.IntN(4), 30*random.NormFloat64()+0.6),
			fmt.Sprint(`"f":`, 1000*random.Float64()),
			`"t":"` + instant.Format(time.RFC3339) + `"`,
			`"day":"` + instant.Format(time.DateOnly) + `"`,
			fmt.Sprint(`"wild":`, wildDouble(random)),
			`"any":` + one(random, "1", "1.0", "-2.25", "3e-7", "1e300", "12345678901234567890123456789.5", "0"),
		}
		members = slices.DeleteFunc(members, func(string) bool { return random.IntN(12) == 0 })
		records[i] = "{" + strings.Join(members, ",") + "}"
	}
	return records
}

// randomSpec returns a Spec that DuckDB spells in the same way. Its calls include some of extra.
func randomSpec(random *rand.Rand, extra ...string) aggregate.Spec {
	var groupBy, selected string
	for i := range random.IntN(4) {
		groupBy += fmt.Sprintf("g%d=%s;", i,
			one(random, "s", "b", "k", "k % 2", "lower(s)", "d", "floor(f / 300)", "date_trunc('month', t)", "day"))
	}
	for i := range 1 + random.IntN(5) {
		value := one(random, "s", "b", "k", "i", "d", "f", "t", "day")
		number := one(random, "k", "i", "d", "f", "k * d", "k * k * f", "if(b, d, 0)", "coalesce(k, 9)")
		selected += fmt.Sprintf("c%d=%s;", i, one(random, append([]string{
			"count()", "count(" + value + ")", "count_distinct(" + value + ")", "sum(" + number + ")",
			"avg(" + number + ")", "min(" + value + ")", "max(" + value + ")",
			"quantile(" + value + ", " + one(random, "0", "0.1", "0.25", "0.5", "0.7", "0.99", "1") + ")",
		}, extra...)...))
	}
	return specOf(groupBy, selected, one(random, "", "", "count() > 2"))
}

func TestSpillingPartitionsAndRetractionDoNotChangeAResult(t *testing.T) {
	for seed := range testkit.Scale(150, 10_000) {
		random := seeded(seed)
		spec := randomSpec(random, "sum(wild)", "avg(wild)", "sum(any)", "avg(any)", "min(any)", "count_distinct(any)")
		var fields expr.Fields
		if random.IntN(3) > 0 {
			fields = typedFields()
		}
		plan := compile(t, spec, fields)
		records := randomRecords(random, 2+random.IntN(300))
		v := newView(t, spec, fields)
		for _, record := range records {
			testkit.Must(t, v.apply(record, 1))
		}
		random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		kept := 1 + random.IntN(len(records))
		for _, record := range records[kept:] {
			testkit.Must(t, v.apply(record, -1))
		}
		want, err := inMemory(t, random, plan, records[:kept])
		testkit.Must(t, err)
		spilled, err := acrossPartitions(t, random, plan, records[:kept])
		testkit.Must(t, err)
		if viewed := v.rows(); !slices.Equal(spilled, want) || !slices.Equal(viewed, want) {
			t.Fatalf("seed %d: %v gives\n%v,\n%v spilled, and\n%v in a view", seed, spec, want, spilled, viewed)
		}
	}
}

func TestASumOfDoublesIsRoundedOnce(t *testing.T) {
	plan := compile(t, specOf("", "v=sum(x)", ""), flatFields{"x": expr.Double})
	for seed := range testkit.Scale(300, 50_000) {
		random := seeded(seed)
		var records []string
		exact := new(big.Rat)
		for range 1 + random.IntN(1+seed%40) {
			f := wildDouble(random)
			records = append(records, fmt.Sprintf(`{"x":%v}`, f))
			exact.Add(exact, new(big.Rat).SetFloat64(f))
		}
		want, _ := exact.Float64()
		got, err := inMemory(t, random, plan, records)
		testkit.Must(t, err)
		testkit.Equal(t, got, []string{string(plan.AppendRow(nil, []expr.Value{expr.DoubleValue(want)}))})
	}
}

func TestASumGoesOnPastTheBitsOfItsCell(t *testing.T) {
	// The first value sets a unit in which each of the others takes 116 bits.
	const rows = 10_000
	floats := slices.Repeat([]float64{0x1.8p33}, rows)
	floats[0] = 0x1p-30
	plan := compile(t, specOf("", "v=sum(x)", ""), flatFields{"x": expr.Double})
	var spilled entries
	table := plan.NewTable(1<<20, &spilled)
	testkit.Must(t, table.Add([]expr.Column{{Layout: expr.FloatLayout, Kind: expr.Double, Floats: floats}}, rows, nil))
	testkit.Must(t, table.Flush())
	got, err := spilled.finish(plan)
	testkit.Must(t, err)
	testkit.Equal(t, got, []string{fmt.Sprintf(`{"v":%d}`, (rows-1)*3<<32)})
}

// sqlOf returns a query for one JSON array, which has the text of each value of each row.
func sqlOf(spec aggregate.Spec) string {
	var columns, texts, order []string
	for i, column := range slices.Concat(spec.GroupBy, spec.Select) {
		sql := strings.Replace(column.Expr, "count_distinct(", "count(DISTINCT ", 1)
		columns = append(columns, sql+" AS "+column.Name)
		texts = append(texts, column.Name+"::VARCHAR")
		if i < len(spec.GroupBy) {
			order = append(order, column.Name+" NULLS FIRST")
		}
	}
	inner := "SELECT " + strings.Join(columns, ", ") + " FROM r GROUP BY ALL"
	if spec.Having != "" {
		inner += " HAVING " + spec.Having
	}
	return fmt.Sprintf("SELECT to_json(coalesce(list([%s] ORDER BY %s), [])) FROM (%s);\n",
		strings.Join(texts, ", "), strings.Join(append(order, "c0"), ", "), inner)
}

// agrees reports whether a value is the one that DuckDB spells as some text. DuckDB rounds at each step of a sum of
// doubles, so those may differ in their last digits.
func agrees(v expr.Value, text *string) bool {
	if text == nil || v.IsNull() {
		return text == nil && v.IsNull()
	}
	json := *text
	switch v.Kind() {
	case expr.Double:
		f, err := strconv.ParseFloat(json, 64)
		return err == nil && math.Abs(f-v.Float()) <= 1e-13*math.Abs(f)
	case expr.String, expr.Date, expr.Timestamp:
		json = strconv.Quote(json)
	}
	other := expr.FromJSON([]byte(json), v.Kind())
	return !other.Failed() && expr.Order(v, other) == 0
}

func TestResultsAreThoseOfDuckDB(t *testing.T) {
	duckDB := testserver.DuckDB(t)
	random := seeded(0)
	records := randomRecords(random, 600)
	file := filepath.Join(t.TempDir(), "rows.json")
	testkit.Must(t, os.WriteFile(file, []byte(strings.Join(records, "\n")), 0o600))
	script := "SET autoinstall_known_extensions = false;\n" +
		fmt.Sprintf("CREATE TABLE r AS FROM read_json('%s', columns = %s);\n", file, duckColumns)
	specs := make([]aggregate.Spec, testkit.Scale(150, 3000))
	for i := range specs {
		specs[i] = randomSpec(random)
		script += sqlOf(specs[i])
	}
	command := exec.CommandContext(t.Context(), duckDB, "-bail", "-list", "-noheader")
	command.Stdin = strings.NewReader(script)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output[max(0, len(output)-1000):])
	}
	decoder := json.NewDecoder(bytes.NewReader(output))
	for _, spec := range specs {
		var want [][]*string
		testkit.Must(t, decoder.Decode(&want))
		plan := compile(t, spec, typedFields())
		var spilled entries
		table := plan.NewTable(1<<30, &spilled)
		testkit.Must(t, addRecords(random, plan, []*aggregate.Table{table}, records))
		testkit.Must(t, table.Flush())
		rows := 0
		testkit.Must(t, spilled.drain(plan.NewFinisher(func(_ []byte, values []expr.Value) error {
			if rows >= len(want) || !slices.EqualFunc(values, want[rows], agrees) {
				theirs, _ := json.Marshal(want[min(rows, len(want)):min(rows+1, len(want))])
				t.Fatalf("%v gives %s, and DuckDB %s", spec, plan.AppendRow(nil, values), theirs)
			}
			rows++
			return nil
		})))
		testkit.Equal(t, rows, len(want))
	}
}
