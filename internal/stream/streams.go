package stream

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

type stored struct {
	Stream    wire.Stream    `json:"stream"`
	Born      change.Version `json:"born"`
	Declared  bool           `json:"declared,omitzero"`
	Rewriting bool           `json:"rewriting,omitzero"`
}

const (
	definitions = catalog.Table[stored](catalog.Streams)
	shapes      = catalog.Table[string](catalog.Shapes)
)

// Streams is the streams of a hub.
type Streams struct {
	writer *writer.Writer
	// openScratch returns an empty storage that is removed when it is closed.
	openScratch func(context.Context) (storage.Driver, error)

	background context.Context
	stop       context.CancelFunc
	rewrites   sync.WaitGroup

	mu     sync.RWMutex
	byName map[string]*Stream
	// busy has a channel, closed at the end, for each stream that is being changed.
	busy map[string]chan struct{}
}

// Open loads the stored streams, and makes those of the configuration file as declared.
func Open(ctx context.Context, w *writer.Writer, scratch func(context.Context) (storage.Driver, error), declared map[string]wire.Stream) (*Streams, error) {
	ss := &Streams{writer: w, openScratch: scratch, byName: map[string]*Stream{}, busy: map[string]chan struct{}{}}
	ss.background, ss.stop = context.WithCancel(context.WithoutCancel(ctx))
	var failure error
	err := definitions.Scan(w.Catalog, definitions.Span(""), func(name string, record *stored) bool {
		var s *Stream
		if s, failure = Compile(ctx, name, record.Stream); failure == nil {
			_, stillDeclared := declared[name]
			s.born, s.Declared, s.Rewriting = record.Born, record.Declared && stillDeclared, record.Rewriting
			s.shape, failure = shapes.Read(w.Catalog, name)
			ss.byName[name] = s
		}
		return failure == nil
	})
	err = cmp.Or(err, failure)
	for name, definition := range declared {
		var s *Stream
		if err == nil {
			s, err = Compile(ctx, name, definition)
		}
		if err == nil {
			s.Declared = true
			err = ss.store(ctx, s)
		}
	}
	if err != nil {
		ss.stop()
		return nil, err
	}
	return ss, nil
}

// Resume starts the rewrites that the last run or the configuration has left to do.
func (ss *Streams) Resume(ctx context.Context) {
	for _, s := range ss.List() {
		if s.Rewriting {
			release, _ := ss.claim(ctx, s.Name) // nobody else has it yet
			ss.startRewrite(s, release)
		}
	}
}

// Close stops the rewrites, which go on at the next start.
func (ss *Streams) Close() {
	ss.stop()
	ss.rewrites.Wait()
}

// Get returns a stream by name.
func (ss *Streams) Get(name string) (*Stream, error) {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	if s := ss.byName[name]; s != nil {
		return s, nil
	}
	return nil, wire.Errorf(wire.NotFound, "there is no stream %.80q; see: freshet stream list", name)
}

// List returns the streams in order of name.
func (ss *Streams) List() []*Stream {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	return slices.SortedFunc(maps.Values(ss.byName), func(a, b *Stream) int { return strings.Compare(a.Name, b.Name) })
}

// Describing returns the stream whose schema a query of keys is held to, or nil.
// That is the only stream among those keys, if they are its own or have its prefix.
func (ss *Streams) Describing(keys keyexpr.Expr) *Stream {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	return Describing(maps.Values(ss.byName), keys)
}

// Describing is Streams.Describing among some streams.
func Describing(streams iter.Seq[*Stream], keys keyexpr.Expr) (found *Stream) {
	for s := range streams {
		if !s.Keys.Intersects(keys) {
			continue
		}
		if found != nil && (found.Schema != s.Schema || found.Message != s.Message) {
			return nil
		}
		if found == nil || s.Name < found.Name { // the same one every time
			found = s
		}
	}
	if found == nil || !found.Describes(keys) {
		return nil
	}
	return found
}

// Describes reports whether keys are the stream's own, or all under its prefix.
func (s *Stream) Describes(keys keyexpr.Expr) bool {
	return s.Keys.Includes(keys) || keys.Prefix() != "" && keys.String() == s.Keys.Prefix()+"/**"
}

// claim waits for its turn to change a stream or its rejected records.
func (ss *Streams) claim(ctx context.Context, name string) (release func(), err error) {
	for {
		ss.mu.Lock()
		other, done := ss.busy[name], make(chan struct{})
		if other == nil {
			ss.busy[name] = done
		}
		ss.mu.Unlock()
		if other == nil {
			return func() {
				ss.mu.Lock()
				defer ss.mu.Unlock()
				delete(ss.busy, name)
				close(done)
			}, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// changeable returns the stream that a change would replace, or nil for a new one.
func (ss *Streams) changeable(name string, allowed func(*Stream) error) (*Stream, error) {
	old, _ := ss.Get(name)
	if old == nil {
		return nil, nil
	}
	if err := allowed(old); err != nil {
		return nil, err
	}
	if old.Declared {
		return nil, wire.Errorf(wire.Conflict, "stream %s is declared in the configuration file; change it there", name)
	}
	return old, nil
}

// Define stores a stream, if allowed passes the one that it replaces. When stored
// records have to be rewritten it waits for that, which goes on if ctx ends.
func (ss *Streams) Define(ctx context.Context, s *Stream, allowed func(old *Stream) error) error {
	release, err := ss.claim(ctx, s.Name)
	if err != nil {
		return err
	}
	if _, err = ss.changeable(s.Name, allowed); err == nil {
		err = ss.store(ctx, s)
	}
	if err != nil || !s.Rewriting {
		release()
		return err
	}
	select {
	case <-ss.startRewrite(s, release):
		return context.Cause(ss.background)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (ss *Streams) store(ctx context.Context, s *Stream) error {
	old, _ := ss.Get(s.Name)
	if old == nil {
		s.shape, s.born = ss.newShape(s.Name), ss.writer.Clock.Reserve(1)
		return ss.publish(ctx, s)
	}
	s.shape, s.born, s.Rewriting = old.shape, old.born, old.Rewriting
	evolution, misfit := s.Plan.Evolve(old.Plan)
	if s.Key != old.Key {
		misfit = fmt.Errorf("its key cannot go from %s to %s while it has records; load them into a new stream", old.Key, s.Key)
	} else if field := s.Template.Respells(old.Template); field != "" {
		misfit = fmt.Errorf("field %q is part of the key, and cannot go from a date to a time: stored records would have other keys", field)
	}
	if misfit == nil {
		if evolution.Rewrite {
			s.shape, s.Rewriting = ss.newShape(s.Name), true
		}
		return ss.publish(ctx, s)
	}
	// Any change is fine while there are no records. Uploads under way are stopped,
	// and then it is asked again, so that none slips in between.
	for _, last := range []bool{false, true} {
		if has, err := ss.hasRecords(ctx, old); err != nil {
			return err
		} else if has {
			return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, misfit)
		}
		next := *old
		if last {
			next = *s
			next.born = ss.writer.Clock.Reserve(1)
		}
		next.shape = ss.newShape(s.Name)
		if err := ss.publish(ctx, &next); err != nil {
			return err
		}
	}
	return nil
}

func (ss *Streams) newShape(name string) commitlog.Record {
	return shapes.Put(name, ss.writer.Clock.Reserve(1).String())
}

// publish is not cut short by its caller's leaving: memory must agree with the catalog.
func (ss *Streams) publish(ctx context.Context, s *Stream) error {
	record := definitions.Put(s.Name, stored{s.Stream, s.born, s.Declared, s.Rewriting})
	if err := ss.writer.Sequencer.Write(context.WithoutCancel(ctx), nil, record, s.shape); err != nil {
		return err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.byName[s.Name] = s
	return nil
}

// everything returns the query of all that a stream has logged so far.
func (ss *Streams) everything(s *Stream) query.Query {
	feed := ss.writer.Keeper.Feed
	return query.Query{Keys: s.Keys, After: feed.Position(feed.End()), Limit: writer.BulkChanges}
}

func (ss *Streams) hasRecords(ctx context.Context, s *Stream) (bool, error) {
	q := ss.everything(s)
	q.Limit = 1
	result, err := ss.writer.Storages.Query(ctx, &q, replica.Reader{})
	return err == nil && len(result.Rows) > 0, err
}

// Remove deletes a stream's definition, if allowed passes it. Its keys stay.
func (ss *Streams) Remove(ctx context.Context, name string, allowed func(*Stream) error) error {
	release, err := ss.claim(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	if _, err := ss.changeable(name, allowed); err != nil {
		return err
	}
	s, err := ss.Get(name)
	if err != nil {
		return err
	}
	if ss.HasRejected(s) {
		return wire.Errorf(wire.Conflict, "stream %s has rejected records; retry or drop them first, see: freshet rejected %[1]s", name)
	}
	if err := ss.writer.Sequencer.Write(context.WithoutCancel(ctx), nil, definitions.Delete(name), shapes.Delete(name)); err != nil {
		return err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	delete(ss.byName, name)
	return nil
}
