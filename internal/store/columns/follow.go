package columns

import (
	"context"
	"time"
)

const (
	// For followFor after a scan, a table applies the log every followInterval. The next scan then has only a few
	// commits left to apply.
	followFor      = 5 * time.Minute
	followInterval = 50 * time.Millisecond
	// followBytes is the most log that a table applies between scans. More comes from a load, which must not be slowed.
	followBytes = 256 << 10
	// idleInterval is how often a table that does not follow the log looks whether it is still of use.
	idleInterval = time.Minute
)

// run is the goroutine of a table. It builds the table, and keeps it until it is retired. If earlierBuild is not nil,
// the build starts when that is closed.
func (t *table) run(earlierBuild <-chan struct{}) {
	cache := t.partition.cache
	defer t.release()
	defer cache.remove(t)
	if earlierBuild != nil {
		select {
		case <-earlierBuild:
		case <-t.life.Done():
		}
	}
	b, err := cache.startBuild(t)
	if err == nil {
		err = t.build(t.life, b)
	}
	cache.endBuild(t, b, err)
	if err == nil {
		t.follow(t.life)
	}
}

// follow keeps the table current while scans use it, and retires it once it is unused or of a past epoch.
func (t *table) follow(ctx context.Context) {
	following := true
	timer := time.NewTimer(followInterval)
	defer timer.Stop()
	for {
		var scanned <-chan struct{}
		if !following {
			scanned = t.scanned
		}
		select {
		case <-timer.C:
		case <-scanned:
		case <-ctx.Done():
			return
		}
		idle := t.partition.cache.idleFor(t)
		state := t.storage.State()
		if idle > maxAge || state.Epoch != t.epoch {
			t.retire(errRetired)
			return
		}
		s := t.current.Load()
		following = idle < followFor && !s.needsRebuild() && state.Applied.Offset-s.point.Offset <= followBytes
		if !following {
			timer.Reset(idleInterval)
			continue
		}
		// An error has either retired the table, or is the end of ctx.
		_, _ = t.catchUp(ctx, state)
		timer.Reset(followInterval)
	}
}
