package columns

// This file has the cache's part in a build: it admits builds, lets scans wait for them, and records their results.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/store/batch"
)

// progressPoll is how often a scan that waits for a build looks whether that advances.
const progressPoll = 50 * time.Millisecond

// await waits for the build of a table. If the last waiting scan is cancelled, so is the build. But a scan
// that runs out of time leaves the build going, or no query could ever use a table that takes longer than its timeout.
func (c *Cache) await(ctx context.Context, t *table) error {
	// The progress of any build counts, since this one may have to wait for another.
	progress := batch.Progress(ctx)
	poll := time.NewTicker(progressPoll)
	defer poll.Stop()
	for seen := c.chunksRead.Load(); ctx.Err() == nil; {
		select {
		case <-t.built:
			return t.buildErr
		case <-ctx.Done():
		case <-poll.C:
		}
		if read := c.chunksRead.Load(); read != seen {
			seen = read
			progress()
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return context.Cause(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.waiting--
	if t.waiting == 0 && t.current.Load() == nil {
		t.retire(errRetired)
	}
	return context.Cause(ctx)
}

// startBuild fixes a table's fields, and returns its builder. The caller must call endBuild even after an error.
//
// A build never waits for those of other tables, whose databases may be slow. It gets the workers that those have
// left, or else a single one, because each worker has several megabytes of buffers.
func (c *Cache) startBuild(t *table) (*builder, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.started = true
	c.building++
	if c.building > maxBuilds {
		return nil, batch.ErrDeclined
	}
	c.builds.Add(1)
	b := &builder{table: t, used: slices.Clone(t.fieldUse), workers: max(c.workers-c.busyWorkers, 1)}
	c.busyWorkers += b.workers
	return b, context.Cause(t.life)
}

// endBuild records the result of a build, and retires the tables that a new one makes needless. The builder is
// nil if the build was declined.
func (c *Cache) endBuild(t *table, b *builder, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(t.built)
	c.building--
	if b != nil {
		c.busyWorkers -= b.workers
	}
	replaces := t.replaces
	t.replaces = nil
	if replaces != nil {
		replaces.beingReplaced = false
	}
	t.buildErr = err
	if err != nil {
		t.retire(err)
	}
	if cause := context.Cause(t.life); errors.Is(cause, errNoRoom) {
		c.logger.Warn("queries read the database, since the column cache has no room", "keys", t.keys, "error", cause)
		until := time.Now().Add(retryOversized)
		c.oversized = append(c.oversized, oversized{t.epoch, t.keys.String(), len(t.fields), until})
	}
	if t.retired() {
		return
	}
	for _, other := range c.tables {
		needless := other.sameRows(t.epoch, t.keys) && other.current.Load() != nil && t.hasAll(other.fields)
		if other != t && (needless || other == replaces) {
			other.retire(errRetired)
		}
	}
}
