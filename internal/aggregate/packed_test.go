package aggregate_test

import (
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestAQuantileIsTheSameHoweverItsValuesAreKept(t *testing.T) {
	const quantiles = "a=quantile(x, 0); b=quantile(x, 0.3); c=quantile(x, 0.5); d=quantile(x, 1)"
	for _, c := range []struct {
		kind   expr.Kind
		values []string
	}{
		{expr.Int, []string{"9223372036854775807", "-9223372036854775808", "0", "7"}},
		{expr.Any, []string{"1", "1.0", "-2.25", "0.001", "30", "null"}},
		{expr.Any, []string{"9223372036854775807", "0.5", "1e-30", "1e300", "3"}},
		{expr.Any, []string{"1", "2", "true", "false", `"a"`}},
		{expr.Decimal, []string{"1.50", "-0.000000000000000001", "12", "92233720368547758.07"}},
		{expr.Double, []string{"-0.0", "0", "-1e308", "5e-324", "-2.5", `"NaN"`, `"Infinity"`}},
		{expr.Timestamp, []string{`"1969-12-31T23:59:59.5Z"`, `"2025-01-01T00:00:00Z"`, `"9999-01-01T00:00:00Z"`}},
		{expr.Date, []string{`"1960-01-01"`, `"2025-01-01"`}},
		{expr.Duration, []string{`"-1.5s"`, `"0s"`, `"90s"`}},
	} {
		fields := flatFields{"g": expr.Int, "x": c.kind}
		plan := compile(t, specOf("g", quantiles, ""), fields)
		// A set that count_distinct reads too is never packed.
		counted := compile(t, specOf("g", quantiles, "count_distinct(x) >= 0"), fields)
		for seed := range 30 {
			random := seeded(seed)
			values := c.values[:1+seed%len(c.values)]
			var records []string
			for range 1 + random.IntN(400) {
				records = append(records, fmt.Sprintf(`{"g":%d,"x":%s}`, random.IntN(30), one(random, values...)))
			}
			want, err := inMemory(t, random, counted, records)
			testkit.Must(t, err)
			got, err := inMemory(t, random, plan, records)
			testkit.Must(t, err)
			testkit.Equal(t, got, want)
			got, err = acrossPartitions(t, random, plan, records)
			testkit.Must(t, err)
			testkit.Equal(t, got, want)
		}
	}
}

func TestAQuantileSpillsOnlyIfItsDifferentValuesPassTheMemory(t *testing.T) {
	plan := compile(t, specOf("", "p=quantile(x, 0.5)", ""), flatFields{"x": expr.Int})
	const memory, batchRows, batches = 64 << 10, 500, 40
	for _, different := range []int{100, batchRows * batches} {
		var spilled entries
		table := plan.NewTable(memory, &spilled)
		column := expr.Column{Layout: expr.IntLayout, Kind: expr.Int, Ints: make([]int64, batchRows)}
		for batch := range batches {
			for row := range column.Ints {
				column.Ints[row] = int64((batch*batchRows+row)%different + 1)
			}
			testkit.Must(t, table.Add([]expr.Column{column}, batchRows, nil))
		}
		testkit.Equal(t, len(spilled) > 0, different > 100)
		testkit.Must(t, table.Flush())
		rows, err := spilled.finish(plan)
		testkit.Must(t, err)
		testkit.Equal(t, rows, []string{fmt.Sprintf(`{"p":%d}`, different/2)})
	}
}
