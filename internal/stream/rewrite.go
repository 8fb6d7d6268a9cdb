package stream

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/wire"
)

// startRewrite types a stream's stored records again, through any outage, and then
// releases the stream. It returns a channel that is closed at the end.
func (ss *Streams) startRewrite(s *Stream, release func()) <-chan struct{} {
	ended := make(chan struct{})
	ss.rewrites.Go(func() {
		defer close(ended)
		defer release()
		for {
			err := ss.rewrite(ss.background, s)
			if err == nil || follow.Pause(ss.background, time.Second) != nil {
				return
			}
			ss.writer.Logger.Warn("rewriting a stream's records", "stream", s.Name, "error", err)
		}
	})
	return ended
}

// rewrite may run any number of times: a record that fits is left alone.
func (ss *Streams) rewrite(ctx context.Context, s *Stream) error {
	converter, err := schema.NewConverter(s.Plan, wire.Reading{TimeZone: s.TimeZone})
	if err != nil {
		return err
	}
	converter.Widening = true
	bulk := ss.writer.NewBulk()
	err = ss.writer.Storages.Each(ctx, ss.everything(s), replica.Reader{}, func(rows []change.Change) error {
		request, read := &sequencer.Request{Commit: s.commit("", nil)}, map[string]change.Version{}
		request.Commit.Attributes = map[string]string{wire.AttributeRewrite: "true"}
		for _, row := range rows {
			// A value that does not type was not written by this stream.
			if typed, fault := converter.FromJSON(nil, row.Document()); fault == nil && !bytes.Equal(typed, row.Value) {
				read[row.Key], row.Value, row.Version = row.Version, typed, row.Version.Behind(1)
				if ss.writer.Storages.CheckValue(&row) == nil {
					request.Commit.Changes = append(request.Commit.Changes, row)
				}
			}
		}
		if len(request.Commit.Changes) == 0 {
			return nil
		}
		return bulk.Guarded(ctx, request, func(r *sequencer.Request) error {
			r.Commit.Changes = slices.DeleteFunc(r.Commit.Changes, func(c change.Change) bool { return r.Guard.Rows[c.Key].Version != read[c.Key] })
			return nil
		})
	})
	if err != nil {
		return err
	}
	done := *s
	done.Rewriting = false
	return ss.publish(ctx, &done)
}
