package history_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
)

func TestAnErasureIsDoneAgainIfTheDatabaseLosesABatchOfIt(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		r.Put("s/ann", "secret")
		r.Delete("s/ann")
		synctest.Wait()
		r.db.loseNextRows()
		r.erase("s/ann")
		testkit.Equal(r.t, r.db.rows("s"), nil)
	})
}

func TestARewriteIsDoneAgainIfTheDatabaseLosesABatchOfIt(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		r.Put("s/a", "old")
		synctest.Wait()
		r.db.loseNextRows()
		convert := func(c *change.Change) []byte { return []byte(strings.ReplaceAll(string(c.Value), "old", "new")) }
		testkit.Must(r.t, r.retry(func() error {
			return r.Partition.Storages.RewriteHistory(r.t.Context(), keyexpr.MustParse("s/*"), convert)
		}))
		testkit.Equal(r.t, r.changes("s/**", always), "put s/a new")
	})
}
