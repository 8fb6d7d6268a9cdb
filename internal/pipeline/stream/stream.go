// Package stream keeps the definitions of a hub's streams. A stream is a named way in: a schema, a template for keys,
// and options that say how its inputs are read.
//
// The package compiles definitions, stores them, and changes them without harm to the records that are already
// stored. Package upload reads inputs into a stream, and package rejected keeps the records that did not fit.
//
// A stream may extend its own schema to fit an input (extend.go), and an admin may edit its fields (fields.go).
//
// The hub also makes a stream for each table that it captures from a database; see captured.go and described.go.
// Views appear among the streams too; see views.go.
//
// Definitions are in the catalog of partition 0. All else that belongs to a stream as a whole, such as its rejected
// records, is in its anchor partition, which wire.Placement.Anchor chooses from the stream's keys.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

var namePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN_.-]*$`)

// ValidName reports whether a stream may have this name.
func ValidName(name string) bool {
	return utf8.RuneCountInString(name) <= 64 && namePattern.MatchString(name)
}

// Stream is a compiled definition. One that a Registry has returned never changes: a new definition is a new Stream.
type Stream struct {
	wire.StreamInfo
	// Plan describes the stream's input, and Output the records that it stores. They differ only by a transform.
	Plan   *schema.Plan
	Output transform.Schema
	// Program is nil if the stream has no transform.
	Program  *transform.Program
	Template *schema.Template
	// Rewriting says that stored records are still being converted to this schema.
	Rewriting bool
	// Fault is the error of a declared stream that does not compile. Such a Stream has only its name besides.
	Fault error
	// EarlierKeys has the keys of a view's earlier definitions.
	EarlierKeys []keyexpr.Expr

	// record is the definition as the catalog has it.
	record      commitlog.Record
	epoch       change.Version
	incarnation change.Version
	revision    int
	// declaredSchema is set once the schema of a declared stream differs from that of the configuration file. It is
	// the declaration of the latter.
	declaredSchema string

	// environment is what the transform was compiled in. MissingSecret is set if that lacked a key of hmac().
	environment   Environment
	missingSecret error
	lookupKeys    []keyexpr.Expr
}

// Compile checks a definition, and fills in the defaults.
func Compile(ctx context.Context, name string, definition wire.Stream) (*Stream, error) {
	return Environment{}.Compile(ctx, name, definition)
}

// Compile is the function Compile, for a stream whose transform may use an environment.
func (env Environment) Compile(ctx context.Context, name string, definition wire.Stream) (*Stream, error) {
	if !ValidName(name) {
		return nil, wire.Errorf(wire.Invalid,
			`%.80q cannot name a stream; use up to 64 letters, digits, "_", "-" and "."`, name)
	}
	s, err := env.compile(ctx, name, definition)
	if err != nil {
		return nil, wire.Errorf(wire.Invalid, "stream %s: %v", name, err)
	}
	return s, nil
}

func (env Environment) compile(ctx context.Context, name string, definition wire.Stream) (*Stream, error) {
	if definition.Table != nil {
		return compileCaptured(ctx, name, definition)
	}
	if definition.IgnoreUnknown && definition.NewColumns != "" && definition.NewColumns != wire.NewColumnsIgnore {
		return nil, errors.New("ignore_unknown means the same as new_columns: ignore; leave it out")
	}
	if definition.Inferred && definition.Schema == "" {
		return env.compileAwaiting(ctx, name, definition)
	}
	plan, err := schema.Compile(ctx, definition.Schema, definition.Imports, definition.Message)
	if err != nil {
		return nil, err
	}
	s := &Stream{StreamInfo: wire.StreamInfo{Name: name, Stream: definition}, Plan: plan, environment: env}
	s.Message = plan.Name
	s.Former = plan.Remember(definition.Former)
	if err := s.compileTransform(ctx); err != nil {
		return nil, err
	}
	s.rememberFormer(definition.Former)
	s.Template, err = s.Output.Plan.Template(keyOf(name, definition))
	if err != nil && s.Output.Plan != plan {
		return nil, fmt.Errorf("%w (the key names fields of the transform's output)", err)
	}
	if err != nil {
		return nil, err
	}
	s.Key = s.Template.Text
	s.Keys = s.Template.Keys
	return s, errors.Join(s.checkTransformKey(), s.CheckReading(definition.Reading))
}

// keyOf returns the text of a stream's key template.
func keyOf(name string, definition wire.Stream) string {
	return cmp.Or(definition.Key, name+"/"+schema.UniqueID)
}

// CheckReading returns all that is wrong with some options for reading the stream's inputs.
func (s *Stream) CheckReading(reading wire.Reading) error {
	plan := s.Plan
	if s.AwaitsSchema() {
		plan = nil
	}
	_, err := schema.NewConverter(plan, reading)
	return errors.Join(err, format.Check(reading))
}

// Fingerprint is a hash of the definition. Equal definitions have equal fingerprints.
func (s *Stream) Fingerprint() string {
	text, _ := json.Marshal(&s.Stream, json.Deterministic(true), rawjson.Lenient) // every field can be encoded
	return fmt.Sprintf("%x", xxhash.Sum64(text))
}

// Incarnation tells apart the streams that have had this name. It changes when the stream is made, and when a stream
// with no records gets a definition that its earlier records would not have fitted.
func (s *Stream) Incarnation() change.Version { return s.incarnation }

// Commit returns a commit of the stream's records. It goes to the sinks that to lists, or to all if to is empty.
func (s *Stream) Commit(to string, changes []change.Change) router.Commit {
	commit := router.Commit{Source: "stream/" + s.Name, Changes: changes}
	if to != "" {
		commit.Attributes = map[string]string{wire.AttributeTo: to}
	}
	return commit
}

// StoredConverter returns a converter that brings records which were stored under an earlier schema to this one.
func (s *Stream) StoredConverter() (*schema.Converter, error) {
	converter, err := schema.NewConverter(s.Output.Plan, wire.Reading{TimeZone: s.TimeZone})
	if err != nil {
		return nil, err
	}
	converter.Widening = true
	return converter, nil
}

// Describes reports whether keys are among the stream's own, or are all the keys under its prefix.
func (s *Stream) Describes(keys keyexpr.Expr) bool {
	return s.Keys.Includes(keys) || keys.Prefix() != "" && keys.String() == s.Keys.Prefix()+"/**"
}

// Describing returns the stream against whose schema a query of keys is checked, or nil if there is none. All the
// streams that write some of those keys must have the same schema. A user's own stream goes before a captured one.
func Describing(streams iter.Seq[*Stream], keys keyexpr.Expr) *Stream {
	var own, captured []*Stream
	for s := range streams {
		switch {
		case !s.Keys.Intersects(keys) || s.AwaitsSchema() || s.Untyped():
		case s.Table == nil:
			own = append(own, s)
		default:
			captured = append(captured, s)
		}
	}
	if len(own) > 0 {
		return describingAmong(own, keys)
	}
	return describingAmong(captured, keys)
}

// describingAmong is Describing for streams that all write some of the keys.
func describingAmong(streams []*Stream, keys keyexpr.Expr) *Stream {
	var found *Stream
	for _, s := range streams {
		if found != nil && !found.sameOutput(s) {
			return nil
		}
		// The least name wins, so that the answer does not depend on the order of the streams.
		if found == nil || s.Name < found.Name {
			found = s
		}
	}
	if found == nil || !found.Describes(keys) {
		return nil
	}
	return found
}
