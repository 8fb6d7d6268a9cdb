package history

// This file has the recorder's own use of its driver: opening and closing it, and writing with a checkpoint.

import (
	"context"
	"errors"

	"github.com/freshet-hub/freshet/internal/store/middleware"
	"github.com/freshet-hub/freshet/storage"
)

// openDriver makes sure that the driver is open and that r.next.mark is the stored checkpoint. If that is not the one
// that the recorder left, it opens the driver afresh, because a database that went back may lack its tables too.
func (r *recorder) openDriver(ctx context.Context) error {
	if r.driver != nil {
		if err := r.checkUnchanged(ctx); !errors.Is(err, errReattach) {
			return err
		}
		r.closeDriver()
	}
	spec := r.spec.Load()
	driver, err := spec.Volume.Open(ctx, storage.Spec{Name: spec.Companion})
	if err != nil {
		return err
	}
	if !spec.Volume.Traits().InProcess {
		driver = middleware.Sentinel(driver)
	}
	marks, err := driver.Marks(ctx)
	if err != nil {
		return errors.Join(err, driver.Close())
	}
	r.driver = driver
	r.next.driver = r.limiter.Wrap(driver)
	r.next.mark = marks.Of(0)
	return nil
}

// closeDriver waits for the reads that are under way, which then fail, and closes the driver.
func (r *recorder) closeDriver() {
	driver := r.driver
	r.driver = nil
	r.next.driver = nil
	r.voidReads()
	if driver == nil {
		return
	}
	r.reading.Lock()
	defer r.reading.Unlock()
	if err := driver.Close(); err != nil {
		r.options.Logger.Warn("closing a history", "storage", r.id.Name, "error", err)
	}
}

// voidReads makes the reads that are under way fail, and admits no other until the recorder is attached again.
func (r *recorder) voidReads() {
	r.next.epoch++
	r.next.attached = false
	r.publish()
}

// checkUnchanged returns errReattach if the stored checkpoint is not the one that the recorder last saw.
func (r *recorder) checkUnchanged(ctx context.Context) error {
	marks, err := r.driver.Marks(ctx)
	if err == nil && marks.Of(0) != r.next.mark {
		return errReattach
	}
	return err
}

// write applies a batch together with a checkpoint, whose position it sets to the point that has been applied. It
// publishes the result.
func (r *recorder) write(ctx context.Context, batch storage.Batch, c checkpoint) error {
	c.Position = r.options.Feed.Position(r.next.applied)
	c.Volume = r.id.Volume
	c.Batches = max(c.Batches, r.next.checkpoint.Batches)
	if len(batch.Changes)+len(batch.Drop) > 0 {
		c.Batches++
	}
	batch.From = r.next.mark
	batch.To = c.mark()
	if len(batch.To) > markBytes {
		c = c.shortened()
		batch.To = c.mark()
	}
	if batch.From != batch.To {
		if err := r.driver.Apply(ctx, batch); err != nil {
			return err
		}
	}
	r.next.checkpoint = c
	r.next.mark = batch.To
	r.publish()
	return nil
}

// drop removes some rows.
func (r *recorder) drop(ctx context.Context, rowKeys []string) error {
	if len(rowKeys) == 0 {
		return nil
	}
	return r.write(ctx, storage.Batch{Drop: rowKeys}, r.next.checkpoint)
}

// writeDurably stores a checkpoint, and makes the companion durable.
func (r *recorder) writeDurably(ctx context.Context, c checkpoint) error {
	if err := r.write(ctx, storage.Batch{}, c); err != nil {
		return err
	}
	if err := r.driver.Sync(ctx); err != nil {
		return err
	}
	// If the database crashed before the sync, what is durable is an earlier checkpoint.
	if err := r.checkUnchanged(ctx); err != nil {
		return err
	}
	r.next.durable = r.next.applied
	r.next.synced = r.next.checkpoint
	r.publish()
	return nil
}
