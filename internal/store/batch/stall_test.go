package batch_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

func TestAScanOutlastsItsStallTimeoutOnlyWhileItReadsRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := errors.New("stalled")
		ctx, stop := batch.WithStallTimeout(t.Context(), time.Minute, stalled)
		defer stop()
		slow := func(_ context.Context, _ batch.Request, yield func(*change.Change) bool) (wire.Scan, error) {
			for range 600 {
				time.Sleep(time.Second)
				yield(&change.Change{Op: change.Put, Key: "other"})
			}
			return wire.Scan{}, nil
		}
		request := batch.Request{Keys: keyexpr.MustParse("a/*")}
		noRow := func(int, *batch.Batch) error { return errors.New("no row is asked for") }
		_, err := batch.FromRows(slow).Scan(ctx, request, noRow)
		testkit.Must(t, err)
		time.Sleep(2*time.Minute + time.Second)
		testkit.Equal(t, errors.Is(context.Cause(ctx), stalled), true)
	})
}
