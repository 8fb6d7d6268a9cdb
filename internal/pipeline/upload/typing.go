package upload

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// typer is the stage that turns a decoded record into JSON of the stream's schema. Package schema converts the cells.
//
// A cell is ambiguous if it has two readings, as 03/04/2025 and 1.250 do. The converter decides it by an option or by
// the evidence of other cells. Failing that, the typer reads it as the stream's earlier inputs were read.
type typer struct {
	plan      *schema.Plan
	converter schema.Converter
	// stopIfAmbiguous says that the sender decides ambiguous cells itself, so earlier inputs are not consulted.
	stopIfAmbiguous bool

	earlier stream.EarlierInputs
	// asEarlier is a converter with the readings of the earlier inputs. It is made when a record first needs it.
	asEarlier *schema.Converter
	// assumed says that some record was accepted only on the evidence of the earlier inputs.
	assumed bool
}

// start prepares the typer for an input that is read with some options.
func (t *typer) start(plan *schema.Plan, reading wire.Reading, stopIfAmbiguous bool) error {
	t.plan = plan
	t.stopIfAmbiguous = stopIfAmbiguous
	t.asEarlier = nil
	if err := t.converter.Reset(plan, reading); err != nil {
		return wire.AsProblem(err, wire.Invalid)
	}
	return nil
}

// appendValue appends a record's typed JSON to dst.
func (t *typer) appendValue(dst []byte, reader *format.Reader, record *format.Record) ([]byte, *schema.Error) {
	typed, fault := reader.Type(dst, &t.converter, record)
	if fault == nil || !fault.Ambiguous || fault.Misread || t.stopIfAmbiguous || len(t.earlier.Columns) == 0 {
		return typed, fault
	}
	if t.asEarlier == nil {
		converter, err := t.converter.WithEarlier(t.earlier.Columns)
		if err != nil {
			return nil, fault
		}
		t.asEarlier = converter
	}
	typed, fault = reader.Type(dst, t.asEarlier, record)
	t.assumed = t.assumed || fault == nil
	return typed, fault
}

// typedRecord is the outcome of typing one record. It has a key and a value, or else a fault.
type typedRecord struct {
	key, value []byte
	fault      *schema.Error
	// keys and values are the buffers of the open batch with key and value appended. The batch takes them over only
	// if the record is added to it.
	keys, values []byte
}

// typeRecord gives a record its value and its key. It writes them into the free space of the open batch, so that an
// accepted record is never copied.
func (p *processor) typeRecord(record *format.Record, out *typedRecord) {
	if p.rejectAll != nil {
		out.fault = p.rejectAll
		return
	}
	if p.stream.Program != nil {
		// This is only the input of the transform, which makes the value and the key.
		p.typed, out.fault = p.typer.appendValue(p.typed[:0], p.decoder.reader, record)
		if out.fault == nil {
			out.value = p.typed
		}
		return
	}
	b := &p.builder
	out.values, out.fault = p.typer.appendValue(b.values, p.decoder.reader, record)
	if out.fault != nil {
		return
	}
	value := slices.Clip(out.values[len(b.values):])
	out.keys, out.fault = p.appendKey(b.keys, value, 0)
	if out.fault != nil {
		return
	}
	out.key = out.keys[len(b.keys):]
	out.value = value
}

// appendKey appends the key of a typed value to dst. The index tells apart the outputs of one record.
func (p *processor) appendKey(dst, value []byte, index int) ([]byte, *schema.Error) {
	template, misplaced := p.stream.Template, p.routing.misplaced
	for {
		var id change.Version
		if template.Keyless {
			id = p.newID(index)
		}
		keys, fault := template.AppendKey(dst, value, id)
		if fault != nil || misplaced == nil || !misplaced(p.progress.consumed(), keys[len(dst):]) {
			return keys, fault
		}
	}
}

// newID returns an id for an output of the record that is being read.
func (p *processor) newID(index int) change.Version {
	if p.origin.IsZero() {
		return p.clock.Reserve(1)
	}
	return p.origin.Behind(p.progress.slots() + index + 1)
}

// checkHeader refuses a table that lacks a column which is needed.
func (p *processor) checkHeader() error {
	reader := p.decoder.reader
	missing := reader.Missing()
	for _, name := range p.stream.Template.Fields() {
		if p.stream.Program != nil {
			name = p.stream.Program.Origin(name)
		}
		if slices.Contains(missing, name) {
			return wire.Errorf(wire.Unreadable, "line %d: no column holds the field %q, which the key %s needs",
				reader.Header.Line, name, p.stream.Key)
		}
	}
	return p.typer.checkMissingColumns(reader)
}

// noteMissing notes the fields that a table has no column for.
func (p *processor) noteMissing() {
	reader := p.decoder.reader
	if missing := reader.Missing(); len(missing) > 0 {
		reader.Notes = append(reader.Notes, "these fields have no column, and are null: "+strings.Join(missing, ", "))
	}
}
