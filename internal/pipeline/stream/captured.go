package stream

// A captured stream holds the rows of a database's table, and its schema is derived from the table's definition. The
// rows arrive as commits and are never typed or rewritten by the stream, so the stream takes any change of the table at
// once, and takes no uploads.

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/table"
	"github.com/freshet-hub/freshet/wire"
)

// maxDescribed bounds the streams of a hub to which writers may add by describing tables.
const maxDescribed = 10_000

// Capture makes or updates the stream of a table that a source reads from a database's log. Call it before logging
// the first row of a definition. The table must lack the redacted columns. Any node may call it, and it writes nothing
// if the stream is up to date, or if a user's own stream has some of the table's keys.
func (r *Registry) Capture(ctx context.Context, source, prefix string, t *table.Table, redacted []string) error {
	start := tableKey(prefix, t.Name)
	keys, err := keyexpr.Parse(start + "/**")
	if err != nil {
		return wire.Errorf(wire.Invalid, "table %s: %v", t.Name, err)
	}
	description := table.Description{
		Stream:   prefix + "." + t.Name,
		Key:      start,
		Table:    t.Name,
		Columns:  t.Columns,
		Redacted: slices.Sorted(slices.Values(redacted)),
	}
	for _, i := range t.Key {
		description.Key += "/{" + t.Columns[i].Name + "}"
		description.PrimaryKey = append(description.PrimaryKey, t.Columns[i].Name)
	}
	wanted := wire.CapturedTable{Description: description, Source: source, Keys: keys}
	return r.capture(ctx, wanted, func(*Stream) (wire.CapturedTable, error) { return wanted, nil })
}

func tableKey(prefix, name string) string {
	return string(keyexpr.AppendEscaped([]byte(prefix+"/"), []byte(name)))
}

// capture brings a table's stream up to date. If the stream exists, update returns the table that it should have.
func (r *Registry) capture(
	ctx context.Context, t wire.CapturedTable, update func(old *Stream) (wire.CapturedTable, error),
) error {
	for {
		// Nodes may race to store a definition. Those that lose look again.
		if err := r.tryCapture(ctx, t, update); !errors.Is(err, sequencer.ErrChanged) || ctx.Err() != nil {
			return err
		}
	}
}

func (r *Registry) tryCapture(
	ctx context.Context, t wire.CapturedTable, update func(old *Stream) (wire.CapturedTable, error),
) (err error) {
	streams := r.current.Load().byName
	name, old := placeOf(streams, t.Stream)
	if old != nil && old.Table != nil {
		described := t.Columns
		if t, err = update(old); err != nil {
			return err
		}
		if sameTable(old.Table, &t) {
			return nil
		}
		t.Renames = possibleRenames(old.Table, &t, described)
	}
	for _, other := range streams {
		if other.Table == nil && (other == old || old == nil && other.Keys.Intersects(t.Keys)) {
			return nil
		}
	}
	if old == nil && t.Source == "" && len(streams) >= maxDescribed {
		return wire.Errorf(wire.LimitExceeded, "the hub has %d streams, and makes no more for tables", len(streams))
	}
	return r.storeCaptured(ctx, name, t, old)
}

// storeCaptured stores the stream of a table in the place of old, which may be nil.
func (r *Registry) storeCaptured(ctx context.Context, name string, t wire.CapturedTable, old *Stream) error {
	// Schemas are compiled one at a time, since that of a wide table takes much memory. No stream has this lock's name.
	unlock, err := r.locks.Lock(ctx, "")
	if err != nil {
		return err
	}
	defer unlock()
	if r.find(name) != old {
		return sequencer.ErrChanged
	}
	var fields []wire.CapturedField
	if old != nil {
		fields = old.Table.Fields
	}
	if t.Fields, err = schema.ExtendFields(fields, t.Columns); err != nil {
		return wire.Errorf(wire.Invalid, "stream %s: %v", name, err)
	}
	s, err := Compile(context.WithoutCancel(ctx), name, wire.Stream{Schema: schema.CapturedProto(&t), Table: &t})
	if err != nil {
		return err
	}
	if old == nil {
		return r.create(ctx, s)
	}
	s.record = old.record
	s.epoch = old.epoch
	s.incarnation = old.incarnation
	return r.publish(ctx, s)
}

func sameTable(a, b *wire.CapturedTable) bool {
	return a.Source == b.Source && a.Key == b.Key && a.Schema == b.Schema && a.Table == b.Table &&
		slices.Equal(a.Columns, b.Columns) && slices.Equal(a.PrimaryKey, b.PrimaryKey) &&
		slices.Equal(a.Redacted, b.Redacted) && reflect.DeepEqual(a.SoftDelete, b.SoftDelete)
}

// placeOf returns the name for the stream of a table, which is given as PREFIX.TABLE, and the stream that has that
// name. The name ends in a checksum if the given one is not valid, or belongs to another stream.
func placeOf(streams map[string]*Stream, given string) (name string, existing *Stream) {
	isOwn := func(s *Stream) bool { return s != nil && s.Table != nil && s.Table.Stream == given }
	name = dotted(given)
	fallback := withChecksum(given)
	if !ValidName(name) || isOwn(streams[fallback]) || streams[name] != nil && !isOwn(streams[name]) {
		name = fallback
	}
	return name, streams[name]
}

// MayBeNamed reports whether the stream of a table, which is given as PREFIX.TABLE, may get a name.
func MayBeNamed(given, name string) bool { return name == dotted(given) || name == withChecksum(given) }

func dotted(name string) string { return strings.ReplaceAll(name, "/", ".") }

// withChecksum returns a valid name for a stream that is made from any text.
func withChecksum(text string) string {
	valid := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsNumber(r) || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, dotted(text))
	return strings.TrimLeft(fmt.Sprintf("%.55s_%08x", valid, crc32.ChecksumIEEE([]byte(text))), "._-")
}

func compileCaptured(ctx context.Context, name string, definition wire.Stream) (*Stream, error) {
	t := definition.Table
	plan, err := schema.CompileCaptured(ctx, definition.Schema, t)
	if err != nil {
		return nil, err
	}
	s := &Stream{
		StreamInfo: wire.StreamInfo{Name: name, Stream: definition, Keys: t.Keys},
		Plan:       plan,
		Output:     transform.Schema{Source: definition.Schema, Plan: plan},
		Template:   &schema.Template{Text: t.Key, Keys: t.Keys},
	}
	s.Message = plan.Name
	s.Key = t.Key
	return s, nil
}

// SinkKeys returns the keys that a sink of the stream follows. For a table whose keys start with its own prefix, that
// is all keys under the prefix, so that the sink goes on when the primary key gets another number of columns. The same
// holds for a view.
func (s *Stream) SinkKeys() keyexpr.Expr {
	if s.View {
		return keyexpr.MustParse(ViewPrefix(s.Keys) + "/**")
	}
	if s.Table == nil {
		return s.Keys
	}
	prefix := s.Keys.Prefix()
	if dotted(prefix) == dotted(s.Table.Stream) {
		return keyexpr.MustParse(prefix + "/**")
	}
	return s.Keys
}

// ExpectedKeys returns the keys of the stream with some name, if that can be the stream of a table under a prefix.
func ExpectedKeys(name, prefix string) (_ keyexpr.Expr, ok bool) {
	tableName, ok := strings.CutPrefix(name, dotted(prefix)+".")
	keys, err := keyexpr.Parse(tableKey(prefix, tableName) + "/**")
	return keys, ok && err == nil
}

// CheckUploadable refuses input for a captured stream and for a view.
func (s *Stream) CheckUploadable() error {
	if s.Table == nil {
		return s.CheckNotView()
	}
	return s.errCaptured("it takes no other input; write to the table instead")
}

// errCaptured returns the error for an attempt to do something to a captured stream that only its table may do.
func (s *Stream) errCaptured(refusal string) error {
	by := "an application captures"
	if s.Table.Source != "" {
		by = fmt.Sprintf("source %q captures", s.Table.Source)
	}
	return wire.Errorf(wire.Conflict,
		"stream %s follows the table %q, which %s, so %s", s.Name, s.Table.Table, by, refusal)
}

// Changed returns a channel that is closed at the next change of any definition.
func (r *Registry) Changed() <-chan struct{} { return r.current.Load().replaced }
