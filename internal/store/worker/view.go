package worker

import (
	"errors"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// View is the state of a storage at one moment. It is never changed once it is published.
type View struct {
	// Driver may be used only for reading, and only inside Worker.Read.
	Driver storage.Driver
	// Attached is false until the stored checkpoint has been examined, and again after a fault.
	Attached bool
	Fault    error
	// Desired is the state that Checkpoint fits. It is nil until the storage has been reached.
	Desired    *Desired
	Checkpoint Checkpoint
	// Applied is how far the storage has followed the log. Checkpoint trails it over commits of other keys.
	Applied commitlog.Point
	// Durable is where the storage would be after a crash.
	Durable commitlog.Point
	// Indexes are those that can be scanned.
	Indexes []query.Index
	// Congested is the last answer of a driver that is a storage.Pacer.
	Congested bool
	// Revision rises whenever the rows may have changed otherwise than by applying the log. Whoever keeps a copy of
	// them current from the log has to discard it then.
	Revision int
	// Purges rises before and after each step of purging tombstones.
	Purges int

	// mark is Checkpoint as the database has it.
	mark storage.Mark
	// epoch rises whenever the data may have gone back, which voids the reads that are under way.
	epoch int
	// floor is an index that the storage must have applied before it answers. Up to there lie writes that were
	// acknowledged, and rows that were copied ahead of the log.
	floor uint64
	// lacking says that keys which are new to the storage have yet to be copied.
	lacking bool
	// replaced is closed when there is a newer view.
	replaced chan struct{}
}

// Reached reports whether the storage follows the log, has not lost its data, and has applied the log up to an index.
func (v *View) Reached(index uint64) bool {
	return v.Attached && v.Checkpoint.Phase != backfill.Refilling && v.Applied.Index >= max(index, v.floor)
}

// Holds reports whether the storage has the keys of a settled assignment as of an index.
func (v *View) Holds(a *layout.Assignment, index uint64) bool {
	return v.Reached(index) && (v.Checkpoint.Generation == a.Generation || v.Checkpoint.precedes(a))
}

// Fulfils reports whether the storage has the wanted keys of a desired state as of an index.
func (v *View) Fulfils(desired *Desired, index uint64) bool {
	return v.Reached(index) && !v.lacking && v.Desired == desired
}

// State returns the state that users see.
func (v *View) State() wire.State {
	switch {
	case isFailure(v.Fault):
		return wire.Failed
	case v.Fault != nil && !errors.Is(v.Fault, errAwaitsReplica):
		return wire.Down
	case v.Reached(0) && !v.lacking:
		return wire.Live
	case v.Fault != nil || v.Attached && (v.lacking || v.Checkpoint.Phase == backfill.Refilling):
		return wire.Filling
	case v.Attached:
		return wire.CatchingUp
	}
	return wire.Starting
}

// Foreign reports whether the storage belonged to another hub when it was last reached.
func (v *View) Foreign() bool {
	if v.Fault == nil {
		return false
	}
	f, failed := errors.AsType[*failure](v.Fault)
	return failed && f.foreign
}

// needsOperator reports whether the storage is failed, or waits for another storage that may be.
func (v *View) needsOperator() bool {
	return isFailure(v.Fault) || errors.Is(v.Fault, errAwaitsReplica)
}

// failure is a fault that only an operator can repair.
type failure struct {
	text string
	// foreign says that the storage belongs to another hub.
	foreign bool
}

func (f *failure) Error() string { return f.text }

func isFailure(err error) bool {
	_, failed := errors.AsType[*failure](err)
	return failed
}
