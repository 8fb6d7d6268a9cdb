// Package sequencer puts every write to a partition in order, and appends it to the log.
//
// One goroutine does this for the whole partition. It takes all the requests that are waiting, recognises repeated
// commit ids, decides conditions, gives each change its version, and appends the results with one sync. This is a
// group commit: the slower the disk, the more requests share a sync.
//
// These invariants hold:
//
//   - Requests are logged in the order in which they were submitted, and each sees the effects of all before it.
//   - No request is answered, and no follower sees it, before it is durable.
//   - The sequencer never waits for a timer or for a storage.
//
// A simpler design would lock a key while it reads the key's storage to check a condition. One slow database would
// then stall the writes to every other. Here the caller reads the storage first, and the sequencer brings what it read
// up to date from memory; see Guard.
package sequencer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/wire"
)

var (
	// ErrStale is returned when the commits since a guard's rows were read are no longer in memory. Nothing was
	// logged, and the caller should read the rows again.
	ErrStale = errors.New("the rows were read too long ago")
	// ErrChanged is returned when the catalog is not as a request expects.
	ErrChanged = wire.Errorf(wire.Conflict, "another request changed this at the same time; try again")
	// ErrStopped is returned once the sequencer has stopped. Nothing was logged.
	ErrStopped = wire.Errorf(wire.Unavailable, "the hub is stopping")
)

// Request is one entry to log. It belongs to the sequencer once submitted.
type Request struct {
	// Commit has the changes. The sequencer gives a version to each that has none.
	Commit change.Commit
	// Parts, if set, are logged in place of Commit, one after another and all or none. Their changes are those of
	// Commit, in the same order. Such a request has no Guard and no commit id.
	Parts []change.Commit
	Dedup Dedup
	// Guard, if set, makes the request conditional.
	Guard *Guard
	// Expect lists records that the catalog must have, with these values. Otherwise the answer is ErrChanged.
	Expect []commitlog.Record
	// Records are written to the catalog atomically with the commit.
	Records []commitlog.Record
	// Stamped, if set, returns more records once the versions are known. Change i has the version first.Plus(i).
	Stamped func(first change.Version) []commitlog.Record
	// ByView lets the request write keys that are reserved for a view.
	ByView bool
}

// Guard makes a request depend on the present state of some keys.
//
// The caller reads the keys from their homes, which may be slow and may be behind the log. The sequencer then applies
// to those rows whatever was logged since. So the decision is made on the state just before the commit itself.
type Guard struct {
	// Rows has each key's row, without its value. A key with no row has the zero Change.
	Rows map[string]change.Change
	// Since is an index of the log that all the homes had applied before they were read.
	Since uint64
	// Decide runs on the sequencer's goroutine, so it must be quick. It may edit the request. If it returns an error,
	// that is the answer and nothing is logged.
	Decide func(r *Request) error
}

// Result says where in the log a request was put.
type Result struct {
	// Point is the point just after the commit. If a guard refused the request, it is the last point that changed one
	// of the guard's rows, or zero. A reader sees the reason for the refusal once the homes have reached that point.
	Point commitlog.Point `json:"point"`
	// Changes is how many changes the commit has. The last of them has the point's version.
	Changes int `json:"changes"`
	// Fingerprint is set when the result is stored under a commit id, and is that commit's Dedup.Fingerprint. A stored
	// result without one matches any content.
	Fingerprint string `json:"fingerprint,omitzero"`
}

// Ticket is a submitted request, whose answer can be waited for.
type Ticket struct {
	request *Request
	// previous, if set, is a ticket whose failure makes this one fail too.
	previous *Ticket
	done     chan struct{}
	result   Result
	err      error
}

// Wait returns the answer. If ctx ends first, the request may still be logged.
func (t *Ticket) Wait(ctx context.Context) (Result, error) {
	select {
	case <-t.done:
		return t.result, t.err
	case <-ctx.Done():
		return Result{}, wire.Errorf(wire.OutcomeUnknown, "the outcome is unknown: the request ended before "+
			"the log answered (%v); repeat it with the same commit id", context.Cause(ctx))
	}
}

// Sequencer logs requests in the order in which they are submitted.
type Sequencer struct {
	log   commitlog.Log
	feed  *follow.Feed
	clock *change.Clock
	// Observe, if set before Run, is called for each append.
	Observe func(commits, changes int, took time.Duration)
	// Reserved returns an error for a key that only a view may write. It must be quick, and may be replaced only
	// before Run.
	Reserved func(key string) error

	wake     chan struct{}
	expiries earliest
	// buffer holds the encoded commits of the current group.
	buffer []byte

	mu    sync.Mutex
	queue []*Ticket
	// refusal is set once the sequencer has stopped, and is the answer to every later request.
	refusal error
}

// New returns the sequencer of a log, and moves the clock past every version in that log.
func New(log commitlog.Log, feed *follow.Feed, clock *change.Clock) *Sequencer {
	clock.Observe(feed.End().Version)
	return &Sequencer{
		log:      log,
		feed:     feed,
		clock:    clock,
		Reserved: func(string) error { return nil },
		wake:     make(chan struct{}, 1),
		expiries: earliest{signal: make(chan struct{}, 1)},
	}
}

// Submit queues a request without waiting.
func (s *Sequencer) Submit(r *Request) *Ticket {
	defer signal(s.wake)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enqueue(r)
}

// SubmitAll queues requests with no other request between them.
func (s *Sequencer) SubmitAll(requests ...*Request) (tickets []*Ticket) {
	defer signal(s.wake)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range requests {
		tickets = append(tickets, s.enqueue(r))
	}
	return tickets
}

// SubmitInOrder is like SubmitAll, but once a request is refused, those after it are refused too.
func (s *Sequencer) SubmitInOrder(requests []*Request) []*Ticket {
	defer signal(s.wake)
	s.mu.Lock()
	defer s.mu.Unlock()
	tickets := make([]*Ticket, len(requests))
	for i, r := range requests {
		tickets[i] = s.enqueue(r)
		if i > 0 {
			tickets[i].previous = tickets[i-1]
		}
	}
	return tickets
}

func (s *Sequencer) enqueue(r *Request) *Ticket {
	t := &Ticket{request: r, done: make(chan struct{}), err: s.refusal}
	if t.err == nil {
		s.queue = append(s.queue, t)
	} else {
		close(t.done)
	}
	return t
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Stopped reports whether the sequencer has stopped taking requests.
func (s *Sequencer) Stopped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal != nil
}

// Write logs catalog records, if the catalog has the expected ones.
func (s *Sequencer) Write(ctx context.Context, expect []commitlog.Record, records ...commitlog.Record) error {
	_, err := s.Submit(&Request{Expect: expect, Records: records}).Wait(ctx)
	return err
}

// Drain returns once every request submitted before it is answered.
func (s *Sequencer) Drain(ctx context.Context) error {
	_, err := s.Submit(nil).Wait(ctx)
	return err
}

// Run logs requests until ctx ends or an append fails. After a failed append, only opening the log again can tell
// where it ends.
func (s *Sequencer) Run(ctx context.Context) (err error) {
	var waiting []*Ticket
	for err == nil && ctx.Err() == nil {
		s.mu.Lock()
		waiting = append(waiting, s.queue...)
		clear(s.queue)
		s.queue = s.queue[:0]
		s.mu.Unlock()
		if len(waiting) > 0 {
			waiting, err = s.logGroup(context.WithoutCancel(ctx), waiting)
			continue
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = ErrStopped
	for _, t := range append(waiting, s.queue...) {
		t.err = ErrStopped
		close(t.done)
	}
	return err
}
