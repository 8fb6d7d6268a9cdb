package viewrunner_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

func TestARewriteThatArrivesAfterItsRowHasExpiredIsNotCountedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		v := sums(t)
		v.KeepExpired = true
		r.define(v)
		row := put("in/a", `{"g":0,"x":1}`)
		row.JSON = true
		row.Expires = time.Now().Add(time.Second).UnixMilli()
		row.Version = r.nodes[0].Commit(row).Version.Behind(1)
		time.Sleep(5 * time.Second)

		rewrite := change.Commit{
			Changes:    []change.Change{row},
			Attributes: map[string]string{wire.AttributeRewrite: "true"},
		}
		_, err := r.nodes[0].Partition.Merge(t.Context(), []change.Commit{rewrite})
		testkit.Must(t, err)
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":1}`})
	})
}

func TestOnlyAnAdminOfTheHubLearnsWhatHoldsUpAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var volumes []*enginetest.Volume
		r := newRig(t, 1, secondVolume("sums/*", "remote", &volumes))
		r.define(sums(t))
		volumes[0].SetDown(true)
		removed := sums(t)
		removed.Removing = true
		r.set(removed)
		err := r.nodes[0].service.Sync(t.Context(), "sums")
		testkit.ErrorHas(t, err, "remote")
		if public := wire.AsProblem(err, wire.Internal).Public().Detail; strings.Contains(public, "remote") {
			t.Fatalf("any author of a view is told: %s", public)
		}
	})
}

func TestAViewWhoseOwnKeysAreNotStoredLogsItsRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, onVolume("sums/*", "none"))
		r.write(many(0, 3, 1)...)
		r.define(sums(t))
		time.Sleep(time.Second)
		r.write(many(3, 5, 1)...)
		time.Sleep(time.Second)
		testkit.Equal(t, r.status("sums"), wire.ViewStatus{State: wire.Live})
		var logged []string
		for _, commit := range r.commitsOf("sums") {
			logged = append(logged, string(commit.Changes[0].Value))
		}
		testkit.Equal(t, logged, []string{`{"g":0,"s":3}`, `{"g":0,"s":5}`})
	})
}

func TestARewriteFromALinkIsNoFurtherEventOnVolumeNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, onVolume("in/*", "none"))
		r.define(sums(t))
		row := put("in/a", `{"g":0,"x":1}`)
		row.JSON = true
		row.Version = change.VersionAt(time.Now())
		rewritten := row
		rewritten.Version = row.Version.Behind(1)
		merged, err := r.nodes[0].Partition.Merge(t.Context(), []change.Commit{
			{Changes: []change.Change{row}},
			{Changes: []change.Change{rewritten}, Attributes: map[string]string{wire.AttributeRewrite: "true"}},
		})
		testkit.Must(t, err)
		testkit.Equal(t, merged, 2)
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":1}`})
	})
}

func TestAViewFailsIfTheLogOfAnInputHasGoneBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2)
		r.define(sums(t))
		r.read("sums/*")
		input := r.nodes[1-r.nodeOf("sums/0").Partition.Number]
		earlier := commitlog.Record{Key: catalog.ViewInputs + "/sums"}
		var err error
		earlier.Value, err = input.Log.Get(earlier.Key)
		testkit.Must(t, err)
		for n := range 2 {
			r.write(many(n*20, (n+1)*20, 1)...)
			r.read("sums/*")
		}

		input.stop()
		testkit.Must(t, input.Partition.Sequencer.Write(t.Context(), nil, earlier))
		input.start()
		synctest.Wait()
		status := r.status("sums")
		testkit.Equal(t, status.State, wire.Failed)
		testkit.Equal(t, strings.Contains(status.Error, "disagree on what was counted"), true)
	})
}

// limited is a volume in memory that has a limit on the size of a value.
type limited struct {
	memory
	valueBytes *int
}

func (l limited) Traits() storage.Traits {
	return storage.Traits{InProcess: true, ValueBytes: *l.valueBytes}
}

func TestARowThatWasTooLargeIsPublishedOnceItsHomeTakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := 5
		r := newRig(t, 1, inMemory("sums/*"), func(o *engine.Options) {
			o.Storages.Volumes["memory"] = limited{valueBytes: &limit}
		})
		r.define(sums(t))
		r.write(many(0, 2, 1)...)
		testkit.Equal(t, r.read("sums/*"), values{})
		testkit.Equal(t, r.status("sums").FailedRows, 1)

		limit = 100
		r.nodes[0].restart()
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":2}`})
		testkit.Equal(t, r.status("sums").FailedRows, 0)
	})
}

func TestARowThatWasTooLargeForAReplicaIsPublishedOnceThatIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, func(o *engine.Options) { o.Storages.Volumes["small"] = limited{valueBytes: new(5)} })
		storages := r.nodes[0].Partition.Storages
		edit := store.Edit{Name: "replica", May: func(keyexpr.Expr) error { return nil }}
		_, err := storages.Define(t.Context(), edit, wire.Storage{Keys: keyexpr.MustParse("sums/*"), Volume: "small"})
		testkit.Must(t, err)
		r.define(sums(t))
		r.write(many(0, 2, 1)...)
		testkit.Equal(t, r.read("sums/*"), values{})
		testkit.Equal(t, r.status("sums").FailedRows, 1)

		_, err = storages.Remove(t.Context(), edit)
		testkit.Must(t, err)
		time.Sleep(time.Minute)
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":2}`})
		testkit.Equal(t, r.status("sums").FailedRows, 0)
	})
}
