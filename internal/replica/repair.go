package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/wire"
)

// command is work for a storage's worker.
type command struct {
	run  func(context.Context, *worker) error
	done chan error
}

func (s *instance) command(ctx context.Context, run func(context.Context, *worker) error) error {
	if !s.Keeps() {
		return wire.Errorf(wire.Conflict, "%s is on volume none and keeps nothing", s)
	}
	if s.doomed {
		return wire.Errorf(wire.Conflict, "%s was removed, and its data is being dropped", s)
	}
	c := command{run, make(chan error, 1)}
	select {
	case s.commands <- c:
	case <-s.stopped:
		return errRearranged
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-c.done:
		if err != nil {
			return wire.AsProblem(err, wire.Unavailable)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Rebuild discards what the storage holds and starts to refill it. It is refused
// if nothing could.
func (s *Storage) Rebuild(ctx context.Context) error {
	return s.command(ctx, func(ctx context.Context, w *worker) error {
		if err := w.open(ctx); err != nil {
			return err
		}
		if !w.durable() && w.set.now().houses(w.instance) {
			return wire.Errorf(wire.Conflict, "%s is the home of its keys and is in memory, so nothing could refill it; it was left as it is", s)
		}
		m, err := w.startOver(ctx, "it is being rebuilt")
		if _, failed := errors.AsType[*failure](err); failed || errors.Is(err, errNoDonorYet) {
			w.holdsWholeOfLog.Store(false)
			return wire.Errorf(wire.Conflict, "neither the log nor a live storage holds all the keys of %s, so it was left as it is", s)
		} else if err != nil {
			return err
		}
		w.now.fault = nil
		return w.checkpoint(ctx, m)
	})
}

// reset empties the storage, so that attaching decides afresh what fills it.
func (w *worker) reset(ctx context.Context) error {
	w.voidReads()
	if err := w.now.driver.Reset(ctx); err != nil {
		return err
	}
	return errReattach
}

// Adopt makes a failed storage part of this log with whatever it holds. What is
// left of the log is applied over that.
func (s *Storage) Adopt(ctx context.Context) error {
	return s.command(ctx, func(ctx context.Context, w *worker) error {
		if state := w.now.state(); state != wire.Failed && !errors.Is(w.now.fault, errNoDonorYet) {
			return wire.Errorf(wire.Conflict, "%s is %s; only a failed storage is adopted", s, state)
		}
		if err := w.open(ctx); err != nil {
			return err
		}
		w.serving = w.duty.Load()
		empty, err := w.takeStock(ctx)
		if err == nil && empty {
			err, w.now.text = w.now.driver.Reset(ctx), ""
		}
		if err != nil {
			return err
		}
		if err := w.set.forgetOrigins(ctx, w.serving.wants); err != nil {
			return err
		}
		// It has had the old puts of a backup, and may have purged the tombstones that beat them.
		had, _ := parseMark(w.now.text)
		horizon := change.VersionAt(w.set.Clock.Now().Add(-w.set.Tombstones))
		w.set.Feed.Steady(func(commitlog.Point) {
			w.now.at, err = w.set.Feed.Last(ctx, func(p commitlog.Point) bool { return horizon.After(p.Version) && had.Position.Version.After(p.Version) })
			w.holdsWholeOfLog.Store(true)
		})
		if err != nil {
			return err
		}
		m := w.afterPruning(w.serving.firstMark())
		m.Extra, m.Adopted, w.now.fault = true, true, nil
		return w.checkpoint(ctx, m)
	})
}

// takeStock raises the clock above the storage's versions and schedules its expiries.
func (w *worker) takeStock(ctx context.Context) (empty bool, err error) {
	for from, empty := "", true; ; {
		rows, next, _, err := page(ctx, w.now.driver, from, "", func(string) bool { return true })
		if err != nil {
			return false, err
		}
		changes := make([]change.Change, len(rows))
		for i, row := range rows {
			changes[i], empty = *row, false
			w.set.Clock.Observe(row.Version)
		}
		if records, first := sequencer.Schedule(changes, w.set.Clock.Reserve(1)); len(records) > 0 {
			if err := w.set.Sequencer.Write(ctx, nil, records...); err != nil {
				return false, err
			}
			w.set.Sequencer.Rescheduled(first)
		}
		if from = next; from == "" {
			return empty, nil
		}
	}
}

// forgetOrigins records that the log no longer tells all of some keys. Its entry
// also makes the raised clock durable.
func (set *Set) forgetOrigins(ctx context.Context, keys scope) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	a := set.now()
	next := a.layout
	next.Holdings = slices.Clone(next.Holdings)
	for i := range next.Holdings {
		if next.Holdings[i].Scope.meets(keys) {
			next.Holdings[i].Origin = nil
		}
	}
	return set.enact(ctx, next, a.roster)
}
