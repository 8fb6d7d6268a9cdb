package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Define makes or changes a stream. If one of that name exists, allowed may refuse to let it be changed.
//
// If stored records have to be rewritten, Define waits for that. The rewrite goes on if ctx ends.
func (r *Registry) Define(ctx context.Context, s *Stream, allowed func(old *Stream) error) error {
	if err := r.defineLocked(ctx, s, allowed); err != nil {
		return err
	}
	return r.waitRewritten(ctx, s.Name)
}

func (r *Registry) defineLocked(ctx context.Context, s *Stream, allowed func(old *Stream) error) error {
	unlock, err := r.lockForChange(ctx, s.Name)
	if err != nil {
		return err
	}
	defer unlock()
	old := r.find(s.Name)
	if old != nil {
		if err := old.CheckNotView(); err != nil {
			return err
		}
		if s, err = s.inheriting(ctx, old); err != nil {
			return err
		}
		if err := allowed(old); err != nil {
			return err
		}
		if err := s.takeOverFrom(old); err != nil {
			return err
		}
		if old.Table != nil && old.Table.Source != "" && r.Keeper(old) == "" {
			return wire.Errorf(wire.Conflict, "stream %s was made from a table, so it cannot be edited; "+
				"no source captures that table any more, so you can remove the stream and define it anew", old.Name)
		}
		if old.Table != nil {
			return old.errCaptured("it cannot be edited; change the table instead")
		}
	}
	if err := r.views.CheckChange(s); err != nil {
		return err
	}
	return r.store(ctx, s, old)
}

// inheriting returns s with the former names of the fields of old, unless s lists its own, and with the field numbers
// of the output of old.
func (s *Stream) inheriting(ctx context.Context, old *Stream) (*Stream, error) {
	if (s.Former != nil || len(old.Former) == 0) && s.Program == nil {
		return s, nil
	}
	definition := s.Stream
	definition.Derived = old.Derived
	if s.Former == nil {
		definition.Former = old.Former
	}
	next, err := s.environment.Compile(context.WithoutCancel(ctx), s.Name, definition)
	if err != nil {
		return nil, err
	}
	next.Declared = s.Declared
	return next, nil
}

// takeOverFrom checks that the API may put s in the place of old. It may do that to a declared stream only as freshet
// load does, by widening an inferred schema.
func (s *Stream) takeOverFrom(old *Stream) error {
	rest := *s
	rest.Schema = old.Schema
	rest.Message = old.Message
	rest.Derived = old.Derived
	if old.AwaitsSchema() && s.Keys.String() == old.Keys.String() {
		rest.Key = old.Key
	}
	if !s.Inferred || !old.Inferred || rest.Fingerprint() != old.Fingerprint() {
		return checkUndeclared(old)
	}
	// Even an empty stream keeps its fields, since another load may just have added one and be about to fill it.
	evolution, err := s.evolve(old)
	if err != nil && !errors.Is(err, schema.ErrMayRound) {
		return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, err)
	}
	s.Declared = old.Declared
	s.declaredSchema = old.declaration()
	if !evolution.Rewrite && s.Schema != old.Schema {
		s.revision = old.revision + 1
	}
	return nil
}

// Remove deletes a stream's definition, unless allowed refuses. The stream's keys stay.
func (r *Registry) Remove(ctx context.Context, name string, allowed func(*Stream) error) error {
	unlock, err := r.lockForChange(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := r.Get(name)
	if err != nil {
		return err
	}
	if err := checkChangeable(s, allowed); err != nil {
		return err
	}
	if err := r.views.CheckUnread(name); err != nil {
		return err
	}
	if s.Table != nil && r.Keeper(s) != "" {
		return s.errCaptured(fmt.Sprintf("it cannot be removed while source %q is in the configuration and covers it",
			r.Keeper(s)))
	}
	rejected, err := r.rejected.Count(ctx, s)
	if err != nil {
		return err
	}
	if rejected > 0 {
		return wire.Errorf(wire.Conflict,
			"stream %s has rejected records (%d); retry or drop them first, see: freshet rejected %[1]s",
			name, rejected)
	}
	return r.remove(ctx, new(*s))
}

// remove deletes a definition, stops its uploads, and deletes what the stream remembered of its inputs.
func (r *Registry) remove(ctx context.Context, s *Stream) error {
	if err := r.advanceEpoch(s); err != nil {
		return err
	}
	if err := r.partitions.Redefine(ctx, []commitlog.Record{s.record}, definitions.Delete(s.Name)); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	r.rejected.StreamRemoved(s.Name)
	if err := r.fence(ctx, s); err != nil {
		return err
	}
	return r.partitions.Write(ctx, r.anchor(s), nil, earlierInputs.Delete(s.Name), replacements.Delete(s.Name))
}

// lockForChange takes a stream's lock, once its records are no longer being rewritten.
func (r *Registry) lockForChange(ctx context.Context, name string) (unlock func(), err error) {
	if err := r.waitRewritten(ctx, name); err != nil {
		return nil, err
	}
	return r.locks.Lock(ctx, name)
}

// checkChangeable returns the reason why the API may not change a stream, if there is one.
func checkChangeable(s *Stream, allowed func(*Stream) error) error {
	if err := allowed(s); err != nil {
		return err
	}
	if err := s.CheckNotView(); err != nil {
		return err
	}
	return checkUndeclared(s)
}

func checkUndeclared(s *Stream) error {
	if s.Declared {
		return wire.Errorf(wire.Conflict, "stream %s is declared in the configuration file; change it there", s.Name)
	}
	return nil
}

// create stores a stream whose name is not in use.
func (r *Registry) create(ctx context.Context, s *Stream) error {
	s.record = definitions.Delete(s.Name)
	s.incarnation = r.clock.Reserve(1)
	return r.publishNewEpoch(ctx, s)
}

// store makes s the definition of its name, if the records that are already stored allow it. Old is the
// definition that the caller has seen, or nil.
func (r *Registry) store(ctx context.Context, s, old *Stream) error {
	if err := checkKeyOverlap(s, old, slices.Values(r.List())); err != nil {
		return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, err)
	}
	if old == nil {
		return r.create(ctx, s)
	}
	return r.replace(ctx, s, old)
}

// replace puts s in the place of old, if the records that are already stored allow it.
func (r *Registry) replace(ctx context.Context, s, old *Stream) error {
	revision := max(s.revision, old.revision)
	s.follow(old)
	s.revision = revision

	evolution, incompatible := s.evolve(old)
	switch {
	case incompatible == nil && evolution.Rewrite:
		s.Rewriting = true
		return r.publishNewEpoch(ctx, s)
	case incompatible == nil && !s.sameTransform(old):
		// An upload that went on with the old steps could log a value that the new ones hide.
		return r.publishNewEpoch(ctx, s)
	case incompatible == nil:
		return r.publish(ctx, s)
	case errors.Is(incompatible, schema.ErrMayRound):
		s.Rewriting = s.Rewriting || evolution.Rewrite
		return r.publishIf(ctx, s, old, func() error {
			rounds, err := r.wouldRound(ctx, s)
			if rounds {
				return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, incompatible)
			}
			return err
		})
	case r.anchor(s) != r.anchor(old) && r.rejected.Any(old):
		return wire.Errorf(wire.Conflict,
			"stream %s cannot move to another space while it has rejected records; retry or drop them first", s.Name)
	}

	// Any change is fine while the stream has no records.
	s.incarnation = r.clock.Reserve(1)
	return r.publishIf(ctx, s, old, func() error {
		hasRecords, err := r.HasRecords(ctx, old)
		if hasRecords {
			return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, incompatible)
		}
		return err
	})
}

// publishIf puts s in the place of old if the stored records pass a check.
//
// The check runs twice. The first run spares the uploads under way if the change is going to be refused. Then those
// uploads are stopped, and the second run sees any record that they logged in between.
func (r *Registry) publishIf(ctx context.Context, s, old *Stream, checkRecords func() error) error {
	if err := checkRecords(); err != nil {
		return err
	}
	fenced := new(*old)
	if err := r.publishNewEpoch(ctx, fenced); err != nil {
		return err
	}
	if err := checkRecords(); err != nil {
		return err
	}
	if s.incarnation != old.incarnation {
		// A new incarnation has to be later than every upload that was just stopped.
		s.incarnation = r.clock.Reserve(1)
	}
	s.record = fenced.record
	return r.publishNewEpoch(ctx, s)
}
