package viewrunner_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

type values = map[string]string

// onOneAndTwoPartitions runs a test with both stages together, and with an input stage apart from the output stage.
func onOneAndTwoPartitions(t *testing.T, test func(*testing.T, *rig), edits ...func(*engine.Options)) {
	for partitions := 1; partitions <= 2; partitions++ {
		synctest.Test(t, func(t *testing.T) { test(t, newRig(t, partitions, edits...)) })
	}
}

// many returns puts of the keys in/FROM up to in/TO, each with x = 1.
func many(from, to, groups int) (changes []change.Change) {
	for n := from; n < to; n++ {
		changes = append(changes, put(fmt.Sprint("in/", n), `{"g":%d,"x":1}`, n%groups))
	}
	return changes
}

func TestAWriteShowsWithoutWaitingForATimer(t *testing.T) {
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		r.define(sums(t))
		for _, rows := range []int{1, 2, 3000} {
			time.Sleep(10 * time.Second)
			r.write(many(0, rows, 1)...)
			synctest.Wait()
			want := values{"sums/0": fmt.Sprintf(`{"g":0,"s":%d}`, rows)}
			testkit.Equal(t, valuesOf(r.stored("sums/*", r.end())), want)
		}
	})
}

func TestALoadWritesEachGroupOnlyAFewTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.define(sums(t))
		for n := range 40 {
			r.write(many(n*1000, (n+1)*1000, 1000)...)
			time.Sleep(5 * time.Millisecond)
		}
		testkit.Equal(t, r.read("sums/7"), values{"sums/7": `{"g":7,"s":40}`})
		if commits := len(r.commitsOf("sums")); commits > 4 {
			t.Fatalf("40 commits of a load became %d of the view", commits)
		}
	})
}

func TestTheLargestCommitStaysOneCommit(t *testing.T) {
	testkit.SkipIfShort(t, "it writes 100,000 keys")
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.define(sums(t))
		r.read("sums/*")
		r.write(many(0, change.MaxCommitChanges, change.MaxCommitChanges)...)
		r.read("sums/0")
		commits := r.commitsOf("sums")
		testkit.Equal(t, len(commits), 1)
		testkit.Equal(t, len(commits[0].Changes), change.MaxCommitChanges)
	})
}

func TestAnIdleViewStopsWritingAndLetsTheLogBeTrimmed(t *testing.T) {
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		r.define(sums(t), copyView())
		r.write(many(0, 10, 2)...)
		time.Sleep(time.Second)
		r.write(put("other/a", "1"))
		feed := r.nodeOf("other/a").Partition.Feed
		written := feed.End()
		time.Sleep(3 * time.Minute)
		end := r.end()
		time.Sleep(3 * time.Minute)
		testkit.Equal(t, r.end(), end)
		testkit.Equal(t, feed.Base().Index >= written.Index, true)
		testkit.Equal(t, r.status("sums"), wire.ViewStatus{State: wire.Live})
	}, func(o *engine.Options) { o.LogKeep = 30 * time.Second })
}

func TestExpiredRowsStayCountedIfTheViewKeepsThem(t *testing.T) {
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		v := sums(t)
		v.KeepExpired = true
		r.define(v)
		brief := func(key string, x int) change.Change {
			c := put(key, `{"g":0,"x":%d}`, x)
			c.Expires = time.Now().Add(time.Second).UnixMilli()
			return c
		}
		r.write(brief("in/a", 1), brief("in/b", 10), brief("in/c", 100))
		r.write(brief("in/b", 20), remove("in/c"))
		time.Sleep(time.Second)
		r.write(brief("in/a", 1000)) // The key's expiry is due, but not logged yet.
		time.Sleep(5 * time.Second)
		r.write(remove("in/a"), put("in/b", `{"g":0,"x":300}`))
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":1321}`})
	})
}

func TestEveryPutOnVolumeNoneCountsOnce(t *testing.T) {
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		r.loseEvery.Store(3)
		r.define(sums(t))
		for n := range 10 {
			r.write(many(0, 5, 1)...)
			r.write(remove("in/0"))
			r.nodes[n%len(r.nodes)].restart()
		}
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":50}`})
	}, onVolume("in/*", "none"))
}

func TestFailuresAreReportedUntilTheyAreFixed(t *testing.T) {
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		spec := aggregate.Spec{GroupBy: named("g"), Select: named("s=sum(x);r=int(sum(x))")}
		r.define(aggregateView(t, "sums", "in/*", spec))
		failures := func() values {
			status := r.status("sums")
			listed := values{}
			for _, f := range status.Failures {
				listed[f.Key] = f.Reason
			}
			testkit.Equal(t, status.FailedRows, int64(len(listed)))
			return listed
		}
		r.write(
			put("in/number", `{"g":1,"x":1}`), put("in/string", `{"g":"1","x":2}`), put("in/null", `{"x":3}`),
			put("in/wrong", `{"g":1,"x":"four"}`), put("in/huge", `{"g":2,"x":1e30}`),
		)
		testkit.Equal(t, r.read("sums/*"), values{"sums/1": `{"g":1,"s":1,"r":1}`})
		listed := failures()
		testkit.Equal(t, len(listed), 4)
		for key, words := range (values{
			"sums/1":         "several groups",
			"the group null": "null cannot",
			"in/wrong":       `select "s"`,
			"sums/2":         `select "r"`,
		}) {
			if !strings.Contains(listed[key], words) {
				t.Fatalf("%s is not listed with %q: %q", key, words, listed)
			}
		}
		r.write(remove("in/number"), remove("in/wrong"), put("in/null", `{"g":2,"x":3}`), remove("in/huge"))
		testkit.Equal(t, r.read("sums/*"), values{"sums/1": `{"g":"1","s":2,"r":2}`, "sums/2": `{"g":2,"s":3,"r":3}`})
		testkit.Equal(t, failures(), values{})
	})
}

// secondVolume puts some keys on a volume of each partition's own, which it adds to a list.
func secondVolume(keys, name string, list *[]*enginetest.Volume) func(*engine.Options) {
	return func(o *engine.Options) {
		volume := enginetest.NewVolume()
		*list = append(*list, volume)
		o.Storages.Volumes[name] = volume
		onVolume(keys, name)(o)
	}
}

func TestOldRowsAreServedUntilARebuildIsDoneAndRemovalLeavesNothing(t *testing.T) {
	var inputs []*enginetest.Volume
	onOneAndTwoPartitions(t, func(t *testing.T, r *rig) {
		r.define(sums(t))
		r.write(many(0, 20, 2)...)
		old := r.read("sums/**")
		oldState := r.stateKeys()

		inputs[len(inputs)-1].SetDown(true)
		spec := aggregate.Spec{GroupBy: named(`g=concat("by/", x)`), Select: named("n=count()")}
		v := aggregateView(t, "sums", "in/*", spec)
		v.Retired = []keyexpr.Expr{v.Keys}
		v.Keys = keyexpr.MustParse("sums/by/*")
		r.define(v)
		time.Sleep(time.Minute)
		testkit.Equal(t, r.status("sums").State, wire.Down)
		testkit.Equal(t, valuesOf(r.stored("sums/**", r.end())), old)

		inputs[len(inputs)-1].SetDown(false)
		testkit.Equal(t, r.read("sums/**"), values{"sums/by/1": `{"g":"by/1","n":20}`})
		for _, key := range r.stateKeys() {
			if strings.HasPrefix(key, "view-states/") && slices.Contains(oldState, key) {
				t.Fatalf("the rebuild has left the record %s", key)
			}
		}

		removed := *v
		removed.Removing = true
		r.define(&removed)
		testkit.Equal(t, r.read("sums/**"), values{})
		testkit.Equal(t, r.stateKeys(), nil)
	}, secondVolume("in/*", "slow", &inputs))
}

func TestAViewThatStandsStillDelaysNoWriterAndCatchesUpAfterTheLogIsTrimmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, func(o *engine.Options) { o.LogBudget = 256 << 10 })
		v := sums(t)
		r.define(v)
		r.write(many(0, 100, 3)...)
		r.read("sums/*")
		stuck := make(chan struct{})
		slow := *v
		slow.GroupKey = blockingKey(v.GroupKey, stuck)
		r.define(&slow)
		r.write(remove("in/1"))
		synctest.Wait()
		n := r.nodes[0]
		behind := n.Partition.Feed.End()
		for i := 2; i < 100; i++ {
			n.Commit(remove(fmt.Sprint("in/", i)), put("other/filler", "%s", strings.Repeat("x", 10_000)))
			time.Sleep(100 * time.Millisecond)
		}
		n.Put("in/new", `{"g":7,"x":7}`)
		testkit.Equal(t, n.Partition.Feed.Base().Index > behind.Index, true)
		close(stuck)
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":1}`, "sums/7": `{"g":7,"s":7}`})
	})
}

func blockingKey[G any](key func(G) (string, error), until <-chan struct{}) func(G) (string, error) {
	return func(group G) (string, error) {
		<-until
		return key(group)
	}
}

// memory is a volume whose storages are empty whenever they are opened.
type memory struct{ *enginetest.Volume }

func (memory) Open(ctx context.Context, spec storage.Spec) (storage.Driver, error) {
	return enginetest.NewVolume().Open(ctx, spec)
}

func inMemory(keys string) func(*engine.Options) {
	return func(o *engine.Options) {
		o.Storages.Volumes["memory"] = memory{}
		onVolume(keys, "memory")(o)
	}
}

func TestAViewForgetsAnInputInMemoryAtARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, inMemory("in/*"))
		r.define(sums(t))
		r.write(many(0, 10, 2)...)
		testkit.Equal(t, len(r.read("sums/*")), 2)
		r.nodes[0].restart()
		r.write(many(0, 1, 2)...)
		testkit.Equal(t, len(r.stored("in/*", r.end())), 1)
		testkit.Equal(t, r.read("sums/*"), values{"sums/0": `{"g":0,"s":1}`})
	})
}

func TestAViewInMemoryGetsItsRowsBackAtARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, inMemory("sums/*"))
		r.define(sums(t))
		r.write(many(0, 10, 2)...)
		rows := r.read("sums/*")
		r.nodes[0].restart()
		testkit.Equal(t, r.read("sums/*"), rows)
	})
}
