// Package deliver is the sinks at work. It keeps their definitions, hands each its
// part of the log, and keeps its place and the changes that its target refused.
package deliver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/wire"
)

// definitions holds the sinks that were added at run time.
const definitions = catalog.Table[wire.Sink](catalog.Sinks)

// Options are what Sinks is made of.
type Options struct {
	Writer  *writer.Writer
	Streams *stream.Streams
	// Connect returns the target of a sink, and the scheme of its URL.
	Connect func(name string, definition wire.Sink) (target sink.Target, kind string, err error)
	// Vet refuses a sink that would feed its own source.
	Vet func(Outlet) error
}

// Sinks is the sinks of a hub.
type Sinks struct {
	Options
	// changing is held while one is added or removed.
	changing sync.Mutex
	// all is in order of name, and is replaced whole.
	all atomic.Pointer[[]*Sink]
}

// Fault is what is wrong with the definition of a declared sink.
type Fault struct {
	Sink  string
	Cause error
}

func (f *Fault) Error() string { return fmt.Sprintf("sink %q: %v", f.Sink, f.Cause) }

// Open loads the sinks, which hold the log from then on. They deliver after Start.
func Open(ctx context.Context, options Options, declared map[string]wire.Sink) (*Sinks, error) {
	ss, defined := &Sinks{Options: options}, map[string]wire.Sink{}
	err := definitions.Scan(ss.Writer.Catalog, definitions.Span(""), func(name string, definition *wire.Sink) bool {
		defined[name] = *definition
		return true
	})
	if err != nil {
		return nil, err
	}
	maps.Copy(defined, declared)
	var all []*Sink
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		s := ss.newSink(name, defined[name])
		// One that was added at run time must not keep the hub from starting, since
		// only a running hub can remove it.
		if _, s.declared = declared[name]; s.declared && s.broken != nil {
			return nil, &Fault{name, s.broken}
		}
		all = append(all, s)
	}
	for _, s := range all {
		var records []commitlog.Record
		if s.declared {
			records = append(records, definitions.Delete(s.name))
		}
		if err := s.load(ctx, records...); err != nil {
			return nil, err
		}
	}
	ss.all.Store(&all)
	return ss, nil
}

// Start sets the sinks going.
func (ss *Sinks) Start() {
	for _, s := range ss.List() {
		s.start()
	}
}

// Close gives the sinks a moment to deliver what they hold, and stops them.
func (ss *Sinks) Close() {
	ss.changing.Lock()
	defer ss.changing.Unlock()
	var stopping sync.WaitGroup
	for _, s := range ss.List() {
		stopping.Go(s.stop)
	}
	stopping.Wait()
}

// List returns the sinks in order of name.
func (ss *Sinks) List() []*Sink { return *ss.all.Load() }

// Get returns a sink by name.
func (ss *Sinks) Get(name string) (*Sink, error) {
	for _, s := range ss.List() {
		if s.name == name {
			return s, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "there is no sink %.80q; see: freshet sink list", name)
}

// Holders returns the sinks, as what holds the log back.
func (ss *Sinks) Holders() (holders []follow.Holder) {
	for _, s := range ss.List() {
		holders = append(holders, s)
	}
	return holders
}

// Destinations checks a list of sinks as people write it, and returns it as wire.AttributeTo has it.
func (ss *Sinks) Destinations(lists ...string) (string, error) {
	names := strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' })
	slices.Sort(names)
	to := strings.Join(slices.Compact(names), ",")
	for _, name := range names {
		if _, err := ss.Get(name); err != nil {
			return to, wire.Errorf(wire.Invalid, `"to" names an unknown destination: %v`, err)
		}
	}
	return to, nil
}

// put replaces the sink of a name, or with nil removes it.
func (ss *Sinks) put(name string, s *Sink) {
	all := slices.DeleteFunc(slices.Clone(ss.List()), func(other *Sink) bool { return other.name == name })
	if s != nil {
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b *Sink) int { return cmp.Compare(a.name, b.name) })
	ss.all.Store(&all)
}

func (s *Sink) changeable() error {
	if s != nil && s.declared {
		return wire.Errorf(wire.Conflict, "%s is declared in the configuration file; change it there", s)
	}
	return nil
}

// Define adds a sink, or changes one, which then goes on from its place.
func (ss *Sinks) Define(ctx context.Context, name string, definition wire.Sink) (*Sink, error) {
	ss.changing.Lock()
	defer ss.changing.Unlock()
	old, _ := ss.Get(name)
	if err := old.changeable(); err != nil {
		return nil, err
	}
	s := ss.newSink(name, definition)
	if _, _, err := s.prepare(); err != nil {
		return nil, wire.Errorf(wire.Invalid, "%s: %v", s, err)
	}
	if old != nil {
		old.stop()
	}
	// It holds all of the log until it has its place.
	ss.put(name, s)
	if err := s.load(context.WithoutCancel(ctx), definitions.Put(name, s.definition)); err != nil {
		return nil, err // the log has failed, and the hub is stopping
	}
	s.start()
	return s, nil
}

// Remove stops a sink and forgets its place and its rejected changes. What it
// delivered stays where it is.
func (ss *Sinks) Remove(ctx context.Context, name string) error {
	ss.changing.Lock()
	defer ss.changing.Unlock()
	s, err := ss.Get(name)
	if err = cmp.Or(err, s.changeable()); err != nil {
		return err
	}
	s.stop()
	ctx = context.WithoutCancel(ctx)
	if _, err := s.Drop(ctx); err != nil {
		return err
	}
	defer ss.put(name, nil)
	return ss.Writer.Sequencer.Write(ctx, nil, definitions.Delete(name), accounts.Delete(name))
}
