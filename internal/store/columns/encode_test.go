package columns

import (
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestEachLayoutGivesBackTheValuesAsTheyAreWritten(t *testing.T) {
	long := strings.Repeat("x", 300)
	for _, c := range []struct {
		// cells is a list, in which # stands for the row's number and - for a missing path.
		cells      string
		kind       expr.Kind
		layout     expr.Layout
		dictionary bool
	}{
		{"7", expr.Any, expr.IntLayout, false},
		{"-3 200 null -", expr.Int, expr.IntLayout, false},
		{"-40000 #", expr.Any, expr.IntLayout, false},
		{"4000000000 #", expr.Any, expr.IntLayout, false},
		{"-9223372036854775808 9223372036854775807 #", expr.Any, expr.IntLayout, false},
		{"-9000000000000000000 9000000000000000000", expr.Any, expr.IntLayout, false},
		{"12 12.5 12.50 -0.001 null", expr.Any, expr.IntLayout, false},
		{"12 12.5 12.50", expr.Decimal, expr.IntLayout, false},
		{"9223372036854775807 #.5", expr.Any, expr.JSONLayout, false},
		{"18446744073709551616 #", expr.Any, expr.JSONLayout, false},
		{"1e2 1 1.5", expr.Any, expr.JSONLayout, true},
		{`#.25 -0.0 "NaN" "-Infinity" null`, expr.Double, expr.FloatLayout, false},
		{"true false null -", expr.Any, expr.BitLayout, false},
		{`"2027-01-02T10:00:00Z" "1969-07-20T20:17:40Z" null`, expr.Timestamp, expr.IntLayout, false},
		{`"2027-01-02T10:00:00.000000001Z" "1969-07-20T20:17:40.5Z"`, expr.Timestamp, expr.IntLayout, false},
		{`"0001-01-01T00:00:00Z" "2027-01-02T10:00:00Z"`, expr.Timestamp, expr.JSONLayout, true},
		{`"2027-01-02" "1999-12-31"`, expr.Date, expr.IntLayout, false},
		{`"a" "\u0061" "" "\"" null -`, expr.String, expr.StringLayout, true},
		{`"` + long + `#\n" null`, expr.Any, expr.StringLayout, false},
		{`"a#" 1`, expr.String, expr.JSONLayout, false},
		{`{"a":#} [#] "s" 1 true null -`, expr.Any, expr.JSONLayout, false},
		{"-", expr.Int, expr.JSONLayout, true},
	} {
		t.Run(fmt.Sprintf("%.40s", c.cells), func(t *testing.T) {
			r := newRig(t, 64<<20, 1<<30)
			cells := strings.Fields(c.cells)
			r.load(500, func(row int) string {
				if cell := cells[row%len(cells)]; cell != "-" {
					return `{"v":` + strings.ReplaceAll(cell, "#", fmt.Sprint(row)) + "}"
				}
				return "{}"
			})
			q := request("t/*")
			q.Inputs = []expr.Input{input("v", c.kind)}
			r.check(q)
			r.cache.Evict(1)
			r.check(q)
			_, err := r.source.Scan(t.Context(), q, func(_ int, b *batch.Batch) error {
				if got := b.Column(0); got.Layout != c.layout || (got.Codes != nil) != c.dictionary {
					return fmt.Errorf("the layout is %d, with %d codes", got.Layout, len(got.Codes))
				}
				return nil
			})
			testkit.Must(t, err)
		})
	}
}

func TestColumnsAreCutIntoBatchesAcrossSegments(t *testing.T) {
	r := newRig(t, 64<<20, 1<<30)
	r.load(segmentRows+batchRows+77, func(row int) string {
		if row%97 == 0 {
			return `{"n": null}`
		}
		return fmt.Sprintf(`{"n": %d.5, "city": "c%d", "s": "s%d", "b": %t, "e": 1e%d}`,
			row, row%700, row, row%3 == 0, row%9)
	})
	r.check(request("t/*", "n", "city", "s", "b", "e"))
}

func TestATableHoldsHundredsOfColumns(t *testing.T) {
	r := newRig(t, 64<<20, 1<<30)
	var paths []string
	for i := range 200 {
		paths = append(paths, fmt.Sprint("c", i))
	}
	r.load(30, func(row int) string {
		return fmt.Sprintf(`{"%s": 1}`, strings.Join(paths, fmt.Sprintf(`": %d, "`, row)))
	})
	r.check(request("t/*", paths...))
	r.check(request("t/*", "other"))
	r.check(request("t/*", "c199"))
	testkit.Equal(t, r.scanCount(), 2)
	testkit.Equal(t, r.cache.Status().Columns, 200+1+maxInherited)
}

func TestAColumnHasTheNamesOfEachValuesMembers(t *testing.T) {
	r := newRig(t, 64<<20, 1<<30)
	r.load(100, func(row int) string { return []string{`{"a": 1, "b": 2}`, ` {"c": 3} `, "text"}[row%3] })
	q := request("t/*", "a")
	q.Inputs = append(q.Inputs, expr.Input{Source: expr.FromNames, Type: expr.Type{Kind: expr.String}})
	r.check(q)
	r.commit(put("t/1", `{"d": 4}`))
	r.check(q)
}

func TestARequestMayAskForShorterBatches(t *testing.T) {
	r := newRig(t, 64<<20, 1<<30)
	r.load(1000, numbered)
	q := request("t/*", "n", "s")
	q.MaxRows = 100
	q.Workers = 1
	r.check(q)
	longest := 0
	_, err := r.source.Scan(t.Context(), q, func(_ int, b *batch.Batch) error {
		longest = max(longest, b.Rows)
		return nil
	})
	testkit.Must(t, err)
	testkit.Equal(t, longest, 128)
}
