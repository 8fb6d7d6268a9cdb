package history_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

func TestThePagesOfAQueryOverVersionsReadOnlyTheirOwnKeys(t *testing.T) {
	testkit.SkipIfShort(t, "it needs many more versions than a scan reads ahead")
	const keys, rounds, limit = 3000, 7, 1000
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		var since time.Time
		for round := range rounds + 1 {
			var changes []change.Change
			for key := range keys {
				changes = append(changes, put(fmt.Sprintf("s/%04d", key), fmt.Sprint(round)))
			}
			r.Commit(changes...)
			if round == 0 {
				since = moment()
			}
		}
		synctest.Wait()
		q := query.Query{Keys: keyexpr.MustParse("s/*"), History: &query.TimeRange{Since: since}, Limit: limit}
		for page := range 3 {
			r.db.takeRowsRead()
			result, err := r.Partition.Storages.Query(r.t.Context(), &q, store.Reader{})
			testkit.Must(r.t, err)
			testkit.Equal(r.t, len(result.Rows), limit)
			for i, row := range result.Rows {
				n := page*limit + i
				testkit.Equal(r.t, row.Key+"="+string(row.Value), fmt.Sprintf("s/%04d=%d", n/rounds, 1+n%rounds))
			}
			q.Token = result.Token
			// To read the whole range takes two rows for each version.
			if rows := r.db.takeRowsRead(); rows > keys*rounds*2/3 {
				r.t.Errorf("page %d took %d rows", page, rows)
			}
		}
	})
}
