package worker

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/handover"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/storage"
)

const checkpointFormat = 1

// Checkpoint says how far a storage has come, and whose it is. A driver stores it as a storage.Mark, atomically
// with the rows that it describes.
type Checkpoint struct {
	Format int `json:"format"`
	// Position is the point of the log up to which the rows are applied. It names the log that owns the storage.
	Position change.Position `json:"position"`
	// Volume is the name under which the hub reached the database.
	Volume string `json:"volume"`
	// Generation is that of the storage's assignment, and Wanted is the fingerprint of its wanted scope. Progress
	// is valid only for these two.
	Generation        int    `json:"generation"`
	Wanted            string `json:"wants"`
	backfill.Progress `json:",inline"`
	// Adopted says that the storage has rows from before this hub took it over.
	Adopted bool `json:"adopted,omitzero"`
	// Probe is the mount of a hub that is finding out whether it is a snapshot. Every ordinary write clears it.
	Probe int64 `json:"probe,omitzero"`

	// The remaining fields are for a hub that adopts the storage.

	// StripPrefix says how the keys are spelled. It is nil in a checkpoint of the first release.
	StripPrefix *string `json:"strip_prefix,omitzero"`
	// Guarded says that the keys were served only to callers with a token.
	Guarded bool `json:"guarded,omitzero"`
	// Summary describes the log up to Position.
	Summary *handover.Summary `json:"summary,omitzero"`
	// Stamp is the stamp that the companion with the rows' destinations had when this checkpoint was written.
	Stamp change.Version `json:"stamp,omitzero"`
	// Adopting says that the former owner is fenced off, and that the adoption is not complete.
	Adopting bool `json:"adopting,omitzero"`
	// Former is the position in the former owner's log at which the storage was taken over, unless it was emptied
	// since. If that hub takes the storage back, this tells it how much history they share.
	Former change.Position `json:"former,omitzero"`
	// Shared is set while Adopting. It is the result of sharedHistory for the checkpoint that was replaced.
	Shared change.Version `json:"shared,omitzero"`
}

func (c Checkpoint) mark() storage.Mark {
	c.Format = checkpointFormat
	text, _ := json.Marshal(&c, json.Deterministic(true)) // Every field can be encoded.
	return storage.Mark(text)
}

func parseCheckpoint(mark storage.Mark) (c Checkpoint, err error) {
	if json.Unmarshal([]byte(mark), &c) != nil || c.Format != checkpointFormat {
		return c, errors.New("its checkpoint is damaged, or was written by a newer Freshet")
	}
	return c, nil
}

// PositionOf returns the position of a stored checkpoint.
func PositionOf(mark storage.Mark) (change.Position, error) {
	c, err := parseCheckpoint(mark)
	return c.Position, err
}

// precedes reports whether c is the checkpoint on the strength of which an assignment was settled.
func (c *Checkpoint) precedes(a *layout.Assignment) bool {
	return c.Generation == a.Previous && c.Phase == backfill.Complete && c.Wanted == a.Scope.Fingerprint()
}

// write is writeBatch for rows that come without their commits. It stores their destinations first. The
// caller publishes the new revision afterwards.
func (w *Worker) write(ctx context.Context, batch storage.Batch, c Checkpoint) error {
	if len(batch.Changes)+len(batch.Drop) > 0 {
		w.next.Revision++
	}
	if err := w.saveRecordedDestinations(ctx, batch.Changes); err != nil {
		return err
	}
	return w.writeBatch(ctx, batch, c)
}

// writeBatch applies a batch together with a checkpoint, whose position it sets to the point that has been applied.
func (w *Worker) writeBatch(ctx context.Context, batch storage.Batch, c Checkpoint) error {
	summary, err := w.fittingSummary(ctx)
	if err != nil {
		return err
	}
	c.Position = w.env.Feed.Position(w.next.Applied)
	c.Volume = w.site.Volume
	c.StripPrefix = &w.site.StripPrefix
	c.Guarded = w.env.Guarded()
	c.Summary = summary
	c.Stamp = w.stamp
	c.Probe = 0
	batch.From = w.next.mark
	batch.To = c.mark()
	if batch.From != batch.To || len(batch.Changes)+len(batch.Drop) > 0 {
		if err := w.driver.Apply(ctx, batch); err != nil {
			return err
		}
	}
	w.summary = summary
	w.next.Checkpoint = c
	w.next.mark = batch.To
	return nil
}

// writeDurably stores a checkpoint that fits the target, makes the storage durable, and publishes the result.
func (w *Worker) writeDurably(ctx context.Context, c Checkpoint) error {
	if err := w.write(ctx, storage.Batch{}, c); err != nil {
		return err
	}
	if err := w.driver.Sync(ctx); err != nil {
		return err
	}
	// If the database crashed before the sync, what is durable is an earlier checkpoint.
	if err := w.checkUnchanged(ctx); err != nil {
		return err
	}
	if err := w.recordDurable(ctx, w.next.Applied); err != nil {
		return err
	}
	w.next.Durable = w.next.Applied
	w.publishTarget()
	return nil
}

// publishTarget tells readers that the stored checkpoint fits the target.
func (w *Worker) publishTarget() {
	w.next.Desired = w.target
	w.next.lacking = w.target.Plan.Lacking(w.next.Checkpoint.Phase)
	w.publish()
}

// checkUnchanged returns errReattach if the stored checkpoint is not the one that the worker last saw.
func (w *Worker) checkUnchanged(ctx context.Context) error {
	marks, err := w.driver.Marks(ctx)
	if err == nil && marks.Of(0) != w.next.mark {
		return errReattach
	}
	return err
}

// durablePoints has, by storage ID, a point that the storage is known to have made durable. It lets the hub trim
// the log while it has not reached the database since its start.
const durablePoints = catalog.Table[commitlog.Point](catalog.Durables)

// recordBytes is how far along the log a durable point must move before it is recorded again.
const recordBytes = 128 << 10

// recordDurable stores a durable point in the catalog, if it has moved far enough, or has moved back.
func (w *Worker) recordDurable(ctx context.Context, point commitlog.Point) error {
	gain := point.Offset - w.recorded.Offset
	if !w.site.Persistent() || gain >= 0 && gain < recordBytes {
		return nil
	}
	if err := w.env.Sequencer.Write(ctx, nil, durablePoints.Put(w.site.ID().String(), point)); err != nil {
		return err
	}
	w.recorded = point
	return nil
}
