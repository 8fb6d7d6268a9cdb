package store_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// bare is a Set on a log, with no hub around it. Its volumes are "db" and "other".
type bare struct {
	*store.Set
	t         *testing.T
	db, other *hubtest.Database
}

func declare(name, keys, volume string) store.Config {
	return store.Config{Name: name, Storage: wire.Storage{Keys: keyexpr.MustParse(keys), Volume: volume}}
}

func edit(name string) store.Edit {
	return store.Edit{Name: name, May: func(keyexpr.Expr) error { return nil }}
}

func errorOf(_ wire.Loss, err error) error { return err }

func open(t *testing.T, storages ...store.Config) bare {
	databases := hubtest.New(t, "")
	return openOn(t, databases.Database("db"), databases.Database("other"), storages...)
}

// openOn returns a Set on a new log, whose default storage is on db.
func openOn(t *testing.T, db, other *hubtest.Database, storages ...store.Config) bare {
	rig := enginetest.Start(t, func(o *engine.Options) {
		o.Storages.Storages = append(slices.Clip(storages), declare("default", "**", "db"))
		o.Storages.Volumes = map[string]storage.Volume{"db": db, "other": other}
		o.Storages.SinkVolumes = []string{"events"}
		o.Storages.Timeout = time.Minute
		o.Storages.Columns = columns.New(columns.Options{Memory: 8 << 20, Space: spill.InMemory(0), Logger: o.Logger})
	})
	return bare{Set: rig.Partition.Storages, t: t, db: db, other: other}
}

func (b bare) define(name, keys, volume string) {
	b.t.Helper()
	testkit.Must(b.t, errorOf(b.Define(b.t.Context(), edit(name), declare(name, keys, volume).Storage)))
}

func put(key, value string) change.Change {
	return change.Change{Op: change.Put, Key: key, Value: []byte(value)}
}

func (b bare) log(changes ...change.Change) uint64 {
	request := &sequencer.Request{Commit: change.Commit{Changes: changes}}
	result, err := b.Sequencer.Submit(request).Wait(context.Background())
	testkit.Must(b.t, err)
	return result.Point.Index
}

func (b bare) walk(name, from, to string) (rows []string) {
	end := b.Feed.End().Index
	testkit.Must(b.t, b.Walk(b.t.Context(), name, keyexpr.Everything(), from, to, end, func(row *change.Change) bool {
		rows = append(rows, fmt.Sprintf("%s %s %s", row.Op, row.Key, row.Value))
		return true
	}))
	return rows
}

func (b bare) waitSettled() {
	testkit.Eventually(b.t, "no change is under way", func() bool {
		return !slices.ContainsFunc(b.List(), func(s *store.Storage) bool {
			status := s.Status()
			return status.Pending || status.Retiring
		})
	})
}

func TestAWalkMergesHomesInKeyOrderWithTombstones(t *testing.T) {
	b := open(t, declare("b", "b/**", "other"), declare("copy", "*/1", "other"))
	b.log(put("c/2", "4"), put("b/1", "2"), put("a/1", "1"), change.Change{Op: change.Delete, Key: "b/2"})
	testkit.Equal(t, b.walk("", "", ""), []string{"put a/1 1", "put b/1 2", "delete b/2 ", "put c/2 4"})
	testkit.Equal(t, b.walk("", "b/1", "c/2"), []string{"put b/1 2", "delete b/2 "})
	testkit.Equal(t, b.walk("copy", "", ""), []string{"put a/1 1", "put b/1 2"})
}

func TestAWalkGoesOnWhereItWasWhenHomesChange(t *testing.T) {
	b := open(t)
	var changes []change.Change
	for n := range 5000 {
		changes = append(changes, put(fmt.Sprintf("a/%04d", n), "1"))
	}
	seen := 0
	end := b.log(changes...)
	testkit.Must(t, b.Walk(t.Context(), "", keyexpr.Everything(), "", "", end, func(row *change.Change) bool {
		testkit.Equal(t, row.Key, fmt.Sprintf("a/%04d", seen))
		seen++
		if seen == 10 {
			b.define("a", "a/**", "other")
			testkit.Eventually(t, "the old home has dropped them", func() bool {
				return len(b.db.Keys("default")) == 0
			})
		}
		return true
	}))
	testkit.Equal(t, seen, 5000)
}

func TestRepairFixesEachKindOfDifferenceBesideWrites(t *testing.T) {
	b := open(t, declare("home", "a/**", "db"), declare("copy", "a/**", "other"))
	keys := []string{"a/extra", "a/missing", "a/newer", "a/older", "a/same", "a/value", "a/written", "b/foreign"}
	b.log(put("a/missing", "1"), put("a/newer", "1"), put("a/older", "1"), put("a/same", "1"), put("a/value", "1"))
	b.walk("copy", "", "")
	damage(b.other, "copy")
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			b.log(put("a/written", fmt.Sprint(n)))
		}
	})
	var counts []int
	for _, name := range slices.Concat([]string{"home"}, slices.Repeat([]string{"copy"}, 20)) {
		s, _ := b.Named(name)
		repaired, err := s.Repair(t.Context(), keys)
		counts = append(counts, repaired)
		if err != nil {
			t.Error(err)
		}
	}
	stop()
	writer.Wait()
	testkit.Equal(t, counts, append([]int{0, 5}, make([]int, 19)...))
	testkit.Equal(t, b.walk("copy", "", ""), b.walk("home", "", ""))
}

// damage changes the rows of a storage under its checkpoint, each as its key says.
func damage(db *hubtest.Database, name string) {
	db.Alter(name, func(rows []*change.Change) []*change.Change {
		for _, row := range rows {
			switch row.Key {
			case "a/missing":
				row.Key = "a/extra"
			case "a/newer":
				row.Version = row.Version.Plus(1000)
			case "a/older":
				row.Version = change.VersionAt(time.Now().Add(-time.Minute))
			case "a/value":
				row.Value = []byte("2")
			}
		}
		return rows
	})
}

func TestAChangeWithAnOldVersionSurvivesPruning(t *testing.T) {
	b := open(t)
	b.log(put("b/k", "1"))
	b.define("void", "a/**", "none")
	b.waitSettled()
	b.other.SetDown(true)
	b.define("b", "b/**", "other")
	b.walk("default", "", "")
	held, release := b.db.HoldReads(0)
	testkit.Must(t, errorOf(b.Remove(t.Context(), edit("void"))))
	<-held
	old := put("a/k", "linked")
	old.Version = change.VersionAt(time.Now().Add(-time.Minute))
	b.log(old)
	b.define("c", "c/**", "db")
	release()
	b.other.SetDown(false)
	b.waitSettled()
	testkit.Equal(t, b.walk("", "", ""), []string{"put a/k linked", "put b/k 1"})
}

func TestAWaitOnARemovedHomeGoesOnWithTheNewOne(t *testing.T) {
	b := open(t)
	b.define("a", "a/**", "other")
	b.waitSettled()
	old := b.Home("a/k")
	testkit.Must(t, errorOf(b.Remove(t.Context(), edit("a"))))
	b.waitSettled()
	held, release := b.db.HoldWrites(0)
	index := b.log(put("a/k", "1"))
	<-held
	testkit.Equal(t, old.CatchesUpSoon(t.Context()), false)
	release()
	waits := []func(context.Context, uint64) error{old.WaitApplied, old.WaitThroughOutage, old.WaitForCapacity}
	for _, wait := range waits {
		testkit.Must(t, wait(t.Context(), index))
	}
	testkit.Equal(t, b.db.Keys("default"), []string{"a/k"})
}

func TestAVolumeForSinksIsRefusedAsSuch(t *testing.T) {
	_, err := open(t).Define(t.Context(), edit("a"), declare("a", "a/**", "events").Storage)
	testkit.ErrorHas(t, err, `"events" is for sinks only`)
}
