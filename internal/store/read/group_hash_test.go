package read

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// groupUnordered returns the rows of an aggregate of some rows as sorted JSON. It ends its scan with afterScan.
func groupUnordered(ctx context.Context, t *testing.T, space *spill.Space, memory, rows int, members string,
	afterScan func()) ([]string, error) {
	t.Helper()
	q := parse(t, "t/*", members)
	spec := aggregate.Spec{GroupBy: q.GroupBy, Select: q.Select, Having: q.Having}
	plan, err := aggregate.Compile(spec, expr.Options{})
	testkit.Must(t, err)
	grouping := NewGrouping(plan, space, memory)
	grouping.workerCount = 3
	grouping.ForgoOrder()
	defer func() {
		testkit.Must(t, grouping.Close())
		testkit.Equal(t, space.Usage().Bytes, 0)
	}()
	if _, err := ScanAll(ctx, []Target{newTable(rows)}, q, Reader{}, time.Now(), grouping.Scan()); err != nil {
		return nil, err
	}
	afterScan()
	got := make([][]string, grouping.Workers())
	finished, err := grouping.FinishUnordered(ctx, func(worker int, _ []byte, values []expr.Value) error {
		got[worker] = append(got[worker], string(plan.AppendRow(nil, values)))
		return nil
	})
	testkit.Equal(t, finished || err != nil, true)
	return slices.Sorted(slices.Values(slices.Concat(got...))), err
}

const manyGroups = `"group_by": {"g": "n % 9000"}, "select": {"s": "sum(n)", "m": "max(n)"}, "having": "count() > 2"`

func TestGroupsInBucketsAreThoseInMemory(t *testing.T) {
	const rows = 20_000
	longText := fmt.Sprintf("concat(n %% 700, '%02000d')", 0)
	for members, groups := range map[string]int{
		manyGroups: 2000,
		`"group_by": {"g": "` + longText + `"}, "select": {"n": "count()"}`:                          700,
		`"select": {"a": "count_distinct(n % 9000)", "b": "count_distinct(n)", "s": "sum(n * 0.1)"}`: 1,
	} {
		want, err := groupUnordered(t.Context(), t, spill.InMemory(0), 1<<30, rows, members, func() {})
		testkit.Must(t, err)
		testkit.Equal(t, len(want), groups)
		// With the least memory, the buckets are too large and have to be sorted.
		for _, memory := range []int{16 << 10, 512 << 10} {
			space := spill.InMemory(1 << 30)
			got, err := groupUnordered(t.Context(), t, space, memory, rows, members, func() {})
			testkit.Must(t, err)
			testkit.Equal(t, got, want)
			testkit.Equal(t, space.Usage().Written > 0, true)
		}
	}
}

func TestAnUnorderedAggregateOfNoRowsHasOneRow(t *testing.T) {
	members := `"select": {"d": "count_distinct(n)", "s": "sum(n)"}`
	got, err := groupUnordered(t.Context(), t, spill.InMemory(0), 1<<20, 0, members, func() {})
	testkit.Must(t, err)
	testkit.Equal(t, got, []string{`{"d":0,"s":null}`})
}

func TestBucketsCountTogetherAgainstTheDiskLimit(t *testing.T) {
	_, err := groupUnordered(t.Context(), t, spill.InMemory(20<<10), 64<<10, 20_000, manyGroups, func() {})
	testkit.Equal(t, wire.CodeOf(err), wire.LimitExceeded)
}

func TestBucketsAreNotFinishedForAClientThatHasLeft(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, err := groupUnordered(ctx, t, spill.InMemory(1<<30), 64<<10, 20_000, manyGroups, cancel)
	testkit.Equal(t, errors.Is(err, context.Canceled), true)
	testkit.Equal(t, len(got), 0)
}
