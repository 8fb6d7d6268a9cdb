package upload

// This file is the transform stage, which turns one typed record into any number of changes.
//
// Cursors go on counting the records of the input, and a batch never ends between the outputs of one record. The
// checksum that a resumed upload verifies is that of the typed input. So an upload resumes at the same record whatever
// the transform, its lookups or the clock would make of the earlier ones now, and those are not transformed again.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Destinations checks a list of sinks for some keys, and returns it in the form that it has in the log.
type Destinations func(list string, keys keyexpr.Expr) (string, error)

// environment is what a transform needs of the hub. Any of its parts may be nil if no transform uses it.
type environment struct {
	reader       KeyReader
	destinations Destinations
	stalled      func(wait func())
	// onlyFiltered is transform.Runner.OnlyFiltered.
	onlyFiltered bool
}

// metadata is what meta() says of a record.
type metadata struct {
	file string
	line int
	// key and headers are those of a broker's message.
	key     []byte
	headers map[string]string
}

// output is one change that a record has become.
type output struct {
	transform.Output
	key []byte
	// contentType has the output's sinks; see stream.AddressedType.
	contentType string
}

// change returns the output as a change whose key is yet to be set.
func (o *output) change(version change.Version) change.Change {
	if o.Delete {
		return change.Change{Op: change.Delete, ContentType: o.contentType, Version: version}
	}
	return change.Change{Op: change.Put, Value: o.Value, JSON: true, ContentType: o.contentType, Version: version}
}

// transformer runs one stream's transform.
type transformer struct {
	stream      *stream.Stream
	environment environment
	clock       *change.Clock
	runner      *transform.Runner
	readsNow    bool
	// contentTypes has the result of address for the lists of sinks that have been accepted.
	contentTypes map[string]string

	// The other fields belong to the present record.
	metadata metadata
	record   expr.Record
	outputs  []output
	keys     []byte
}

func newTransformer(ctx context.Context, s *stream.Stream, env environment, clock *change.Clock) *transformer {
	t := &transformer{
		stream:       s,
		environment:  env,
		clock:        clock,
		runner:       s.Program.NewRunner(),
		readsNow:     s.Program.Reads(expr.FromNow),
		contentTypes: map[string]string{},
	}
	t.record.Meta = t.metadata.meta
	cache := &lookupCache{ctx: ctx, reader: env.reader, stalled: env.stalled}
	for _, keys := range s.LookupKeys() {
		cache.tables = append(cache.tables, lookupTable{keys: keys})
	}
	t.runner.Lookup = cache.get
	t.runner.OnlyFiltered = env.onlyFiltered
	return t
}

// meta implements meta(). An item that is absent or is not text is null.
func (m *metadata) meta(name string) expr.Value {
	var text []byte
	switch name {
	case "line":
		return expr.IntValue(int64(m.line))
	case "file":
		text = []byte(m.file)
	case "key":
		text = m.key
	default:
		text = []byte(m.headers[strings.ToLower(strings.TrimPrefix(name, "header."))])
	}
	if len(text) == 0 || !utf8.Valid(text) {
		return expr.Value{}
	}
	return expr.StringValue(text)
}

// keyFunc appends the key of a record's output with some index.
type keyFunc func(dst, value []byte, index int) ([]byte, *schema.Error)

// run sets t.outputs, whose values it appends to dst. A fault rejects the record, and an error is not the record's.
func (t *transformer) run(dst, typed []byte, appendKey keyFunc) (_ []byte, _ *schema.Error, err error) {
	t.outputs = t.outputs[:0]
	t.keys = t.keys[:0]
	t.record.Document = typed
	if t.readsNow {
		t.record.Now = t.clock.Now()
	}
	dst, outputs, err := t.runner.Run(dst, &t.record)
	if err != nil {
		if _, failed := errors.AsType[*transform.Error](err); failed {
			return nil, &schema.Error{Reason: err.Error(), Discreet: true}, nil
		}
		return nil, nil, err
	}
	for i := range outputs {
		start := len(t.keys)
		var fault *schema.Error
		if t.keys, fault = appendKey(t.keys, outputs[i].Value, i); fault != nil {
			fault.Discreet = true // it quotes only the output
			return nil, fault, nil
		}
		out := output{Output: outputs[i], key: t.keys[start:]}
		if !out.Delete {
			out.contentType = change.JSONType
		}
		if out.To != "" {
			if fault := t.address(&out); fault != nil {
				return nil, fault, nil
			}
		}
		t.outputs = append(t.outputs, out)
	}
	return dst, nil, nil
}

// maxContentTypes bounds transformer.contentTypes.
const maxContentTypes = 256

// address checks an output's sinks, and puts them into its content type.
func (t *transformer) address(out *output) *schema.Error {
	contentType, known := t.contentTypes[out.To]
	if !known && t.environment.destinations != nil {
		to, err := t.environment.destinations(out.To, t.stream.Keys)
		if err != nil {
			return &schema.Error{Reason: "transform: " + err.Error(), Discreet: !t.stream.Hides()}
		}
		if to != "" {
			contentType = stream.AddressedType(to)
		}
		if len(t.contentTypes) < maxContentTypes {
			t.contentTypes[out.To] = contentType
		}
	}
	if contentType != "" {
		out.contentType = contentType
	}
	return nil
}

// processTransformed is the end of process for a stream with a transform.
func (p *processor) processTransformed(ctx context.Context, record *format.Record, typed *typedRecord) (err error) {
	fault := typed.fault
	if fault != nil {
		if err := p.checkAmbiguous(fault); err != nil {
			return err
		}
	}
	if err := p.observe(record, typed); err != nil {
		return err
	}
	if p.skipping() {
		return p.countSkipped()
	}
	if p.loggedUntransformed(typed) {
		p.countLogged(typed)
		p.startLinger()
		p.builder.size++ // the other partitions' cursors must pass the record
		return nil
	}
	if fault == nil {
		if fault, err = p.transform(ctx, typed.value); err != nil {
			return err
		}
	}
	if p.trace != nil {
		p.trace(p.traced(typed.value, fault))
	}
	p.startLinger()
	p.builder.size++ // the cursor must move even if nothing else is logged
	switch {
	case fault != nil && p.leavesOut(nil):
		p.progress.Rejected++
	case fault != nil:
		return p.reject(record, fault)
	case len(p.transformer.outputs) == 0:
		p.progress.Filtered++
		p.builder.open.counts.Filtered++
	default:
		p.addOutputs()
	}
	return nil
}

// transform sets the outputs of a typed record, and checks them. One output that is refused rejects the record.
func (p *processor) transform(ctx context.Context, typed []byte) (*schema.Error, error) {
	if p.transformer == nil || p.transformer.stream != p.stream {
		p.transformer = newTransformer(ctx, p.stream, p.environment, p.clock)
	}
	t := p.transformer
	t.metadata = p.metadata()
	t.runner.FieldEnds = p.typer.converter.FieldEnds()
	values, fault, err := t.run(p.builder.values, typed, p.appendKey)
	if err != nil {
		p.failure = err
		return nil, err
	}
	if fault != nil {
		return fault, nil
	}
	for i := range t.outputs {
		checked := typedRecord{key: t.outputs[i].key, value: t.outputs[i].Value}
		if err := p.checkRecord(&checked); err != nil {
			return nil, err
		}
		if checked.fault != nil {
			checked.fault.Discreet = true
			return checked.fault, nil
		}
	}
	p.builder.values = values
	return nil, nil
}

func (p *processor) metadata() metadata {
	return metadata{file: p.input.Options.File, line: p.line, key: p.input.messageKey, headers: p.input.messageHeaders}
}

func (p *processor) addOutputs() {
	outputs := p.transformer.outputs
	added := 0
	for i := range outputs {
		if !p.leavesOut(outputs[i].key) {
			p.builder.addChange(outputs[i].key, outputs[i].change(p.version(i)))
			added++
		}
	}
	p.builder.open.counts.Extra += max(0, added-1)
	p.progress.Accepted++
	p.progress.Extra += len(outputs) - 1
}

// traced describes what has become of the record that is being read.
func (p *processor) traced(typed []byte, fault *schema.Error) wire.PreviewRecord {
	traced := wire.PreviewRecord{Line: p.line, Input: append([]byte(nil), typed...)}
	if fault != nil {
		traced.Rejected = fault.Error()
		return traced
	}
	traced.Filtered = p.transformer.runner.Filtered()
	outputs := p.transformer.outputs
	traced.Omitted = max(0, len(outputs)-wire.PreviewRows)
	for _, out := range outputs[:len(outputs)-traced.Omitted] {
		row := wire.PreviewRow{Key: string(out.key), Delete: out.Delete, To: out.To}
		if !out.Delete {
			row.Value = append(row.Value, out.Value...)
		}
		traced.Outputs = append(traced.Outputs, row)
	}
	return traced
}

// concealed returns a fault without anything that it may quote of a record. Faults are stored in cursors and shown in
// the status, and in a row whose cells have slipped, any field may hold the value that the stream is to hide.
func concealed(s *stream.Stream, fault *schema.Error) *schema.Error {
	if fault.Discreet {
		return fault
	}
	// The path may end in the key of a map, or in a member that is unknown.
	name, _, _ := strings.Cut(fault.Field, ".")
	hidden := &schema.Error{Reason: "the record cannot be accepted"}
	if f := s.Plan.Field(name); f != nil {
		hidden.Field = f.Name
		hidden.Reason = fmt.Sprintf("its value does not fit the type %s", f.Kind)
	}
	switch {
	case fault.Ambiguous:
		hidden.Reason = "its value has two readings; set decimal (--decimal) or date_order (--date-order)"
	case fault.Unknown:
		hidden.Reason = "the record has a member that the schema lacks; see new_columns (--new-columns)"
	}
	hidden.Reason += " (no value is shown, because the stream's transform hides fields)"
	return hidden
}

// shown returns a fault as it may appear outside the rejected record.
func (p *processor) shown(fault *schema.Error) *schema.Error {
	if !p.stream.Hides() || p.offline {
		return fault
	}
	return concealed(p.stream, fault)
}
