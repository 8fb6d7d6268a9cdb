package history_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

var always time.Time

func TestEveryVersionIsKeptAndNoInstantFallsInsideACommit(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		before := moment()
		receipt := r.Commit(put("s/a", "1"), put("s/b", "1"), put("s/a", "2"))
		r.Put("elsewhere", "1")
		r.Delete("s/b")
		testkit.Equal(r.t, r.changes("s/**", before), "put s/a 1; put s/b 1; put s/a 2; delete s/b")
		testkit.Equal(r.t, r.at("s/**", before), "")
		testkit.Equal(r.t, r.at("s/**", receipt.Version.Wall().Add(-2)), "s/a=2 s/b=1")
		testkit.Equal(r.t, r.at("s/**", time.Now().Add(time.Hour)), "s/a=2")
		_, err := r.tryAt("**", before)
		testkit.ErrorHas(r.t, err, "no storage keeps the history")
	})
}

func TestAnExpiryIsListedWhenItHappensAndALatePutAtItsOwnTime(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		brief := put("s/a", "brief")
		brief.Expires = time.Now().Add(time.Minute).UnixMilli()
		r.Commit(brief)
		alive := moment()
		r.Put("s/b", "1")
		time.Sleep(2 * time.Minute)
		testkit.Equal(r.t, r.changes("s/**", alive), "put s/b 1; expire s/a")
		testkit.Equal(r.t, r.at("s/a", alive), "s/a=brief")
		testkit.Equal(r.t, r.at("s/a", time.Now()), "")

		r.late("s/a", "late", change.VersionAt(alive))
		testkit.Equal(r.t, r.changes("s/**", alive), "put s/a late; put s/b 1; expire s/a")
		testkit.Equal(r.t, r.at("s/a", time.Now()), "s/a=late")
		time.Sleep(2 * time.Hour)
		testkit.Equal(r.t, r.at("s/a", time.Now()), "s/a=late")
	})
}

func TestThePresentRowsAreTheStartingPoint(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", 0)
		r.Put("s/old", "1")
		time.Sleep(2 * time.Hour)
		r.Put("s/a", "1")
		r.Put("s/a", "2")
		r.Put("s/gone", "1")
		r.Delete("s/gone")
		off := moment()
		r.define("s", "s/**", "db", time.Hour)
		on := moment()
		r.Put("s/a", "3")
		r.wantTooEarly("s/**", off)
		testkit.Equal(r.t, r.at("s/**", on), "s/a=2 s/old=1")
		testkit.Equal(r.t, r.changes("s/**", on), "put s/a 3")
		testkit.Equal(r.t, r.changes("s/**", always), "put s/a 2; put s/a 3")
	})
}

func TestKeysThatNeverHadAValueHaveAWholeHistoryAtOnce(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", 2*time.Hour)
		r.Put("s/a", "1")
		testkit.Equal(r.t, r.changes("s/**", time.Now().Add(-time.Hour)), "put s/a 1")
		r.wantTooEarly("s/**", time.Now().Add(-3*time.Hour))
	})
}

func TestOldVersionsAreRemovedExceptForTheValuesAtTheStartOfTheWindow(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", 24*time.Hour)
		r.Commit(put("s/a", "1"), put("s/a", "2"), put("s/gone", "1"))
		r.Delete("s/gone")
		early := moment()
		time.Sleep(2 * time.Hour)
		testkit.Equal(r.t, r.at("s/**", early), "s/a=2")

		r.defineWith(abandon("s"), "s/**", "db", time.Hour)
		r.wantTooEarly("s/**", early)
		testkit.Equal(r.t, len(r.db.rows("s")), 1)
		testkit.Equal(r.t, r.at("s/**", time.Now().Add(-time.Hour)), "s/a=2")

		r.define("s", "s/**", "db", 24*time.Hour)
		r.wantTooEarly("s/**", early)
		recent := moment()
		time.Sleep(3 * time.Hour)
		testkit.Equal(r.t, r.at("s/**", recent), "s/a=2")

		r.defineWith(abandon("s"), "s/**", "db", 0)
		testkit.Equal(r.t, len(r.db.rows("s")), 0)
		r.define("s", "s/**", "db", 24*time.Hour)
		r.wantTooEarly("s/**", recent)
	})
}

func TestHistoryMovesWithItsKeys(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.Put("t/x", "1")
		r.define("s", "s/**", "db", time.Hour)
		start := moment()
		r.Commit(put("s/a/1", "1"), put("s/b/1", "1"), put("s/a/1", "2"))
		const all = "put s/a/1 1; put s/b/1 1; put s/a/1 2"

		r.define("s", "s/**", "other", time.Hour)
		testkit.Equal(r.t, r.changes("s/**", start), all)

		// The keys that a storage gains start anew, and the others keep their start.
		r.define("s", "**", "other", time.Hour)
		testkit.Equal(r.t, r.changes("s/**", start), all)
		r.wantTooEarly("t/**", start)
		testkit.Equal(r.t, r.at("**", moment()), "s/a/1=2 s/b/1=1 t/x=1")

		r.define("b", "s/b/**", "db", time.Hour)
		r.defineWith(abandon("s"), "s/a/**", "other", time.Hour)
		testkit.Equal(r.t, r.changes("s/a/**", start), "put s/a/1 1; put s/a/1 2")
		testkit.Equal(r.t, r.changes("s/b/**", start), "put s/b/1 1")
		testkit.Equal(r.t, strings.Contains(strings.Join(r.other.rows("s"), " "), "s/b/1"), false)

		drop := edit("b")
		drop.Drop = true
		_, err := r.Partition.Storages.Remove(r.t.Context(), drop)
		testkit.Must(r.t, err)
		r.awaitLayout()
		testkit.Equal(r.t, len(r.db.rows("b")), 0)
	})
}

func TestADatabaseThatWentBackCatchesUpAndAnEmptiedOneBeginsAgain(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		start := moment()
		r.Put("s/a", "1")
		synctest.Wait()
		restore := r.db.backUp("s")
		r.Put("s/a", "2")
		synctest.Wait()
		restore()
		testkit.Equal(r.t, r.changes("s/**", start), "put s/a 1; put s/a 2")

		r.db.empty("s")
		r.wantTooEarly("s/**", start)
		testkit.Equal(r.t, r.at("s/**", moment()), "s/a=2")
	})
}

func TestNothingBringsAnErasedVersionBack(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", 100*time.Hour)
		start := moment()
		first := r.Put("s/a", "secret")
		r.Put("s/b", "1")
		synctest.Wait()
		restore := r.db.backUp("s")
		r.Put("s/a", "secret too")
		present := r.Put("s/a", "public")
		testkit.Equal(r.t, r.erase("s/a").Present, present.Version)
		testkit.Equal(r.t, r.changes("s/**", start), "put s/b 1; put s/a public")
		r.Delete("s/a")
		testkit.Equal(r.t, r.erase("s/a").Present.IsZero(), true)
		wantErased := func(db *volume) {
			r.t.Helper()
			testkit.Equal(r.t, r.changes("s/**", start), "put s/b 1")
			testkit.Equal(r.t, strings.Contains(strings.Join(db.rows("s"), " "), "s/a"), false)
		}
		wantErased(r.db)

		restore()
		wantErased(r.db)
		restore()
		r.Restart()
		wantErased(r.db)

		time.Sleep(5 * time.Minute) // The tombstone is purged, so the hub takes the old put from a link.
		testkit.Equal(r.t, r.late("s/a", "secret", first.Version), true)
		wantErased(r.db)
		r.define("s", "s/**", "other", 100*time.Hour)
		wantErased(r.other)

		r.Put("s/a", "new")
		testkit.Equal(r.t, r.changes("s/a", start), "put s/a new")
	}, func(o *engine.Options) { o.Storages.Tombstones = time.Minute })
}

func TestAReadNoticesADatabaseThatLostOnlyAnErasure(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		r.Put("s/a", "secret")
		r.Delete("s/a")
		synctest.Wait()
		restore := r.db.backUp("s")
		r.erase("s/a")
		synctest.Wait()
		restore()
		testkit.Equal(r.t, r.changes("s/**", always), "")
	})
}

func TestTheLogIsKeptForAHistoryThatIsBehindAndForNoOther(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", 100*time.Hour)
		start := moment()
		r.Put("elsewhere", strings.Repeat("x", 200<<10))
		first := r.Put("s/a", "1")
		time.Sleep(5 * time.Minute)
		testkit.Equal(r.t, r.Partition.Feed.Base().Index >= first.Position.Index, true)

		r.db.setHistoryDown(true)
		second := r.Put("s/a", "2")
		r.Restart()
		time.Sleep(5 * time.Minute)
		testkit.Equal(r.t, r.Partition.Feed.Base().Index < second.Position.Index, true)
		status, _ := r.Partition.Storages.Named("s")
		testkit.Equal(r.t, []wire.State{status.Status().State, status.Status().History.State},
			[]wire.State{wire.Live, wire.Down})
		r.db.setHistoryDown(false)
		testkit.Equal(r.t, r.changes("s/**", start), "put s/a 1; put s/a 2")
	}, func(o *engine.Options) { o.LogKeep = time.Minute })
}

func TestARewriteConvertsEveryVersionAndAHistoryThatMissedItBeginsAgain(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		r.Put("s/base", "old")
		time.Sleep(2 * time.Hour)
		start := moment()
		r.Commit(put("s/a", "old"), put("s/a", "fits"), put("s/not/this", "old"))
		synctest.Wait()
		restore := r.db.backUp("s")
		convert := func(c *change.Change) []byte { return []byte(strings.ReplaceAll(string(c.Value), "old", "new")) }
		testkit.Must(r.t, r.Partition.Storages.RewriteHistory(r.t.Context(), keyexpr.MustParse("s/*"), convert))
		r.Restart()
		testkit.Equal(r.t, r.changes("s/**", start), "put s/a new; put s/a fits; put s/not/this old")
		testkit.Equal(r.t, r.at("s/**", start), "s/base=new")
		restore()
		r.wantTooEarly("s/**", start)
	})
}

func TestAReadCostsWhatItReturns(t *testing.T) {
	testkit.SkipIfShort(t, "it needs many more rows than a read may take")
	const keys, rounds = 160, 13
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		var moments []time.Time
		for round := range rounds {
			moments = append(moments, moment())
			var changes []change.Change
			for key := range keys {
				changes = append(changes, put(fmt.Sprintf("s/%d/%d", key/4, key%4), fmt.Sprint(round)))
				changes = append(changes, put("s/hot", fmt.Sprint(round)))
			}
			r.Commit(changes...)
		}
		synctest.Wait()
		for _, c := range []struct {
			keys                 string
			during               query.TimeRange
			limit, changes, rows int
		}{
			{"s/7/1", query.TimeRange{}, 1000, rounds, 2 * rounds},
			{"s/hot", query.TimeRange{Since: moments[9], Until: moments[10]}, 1000, keys, 2 * keys},
			{"s/7/*", query.TimeRange{Since: moments[9], Until: moments[12]}, 1000, 12, 2*12 + 4*8},
			{"s/hot", query.TimeRange{}, 500, keys * rounds, 2*keys*rounds + 50},
			// Each page looks at a bounded number of keys before it takes the index.
			{"s/**", query.TimeRange{}, 1000, 2 * keys * rounds, 4*keys*rounds + 5*1100},
		} {
			r.db.takeRowsRead()
			records, err := r.records(c.keys, c.during, c.limit)
			testkit.Must(r.t, err)
			testkit.Equal(r.t, len(records), c.changes)
			if rows := r.db.takeRowsRead(); rows > c.rows {
				r.t.Errorf("%d changes of %s took %d rows, want at most %d", c.changes, c.keys, rows, c.rows)
			}
		}
		testkit.Equal(r.t, r.at("s/hot", moments[8]), "s/hot=7")
		if rows := r.db.takeRowsRead(); rows > 20 {
			r.t.Errorf("the value of one key at a time took %d rows", rows)
		}
	})
}

func TestAFewChangesAmongManyAreFoundInOnePassOverTheIndex(t *testing.T) {
	const keys = 3000
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		var changes []change.Change
		for key := range keys {
			changes = append(changes, put(fmt.Sprintf("s/%d/common", key), "1"))
		}
		r.Commit(append(changes, put("s/1/rare", "1"), put("s/2/rare", "1"))...)
		synctest.Wait()
		r.db.takeRowsRead()
		records, err := r.records("s/*/rare", query.TimeRange{}, 100)
		testkit.Must(r.t, err)
		testkit.Equal(r.t, len(records), 2)
		if rows := r.db.takeRowsRead(); rows > 2*keys {
			r.t.Errorf("the read took %d rows", rows)
		}
	})
}

func TestThePagesOfAQueryAtATimeReadOnlyTheirOwnKeys(t *testing.T) {
	testkit.SkipIfShort(t, "it needs many more keys than a scan reads ahead")
	const keys, limit = 20_000, 1000
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		var changes []change.Change
		var want []string
		for key := range keys {
			want = append(want, fmt.Sprintf("s/%05d", key))
			if key/100 == 9 {
				// These lie around the end of the first page, and are stored in the order of their hashes.
				want[key] = fmt.Sprintf("s/009%s%d", strings.Repeat("x", 450), key)
			}
			changes = append(changes, put(want[key], "1"))
		}
		r.Commit(changes...)
		q := query.Query{Keys: keyexpr.MustParse("s/*"), At: moment(), Limit: limit - 50}
		r.Delete(want[0])
		synctest.Wait()
		var got []string
		for page := range 3 {
			r.db.takeRowsRead()
			result, err := r.Partition.Storages.Query(r.t.Context(), &q, store.Reader{})
			testkit.Must(r.t, err)
			for _, row := range result.Rows {
				got = append(got, row.Key)
			}
			q.Token = result.Token
			// The scan runs a few batches ahead of the count of its rows.
			if rows := r.db.takeRowsRead(); rows > keys/3 {
				r.t.Errorf("page %d took %d rows", page, rows)
			}
		}
		testkit.Equal(r.t, got, want[:3*q.Limit])
	})
}
