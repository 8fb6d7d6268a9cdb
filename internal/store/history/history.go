// Package history keeps every version of a storage's keys for a stated time, and reads them.
//
// A storage with the setting "history" has a companion on its volume, which is an ordinary storage to the driver. A
// recorder follows the log and writes the companion, with a checkpoint of its own. So history needs nothing of a
// driver, and the storage's worker never waits for it. To keep the versions among the storage's own rows would spare
// that checkpoint, but every index, count and scan of the storage would then have to tell them apart.
//
// These invariants hold:
//
//   - The checkpoint lists parts. A part is a key expression and a time from which the companion has every change of
//     those keys, and the value that each had at that time. A read is answered only from a part that covers it.
//   - A row's key is a function of the change, so applying the log twice stores nothing twice.
//   - Whenever the recorder cannot prove that it has missed nothing, it keeps the versions that it has, and records a
//     gap: a range of time for which no read is answered. So no answer is partial.
//   - Of two records of a key, the one with the later stamp is the later value. Expiries do not count in this.
//   - No write relies on a transaction. Where the order of two writes matters, they are separate batches.
//
// The files fit together as follows. row.go and checkpoint.go have the stored formats. The loop in recorder.go
// applies the log (apply.go), and between batches does one step of backfill.go, erase.go, prune.go, resync.go,
// rewrite.go or trim.go. attach.go and examine.go decide where it goes on after a start or a fault. select.go finds
// the companions that answer a read, which changes.go, at.go or bykey.go then runs with the verified scans of scan.go.
package history

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
)

// beginTimeout bounds WaitBegun.
const beginTimeout = 3 * time.Second

// Storages is what history needs of the storages whose versions it keeps.
type Storages interface {
	// WaitOwned waits until a storage follows this hub's log. It fails if the storage is down or failed.
	WaitOwned(ctx context.Context, id layout.ID) error
	// ConfirmOwned asks the database whether a storage still belongs to this hub, and fails if it does not.
	ConfirmOwned(ctx context.Context, id layout.ID) error
	// Foreign reports whether a storage was last seen to belong to another hub.
	Foreign(id layout.ID) bool
	// Complete reports whether a storage has all of its keys as of a log index.
	Complete(id layout.ID, index uint64) bool
	// Walk passes the rows of a complete storage to yield in key order, from a key on and with the tombstones.
	Walk(
		ctx context.Context, id layout.ID, keys keyexpr.Expr, from string, index uint64,
		yield func(*change.Change) bool,
	) error
	// Adoptions returns the last adoption of each storage that has some of the keys, oldest first.
	Adoptions(keys keyexpr.Expr) []layout.Adoption
	// PurgeHorizon returns the time from which every delete is still known at some moment.
	PurgeHorizon(at time.Time) time.Time
}

// Sequencer logs catalog records.
type Sequencer interface {
	Write(ctx context.Context, expect []commitlog.Record, records ...commitlog.Record) error
}

// Options are what a Service is made of.
type Options struct {
	Storages  Storages
	Catalog   commitlog.Catalog
	Feed      *follow.Feed
	Sequencer Sequencer
	Clock     *change.Clock
	Logger    *slog.Logger
	// Ancestors has the ids of the logs that this one was restored or copied from.
	Ancestors []uint64
	// Timeout is how long a request waits for a recorder that is behind.
	Timeout time.Duration
}

// Spec says what history one storage should have.
type Spec struct {
	ID     layout.ID
	Volume storage.Volume
	// Companion is the name of the storage that has the history.
	Companion string
	// Keep is how long a version is kept. Zero removes the history.
	Keep time.Duration
	// Keys are the storage's configured keys. Settled are those that it still serves during a change, or else Keys.
	Keys, Settled keyexpr.Expr
	// Home says that the storage is home to some keys, and Alone that no other storage has any of its keys.
	Home, Alone bool
	// Leaving says that the storage is no longer configured, and Dropping that its data is being removed.
	Leaving, Dropping bool
	// Traceable says that each recent write of the keys has left a row or a tombstone in the storage.
	Traceable bool
}

// meets reports whether the storage may have some of the keys.
func (s *Spec) meets(keys keyexpr.Expr) bool {
	return s.Keys.Intersects(keys) || s.Settled.Intersects(keys)
}

// Service is the histories of one partition's storages.
type Service struct {
	options  Options
	erasures erasures
	// rewriting is held during a Rewrite.
	rewriting sync.Mutex

	background context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup

	// recorders has those that keep a history, in the order of the storages. The list is replaced, never changed.
	recorders atomic.Pointer[[]*recorder]
	// mu guards latest, which has the recorder that was last started for each storage.
	mu     sync.Mutex
	latest map[layout.ID]*recorder
}

// Open returns a service that keeps no history until Configure is called.
func Open(ctx context.Context, options Options) (*Service, error) {
	s := &Service{options: options, latest: map[layout.ID]*recorder{}}
	s.recorders.Store(new([]*recorder))
	if err := s.erasures.load(options.Catalog); err != nil {
		return nil, err
	}
	s.background, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

// Close stops the recorders. No read may be running.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

// Configure makes the histories those of some specs, which list every storage that keeps anything, in order of
// precedence. The history of a storage that is not listed stays in its database, as that storage's rows do.
func (s *Service) Configure(specs []Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var recorders []*recorder
	listed := make(map[layout.ID]bool, len(specs))
	for _, spec := range specs {
		listed[spec.ID] = true
		r := s.latest[spec.ID]
		switch {
		case r != nil && !r.cancelled && r.removes == (spec.Keep == 0):
			r.spec.Store(&spec)
			r.wake()
		case spec.Keep > 0 || r != nil || s.recordedPoint(spec.ID) != nil:
			r = s.start(spec, r)
		}
		if spec.Keep > 0 {
			recorders = append(recorders, r)
		}
	}
	s.recorders.Store(&recorders)
	for id, r := range s.latest {
		if !listed[id] {
			r.stop()
		}
	}
}

// start runs a recorder, once the previous one of the same storage has ended. The caller holds mu.
func (s *Service) start(spec Spec, previous *recorder) *recorder {
	ctx, cancel := context.WithCancel(s.background)
	r := newRecorder(s, spec, cancel)
	s.latest[spec.ID] = r
	if previous != nil {
		previous.stop()
	}
	s.running.Go(func() {
		defer close(r.stopped)
		if previous != nil {
			<-previous.stopped
		}
		if r.removes {
			r.remove(ctx)
		} else {
			r.run(ctx)
		}
	})
	return r
}

func (s *Service) list() []*recorder { return *s.recorders.Load() }

// find returns the recorder that keeps a storage's history, or nil.
func (s *Service) find(id layout.ID) *recorder {
	recorders := s.list()
	if i := slices.IndexFunc(recorders, func(r *recorder) bool { return r.id == id }); i >= 0 {
		return recorders[i]
	}
	return nil
}

// Followers returns what keeps the log from being trimmed for the histories' sake.
func (s *Service) Followers() (followers []follow.Follower) {
	for _, r := range s.list() {
		followers = append(followers, r)
	}
	return followers
}

// Covers reports whether a storage has the history of all its keys, or is not meant to have one.
func (s *Service) Covers(id layout.ID) bool {
	r := s.find(id)
	if r == nil {
		return true
	}
	state := r.snapshot.Load()
	_, covered := state.checkpoint.start(r.spec.Load().Keys)
	return state.attached && covered
}

// WaitBegun waits until each history that was just turned on has read the first rows of its storage, or has met an
// obstacle, but only briefly. The history of an empty or small storage then starts before any write that follows.
func (s *Service) WaitBegun(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, beginTimeout)
	defer cancel()
	for _, r := range s.list() {
		if r.isNew && !r.awaited.Swap(true) {
			// The storage's status reports any fault.
			_, _ = r.wait(ctx, func(state *snapshot) bool { return state.begun })
		}
	}
}

// WaitRemoved waits until the history of a storage that is being dropped is gone.
func (s *Service) WaitRemoved(ctx context.Context, id layout.ID) error {
	s.mu.Lock()
	r := s.latest[id]
	s.mu.Unlock()
	if r != nil {
		select {
		case <-r.stopped:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
