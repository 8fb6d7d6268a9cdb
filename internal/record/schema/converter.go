package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // the time_zone option must work on machines that have no zone files

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

// Converter turns the records of one input into typed JSON. It remembers how the input writes its numbers and dates, so
// each input needs its own. It is not safe for concurrent use.
type Converter struct {
	// Widening lets a string field take a boolean too, as stored values need when their field becomes a string.
	Widening bool
	// Observe, if set, gets each number and date whose spelling depends on a decimal mark or a date order that is not
	// stated, with the path of its field. Those values are typed as null.
	Observe func(path string, kind Kind, text []byte)

	plan    *Plan
	reading wire.Reading
	zone    *time.Location
	// primary is the converter whose WithEarlier made this one, or nil.
	primary *Converter

	columns columnTree
	marks   inputMarks
	// borrowing lists the columns that have borrowed a reading from the stream's earlier files.
	borrowing []*columnState
	// exported says that the input is a table that Freshet wrote.
	exported bool

	// The other fields belong to the record that is being typed.

	// column is the state of the column whose value is being typed.
	column *columnState
	// ends is the result of FieldEnds.
	ends []int
	// limit is the length that the output must not pass.
	limit int
	depth int
	// jsonValues is a stack with a slot for each field of each JSON object that is open.
	jsonValues [][]byte
	// wireFields is a stack with the fields of each Protobuf message that is open.
	wireFields []wireField
	// number is scratch space for one number.
	number []byte
}

// NewConverter returns a converter, or says what is wrong with the reading options.
// With a nil plan it only checks the options.
func NewConverter(plan *Plan, reading wire.Reading) (*Converter, error) {
	c := new(Converter)
	return c, c.Reset(plan, reading)
}

// Reset makes c what NewConverter would return. It keeps c's memory and its time zone, since making those anew costs as
// much as typing a broker's message.
func (c *Converter) Reset(plan *Plan, reading wire.Reading) error {
	err := errors.Join(
		OneOf("new_columns", reading.NewColumns, wire.NewColumnsAdd, wire.NewColumnsHold, wire.NewColumnsIgnore),
		OneOf("decimal", reading.Decimal, ".", ","),
		OneOf("date_order", reading.DateOrder, "dmy", "mdy", "ymd"),
		OneOf("epoch", reading.Epoch, "s", "ms", "us", "ns"),
	)
	zone := c.zone
	if zone == nil || reading.TimeZone != c.reading.TimeZone {
		var zoneErr error
		zone, zoneErr = loadZone(reading.TimeZone)
		err = errors.Join(err, zoneErr)
	}
	if len(reading.Nulls) > 100 {
		err = errors.Join(err, errors.New("nulls may list 100 markers"))
	}
	reading.IgnoreUnknown = reading.IgnoresUnknown()
	*c = Converter{
		plan:       plan,
		reading:    reading,
		zone:       zone,
		columns:    columnTree{spare: c.columns.root.fields},
		ends:       c.ends[:0],
		jsonValues: c.jsonValues[:0],
		wireFields: c.wireFields[:0],
		number:     c.number[:0],
	}
	c.column = &c.columns.root
	return errors.Join(err, c.columns.applyOptions(plan, reading))
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fmt.Errorf(`time_zone %.60q is unknown; write one such as "Europe/Paris"`, name)
	}
	return zone, nil
}

// WithEarlier returns a second converter, for the records in which c finds an ambiguous cell. Where the options state
// nothing, it reads a column as the stream's earlier files were read. Earlier has the form of wire.Reading.Columns.
func (c *Converter) WithEarlier(earlier []string) (*Converter, error) {
	fallback, err := NewConverter(c.plan, c.reading.Over(wire.Reading{Columns: earlier}))
	fallback.primary = c
	return fallback, err
}

// OneOf checks the value of an option that may be empty.
func OneOf(option, value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf(`%s is %.40q; it must be one of "%s"`, option, value, strings.Join(allowed, `", "`))
}

// begin starts a record that is going to be appended to dst.
func (c *Converter) begin(dst []byte) {
	c.column = &c.columns.root
	c.limit = len(dst) + change.MaxValueBytes
	c.depth = 0
	c.ends = c.ends[:0]
	c.jsonValues = c.jsonValues[:0]
	c.wireFields = c.wireFields[:0]
}

// FieldEnds returns, for each top-level field that was typed of the last record, the offset after its value in the
// buffer. The result is valid until the next record.
func (c *Converter) FieldEnds() []int { return c.ends }

// checkSize is called while the output grows, because a small record can become a huge one when it is typed.
func (c *Converter) checkSize(dst []byte) *Error {
	if len(dst) > c.limit {
		return tooLarge()
	}
	return nil
}

func tooLarge() *Error { return reject("as typed JSON the record is past the limit of 4 MiB") }

func tooDeep() *Error { return reject("it nests past the limit of %d", rawjson.MaxDepth) }

// appendField appends the value of one field of a message. Each input format has its own.
type appendField func(dst []byte, f *Field) ([]byte, *Error)

// appendMessage appends an object with every field of a plan, in order.
func (c *Converter) appendMessage(dst []byte, p *Plan, appendValue appendField) ([]byte, *Error) {
	var given []bool
	if p.constrained {
		given = make([]bool, len(p.Fields))
	}
	parent := c.column
	columns := c.columns.fieldsOf(parent, p)
	dst = append(dst, '{')
	for i, f := range p.Fields {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, f.label...)
		if len(dst) > c.limit {
			return dst, tooLarge()
		}
		start := len(dst)
		c.column = &columns[i]
		var err *Error
		dst, err = appendValue(dst, f)
		if err != nil {
			return dst, err.within(f.Name)
		}
		if parent == &c.columns.root {
			c.ends = append(c.ends, len(dst))
		}
		if p.constrained {
			given[i] = rawjson.KindOf(dst[start:]) != rawjson.Null
		}
	}
	c.column = parent
	dst = append(dst, '}')
	if err := c.checkSize(dst); err != nil {
		return dst, err
	}
	return dst, p.checkConstraints(given)
}

// checkConstraints checks the oneofs and the required fields of a message. Given says which fields have a value.
func (p *Plan) checkConstraints(given []bool) *Error {
	if !p.constrained {
		return nil
	}
	chosen := map[string]string{}
	for i, f := range p.Fields {
		switch {
		case !given[i] && f.required:
			return reject("it is required, and has no value").within(f.Name)
		case !given[i] || f.oneof == "":
		case chosen[f.oneof] != "":
			return reject("%q has a value too, and oneof %s takes only one", chosen[f.oneof], f.oneof).within(f.Name)
		default:
			chosen[f.oneof] = f.Name
		}
	}
	return nil
}

func appendNull(dst []byte) []byte { return append(dst, "null"...) }
