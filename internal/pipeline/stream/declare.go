package stream

// A declared stream is one that the configuration file defines. If a stored stream cannot be changed to match the
// file, the hub starts all the same and only that stream fails. A failed stream keeps its stored definition, so its
// records can be read and its sinks go on, but it takes no input.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/wire"
)

// failure says why a stream does not match its declaration.
type failure struct {
	wanted *Stream
	cause  error
}

// Broken returns a declared stream whose definition does not compile.
func Broken(name string, fault error) *Stream {
	return &Stream{StreamInfo: wire.StreamInfo{Name: name}, Fault: fault}
}

// CheckDeclared returns the fault of a broken stream that has no stored definition to fall back on.
func (r *Registry) CheckDeclared(declared map[string]*Stream) error {
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if declared[name].Fault != nil && r.find(name) == nil {
			return declared[name].Fault
		}
	}
	return nil
}

// Declare makes the stored streams match the configuration file. A stream that has left the file stays, and may then
// be changed through the API. Declare fails only if a new stream cannot be made.
func (r *Registry) Declare(ctx context.Context, declared map[string]*Stream) error {
	wanted := map[string]*Stream{}
	for _, s := range r.List() {
		if s.Declared {
			wanted[s.Name] = new(*s)
			wanted[s.Name].Declared = false
		}
	}
	for name, s := range declared {
		wanted[name] = new(*s)
		wanted[name].Declared = true
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		err := r.declare(ctx, wanted[name])
		if err == nil {
			continue
		}
		if r.find(name) == nil || ctx.Err() != nil {
			return err
		}
		r.logger.Error("a stream cannot be made as it is declared, and takes no input", "stream", name, "error", err)
		r.failures.Store(name, &failure{wanted: wanted[name], cause: err})
	}
	return nil
}

func (r *Registry) declare(ctx context.Context, wanted *Stream) error {
	if wanted.Fault != nil {
		return wanted.Fault
	}
	for {
		old := r.find(wanted.Name)
		s, err := wanted.withLearnt(ctx, old)
		if err != nil {
			return err
		}
		if old != nil && old.Declared == s.Declared && old.Fingerprint() == s.Fingerprint() &&
			old.declaration() == s.declaration() {
			return nil
		}
		// Nodes that start together all declare the stream. Those that lose the race look again.
		if err := r.store(ctx, s, old); !errors.Is(err, sequencer.ErrChanged) {
			return err
		}
	}
}

// declaration identifies the schema that the configuration file gives a declared stream. It is empty for any other.
func (s *Stream) declaration() string {
	if !s.Declared {
		return ""
	}
	var text Stream
	text.Schema = s.Schema
	text.Imports = s.Imports
	text.Message = s.Message
	return cmp.Or(s.declaredSchema, text.Fingerprint())
}

// withLearnt returns a copy of a stream that is to be declared in the place of old, which may be nil. The copy has the
// schema of old, with all that inputs and edits of fields have made of it, unless the file has brought another.
func (s *Stream) withLearnt(ctx context.Context, old *Stream) (*Stream, error) {
	if old != nil && old.View {
		return nil, wire.Errorf(wire.Conflict, "stream %s: a view has that name; remove the view first", s.Name)
	}
	if old == nil || old.Table != nil || !s.Declared {
		return new(*s), nil
	}
	if !s.AwaitsSchema() && s.declaration() != old.declaration() {
		return new(*s).inheriting(ctx, old)
	}
	definition := s.Stream
	definition.Schema = old.Schema
	definition.Imports = old.Imports
	definition.Message = old.Message
	definition.Inferred = old.Inferred
	definition.Former = old.Former
	definition.Derived = old.Derived
	next, err := s.environment.Compile(ctx, s.Name, definition)
	if err != nil {
		return nil, err
	}
	next.Declared = true
	next.declaredSchema = s.declaration()
	return next, nil
}

// Failure says why a stream takes no input. It is empty for a stream that does.
func (r *Registry) Failure(name string) string {
	stored, failed := r.failures.Load(name)
	if s := r.find(name); !failed && s != nil && s.CheckSecrets() != nil {
		return s.CheckSecrets().Error()
	}
	if !failed {
		return ""
	}
	return wire.AsProblem(stored.(*failure).cause, wire.Conflict).Public().Detail
}

// CheckAccepting refuses input for a view, and for a captured or a failed stream. For the last, it first tries the
// declaration again, since the records that were in its way may be gone, or their storage may be back. If that succeeds
// it returns sequencer.ErrChanged, because the caller holds the previous definition.
func (r *Registry) CheckAccepting(ctx context.Context, name string) error {
	if s := r.find(name); s != nil && (s.Table != nil || s.View) {
		return s.CheckUploadable()
	}
	stored, failed := r.failures.Load(name)
	if s := r.find(name); !failed && s != nil {
		return s.CheckSecrets()
	}
	if !failed {
		return nil
	}
	unlock, err := r.locks.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if r.declare(ctx, stored.(*failure).wanted) == nil {
		r.failures.Delete(name)
		return sequencer.ErrChanged
	}
	return wire.Errorf(wire.Conflict,
		"stream %s takes no input until its entry in the configuration file is corrected: %s", name, r.Failure(name))
}

// Objections returns, by name, the streams that Declare would fail, and changes nothing. From is the catalog of
// partition 0, or nil for a new hub. IsEmpty reports whether a stored stream is certain to have no records.
func Objections(
	from commitlog.Catalog, declared map[string]*Stream, isEmpty func(*Stream) (bool, error),
) (map[string]error, error) {
	stored := map[string]*Stream{}
	if from != nil {
		var err error
		if stored, err = Stored(from); err != nil {
			return nil, err
		}
	}
	objections := map[string]error{}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		wanted := *declared[name]
		wanted.Declared = true
		objection, err := objectionTo(&wanted, stored, isEmpty)
		if err != nil {
			return nil, err
		}
		if objection != nil {
			objections[name] = objection
		} else {
			stored[name] = declared[name]
		}
	}
	return objections, nil
}

// objectionTo returns the reason why s cannot be declared beside the stored streams, if there is one.
func objectionTo(s *Stream, stored map[string]*Stream, isEmpty func(*Stream) (bool, error)) (objection, err error) {
	old := stored[s.Name]
	if s, objection = s.withLearnt(context.Background(), old); objection != nil {
		return objection, nil
	}
	if overlap := checkKeyOverlap(s, old, maps.Values(stored)); overlap != nil || old == nil {
		return overlap, nil
	}
	_, incompatible := s.evolve(old)
	if incompatible == nil {
		return nil, nil
	}
	empty, err := isEmpty(old)
	if empty || err != nil {
		return nil, err
	}
	return incompatible, nil
}
