package deliver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// grace is how long a sink that is told to stop may go on delivering.
const grace = 3 * time.Second

// Sink is one sink. Its goroutine alone touches its account.
type Sink struct {
	*Sinks
	name, kind string
	definition wire.Sink
	declared   bool
	target     sink.Target
	// broken is why there is no target.
	broken error

	account account
	health  follow.Health
	// handed is how far its writer was given the log, and durable is as in follow.Holder.
	handed, durable atomic.Pointer[commitlog.Point]
	delivered       atomic.Int64

	nudged  chan struct{}
	retries chan *retry
	// stopping asks it to finish. Its writer's context ends a moment later.
	stopping context.Context
	finish   context.CancelFunc
	running  sync.WaitGroup
}

func (ss *Sinks) newSink(name string, definition wire.Sink) *Sink {
	s := &Sink{Sinks: ss, name: name, definition: definition, nudged: make(chan struct{}, 1), retries: make(chan *retry)}
	s.stopping, s.finish = context.WithCancel(context.Background())
	s.health.Logger = ss.Writer.Logger.With("sink", name)
	s.handed.Store(new(commitlog.Point))
	s.durable.Store(new(commitlog.Point))
	if from, err := ss.Streams.Get(definition.Stream); err == nil && s.Keys().String() == "" {
		s.definition.Keys = from.Keys
	}
	s.target, s.kind, s.broken = ss.Connect(name, s.definition)
	s.broken = cmp.Or(Check(s.definition), s.broken)
	return s
}

// Check says what is wrong with the settings that every sink has.
func Check(definition wire.Sink) error {
	if definition.Keys.String() == "" {
		return errors.New(`it needs keys, such as "shop/orders/**", or a stream that exists`)
	}
	return cmp.Or(schema.OneOf("from", definition.From, "snapshot", "now"), schema.OneOf("expiry", definition.Expiry, "keep", "delete"))
}

func (s *Sink) String() string { return fmt.Sprintf("sink %q", s.name) }

// Keys returns the keys that it follows.
func (s *Sink) Keys() keyexpr.Expr { return s.definition.Keys }

// Durable implements follow.Holder.
func (s *Sink) Durable() commitlog.Point { return *s.durable.Load() }

// Nudge implements follow.Holder.
func (s *Sink) Nudge() {
	select {
	case s.nudged <- struct{}{}:
	default:
	}
}

// Status returns the sink's state.
func (s *Sink) Status() wire.SinkStatus {
	at, feed := s.handed.Load(), s.Writer.Keeper.Feed
	head := feed.End()
	status := wire.SinkStatus{
		Name: s.name, Sink: s.definition, Kind: s.kind, Declared: s.declared, Delivered: s.delivered.Load(), HasRejected: s.hasRejected(),
		LagCommits: head.Index - at.Index, LagBytes: head.Offset - at.Offset,
	}
	status.State, status.Trouble = s.health.Status()
	return status
}

// Outlet is where a sink takes its keys.
type Outlet struct {
	Name      string
	Keys      keyexpr.Expr
	Endpoints []string
}

// Outlet has no endpoints while the sink cannot work.
func (s *Sink) Outlet() Outlet {
	_, traits, _ := s.traits()
	return Outlet{s.name, s.Keys(), traits.Endpoints}
}

// stream returns the one whose schema the values have, or nil.
func (s *Sink) stream() (*stream.Stream, error) {
	if s.definition.Stream == "" {
		return s.Streams.Describing(s.Keys()), nil
	}
	return s.Streams.Get(s.definition.Stream)
}

// shape returns a stream, which may be nil, as a target sees it.
func shape(from *stream.Stream) *sink.Stream {
	if from == nil {
		return nil
	}
	return &sink.Stream{Name: from.Name, Plan: from.Plan, Keyless: from.Template.Keyless}
}

// TraitsOf says why a sink cannot work with a stream, which may be nil.
func TraitsOf(target sink.Target, definition wire.Sink, from *stream.Stream) (sink.Traits, error) {
	if from != nil && !from.Keys.Intersects(definition.Keys) {
		return sink.Traits{}, fmt.Errorf("stream %s writes %s, and none of those keys is in %s", from.Name, from.Keys, definition.Keys)
	}
	return target.Traits(shape(from))
}

func (s *Sink) traits() (from *stream.Stream, traits sink.Traits, err error) {
	from, err = s.stream()
	if err = cmp.Or(s.broken, err); err == nil {
		traits, err = TraitsOf(s.target, s.definition, from)
	}
	return from, traits, err
}

// prepare finds out, without reaching the target, whether the sink can work.
func (s *Sink) prepare() (*stream.Stream, sink.Traits, error) {
	from, traits, err := s.traits()
	if err == nil {
		err = s.Vet(Outlet{s.name, s.Keys(), traits.Endpoints})
	}
	return from, traits, err
}

func (s *Sink) start() {
	ctx, cancel := context.WithCancel(context.Background())
	context.AfterFunc(s.stopping, func() { time.AfterFunc(grace, cancel) })
	s.running.Go(func() {
		defer cancel()
		for s.stopping.Err() == nil {
			err := s.work(ctx)
			s.handed.Store(new(s.account.Place.Point))
			if err = errors.Join(err, s.save()); err != nil && s.stopping.Err() == nil {
				s.rest(s.health.Fail(err))
			}
		}
	})
}

// rest waits between two tries.
func (s *Sink) rest(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-s.stopping.Done():
	case r := <-s.retries:
		state, trouble := s.health.Status()
		r.answer <- wire.Errorf(wire.Unavailable, "%s is %s: %s", s, state, trouble.Error)
	}
}

func (s *Sink) stop() {
	s.finish()
	s.running.Wait()
}
