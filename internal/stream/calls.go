package stream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/partition"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/keyexpr"
)

// shapes has in each partition the oldest shape of a stream whose records it still takes.
const shapes = catalog.Table[change.Version](catalog.Shapes)

// calls are what streams ask of a partition.
type calls struct {
	ship   partition.Call[shipment, change.Position]
	revise partition.Call[shipment, int]
	reach  partition.Call[arrival, change.Position]
	raise  partition.Call[shipment, struct{}]
}

func defineCalls(hub *partition.Set) calls {
	return calls{
		ship: partition.Define(hub, "ship", func(ctx context.Context, c *partition.Core, s shipment) (change.Position, error) {
			return s.load(ctx, c, s.Commit.Own(hub))
		}),
		revise: partition.Define(hub, "revise", revise), reach: partition.Define(hub, "reach", reach), raise: partition.Define(hub, "fence", raise),
	}
}

// shipment is one partition's part of a batch.
type shipment struct {
	Stream string
	Shape  change.Version
	Commit partition.Commit
	// Cursors are written with it, if they are still as in Expect.
	Expect, Cursors []commitlog.Record
	Rejections      []placed
}

// placed is a rejection, its name, and how many of the commit's changes came before it.
type placed struct {
	Rejection rejection
	Name      string
	After     int
}

// Once implements partition.Once.
func (s shipment) Once() bool {
	return len(s.Cursors) == 0 && len(s.Commit.Changes)+len(s.Rejections) > 0
}

// fit returns the partition's record of the shape, unless that is newer than the shipment's.
func (s *shipment) fit(c *partition.Core) (commitlog.Record, error) {
	record, err := shapes.Read(c.Catalog, s.Stream)
	if err != nil {
		return record, err
	}
	least, err := shapes.Decode(record, c.Clock.Now())
	if least != nil && least.After(s.Shape) {
		err = sequencer.ErrChanged
	}
	return record, err
}

// rewritesApart leaves versions free between two rejections, for rewrites of the earlier.
const rewritesApart = 1 << 12

func (s *shipment) load(ctx context.Context, c *partition.Core, commit change.Commit) (change.Position, error) {
	shape, err := s.fit(c)
	request := &sequencer.Request{Commit: commit, Expect: append(slices.Clip(s.Expect), shape), Records: s.Cursors}
	if len(s.Rejections) > 0 {
		request.Stamped = func(first change.Version) (records []commitlog.Record) {
			for i, r := range s.Rejections {
				r.Rejection.Version = first.Plus(r.After - 1).Behind((i + 1) * rewritesApart)
				records = append(records, rejections.Put(r.Name, r.Rejection))
			}
			return records
		}
	}
	var point commitlog.Point
	if err == nil {
		point, err = c.Load(ctx, request)
	}
	// An owner that went away may have logged this very shipment.
	if errors.Is(err, sequencer.ErrChanged) && len(s.Cursors) > 0 && !slices.ContainsFunc(s.Cursors, func(cursor commitlog.Record) bool {
		value, _ := c.Catalog.Get(cursor.Key)
		return !bytes.Equal(value, cursor.Value)
	}) {
		point, err = c.Keeper.Feed.End(), nil
	}
	return c.Keeper.Feed.Position(point), err
}

// revise logs those of a shipment's changes, which have their versions, that are still
// the newest of their keys, and returns how many that is.
func revise(ctx context.Context, c *partition.Core, s shipment) (int, error) {
	if _, err := s.fit(c); err != nil {
		return 0, err
	}
	commit := change.Commit(s.Commit)
	commit.Changes = slices.Clone(commit.Changes)
	for i := range commit.Changes {
		if !c.Storages.Home(commit.Changes[i].Key).Keeps() {
			commit.Changes[i].Version = change.Version{} // nothing tells whether that would go back
		}
	}
	written, err := c.Merge(ctx, []change.Commit{commit})
	if err == nil {
		err = c.Pace(ctx, []change.Commit{change.Commit(s.Commit)})
	}
	return written, err
}

// arrival asks to wait until some keys can be read as of an index, or with zero of the log's end.
type arrival struct {
	Keys  keyexpr.Expr
	Index uint64
}

func reach(ctx context.Context, c *partition.Core, a arrival) (change.Position, error) {
	end := c.Keeper.Feed.End()
	return c.Keeper.Feed.Position(end), c.Reach(ctx, a.Keys, cmp.Or(a.Index, end.Index))
}

func raise(ctx context.Context, c *partition.Core, s shipment) (none struct{}, err error) {
	record, err := s.fit(c)
	if raised := shapes.Put(s.Stream, s.Shape); err == nil && !bytes.Equal(raised.Value, record.Value) {
		err = c.Sequencer.Write(ctx, []commitlog.Record{record}, raised)
	}
	if errors.Is(err, sequencer.ErrChanged) {
		_, err = s.fit(c) // the same fence, raised by another node, will do
	}
	return none, err
}

// fence makes every partition refuse the records of a stream's earlier shapes.
func (ss *Streams) fence(ctx context.Context, s *Stream) error {
	_, err := ss.raise.Each(ctx, ss.hub.Placement().All(), shipment{Stream: s.Name, Shape: s.shape})
	return err
}

// reviseAll is revise, on the partition of each change.
func (ss *Streams) reviseAll(ctx context.Context, s *Stream, commit partition.Commit) (written int, err error) {
	for number, changes := range split(ss.hub.Placement(), commit.Changes) {
		if commit.Changes = changes; len(changes) > 0 && err == nil {
			var n int
			n, err = ss.revise.On(ctx, number, shipment{Stream: s.Name, Shape: s.shape, Commit: commit})
			written += n
		}
	}
	return written, err
}
