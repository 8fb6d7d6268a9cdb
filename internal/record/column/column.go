// Package column maps a stream's message to the columns of a table, and reads changes
// by those columns. BigQuery, SQL tables and Parquet files all use it, so that a field
// has one name and one meaning wherever it lands.
//
// Map builds a Table, which has a column for each field and then the metadata columns. A
// target translates each Type into a type of its own. A Reader then turns a change into one
// Value for each column, or returns the reason to reject the change:
//
//	table, err := column.Map(plan, column.Layout{History: true})
//	reader := table.NewReader()
//	row, err := reader.Read(&commit.Changes[i]) // row[n] belongs to table.Columns[n]
//
// A row loses no member and no digit of its change. A target whose types are coarser than
// the fields declares that in Layout.Precision, and gets the missing digits in a column of
// their own. It rejects any other value that it cannot hold with Column.Refuse.
//
// The rows of a captured table are never rejected for a value. captured.go and captured_read.go say how.
// cells.go reads the answer of a query, whose columns are not those of one message.
package column

import (
	"fmt"

	"github.com/freshet-hub/freshet/internal/record/schema"
)

// The metadata columns, in the order in which they end a table. A field that has one of
// these names gets a column with an underscore after it.
const (
	Key     = "_key"
	Version = "_version"
	// Arrival is when the change came to the hub that first took it.
	Arrival = "_arrived_at"
	// Op is "put", "delete" or "expire". Only a history has it.
	Op = "_op"
)

// Remainders is the column that holds the digits which other columns were too coarse for. It
// follows the columns of the fields, and a table has it only if one of those may lose digits.
const Remainders = "_remainders"

// MaxAdded is the most columns that a table has besides those of the fields: Remainders and the metadata columns.
const MaxAdded = 5

// Type is the type of a column. It determines which members of a Value are set.
type Type uint8

// The types. There is one integer and one float, so that most widenings of a field
// leave its column alone.
const (
	// String sets Text, in UTF-8. An enum is its name.
	String Type = iota + 1
	// Bytes sets Text to the decoded bytes.
	Bytes
	// Bool sets Int to 0 or 1.
	Bool
	// Int sets Int.
	Int
	// Uint64 sets Int, which is to be read as unsigned, and Text to its digits.
	Uint64
	// Float sets Float, which may be NaN or infinite.
	Float
	// Decimal sets Text to a JSON number of any size, perhaps with an exponent.
	Decimal
	// Date sets Int to the days since 1970. A date lies in the years 1 to 9999.
	Date
	// Timestamp sets Int to the seconds since 1970, and Nanos. It has the range of a Date.
	Timestamp
	// Duration sets Int seconds and Nanos, which have the same sign, and Text to the seconds as a JSON number.
	Duration
	// JSON sets Text to one JSON value. It is the type of a Struct, a Value, a ListValue and
	// an Any, and of a message that is recursive, has no columns or is nested too deeply.
	JSON
	// Record sets Items, with one for each of the column's Columns.
	Record
)

// String describes the values of the type, for an error message.
func (t Type) String() string {
	return [...]string{
		"", "text", "base64", "true or false", "a 64-bit integer", "an unsigned 64-bit integer", "a 64-bit float",
		"a number", "a date", "a time with its zone", "a duration in seconds", "JSON", "an object",
	}[t]
}

// Column is one column, or one member of a Record.
type Column struct {
	// Name has only ASCII letters, digits and underscores, starts with no digit, and
	// differs from its neighbours' by more than case. With CapturedLayout.OwnNames it may have any
	// characters that need no escape in JSON.
	Name string
	// Description has at most 1,024 bytes.
	Description string
	Type        Type
	// Repeated says that the Value's Items are the elements of a list, each of Type. An element may be Null.
	Repeated bool
	// Map says that those elements are Records of "key" and "value".
	Map bool
	// Required says that a put always has a value for the column, if it has one for the enclosing record.
	Required bool
	// Columns are the members of a Record.
	Columns []*Column
	// Digits is the size that a Decimal of a captured table needs, if the target's decimals have a size.
	Digits Digits
	// BigQuery has the field's options that only BigQuery can honour.
	BigQuery struct{ Type, PolicyTags, Default string }

	// path is the dotted path of the field, for error messages.
	path  string
	field *schema.Field
	// kind is the field's type in typed JSON. An option may have given the column another Type.
	kind schema.Kind
	// wholeCollection says that a JSON column holds an entire list or map, and not one element.
	wholeCollection bool
	// hasIgnored says that the column holds JSON text from which ignored fields have to be removed.
	hasIgnored bool
	// limited says that the column, or one within it, may be too coarse for a value.
	limited bool
	members *members
	// nestedTag is the policy tag of some field within the message that the column holds, if any.
	nestedTag string
}

// Refuse returns the error for a value of c that does not fit.
func (c *Column) Refuse(format string, args ...any) error {
	return &schema.Error{Field: c.path, Reason: fmt.Sprintf(format, args...)}
}

// Field returns the dotted path of the column's field.
func (c *Column) Field() string { return c.path }

// Layout describes the kind of table that a target keeps.
type Layout struct {
	// History adds the column Op. Since a delete is then a row, no field's column is Required.
	History bool
	// Flat makes JSON of every message, list and map, which leaves no column a Record or Repeated.
	Flat bool
	// Naming is the target's rules for names.
	Naming Naming
	// Precision is how many digits the target's types hold.
	Precision Precision
	Captured  CapturedLayout
}

// Table is the columns of one message. It never changes, and is safe for concurrent use.
type Table struct {
	// Name is the message's option table_name, or empty.
	Name        string
	Description string
	// Columns has the columns that are filled from a change's value, and then the metadata columns.
	Columns []*Column
	// Fields counts the former: one for each field, and Remainders if the table has it.
	Fields int
	// Captured says that the columns are those of a captured table. Former has the names of the columns that it once
	// had, or that the target has no room for.
	Captured bool
	Former   []string

	root      *Column
	precision Precision
	naming    Naming
}

// members finds the columns of a message's members.
type members struct {
	plan *schema.Plan
	// slots has, for each field of the plan, the index of its column, or -1 if it is ignored.
	slots []int
}
