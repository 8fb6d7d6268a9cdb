package deliver

// A storage that the hub adopts has changes that the hub's log never had, and its former
// owner may have stopped before it delivered them. So after an adoption, a target that keeps
// a row for each key is compared with the hub's keys and sent those that exist.

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/replica"
)

// adoption is one that a run has noticed, and the log's last index at that moment.
type adoption struct {
	at    time.Time
	index uint64
}

// missesAdoption reports whether the target may lack adopted changes that a snapshot would now bring.
// A snapshot leaves out the rows that are newer than its point in the log, so the run has to reach
// the adoption first.
func (r *run) missesAdoption() bool {
	storages := r.Writer.Storages
	at := storages.Adopted(r.Keys())
	if !r.traits.Mirrors() || at.IsZero() || at.Equal(r.account.Adopted) {
		return false
	}
	if !at.Equal(r.adoption.at) {
		r.adoption = adoption{at: at, index: r.Writer.Keeper.Feed.End().Index}
	}
	merging := func(s *replica.Storage) bool { return s.Merging() && s.Status().Home }
	return !r.next.Snapshot && r.next.Point.Index >= r.adoption.index && !slices.ContainsFunc(storages.List(), merging)
}

// resync makes the sink's next run begin with an audit and a snapshot.
func (r *run) resync(ctx context.Context) error {
	if err := r.flush(ctx, true); err != nil {
		return err
	}
	a := &r.account
	a.Place.Snapshot = true
	a.Audit = &audit{Resync: true}
	a.Adopted = r.adoption.at
	a.dirty = true
	return r.save()
}
