package store

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// catchUpTimeout is how long CatchesUpSoon waits.
	catchUpTimeout = 250 * time.Millisecond
	// successorTimeout is how long one commit of bulk input waits for a storage that is about to become a home.
	successorTimeout = time.Second
)

// Storage is one storage in one role. It is never changed. When the storage's keys change, or those that it is home
// to, a new Storage takes its place, and whoever waits on the old one waits on the new homes of its keys.
type Storage struct {
	layout.Site
	set    *Set
	worker *worker.Worker
	// valueBytes is the volume's limit on the size of a value, or zero.
	valueBytes int

	// scope has the keys that the storage is configured to keep or, if it is leaving, has kept.
	scope layout.Scope
	// leaving says that the storage is no longer configured, and dropping that its only work is to remove its data.
	leaving  bool
	dropping bool

	// The storage is home to the keys of routes that no earlier home has. Those make up region. Both are empty for
	// a replica.
	routes layout.Scope
	region layout.Scope
	// assignment is the settled assignment of a home. It is nil for a replica, and for a home of orphans.
	assignment *layout.Assignment
	// floor returns the log's end just after the storage took this role. No former home has answered from a later
	// point, so a storage that has reached the floor never makes a reader go back in time.
	floor func() uint64
}

func (s *Storage) sameRole(other *Storage) bool {
	sameAssignment := s.assignment == other.assignment ||
		s.assignment != nil && other.assignment != nil && s.assignment.Generation == other.assignment.Generation
	return sameAssignment && s.leaving == other.leaving && s.scope.Equal(other.scope) && s.region.Equal(other.region)
}

// Keys returns an expression that holds all of the storage's keys.
func (s *Storage) Keys() keyexpr.Expr { return s.scope.Outer() }

// Follows reports whether a key is among those that the storage keeps.
func (s *Storage) Follows(key string) bool { return s.scope.Contains(key) }

// serves reports whether a view of the storage can answer in its role as of a log index.
func (s *Storage) serves(t *routingTable, v *worker.View, index uint64) bool {
	index = max(index, s.floor())
	if s.assignment != nil {
		return v.Holds(s.assignment, index)
	}
	return v.Fulfils(t.desired(s), index)
}

// replacements returns the storages that answer in this table for what s answered for in its own.
func (t *routingTable) replacements(s *Storage) ([]*Storage, error) {
	if i := slices.Index(t.homes, s); i >= 0 {
		return t.homes[i : i+1], nil
	}
	if !s.region.Empty() {
		return t.homesIn(s.region), nil
	}
	if now := t.at(s.ID()); now != nil && !now.dropping {
		return []*Storage{now}, nil
	}
	return nil, ErrNoStorage(s.Name)
}

// waitOnReplacements runs a wait on each storage that answers for s and keeps anything.
func (s *Storage) waitOnReplacements(wait func(*routingTable, *Storage) error) error {
	return s.set.withStableTable(func(t *routingTable) error {
		replacements, err := t.replacements(s)
		if err != nil {
			return err
		}
		for _, now := range replacements {
			if !now.Keeps() {
				continue
			}
			if err := wait(t, now); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Storage) waitApplied(ctx context.Context, index uint64, timeout time.Duration) error {
	return s.waitOnReplacements(func(t *routingTable, now *Storage) error {
		ready := func(v *worker.View) bool { return now.serves(t, v, index) }
		_, err := now.worker.Wait(ctx, worker.Terms{Ready: ready, Stale: t.replaced, Timeout: timeout})
		return err
	})
}

// WaitApplied blocks until a read would see the log up to an index, or until storage_timeout passes. It fails at once
// if the storage is down.
func (s *Storage) WaitApplied(ctx context.Context, index uint64) error {
	return s.waitApplied(ctx, index, s.set.Timeout)
}

// CatchesUpSoon reports whether the storage reaches the present end of the log within a fraction of a second.
func (s *Storage) CatchesUpSoon(ctx context.Context) bool {
	return s.waitApplied(ctx, s.set.Feed.End().Index, catchUpTimeout) == nil
}

// WaitThroughOutage is WaitApplied without a timeout. It goes on waiting while the storage is down.
func (s *Storage) WaitThroughOutage(ctx context.Context, index uint64) error {
	return s.waitOnReplacements(func(t *routingTable, now *Storage) error {
		ready := func(v *worker.View) bool { return now.serves(t, v, index) }
		_, err := now.worker.WaitThroughOutage(ctx, t.replaced, ready)
		return err
	})
}

// WaitForCapacity is WaitThroughOutage that also waits until the storage can take more bulk input (backpressure).
// It refuses a storage that belongs to another hub, since no wait would end that.
func (s *Storage) WaitForCapacity(ctx context.Context, index uint64) error {
	return s.waitOnReplacements(func(t *routingTable, now *Storage) error {
		now.waitForSuccessors(ctx, t, index)
		ready := func(v *worker.View) bool { return v.Foreign() || now.serves(t, v, index) && !v.Congested }
		if _, err := now.worker.WaitThroughOutage(ctx, t.replaced, ready); err != nil {
			return err
		}
		return RefuseForeign([]*Storage{now})
	})
}

// waitForSuccessors slows bulk input for a storage that has copied this home's keys and only has to catch up. A
// database that is slower than the present home would otherwise never take over.
func (s *Storage) waitForSuccessors(ctx context.Context, t *routingTable, index uint64) {
	applied := func(v *worker.View) bool { return v.Applied.Index >= index }
	for _, id := range t.transition.Successors {
		next := t.at(id)
		v := next.worker.View()
		if id != s.ID() && v.Attached && v.Checkpoint.Phase == backfill.Complete && next.scope.Overlaps(s.region) {
			// If the wait fails, the load goes on without the successor.
			_, _ = next.worker.Wait(ctx, worker.Terms{Ready: applied, Stale: t.replaced, Timeout: successorTimeout})
		}
	}
}

// checkTakesCommands refuses a storage that has no worker which follows the log.
func (s *Storage) checkTakesCommands() error {
	switch {
	case !s.Keeps():
		return wire.Errorf(wire.Conflict, "%s is on volume none and keeps nothing", s)
	case s.dropping:
		return wire.Errorf(wire.Conflict, "%s was removed, and its data is being dropped", s)
	}
	return nil
}
