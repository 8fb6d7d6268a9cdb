package upload

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// giveUpAfter is how many records may fail on the same field, with none accepted, before the input is refused as
	// a whole.
	giveUpAfter = 100
	// lingerLimit is how long the records of a slow input wait for more before they are logged.
	lingerLimit = 100 * time.Millisecond
)

// processor takes an input's records through the stages from decoding to batching. It knows nothing of the log, so
// dry runs and previews use it too.
type processor struct {
	stream *stream.Stream
	input  Input
	clock  *change.Clock

	// These are the stages, in order. Check and verifier may be nil.
	decoder decoder
	typer   typer
	// transformer is made for the first record of a stream with a transform. Typed is the buffer of its input.
	transformer *transformer
	environment environment
	typed       []byte
	// check may refuse a typed record. A wire.Forbidden error ends the input, and any other rejects the record.
	check    func(key, value []byte) error
	verifier *verifier
	builder  batchBuilder
	deliver  func(*batch) error
	// extender extends the stream's schema by the evidence in ahead.
	extender extendFunc
	ahead    lookahead
	// members is made by countMembers. It is nil unless the stream adds fields.
	members *infer.Members
	// reading has the input's options over those of the stream.
	reading wire.Reading

	// eager delivers what a slow input has sent after lingerLimit, even if that does not fill a batch.
	eager bool
	// refusesMisread ends the input at a cell that contradicts a provisional reading. Otherwise that cell is rejected.
	refusesMisread bool
	// holdsDrift refuses an input of which every record has drifted from the schema, as drifted counts them.
	holdsDrift bool
	drifted    int
	// offline says that nothing is stored, and that only the input's owner sees the outcome.
	offline bool
	// trace, if set, is told what a transform makes of each record.
	trace func(wire.PreviewRecord)
	// headerOnly ends the input before its first record.
	headerOnly bool
	// rejectAll, if set, is the fault for which every record is rejected.
	rejectAll *schema.Error
	// lateAt and origin are Uploader.At and Uploader.Origin, where those apply.
	lateAt, origin change.Version
	routing        routing
	// skip is what earlier tries have consumed in every partition, and furthest the most that they have in any.
	skip, furthest progress
	// unrepeatable says that no later try can resume this one, so that it needs no checksum.
	unrepeatable bool

	// mu is held by run except while it waits for input. That is when the linger timer may deliver a batch.
	mu     sync.Mutex
	linger *time.Timer
	// progress counts all records that have been read, and delivered those up to the end of the last delivered batch.
	progress, delivered progress
	// provisional says that some record so far has a reading which the input has not confirmed (schema.Converter).
	provisional bool
	// line is where the last record started.
	line int
	// seenKeys is set if the upload asks for the number of repeated keys.
	seenKeys *keySet
	// failure is the error that ended the delivery of batches.
	failure error
}

// run processes the whole input. If it cannot be read to its end, the records before that place are still delivered.
func (p *processor) run(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.discard()
	readErr, err := p.read(ctx, Until(ctx, unlockingReader{mu: &p.mu, reader: p.input.Body}))
	if err != nil {
		return err
	}
	p.builder.open.last = readErr == nil
	p.flush()
	// When a request's body cannot be read, net/http cancels the request. The read error is then the real cause.
	if p.failure == nil || readErr != nil && errors.Is(p.failure, context.Canceled) {
		return readErr
	}
	return p.failure
}

// unlockingReader releases a lock while it waits for input.
type unlockingReader struct {
	mu     *sync.Mutex
	reader io.Reader
}

func (r unlockingReader) Read(p []byte) (int, error) {
	r.mu.Unlock()
	defer r.mu.Lock()
	return r.reader.Read(p)
}

// read processes the records of a body, and leaves the last of them in the open batch. ReadErr says why the body
// could not be read to its end, in which case the open batch is still good. After err, it is not.
func (p *processor) read(ctx context.Context, body io.Reader) (readErr, err error) {
	if err := p.decoder.setContentType(p.input.ContentType); err != nil {
		return nil, err
	}
	p.input.Options.Reading = p.input.Options.Over(p.decoder.stated)
	if p.input.Encoding != "" {
		plain, err := format.Decompress(body, p.input.Encoding)
		if err != nil {
			return nil, err
		}
		defer plain.Close()
		body = Until(ctx, plain)
	}
	if err := p.open(ctx, body); err != nil {
		return nil, err
	}
	if p.headerOnly {
		return nil, nil
	}
	return p.readRecords(ctx)
}

// open prepares the stages for a decompressed body.
func (p *processor) open(ctx context.Context, plain io.Reader) error {
	options := &p.input.Options
	p.reading = p.stream.ReadingFor(options.Reading)
	p.ahead = lookahead{}
	if err := p.openReader(ctx, plain); err != nil {
		return err
	}
	if p.verifier != nil {
		p.verifier.start(options.Over(p.stream.Reading), p.decoder.format, options.To)
	}
	if options.CountKeys && !p.stream.Template.Keyless {
		p.seenKeys = newKeySet()
	}
	p.delivered = p.skip
	p.progress.Sum = crc32.Checksum(p.decoder.reader.Header.Raw, castagnoli)
	return nil
}

// openReader reads as far as the first record, and checks a table's header.
func (p *processor) openReader(ctx context.Context, plain io.Reader) error {
	plan := p.stream.Plan
	if p.stream.AwaitsSchema() {
		plan = nil
	}
	if err := p.typer.start(plan, p.reading, p.input.Options.StopIfAmbiguous); err != nil {
		return err
	}
	if p.rejectAll != nil {
		plan = nil
	}
	// New columns are passed over at first, so that a table which is refused for another reason adds no field.
	lenient := p.reading
	adds := p.rejectAll == nil && (plan == nil || p.stream.AddsFields(p.reading))
	lenient.IgnoreUnknown = lenient.IgnoreUnknown || adds
	if err := p.decoder.open(plain, lenient, plan); err != nil {
		return err
	}
	p.decoder.reader.OffsetLines(p.input.Options.LineOffset)
	if plan != nil {
		if err := p.checkHeader(); err != nil {
			return err
		}
	}
	if adds {
		if err := p.extendForHeader(ctx); err != nil {
			return err
		}
	}
	p.noteMissing()
	return nil
}

// readRecords is the loop over the records of an open input. Its results are those of read.
func (p *processor) readRecords(ctx context.Context) (readErr, err error) {
	width := max(1, p.routing.width)
	for p.failure == nil {
		record, err := p.next()
		if err != nil {
			return p.endOfInput(err)
		}
		if !p.lateAt.IsZero() && p.progress.slots() >= stream.MaxLateRecords-transform.MaxElements {
			return wire.Errorf(wire.TooLarge, "an input that is loaded after its time may have %d records; replay it",
				stream.MaxLateRecords-transform.MaxElements), nil
		}
		if err := p.process(ctx, record); err != nil {
			return nil, err
		}
		if p.builder.full(width) {
			p.flush()
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
		}
	}
	return nil, p.failure
}

// process takes one decoded record through the remaining stages. An error ends the input.
func (p *processor) process(ctx context.Context, record *format.Record) error {
	p.line = record.Line
	p.builder.makeRoom(p.delivered.consumed() - p.skip.consumed())

	var typed typedRecord
	p.typeRecord(record, &typed)
	if typed.fault != nil && p.mayExtendFor(typed.fault) {
		return p.extendForRecord(ctx, record)
	}
	if typed.fault == nil {
		p.countMembers(record)
	}
	provisional := p.typer.converter.Provisional()
	if provisional && !p.provisional && p.eager && !p.input.Whole && p.builder.size > 0 {
		// The records before this one need not wait with it. It is typed again, into the buffers of the next batch.
		p.flush()
		p.typeRecord(record, &typed)
	}
	p.provisional = provisional
	if p.stream.Program != nil {
		return p.processTransformed(ctx, record, &typed)
	}
	if err := p.checkRecord(&typed); err != nil {
		return err
	}
	if logged, err := p.skipIfLogged(record, &typed); logged || err != nil {
		return err
	}

	p.startLinger()
	if typed.fault != nil {
		return p.reject(record, typed.fault)
	}
	p.builder.addAccepted(&typed, p.version(0))
	p.progress.Accepted++
	return nil
}

// version returns the version of an output of the record that is being read. It is zero unless the input is late.
func (p *processor) version(index int) change.Version {
	if p.lateAt.IsZero() {
		return change.Version{}
	}
	return stream.LateVersion(p.lateAt, p.progress.slots()+index)
}

// flushLingering is the function of the linger timer.
func (p *processor) flushLingering() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flush()
}

// flush delivers the open batch, if there is anything in it. An error is left in p.failure.
func (p *processor) flush() {
	if p.builder.size == 0 || p.failure != nil {
		return
	}
	p.failure = p.typer.checkReadings(p.line)
	if p.failure != nil {
		return
	}
	p.stopLinger()
	b := p.builder.finish(p.stream.TTL.ExpiresAfter(p.clock.Now()))
	b.progress = p.progress
	p.failure = p.deliver(b)
	if p.failure == nil {
		p.delivered = b.progress
	}
}

// discard drops the open batch, so that a linger timer which has already fired finds nothing to deliver.
func (p *processor) discard() {
	p.stopLinger()
	p.builder.reset()
}

// startLinger is called before a record is added to the open batch.
func (p *processor) startLinger() {
	if p.builder.size == 0 && p.eager {
		p.linger = time.AfterFunc(lingerLimit, p.flushLingering)
	}
}

func (p *processor) stopLinger() {
	if p.linger != nil {
		p.linger.Stop()
	}
}

// report completes the answer to an upload that has reached some progress. A wire.Problem gets a copy of the answer,
// and the file's name before its line.
func (p *processor) report(result wire.Upload, reached progress, err error) (wire.Upload, error) {
	result.Accepted = reached.Accepted
	result.Rejected = reached.Rejected
	result.Errors = reached.Errors
	result.Filtered = reached.Filtered
	if reached.Extra > 0 && reached.Accepted > 0 {
		result.Outputs = reached.Accepted + reached.Extra
	}
	result.Resumed = p.skip.consumed()
	if p.decoder.reader != nil {
		result.Notes = p.decoder.reader.Notes
	}
	if p.seenKeys != nil {
		result.SharedKeys = p.seenKeys.repeated()
	}
	problem, ok := errors.AsType[*wire.Problem](err)
	if !ok {
		return result, err
	}
	named := *problem
	named.Upload = &result
	if file := p.input.Options.File; file != "" && strings.HasPrefix(named.Detail, "line ") {
		named.Detail = fmt.Sprint(file, " ", named.Detail)
	}
	return result, &named
}
