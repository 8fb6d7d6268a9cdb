package pebbledb_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/freshet-hub/freshet/adapter/pebbledb"
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog/logtest"
	"github.com/freshet-hub/freshet/internal/store/middleware"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/storage/storagetest"
)

func TestEmbeddedVolume(t *testing.T) {
	volume, err := pebbledb.Connect(storage.Address{URL: "embedded:data", Dir: t.TempDir(), Logger: testkit.Logger()})
	testkit.Must(t, err)
	defer volume.Close()
	storagetest.Run(t, storagetest.Harness{Volume: volume, Atomic: true, Filters: true})
}

func TestMemoryVolume(t *testing.T) {
	volume := pebbledb.NewMemory(testkit.Logger())
	defer volume.Close()
	storagetest.Run(t, storagetest.Harness{Volume: volume, Atomic: true, Filters: true})
}

func openLog(t *testing.T, fs vfs.FS) *pebbledb.Log {
	t.Helper()
	disk, err := pebbledb.NewDisk(fs, "/hub/data", testkit.Logger())
	testkit.Must(t, err)
	log, err := pebbledb.OpenLog(disk)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, log.Close()) })
	return log
}

func TestLog(t *testing.T) {
	logtest.Run(t, func(t *testing.T) (commitlog.Log, func() commitlog.Log) {
		fs := vfs.NewCrashableMem()
		return openLog(t, fs), func() commitlog.Log {
			fs = fs.CrashClone(vfs.CrashCloneCfg{})
			return openLog(t, fs)
		}
	})
}

func TestLargeEntriesComeBackWholeAndOneAtATime(t *testing.T) {
	fs := vfs.NewCrashableMem()
	random := rand.NewChaCha8([32]byte{})
	var entries []commitlog.Entry
	for i, size := range []int{1<<20 - 1, 1 << 20, 1<<20 + 1, 0, 2 << 20, 3<<20 + 7} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		entries = append(entries, commitlog.Entry{Point: commitlog.Point{Index: uint64(i + 1)}, Data: data})
	}
	testkit.Must(t, openLog(t, fs).Append(t.Context(), entries))
	log := openLog(t, fs.CrashClone(vfs.CrashCloneCfg{}))
	_, head := log.Bounds()
	testkit.Equal(t, head, entries[5].Point)
	all, err := log.Read(t.Context(), 0, 1<<30)
	testkit.Must(t, err)
	for i, want := range entries {
		one, err := log.Read(t.Context(), uint64(i), 0)
		testkit.Must(t, err)
		testkit.Equal(t, len(one), 1)
		testkit.Equal(t, bytes.Equal(one[0].Data, want.Data), true)
		testkit.Equal(t, bytes.Equal(all[i].Data, want.Data), true)
	}
}

func TestAnAppendWaitsOutAFullDisk(t *testing.T) {
	var full atomic.Bool
	log := openLog(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWrite {
			return syscall.ENOSPC
		}
		return nil
	})))
	full.Store(true)
	appended := make(chan error)
	go func() {
		appended <- log.Append(t.Context(), []commitlog.Entry{{Point: commitlog.Point{Index: 1}, Data: []byte("kept")}})
	}()
	testkit.Eventually(t, "the log says that the disk is full", func() bool { return log.Room() != nil })
	full.Store(false)
	testkit.Must(t, <-appended)
	testkit.Must(t, log.Room())
	entries, err := log.Read(t.Context(), 0, 1)
	testkit.Must(t, err)
	testkit.Equal(t, string(entries[0].Data), "kept")
}

// manyTables returns a driver with six tables, and the keys past the first table whose field n is 1.
func manyTables(t *testing.T) (driver storage.Driver, want []string) {
	t.Helper()
	volume := pebbledb.NewMemory(testkit.Logger())
	t.Cleanup(func() { volume.Close() })
	driver, err := volume.Open(t.Context(), storage.Spec{Name: "s"})
	testkit.Must(t, err)
	t.Cleanup(func() { driver.Close() })
	for table := range 6 {
		var batch storage.Batch
		for n := range 2000 {
			key := fmt.Sprintf("%d/%04d", table, n)
			batch.Changes = append(batch.Changes, &change.Change{
				Op:      change.Put,
				Key:     key,
				Version: change.Version{Time: 1},
				JSON:    true,
				Value:   fmt.Appendf(nil, `{"n":%d}`, n%2),
			})
			if n%2 == 1 && table > 0 {
				want = append(want, key)
			}
		}
		testkit.Must(t, errors.Join(driver.Apply(t.Context(), batch), driver.Sync(t.Context())))
	}
	return driver, want
}

func TestTheSplitsOfARangeAreKeysWithinIt(t *testing.T) {
	driver, _ := manyTables(t)
	plan := storage.Plan{From: "p/1", To: "p/5", Split: 4}
	driver = middleware.StripPrefix(driver, "p")
	report, err := driver.Scan(t.Context(), plan, func(*change.Change) bool { return false })
	testkit.Must(t, err)
	outside := func(key string) bool { return key == plan.From || !plan.Covers(key) }
	if len(report.Splits) == 0 || !slices.IsSorted(report.Splits) || slices.ContainsFunc(report.Splits, outside) {
		t.Errorf("the splits are %q", report.Splits)
	}
}

func TestAFilterOverManyTablesGivesEachRowOnceAndInOrder(t *testing.T) {
	driver, want := manyTables(t)
	for _, plan := range []storage.Plan{{Want: 10}, {Reverse: true}, {AnyOrder: true}} {
		plan.From = "1"
		plan.Filter = query.Compare{Op: query.EQ, Path: query.Path{"n"}, Operand: "1"}
		var got []string
		_, err := driver.Scan(t.Context(), plan, func(row *change.Change) bool {
			got = append(got, row.Key)
			return true
		})
		testkit.Must(t, err)
		if plan.Reverse {
			slices.Reverse(got)
		} else if plan.AnyOrder {
			slices.Sort(got)
		}
		testkit.Equal(t, got, want)
	}
}
