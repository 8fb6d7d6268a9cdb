package history_test

import (
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

func TestAnEditThatWouldLoseVersionsNeedsConsent(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		r.Commit(put("s/a", "1"), put("s/a", "2"))
		all := keyexpr.MustParse("s/**")
		hour := wire.Duration(time.Hour)
		for _, definition := range []wire.Storage{
			{Keys: all, Volume: "db"},
			{Keys: all, Volume: "other"},
			{Keys: all, Volume: "db", History: wire.Duration(time.Minute)},
			{Keys: keyexpr.MustParse("s/b/**"), Volume: "db", History: hour},
		} {
			e := edit("s")
			_, err := r.Partition.Storages.Define(r.t.Context(), e, definition)
			testkit.ErrorHas(r.t, err, "would lose old versions")
			e.DryRun = true
			loss, err := r.Partition.Storages.Define(r.t.Context(), e, definition)
			testkit.Must(r.t, err)
			testkit.Equal(r.t, loss, wire.Loss{History: true})
		}
		testkit.Equal(r.t, r.changes("s/**", always), "put s/a 1; put s/a 2")
	})
}

func TestAnOldPutThatRevivesAKeyFollowsThePurgedDelete(t *testing.T) {
	run(t, 0, func(r *rig) {
		r.define("s", "s/**", "db", time.Hour)
		first := r.Put("s/a", "1")
		moment()
		r.Put("s/a", "2")
		r.Delete("s/a")
		deleted := moment()
		time.Sleep(5 * time.Minute)
		testkit.Equal(r.t, r.late("s/a", "revived", first.Version.Plus(1)), true)
		testkit.Equal(r.t, r.at("s/a", moment()), "s/a=revived")
		testkit.Equal(r.t, r.at("s/a", deleted), "")
		testkit.Equal(r.t, r.late("s/a", "again", first.Version.Plus(2)), true)
		testkit.Equal(r.t, r.changes("s/a", always), "put s/a 1; put s/a 2; delete s/a; put s/a revived; put s/a again")
		time.Sleep(2 * time.Hour)
		testkit.Equal(r.t, r.at("s/a", moment()), "s/a="+r.Get("s/a"))
	}, func(o *engine.Options) { o.Storages.Tombstones = time.Minute })
}
