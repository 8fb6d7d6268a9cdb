package stream

import (
	"hash/crc32"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/wire"
)

// progress is how far an input has been consumed. Stored with the data, it is a cursor.
type progress struct {
	Accepted int                `json:"accepted"`
	Rejected int                `json:"rejected"`
	Errors   []wire.RecordError `json:"errors,omitempty"`
	// Sum is a checksum of those records, which tells a retry from another input.
	Sum uint32 `json:"sum"`
}

func (p *progress) consumed() int { return p.Accepted + p.Rejected }

// batch is the records of one commit.
type batch struct {
	changes    []change.Change
	rejections []rejection
	// after holds, for each rejection, how many changes came before it.
	after []int
	// progress is as it will be once the batch is logged.
	progress progress
}

// bytes is what a batch counts for on its way: a small one a good deal more than it holds.
func (b *batch) bytes() int {
	size := (&change.Commit{Changes: b.changes}).Size()
	for i := range b.rejections {
		size += len(b.rejections[i].Raw)
	}
	return max(size, writer.BulkBytes)
}

// take types one record into the batch, or rejects it.
func (in *intake) take(record *format.Record) error {
	in.makeRoom()
	valueStart, keyStart := len(in.values), len(in.keys)
	values, keys, fault := in.values, in.keys, in.refusal
	if fault == nil {
		values, fault = in.reader.Type(values, in.converter, record)
	}
	if fault == nil {
		keys, fault = in.appendKey(keys, values[valueStart:])
	}
	if fault == nil && in.seen != nil {
		in.seen.add(keys[keyStart:])
	}
	p := &in.batch.progress
	if !in.once {
		p.Sum = crc32.Update(p.Sum, castagnoli, record.Raw)
	}
	if p.consumed() < in.skip.consumed() {
		return in.skipped()
	}
	if fault == nil && in.check != nil {
		if err := in.check(keys[keyStart:], values[valueStart:]); wire.CodeOf(err) == wire.Forbidden {
			return wire.Errorf(wire.Forbidden, "line %d: %v", record.Line, err).About(string(keys[keyStart:]))
		} else if err != nil {
			fault = &schema.Error{Reason: err.Error()}
		}
	}
	if in.has != nil && in.had(keys[keyStart:], fault) {
		return nil
	}
	if in.size == 0 && in.eager {
		in.linger = time.AfterFunc(lingerLimit, in.flushLate)
	}
	if fault != nil {
		return in.reject(record, fault)
	}
	value := values[valueStart:len(values):len(values)]
	in.values, in.keys, in.keyEnds = values, keys, append(in.keyEnds, len(keys))
	in.batch.changes = append(in.batch.changes, change.Change{Op: change.Put, Value: value, JSON: true, ContentType: change.JSONType})
	in.size += len(value) + len(keys) - keyStart
	p.Accepted++
	return nil
}

func (in *intake) appendKey(keys, value []byte) ([]byte, *schema.Error) {
	for {
		var id change.Version
		if in.stream.Template.Keyless {
			id = in.clock.Reserve(1)
		}
		more, fault := in.stream.Template.AppendKey(keys, value, id)
		if fault != nil || in.astray == nil || !in.astray(in.batch.progress.consumed(), more[len(keys):]) {
			return more, fault
		}
	}
}

// had counts a record that its partition has from an earlier try.
func (in *intake) had(key []byte, fault *schema.Error) bool {
	p := &in.batch.progress
	count := &p.Accepted
	if fault != nil {
		key, count = nil, &p.Rejected
	}
	if !in.has(p.consumed(), key) {
		return false
	}
	*count++
	in.size++ // the other partitions' cursors have to pass it
	return true
}

// makeRoom spares append its many small steps. Room is small until the input proves large.
// The values so far stay where they are, since their changes point to them.
func (in *intake) makeRoom() {
	if cap(in.values)-len(in.values) < 1<<10 {
		proven := 4<<10 + 1000*(in.delivered.consumed()-in.skip.consumed())
		in.values = make([]byte, 0, min(max(proven, 2*cap(in.values)), writer.BulkBytes+4<<10))
	}
	if changes := in.batch.changes; len(changes) == cap(changes) {
		in.batch.changes = slices.Grow(changes, len(changes))
	}
}

func (in *intake) skipped() error {
	p := &in.batch.progress
	if p.Accepted++; p.consumed() < in.skip.consumed() {
		return nil
	}
	if p.Sum != in.skip.Sum {
		return ErrOtherInput
	}
	*p = in.skip
	return nil
}

func (in *intake) reject(record *format.Record, fault *schema.Error) error {
	p := &in.batch.progress
	where := wire.RecordError{Line: record.Line, Field: fault.Field, Reason: fault.Reason}
	if fault.Ambiguous && in.Options.StopIfAmbiguous {
		code := wire.Ambiguous
		if fault.Misread && in.delivered.Accepted > 0 {
			code = wire.Unreadable // going on under another reading would not mend what is logged
		}
		return wire.Errorf(code, "line %d, %v", record.Line, fault)
	}
	if p.Rejected++; len(p.Errors) < wire.MaxListedErrors {
		p.Errors = append(p.Errors, where)
	}
	alike := func() bool {
		return !slices.ContainsFunc(p.Errors, func(e wire.RecordError) bool { return e.Field != where.Field })
	}
	if p.Rejected == hopeless && p.Accepted == 0 && !in.Options.KeepGoing && alike() {
		first := p.Errors[0]
		return wire.Errorf(wire.Unreadable, "line %d: %v. The first %d records all fail so, and the rest was not read; to read on, set keep_going (--keep-going)",
			first.Line, &schema.Error{Field: first.Field, Reason: first.Reason}, hopeless)
	}
	in.keep(newRejection(in, record, where))
	return nil
}

func (in *intake) keep(r rejection) {
	p := &in.batch.progress
	in.batch.rejections, in.batch.after = append(in.batch.rejections, r), append(in.batch.after, len(in.keyEnds))
	// The first records count for little, so that a hopeless input is refused before any is logged.
	if in.size++; p.Accepted > 0 || p.Rejected > hopeless || len(r.Raw)+len(r.Header) > 8<<10 {
		in.size += len(r.Raw) + len(r.Header) + 200
	}
}

func (in *intake) flushLate() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.flush()
}

// flush delivers the batch, if it has anything. Its keys share one allocation.
func (in *intake) flush() {
	if in.size == 0 || in.failure != nil {
		return
	}
	keys, start := string(in.keys), 0
	expires := in.stream.TTL.ExpiresAfter(in.clock.Now())
	for i, end := range in.keyEnds {
		in.batch.changes[i].Key, in.batch.changes[i].Expires, start = keys[start:end], expires, end
	}
	full := in.batch
	in.discard()
	in.batch.changes = make([]change.Change, 0, len(full.changes)+len(full.changes)/16)
	if in.failure = in.deliver(&full); in.failure == nil {
		in.delivered = full.progress
	}
}

func (in *intake) discard() {
	if in.linger != nil {
		in.linger.Stop()
	}
	in.batch = batch{progress: in.batch.progress}
	in.values, in.keys, in.keyEnds, in.size = nil, in.keys[:0], in.keyEnds[:0], 0
}
