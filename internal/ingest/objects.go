package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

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
	// has the newest one that was loaded into a stream with a key, or as a snapshot.
	objects    = catalog.Table[loaded](catalog.Objects)
	reports    = catalog.Table[string](catalog.Reports)
	maxReports = 100
)

type loaded struct {
	Generation string `json:"generation"`
	// Under is set for one that could not be read. It is a print of the settings, with
	// any others of which it is tried again.
	Under string `json:"under,omitzero"`
	// Name and Written are set for the source's newest.
	Name    string    `json:"name,omitzero"`
	Written time.Time `json:"written,omitzero"`
}

// settings returns the stream that objects go to, and a print of all that decides how they are read.
func (s *Source) settings() (*stream.Stream, func() string, error) {
	fed, err := s.Streams.Get(Streams(s.definition)[0])
	if err != nil {
		return nil, nil, wire.Errorf(wire.Conflict, "%v", err)
	}
	return fed, func() string { return fed.Print() + s.definition.Format }, nil
}

// recall returns the record of an object, or with no name that of the newest. It is empty if there is none.
func (s *Source) recall(name string) (*loaded, error) {
	record, err := objects.Get(s.Partitions.Mirror(s.partition), strings.TrimSuffix(s.name+"/"+name, "/"), s.Partitions.Clock.Now())
	return cmp.Or(record, new(loaded)), err
}

// Wants implements source.Intake.
func (s *Source) Wants(name, generation string) (bool, error) {
	before, err := s.recall(name)
	if before.Generation != generation || before.Under == "" {
		return before.Generation != generation, err
	}
	_, under, err := s.settings()
	return err == nil && before.Under != under(), err
}

// Object implements source.Intake.
func (s *Source) Object(ctx context.Context, object source.Object) error {
	wanted, err := s.Wants(object.Name, object.Generation)
	if err != nil || !wanted {
		return err
	}
	fed, under, err := s.settings()
	before, beforeErr := s.recall(object.Name)
	newest, newestErr := s.recall("")
	if err := cmp.Or(err, beforeErr, newestErr); err != nil {
		return err
	}
	name, record := s.name+"/"+object.Name, loaded{Generation: object.Generation}
	snapshot, older := s.definition.Mode == snapshotMode, object.Written.Before(newest.Written)
	if retried := before.Generation == object.Generation; older && (snapshot || retried) {
		fault := fmt.Errorf("it is older than %s, and was not loaded since it would undo that; to load it all the same, touch it or upload it again", newest.Name)
		return s.Partitions.Write(ctx, s.partition, nil, s.report(object, fault), objects.Put(name, record))
	}
	by := stream.Uploader{Caller: s.caller, Cursor: object.Name, Lasting: true, Counted: func(accepted, rejected int) { s.count(fed, accepted, rejected) }}
	result, fault, err := s.loadNew(ctx, by, fed, object, before.Generation != "")
	if err != nil {
		return fmt.Errorf("%s: %w", object.Name, err)
	} else if fault != nil {
		record.Under = under()
		return s.Partitions.Write(ctx, s.partition, nil, s.report(object, fault), objects.Put(name, record))
	}
	records := []commitlog.Record{reports.Delete(name), objects.Put(name, record)}
	if r := result.Replace; r != nil && r.Withheld > 0 {
		records[0] = s.report(object, fmt.Errorf("%d keys that it lacks were not deleted, as by freshet load --replace: %s", r.Withheld, r.Why))
	}
	// A time in the future would keep out all that follows.
	if !older && (snapshot || !fed.Template.Keyless) {
		written := slices.MinFunc([]time.Time{object.Written, s.Partitions.Clock.Now()}, time.Time.Compare)
		records = append(records, objects.Put(s.name, loaded{Name: object.Name, Written: written}))
	}
	if snapshot || fed.Template.Keyless {
		return s.Partitions.Write(ctx, s.partition, nil, records...)
	}
	return s.Streams.Forget(ctx, fed, by, s.partition, records...)
}

func (s *Source) report(object source.Object, fault error) commitlog.Record {
	s.health.Logger.Warn("an object was not loaded in full", "object", object.Name, "reason", fault)
	return catalog.Report(s.name, object.Name, strings.TrimPrefix(fault.Error(), object.Name+" "), s.Partitions.Clock.Now())
}

// loadNew loads what the stream lacks of an object, which may be known in another generation.
//
// An object's cursor is named without its generation. A keyless stream keeps it for
// good, so an object that has only grown adds just its new records, and one that was
// rewritten is told by the cursor's checksum.
func (s *Source) loadNew(ctx context.Context, by stream.Uploader, fed *stream.Stream, object source.Object, known bool) (result wire.Upload, fault, err error) {
	began := s.Partitions.Clock.Reserve(1)
	result, fault, err = s.load(ctx, by, fed, object)
	if errors.Is(fault, errDoubles) && (!fed.Template.Keyless || result.Accepted == 0) {
		if err = s.Streams.Forget(ctx, fed, by, s.partition); err == nil {
			result, fault, err = s.load(ctx, by, fed, object)
		}
	}
	if known && fault == nil && err == nil && result.Resumed == 0 {
		err = s.Streams.Supersede(ctx, fed, by, began)
	}
	return result, fault, err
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
