package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
)

// The formats of an upload, as its Content-Type names them.
const (
	CSV       = "text/csv"
	TSV       = "text/tab-separated-values"
	JSON      = change.JSONType
	JSONLines = "application/x-ndjson"
	Protobuf  = "application/x-protobuf"
	// DelimitedProtobuf is a series of messages, each preceded by its length as a varint.
	DelimitedProtobuf = Protobuf + "; delimited=true"
)

// Parquet is the media type of a Parquet file. The whole answer of a query can be had as CSV, JSONLines or Parquet.
const Parquet = "application/vnd.apache.parquet"

// Stream defines a stream: the schema that types incoming records, and the template that gives them their keys.
type Stream struct {
	// Schema is .proto text. It is empty in an Inferred stream that has had no input yet.
	Schema string `json:"schema"`
	// Imports holds the text of the files that Schema imports, by import path.
	// Those under google/protobuf and google/type are built in.
	Imports map[string]string `json:"imports,omitempty"`
	// Message names the record's message in Schema. It may be omitted if there is only one candidate.
	Message string `json:"message,omitzero"`
	// Key is a template such as "shop/orders/{id}". Empty means "NAME/{@id}".
	Key string `json:"key,omitzero"`
	// Transform filters and reshapes each record before it gets its key.
	Transform Transform `json:"transform,omitempty"`
	// Derived is set by the hub if there is a Transform. It has a schema if the steps change any field.
	Derived *Derived `json:"derived,omitzero"`
	// TTL, if set, is how long the stream's keys live.
	TTL Duration `json:"ttl,omitzero"`
	// Inferred is true if the schema was inferred from a file. A later load may then widen it.
	Inferred bool `json:"inferred,omitzero"`
	// Former lists the names that fields had before they were renamed or dropped. A definition without the list keeps
	// the one that the stream has.
	Former []FormerField `json:"former,omitempty"`
	// Table is set by the hub, for the stream of a captured table.
	Table *CapturedTable `json:"table,omitzero"`
	Reading
}

// Reading holds the options for parsing a stream's input. An upload may override each of them with the query parameter
// of the same name.
type Reading struct {
	// NewColumns is NewColumnsAdd, NewColumnsHold or NewColumnsIgnore. Empty means the first for an inferred stream,
	// and the second for any other.
	NewColumns string `json:"new_columns,omitzero"`
	// IgnoreUnknown is another spelling of NewColumnsIgnore.
	IgnoreUnknown bool `json:"ignore_unknown,omitzero"`
	// Nulls lists the cell texts that mean null in any column.
	Nulls []string `json:"nulls,omitempty"`
	// Decimal is the decimal mark: "." or ",".
	Decimal string `json:"decimal,omitzero"`
	// DateOrder is "dmy", "mdy" or "ymd".
	DateOrder string `json:"date_order,omitzero"`
	// Columns sets the decimal mark or the date order of individual fields, as in "weight=point", "price=comma" and
	// "order.placed=dmy". The field "*" stands for all others.
	Columns []string `json:"columns,omitempty"`
	// TimeZone is the IANA zone for times that do not specify one. Empty means UTC.
	TimeZone string `json:"time_zone,omitzero"`
	// Epoch is the unit of times given as numbers: "s", "ms", "us" or "ns".
	Epoch string `json:"epoch,omitzero"`
	// Charset is the encoding of text that has no byte order mark. Empty means UTF-8.
	Charset string `json:"charset,omitzero"`
	// Separator is "comma", "semicolon", "tab" or "bar". Empty means that it is detected from the header.
	Separator string `json:"separator,omitzero"`
	// Quote is "double", "single" or "none". Empty means "double", except that input in which the quotes could also be
	// plain text is refused.
	Quote string `json:"quote,omitzero"`
	// Escape is "backslash" or "none". Empty means "none".
	Escape string `json:"escape,omitzero"`
	// PadRows reads a row that is too short as if its last cells were empty.
	PadRows bool `json:"pad_rows,omitzero"`
	// MissingColumns decides about a table that lacks a column which the stream's previous table had. "allow" loads
	// it, and "hold", the default, refuses it.
	MissingColumns string `json:"missing_columns,omitzero"`
	// NoHeader means that a table has no header, and that its columns are in the order of the schema's fields.
	NoHeader bool `json:"no_header,omitzero"`
	// HeaderLine is the line number of a table's header. Zero means that it is found with the help of the schema.
	HeaderLine int `json:"header_line,omitzero"`
	// Records is the path of the array that holds a JSON document's records, or "." if
	// the document is itself the record.
	Records string `json:"records,omitzero"`
}

// IgnoresUnknown reports whether columns and members that the schema lacks are left out.
func (r Reading) IgnoresUnknown() bool { return r.IgnoreUnknown || r.NewColumns == NewColumnsIgnore }

// Over returns r with each unset option taken from base.
func (r Reading) Over(base Reading) Reading {
	if r.Nulls == nil {
		r.Nulls = base.Nulls
	}
	r.Columns = r.columnsOver(base.Columns)
	r.Quote = cmp.Or(r.Quote, base.Quote)
	r.Escape = cmp.Or(r.Escape, base.Escape)
	r.PadRows = r.PadRows || base.PadRows
	r.MissingColumns = cmp.Or(r.MissingColumns, base.MissingColumns)
	if r.NewColumns == "" && !r.IgnoreUnknown {
		r.NewColumns = base.NewColumns
		r.IgnoreUnknown = base.IgnoreUnknown
	}
	r.NoHeader = r.NoHeader || base.NoHeader && r.HeaderLine == 0
	r.Decimal = cmp.Or(r.Decimal, base.Decimal)
	r.DateOrder = cmp.Or(r.DateOrder, base.DateOrder)
	r.TimeZone = cmp.Or(r.TimeZone, base.TimeZone)
	r.Epoch = cmp.Or(r.Epoch, base.Epoch)
	r.Charset = cmp.Or(r.Charset, base.Charset)
	r.Separator = cmp.Or(r.Separator, base.Separator)
	r.HeaderLine = cmp.Or(r.HeaderLine, base.HeaderLine)
	r.Records = cmp.Or(r.Records, base.Records)
	return r
}

// columnsOver returns r.Columns followed by the entries of base that r does not override. An entry is overridden by
// one for the same field, or by r's general Decimal or DateOrder.
func (r Reading) columnsOver(base []string) []string {
	if len(base) == 0 {
		return r.Columns
	}
	stated := map[string]bool{}
	for _, entry := range r.Columns {
		field, _ := SplitColumn(entry)
		stated[field] = true
	}
	columns := slices.Clone(r.Columns)
	for _, entry := range base {
		field, value := SplitColumn(entry)
		general := r.DateOrder
		if value == "point" || value == "comma" {
			general = r.Decimal
		}
		if !stated[field] && general == "" {
			columns = append(columns, entry)
		}
	}
	return columns
}

// SplitColumn returns the two parts of an entry of Reading.Columns.
func SplitColumn(entry string) (field, value string) {
	at := strings.LastIndexByte(entry, '=')
	return entry[:max(at, 0)], entry[at+1:]
}

// Inferred is the response to POST /v1/infer.
type Inferred struct {
	// Schema is .proto text with one record message.
	Schema string `json:"schema"`
	// Columns is the value of Reading.Columns that the input needs, if any.
	Columns []string `json:"columns,omitempty"`
	// Decimal and DateOrder are set if all entries of Columns agree on them.
	Decimal   string `json:"decimal,omitzero"`
	DateOrder string `json:"date_order,omitzero"`
	// Notes explain the choices that were made, and what the user may want to change.
	Notes   []string `json:"notes,omitempty"`
	Records int      `json:"records"`
}
