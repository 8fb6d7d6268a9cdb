package cluster_test

import (
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func TestHistoryIsMergedOverPartitionsAndSurvivesAChangeOfOwner(t *testing.T) {
	testkit.SkipIfShort(t, "it runs a cluster")
	t.Parallel()
	c := startNodes(t, fakeKafka(t), 2, "spread: [s]\nstorages: [{name: s, keys: 's/**', history: 1h}]")
	var want []string
	var receipts []wire.Receipt
	for n := range 24 {
		key := fmt.Sprint("s/", n%8)
		receipts = append(receipts, c.all[n%2].Set(key, fmt.Sprint(n)))
		if n%8 != 3 || n > 16 {
			want = append(want, fmt.Sprint(key, " ", n))
		}
	}
	_, err := c.all[1].EraseHistory(t.Context(), "s/3")
	testkit.Must(t, err)
	check := func() {
		t.Helper()
		var got []string
		for change, err := range c.all[0].History(t.Context(), "s/*", wire.HistoryOptions{Limit: 5}) {
			testkit.Must(t, err)
			got = append(got, fmt.Sprint(change.Key, " ", string(change.Bytes())))
		}
		testkit.Equal(t, got, want)
		q := query.Query{Keys: keyexpr.MustParse("s/*"), At: receipts[5].Version.Wall(), Count: true}
		result, err := c.all[0].Query(t.Context(), q)
		testkit.Must(t, err)
		testkit.Equal(t, *result.Count, 5)
	}
	check()
	c.all[1].Stop()
	c.waitBalanced()
	check()
}
