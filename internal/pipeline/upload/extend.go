package upload

// This file extends a stream's schema in the middle of an input, at a header or a record that does not fit it.
//
// Inferring from every input before loading it would be simpler, but nearly all inputs fit, and each would be read
// twice. So nothing is inferred until something does not fit. The processor then reads ahead, because one record is
// poor evidence for a type, has the stream extended, and goes on from that record with the new schema.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// These bound the records that are held in memory as evidence.
const (
	lookaheadBytes = 4 << 20
	// cellOverhead is about what a cell takes besides its text.
	cellOverhead = 32
)

// extendFunc is stream.Registry.Extend, or the same without storing the result.
type extendFunc func(context.Context, *stream.Stream, stream.Evidence) (*stream.Stream, error)

// extendLocally returns an extendFunc that stores nothing, for a stream whose sinks hide some paths.
func extendLocally(hiddenBySinks []string) extendFunc {
	return func(ctx context.Context, s *stream.Stream, evidence stream.Evidence) (*stream.Stream, error) {
		evidence.HiddenBySinks = hiddenBySinks
		return s.Extended(ctx, evidence)
	}
}

// lookahead has records that have been read as evidence, and are yet to be processed.
type lookahead struct {
	records []*format.Record
	// err is what the reader returned after them.
	err error
	// examined says that the record which is being processed has been evidence, and wholeExamined that all have.
	examined, wholeExamined bool
	// refusal is why the schema was not extended for those records.
	refusal error
}

// next returns the input's next record.
func (p *processor) next() (*format.Record, error) {
	ahead := &p.ahead
	ahead.examined = len(ahead.records) > 0
	if ahead.examined {
		record := ahead.records[0]
		ahead.records = ahead.records[1:]
		return record, nil
	}
	if ahead.err != nil {
		return nil, ahead.err
	}
	return p.decoder.reader.Next()
}

// readAhead fills the lookahead. A sender who is still producing the input is waited for only briefly.
func (p *processor) readAhead() {
	ahead := &p.ahead
	start := time.Now()
	for size := 0; size < lookaheadBytes && ahead.err == nil; {
		record, err := p.decoder.reader.Next()
		if err != nil {
			ahead.err = err
			return
		}
		ahead.records = append(ahead.records, cloneRecord(record))
		size += 2*len(record.Raw) + cellOverhead*(4+len(record.Cells))
		if p.isSlow() && time.Since(start) > lingerLimit {
			return
		}
	}
}

// isSlow reports whether the next record may be long in coming.
func (p *processor) isSlow() bool { return p.eager && !p.input.Whole && p.input.Evidence == nil }

func cloneRecord(record *format.Record) *format.Record {
	clone := *record
	clone.Raw = bytes.Clone(record.Raw)
	clone.Cells = slices.Clone(record.Cells)
	for i := range clone.Cells {
		clone.Cells[i].Text = bytes.Clone(clone.Cells[i].Text)
	}
	return &clone
}

// extendForHeader gives the stream its first schema, or fields for a table's new columns, before the first record.
func (p *processor) extendForHeader(ctx context.Context) error {
	reader := p.decoder.reader
	if !p.stream.AwaitsSchema() && reader.Rebind(p.stream.Plan, p.reading) == nil {
		return nil
	}
	p.readAhead()
	if len(p.ahead.records) == 0 {
		return nil // there is nothing to store, and no evidence for a type
	}
	if err := p.extend(ctx); err != nil {
		return err
	}
	if p.ahead.refusal != nil {
		return p.ahead.refusal
	}
	if err := reader.Rebind(p.stream.Plan, p.reading); err != nil {
		return err
	}
	return p.checkHeader()
}

// mayExtendFor reports whether a wider schema might cure a fault of the record that is being processed.
func (p *processor) mayExtendFor(fault *schema.Error) bool {
	// A new converter would not know which readings are provisional, so it could not refuse a misread input.
	if p.ahead.examined || p.ahead.wholeExamined || p.rejectAll != nil || p.provisional || p.skipping() {
		return false
	}
	return isCurable(p.stream, p.reading, fault) && !p.decoder.reader.IsProtobuf() && !p.reading.NoHeader
}

// isCurable reports whether a stream may extend its schema for a fault.
func isCurable(s *stream.Stream, reading wire.Reading, fault *schema.Error) bool {
	if fault.Unknown {
		return s.AddsFields(reading)
	}
	return s.Inferred && fault.Field != "" && !fault.Ambiguous
}

// extendForRecord extends the schema for a record that does not fit, which thereby becomes the next one again.
func (p *processor) extendForRecord(ctx context.Context, record *format.Record) error {
	p.ahead.records = []*format.Record{cloneRecord(record)}
	if !p.isSlow() && p.input.Evidence == nil {
		p.readAhead()
	}
	if err := p.extend(ctx); err != nil {
		return err
	}
	// An input is held for a rename if none of it has been read yet. Later, the records concerned are rejected.
	renamed, isRenamed := errors.AsType[*stream.RenamedError](p.ahead.refusal)
	if isRenamed && !renamed.Hidden && p.progress.consumed() == 0 && !p.input.isMessage {
		return renamed
	}
	return nil
}

// extend has the stream extended by the evidence, and types the following records by the result. A fault of the
// evidence is left in p.ahead.refusal.
func (p *processor) extend(ctx context.Context) error {
	evidence := stream.Evidence{
		Reading: p.reading,
		Earlier: p.typer.earlier.Columns,
		Members: p.memberRuns(),
		Observe: p.observeAhead,
	}
	if p.input.Evidence != nil {
		p.ahead.wholeExamined = true
		evidence.Observe = p.input.Evidence
	}
	next, err := p.extender(ctx, p.stream, evidence)
	p.ahead.refusal = nil
	if isRefusal(err) {
		p.ahead.refusal = err
		return nil
	}
	if err != nil {
		p.failure = err
		return err
	}
	if next.Schema == p.stream.Schema && next.Revision() == p.stream.Revision() {
		return nil
	}
	return p.switchTo(next)
}

// isRefusal reports whether an extension has failed because of its evidence.
func isRefusal(err error) bool {
	return wire.CodeOf(err) == wire.Unreadable || wire.CodeOf(err) == wire.Ambiguous
}

func (p *processor) observeAhead(inference *infer.Inference) error {
	return inference.ReadRecords(p.input.Options.File, p.decoder.reader, p.ahead.records)
}

// switchTo makes the processor type its records by an extension of its stream.
func (p *processor) switchTo(next *stream.Stream) error {
	// The open batch is checked against the earlier inputs by the converter that typed it.
	p.flush()
	if p.failure != nil {
		return p.failure
	}
	reader := p.decoder.reader
	if changes := next.ChangesSince(p.stream); changes != "" && len(reader.Notes) < wire.MaxListedErrors {
		reader.Notes = append(reader.Notes, changes)
	}
	// The rest of the input must be read as its start was.
	reading := p.reading.Over(wire.Reading{Columns: p.typer.converter.Columns()})
	p.stream = next
	if err := p.typer.start(next.Plan, reading, p.typer.stopIfAmbiguous); err != nil {
		return err
	}
	return reader.Rebind(next.Plan, p.reading)
}

// withRemedy returns a fault with the step that resolves it, if the stream has declined to extend its schema for it.
// Refusal, which may be nil, is the error of that extension.
func withRemedy(s *stream.Stream, fault *schema.Error, refusal error) *schema.Error {
	if fault.Unknown && refusal != nil {
		if renamed, ok := errors.AsType[*stream.RenamedError](refusal); ok && renamed.Hidden {
			return &schema.Error{Reason: refusal.Error(), Discreet: true}
		}
		return &schema.Error{Field: fault.Field, Reason: "no field was added for it: " + refusal.Error()}
	}
	if !s.Inferred || fault.Ambiguous || fault.Unknown || strings.Contains(fault.Reason, "part of the key") {
		return fault
	}
	f, err := s.Plan.Lookup(fault.Field)
	if err != nil {
		return fault
	}
	kind := "string"
	if f.HoldsJSON() || f.Kind == schema.String {
		kind = "json"
	}
	advised := *fault
	advised.Reason += fmt.Sprintf("; if its type has changed, run: freshet stream retype-field %s %s %s",
		s.Name, fault.Field, kind)
	return &advised
}

// checkAllDrifted refuses a source's file if the schema stands in the way of every record. The source then holds the
// file and loads it once the stream has changed, which it would not do for rejected records.
func (p *processor) checkAllDrifted() error {
	rejected := p.progress.Rejected
	if !p.holdsDrift || rejected == 0 || p.drifted != p.progress.consumed() || rejected >= giveUpAfter {
		return nil
	}
	first := p.progress.Errors[0]
	return wire.Errorf(wire.Unreadable, "line %d: %v",
		first.Line, &schema.Error{Field: first.Field, Reason: first.Reason})
}

// endOfInput returns the results of read for an error of the reader.
func (p *processor) endOfInput(cause error) (readErr, err error) {
	if !errors.Is(cause, io.EOF) {
		return cause, nil
	}
	if err := p.checkEnd(); err != nil {
		return nil, err
	}
	return nil, p.checkAllDrifted()
}
