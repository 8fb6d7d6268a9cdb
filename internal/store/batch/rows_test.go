package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// endless is a source that yields rows until it is told to stop.
func endless(_ context.Context, _ Request, yield func(*change.Change) bool) (wire.Scan, error) {
	row := change.Change{Op: change.Put, Value: []byte("{}"), JSON: true}
	for n := 0; ; n++ {
		row.Key = fmt.Sprint("a/", n)
		if !yield(&row) {
			return wire.Scan{}, nil
		}
	}
}

func TestAScanOfRowsEndsWithItsVisitorsErrorOrItsContext(t *testing.T) {
	request := Request{Keys: keyexpr.Everything(), Workers: 3}
	failure := errors.New("failure")
	_, err := FromRows(endless).Scan(t.Context(), request, func(int, *Batch) error { return failure })
	testkit.Equal(t, errors.Is(err, failure), true)

	ctx, cancel := context.WithCancelCause(t.Context())
	_, err = FromRows(endless).Scan(ctx, request, func(int, *Batch) error {
		cancel(failure)
		return nil
	})
	testkit.Equal(t, errors.Is(err, failure), true)
}

func TestScansThatShareAGateTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		request := Request{Keys: keyexpr.Everything(), Workers: 2, Gate: NewGate(2)}
		var working atomic.Int32
		var visits [5]atomic.Int32
		var scans sync.WaitGroup
		for i := range visits {
			scans.Go(func() {
				_, err := FromRows(endless).Scan(ctx, request, func(int, *Batch) error {
					defer working.Add(-1)
					if working.Add(1) > 2 {
						return errors.New("more than two batches at once")
					}
					visits[i].Add(1)
					time.Sleep(time.Second)
					return nil
				})
				if !errors.Is(err, context.DeadlineExceeded) || visits[i].Load() < 5 {
					t.Errorf("scan %d ends with %v after %d batches", i, err, visits[i].Load())
				}
			})
		}
		scans.Wait()
	})
}
