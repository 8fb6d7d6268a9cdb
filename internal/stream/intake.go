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
	// skip is what earlier tries consumed. Once says that no try can follow this one.
	skip progress
	once bool
	// has and astray, if set, are asked of record n and its key, which is nil if it is
	// rejected: whether an earlier try logged it, and whether it needs another id.
	has, astray func(n int, key []byte) bool
	// refusal, if set, is why every record is rejected.
	refusal *schema.Error

	// parsed is the last content type, which a broker's next message mostly shares.
	parsed struct {
		contentType, format string
		stated              wire.Reading
	}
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
	if in.parsed.format == "" || in.parsed.contentType != in.ContentType {
		in.parsed.contentType = in.ContentType
		if in.parsed.format, in.parsed.stated, err = format.Parse(in.ContentType); err != nil {
			return nil, err
		}
	}
	in.format, in.Options.Reading = in.parsed.format, in.Options.Over(in.parsed.stated)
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
