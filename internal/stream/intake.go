package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// hopeless is how many records may fail alike, with none accepted, before the
	// input is refused as a whole.
	hopeless = 100
	// lingerLimit is how long records wait for more of a slow input before they are logged.
	lingerLimit = 100 * time.Millisecond
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Input is the bytes of an upload, and how to read them.
type Input struct {
	Body io.Reader
	// ContentType and Encoding are as in HTTP.
	ContentType, Encoding string
	Options               wire.UploadOptions
}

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

// intake reads one input into batches.
type intake struct {
	stream *Stream
	Input
	clock *change.Clock
	// check, if set, may refuse a typed record. A wire.Forbidden ends the input.
	check func(key, value []byte) error
	// deliver takes each batch. If eager, it also gets what a slow input has so far.
	deliver func(*batch) error
	eager   bool
	// width is how many commits a batch is cut into.
	width int
	// skip is what earlier tries consumed.
	skip progress
	// has and astray, if set, are asked of record n and its key, which is nil if it is
	// rejected: whether an earlier try logged it, and whether it needs another id.
	has, astray func(n int, key []byte) bool
	// refusal, if set, is why every record is rejected.
	refusal *schema.Error

	format, header string
	reader         *format.Reader
	converter      *schema.Converter
	seen           *keySet

	// mu is held except while the input is waited for, which is when linger may deliver.
	mu        sync.Mutex
	linger    *time.Timer
	failure   error
	batch     batch
	delivered progress
	values    []byte
	keys      []byte
	keyEnds   []int
	size      int
}

// Read lets go of the intake while it waits for the input.
func (in *intake) Read(p []byte) (int, error) {
	in.mu.Unlock()
	defer in.mu.Lock()
	return in.Body.Read(p)
}

// run reads the whole input. Records before a place that cannot be read are delivered.
func (in *intake) run(ctx context.Context) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer in.discard()
	cut, err := in.read(ctx, in)
	if err != nil {
		return err
	}
	in.flush()
	return cmp.Or(in.failure, cut)
}

// read takes the records of an input, and leaves the last of them in the batch.
// Cut is why it could not be read to its end.
func (in *intake) read(ctx context.Context, body io.Reader) (cut, err error) {
	kind, stated, err := format.Parse(in.ContentType)
	if err != nil {
		return nil, err
	}
	in.format, in.Options.Reading = kind, in.Options.Over(stated)
	if in.Encoding != "" {
		plain, err := format.Decompress(body, in.Encoding)
		if err != nil {
			return nil, err
		}
		defer plain.Close()
		body = plain
	}
	if err := in.open(body); err != nil {
		return nil, err
	}
	for in.failure == nil {
		record, err := in.reader.Next()
		switch {
		case errors.Is(err, io.EOF) && in.batch.progress.consumed() < in.skip.consumed():
			return nil, ErrOtherInput
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return err, nil
		}
		if err := in.take(record); err != nil {
			return nil, err
		}
		if width := max(1, in.width); in.size >= width*writer.BulkBytes || len(in.keyEnds)+len(in.batch.after) >= width*writer.BulkChanges {
			if in.flush(); ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
		}
	}
	return nil, in.failure
}

func (in *intake) open(plain io.Reader) (err error) {
	reading := in.Options.Over(in.stream.Reading)
	if in.converter, err = schema.NewConverter(in.stream.Plan, reading); err != nil {
		return wire.AsProblem(err, wire.Invalid)
	}
	plan := in.stream.Plan
	if in.refusal != nil {
		plan = nil
	}
	if in.reader, err = format.Open(plain, in.format, reading, plan); err != nil {
		return err
	}
	missing := in.reader.Missing()
	for _, name := range in.stream.Template.Fields() {
		if slices.Contains(missing, name) {
			return wire.Errorf(wire.Unreadable, "line %d: no column holds the field %q, which the key %s needs", in.reader.Header.Line, name, in.stream.Key)
		}
	}
	if len(missing) > 0 {
		in.reader.Notes = append(in.reader.Notes, "these fields have no column, and are null: "+strings.Join(missing, ", "))
	}
	if in.Options.CountKeys && !in.stream.Template.Keyless {
		in.seen = newKeySet()
	}
	in.header = string(in.reader.Header.Raw)
	in.delivered, in.batch.progress.Sum = in.skip, crc32.Checksum(in.reader.Header.Raw, castagnoli)
	return nil
}

// ErrOtherInput is returned for an input that does not start with the records that its cursor counts.
var ErrOtherInput = wire.Errorf(wire.Conflict, "this Idempotency-Key was used for other records; give each upload a key of its own")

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
	if p.Sum = crc32.Update(p.Sum, castagnoli, record.Raw); p.consumed() < in.skip.consumed() {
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

// report returns the answer to the upload, and its error with the file's name.
func (in *intake) report(result wire.Upload, p progress, err error) (wire.Upload, error) {
	result.Accepted, result.Rejected, result.Errors, result.Resumed = p.Accepted, p.Rejected, p.Errors, in.skip.consumed()
	if in.reader != nil {
		result.Notes = in.reader.Notes
	}
	if in.seen != nil {
		result.SharedKeys = in.seen.repeats
	}
	problem, ok := errors.AsType[*wire.Problem](err)
	if !ok {
		return result, err
	}
	named := *problem
	if named.Upload = &result; in.Options.File != "" && strings.HasPrefix(named.Detail, "line ") {
		named.Detail = fmt.Sprint(in.Options.File, " ", named.Detail)
	}
	return result, &named
}

// DryRun reads an input as an upload would, and writes nothing.
func (s *Stream) DryRun(ctx context.Context, input Input) (wire.Upload, error) {
	in := &intake{stream: s, Input: input, clock: change.NewClock(0, time.Now), deliver: func(*batch) error { return nil }}
	err := in.run(ctx)
	return in.report(wire.Upload{}, in.delivered, err)
}
