package columns

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestABuildThatSkipsOtherKeysDoesNotCountAsStalled(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.load(10*chunkRows, numbered)
		r.commit(put("t/0/rare", `{"n": 1}`))
		r.onRow = func(context.Context, int) { time.Sleep(time.Millisecond) }
		ctx, stop := batch.WithStallTimeout(t.Context(), 3*chunkRows*time.Millisecond, errors.New("stalled"))
		defer stop()
		rows, err := r.scan(ctx, request("t/*/rare", "n"))
		testkit.Must(t, err)
		testkit.Equal(t, len(rows), 1)
	})
}

func TestConcurrentBuildsShareTheWorkers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		gate := r.holdBuilds()
		for _, keys := range []string{"t/*", "t/1$*", "t/2$*"} {
			r.source.Prepare(request(keys, "n"))
		}
		synctest.Wait()
		testkit.Equal(t, r.cache.busyWorkers, r.cache.workers+2)
		close(gate)
		synctest.Wait()
		testkit.Equal(t, r.cache.busyWorkers, 0)
	})
}

func TestAFailedRebuildLeavesNoMemoryAndIsTriedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		q := request("t/*", "n")
		r.check(q)
		r.load(minAppended+1, numbered)
		r.check(q)
		gate := r.holdBuilds()
		r.check(q)
		synctest.Wait()
		replacement := weak.Make(r.cache.tables[1])
		replacement.Value().retire(errRetired)
		synctest.Wait()
		runtime.GC()
		testkit.Equal(t, replacement.Value() == nil, true)

		close(gate)
		r.check(q)
		synctest.Wait()
		testkit.Equal(t, len(r.cache.tables), 1)
		testkit.Equal(t, r.cache.tables[0].current.Load().appended, 0)
	})
}
