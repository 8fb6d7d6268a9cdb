package viewrunner_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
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
