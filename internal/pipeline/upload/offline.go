package upload

// The functions in this file read an input as an upload would, but need no hub and write nothing.

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/wire"
)

// newOfflineProcessor returns a processor that compares its input with some earlier ones, and discards its batches.
func newOfflineProcessor(s *stream.Stream, input Input, earlier wire.Earlier) *processor {
	return &processor{
		stream:      s,
		input:       input,
		clock:       change.NewClock(0, time.Now),
		typer:       typer{earlier: stream.EarlierInputsOf(earlier)},
		extender:    extendLocally(earlier.HiddenBySinks),
		offline:     true,
		environment: environment{reader: input.Reader, destinations: input.Destinations},
		deliver:     func(*batch) error { return nil },
	}
}

// DryRun returns the answer that an upload would get after some earlier inputs.
func DryRun(ctx context.Context, s *stream.Stream, input Input, earlier wire.Earlier) (wire.Upload, error) {
	p := newOfflineProcessor(s, input, earlier)
	err := p.run(ctx)
	return p.report(wire.Upload{}, p.delivered, err)
}

// CheckHeader is DryRun, but stops before the first record.
func CheckHeader(ctx context.Context, s *stream.Stream, input Input, earlier wire.Earlier) error {
	p := newOfflineProcessor(s, input, earlier)
	p.headerOnly = true
	return p.run(ctx)
}

var (
	errPreviewDone = errors.New("the preview has its records")
	errSampleCut   = wire.Errorf(wire.TooLarge, "the sample ends inside its first record")
)

// Preview returns the first records of a sample, as an upload would store them.
// The reader and the destinations, which may be nil, are as in Input.
func Preview(
	ctx context.Context, s *stream.Stream, sample *wire.Sample, reader KeyReader, destinations Destinations,
) (wire.Preview, error) {
	input := Input{Body: bytes.NewReader(sample.Data), ContentType: sample.ContentType, Encoding: sample.Encoding}
	if sample.Cut {
		input.Body = cutSample{bytes.NewReader(sample.Data)}
	}
	input.Reader = reader
	input.Destinations = destinations
	return PreviewInput(ctx, s, input, wire.Earlier{})
}

// PreviewInput is Preview for the start of any input.
func PreviewInput(ctx context.Context, s *stream.Stream, input Input, earlier wire.Earlier) (wire.Preview, error) {
	preview := wire.Preview{Key: s.Key, Keyless: s.Template.Keyless}
	p := newOfflineProcessor(s, input, earlier)
	p.trace = func(record wire.PreviewRecord) {
		preview.Records = append(preview.Records, record)
		if len(preview.Records) == wire.PreviewRows {
			p.builder.size += engine.BulkBytes // this ends the batch
		}
	}
	p.deliver = func(b *batch) error {
		for _, c := range b.changes[:min(len(b.changes), wire.PreviewRows)] {
			row := wire.PreviewRow{Key: strings.Clone(c.Key), Value: bytes.Clone(c.Value)}
			row.Delete = c.Op == change.Delete
			preview.Results = append(preview.Results, row)
		}
		preview.Derived = p.stream.Derived
		preview.Errors = b.progress.Errors
		preview.Notes = p.decoder.reader.Notes
		return errPreviewDone
	}
	if err := p.run(ctx); err != nil && !errors.Is(err, errPreviewDone) {
		return wire.Preview{}, wire.AsProblem(err, wire.Unreadable)
	}
	return preview, nil
}

// cutSample is a sample that is only the start of its input. It ends with an error instead of io.EOF, so that half a
// record is never taken for a whole one.
type cutSample struct{ data *bytes.Reader }

func (c cutSample) Read(p []byte) (int, error) {
	if c.data.Len() == 0 {
		return 0, errSampleCut
	}
	return c.data.Read(p)
}
