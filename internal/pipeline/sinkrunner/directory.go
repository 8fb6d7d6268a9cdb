package sinkrunner

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

// definitions holds the sinks that were added at run time. Each partition has all of them.
const definitions = catalog.Table[wire.Sink](catalog.Sinks)

// Options has what sinks need from the rest of the hub.
type Options struct {
	// Guard decides whether the hub may write to a target.
	Guard   *owner.Guard
	Streams Streams
	// Declared has the sinks of the configuration file, by name.
	Declared map[string]wire.Sink
	// Connect finds the adapter of a sink. With an error it still returns what the status can show.
	Connect func(name string, definition wire.Sink) (Connection, error)
	// CheckLoop returns an error if a sink would be fed its own output by way of a source.
	CheckLoop func(Lineage) error
	// CautiousSource returns the name of a source that feeds a stream and lacks "replay: true", or "" if there is none.
	CautiousSource func(stream string) string
	// Share returns the keys of the partition, or nil if it has all of them.
	Share func() *wire.Share
	// Secrets has the secrets for hmac(). Only an admin of the whole hub can define a sink, and so may use them all.
	Secrets query.Secrets
	// Dir is the absolute path of the folder that relative paths start from.
	Dir string
}

// Connection is what an adapter has made of a sink's definition.
type Connection struct {
	Target sink.Target
	// Kind is the scheme of the sink's URL.
	Kind string
	// Options are the sink's options as a status shows them, which is without secrets.
	Options wire.Options
}

// Streams looks up the hub's streams.
type Streams interface {
	Get(name string) (*stream.Stream, error)
	// Describing returns the stream whose schema the values of some keys have, or nil.
	Describing(keys keyexpr.Expr) *stream.Stream
	List() []*stream.Stream
	// Changed returns a channel that is closed at the next change of any stream.
	Changed() <-chan struct{}
}

// Directory lists the definitions of a hub's sinks in order of name. Every node has it, also one that
// runs no partition.
type Directory []*Entry

// Entry is a sink's definition and its target. It never changes.
type Entry struct {
	options    *Options
	name       string
	definition wire.Sink
	// declared says that the sink is in the configuration file.
	declared   bool
	connection Connection
	// invalid is the reason why the definition cannot work, if there is one.
	invalid error
	// untyped is the transform as it compiles without a stream. It is nil if the sink has no valid one.
	untyped *transform.Program
	// needsStream says that the sink names no stream, and that its target cannot work without one.
	needsStream bool
}

// DefinitionError says what is wrong with a sink of the configuration file.
type DefinitionError struct {
	Sink  string
	Cause error
}

func (e *DefinitionError) Error() string { return fmt.Sprintf("sink %q: %v", e.Sink, e.Cause) }

// Added returns the definitions of the sinks that were added at run time, by name.
func Added(from commitlog.Catalog) (map[string]wire.Sink, error) {
	added := map[string]wire.Sink{}
	err := definitions.Scan(from, definitions.Span(""), func(name string, definition *wire.Sink) bool {
		added[name] = *definition
		return true
	})
	return added, err
}

// Read returns the declared sinks and those that a catalog holds.
func (o Options) Read(from commitlog.Catalog) (Directory, error) {
	defined, err := Added(from)
	if err != nil {
		return nil, err
	}
	maps.Copy(defined, o.Declared)
	var directory Directory
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		entry := o.newEntry(name, defined[name])
		_, entry.declared = o.Declared[name]
		// An invalid sink that was added at run time must not keep the hub from starting,
		// because only a running hub can remove it.
		if entry.declared && entry.invalid != nil {
			return nil, &DefinitionError{Sink: name, Cause: entry.invalid}
		}
		directory = append(directory, entry)
	}
	return directory, nil
}

func (o Options) newEntry(name string, definition wire.Sink) *Entry {
	if from, err := o.Streams.Get(definition.Stream); err == nil && definition.Keys.String() == "" {
		definition.Keys = from.SinkKeys()
	}
	entry := &Entry{options: &o, name: name, definition: definition}
	entry.connection, entry.invalid = o.Connect(name, definition)
	if err := Check(definition); err != nil {
		entry.invalid = err
	}
	// This finds the mistakes that no schema can put right, even if the sink's stream does not exist yet.
	out, err := outputOf(definition.Transform, nil, o.Secrets)
	entry.untyped = out.program
	if entry.invalid == nil {
		entry.invalid = err
	}
	if entry.invalid == nil && definition.Stream == "" {
		_, err := entry.connection.Target.Traits(nil)
		entry.needsStream = err != nil
	}
	return entry
}

// Get returns a sink by name.
func (d Directory) Get(name string) (*Entry, error) {
	for _, entry := range d {
		if entry.name == name {
			return entry, nil
		}
	}
	return nil, errNoSink(name)
}

// NamesStream reports whether some sink names a stream.
func (d Directory) NamesStream(name string) bool {
	return slices.ContainsFunc(d, func(entry *Entry) bool { return entry.definition.Stream == name })
}

func errNoSink(name string) error {
	return wire.Errorf(wire.NotFound, "there is no sink %.80q; see: freshet sink list", name)
}

func (e *Entry) String() string { return fmt.Sprintf("sink %q", e.name) }

// Keys returns the keys that the sink follows.
func (e *Entry) Keys() keyexpr.Expr { return e.definition.Keys }

func (e *Entry) startsFromNow() bool { return e.definition.From == "now" }

func (e *Entry) deletesExpired() bool { return e.definition.Expiry == "delete" }

// Lineage says which keys a sink follows and where it writes them, for finding loops.
type Lineage struct {
	Name      string
	Keys      keyexpr.Expr
	Endpoints []string
}

// Lineage returns the sink's lineage, which has no endpoints while the sink cannot work.
func (e *Entry) Lineage() Lineage {
	_, traits, _ := e.traits()
	return Lineage{Name: e.name, Keys: e.Keys(), Endpoints: traits.Endpoints}
}

// stream returns the stream whose schema the sink's values have, or nil.
func (e *Entry) stream() (*stream.Stream, error) {
	if e.definition.Stream == "" {
		return e.describedStream(), nil
	}
	from, err := e.options.Streams.Get(e.definition.Stream)
	if err != nil || from.Untyped() {
		return nil, err
	}
	return from, nil
}

// traits returns the sink's present stream, and the traits that the target has with it.
func (e *Entry) traits() (*stream.Stream, sink.Traits, error) {
	if e.invalid != nil {
		return nil, sink.Traits{}, e.invalid
	}
	from, err := e.stream()
	if err != nil {
		return nil, sink.Traits{}, err
	}
	if err := e.checkRenames(from); err != nil {
		return from, sink.Traits{}, err
	}
	traits, err := TraitsOf(e.connection.Target, e.definition, from, e.options.Secrets)
	if err == nil && from == nil {
		return nil, traits, e.checkKeys()
	}
	if err != nil && from == nil {
		err = e.withCapturedStreams(err)
	}
	return from, traits, err
}

// checkKeys is output.checkKey for all the streams among the keys of a sink that has no stream.
func (e *Entry) checkKeys() error {
	if e.untyped == nil {
		return nil
	}
	out := output{program: e.untyped}
	for _, other := range e.options.Streams.List() {
		if other.Template != nil && other.Keys.Intersects(e.Keys()) {
			if err := out.checkKey(other); err != nil {
				return err
			}
		}
	}
	return nil
}

// validate is traits, and also refuses a loop. It does not contact the target.
func (e *Entry) validate() (*stream.Stream, sink.Traits, error) {
	from, traits, err := e.traits()
	if err == nil {
		err = e.options.CheckLoop(Lineage{Name: e.name, Keys: e.Keys(), Endpoints: traits.Endpoints})
	}
	return from, traits, err
}

// TraitsOf returns the traits that a target has with a stream, which may be nil. Its error says why
// the sink cannot work with that stream.
func TraitsOf(
	target sink.Target, definition wire.Sink, from *stream.Stream, secrets query.Secrets,
) (sink.Traits, error) {
	if from != nil && !from.Keys.Intersects(definition.Keys) {
		return sink.Traits{}, fmt.Errorf("stream %s writes %s, and none of those keys is in %s; set its keys",
			from.Name, from.Keys, definition.Keys)
	}
	out, err := outputOf(definition.Transform, from, secrets)
	if err != nil {
		return sink.Traits{}, err
	}
	if from != nil && from.AwaitsSchema() {
		// The target's own refusal would be about a schema that the stream is not going to have.
		traits, _ := target.Traits(out.stream)
		return traits, nil
	}
	return target.Traits(out.stream)
}

// Check validates the settings that every kind of sink has.
func Check(definition wire.Sink) error {
	if definition.Keys.String() == "" {
		return errors.New(`it needs keys, such as "shop/orders/**", or a stream that exists`)
	}
	if err := schema.OneOf("from", definition.From, "snapshot", "now"); err != nil {
		return err
	}
	return schema.OneOf("expiry", definition.Expiry, "keep", "delete")
}
