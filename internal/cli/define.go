package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

type definitionFlags struct {
	Schema    string        `help:"A .proto file that types the records." placeholder:"FILE.proto"`
	ProtoPath []string      `help:"A folder to search first for imports. May be repeated." placeholder:"DIR" sep:"none"`
	Message   string        `help:"The message in the schema that describes a record." placeholder:"NAME"`
	Key       string        `help:"A field, or a template such as shop/orders/{id}. By default each record gets a generated key." placeholder:"TEMPLATE"`
	TTL       wire.Duration `help:"How long the keys live, such as 7d." placeholder:"DURATION"`
	transformFlags
}

// applyTo returns a stream's definition with the flags applied to it.
func (f *definitionFlags) applyTo(name string, definition wire.Stream) (_ wire.Stream, err error) {
	if f.Schema == "" && len(f.ProtoPath) > 0 {
		return definition, errors.New("--proto-path goes with --schema")
	}
	if f.Schema != "" {
		stored := definition
		if definition.Inferred {
			definition.Message = ""
			definition.Inferred = false
		}
		if definition.Schema, definition.Imports, err = schema.ReadFiles(f.Schema, f.ProtoPath...); err != nil {
			return definition, err
		}
		if definition.Schema != stored.Schema || !maps.Equal(definition.Imports, stored.Imports) {
			if err := schema.CheckLimits(definition.Schema, definition.Imports); err != nil {
				return definition, fmt.Errorf("%s: %w", f.Schema, err)
			}
		}
		_, err = schema.Compile(context.Background(), definition.Schema, definition.Imports, definition.Message)
		if err != nil {
			definition.Message = "" // The new schema may have another name for the message.
		}
	}
	steps, err := f.steps()
	if err != nil {
		return definition, err
	}
	if steps != nil {
		definition.Transform = steps
	}
	key := f.Key
	if key != "" && !strings.ContainsAny(key, "{}") {
		key = name + "/{" + strings.ReplaceAll(key, ",", "}/{") + "}"
	}
	definition.Message = cmp.Or(f.Message, definition.Message)
	definition.Key = cmp.Or(key, definition.Key)
	definition.TTL = cmp.Or(f.TTL, definition.TTL)
	return definition, nil
}

// fetchStream fetches and compiles a stream. It returns nil if the hub has no stream of that name.
func (s *session) fetchStream(name string) (*stream.Stream, error) {
	if !stream.ValidName(name) {
		return stream.Compile(s.ctx, name, wire.Stream{}) // This fails with the rule for names.
	}
	info, err := s.hub.Stream(s.ctx, name)
	if wire.CodeOf(err) == wire.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return stream.FromInfo(s.ctx, info)
}

// awaitHub fetches the stream of the load. It retries for two seconds if there is no hub, because one that was started
// a moment ago, as by "freshet serve &", may not be listening yet. A dry run works without a hub.
func (l *load) awaitHub() (old *stream.Stream, err error) {
	noHub := func(err error) bool { return errors.Is(err, client.ErrNoHub) }
	retry := backoff.Backoff{Initial: 100 * time.Millisecond, Max: 100 * time.Millisecond}
	err = retry.Retry(l.session.ctx, 2*time.Second, noHub, func() (err error) {
		old, err = l.session.fetchStream(l.name)
		if l.flags.DryRun && noHub(err) {
			return nil
		}
		return err
	})
	return old, err
}

// define computes the definition of the stream that the files are loaded into, and stores it on the hub. If widening a
// field to a double would round stored numbers, it tries again without doing that.
func (l *load) define() error {
	for {
		err := l.defineWith(false)
		if errors.Is(err, schema.ErrMayRound) {
			err = l.defineWith(true)
		}
		if !errors.Is(err, errRedefined) {
			return err
		}
	}
}

// errRedefined says that another load has changed the stream since this one read its definition.
var errRedefined = errors.New("the stream has been changed meanwhile")

// redefined reports whether the hub has another definition of the stream than old, which may be nil.
func (l *load) redefined(old *stream.Stream) bool {
	now, err := l.session.fetchStream(l.name)
	return err == nil && now != nil && (old == nil || now.Fingerprint() != old.Fingerprint())
}

func (l *load) defineWith(noNewDoubles bool) error {
	old, err := l.awaitHub()
	if err != nil {
		return err
	}
	var definition wire.Stream
	if old != nil {
		if err := old.CheckUploadable(); err != nil {
			return err
		}
		definition = old.Stream
		if l.earlier, err = l.session.hub.Earlier(l.session.ctx, l.name); err != nil {
			return err
		}
	}
	l.inferredColumns = nil
	if definition, err = l.flags.applyTo(l.name, definition); err != nil {
		return err
	}
	var inference *infer.Inference
	if definition.Schema == "" || definition.Inferred {
		inference, err = l.inferInto(&definition, old, noNewDoubles)
		// Inference fails on a part of a pipe that holds only malformed records. The upload keeps those as rejected.
		if err != nil && (!l.inParts || wire.CodeOf(err) == wire.Ambiguous) {
			return err
		}
	}
	if err := l.checkTransform(old, &definition); err != nil {
		return err
	}
	if old == nil {
		definition.Reading = l.keptOptions()
	}
	if l.stream, err = l.session.compile(l.name, definition, &l.flags.transformFlags); err != nil {
		return err
	}
	if old != nil && old.Inferred && l.stream.Inferred && !old.AwaitsSchema() {
		if err := l.checkInferred(old, inference); err != nil {
			return err
		}
	}
	if inference != nil && (old == nil || old.AwaitsSchema()) {
		if err := l.renameCheck(old).Check(l.stream, inference); err != nil {
			return err
		}
	}
	l.unchanged = old != nil && sameJSON(old.Stream, l.stream.Stream)
	if l.unchanged {
		return nil
	}
	return l.storeDefinition(old)
}

// checkInferred decides whether the inferred schema takes the place of that of old. It does not if it adds nothing, or
// if it would change stored values or store hidden ones. In those two cases the files are refused, unless the hub is
// to reject the records that do not fit. The inference is nil if it has failed.
func (l *load) checkInferred(old *stream.Stream, inference *infer.Inference) (err error) {
	evolution, incompatible := l.stream.Plan.Evolve(old.Plan)
	var unsafe error
	if inference != nil {
		unsafe = l.renameCheck(old).Check(l.stream, inference)
	}
	if len(evolution.Respelled) > 0 && l.session.hasRecords(old) {
		unsafe = errRespells(l.name, evolution.Respelled)
	}
	if unsafe != nil && !l.inParts && !l.flags.KeepGoing {
		return unsafe
	}
	if unsafe == nil && (incompatible != nil || len(evolution.Changes) > 0) {
		return nil
	}
	if unsafe != nil {
		// These may name fields that the hub is yet to add.
		l.inferredColumns = slices.DeleteFunc(l.inferredColumns, func(entry string) bool {
			field, _ := wire.SplitColumn(entry)
			return field != "*" && old.Plan.PresentPath(field) == ""
		})
	}
	definition := l.stream.Stream
	definition.Schema = old.Schema
	l.stream, err = l.session.compile(l.name, definition, &l.flags.transformFlags)
	return err
}

// renameCheck returns the check of an inference over old, which may be nil.
func (l *load) renameCheck(old *stream.Stream) stream.RenameCheck {
	check := stream.RenameCheck{
		Stream:        old,
		Members:       l.earlier.Members,
		HiddenBySinks: l.earlier.HiddenBySinks,
		Reading:       l.stated(),
	}
	if old != nil {
		check.Reading = check.Reading.Over(old.Reading)
	}
	return check
}

func errRespells(name string, types map[string]schema.Kind) error {
	var commands []string
	for _, field := range slices.Sorted(maps.Keys(types)) {
		kind := "string"
		if types[field] == schema.Timestamp {
			kind = "timestamp"
		}
		commands = append(commands, fmt.Sprintf("freshet stream retype-field %s %s %s", shellWord(name), field, kind))
	}
	return fmt.Errorf("stream %s: the input needs another type for a field that has stored values. "+
		"To keep the type and reject the records that do not fit, pass --keep-going; to change it, run: %s",
		name, strings.Join(commands, "; "))
}

// keptOptions returns the reading options that a stream keeps for later files. It omits those that describe only one
// file.
func (l *load) keptOptions() wire.Reading {
	kept := l.reading
	kept.Charset = ""
	kept.Separator = ""
	kept.NoHeader = false
	kept.HeaderLine = 0
	kept.MissingColumns = ""
	return kept
}

// keepOptions stores the reading options in an inferred stream. It runs only after the files are loaded, so that a
// wrong flag on a load that was refused does not affect later files.
func (l *load) keepOptions() {
	kept := l.keptOptions()
	if !l.stream.Inferred || sameJSON(kept.Over(l.stream.Reading), l.stream.Reading) {
		return
	}
	info, err := l.session.longRetryClient().Stream(l.session.ctx, l.name)
	if err == nil {
		info.Reading = kept.Over(info.Reading)
		_, err = l.session.longRetryClient().DefineStream(l.session.ctx, l.name, info.Stream)
	}
	if err != nil {
		l.session.note("Note: stream %s does not keep the reading options for later files: %v", l.name, err)
	}
}

func sameJSON(a, b any) bool {
	x, _ := json.Marshal(a, json.Deterministic(true))
	y, _ := json.Marshal(b, json.Deterministic(true))
	return x != nil && string(x) == string(y)
}

// inferInto sets the definition's schema to one that fits both the files and the old stream, if there is one.
func (l *load) inferInto(definition *wire.Stream, old *stream.Stream, noNewDoubles bool) (*infer.Inference, error) {
	var used *infer.Inference
	var prior *schema.Plan
	if old != nil && !old.AwaitsSchema() {
		prior = old.Plan
	}
	usual := definition.Over(wire.Reading{Columns: l.earlier.Columns})
	result, err := l.session.infer(l.files, l.name, l.stated(), usual, prior, func(inference *infer.Inference) {
		inference.NoNewDoubles = noNewDoubles
		inference.NoNewFields = prior != nil && !old.AddsFields(l.stated().Over(usual))
		inference.LineOffset = l.lineOffset
		if prior != nil || len(definition.Transform)+len(l.earlier.HiddenBySinks) > 0 {
			l.renameCheck(old).Watch(inference)
		}
		used = inference
	})
	if err != nil {
		return nil, err
	}
	l.inferredColumns = result.Columns
	definition.Schema = result.Schema
	definition.Inferred = true
	return used, nil
}

// storeDefinition stores the stream's new definition on the hub, and tells the user what has changed.
func (l *load) storeDefinition(old *stream.Stream) error {
	var notes []string
	var evolution *schema.Evolution
	var incompatible error
	if old != nil {
		evolution, incompatible = l.stream.Output.Plan.Evolve(old.Output.Plan)
	}
	mayRound := errors.Is(incompatible, schema.ErrMayRound) // Only the hub can check the stored numbers.
	switch {
	case old == nil || old.AwaitsSchema():
		notes = l.describeNew()
	case incompatible != nil && !mayRound:
		if l.session.hasRecords(old) {
			return fmt.Errorf("stream %s: %w", l.name, incompatible)
		}
	case len(evolution.Changes) > 0:
		if l.mayDouble(old) {
			return upload.WouldDouble(old)
		}
		for _, change := range evolution.Changes {
			notes = append(notes, fmt.Sprintf("Stream %s: %s.", l.name, change))
		}
		if evolution.Rewrite {
			notes = append(notes, "Its stored records are rewritten to fit.")
		}
	}
	// The header is checked first, because a file that will be refused must not change the stream.
	if f := l.files[0]; old != nil && len(l.earlier.Fields) > 0 {
		err := l.session.scan("reading", f, func(plain io.Reader) error {
			input := upload.Input{Body: plain, ContentType: f.contentType, Options: l.options(f, true)}
			return upload.CheckHeader(l.session.ctx, l.stream, input, l.earlier)
		})
		if err != nil {
			return err
		}
	}
	if !l.flags.DryRun {
		_, err := l.session.longRetryClient().DefineStream(l.session.ctx, l.name, l.stream.Stream)
		if err != nil && l.stream.Inferred && l.redefined(old) {
			return errRedefined
		}
		if mayRound && l.stream.Inferred && wire.CodeOf(err) == wire.Conflict {
			return incompatible
		}
		if err != nil {
			return err
		}
	}
	for _, line := range notes {
		l.session.note("%s", line)
	}
	l.session.noteEmptyLookups(l.stream)
	return nil
}

// mayDouble reports whether the load could add records that the stream already has, with no flag that allows it.
func (l *load) mayDouble(old *stream.Stream) bool {
	return old.Template.Keyless && !l.flags.Append && !l.flags.Replace && !l.flags.DryRun && l.session.hasRecords(old)
}

func (l *load) describeNew() []string {
	notes := []string{fmt.Sprintf("New stream %s, with keys %s.", l.name, l.stream.Key)}
	if l.stream.Template.Keyless {
		notes[0] += " Each record gets a key of its own; to update rows by a field, pass --key FIELD."
	}
	if l.stream.Inferred {
		_, message, _ := strings.Cut(l.stream.Schema, "message ")
		notes = append(notes, "Its schema is inferred:\n\nmessage "+message)
	}
	if l.stream.Output.Plan != l.stream.Plan {
		_, message, _ := strings.Cut(l.stream.Output.Source, "message ")
		notes = append(notes, "Its transform makes:\n\nmessage "+message)
	}
	return notes
}

// hasRecords reports whether a stream has any keys. It returns false if the query fails, which is safe because the hub
// checks again before it changes anything.
func (s *session) hasRecords(old *stream.Stream) bool {
	result, err := s.hub.Query(s.ctx, query.Query{Keys: old.Keys, Limit: 1})
	return err == nil && len(result.Results) > 0
}
