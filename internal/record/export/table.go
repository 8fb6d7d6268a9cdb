package export

import (
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/query"
)

// Format is the format of an answer, under the name that users give it.
type Format string

// The formats.
const (
	CSV       Format = "csv"
	JSONLines Format = "jsonl"
	Parquet   Format = "parquet"
)

// maxGuessedColumns bounds the columns that a guess has the column cache build. Rows with more probably use their
// members as a map, so that later rows would have others.
const maxGuessedColumns = 1000

// Table describes an answer before its rows are read. It travels between nodes as JSON.
type Table struct {
	Format Format `json:"format"`
	// Keyed says that each row has a key, which becomes the first column. Groups have none.
	Keyed bool `json:"keyed"`
	// Fields, if set, are the only paths of a stored row that are kept.
	Fields []query.Path `json:"fields,omitzero"`
	// Columns are the columns that are known. Unless the table is Closed, the rows' other members follow them.
	Columns []Column `json:"columns,omitzero"`
	// Closed says that the rows are expected to have no other members. An Encoder fails with ErrIrregular if one has.
	Closed bool `json:"closed"`
}

// Column is one top-level member of the rows.
type Column struct {
	Name string    `json:"name"`
	Kind expr.Kind `json:"kind"`
	// AsJSON says that a load parses the column's cells as JSON, so that CSV has to spell even a string as JSON.
	AsJSON bool `json:"as_json,omitzero"`
	// Partial says that the rows have only some paths within the member.
	Partial bool `json:"partial,omitzero"`
	// field is the field whose values the column has, if there is one. Only a Writer needs it.
	field *schema.Field
}

// OfStoredRows returns the table of an answer that has stored values, or only some paths of them. The plan is the
// schema of those values, and may be nil.
func OfStoredRows(format Format, plan *schema.Plan, fields []query.Path) *Table {
	t := &Table{Format: format, Keyed: true, Fields: fields}
	if plan == nil {
		return t
	}
	t.Closed = true
	if len(fields) == 0 {
		for _, f := range plan.Fields {
			t.Columns = append(t.Columns, columnOf(f))
		}
		return t
	}
	for _, path := range fields {
		if slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Name == path[0] }) {
			continue
		}
		c := Column{Name: path[0], Kind: expr.Any}
		if f := plan.Field(path[0]); f != nil {
			c = columnOf(f)
		}
		c.Partial = isPartial(c.Name, fields)
		t.Columns = append(t.Columns, c)
	}
	return t
}

func columnOf(f *schema.Field) Column {
	c := Column{Name: f.Name, Kind: f.Kind.ExprKind(), AsJSON: f.HoldsJSON(), field: f}
	switch {
	case f.MapKey != nil:
		c.Kind = expr.Object
	case f.List:
		c.Kind = expr.List
	}
	return c
}

// OfComputed returns the table of an answer that has groups or computed rows. The caller adds its columns.
func OfComputed(format Format, grouped bool) *Table {
	return &Table{Format: format, Keyed: !grouped, Closed: true}
}

// AddComputed adds a column for the results of an expression.
func (t *Table) AddComputed(name string, typ expr.Type) {
	c := Column{Name: name, Kind: typ.Kind}
	if origin, ok := typ.Origin.(schema.Origin); ok {
		c.field = origin.Field
		if origin.Element {
			element := *origin.Field
			element.MapKey = nil
			c.field = &element
		}
	}
	t.Columns = append(t.Columns, c)
}

// Opened returns a table like t that takes rows with any members.
func (t *Table) Opened() *Table {
	opened := *t
	opened.Closed = false
	return &opened
}

// NeedsGuess reports whether the table would be written faster if its columns were known.
func (t *Table) NeedsGuess() bool { return t.Format == CSV && !t.Closed }

// Guessed returns a Closed table with the columns that the answer's first rows have, or t if it needs no guess.
func (t *Table) Guessed(first []change.Change) *Table {
	var header Header
	for i := range first {
		header.Cells(rawjson.Trim(first[i].Document()))
	}
	// Inputs would not notice a path that only later rows have, and a row that is no object has a column of its own.
	noObject := func(row change.Change) bool { return rawjson.KindOf(rawjson.Trim(row.Document())) != rawjson.Object }
	lacksField := func(path query.Path) bool { return !slices.Contains(header.Names, path[0]) }
	if !t.NeedsGuess() || len(header.Names) == 0 || len(header.Names) > maxGuessedColumns ||
		slices.ContainsFunc(first, noObject) || slices.ContainsFunc(t.Fields, lacksField) {
		return t
	}
	guessed := &Table{Format: t.Format, Keyed: t.Keyed, Fields: t.Fields, Closed: true}
	for _, name := range header.Names {
		c := Column{Name: name, Kind: expr.Any, Partial: isPartial(name, t.Fields)}
		guessed.Columns = append(guessed.Columns, c)
	}
	return guessed
}

// isPartial reports whether some fields are chosen, and a whole member is not among them.
func isPartial(name string, fields []query.Path) bool {
	isWhole := func(path query.Path) bool { return len(path) == 1 && path[0] == name }
	return len(fields) > 0 && !slices.ContainsFunc(fields, isWhole)
}

// HasLines reports whether a record is a finished line.
func (t *Table) HasLines() bool { return t.Format == JSONLines || t.Format == CSV && t.Closed }

// Inputs returns the inputs from which Encoder.Load can encode stored rows, or nil if it takes whole rows.
func (t *Table) Inputs() []expr.Input {
	if t.Format != CSV || !t.Closed || slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Partial }) {
		return nil
	}
	var inputs []expr.Input
	for _, c := range t.Columns {
		inputs = append(inputs, expr.Input{Path: []string{c.Name}, Type: expr.Type{Kind: c.Kind}})
	}
	if len(t.Fields) == 0 {
		inputs = append(inputs, expr.Input{Source: expr.FromNames, Type: expr.Type{Kind: expr.String}})
	}
	return inputs
}
