package router_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func TestAnotherNodeEvaluatesExpressionsWithItsOwnSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNetwork(t)
		n.owner.Secrets = func(string) ([]byte, error) { return []byte("key"), nil }
		for i := range 20 {
			_, err := n.front.Commit(t.Context(), put("", fmt.Sprint("spread/", i), i))
			testkit.Must(t, err)
		}
		count := func(text string) (int, error) {
			filter, err := query.ParseFilter(text)
			testkit.Must(t, err)
			q := &query.Query{Keys: keyexpr.MustParse("spread/*"), Filter: filter}
			result, err := n.front.Query(t.Context(), q, router.Reader{})
			if err != nil {
				return 0, err
			}
			return len(result.Rows), nil
		}
		got, err := count(`n > 3 and n % 2 = 0 and length(hmac(key(), "k")) = 64`)
		testkit.Must(t, err)
		testkit.Equal(t, got, 8)

		_, err = count(`n = 7 and lower(n) = "x"`)
		testkit.ErrorHas(t, err, `fails on key "spread/7"`)
		testkit.Equal(t, wire.CodeOf(err), wire.Invalid)

		odd := engine.Selection{Keys: keyexpr.MustParse("spread/*"), Filter: "n % 2 = 1"}
		deleted, err := n.front.Wildcard(t.Context(), sequencer.Dedup{}, "", odd, change.Change{Op: change.Delete})
		testkit.Must(t, err)
		left, err := count("n % 2 = 0")
		testkit.Must(t, err)
		testkit.Equal(t, []int{deleted.Count, left}, []int{10, 10})
	})
}
