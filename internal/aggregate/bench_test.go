//go:build unix

package aggregate_test

import (
	"errors"
	"fmt"
	"math"
	"syscall"
	"testing"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/expr/exprtest"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

const (
	benchBatchRows = 4096
	benchBatches   = 256
)

var orderFields = flatFields{
	"country": expr.String, "customer": expr.String, "quantity": expr.Int, "price": expr.Double, "cost": expr.Decimal,
	"placed_at": expr.Timestamp,
}

// orderColumn returns one batch of a field of random orders.
func orderColumn(name string, batch int) expr.Column {
	random := seeded(batch*100 + len(name))
	column := expr.Column{Layout: expr.IntLayout, Kind: orderFields[name]}
	var texts [][]byte
	for range benchBatchRows {
		switch name {
		case "country":
			column.Codes = append(column.Codes, uint16(random.IntN(8)))
		case "customer":
			texts = append(texts, fmt.Appendf(nil, `"Customer %d"`, random.IntN(1e6)))
		case "quantity":
			column.Ints = append(column.Ints, 1+random.Int64N(20))
		case "price":
			column.Layout = expr.FloatLayout
			column.Floats = append(column.Floats, float64(100+random.IntN(99900))/100)
		case "cost":
			column.Scale = 2
			column.Ints = append(column.Ints, 100+random.Int64N(99900))
		default:
			column.Ints = append(column.Ints, (1.7e9+random.Int64N(3e7))*1e9)
		}
	}
	if column.Kind != expr.String {
		return column
	}
	for i := 0; column.Codes != nil && i < 8; i++ {
		texts = append(texts, fmt.Appendf(nil, `"C%d"`, i))
	}
	strings, _ := exprtest.Packed(texts, expr.String)
	strings.Codes = column.Codes
	return strings
}

func orderBatches(inputs []expr.Input) [][]expr.Column {
	batches := make([][]expr.Column, benchBatches)
	for batch := range batches {
		for _, input := range inputs {
			batches[batch] = append(batches[batch], orderColumn(input.Path[0], batch))
		}
	}
	return batches
}

// measure also reports the least processor time of a run, which other load on the machine hardly changes.
func measure(b *testing.B, run func()) {
	used := func() int64 {
		var usage syscall.Rusage
		testkit.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	least := int64(math.MaxInt64)
	for b.Loop() {
		before := used()
		run()
		least = min(least, used()-before)
	}
	b.ReportMetric(float64(least)/1e6, "cpu-ms")
}

// BenchmarkFilters counts the matches among a million orders, on one core.
func BenchmarkFilters(b *testing.B) {
	for _, text := range []string{
		"quantity > 10", "price < 500", `country = "C3"`, `customer = "Customer 777777"`,
		`quantity in (1, 5, 7) and not country = "C3"`, "quantity * cost > 1000",
	} {
		b.Run(text, func(b *testing.B) {
			program, err := expr.CompileText(text, expr.Options{Fields: orderFields, Condition: true})
			testkit.Must(b, err)
			batches := orderBatches(program.Inputs())
			var selection expr.Bitmap
			measure(b, func() {
				evaluator := program.NewBatchEvaluator()
				for _, columns := range batches {
					selection = selection.Reset(benchBatchRows, nil)
					_, err := evaluator.Select(columns, benchBatchRows, selection)
					testkit.Must(b, err)
				}
			})
		})
	}
}

// BenchmarkGroups aggregates a million orders, on one core.
func BenchmarkGroups(b *testing.B) {
	for _, c := range [][2]string{
		{"country", "count(); sum(quantity * price)"},
		{"country", "count(); sum(quantity * cost)"},
		{"", "sum(price)"},
		{"quantity % 10", "min(price); max(placed_at)"},
		{"date_trunc('hour', placed_at)", "count()"},
		{"country; date_trunc('hour', placed_at)", "count(); sum(price)"},
		{"customer", "sum(price)"},
		{"", "count_distinct(customer)"},
		{"country", "quantile(price, 0.99)"},
	} {
		b.Run(c[1]+" by "+c[0], func(b *testing.B) {
			plan := compile(b, specOf(c[0], c[1], ""), orderFields)
			batches := orderBatches(plan.Inputs())
			measure(b, func() {
				table := plan.NewTable(1<<30, nil)
				for _, columns := range batches {
					testkit.Must(b, table.Add(columns, benchBatchRows, nil))
				}
				ignore := func(int, []byte, []expr.Value) error { return nil }
				_, err := aggregate.FinishTables(b.Context(), []*aggregate.Table{table}, ignore)
				testkit.Must(b, err)
			})
		})
	}
}

// BenchmarkSpilledGroups takes 650,000 groups through small tables and the external sort, on one core.
func BenchmarkSpilledGroups(b *testing.B) {
	plan := compile(b, specOf("customer", "sum(price)", ""), orderFields)
	batches := orderBatches(plan.Inputs())
	measure(b, func() {
		sorter := spill.InMemory(1<<30).NewSorter(256<<20, 1)
		defer sorter.Close()
		table := plan.NewTable(16<<20, aggregate.SinkFunc(func(k, v []byte) error { return sorter.Add(0, k, v) }))
		for _, columns := range batches {
			testkit.Must(b, table.Add(columns, benchBatchRows, nil))
		}
		testkit.Must(b, table.Flush())
		sorted, err := sorter.Sort(b.Context())
		testkit.Must(b, err)
		finisher := plan.NewFinisher(func([]byte, []expr.Value) error { return nil })
		combiner := plan.NewCombiner(finisher)
		for sorted.Next() && err == nil {
			err = combiner.Add(sorted.Key(), sorted.Value())
		}
		testkit.Must(b, errors.Join(err, sorted.Err(), combiner.Close(), finisher.Close()))
	})
}

// BenchmarkContribution adds 100,000 records to a view's state.
func BenchmarkContribution(b *testing.B) {
	spec := specOf("country; date_trunc('minute', placed_at)", "count(); sum(quantity * price)", "")
	spec.Retractable = true
	plan := compile(b, spec, orderFields)
	record := &expr.Record{Document: []byte(`{"customer":"Customer 5","country":"DE","quantity":3,"price":19.99,` +
		`"placed_at":"2025-06-15T15:06:40.000000000Z"}`)}
	contributor := plan.NewContributor()
	state := plan.NewState()
	var contribution []byte
	b.ReportAllocs()
	measure(b, func() {
		for range 100_000 {
			contribution, _, _ = contributor.Append(contribution[:0], record)
			_, arguments := aggregate.Split(contribution)
			if err := state.Add(arguments, 1); err != nil {
				b.Fatal(err)
			}
		}
	})
}
