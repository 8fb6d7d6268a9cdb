//go:build unix

package torture

import (
	"context"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// views is a part of the settings. Between them, the views read and write both spaces, and see updates, deletes,
// expiries and wildcards.
const views = `views:
  - name: totals
    from: events
    group_by: {last: n % 7}
    select: {rows: count(), total: sum(n), low: min(n), high: max(n), middle: "quantile(n, 0.5)"}
    key: "e/totals/{last}"
  - {name: overall, from: totals, select: {groups: count(), all: sum(rows), top: max(high)}, key: p/overall}
  - {name: pairs, from: "e/pair/*", select: {rows: count(), different: count_distinct(n)}, key: p/pairs}
  - {name: blobs, from: "p/blob/*", group_by: {size: length(key())}, select: {rows: count(), low: min(key())}}
  - {name: briefs, from: "brief/*", group_by: {name: key()}, select: {rows: count()}, key: "briefs/{name}"}
  - {name: swept, from: "e/swept/*", select: {rows: count()}}
  - {name: latest, from: "p/pair/*", key: "latest/{n}"}
`

// checkViews checks that each view equals its query. Once it returns, the views write no more.
func (w *faultRun) checkViews() {
	var infos []wire.ViewInfo
	var end change.Position
	w.retry(func(ctx context.Context) error {
		receipt, err := w.client.Put(ctx, "sentinel", nil)
		if err != nil {
			return err
		}
		end = receipt.Position
		infos, err = w.client.Views(ctx)
		return err
	})
	if len(infos) != strings.Count(views, "from: ") {
		w.failf("the hub has %d views", len(infos))
	}
	for _, v := range infos {
		got := w.valuesOf(query.Query{Keys: v.Keys, After: end})
		want := w.valuesOf(query.Query{Keys: v.Input, GroupBy: v.GroupBy, Select: v.Select, After: end})
		// Both keys that the copy reads have the same value.
		if want = slices.Compact(want); !slices.Equal(got, want) || v.FailedRows > 0 {
			w.failf("view %s has %v and %d failed rows, but its query gives %v", v.Name, got, v.FailedRows, want)
		}
	}
}

// valuesOf returns the values of a query's answer, sorted.
func (w *faultRun) valuesOf(q query.Query) (values []string) {
	w.retry(func(ctx context.Context) error {
		values = nil
		for row, err := range w.client.Rows(ctx, q) {
			if err != nil {
				return err
			}
			values = append(values, string(row.Bytes()))
		}
		return nil
	})
	slices.Sort(values)
	return values
}

// checkWholeCommits checks that the view of a pair of counters never had one without the other.
func (w *faultRun) checkWholeCommits(changes []wire.Change) {
	for _, c := range changes {
		value := string(c.Value)
		if c.Key == "p/pairs" && value != `{"rows":0,"different":0}` && value != `{"rows":2,"different":1}` {
			w.failf("a view showed half of a commit: %s", value)
		}
	}
}
