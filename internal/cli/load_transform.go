package cli

// This file lets freshet load compile a transform and try it out by itself, before the hub has the stream.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// compile compiles a definition as the hub will, except that hmac() gets a random key. A mistake in a step of the
// flags' file is reported with that file's name.
func (s *session) compile(name string, definition wire.Stream, flags *transformFlags) (*stream.Stream, error) {
	environment := stream.Environment{
		Secret: func(string) ([]byte, error) { return []byte(rand.Text()), nil },
		Lookup: s.describing,
	}
	compiled, err := environment.Compile(s.ctx, name, definition)
	if err == nil {
		return compiled, nil
	}
	if rest, located := strings.CutPrefix(err.Error(), "stream "+name+": line "); located && flags.Transform != "" {
		return nil, fmt.Errorf("%s line %s", flags.Transform, rest)
	}
	return nil, err
}

// describing returns the hub's stream that describes some keys, or nil.
func (s *session) describing(keys keyexpr.Expr) (*stream.Stream, error) {
	infos, err := s.hub.Streams(s.ctx)
	if err != nil {
		return nil, err
	}
	var streams []*stream.Stream
	for _, info := range infos {
		if !info.Keys.Intersects(keys) {
			continue
		}
		compiled, err := stream.FromInfo(s.ctx, info)
		if err != nil {
			return nil, err
		}
		streams = append(streams, compiled)
	}
	return stream.Describing(slices.Values(streams), keys), nil
}

// checkTransform refuses a load whose flags would replace a transform, for all later loads too.
func (l *load) checkTransform(old *stream.Stream, definition *wire.Stream) error {
	steps := definition.Transform
	if old == nil || l.flags.DryRun || !l.flags.replacesInPassing(old.Transform, steps) {
		return nil
	}
	// A script may still pass the same steps with the name that a field had before rename-field.
	given := old.Stream
	given.Transform = steps
	compiled, err := stream.Compile(l.session.ctx, l.name, given)
	if err == nil && compiled.Program != nil && sameJSON(compiled.Program.WithPresentNames(steps), old.Transform) {
		definition.Transform = old.Transform
		return nil
	}
	return fmt.Errorf("stream %s has a transform, and these flags would replace all its steps; leave them out to use "+
		"it, or change it first with: freshet stream put %s --transform FILE", l.name, shellWord(l.name))
}

// noteEmptyLookups tells the user of each lookup that no key can answer, since a misspelt key gives only nulls.
func (s *session) noteEmptyLookups(defined *stream.Stream) {
	for _, keys := range defined.LookupKeys() {
		result, err := s.hub.Query(s.ctx, query.Query{Keys: keys, Limit: 1})
		if err == nil && len(result.Results) == 0 {
			s.note("Note: no key matches %s, so lookup() gives null until one does.", keys)
		}
	}
}

// showTransformed prints the first records of a file beside their outputs. The dry run that follows reports any error.
func (l *load) showTransformed(f *file, options wire.UploadOptions) {
	options.StopIfAmbiguous = false
	options.CountKeys = false
	preview, _ := upload.PreviewInput(l.session.ctx, l.stream, l.dryRunInput(f, f.data, options), l.earlier)
	show := func(format string, args ...any) {
		l.session.note("%s", printable(fmt.Sprintf(format, args...)))
	}
	for _, record := range preview.Records {
		show("line %d: %.1000s", record.Line, []byte(record.Input))
		for _, out := range record.Outputs {
			to := either(out.To == "", "", " to "+out.To)
			show("  => %s %.1000s%s", out.Key, either(out.Delete, "is deleted", string(out.Value)), to)
		}
		if record.Omitted > 0 {
			show("  => and %s more", grouped(record.Omitted))
		}
		if record.Filtered != "" {
			show("  %s by %s", either(len(record.Outputs) > 0, "partly filtered", "filtered"), record.Filtered)
		}
		if record.Rejected != "" {
			show("  rejected: %s", record.Rejected)
		}
	}
	withoutSecrets, err := stream.Compile(l.session.ctx, l.name, l.stream.Stream)
	if err == nil && withoutSecrets.CheckSecrets() != nil {
		l.session.note("Note: only the hub has its secrets, so hmac() has a random key in this dry run.")
	}
}

// checkOnHub has the hub check what only it knows of a dry run's transform: the names of its secrets, the caller's
// right to use them, and a list of sinks, which may be empty.
func (l *load) checkOnHub(to string) error {
	sample := wire.Sample{Name: l.name, Stream: l.stream.Stream, ContentType: wire.JSONLines, To: to}
	_, err := l.session.hub.Preview(l.session.ctx, sample)
	switch {
	case errors.Is(err, client.ErrNoHub):
		if to == "" {
			l.session.note("Note: there is no hub, so the names of secrets and sinks are not checked.")
		}
		return nil
	case wire.CodeOf(err) == wire.Unreadable:
		return nil // The sample has no records.
	case wire.CodeOf(err) == wire.Forbidden && l.unchanged:
		return nil // The caller may run steps that it could not define.
	}
	return err
}

// dryRunInput returns a file as the input of a dry run that is done locally.
func (l *load) dryRunInput(f *file, data io.ReaderAt, options wire.UploadOptions) upload.Input {
	checked := map[string]error{}
	return upload.Input{
		Body:        io.NewSectionReader(data, 0, f.size),
		ContentType: f.contentType,
		Encoding:    f.encoding,
		Options:     options,
		Reader:      hubReader{l.session.hub},
		Destinations: func(list string, _ keyexpr.Expr) (string, error) {
			if _, known := checked[list]; !known {
				checked[list] = l.checkOnHub(list)
			}
			return list, checked[list]
		},
	}
}

// hubReader serves the lookups of a dry run. Its errors are final, since the user is waiting.
type hubReader struct{ hub *client.Client }

func (r hubReader) Get(ctx context.Context, key string, _ change.Position) (change.Change, error) {
	value, err := r.hub.Get(ctx, key)
	if wire.CodeOf(err) == wire.NotFound {
		return change.Change{}, nil
	}
	if err != nil {
		return change.Change{}, wire.Errorf(wire.Invalid, "%v", err)
	}
	return putOf(key, value.Bytes), nil
}

func (r hubReader) Each(ctx context.Context, q query.Query, visit func([]change.Change) error) error {
	for row, err := range r.hub.Rows(ctx, query.Query{Keys: q.Keys}) {
		if err != nil {
			return wire.Errorf(wire.Invalid, "%v", err)
		}
		if err := visit([]change.Change{putOf(row.Key, row.Bytes())}); err != nil {
			return err
		}
	}
	return nil
}

func putOf(key string, value []byte) change.Change {
	return change.Change{Op: change.Put, Key: key, Value: value, JSON: rawjson.Valid(value)}
}
