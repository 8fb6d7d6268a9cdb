package history_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
)

func TestAHistoryThatMissedChangesKeepsItsVersionsAndRefusesOnlyTheGap(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("with a crash at batch ", seed), func(t *testing.T) {
			run(t, seed, func(r *rig) {
				r.define("s", "s/**", "db", 20*time.Minute)
				start := moment()
				r.Commit(put("s/same", "1"), put("s/changed", "1"), put("s/gone", "1"))
				r.Put("s/same", "2")
				before := moment()
				time.Sleep(time.Minute)
				r.Put("s/gone", "2")
				synctest.Wait()
				restore := r.db.backUp("s")
				r.Commit(put("s/changed", "2"), put("s/new", "1"))
				r.Delete("s/gone")
				during := moment()
				time.Sleep(5 * time.Minute) // The log is trimmed.
				restore()
				r.db.crashAfter(int(seed))

				const present = "s/changed=2 s/new=1 s/same=2"
				_, err := r.tryAt("s/**", during)
				testkit.ErrorHas(r.t, err, "may lack changes between")
				r.db.crashAfter(0)
				after := moment()
				check := func() {
					r.t.Helper()
					for _, refused := range []query.TimeRange{{}, {Since: before, Until: after}, {Since: during}} {
						_, err := r.records("s/**", refused, 10)
						testkit.ErrorHas(r.t, err, "may lack changes between")
					}
					kept, err := r.records("s/**", query.TimeRange{Since: start, Until: before}, 3)
					testkit.Must(r.t, err)
					testkit.Equal(r.t, len(kept), 4)
					testkit.Equal(r.t, r.at("s/**", before), "s/changed=1 s/gone=1 s/same=2")
					testkit.Equal(r.t, r.at("s/**", after), present)
					testkit.Equal(r.t, r.changes("s/**", after), "")
				}
				check()
				r.Restart()
				r.define("s", "s/**", "other", 20*time.Minute)
				check()

				// A late put that is older than the resync still replaces what that wrote.
				testkit.Equal(r.t, r.late("s/same", "late", change.VersionAt(during)), true)
				const last = "s/changed=2 s/new=1 s/same=late"
				testkit.Equal(r.t, r.at("s/**", moment()), last)
				time.Sleep(25 * time.Minute)
				testkit.Equal(r.t, r.at("s/**", moment()), last)
				testkit.Equal(r.t, r.changes("s/**", always), "")
				testkit.Equal(r.t, len(r.other.rows("s")), 3)
			}, func(o *engine.Options) { o.LogKeep = time.Minute })
		})
	}
}

func TestKeysThatMoveBackToAStaleHistoryGetNoGap(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		start := moment()
		r.Put("s/a", "1")
		r.define("s", "s/**", "other", time.Hour)
		r.Put("s/a", "2")
		r.Put("s/a", "3")
		time.Sleep(5 * time.Minute) // The log is trimmed.
		r.define("s", "s/**", "db", time.Hour)
		testkit.Equal(r.t, r.changes("s/**", start), "put s/a 1; put s/a 2; put s/a 3")
	}, func(o *engine.Options) { o.LogKeep = time.Minute })
}
