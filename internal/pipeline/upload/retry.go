package upload

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Retry types a stream's rejected records by its present schema, with the options' reading over their own. Those that
// pass are written as late changes, and are no longer kept as rejected. The newest are taken first, so that of two
// records with one key the later wins.
//
// A retry could store a value that an earlier transform hid, so only an admin may retry a record that is marked Hidden.
func (sv *Service) Retry(
	ctx context.Context, caller *auth.Caller, s *stream.Stream, options wire.RetryOptions,
) (wire.Retry, error) {
	if err := s.CheckSecrets(); err != nil {
		return wire.Retry{}, err
	}
	if err := s.CheckReading(options.Reading); err != nil {
		return wire.Retry{}, wire.AsProblem(err, wire.Invalid)
	}
	if err := sv.deliverLeftIntent(ctx, retryInput(s)); err != nil {
		return wire.Retry{}, err
	}
	r := &retry{service: sv, stream: s, options: options}
	err := sv.rejected.Update(ctx, s, func(page []*rejected.Record) ([]commitlog.Record, error) {
		for _, record := range page {
			record.Hidden = record.Hidden || s.Hides()
			if record.Hidden && !caller.MayAll(auth.Admin, s.Keys) {
				return nil, rejected.ErrHidden(s)
			}
		}
		return r.retryPage(ctx, page)
	})
	return r.result, err
}

// retry is one call of Service.Retry.
type retry struct {
	service *Service
	stream  *stream.Stream
	options wire.RetryOptions
	result  wire.Retry
	// refusal is why the schema was not extended for the present page.
	refusal error
	// transformer is made for the first record, if the stream has a transform.
	transformer *transformer
}

// retryPage writes the records of a page that pass. It returns the catalog records that delete those, and that give
// the others their new reasons. After a crash before these are logged, the next retry finds the records superseded.
func (r *retry) retryPage(ctx context.Context, page []*rejected.Record) ([]commitlog.Record, error) {
	earlier, err := stream.ReadEarlierInputs(r.service.anchorCatalog(r.stream), r.stream)
	if err != nil {
		return nil, err
	}
	if err := r.extend(ctx, page, earlier); err != nil {
		return nil, err
	}
	mayHaveCommas := earlier.MayHaveCommas()
	outcomes := make([]retried, len(page))
	for i, record := range page {
		// The first release did not store Ambiguous, so its records are known by their reason.
		record.Ambiguous = record.Ambiguous || mayHaveCommas || strings.Contains(record.Where.Reason, "thousands mark")
		own, fault, err := r.toChanges(ctx, record)
		if err != nil {
			return nil, err
		}
		outcomes[i] = retried{id: record.ID, replayable: isReplayable(r.stream, record), changes: own, fault: fault}
	}
	written, err := r.write(ctx, page[0].To, outcomes)
	if err != nil {
		return nil, err
	}
	updates := make([]commitlog.Record, len(page))
	for i, record := range page {
		updates[i] = r.conclude(record, &outcomes[i])
	}
	r.result.Accepted += written
	r.result.Superseded -= written
	return updates, nil
}

// extend has the stream's schema extended for those records of a page that need it, if the stream allows that.
func (r *retry) extend(ctx context.Context, page []*rejected.Record, earlier stream.EarlierInputs) error {
	reading := r.options.Over(r.stream.Reading)
	r.refusal = nil
	if !r.stream.Inferred && !r.stream.AddsFields(reading) {
		return nil
	}
	var unfit []*rejected.Record
	for _, record := range slices.Backward(page) {
		isText := !strings.HasPrefix(record.Format, wire.Protobuf)
		if record.Cut || record.Final || !isText {
			continue
		}
		_, fault := r.retype(record)
		if fault != nil && (r.stream.AwaitsSchema() || record.Header != "" || isCurable(r.stream, reading, fault)) {
			unfit = append(unfit, record)
		}
	}
	if len(unfit) == 0 {
		return nil
	}
	observe := func(inference *infer.Inference) error {
		for _, record := range unfit {
			reader, err := r.open(record, nil)
			if err != nil || reader.IsTable() && record.Header == "" && !r.stream.AwaitsSchema() {
				continue
			}
			if decoded, err := reader.Next(); err == nil {
				// A record that is no evidence stays rejected, with its own reason.
				_ = inference.ReadRecords(record.File, reader, []*format.Record{decoded})
			}
		}
		return nil
	}
	evidence := stream.Evidence{Reading: reading, Earlier: earlier.Columns, Members: earlier.Members, Observe: observe}
	next, err := r.service.streams.Extend(ctx, r.stream, evidence)
	if isRefusal(err) {
		r.refusal = err
		return nil
	}
	if err == nil {
		r.stream = next
	}
	return err
}

// conclude counts a record, and returns the catalog record that deletes it or stores its new fault. Every record
// that passed is counted as superseded, and the caller corrects that by the number written.
func (r *retry) conclude(record *rejected.Record, outcome *retried) commitlog.Record {
	name := rejected.Name(r.stream.Name, record.ID)
	fault := outcome.fault
	if fault == nil && len(outcome.changes) == 0 {
		r.result.Filtered++
		return rejected.Delete(name)
	}
	if fault == nil {
		r.result.Superseded++
		return rejected.Delete(name)
	}
	record.Where.Field = fault.Field
	record.Where.Reason = fault.Reason
	r.result.Rejected++
	// The answer lists the oldest errors, and records come newest first.
	kept := r.result.Errors[:min(len(r.result.Errors), wire.MaxListedErrors-1)]
	r.result.Errors = slices.Insert(kept, 0, record.Where)
	return rejected.Put(name, *record)
}

func storedFault(record *rejected.Record) *schema.Error {
	return &schema.Error{Field: record.Where.Field, Reason: record.Where.Reason}
}

// open returns a reader of an input that has only a rejected record and its header. The plan may be nil.
func (r *retry) open(record *rejected.Record, plan *schema.Plan) (*format.Reader, error) {
	reading := r.stream.ReadingFor(r.options.Over(record.Reading))
	reading.Records = ""
	reading.HeaderLine = 0
	reading.NoHeader = record.Header == ""
	if utf8.Valid(record.Raw) {
		reading.Charset = "" // the record was stored after it had been converted from its charset
	}
	text, kind := record.Raw, record.Format
	if record.Header != "" {
		text = slices.Concat([]byte(record.Header+"\n"), record.Raw)
		reading.HeaderLine = 1
	} else if kind == wire.DelimitedProtobuf {
		kind = wire.Protobuf // the record was stored without its length
	}
	return format.Open(bytes.NewReader(text), kind, reading, plan)
}

// retype decodes and types a rejected record.
func (r *retry) retype(record *rejected.Record) ([]byte, *schema.Error) {
	if r.stream.AwaitsSchema() {
		return nil, storedFault(record)
	}
	reading := r.stream.ReadingFor(r.options.Over(record.Reading))
	converter, err := schema.NewConverter(r.stream.Plan, reading)
	if err != nil {
		return nil, &schema.Error{Reason: err.Error()}
	}
	if record.Ambiguous {
		converter.AssumeNothing()
	}
	reader, err := r.open(record, r.stream.Plan)
	if err != nil {
		return nil, &schema.Error{Reason: err.Error()}
	}
	decoded, err := reader.Next()
	if err != nil {
		return nil, storedFault(record)
	}
	value, fault := reader.Type(nil, converter, decoded)
	if fault != nil {
		return nil, fault
	}
	if _, err := reader.Next(); !errors.Is(err, io.EOF) {
		return nil, &schema.Error{Reason: "it is more than one record"}
	}
	return value, nil
}
