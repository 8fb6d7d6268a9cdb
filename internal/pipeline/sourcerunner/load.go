package sourcerunner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/source"
	"github.com/freshet-hub/freshet/wire"
)

// fileLoad is one attempt to load one generation of a file.
type fileLoad struct {
	source  *Source
	stream  *stream.Stream
	object  source.Object
	content content
	// input says how to read the content, and has no body.
	input upload.Input

	file file
	// isNew says that this attempt is the first to see the file.
	isNew bool
	// existing, if set, has the rows that a replay must not add again.
	existing *upload.ValueCounts
	// pending has the catalog records that the next save writes along with the file's own.
	pending []commitlog.Record
	// report, if set, is what the status will say about the file.
	report error
}

// holdError says why a file cannot be loaded until it, its stream or an operator changes something.
// Any other error may pass by itself.
type holdError struct{ error }

func (h holdError) Unwrap() error { return h.error }

func (s *Source) newFileLoad(object source.Object, target *stream.Stream) *fileLoad {
	name := format.ParseName(path.Base(object.Name))
	l := &fileLoad{
		source:  s,
		stream:  target,
		object:  object,
		content: content{object: object, encoding: cmp.Or(object.Encoding, name.Encoding)},
		input: upload.Input{
			ContentType: contentType(name.Format, s.definition.Format, object.ContentType),
			Options:     wire.UploadOptions{File: object.Name, StopIfAmbiguous: true},
		},
	}
	if l.isSnapshot() {
		l.input.Options.Mode = wire.ModeReplace
	}
	return l
}

// contentType chooses among the format that a file's name implies, the source's setting and the bucket's metadata.
func contentType(ofName, setting, metadata string) string {
	// A name cannot tell whether Protobuf is delimited.
	if ofName == "" || ofName == "protobuf" && format.Named(setting) == wire.DelimitedProtobuf {
		ofName = setting
	}
	// Metadata that agrees is preferred, since it may add a charset, or that Protobuf is delimited.
	named := format.Named(ofName)
	stated, _, err := format.Parse(metadata)
	if err == nil && (named == "" || named == stated || named == wire.Protobuf && stated == wire.DelimitedProtobuf) {
		return metadata
	}
	return named
}

func (l *fileLoad) isSnapshot() bool { return l.source.definition.Mode == source.Snapshot }

// addsRows reports whether each record adds a row, so that loading a record twice could double it.
func (l *fileLoad) addsRows() bool { return l.stream.Template.Keyless && !l.isSnapshot() }

func (l *fileLoad) holdUntilReplay(reason string) error {
	return holdError{fmt.Errorf("%s; to load it all the same, run: freshet source replay %s --match FILE",
		reason, l.source.name)}
}

// run identifies the file, loads what is left of it, and records the outcome. If it holds the file, it does so at the
// given revision and returns no error.
func (l *fileLoad) run(ctx context.Context, revision string) error {
	defer l.content.close()
	before, err := l.source.readFile(l.object.Name)
	if err != nil {
		return err
	}
	if err := l.identify(ctx, before); err != nil {
		return err
	}
	f := &l.file
	var failure error
	if f.Unfinished || f.Replay {
		failure = l.load(ctx)
	}
	if err := l.content.finish(ctx); err != nil {
		return err
	}
	if failure == nil {
		f.pendingLoad = pendingLoad{}
		return l.save(ctx)
	}
	now, err := l.source.barrier(ctx)
	if err != nil || ctx.Err() != nil {
		return failure
	}
	f.Due = cmp.Or(f.Due, now)
	if _, held := errors.AsType[holdError](failure); !held {
		return errors.Join(failure, l.save(ctx))
	}
	f.HeldAt = revision
	f.Refused = f.Refused || isFaultOfContent(failure)
	l.report = failure
	return l.save(ctx)
}

// save writes the file's record and its report.
func (l *fileLoad) save(ctx context.Context) error {
	s, f := l.source, &l.file
	report := reports.Delete(s.recordName(f.Name))
	if l.report != nil {
		// The reason may quote the file, so it is kept out of the log. Only those who may read the status get it.
		s.health.Logger.Warn("a file was not loaded in full; see: freshet status", "file", f.Name)
		report = Report(s.name, f.Name, strings.TrimPrefix(l.report.Error(), f.Name+" "), s.clock.Now())
	}
	l.unindex(f.Fingerprints[current], f.Name)
	f.Fingerprints[current] = l.content.fingerprint
	l.pending = append(l.pending, report, filesByName.Put(s.recordName(f.Name), *f),
		filesByContent.Put(s.contentName(l.content.fingerprint, f.Name), *f))
	if err := s.write(ctx, l.pending...); err != nil {
		return err
	}
	l.pending = nil
	return nil
}

// load gives the stream the records that the file's cursor has not counted.
func (l *fileLoad) load(ctx context.Context) error {
	if err := l.holdIfInherited(ctx); err != nil {
		return err
	}
	if format.ParseName(l.file.Name).Spreadsheet {
		return holdError{errors.New("it is a spreadsheet; save the sheet as CSV")}
	}
	if l.input.ContentType == "" {
		return holdError{errors.New("its name does not tell its format; rename it, or set the source's format to " +
			format.Names)}
	}
	earlier, err := l.findEarlierRows(ctx)
	if err != nil {
		return err
	}
	// The record is saved first, so that the file is recognized if it is moved in the middle of its load.
	if err := l.save(ctx); err != nil {
		return err
	}
	if l.file.Replay {
		if err := l.beginReplay(ctx); err != nil {
			return err
		}
	}
	if err := l.restoreCursor(ctx); err != nil {
		return err
	}
	result, err := l.uploadResolved(ctx)
	if err != nil && l.existing != nil {
		l.source.closeInventory() // the next try starts again, and must find the rows that this one has crossed off
	}
	for _, note := range result.Notes {
		if strings.HasSuffix(note, format.TotalsNote) { // the other notes may quote the file
			l.source.health.Logger.Warn(note, "file", l.file.Name)
		}
	}
	if errors.Is(err, upload.ErrMayBeDeleted) {
		return l.holdUntilReplay("it is older than the last snapshot or than the deletes that the hub remembers, " +
			"so it could bring back deleted keys")
	}
	if err != nil {
		return err
	}
	l.report = cmp.Or(shortfall(result, l.stream.Name), l.report)
	if result.Replace == nil {
		if err := l.deleteFilteredRows(ctx); err != nil {
			return err
		}
	}
	return l.source.uploads.DeleteEarlierRows(ctx, l.stream, earlier)
}

// deleteFilteredRows ends a replay into a stream with a key, by deleting the rows that its steps leave out.
func (l *fileLoad) deleteFilteredRows(ctx context.Context) error {
	program := l.stream.Program
	if l.file.ReplayedAt.IsZero() || l.stream.Template.Keyless || program == nil || !program.Has(transform.Where) {
		return nil
	}
	by := upload.Uploader{Caller: l.source.caller, Replay: true, DeleteFilteredBefore: l.file.ReplayedAt}
	_, err := l.send(ctx, by)
	return err
}

// findEarlierRows returns the rows that a replay with a transform may fail to overwrite, which are none for any other
// load. It notes their number in the file's record, since the replay resets the cursor that has it.
func (l *fileLoad) findEarlierRows(ctx context.Context) (upload.EarlierRows, error) {
	f := &l.file
	if !f.Replay || !l.addsRows() || f.Origin.IsZero() || l.stream.Program == nil {
		return upload.EarlierRows{}, nil
	}
	now, err := l.source.barrier(ctx)
	if err != nil {
		return upload.EarlierRows{}, err
	}
	ids, err := l.source.uploads.CountIDs(ctx, l.stream, l.uploader(f))
	f.EarlierIDs = max(f.EarlierIDs, ids)
	return upload.EarlierRows{Origin: f.Origin, IDs: f.EarlierIDs, Before: now}, err
}

// shortfall returns what an operator must know about an upload that succeeded, or nil.
func shortfall(result wire.Upload, streamName string) error {
	switch {
	case result.Accepted+result.Filtered == 0 && len(result.Errors) > 0:
		return fmt.Errorf("none of its records fits the stream: %s; see: freshet rejected %s",
			result.Errors[0].Reason, streamName)
	case result.Replace == nil || result.Replace.Withheld == 0:
		return nil
	case result.Rejected > 0:
		return fmt.Errorf("%d keys that it lacks were not deleted, because %s; fix the file, see: freshet rejected %s",
			result.Replace.Withheld, result.Replace.Why, streamName)
	}
	return fmt.Errorf("%d keys that it lacks were not deleted, because that is most of the stream's keys; if it is "+
		"meant, run on a copy of the file: freshet load %s FILE --replace --force", result.Replace.Withheld, streamName)
}

func (l *fileLoad) uploader(f *file) upload.Uploader {
	return upload.Uploader{
		Caller:  l.source.caller,
		Cursor:  cmp.Or(f.Cursor, l.object.Name),
		Lasting: true,
		// The counted records are final if they belong to an earlier content, or if their rows would double.
		KeepsEarlier: f.Grown && !f.Replay || l.addsRows() && f.Origin.IsZero(),
		At:           f.Due,
		Origin:       f.Origin,
		Existing:     l.existing,
		Replay:       f.Replay && !f.Refused,
		Counted:      func(accepted, rejected int) { l.source.count(l.stream, accepted, rejected, 0) },
		Filtered:     func(records int) { l.source.count(l.stream, 0, 0, records) },
	}
}

// uploadResolved uploads the file as freshet load does: it reads the whole file for its decimal marks and date orders
// only once a cell has two readings. It does that first, however, if a misread record could not be loaded again.
func (l *fileLoad) uploadResolved(ctx context.Context) (wire.Upload, error) {
	if !l.uploader(&l.file).KeepsEarlier {
		result, err := l.upload(ctx)
		if l.isNew && result.Resumed > 0 {
			l.file.Origin = change.Version{} // the first release began this file, and chose its ids at random times
		}
		if !isFaultOfContent(err) {
			return result, err
		}
	}
	if err := l.resolveColumns(ctx); err != nil {
		return wire.Upload{}, err
	}
	return l.upload(ctx)
}

// resolveColumns reads the whole file to find the decimal mark or date order of each column, and sets them in l.input.
func (l *fileLoad) resolveColumns(ctx context.Context) error {
	if err := l.refreshStream(); err != nil || l.stream.AwaitsSchema() {
		return err
	}
	earlier, err := l.source.streams.Earlier(ctx, l.stream)
	if err != nil {
		return err
	}
	kind, stated, _ := format.Parse(l.input.ContentType)
	reading := stated.Over(l.stream.Reading)
	return l.content.read(ctx, func(p *pass) error {
		l.input.Options.Columns, err = infer.Columns(p, kind, reading, earlier.Columns, l.stream.Plan)
		if wire.CodeOf(err) == wire.Ambiguous {
			return holdError{err}
		}
		return nil // the upload meets any other fault too
	})
}

// upload loads the file from its cursor, or from its start if the cursor counts other records.
func (l *fileLoad) upload(ctx context.Context) (wire.Upload, error) {
	by := l.uploader(&l.file)
	result, err := l.send(ctx, by)
	if !errors.Is(err, upload.ErrOtherInput) {
		return result, err
	}
	if l.addsRows() && by.KeepsEarlier && result.Accepted > 0 {
		l.file.Origin = change.Version{}
		return result, holdError{fmt.Errorf("it was rewritten, and the stream has no key to tell its old records "+
			"from its new ones. If records were only added or moved, run: freshet source replay %s --match FILE. "+
			"If some were edited or removed, put or delete their rows by key first, or the replay is held too",
			l.source.name)}
	}
	if err := l.source.uploads.Restart(ctx, l.stream, by); err != nil {
		return result, err
	}
	return l.send(ctx, by)
}

// send passes the content to the stream once.
func (l *fileLoad) send(ctx context.Context, by upload.Uploader) (result wire.Upload, err error) {
	if err := l.refreshStream(); err != nil {
		return result, err
	}
	l.input.Evidence = func(inference *infer.Inference) error { return l.observe(ctx, inference) }
	err = l.content.read(ctx, func(p *pass) error {
		l.input.Body = p
		result, err = l.source.uploads.Upload(ctx, by, l.stream, l.input)
		if isFaultOfContent(err) {
			return holdError{wire.Errorf(wire.CodeOf(err), "%s", sourceAdvice.Replace(err.Error()))}
		}
		return err
	})
	return result, err
}

// observe shows the whole file to an inference. It opens the file anew, since the upload is in the middle of it.
func (l *fileLoad) observe(ctx context.Context, inference *infer.Inference) error {
	kind, _, _ := format.Parse(l.input.ContentType) // the upload has parsed it
	again := content{object: l.object, encoding: l.content.encoding}
	var fault error
	err := again.read(ctx, func(p *pass) error {
		fault = inference.Read(l.object.Name, p, kind)
		return nil
	})
	if err != nil {
		// The code tells the upload that the file is not at fault.
		return wire.AsProblem(err, wire.Unavailable)
	}
	return fault
}

// refreshStream takes up any extension that an earlier pass over the file has made to the stream's schema.
func (l *fileLoad) refreshStream() error {
	now, err := l.source.streams.Get(l.stream.Name)
	if err == nil && now.Epoch() == l.stream.Epoch() {
		l.stream = now
	}
	return err
}

func isFaultOfContent(err error) bool {
	code := wire.CodeOf(err)
	return code == wire.Ambiguous || code == wire.Unreadable || code == wire.UnsupportedFormat
}

// sourceAdvice replaces advice that names an option which only an upload has.
var sourceAdvice = strings.NewReplacer(
	"to read on, set keep_going (--keep-going)", "fix the file or the stream, and it is tried again")
