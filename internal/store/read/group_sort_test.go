package read

import (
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

const spilledGroups = 5000

// scanIntoShards groups four rows into each of spilledGroups groups, with three workers and little memory.
func scanIntoShards(t *testing.T, space *spill.Space) (*aggregate.Plan, *Grouping, error) {
	t.Helper()
	const members = `"group_by": {"g": "n %% %d"}, "select": {"d": "count_distinct(n)", "p": "quantile(n, 0.5)"}`
	q := parse(t, "t/*", fmt.Sprintf(members, spilledGroups))
	plan, err := aggregate.Compile(aggregate.Spec{GroupBy: q.GroupBy, Select: q.Select}, expr.Options{})
	testkit.Must(t, err)
	grouping := NewGrouping(plan, space, 64<<10)
	grouping.workerCount = 3
	t.Cleanup(func() {
		testkit.Must(t, grouping.Close())
		testkit.Equal(t, space.Usage().Bytes, 0)
	})
	_, err = ScanAll(t.Context(), []Target{newTable(4 * spilledGroups)}, q, Reader{}, time.Now(), grouping.Scan())
	return plan, grouping, err
}

func checkSpilledGroup(t *testing.T, values []expr.Value) int64 {
	t.Helper()
	group := values[0].Int()
	if values[1].Int() != 4 || values[2].Int() != group+spilledGroups {
		t.Errorf("group %d has %d values and the median %d", group, values[1].Int(), values[2].Int())
	}
	return group
}

func TestEachWorkerFinishesWholeSpilledGroupsInOrderUntilItHasEnough(t *testing.T) {
	_, grouping, err := scanIntoShards(t, spill.InMemory(1<<30))
	testkit.Must(t, err)
	const enough = 4000
	got := make([][]int64, grouping.Workers())
	stops := make([]int, grouping.Workers())
	testkit.Must(t, grouping.FinishSorted(t.Context(), func(worker int, _ []byte, values []expr.Value) error {
		group := checkSpilledGroup(t, values)
		if group >= enough {
			stops[worker]++
			return ErrEnoughGroups
		}
		got[worker] = append(got[worker], group)
		return nil
	}))
	testkit.Equal(t, stops, []int{1, 1, 1})
	for _, groups := range got {
		testkit.Equal(t, slices.IsSorted(groups) && len(groups) > enough/4, true)
	}
	testkit.Equal(t, len(slices.Concat(got...)), enough)
}

func TestAPartialResultHasTheGroupsOfAllShardsInOrder(t *testing.T) {
	plan, grouping, err := scanIntoShards(t, spill.InMemory(1<<30))
	testkit.Must(t, err)
	var next int64
	finisher := plan.NewFinisher(func(_ []byte, values []expr.Value) error {
		testkit.Equal(t, checkSpilledGroup(t, values), next)
		next++
		return nil
	})
	testkit.Must(t, grouping.Emit(t.Context(), finisher))
	testkit.Must(t, finisher.Close())
	testkit.Equal(t, next, spilledGroups)
}

func TestShardsCountTogetherAgainstTheDiskLimit(t *testing.T) {
	_, _, err := scanIntoShards(t, spill.InMemory(100<<10))
	testkit.Equal(t, wire.CodeOf(err), wire.LimitExceeded)
}
