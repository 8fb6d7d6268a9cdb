package follow

import (
	"context"
	"log/slog"
	"time"

	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/wire"
)

// Holder is a follower that the log is never trimmed past.
type Holder interface {
	// String names it in a refusal.
	String() string
	// Durable returns the point that it would start from after a crash.
	Durable() commitlog.Point
	// Nudge asks it to make its progress durable. It must not block.
	Nudge()
}

// Keeper trims the log, and holds writers back as laggards fill its budget.
//
// Of the budget, a holder that is a quarter behind is nudged. At three quarters
// bulk input pauses, and at the whole writes are refused.
type Keeper struct {
	Feed *Feed
	// Budget is the bytes that the log may hold, and Keep how long it keeps an
	// entry when the budget allows.
	Budget  int64
	Keep    time.Duration
	Holders func() []Holder
	Now     func() time.Time
	Logger  *slog.Logger
}

const keeperPoll = 20 * time.Millisecond

// laggard returns the holder that is furthest behind, and by how many bytes.
func (k *Keeper) laggard() (worst Holder, held int64) {
	base, head := k.Feed.log.Bounds()
	for _, h := range k.Holders() {
		behind := head.Offset - max(h.Durable().Offset, base.Offset)
		if behind > k.Budget/4 {
			h.Nudge()
		}
		if behind > held {
			worst, held = h, behind
		}
	}
	return worst, held
}

// Refusal returns why the log takes no writes at present, or nil.
func (k *Keeper) Refusal() error {
	if err := k.Feed.log.Room(); err != nil {
		return wire.AsProblem(err, wire.DiskFull)
	}
	if h, held := k.laggard(); held >= k.Budget {
		return wire.Errorf(wire.LogFull, "the log's budget of %d MiB is filled by commits that %s has not stored; "+
			"bring that back, raise log_budget, or free the log with freshet sink remove or freshet storage remove; see: freshet status", k.Budget>>20, h)
	}
	return nil
}

// Admit returns nil if a write may be logged. A holder that is well gets a moment
// to sync, since one large commit can fill a small budget.
func (k *Keeper) Admit(ctx context.Context) error {
	for waited := time.Duration(0); ; waited += keeperPoll {
		err := k.Refusal()
		if wire.CodeOf(err) != wire.LogFull || waited >= time.Second || Pause(ctx, keeperPoll) != nil {
			return err
		}
	}
}

// AdmitBulk waits until bulk input may go on.
func (k *Keeper) AdmitBulk(ctx context.Context) error {
	for {
		if _, held := k.laggard(); held < k.Budget/4*3 {
			return k.Refusal()
		}
		if err := Pause(ctx, keeperPoll); err != nil {
			return err
		}
	}
}

// Pause waits for a while, or returns why ctx ended.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run trims the log until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var aged time.Time
	for Pause(ctx, 100*time.Millisecond) == nil {
		base, head := k.Feed.log.Bounds()
		// Both rules wait until there is a good deal to trim, so that trims are few.
		byAge := time.Since(aged) > min(k.Keep/10, 10*time.Minute)
		if !byAge && head.Offset-base.Offset < k.Budget/20*19 {
			continue
		}
		aged = time.Now()
		var err error
		k.Feed.Steady(func(base commitlog.Point) { err = k.trim(ctx, base, head) })
		if err != nil && ctx.Err() == nil {
			k.Logger.Error("trimming the log", "error", err)
		}
	}
}

func (k *Keeper) trim(ctx context.Context, base, head commitlog.Point) error {
	oldest, least := k.Now().Add(-k.Keep), int64(0)
	if head.Offset-base.Offset >= k.Budget/20*19 {
		least = head.Offset - k.Budget/20*17
	}
	// An entry goes if it is too old, or if it starts before the least offset.
	target, err := k.Feed.Last(ctx, func(p commitlog.Point) bool { return p.Offset < least || p.Version.Wall().Before(oldest) })
	if err == nil && target.Offset < least {
		target, err = k.Feed.Point(ctx, min(target.Index+1, k.Feed.End().Index))
	}
	if err != nil {
		return err
	}
	wanted := target.Index
	for _, h := range k.Holders() {
		durable := h.Durable()
		if durable.Index < wanted {
			h.Nudge()
		}
		if durable.Index < target.Index {
			target = durable
		}
	}
	if target.Index <= base.Index {
		return nil
	}
	return k.Feed.log.Trim(ctx, target)
}
