package export

import (
	"bytes"
	"errors"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// ErrIrregular says that a row has a member which a Closed table lacks, or that a batch's columns have lost the
// spelling of a value. The caller then starts again with the table Opened.
var ErrIrregular = errors.New("a row cannot be written from the expected columns")

// Encoder turns rows into the records that a Writer takes. A record is valid until the next call. An Encoder is not
// safe for concurrent use.
type Encoder struct {
	table      *Table
	header     *Header
	projection *query.Projection

	// cells and names are the columns that Load was given. The names are nil if they need no check.
	cells []cellWriter
	names *expr.Column
	// fittingNames is the last list of names that was found to be among the columns.
	fittingNames []byte

	record, object, key []byte
}

// NewEncoder returns an Encoder for the table's rows.
func (t *Table) NewEncoder() *Encoder {
	e := &Encoder{table: t, header: newHeader(t.Columns), cells: make([]cellWriter, len(t.Columns))}
	for i, c := range t.Columns {
		e.cells[i].asJSON = c.AsJSON
	}
	if len(t.Fields) > 0 {
		e.projection = query.NewProjection(t.Fields)
	}
	return e
}

// Row encodes a stored row, or a row of a page.
func (e *Encoder) Row(row *change.Change) ([]byte, error) {
	if e.projection != nil {
		e.object = e.projection.Append(e.object[:0], row.Document())
		row = e.objectRow(row.Key, row.Version)
	}
	if e.table.Format == JSONLines {
		e.record = append(wire.AppendRow(e.record[:0], row), '\n')
		return e.record, nil
	}
	object := row.Value
	if row.JSON {
		object = oneLine(rawjson.Trim(object))
	}
	if !row.JSON || rawjson.KindOf(object) != rawjson.Object {
		e.object = AppendObject(e.object[:0], object, row.JSON)
		object = e.object
	}
	e.key = append(e.key[:0], row.Key...)
	if !e.table.HasLines() {
		e.record = spill.AppendRecord(e.record[:0], e.key, object)
		return e.record, nil
	}
	cells := e.header.Cells(object)
	if len(cells) > len(e.table.Columns) {
		return nil, ErrIrregular
	}
	e.record = appendLine(e.record[:0], e.key, cells, e.table.Columns)
	return e.record, nil
}

// objectRow returns a row whose value is e.object.
func (e *Encoder) objectRow(key string, version change.Version) *change.Change {
	return &change.Change{Key: key, Value: e.object, JSON: true, ContentType: change.JSONType, Version: version}
}

// Values encodes a computed row, or a group if the key is empty. It takes a value for each column.
func (e *Encoder) Values(key []byte, version change.Version, values []expr.Value) ([]byte, error) {
	if e.table.Format == CSV {
		e.record = appendKey(e.record[:0], key)
		for _, v := range values {
			e.record = append(appendValue(e.record, v, false), ',')
		}
		e.record = endRow(e.record, 0)
		return e.record, nil
	}
	e.object = append(e.object[:0], '{')
	for i, v := range values {
		e.object = v.AppendJSON(rawjson.AppendName(e.object, e.table.Columns[i].Name))
	}
	e.object = oneLine(append(e.object, '}'))
	return e.Row(e.objectRow(string(key), version))
}

// Load takes a batch's columns for the table's Inputs, of which some rows will be passed to LoadedRow.
func (e *Encoder) Load(columns []expr.Column, rows int) error {
	for i := range e.cells {
		e.cells[i].load(&columns[i], rows)
		if !e.cells[i].keepsSpelling() {
			return ErrIrregular
		}
	}
	e.names = nil
	if len(columns) > len(e.cells) {
		e.names = &columns[len(e.cells)]
		if e.names.Codes != nil && e.names.Entries() == 1 && e.fits(e.names.Entry(0)) {
			e.names = nil
		}
	}
	return nil
}

// LoadedRow encodes a row of the columns that Load was given.
func (e *Encoder) LoadedRow(key []byte, row int) ([]byte, error) {
	if e.names != nil && !e.fits(e.names.At(row)) {
		return nil, ErrIrregular
	}
	e.record = endLine(appendCells(appendKey(e.record[:0], key), e.cells, row))
	return e.record, nil
}

// fits reports whether a value of expr.FromNames lists only columns of the table.
func (e *Encoder) fits(names expr.Value) bool {
	if names.Kind() != expr.String {
		return false
	}
	if bytes.Equal(names.Text(), e.fittingNames) {
		return true
	}
	for rest := names.Text(); len(rest) > 0; {
		var name []byte
		name, rest, _ = bytes.Cut(rest, []byte(","))
		if _, known := e.header.index[string(name)]; !known {
			return false
		}
	}
	e.fittingNames = append(e.fittingNames[:0], names.Text()...)
	return true
}
