package sinkrunner

// A sink with a step "where" must delete a row that stops matching. A writer's "before" may be missing or wrong, and a
// delete for every row that does not match would fill a topic or a history with the keys that the filter is meant to
// keep out. So the sink records which keys its target has.
//
// A record is written before its change is delivered, so it covers all that the target may have after a crash. It may
// therefore be ahead of the checkpoint. A mere flag would then give another answer when the same changes are read
// again, which exactly-once delivery cannot allow. So a record has the spans of the log in which its key matched, and
// making an edit again changes nothing.

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

// matchRecords has those records, by sink and key.
const matchRecords = catalog.Table[matchRecord](catalog.SinkMatches)

const (
	// maxClosedKeys bounds matches.closed. A record that is never removed only takes up room.
	maxClosedKeys = 250_000
	// recordsPerWrite bounds one write to the catalog.
	recordsPerWrite = 10_000
	// changeBits is the room in a position for the number of a change in its commit.
	changeBits = 18
)

// position orders the changes that a sink reads. It is the index of a log entry followed by the number of a change.
type position uint64

// positionAt is the position of a change. Only a view's commit can have more changes than there is room for, and it has
// each key once, so its last ones may share a position.
func positionAt(index uint64, number int) position {
	return position(index<<changeBits) + position(min(number, change.MaxCommitChanges)) + 1
}

// positionAfter is the position of a backfill or a retry that follows a log entry.
func positionAfter(index uint64) position { return position((index+1)<<changeBits) - 1 }

func (p position) index() uint64 { return uint64(p) >> changeBits }

// matchRecord says when a key matched. The JSON names are stored.
type matchRecord struct {
	// Transform is the fingerprint of the transform under which the spans were found.
	Transform string `json:"transform"`
	Spans     []span `json:"spans"`
}

// span runs from a put that matched to the change that ended that. Until is zero if there has been none.
type span struct {
	From  position `json:"from,omitzero"`
	Until position `json:"until,omitzero"`
}

func (s span) reaches(at position) bool { return s.Until == 0 || s.Until >= at }

// matches edits the records of one session.
type matches struct {
	partition *Partition
	prefix    string
	transform string
	// start is the position from which the session reads.
	start position
	// durable returns the point before which the sink never reads again.
	durable func() commitlog.Point

	// edited has the records that the next save writes.
	edited map[string]*matchRecord
	// closed lists the keys that have stopped matching, oldest first, so that their records can be removed later.
	closed []closedKey
}

type closedKey struct {
	key string
	at  position
}

// load returns a key's record, without the spans that the sink has passed for good.
func (m *matches) load(key string) (*matchRecord, error) {
	if record := m.edited[key]; record != nil {
		return record, nil
	}
	record, err := matchRecords.Get(m.partition.Catalog, m.prefix+key, time.Time{})
	if record == nil {
		return &matchRecord{Transform: m.transform}, err
	}
	passed := positionAfter(m.durable().Index)
	record.Spans = slices.DeleteFunc(record.Spans, func(s span) bool { return !s.reaches(passed) })
	if record.Transform == m.transform {
		return record, nil
	}
	// Nothing tells how far the earlier transform's changes were delivered, so the target may have the key.
	held := slices.ContainsFunc(record.Spans, func(s span) bool { return s.reaches(m.start) })
	record = &matchRecord{Transform: m.transform}
	if held {
		record.Spans = []span{{}}
	}
	m.edited[key] = record
	return record, nil
}

// enter records that a key matches at a position.
func (m *matches) enter(key string, at position) error {
	record, err := m.load(key)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(record.Spans, func(s span) bool { return s.From <= at && s.reaches(at+1) }) {
		record.Spans = append(record.Spans, span{From: at})
		m.edited[key] = record
	}
	return nil
}

// leave records that a key does not match at a position, and reports whether it did until then.
func (m *matches) leave(key string, at position) (held bool, err error) {
	record, err := m.load(key)
	if err != nil {
		return false, err
	}
	for i := range record.Spans {
		s := &record.Spans[i]
		if s.From > at || !s.reaches(at) {
			continue
		}
		held = true
		if s.Until == 0 {
			s.Until = at
			m.edited[key] = record
		}
	}
	if held && len(m.closed) < maxClosedKeys {
		m.closed = append(m.closed, closedKey{key: key, at: at})
	}
	return held, nil
}

// holds reports whether a key matched when it was last seen.
func (m *matches) holds(key string) (bool, error) {
	record, err := m.load(key)
	return err == nil && slices.ContainsFunc(record.Spans, func(s span) bool { return s.Until == 0 }), err
}

// save writes the edited records, and removes those that no change needs any more.
func (m *matches) save(ctx context.Context) error {
	for len(m.closed) > 0 && m.closed[0].at < positionAfter(m.durable().Index) {
		record, err := m.load(m.closed[0].key)
		if err != nil {
			return err
		}
		if len(record.Spans) == 0 {
			m.edited[m.closed[0].key] = record
		}
		m.closed = m.closed[1:]
	}
	records := make([]commitlog.Record, 0, len(m.edited))
	for key, record := range m.edited {
		if len(record.Spans) == 0 {
			records = append(records, matchRecords.Delete(m.prefix+key))
		} else {
			records = append(records, matchRecords.Put(m.prefix+key, *record))
		}
	}
	for part := range slices.Chunk(records, recordsPerWrite) {
		if err := m.partition.Sequencer.Write(ctx, nil, part...); err != nil {
			return err
		}
	}
	clear(m.edited)
	return nil
}
