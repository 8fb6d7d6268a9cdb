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
	// DelimitedProtobuf is messages that each follow their length as a varint.
	DelimitedProtobuf = Protobuf + "; delimited=true"
)

// Stream defines a named way in.
type Stream struct {
	// Schema is .proto text.
	Schema string `json:"schema"`
	// Imports holds the text of the files that Schema imports, by import path.
	// Those under google/protobuf and google/type are built in.
	Imports map[string]string `json:"imports,omitempty"`
	// Message may be left out when Schema leaves no doubt.
	Message string `json:"message,omitzero"`
	// Key is a template such as "shop/orders/{id}". Empty means "NAME/{@id}".
	Key string `json:"key,omitzero"`
	// TTL, if set, is how long the stream's keys live.
	TTL Duration `json:"ttl,omitzero"`
	// Inferred says that the schema came from a file, and that load may widen it.
	Inferred bool `json:"inferred,omitzero"`
	Reading
}

// Reading says how a stream's input is read. An upload may override any of it
// with query parameters of the same names.
type Reading struct {
	// IgnoreUnknown passes over columns and members that the schema lacks.
	IgnoreUnknown bool `json:"ignore_unknown,omitzero"`
	// Nulls are cells that mean no value, in any column.
	Nulls []string `json:"nulls,omitempty"`
	// Decimal is the decimal mark: "." or ",".
	Decimal string `json:"decimal,omitzero"`
	// DateOrder is "dmy", "mdy" or "ymd".
	DateOrder string `json:"date_order,omitzero"`
	// Columns gives single fields a decimal mark or a date order of their own, as in
	// "weight=point", "price=comma", "order.placed=dmy". The field "*" stands for all others.
	Columns []string `json:"columns,omitempty"`
	// TimeZone is the IANA zone of times that name none. Empty means UTC.
	TimeZone string `json:"time_zone,omitzero"`
	// Epoch is the unit of times given as numbers: "s", "ms", "us" or "ns".
	Epoch string `json:"epoch,omitzero"`
	// Charset is that of text with no byte order mark. Empty means UTF-8.
	Charset string `json:"charset,omitzero"`
	// Separator is "comma", "semicolon", "tab" or "bar". Empty means that the header tells.
	Separator string `json:"separator,omitzero"`
	// Quote is "double", "single" or "none". Empty means "double", unless a quote may as well be text.
	Quote string `json:"quote,omitzero"`
	// Escape is "backslash" or "none". Empty means "none".
	Escape string `json:"escape,omitzero"`
	// PadRows reads a row that is too short as if its last cells were empty.
	PadRows bool `json:"pad_rows,omitzero"`
	// MissingColumns is "allow" to load a table that lacks a column of the stream's previous one. Empty means "hold".
	MissingColumns string `json:"missing_columns,omitzero"`
	// NoHeader says that a table's columns are in field order.
	NoHeader bool `json:"no_header,omitzero"`
	// HeaderLine is the line of a table's header. Zero means that the schema tells.
	HeaderLine int `json:"header_line,omitzero"`
	// Records is the path of the array that holds a JSON document's records, or "." if
	// the document is itself the record.
	Records string `json:"records,omitzero"`
}

// Over returns r with what it leaves unset taken from base.
func (r Reading) Over(base Reading) Reading {
	if r.Nulls == nil {
		r.Nulls = base.Nulls
	}
	r.Columns = r.columnsOver(base.Columns)
	r.Quote, r.Escape = cmp.Or(r.Quote, base.Quote), cmp.Or(r.Escape, base.Escape)
	r.PadRows = r.PadRows || base.PadRows
	r.MissingColumns = cmp.Or(r.MissingColumns, base.MissingColumns)
	r.IgnoreUnknown = r.IgnoreUnknown || base.IgnoreUnknown
	r.NoHeader = r.NoHeader || base.NoHeader && r.HeaderLine == 0
	r.Decimal, r.DateOrder = cmp.Or(r.Decimal, base.Decimal), cmp.Or(r.DateOrder, base.DateOrder)
	r.TimeZone, r.Epoch = cmp.Or(r.TimeZone, base.TimeZone), cmp.Or(r.Epoch, base.Epoch)
	r.Charset, r.Separator = cmp.Or(r.Charset, base.Charset), cmp.Or(r.Separator, base.Separator)
	r.HeaderLine, r.Records = cmp.Or(r.HeaderLine, base.HeaderLine), cmp.Or(r.Records, base.Records)
	return r
}

// columnsOver returns r's Columns, and those of base that r says nothing about.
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

// Inferred is the answer to POST /v1/infer.
type Inferred struct {
	// Schema is .proto text with one record message.
	Schema string `json:"schema"`
	// Columns is the reading option that the input needs, if any.
	Columns []string `json:"columns,omitempty"`
	// Decimal and DateOrder sum up Columns, where all of them agree.
	Decimal   string `json:"decimal,omitzero"`
	DateOrder string `json:"date_order,omitzero"`
	// Notes say what was chosen, and what the user may want to change.
	Notes   []string `json:"notes,omitempty"`
	Records int      `json:"records"`
}
