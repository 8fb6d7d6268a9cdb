// Package format splits bytes into records. It reads tables (CSV and TSV), JSON and Protobuf as the bytes arrive, and
// holds one record at a time. A broken record is handed on with its fault, and its neighbours are read as usual.
// What the text of a record means is not decided here: package schema types it.
//
// A caller first finds the format (content_type.go, file_name.go) and undoes any compression (compression.go).
// Open (this file) then decodes the text (charset.go) into a buffer (buffer.go), from which one of three readers takes
// the records:
//
//   - For tables, csv_scanner.go finds the cells of a row, and csv_reader.go makes records of the rows, except for a
//     last row of totals (csv_totals.go, csv_sums.go). Before that, csv_header.go finds the header and the separator
//     among the first rows (csv_sample.go), by a schema (csv_header_match.go) or without one (csv_header_infer.go).
//     csv_header_repeat.go recognizes a later header among the rows.
//   - For JSON, json_reader.go walks to the records, and json_bounds.go finds where each one ends. geojson.go and
//     json_nonfinite.go handle two dialects.
//   - For Protobuf, protobuf_reader.go reads one message or a sequence of them.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Record is one record as the input has it. It is valid until the next one is read.
type Record struct {
	// Line is the line on which the record starts. In Protobuf input it counts messages.
	Line int
	// Raw is the record's text, or its bytes.
	Raw []byte
	// Cut says that some of Raw is lost.
	Cut bool
	// Cells is set for a row of a table.
	Cells []schema.Cell
	// Fault, if set, is why the record cannot be typed.
	Fault *schema.Error
	// NotText says that the fault is in the record's character encoding.
	NotText bool
}

// Reader reads the records of one input.
type Reader struct {
	// Header is a table's header. It has no cells if the input has no header.
	Header Record
	// Reading has the reading options, together with those that the input itself has decided, such as the separator.
	Reading wire.Reading
	// Notes tell the user of anything that was passed over.
	Notes []string
	// Totals is set once a table has turned out to end in a row of totals.
	Totals TotalsRow

	format string
	buffer inputBuffer
	// decoded says that the text was converted from another charset, so that an invalid byte shows as U+FFFD.
	decoded bool
	record  Record
	// records is the format's own reader.
	records interface{ next(*Record) error }
	csv     *csvReader
	json    jsonReader
	// table says which column holds which field. It is set for a table that was opened with a plan.
	table *schema.Table
}

// Check says what is wrong with those reading options that this package uses.
func Check(reading wire.Reading) error {
	_, err := decoderFor(reading.Charset)
	if reading.HeaderLine < 0 || reading.HeaderLine > 0 && reading.NoHeader {
		err = errors.Join(err, errors.New("header_line counts from 1, and does not go with no_header"))
	}
	return errors.Join(err,
		schema.OneOf("separator", reading.Separator, separatorNames...),
		schema.OneOf("quote", reading.Quote, "double", "single", "none"),
		schema.OneOf("escape", reading.Escape, "backslash", "none"),
		schema.OneOf("missing_columns", reading.MissingColumns, "hold", "allow"),
	)
}

// Open starts to read an input in a format that Parse returned. The plan helps to find a table's header and separator;
// without one they are inferred. An input that is wrong as a whole gives a wire.Unreadable, here or from Next.
//
// An input that is a *bytes.Buffer, as a broker's message is, is read in place.
func Open(input io.Reader, format string, reading wire.Reading, plan *schema.Plan) (*Reader, error) {
	return new(Opener).Open(input, format, reading, plan)
}

// Opener opens one input after another in the same memory, which matters when each has only one record.
type Opener struct{ reader Reader }

// Open is like the function Open. The reader is valid until the next call.
func (o *Opener) Open(input io.Reader, format string, reading wire.Reading, plan *schema.Plan) (*Reader, error) {
	if err := Check(reading); err != nil {
		return nil, wire.AsProblem(err, wire.Invalid)
	}
	r := &o.reader
	*r = Reader{Reading: reading, format: format}
	if inMemory, ok := input.(*bytes.Buffer); ok {
		r.buffer = bufferOfBytes(inMemory.Bytes())
	} else {
		r.buffer = bufferOfStream(input)
	}
	if !r.IsProtobuf() {
		r.decodeText()
	}
	if err := r.refuseCompressed(); err != nil {
		return nil, err
	}
	switch {
	case r.IsProtobuf():
		r.records = &protobufReader{input: &r.buffer, delimited: format == wire.DelimitedProtobuf}
	case r.IsTable():
		err := r.openTable(plan)
		if inputErr := r.inputError(); inputErr != nil {
			return r, inputErr // it explains any other error
		}
		return r, err
	default:
		r.openJSON(plan)
	}
	return r, nil
}

// OffsetLines adds to the line numbers of the text that is still to be read, for an input that is a part of a longer
// one.
func (r *Reader) OffsetLines(lines int) { r.buffer.line += lines }

// IsTable reports whether the input is CSV or TSV.
func (r *Reader) IsTable() bool { return r.format == wire.CSV || r.format == wire.TSV }

// Format returns the format that the reader was opened with.
func (r *Reader) Format() string { return r.format }

// IsProtobuf reports whether the input is Protobuf, length-delimited or not.
func (r *Reader) IsProtobuf() bool { return strings.HasPrefix(r.format, wire.Protobuf) }

// IsDocument reports whether the last record was a JSON object outside any array, and no option says that such an
// object is a record.
func (r *Reader) IsDocument() bool {
	return r.json.sawBareObject && r.Reading.Records == ""
}

// Next returns the next record, or io.EOF.
func (r *Reader) Next() (*Record, error) {
	record := &r.record
	*record = Record{Cells: record.Cells[:0]}
	err := r.records.next(record)
	if r.buffer.exhausted {
		// What was read up to a failure of the input may look like a whole record, and be only half of one.
		if inputErr := r.inputError(); inputErr != nil {
			return nil, inputErr
		}
	}
	if err != nil {
		return nil, err
	}
	if !r.IsProtobuf() && !record.Cut {
		r.checkText(record)
	}
	return record, nil
}

// inputError returns the error that cut the input short, if one did.
func (r *Reader) inputError() error {
	if r.buffer.err == nil || r.buffer.endedCleanly() {
		return nil
	}
	err := fmt.Errorf("the input cannot be read past line %d: %w", r.buffer.line, r.buffer.err)
	return wire.AsProblem(err, wire.Unreadable)
}

// Type appends the typed JSON of a record to dst. The converter must have the plan that the reader was opened with.
func (r *Reader) Type(dst []byte, c *schema.Converter, record *Record) ([]byte, *schema.Error) {
	switch {
	case record.Fault != nil:
		return dst, record.Fault
	case r.table != nil:
		return c.FromCells(dst, r.table, record.Cells)
	case !r.IsProtobuf():
		return c.FromJSON(dst, record.Raw)
	}
	dst, fault := c.FromProto(dst, record.Raw)
	if fault != nil && r.format == wire.Protobuf && len(record.Raw) > 0 && isDelimited(record.Raw) {
		fault = &schema.Error{Reason: fmt.Sprintf(
			"it seems to hold messages that each follow their length; %s. As one message it fails: %v",
			delimitedAdvice, fault)}
	}
	return dst, fault
}

// Missing lists the fields that a table has no column for.
func (r *Reader) Missing() []string {
	if r.table == nil {
		return nil
	}
	return r.table.Missing()
}

// unreadable returns the error for an input that cannot be read past a line.
func unreadable(line int, format string, args ...any) error {
	return wire.Errorf(wire.Unreadable, "line %d: %s", line, fmt.Sprintf(format, args...))
}
