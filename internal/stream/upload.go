package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/wire"
)

const (
	cursors = catalog.Table[progress](catalog.Cursors)
	// cursorLife is how long after its last commit an upload can be resumed.
	cursorLife = 7 * 24 * time.Hour
)

// Uploader is who sends an input.
type Uploader struct {
	Caller *auth.Caller
	// Cursor, if set, names the upload, so that a repeat goes on where it stopped.
	Cursor string
	// Lasting keeps the cursor until it is forgotten, whatever becomes of the stream.
	Lasting bool
	// Counted is told of the records of each commit.
	Counted func(accepted, rejected int)
	// Stalled is writer.Bulk.Stalled.
	Stalled func(wait func())
}

// upload logs the batches of one input.
type upload struct {
	*Streams
	intake
	Uploader
	ctx  context.Context
	bulk *writer.Bulk
	// cursorName is empty for an upload that has none. Cursor is as the last batch left it.
	cursorName string
	cursor     commitlog.Record
	// logged is the progress of the latest batches, of which the last is number submitted.
	logged    [8]progress
	submitted int
}

// Upload reads an input into a stream, and returns once its records can be read.
// An error that is a wire.Problem says how far it came.
func (ss *Streams) Upload(ctx context.Context, by Uploader, s *Stream, input Input) (wire.Upload, error) {
	options := input.Options
	if err := schema.OneOf("mode", options.Mode, wire.ModeAppend, wire.ModeReplace, wire.ModeFirst); err != nil {
		return wire.Upload{}, wire.AsProblem(err, wire.Invalid)
	}
	u := &upload{Streams: ss, ctx: ctx, Uploader: by, bulk: ss.writer.NewBulk()}
	u.bulk.Stalled = by.Stalled
	u.stream, u.Input, u.clock, u.check = s, input, ss.writer.Clock, u.admitter(s)
	var replaced *wire.Replacement
	var err error
	switch {
	case options.Mode == wire.ModeReplace:
		replaced, err = u.replace()
	case options.DryRun:
		u.deliver = u.submit
		err = u.run(ctx)
	default:
		err = u.append()
	}
	position, late := u.bulk.Wait(ctx)
	reached := u.delivered
	if late != nil && u.eager {
		reached = u.logged[u.bulk.Logged%len(u.logged)]
	}
	if err = cmp.Or(err, late); errors.Is(err, sequencer.ErrChanged) {
		err = wire.Errorf(wire.Conflict, "stream %s was changed during the upload, or another upload has its Idempotency-Key; send it again with that key to go on", s.Name)
	}
	return u.report(wire.Upload{Position: position, Replace: replaced}, reached, err)
}

// admitter returns the check of each typed record. It builds no key string for
// the usual record: a small one, from a caller who may write the whole stream.
func (u *upload) admitter(s *Stream) func(key, value []byte) error {
	trusted := u.Caller.MayAll(auth.Write, s.Keys)
	return func(key, value []byte) error {
		if !trusted && !u.Caller.May(auth.Write, string(key)) {
			return u.Caller.Lacks(auth.Write, string(key))
		}
		if len(value) < 16<<10 {
			return nil
		}
		return u.writer.Storages.CheckValue(&change.Change{Key: string(key), Value: value})
	}
}

// cursorName ties a cursor to the stream's birth, so that it lives as long as the
// records that it counts.
func (s *Stream) cursorName(by Uploader) string {
	born := s.born
	if by.Lasting {
		born = change.Version{}
	}
	return fmt.Sprint(s.Name, "/", born, "/", by.Caller.Name, "/", by.Cursor)
}

// Forget returns the record that removes an upload's cursor, so that its name starts afresh.
func (s *Stream) Forget(by Uploader) commitlog.Record { return cursors.Delete(s.cursorName(by)) }

func (u *upload) append() error {
	u.deliver, u.eager = u.submit, true
	if u.Cursor != "" {
		u.cursorName = u.stream.cursorName(u.Uploader)
		// Commits of an earlier try may still be on their way. This one is behind them.
		if err := u.writer.Sequencer.Drain(u.ctx); err != nil {
			return err
		}
		var err error
		if u.cursor, err = cursors.Read(u.writer.Catalog, u.cursorName); err != nil {
			return err
		}
		before, err := cursors.Decode(u.cursor, u.clock.Now())
		if err != nil {
			return err
		} else if before != nil {
			u.skip, u.delivered, u.logged[0] = *before, *before, *before
			u.bulk.Cover(u.stream.Keys)
		}
	}
	if u.Options.Mode == wire.ModeFirst && u.stream.Template.Keyless && u.skip.consumed() == 0 {
		if has, err := u.hasRecords(u.ctx, u.stream); err != nil || has {
			return cmp.Or(err, error(u.stream.WouldDouble()))
		}
	}
	return u.run(u.ctx)
}

// WouldDouble is the refusal of a second load into a stream with no key.
func (s *Stream) WouldDouble() *wire.Problem {
	return wire.Errorf(wire.Conflict, "stream %s has records and no key, so these would be added to them; "+
		"pass --append to add them, or --replace to make the stream equal to the file", s.Name)
}

// submit logs a batch together with its rejections and the cursor.
func (u *upload) submit(b *batch) error {
	if u.Options.DryRun {
		return nil
	}
	request := &sequencer.Request{Commit: u.stream.commit(u.Options.To, b.changes), Expect: []commitlog.Record{u.stream.shape}, Records: b.records}
	if u.cursorName != "" {
		request.Expect = append(request.Expect, u.cursor)
		if u.Lasting {
			u.cursor = cursors.Put(u.cursorName, b.progress)
		} else {
			u.cursor = cursors.PutUntil(u.cursorName, b.progress, u.clock.Now().Add(cursorLife))
		}
		request.Records = append(request.Records, u.cursor)
	}
	if s := u.stream; len(b.rejections) > 0 {
		request.Stamped = func(first change.Version) []commitlog.Record { return u.keep(s, b, first) }
	}
	if err := cmp.Or(u.Caller.Revoked(), context.Cause(u.ctx)); err != nil {
		return err
	}
	if err := u.bulk.Submit(u.ctx, request); err != nil {
		return err
	}
	u.Counted(len(b.changes), len(b.rejections))
	u.submitted++
	u.logged[u.submitted%len(u.logged)] = b.progress
	return nil
}

// rewritesApart leaves versions free between two rejections, for rewrites of the earlier.
const rewritesApart = 1 << 12

// keep returns the records of a batch's rejections, given the version of its first change.
func (u *upload) keep(s *Stream, b *batch, first change.Version) (records []commitlog.Record) {
	for i, r := range b.rejections {
		if r.Version = first.Plus(b.after[i] - 1).Behind((i + 1) * rewritesApart); !u.Caller.MayAll(auth.Write, s.Keys) {
			r.Uploader = &u.Caller.Rights
		}
		records = append(records, rejections.Put(s.Name+"/"+r.id.String(), r))
	}
	return records
}
