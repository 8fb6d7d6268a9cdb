package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sequencer"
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
	// Stalled, if set, runs each wait that has already been long.
	Stalled func(wait func())
}

// upload logs the batches of one input.
type upload struct {
	*conveyor
	intake
	Uploader
	// cursorName is empty for an upload that has none.
	cursorName string
}

// Upload reads an input into a stream, and returns once its records can be read.
// An error that is a wire.Problem says how far it came.
func (ss *Streams) Upload(ctx context.Context, by Uploader, s *Stream, input Input) (wire.Upload, error) {
	options := input.Options
	if err := schema.OneOf("mode", options.Mode, wire.ModeAppend, wire.ModeReplace, wire.ModeFirst); err != nil {
		return wire.Upload{}, wire.AsProblem(err, wire.Invalid)
	}
	u := &upload{conveyor: ss.newConveyor(ctx, s), Uploader: by}
	u.stream, u.Input, u.clock, u.check, u.stalled = s, input, ss.hub.Clock, u.admitter(s), by.Stalled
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
	var position change.Position
	reached, late := u.delivered, u.settle()
	if late == nil {
		position, late = u.readable(s, u.skip.consumed() > 0)
	} else if u.eager {
		reached = u.logged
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
		return u.hub.CheckValue(&change.Change{Key: string(key), Value: value})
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

// Forget removes an upload's cursor, so that its name starts afresh. Some records of a
// partition's catalog go with it, in the last write.
func (ss *Streams) Forget(ctx context.Context, s *Stream, by Uploader, number int, records ...commitlog.Record) error {
	for _, shard := range ss.newConveyor(ctx, s).shards {
		if cursor := cursors.Delete(s.cursorName(by)); shard.number == number && len(records) > 0 {
			records = append(records, cursor)
		} else if err := ss.hub.Write(ctx, shard.number, nil, cursor); err != nil {
			return err
		}
	}
	if len(records) == 0 {
		return nil
	}
	return ss.hub.Write(ctx, number, nil, records...)
}

func (u *upload) append() error {
	u.deliver, u.eager = u.submit, true
	if u.Cursor != "" {
		if err := u.resume(); err != nil {
			return err
		}
	}
	u.steer(&u.intake, xxhash.Sum64String(u.Cursor))
	if u.Cursor == "" {
		u.has, u.astray, u.once = nil, nil, true
	}
	begun := slices.ContainsFunc(u.shards, func(s *shard) bool { return s.has > 0 })
	if u.Options.Mode == wire.ModeFirst && u.stream.Template.Keyless && !begun {
		if has, err := u.hasRecords(u.ctx, u.stream); err != nil || has {
			return cmp.Or(err, error(u.stream.WouldDouble()))
		}
	}
	return u.run(u.ctx)
}

// resume goes on from the shard that has come least far.
func (u *upload) resume() error {
	u.cursorName = u.stream.cursorName(u.Uploader)
	if err := u.catchUp(); err != nil {
		return err
	}
	for i, shard := range u.shards {
		record, err := shard.cursor(cursors.Key(u.cursorName))
		if err != nil {
			return err
		}
		before, err := cursors.Decode(record, u.clock.Now())
		if err != nil {
			return err
		}
		before = cmp.Or(before, new(progress))
		if shard.has = before.consumed(); i == 0 || shard.has < u.skip.consumed() {
			u.skip, u.delivered, u.logged = *before, *before, *before
		}
	}
	return nil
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
	if err := cmp.Or(u.collect(aheadBytes), u.Caller.Revoked(), context.Cause(u.ctx)); err != nil {
		return err
	}
	for _, shard := range u.shards {
		switch {
		case u.cursorName == "" || b.progress.consumed() <= shard.has:
		case u.Lasting:
			shard.move(cursors.Put(u.cursorName, b.progress))
		default:
			shard.move(cursors.PutUntil(u.cursorName, b.progress, u.clock.Now().Add(cursorLife)))
		}
	}
	if len(b.rejections) > 0 && !u.Caller.MayAll(auth.Write, u.stream.Keys) {
		for i := range b.rejections {
			b.rejections[i].Uploader = &u.Caller.Rights
		}
	}
	for i := 0; u.Lasting && i < len(b.rejections); i++ {
		b.rejections[i].Cursor = u.cursorName
	}
	u.Counted(len(b.changes), len(b.rejections))
	u.send(u.stream, u.Options.To, b)
	return nil
}
