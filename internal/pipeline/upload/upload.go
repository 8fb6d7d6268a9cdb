// Package upload reads inputs into streams: HTTP bodies, the files of a source, and the messages of a broker.
//
// # Stages
//
// Every record goes through these stages in order. processor.go drives the first five on the caller's goroutine.
//
//  1. Decode (decode.go): the bytes are decompressed and cut into records.
//  2. Type (typing.go): a record becomes JSON of the stream's schema and gets its key, or else it is rejected.
//     The stream may first extend its schema for the record (extend.go). If it has a transform, that runs
//     before the key is made, and may turn the record into several or none (transform.go and lookup.go).
//  3. Check (submit.go): the caller must have the right to write the key, and the value must fit its storages.
//  4. Resume (resume.go): a record that an earlier try has logged is verified and skipped.
//  5. Batch (batch.go): accepted and rejected records gather until they fill a commit.
//  6. Submit (submit.go): the batch waits for room, and its rejected records are counted against their quota.
//  7. Send (pipeline.go): the batch is split by partition and sent, while the caller prepares the next one.
//     A transformed batch that spans partitions is first stored whole (intent.go).
//  8. Log (partition.go): each partition's owner logs its part as one commit.
//
// Two kinds of upload hold batches on disk between stages 5 and 6: one whose reading of a cell may still turn out
// wrong (spool.go), and one that replaces a stream's records (replace.go).
//
// # Invariants
//
//   - A partition logs the records of an input in the order of the input. After a batch has failed, no later one is
//     logged.
//   - A record is accepted, filtered or rejected, never dropped. One commit holds a partition's accepted records, its
//     rejected records and the upload's cursor, so the cursor counts exactly what is logged, after any crash.
//   - No record is logged once the schema that typed it has been replaced by one that it does not fit (stream.Epoch).
//   - Memory does not grow with the input. There is one open batch, and maxInFlightBytes of batches in flight.
//
// # Why not something simpler
//
// One commit for the whole input would be atomic, but it would hold the input in memory and make every other writer
// wait behind it. Small commits need a cursor, so that a second try does not add the records again. If that cursor
// were written after its commit, a crash between the two would still double them. If each commit were awaited before
// the next record is read, typing would stop during every sync of the log.
package upload

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Input is the bytes of an upload, and how to read them.
type Input struct {
	Body io.Reader
	// ContentType and Encoding are as in HTTP.
	ContentType, Encoding string
	Options               wire.UploadOptions
	// Whole says that the sender already has all of the input, so nobody is waiting for its first records.
	Whole bool
	// Evidence, if set, shows an inference the whole input, should the stream's schema have to be extended for it.
	Evidence func(*infer.Inference) error
	// Reader serves a transform's lookups in DryRun and Preview.
	Reader KeyReader
	// Destinations, if set, checks the results of its steps "to" there.
	Destinations Destinations

	// isMessage says that the input is a broker's message. MessageKey and messageHeaders are as in Message.
	isMessage      bool
	messageKey     []byte
	messageHeaders map[string]string
}

// Uploader says who sends an input, and how the input relates to earlier ones.
type Uploader struct {
	Caller *auth.Caller
	// Cursor, if set, names the upload, so that a second try goes on where the first one stopped.
	Cursor string
	// Lasting keeps the cursor until Forget or Restart removes it, whatever becomes of the stream. Sources set it.
	Lasting bool
	// KeepsEarlier goes on from a Lasting cursor even if the records that it counts would now be read in another way.
	KeepsEarlier bool
	// At, if set, makes this a late input that belongs right after that version. It overwrites no newer change.
	At change.Version
	// Origin, if set, gives each record of a stream with no key the same id at every load.
	Origin change.Version
	// Existing, if set, leaves out the records that it counts.
	Existing *ValueCounts
	// CountOnly moves the cursor past the input's records, and stores none of them.
	CountOnly bool
	// Replay says that the input was loaded before, so it is neither compared with earlier inputs nor remembered.
	Replay bool
	// DeleteFilteredBefore, if set, stores none of the input. It deletes those rows from before that version whose
	// records the stream's transform leaves out; see filtered_rows.go.
	DeleteFilteredBefore change.Version
	// Counted is called with the number of records in each batch.
	Counted func(accepted, rejected int)
	// Filtered, if set, is called with the number of records in a batch of which a transform left nothing.
	Filtered func(records int)
	// Stalled, if set, is handed each wait that has lasted for stallAfter, and must run it.
	Stalled func(wait func())
}

// ErrMayBeDeleted stops a late input that could bring back keys which have been deleted since its time.
var ErrMayBeDeleted = wire.Errorf(wire.Conflict,
	"the input is older than the stream's last replacement, or than the deletes that the hub remembers "+
		"(tombstones), so loading it could bring deleted keys back")

// WouldDouble returns the refusal of a second load into a stream that has no key.
func WouldDouble(s *stream.Stream) *wire.Problem {
	return wire.Errorf(wire.Conflict, "stream %s has records and no key, so these would be added to them; "+
		"pass --append to add them, or --replace to make the stream equal to the file", s.Name)
}

// upload is one call of Service.Upload.
type upload struct {
	ctx     context.Context
	service *Service
	stream  *stream.Stream
	by      Uploader
	options wire.UploadOptions

	processor *processor
	submitter *submitter
	pipeline  *pipeline

	// cursorName is empty if the upload has no cursor.
	cursorName string
	// replaced is the version at which the stream's records were last replaced.
	replaced change.Version
	// remembered says that the input has been added to the stream's earlier inputs.
	remembered bool
}

// Upload reads an input into a stream, and returns once its records can be read.
// An error that is a wire.Problem says how far the upload came.
func (sv *Service) Upload(ctx context.Context, by Uploader, s *stream.Stream, input Input) (wire.Upload, error) {
	if err := schema.OneOf("mode", input.Options.Mode, wire.ModeAppend, wire.ModeReplace, wire.ModeFirst); err != nil {
		return wire.Upload{}, wire.AsProblem(err, wire.Invalid)
	}
	u := &upload{
		ctx:       ctx,
		service:   sv,
		stream:    s,
		by:        by,
		options:   input.Options,
		processor: &processor{stream: s, input: input, clock: sv.clock, refusesMisread: !by.CountOnly},
		pipeline:  sv.newPipeline(ctx, s),
	}
	u.processor.holdsDrift = by.Lasting && !by.CountOnly
	u.processor.extender = sv.streams.Extend
	if input.Options.DryRun || by.CountOnly {
		u.processor.extender = extendLocally(sv.streams.HiddenBySinks(s))
	}
	u.pipeline.stalled = by.Stalled
	u.processor.environment = sv.environment(by.Stalled)
	u.submitter = sv.newSubmitter(u.pipeline, by.Caller)
	u.processor.check = u.submitter.recordCheck(s)

	replacement, err := u.load()
	return u.finish(wire.Upload{Replace: replacement}, err)
}

// load reads the input in the way that its mode asks for. The last batches may still be in flight when it returns.
func (u *upload) load() (*wire.Replacement, error) {
	if err := u.service.streams.CheckAccepting(u.ctx, u.stream.Name); err != nil {
		return nil, err
	}
	if err := u.readStreamState(); err != nil {
		return nil, err
	}
	switch {
	case !u.by.At.IsZero() && u.replaced.After(u.by.At):
		return nil, ErrMayBeDeleted
	case !u.by.DeleteFilteredBefore.IsZero():
		return nil, u.deleteFiltered()
	case u.options.Mode == wire.ModeReplace:
		u.processor.lateAt = u.by.At
		return u.replace()
	case u.options.DryRun:
		u.processor.deliver = u.submit
		return nil, u.processor.run(u.ctx)
	case u.stream.Template.Keyless:
		// These records compete for no key, so it does not matter if they are late.
		u.processor.origin = u.by.Origin
	default:
		u.processor.lateAt = u.by.At
	}
	return nil, u.append()
}

// readStreamState reads what the stream remembers of its earlier inputs and its last replacement.
func (u *upload) readStreamState() (err error) {
	if err := u.syncCatalogs(); err != nil {
		return err
	}
	anchor := u.service.anchorCatalog(u.stream)
	u.replaced, err = stream.ReadReplaced(anchor, u.stream)
	if err != nil || u.by.Replay {
		return err
	}
	u.processor.typer.earlier, err = stream.ReadEarlierInputs(anchor, u.stream)
	return err
}

// syncCatalogs brings this node's copies of the catalogs up to date. An upload with a cursor also has to wait for
// writes that are not acknowledged yet, since they may be those of its earlier try.
func (u *upload) syncCatalogs() error {
	if u.by.Cursor != "" {
		return u.catchUp()
	}
	return router.Parallel(u.pipeline.targets, func(_ int, t *target) error {
		return u.service.syncMirror(u.ctx, t.number)
	})
}

// catchUp is syncCatalogs for an upload with a cursor. A dry run and a replacement do not move that cursor.
func (u *upload) catchUp() error {
	if u.options.DryRun || u.options.Mode == wire.ModeReplace {
		return u.pipeline.catchUp()
	}
	return u.service.catchUpInput(u.pipeline, cursorName(u.stream, u.by), u.by.Lasting)
}

// append adds the input's records to those that the stream has.
func (u *upload) append() error {
	p := u.processor
	p.eager = true
	if u.by.Cursor == "" {
		p.unrepeatable = true
		p.routing = routing{width: u.pipeline.width(u.stream), others: len(u.pipeline.targets) - 1}
	} else {
		if err := u.resume(); err != nil {
			return err
		}
		p.routing = u.pipeline.repeatableRouting(u.stream, p.origin.IsZero(), xxhash.Sum64String(u.by.Cursor))
	}
	if u.by.CountOnly {
		p.routing.leaveOut = func(int, []byte) bool { return true }
	}
	if u.options.Mode == wire.ModeFirst && u.stream.Template.Keyless && !u.pipeline.resumesAny() {
		hasRecords, err := u.service.streams.HasRecords(u.ctx, u.stream)
		if err != nil {
			return err
		}
		if hasRecords {
			return WouldDouble(u.stream)
		}
	}
	return u.runSpooling()
}

// runSpooling runs the processor, and submits its batches.
//
// A later cell may still contradict a provisional reading. So batches are held in a spool from the first record that
// has one, until the input confirms that reading or ends. A whole input that has borrowed a reading from the stream's
// earlier inputs is held to its end, so that it is loaded or refused as a whole.
func (u *upload) runSpooling() (err error) {
	p := u.processor
	held := &spool{scratch: u.service.scratch}
	defer func() { err = errors.Join(err, held.close()) }()

	submitted := p.skip
	submit := func(b *batch) error {
		if err := u.submit(b); err != nil {
			return err
		}
		submitted = b.progress
		return nil
	}
	p.deliver = func(b *batch) error {
		if p.provisional || p.typer.assumed && p.input.Whole {
			return held.add(u.ctx, b)
		}
		if err := held.drain(u.ctx, submit); err != nil {
			return err
		}
		return submit(b)
	}
	err = p.run(u.ctx)
	if err == nil {
		err = held.drain(u.ctx, submit)
	}
	// A batch that is still in the spool has not been loaded.
	p.delivered = submitted
	return err
}

// submit sends a batch to the log, together with its rejected records and the cursor.
func (u *upload) submit(b *batch) (err error) {
	if u.options.DryRun {
		_, err := u.by.Existing.subtract(u.ctx, b.changes)
		return err
	}
	if err := u.submitter.admit(u.stream, b, u.cursorName); err != nil {
		return err
	}
	accepted := len(b.changes) - b.counts.Extra
	if b.changes, err = u.by.Existing.subtract(u.ctx, b.changes); err != nil {
		return err
	}
	u.by.Counted(accepted, len(b.rejected))
	u.countFiltered(b)
	u.moveCursor(b.progress)
	if b.last {
		update, err := u.earlierInputsUpdate()
		if err != nil {
			return err
		}
		b.records = append(b.records, update...)
	}
	common := partitionBatch{Late: !u.processor.lateAt.IsZero(), Force: u.stream.Template.Keyless}
	if verifier := u.processor.verifier; verifier != nil {
		common.ReceiptName = verifier.receiptName
		common.Receipt = receipt{Cursor: u.cursorName, Incarnation: u.stream.Incarnation()}
	}
	u.pipeline.send(u.stream, u.options.To, b, common)
	return nil
}

func (u *upload) countFiltered(b *batch) {
	if b.counts.Filtered > 0 && u.by.Filtered != nil {
		u.by.Filtered(b.counts.Filtered)
	}
}

// finish waits for the batches in flight, and returns the answer to the upload. LoadErr is the error of load.
func (u *upload) finish(result wire.Upload, loadErr error) (wire.Upload, error) {
	p := u.processor
	reached := p.delivered
	logErr := u.pipeline.flush()
	if logErr == nil {
		result.Position, logErr = u.pipeline.waitReadable(u.stream, p.skip.consumed() > 0)
	} else if p.eager {
		reached = u.pipeline.logged
	}

	err := cmp.Or(loadErr, logErr)
	if err == nil && p.verifier != nil {
		result.Outdated = p.verifier.outdated
	}
	if err == nil && result.Outdated == "" {
		err = u.rememberInput()
	}
	if errors.Is(err, sequencer.ErrChanged) {
		err = wire.Errorf(wire.Conflict, "stream %s was changed during the upload, or another upload has its "+
			"Idempotency-Key; send it again with that key to go on", u.stream.Name)
	}
	return p.report(result, reached, err)
}
