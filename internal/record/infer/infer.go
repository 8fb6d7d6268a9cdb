// Package infer reads a whole file to find what the file leaves unsaid: a schema that fits it, and which of two
// readings its numbers and dates have. It never picks a type that would lose something, and it never guesses between
// readings.
//
// An Inference (this file) works in three steps:
//
//  1. It observes every value. table.go feeds it the cells of a table, and stats.go keeps the statistics of each
//     field, with number_stats.go and time_stats.go. envelope.go refuses JSON that may only wrap its records.
//  2. It chooses a decimal mark and a date order for each field (readings.go). The rule for that is in evidence.go,
//     and question.go has the two readings of each kind and their names in the options.
//  3. It chooses the types (types.go) and the field names (names.go), and writes the .proto text (proto_text.go).
//
// Extend (extend.go) takes the place of step 3 for a stream that extends its own schema. members.go, event_type.go and
// renames.go tell whether a new member may be a renamed one, and hidden.go whether it may expose a hidden field.
//
// For a file that already has a schema, Columns (declared.go) applies only the rule of step 2.
package infer

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// maxFields bounds the fields of a record.
const maxFields = 5000

// Inference gathers what one or more files show, and makes a schema of it.
type Inference struct {
	// NoNewDoubles keeps the prior plan's integers and decimals from becoming doubles. Without it they become doubles
	// for values that only a double holds, which the hub refuses if it would round a stored number.
	NoNewDoubles bool
	// NoNewFields passes over the columns and members that the prior plan lacks.
	NoNewFields bool
	// NoStrangers passes over a JSON record that has none of the prior plan's fields. It belongs to another stream, or
	// its names are data.
	NoStrangers bool
	// NoNullFields makes no field of a JSON member that is only ever null, for a caller who can add it later.
	NoNullFields bool
	// LineOffset is added to the line of each record in messages, for a file that is a part of a longer input.
	LineOffset int

	reading wire.Reading
	earlier wire.Reading
	prior   *schema.Plan

	root *fieldStats
	// statsCount is how many fieldStats have been made.
	statsCount int
	file       fileEvidence
	// at is the location of the record that is being observed.
	at     location
	notes  []string
	hidden hiddenWatch
	// members is set by WatchMembers.
	members  *Members
	suspects []suspect
	// extending says that the result is made by Extend.
	extending bool
}

// New starts an inference under some reading options.
//
// Earlier is how the stream's earlier files were read; it decides what these files leave open. Prior, if set, is an
// inferred plan that the result has to extend: its fields stay, and are widened as far as the files need.
func New(reading, earlier wire.Reading, prior *schema.Plan) *Inference {
	in := &Inference{reading: reading, earlier: earlier, prior: prior}
	in.root = in.newStats()
	in.root.seed(in, &schema.Field{Type: &schema.Type{Kind: schema.Message, Plan: prior}}, nil)
	return in
}

// Read observes every record of a file. The file's name appears in messages.
func (in *Inference) Read(name string, input io.Reader, contentType string) error {
	reading := in.reading
	if reading.Records == "" && in.prior != nil && in.prior.Field("features") != nil {
		reading.Records = "." // this stream's records are whole GeoJSON collections
	}
	reader, err := format.Open(input, contentType, reading, nil)
	if err != nil {
		return err
	}
	reader.OffsetLines(in.LineOffset)
	return in.read(name, reader, reader.Next)
}

// ReadRecords is Read for some records that a reader has returned already.
func (in *Inference) ReadRecords(name string, reader *format.Reader, records []*format.Record) error {
	return in.read(name, reader, func() (*format.Record, error) {
		if len(records) == 0 {
			return nil, io.EOF
		}
		record := records[0]
		records = records[1:]
		return record, nil
	})
}

// nextRecord is the Next of a format.Reader.
type nextRecord func() (*format.Record, error)

func (in *Inference) read(name string, reader *format.Reader, next nextRecord) error {
	if reader.IsProtobuf() {
		//nolint:staticcheck // the message starts with a name
		return errors.New("Protobuf does not say what its fields are; give its .proto with --schema")
	}
	in.at.file = name
	if in.file.separator != semicolonSeparator { // one file with semicolons makes decimal commas likely in all
		in.file.separator = reader.Reading.Separator
	}
	if reader.IsTable() {
		return in.readTable(reader, next)
	}
	return in.readJSON(reader, next)
}

func (in *Inference) readTable(reader *format.Reader, next nextRecord) error {
	t := in.newTable(reader.Header.Cells)
	in.at.line = reader.Header.Line
	in.countMembers(headerObject(in.prior, reader.Header.Cells), true)
	_, err := in.eachRecord(next, func(record *format.Record) error {
		t.observe(in, record.Cells)
		return nil
	})
	if err != nil {
		return err
	}
	return t.checkHeader(in, reader.Header.Line)
}

func (in *Inference) readJSON(reader *format.Reader, next nextRecord) error {
	var envelopeErr error
	first := true
	count, err := in.eachRecord(next, func(record *format.Record) error {
		value := rawjson.Trim(record.Raw)
		if kind := rawjson.KindOf(value); kind != rawjson.Object {
			return fmt.Errorf("the record is %s, not an object", kind)
		}
		if in.NoStrangers && in.prior != nil && !namesAnyField(value, in.prior) {
			return errors.New("none of the record's members is a field of the stream")
		}
		known := in.statsCount
		in.root.observeJSON(in, value, 0)
		in.countMembers(value, in.statsCount > known)
		if first && reader.Format() == wire.JSON && reader.IsDocument() {
			envelopeErr = checkEnvelope(record.Line, value, in.prior)
		}
		first = false
		return nil
	})
	if err == nil && count == 1 {
		return envelopeErr
	}
	return err
}

func namesAnyField(object []byte, plan *schema.Plan) bool {
	for name := range rawjson.Members(object) {
		if plan.Named(string(name)) != nil {
			return true
		}
	}
	return false
}

// eachRecord passes the records of a file to observe, and returns how many it accepted. A record that is broken, or
// that observe refuses, is passed over, because the load will reject and keep it. It is an error only if the file has
// no other records.
func (in *Inference) eachRecord(next nextRecord, observe func(*format.Record) error) (count int, err error) {
	var firstFault error
	for {
		record, err := next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				return count, err
			}
			if count == 0 {
				return 0, firstFault
			}
			return count, nil
		}
		if record.NotText {
			return count, fmt.Errorf("line %d: %w", record.Line, record.Fault)
		}
		in.at.line = record.Line
		if record.Fault != nil {
			err = record.Fault
		} else {
			err = observe(record)
		}
		if err != nil {
			if firstFault == nil {
				firstFault = fmt.Errorf("line %d: %w", record.Line, err)
			}
			continue
		}
		in.hidden.endRecord(in.root)
		count++
		in.file.records++
		if len(in.root.members) > maxFields {
			return count, fmt.Errorf(
				"line %d: the records have more than %d fields; write a schema with a map or a Struct",
				record.Line, maxFields)
		}
	}
}

// Result returns the schema, whose message is named after name, and the reading options that the files need.
func (in *Inference) Result(name string) (*wire.Inferred, error) {
	if len(in.root.members) == 0 {
		return nil, errors.New("there are no records to infer a schema from")
	}
	// A column with no header was added only when it showed a value, so new fields are put back in the file's order.
	slices.SortStableFunc(in.root.members, func(a, b *fieldStats) int {
		if a.prior != nil || b.prior != nil {
			return 0
		}
		return a.index - b.index
	})
	result := &wire.Inferred{Records: in.file.records}
	if err := in.chooseReadings(result); err != nil {
		return nil, err
	}
	message := typeName(fieldName(name, 0))
	if in.prior != nil {
		message = in.prior.Name
	}
	result.Schema = in.protoText(message)
	if in.reading.Epoch != "" && in.prior == nil {
		in.note("a column of numbers stays one despite --epoch; " +
			"to read it as times, make it a google.protobuf.Timestamp and pass --schema")
	}
	result.Notes = in.notes
	return result, nil
}

func (in *Inference) note(format string, args ...any) {
	in.notes = append(in.notes, fmt.Sprintf(format, args...))
}
