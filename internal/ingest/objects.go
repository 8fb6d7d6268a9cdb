package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/wire"
)

const (
	snapshotMode = "snapshot"

	// objects are named by their source and their own name. The source's name alone
	// has the last one that was loaded as a snapshot.
	objects    = catalog.Table[loaded](catalog.Objects)
	reports    = catalog.Table[string](catalog.Reports)
	maxReports = 100
)

type loaded struct {
	Generation string `json:"generation"`
	// Under is set for one that could not be read. It is a print of the settings, with
	// any others of which it is tried again.
	Under string `json:"under,omitzero"`
	// After is the snapshot that was the last one then. A later one leaves it outdated.
	After string `json:"after,omitzero"`
}

// settings returns the stream that objects go to, and a print of all that decides how they are read.
func (s *Source) settings() (*stream.Stream, func() string, error) {
	fed, err := s.Streams.Get(Streams(s.definition)[0])
	if err != nil {
		return nil, nil, wire.Errorf(wire.Conflict, "%v", err)
	}
	return fed, func() string { return fed.Print() + s.definition.Format }, nil
}

func (s *Source) lastSnapshot() (string, error) {
	last, err := objects.Get(s.Partitions.Mirror(s.partition), s.name, s.Partitions.Clock.Now())
	if last == nil {
		return "", err
	}
	return last.Generation, nil
}

// Wants implements source.Intake.
func (s *Source) Wants(name, generation string) (bool, error) {
	before, err := objects.Get(s.Partitions.Mirror(s.partition), s.name+"/"+name, s.Partitions.Clock.Now())
	switch {
	case before == nil || before.Generation != generation:
		return true, err
	case before.Under == "":
		return false, nil
	}
	_, under, err := s.settings()
	last, lastErr := s.lastSnapshot()
	return err == nil && before.Under != under() && before.After == last, cmp.Or(err, lastErr)
}

// Object implements source.Intake.
//
// An object's cursor is named without its generation. A keyless stream keeps it for
// good, so an object that has only grown adds just its new records, and one that was
// rewritten is told by the cursor's checksum.
func (s *Source) Object(ctx context.Context, object source.Object) error {
	wanted, err := s.Wants(object.Name, object.Generation)
	if err != nil || !wanted {
		return err
	}
	fed, under, err := s.settings()
	if err != nil {
		return err
	}
	by := stream.Uploader{Caller: s.caller, Cursor: object.Name, Lasting: true, Counted: func(accepted, rejected int) { s.count(fed, accepted, rejected) }}
	result, fault, err := s.load(ctx, by, fed, object)
	if errors.Is(fault, errDoubles) && (!fed.Template.Keyless || result.Accepted == 0) {
		if err = s.Streams.Forget(ctx, fed, by, s.partition); err == nil {
			result, fault, err = s.load(ctx, by, fed, object)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", object.Name, err)
	}
	name, record := s.name+"/"+object.Name, loaded{Generation: object.Generation}
	records := []commitlog.Record{reports.Delete(name)}
	switch {
	case fault != nil:
		if record.After, err = s.lastSnapshot(); err != nil {
			return err
		}
		record.Under = under()
	case result.Replace != nil:
		records = append(records, objects.Put(s.name, loaded{Generation: object.Name + " " + object.Generation}))
		if result.Replace.Withheld > 0 {
			fault = fmt.Errorf("%d keys that it lacks were not deleted, as by freshet load --replace: %s", result.Replace.Withheld, result.Replace.Why)
		}
	case !fed.Template.Keyless:
		return s.Streams.Forget(ctx, fed, by, s.partition, append(records, objects.Put(name, record))...)
	}
	if fault != nil {
		s.health.Logger.Warn("an object was not loaded in full", "object", object.Name, "reason", fault)
		records[0] = catalog.Report(s.name, object.Name, strings.TrimPrefix(fault.Error(), object.Name+" "), s.Partitions.Clock.Now())
	}
	return s.Partitions.Write(ctx, s.partition, nil, append(records, objects.Put(name, record))...)
}

var errDoubles = errors.New("it was rewritten, and was not loaded again: the stream has no key, so its rows would double; " +
	"give new records a new file, or use mode: snapshot")

// load returns as a fault what is wrong with the object, and as an error what may pass.
func (s *Source) load(ctx context.Context, by stream.Uploader, fed *stream.Stream, object source.Object) (result wire.Upload, fault, err error) {
	name := format.ParseName(path.Base(object.Name))
	input := stream.Input{ContentType: s.contentType(name, object), Encoding: cmp.Or(object.Encoding, name.Encoding), Options: wire.UploadOptions{File: object.Name}}
	if name.Spreadsheet {
		return result, errors.New("it is a spreadsheet; save the sheet as CSV"), nil
	} else if input.ContentType == "" {
		return result, errors.New("its name does not tell its format; rename it, or set the source's format to " + format.Names), nil
	}
	if s.definition.Mode == snapshotMode {
		input.Options.Mode = wire.ModeReplace
	}
	body, err := object.Open(ctx)
	if err != nil {
		return result, nil, err
	}
	defer body.Close()
	fetched := &fetch{Reader: body}
	input.Body = fetched
	result, err = s.Streams.Upload(ctx, by, fed, input)
	switch code := wire.CodeOf(err); {
	case fetched.err != nil || err == nil:
		return result, nil, fetched.err
	case errors.Is(err, stream.ErrOtherInput):
		return result, errDoubles, nil
	case code == wire.Unreadable || code == wire.UnsupportedFormat:
		return result, err, nil
	}
	return result, nil, err
}

func (s *Source) contentType(name format.Name, object source.Object) string {
	// Only the source can say whether Protobuf is delimited.
	if name.Format == "" || name.Format == "protobuf" && format.Named(s.definition.Format) == wire.DelimitedProtobuf {
		name.Format = s.definition.Format
	}
	// The bucket's word adds a charset, or that Protobuf is delimited.
	stated, _, err := format.Parse(object.ContentType)
	if named := format.Named(name.Format); err != nil || named != "" && named != stated && (named != wire.Protobuf || stated != wire.DelimitedProtobuf) {
		return named
	}
	return object.ContentType
}

// fetch tells a failure of the way to an object from a fault in it.
type fetch struct {
	io.Reader
	err error
}

func (f *fetch) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if err != io.EOF {
		f.err = cmp.Or(f.err, err)
	}
	return n, err
}

func (s *Source) reports() (texts []string) {
	err := reports.Scan(s.Partitions.Mirror(s.partition), reports.Span(s.name+"/"), func(_ string, text *string) bool {
		texts = append(texts, *text)
		return len(texts) < maxReports
	})
	if err != nil {
		return []string{err.Error()}
	}
	return texts
}
