package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/sequencer"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// lanes has the last message of each lane, and messages each one that has an id.
	lanes    = catalog.Table[taken](catalog.Lanes)
	messages = catalog.Table[taken](catalog.Messages)
	// messageLife is how long Pub/Sub keeps a message that is not acknowledged, by default.
	messageLife = 7 * 24 * time.Hour
)

type taken struct {
	Offset int64 `json:"offset,omitzero"`
	// Begun is set while only some of the message is logged.
	Begun *stream.Begun `json:"begun,omitzero"`
}

// Next implements source.Intake.
func (s *Source) Next(lane string) (offset int64, ok bool, err error) {
	last, err := lanes.Get(s.Writer.Catalog, s.name+"/"+lane, s.Writer.Clock.Now())
	switch {
	case last == nil:
		return 0, false, err
	case last.Begun != nil:
		return last.Offset, true, nil
	}
	return last.Offset + 1, true, nil
}

// Messages implements source.Intake.
func (s *Source) Messages(ctx context.Context, batch []source.Message) error {
	for {
		parcels, err := s.parcels(batch)
		if err == nil {
			err = s.Streams.Post(ctx, stream.Uploader{Caller: s.caller}, parcels, s.count)
		}
		// A stream has a new schema. What is not logged yet is read by that.
		if !errors.Is(err, sequencer.ErrChanged) {
			return err
		}
	}
}

// parcels returns the messages that are new, or the part of them that is.
func (s *Source) parcels(batch []source.Message) (parcels []stream.Parcel, err error) {
	now, known := s.Writer.Clock.Now(), map[string]*taken{}
	for i := range batch {
		m := &batch[i]
		table, name := lanes, s.name+"/"+m.Lane
		if m.ID != "" {
			table, name = messages, s.name+"/"+m.ID
		}
		last := known[name]
		if last == nil {
			if last, err = table.Get(s.Writer.Catalog, name, now); err != nil {
				return nil, err
			}
		}
		if last != nil && (m.Offset < last.Offset || m.Offset == last.Offset && last.Begun == nil) {
			continue
		}
		parcel, err := s.address(m)
		if err != nil {
			return nil, err
		}
		if known[name] = (&taken{Offset: m.Offset}); last != nil && m.Offset == last.Offset {
			parcel.Begun = *last.Begun
		}
		parcel.Cursor = func(begun *stream.Begun) commitlog.Record {
			if m.ID != "" {
				return table.PutUntil(name, taken{Begun: begun}, now.Add(messageLife))
			}
			return table.Put(name, taken{m.Offset, begun})
		}
		parcels = append(parcels, parcel)
	}
	return parcels, nil
}

// address reads from a message's headers where it goes and what it holds.
func (s *Source) address(m *source.Message) (parcel stream.Parcel, err error) {
	parcel = stream.Parcel{Body: m.Body, File: m.Where, Encoding: m.Headers[source.EncodingHeader]}
	stated := strings.TrimSpace(m.Headers[source.TypeHeader])
	parcel.ContentType = cmp.Or(format.Named(stated), stated, format.Named(s.definition.Format), wire.JSON)
	if to := m.Headers[source.ToHeader]; to != "" {
		parcel.To, parcel.Fault = s.Destinations(to)
	}
	name, fed := cmp.Or(strings.TrimSpace(m.Headers[source.StreamHeader]), s.definition.Stream), s.definition.Streams
	if name == "" && len(fed) == 1 {
		name = fed[0]
	}
	if name == "" || name != s.definition.Stream && !slices.Contains(fed, name) {
		fed = Streams(s.definition)
		parcel.Fault = fmt.Errorf("its %q header is %.80q, and source %s may feed only %s", source.StreamHeader, name, s.name, strings.Join(fed, ", "))
		name, parcel.Stray = fed[0], true
	}
	if parcel.Stream, err = s.Streams.Get(name); err != nil {
		return parcel, wire.Errorf(wire.Conflict, "%v", err)
	}
	if sink := m.Headers[source.SinkHeader]; m.Headers[source.HubHeader] == s.ID && s.Follows(sink, parcel.Stream.Keys) {
		parcel.Stray, parcel.Fault = true, fmt.Errorf("sink %q of this hub wrote it, and taking it would feed that sink its own output", sink)
	}
	return parcel, nil
}
