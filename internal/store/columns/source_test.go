package columns

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func numbered(row int) string { return fmt.Sprintf(`{"n": %d, "s": "text %d"}`, row, row) }

// inBubble runs a test on a rig with ample room and 100 rows, and with a fake clock.
func inBubble(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64<<20, 1<<30)
		r.load(100, numbered)
		test(t, r)
	})
}

// holdBuilds makes each build wait at its 50th row until the channel is closed.
func (r *rig) holdBuilds() chan struct{} {
	gate := make(chan struct{})
	r.onRow = func(ctx context.Context, row int) {
		if row == 50 {
			select {
			case <-gate:
			case <-ctx.Done():
			}
		}
	}
	return gate
}

func TestLaterScansReadOnlyTheLog(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.check(request("t/**", "n"))
		r.check(request("t/**", "s"))
		r.commit(put("t/1", `{"n": "one"}`), change.Change{Op: change.Delete, Key: "t/2"}, put("t/new/1", "{}"))
		r.check(request("t/**", "n", "s"))
		r.check(request("t/1$*", "n"))
		testkit.Equal(t, r.scanCount(), 2)
		testkit.Equal(t, r.cache.Status().Tables, 1)
	})
}

func TestABuildOutlastsAScanThatRunsOutOfTime(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		gate := r.holdBuilds()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := r.scan(ctx, request("t/*", "n"))
		testkit.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
		close(gate)
		r.check(request("t/*", "n"))
		testkit.Equal(t, r.scanCount(), 1)
	})
}

func TestFirstQueriesShareTwoPasses(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		gate := r.holdBuilds()
		var queries sync.WaitGroup
		for _, path := range []string{"n", "n", "s", "a", "b", "s", "c"} {
			queries.Go(func() { r.check(request("t/*", path)) })
			synctest.Wait()
		}
		close(gate)
		queries.Wait()
		testkit.Equal(t, r.scanCount(), 2)
	})
}

func TestABuildEndsWithItsLastQuery(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		q := request("t/*", "n")
		gate := r.holdBuilds()
		leaving := func() (leave func()) {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				if _, err := r.scan(ctx, q); !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled scan returned %v", err)
				}
			}()
			synctest.Wait()
			return func() {
				cancel()
				synctest.Wait()
			}
		}
		first, second := leaving(), leaving()
		first()
		testkit.Equal(t, r.source.Has(q.Keys), true)
		second()
		testkit.Equal(t, r.source.Has(q.Keys), false)
		testkit.Equal(t, r.cache.Status().MemoryBytes, 0)
		close(gate)
		r.check(q)
	})
}

func TestPrepareBuildsInTheBackground(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.source.Prepare(request("t/*", "n"))
		synctest.Wait()
		r.check(request("t/*", "n"))
		testkit.Equal(t, r.cache.Status().Hits, 1)
	})
}

func TestAScanNeverSeesHalfOfACommit(t *testing.T) {
	r := newRig(t, 64<<20, 1<<30)
	const rows = 700
	round := func(n int) { r.load(rows, func(int) string { return fmt.Sprintf(`{"n": %d}`, n) }) }
	round(0)
	var readers sync.WaitGroup
	var acknowledged sync.Mutex
	last := 0
	for range 3 {
		readers.Go(func() {
			for range 30 {
				acknowledged.Lock()
				last++
				least := int64(last)
				round(last)
				acknowledged.Unlock()
				q := request("t/*", "n")
				q.Workers = 1
				seen := map[int64]int{}
				_, err := r.source.Scan(t.Context(), q, func(_ int, b *batch.Batch) error {
					for _, row := range b.AppendLive(nil) {
						seen[b.Column(0).At(int(row)).Int()]++
					}
					return nil
				})
				for n, count := range seen {
					if n < least || count != rows {
						t.Errorf("a scan after commit %d saw %v", least, seen)
					}
				}
				if err != nil || len(seen) != 1 {
					t.Errorf("a scan saw %v, and returned %v", seen, err)
				}
			}
		})
	}
	readers.Wait()
}

func TestALatePutLosesToATombstoneUntilThatIsPurged(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		late := put("t/1", `{"n": "late"}`)
		late.Version = r.clock.Reserve(1)
		r.commit(change.Change{Op: change.Delete, Key: "t/1"})
		q := request("t/*", "n")
		r.check(q)
		r.commit(late)
		r.check(q)
		testkit.Equal(t, len(r.expected(q)), 99)
		r.purge()
		r.commit(late)
		r.check(q)
		testkit.Equal(t, len(r.expected(q)), 100)
	})
}

func TestATableFollowsWritesButNotALoad(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		q := request("t/*", "n")
		r.check(q)
		behind := func() uint64 {
			time.Sleep(time.Second)
			return r.State().Applied.Index - r.cache.tables[0].current.Load().point.Index
		}
		r.commit(put("t/1", "{}"))
		testkit.Equal(t, behind(), 0)
		r.load(40_000, numbered)
		testkit.Equal(t, behind(), 1)
		r.check(q)
		testkit.Equal(t, r.scanCount(), 2)
	})
}

func TestReplacedRowsLeaveTheCache(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		q := request("t/*", "s")
		r.check(q)
		fresh := r.cache.Status().MemoryBytes
		for range minAppended/100 + 1 {
			r.load(100, numbered)
			r.check(q)
		}
		r.check(q)
		synctest.Wait()
		testkit.Equal(t, r.scanCount(), 2)
		if got := r.cache.Status().MemoryBytes; got > 2*fresh {
			t.Errorf("the table has %d bytes, and had %d when it was new", got, fresh)
		}

		r.cache.Evict(1)
		time.Sleep(maxAge + 2*idleInterval)
		synctest.Wait()
		files, err := r.fs.List("columns")
		testkit.Must(t, err)
		testkit.Equal(t, len(files), 0)
		testkit.Equal(t, r.cache.Status().MemoryBytes, 0)
	})
}

func TestAStorageThatIsBeingFilledIsLeftToItsDriver(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.check(request("t/*", "n"))
		r.edit(func() { r.state.Epoch = nil })
		_, err := r.scan(t.Context(), request("t/*", "n"))
		testkit.Equal(t, errors.Is(err, batch.ErrDeclined), true)
	})
}
