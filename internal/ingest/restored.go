package ingest

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/partition"
	"github.com/freshet-hub/freshet/keyexpr"
)

const (
	beforeRestore = "it came before this hub was restored from a backup, and a linked hub may have its records and later writes of their keys"
	// cautionTime is how long after a restore old input is doubted. Past that, it is
	// far more likely to be new input that has kept an old time.
	cautionTime = 7 * 24 * time.Hour
)

// mayRepeat reports whether the hub that this one was restored from may have taken input
// of a time, and passed it on by a link. Taken again it would get new versions and ids,
// and so overwrite later writes and double rows with no key, on every linked hub.
func (s *Source) mayRepeat(sent time.Time) bool {
	return !sent.IsZero() && sent.Before(s.Restored) && !s.definition.Replay && s.Partitions.Clock.Now().Sub(s.Restored) < cautionTime
}

// checkOwner holds a file that another hub may have loaded: the one whose data this hub has
// adopted, or the linked one that it was restored from. It waits for the stream's homes first,
// since the operator decides on a home that is another hub's while the source already runs.
func (v *visit) checkOwner(ctx context.Context) error {
	inherited, err := v.inherited(ctx, probe{Keys: v.stream.Keys, Wait: true})
	f := &v.file
	if err != nil || !f.Owned.Before(inherited) {
		return err
	}
	f.ID = change.Version{}
	if v.fresh {
		f.Appeared = f.Owned
	}
	if !f.Replay {
		return v.untilReplay("it was there before this hub took over the data of another, which may have loaded it")
	}
	f.Owned = inherited
	return nil
}

// inherited returns when the hub last took over from another, or the zero time.
func (s *Source) inherited(ctx context.Context, request probe) (at time.Time, err error) {
	if !s.definition.Replay {
		at = s.Restored
	}
	answers, err := s.probe.Each(ctx, s.Partitions.Placement().In(request.Keys), request)
	for _, answer := range answers {
		if answer.Adopted.After(at) {
			at = answer.Adopted
		}
	}
	return at, err
}

// place returns a version that is newer than every change so far and older than every later
// one, even where the clocks of a cluster's nodes differ.
func (s *Source) place(ctx context.Context) (change.Version, error) {
	place, all := s.Partitions.Clock.Reserve(1), s.Partitions.Placement().All()
	answers, err := s.probe.Each(ctx, all, probe{})
	for _, answer := range answers {
		if answer.Now.After(place) {
			place = answer.Now
		}
	}
	if err == nil {
		_, err = s.probe.Each(ctx, all, probe{After: place})
	}
	return place, err
}

// probe asks a partition for its clock, once that is past After, and when it adopted some of Keys.
// With Wait it answers when their homes are at work.
type probe struct {
	Keys  keyexpr.Expr `json:",omitzero"`
	After change.Version
	Wait  bool
}

type probed struct {
	Now     change.Version
	Adopted time.Time
}

func answerProbe(ctx context.Context, c *partition.Core, p probe) (answer probed, err error) {
	c.Clock.Observe(p.After)
	if p.Wait {
		err = c.Reach(ctx, p.Keys, c.Keeper.Feed.End().Index)
	}
	if p.Keys.String() != "" {
		answer.Adopted = c.Storages.Adopted(p.Keys)
	}
	answer.Now = c.Clock.Reserve(1)
	return answer, err
}
