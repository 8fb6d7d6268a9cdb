package writer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/keyexpr"
)

const (
	// BulkBytes is the size at which bulk input ends a commit.
	BulkBytes = 256 << 10
	// BulkChanges is the count at which it does.
	BulkChanges = 2000
	// bulkAhead is how many such commits, of all loads together, may wait for one
	// home. A single write never has more than these before it.
	bulkAhead  = 4
	stallAfter = 2 * time.Second
)

// window holds a home's latest bulk commits. A slot is free once the home has
// its commit.
type window struct {
	slots [bulkAhead]*sequencer.Ticket
	next  int
}

// Bulk is one run of bulk input. It keeps a few commits on their way while the
// caller prepares the next. It is not safe for concurrent use.
type Bulk struct {
	writer  *Writer
	pending []*sequencer.Ticket
	homes   []*replica.Storage
	last    commitlog.Point
	// Stalled, if set, runs each wait that has already been long, such as one for
	// a home that is down. It may end the wait by its context.
	Stalled func(wait func())
	// Logged is how many of the submitted requests are known to be in the log.
	Logged int
}

// NewBulk starts a run.
func (w *Writer) NewBulk() *Bulk { return &Bulk{writer: w} }

// Submit queues a request once its homes have room for it, and waits while they
// are down. The error may be that of an earlier request.
func (b *Bulk) Submit(ctx context.Context, request *sequencer.Request) error {
	if err := b.collect(ctx, bulkAhead-1); err != nil {
		return err
	}
	homes := b.add(request.Commit.Changes)
	for {
		if err := b.await(ctx, b.writer.Keeper.AdmitBulk); err != nil {
			return err
		}
		oldest := b.writer.oldest(homes)
		for i, home := range homes {
			if err := b.await(ctx, func(ctx context.Context) error { return reach(ctx, home, oldest[i]) }); err != nil {
				return err
			}
		}
		if ticket := b.writer.submitInPlaceOf(oldest, homes, request); ticket != nil {
			b.pending = append(b.pending, ticket)
			return nil
		}
	}
}

func (b *Bulk) await(ctx context.Context, wait func(context.Context) error) (err error) {
	if b.Stalled == nil {
		return wait(ctx)
	}
	brief, cancel := context.WithTimeout(ctx, stallAfter)
	defer cancel()
	if err = wait(brief); err != nil && ctx.Err() == nil && brief.Err() != nil {
		b.Stalled(func() { err = wait(ctx) })
	}
	return err
}

// Guarded logs a request that decide edits, given the present rows of its keys.
// It returns once the homes have it.
func (b *Bulk) Guarded(ctx context.Context, request *sequencer.Request, decide func(*sequencer.Request) error) error {
	keys := make([]string, 0, len(request.Commit.Changes))
	for _, c := range request.Commit.Changes {
		if b.writer.Storages.Home(c.Key).Keeps() {
			keys = append(keys, c.Key)
		}
	}
	b.add(request.Commit.Changes)
	if _, err := b.Wait(ctx); err != nil {
		return err
	}
	if err := b.writer.Keeper.AdmitBulk(ctx); err != nil {
		return err
	}
	result, err := b.writer.guarded(ctx, request, keys, decide)
	if err == nil {
		b.last = result.Point
		_, err = b.Wait(ctx)
	}
	return err
}

// Known is Guarded for a caller that has just read the rows. They are read again only
// if the log has run too far ahead of them.
func (b *Bulk) Known(ctx context.Context, request *sequencer.Request, guard *sequencer.Guard) error {
	b.add(request.Commit.Changes)
	if err := b.writer.Keeper.AdmitBulk(ctx); err != nil {
		return err
	}
	request.Guard = guard
	result, err := b.writer.Sequencer.Submit(request).Wait(ctx)
	if errors.Is(err, sequencer.ErrStale) {
		return b.Guarded(ctx, request, guard.Decide)
	} else if err != nil {
		return err
	}
	for _, home := range b.homes {
		if err := home.Room(ctx, result.Point.Index); err != nil {
			return err
		}
	}
	return nil
}

// Cover makes Wait also wait for all that is logged so far of some keys, as a run
// that resumes another has to.
func (b *Bulk) Cover(keys keyexpr.Expr) {
	b.last = b.writer.Keeper.Feed.End()
	b.addHomes(b.writer.Storages.HomesIn(keys))
}

func (b *Bulk) add(changes []change.Change) []*replica.Storage {
	return b.addHomes(b.writer.Storages.HomesOf(changes))
}

func (b *Bulk) addHomes(homes []*replica.Storage) []*replica.Storage {
	for _, home := range homes {
		if !slices.Contains(b.homes, home) {
			b.homes = append(b.homes, home)
		}
	}
	return homes
}

// collect waits for the oldest requests until no more than keep are pending.
func (b *Bulk) collect(ctx context.Context, keep int) error {
	for len(b.pending) > keep {
		result, err := b.pending[0].Wait(ctx)
		if err != nil {
			return err
		}
		b.pending, b.last = b.pending[1:], result.Point
		b.Logged++
	}
	return nil
}

// Collect waits until all that was submitted is in the log.
func (b *Bulk) Collect(ctx context.Context) error { return b.collect(ctx, 0) }

// Wait waits until all that was submitted can be read, and returns the position
// of the last commit, if there was one.
func (b *Bulk) Wait(ctx context.Context) (change.Position, error) {
	if err := b.collect(ctx, 0); err != nil {
		return change.Position{}, err
	}
	for _, home := range b.homes {
		if err := b.await(ctx, func(ctx context.Context) error { return home.Reach(ctx, b.last.Index) }); err != nil {
			return change.Position{}, err
		}
	}
	if b.last.Index == 0 {
		return change.Position{}, nil
	}
	return b.writer.Keeper.Feed.Position(b.last), nil
}

// reach waits until a home has the commit of a ticket, which may be nil or may have failed.
func reach(ctx context.Context, home *replica.Storage, ticket *sequencer.Ticket) error {
	var result sequencer.Result
	if ticket != nil {
		result, _ = ticket.Wait(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return home.Room(ctx, result.Point.Index)
}

// oldest returns the ticket in the slot that each home fills next.
func (w *Writer) oldest(homes []*replica.Storage) []*sequencer.Ticket {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ahead == nil {
		w.ahead = map[*replica.Storage]*window{}
	}
	tickets := make([]*sequencer.Ticket, len(homes))
	for i, home := range homes {
		if w.ahead[home] == nil {
			w.ahead[home] = new(window)
		}
		tickets[i] = w.ahead[home].slots[w.ahead[home].next]
	}
	return tickets
}

// submitInPlaceOf takes the slots of those tickets, or returns nil if another load
// took one first. No slot is held while waiting, so a dead home blocks no other.
func (w *Writer) submitInPlaceOf(oldest []*sequencer.Ticket, homes []*replica.Storage, request *sequencer.Request) *sequencer.Ticket {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, home := range homes {
		if window := w.ahead[home]; window.slots[window.next] != oldest[i] {
			return nil
		}
	}
	ticket := w.Sequencer.Submit(request)
	for _, home := range homes {
		window := w.ahead[home]
		window.slots[window.next], window.next = ticket, (window.next+1)%bulkAhead
	}
	return ticket
}
