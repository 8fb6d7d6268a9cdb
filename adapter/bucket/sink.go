package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/internal/pipeline/sinkschema"
	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/parquetfile"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

const (
	parquetFormat = "parquet"
	linesFormat   = "jsonl"

	defaultRollSize = 128 << 20
	defaultRollAge  = time.Minute
	// maxUpload leaves room for a last row under the 5 GiB that S3 takes in one request.
	maxUpload = 4 << 30
)

var contentTypes = map[string]string{
	parquetFormat: "application/vnd.apache.parquet",
	linesFormat:   "application/x-ndjson",
}

// target is the folder or the bucket of a sink.
type target struct {
	at *location
	// name is the sink's name.
	name string
	// draftID distinguishes the sink's unpublished files from those of other sinks and hubs.
	draftID string
	// format is empty if the sink leaves it to the default.
	format   string
	rollSize int64
	rollAge  time.Duration
	// lastStream is the stream of the last call of Traits, whose columns Committed needs.
	lastStream atomic.Pointer[sink.Stream]
	// uploading says that a writer is publishing a file to a bucket.
	uploading atomic.Bool
}

var (
	_ sink.IntentResolver = (*target)(nil)
	_ sink.Owned          = (*target)(nil)
)

// SinkOptions are the options of a sink that writes files.
type SinkOptions struct {
	// Format is "parquet" or "jsonl". The default is Parquet if the sink has a stream.
	Format string `json:"format"`
	// Prefix starts the names of the files, after any prefix of the URL. The default is a folder named for the sink.
	Prefix string `json:"prefix"`
	// RollSize and RollAge are the size and the age at which a file is finished.
	RollSize wire.Size     `json:"roll_size"`
	RollAge  wire.Duration `json:"roll_age"`
	// Expiry is as in wire.Sink.
	Expiry string `json:"expiry"`
}

// ConnectSink is a sink.Connect.
func ConnectSink(spec sink.Spec) (sink.Target, error) {
	at, err := locate(spec.Address)
	if err != nil {
		return nil, err
	}
	var options SinkOptions
	if err := spec.DecodeOptions(&options); err != nil {
		return nil, err
	}
	if options.RollSize < 0 || options.RollAge < 0 {
		return nil, errors.New("roll_size and roll_age cannot be negative")
	}
	if err := schema.OneOf("format", options.Format, parquetFormat, linesFormat); err != nil {
		return nil, err
	}
	prefix := cmp.Or(options.Prefix, spec.Name+"/")
	if err := checkPrefix(prefix); err != nil {
		return nil, err
	}
	at.prefix += prefix
	if err := checkPrefix(at.prefix); err != nil {
		return nil, err
	}
	t := &target{
		at:       at,
		name:     spec.Name,
		draftID:  fmt.Sprintf("%016x", xxhash.Sum64String(spec.Hub+"/"+spec.Name)),
		format:   options.Format,
		rollSize: cmp.Or(int64(options.RollSize), defaultRollSize),
		rollAge:  cmp.Or(time.Duration(options.RollAge), defaultRollAge),
	}
	if t.isBucket() {
		t.rollSize = min(t.rollSize, maxUpload)
	}
	return t, nil
}

func (t *target) isBucket() bool { return t.at.dir == "" }

// layout returns the format of the files, and their columns if there is a stream.
func (t *target) layout(stream *sink.Stream) (format string, table *column.Table, err error) {
	if stream == nil {
		if t.format == parquetFormat {
			err = errors.New("a Parquet file takes its columns from a stream, and no one stream has these keys; " +
				"set stream, or format: jsonl")
		}
		return linesFormat, nil, err
	}
	format = cmp.Or(t.format, parquetFormat)
	layout := column.Layout{History: true, Captured: column.CapturedLayout{OwnNames: true, Retypes: true}}
	if format == parquetFormat {
		layout.Precision = parquetfile.Precision
		layout.Captured = parquetfile.Captured
	}
	table, err = column.Map(sinkschema.Plan(stream), layout)
	return format, table, err
}

// Traits implements sink.Target.
func (t *target) Traits(stream *sink.Stream) (sink.Traits, error) {
	_, _, err := t.layout(stream)
	t.lastStream.Store(stream)
	return sink.Traits{Endpoints: t.at.endpoints(), Rows: true, History: true}, err
}

// Check implements sink.Target.
func (t *target) Check(ctx context.Context) error {
	err := t.at.with(ctx, func(files store) error { return files.check(ctx, t.at.prefix) })
	if err != nil || t.isBucket() {
		return err
	}
	// The folder may not exist yet. Then the nearest one above it that does must be writable.
	sub, _ := splitPrefix(t.at.prefix)
	dir := folder(t.at.dir).path(sub)
	for errors.Is(mayWrite(dir), os.ErrNotExist) {
		dir = filepath.Dir(dir)
	}
	if err := mayWrite(dir); err != nil {
		return fmt.Errorf("no file can be created in %s: %w", dir, err)
	}
	return nil
}

// Open implements sink.Target.
func (t *target) Open(ctx context.Context, session sink.Session) (sink.Writer, error) {
	format, columns, err := t.layout(session.Stream)
	if err != nil {
		return nil, err
	}
	w := &writer{target: t, checkpoints: session.Checkpoints, logger: session.Log(), format: format, columns: columns}
	if format == linesFormat && session.Stream != nil {
		w.fastPath = newJSONFastPath(sinkschema.Plan(session.Stream), columns)
	}
	if session.Intent != "" {
		last, err := parseIntent(session.Intent)
		if err != nil {
			return nil, err
		}
		w.lastFileTime = last.Time
	}
	w.files, err = t.at.connect(ctx)
	if err != nil {
		return nil, t.at.explain(err)
	}
	if err := t.prepare(ctx, w.files); err != nil {
		return nil, errors.Join(t.at.explain(err), w.Close())
	}
	return w, nil
}

// prepare shows that the sink can write, and removes the unpublished files that a crash has left.
func (t *target) prepare(ctx context.Context, files store) error {
	trial, err := files.draft(t.at.prefix, t.draftID)
	if err != nil {
		return err
	}
	trial.discard()
	if err := files.check(ctx, t.at.prefix); err != nil {
		return err
	}
	if dir, ok := files.(folder); ok {
		// The hub has called Committed by now, so it knows that a staged file was not published.
		return dir.remove(t.stagedName())
	}
	return nil
}
