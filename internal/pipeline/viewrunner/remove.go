package viewrunner

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

// removeView deletes all that a partition has of a view. The output stage's record goes last, since it shows that the
// view's keys are still its own. The stages cannot be resumed once this has begun.
func removeView(ctx context.Context, p *engine.Partition, v *View) error {
	var last []commitlog.Record
	in, err := inputStates.Read(p.Catalog, v.Name)
	if err != nil {
		return err
	}
	if in.Value != nil {
		last = append(last, inputStates.Delete(v.Name))
	}
	out, err := outputStates.Get(p.Catalog, v.Name, time.Time{})
	if err != nil {
		return err
	}
	if out != nil {
		last = append(last, outputStates.Delete(v.Name))
		if err := deleteRows(ctx, p, v); err != nil {
			return err
		}
	}
	for _, stage := range []string{inputStage, outputStage} {
		if err := deleteOtherBuilds(ctx, p, v.Name, stage, ""); err != nil {
			return err
		}
	}
	if len(last) > 0 {
		_, err = writeRows(ctx, p, v, 0, nil, last)
	}
	return err
}

// deleteRows deletes all of a view's rows, and returns once readers no longer see them.
func deleteRows(ctx context.Context, p *engine.Partition, v *View) error {
	written := p.Feed.End().Index
	for walk := new(sweep); !walk.done(v); {
		keys, err := walk.next(ctx, p, v, written)
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			continue
		}
		changes := make([]change.Change, len(keys))
		for i, key := range keys {
			changes[i] = change.Change{Op: change.Delete, Key: key}
		}
		if written, err = writeRows(ctx, p, v, written, changes, nil); err != nil {
			return err
		}
	}
	for _, keys := range v.owned() {
		if err := p.WaitReadable(ctx, keys, written); err != nil {
			return err
		}
	}
	return nil
}
