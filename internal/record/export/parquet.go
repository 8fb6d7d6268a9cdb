package export

// A column of a Parquet file has one type, and no value may be lost to it. So a column gets the first type of a list
// that holds all of its values: the type from the schema or the expression if there is one, and then a boolean, an
// integer, a double, a decimal, a string and finally JSON, which holds anything.

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/parquetfile"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// A row group is held in memory until it is written, and its description until the file ends. So the groups of a
	// file with many columns are larger, which makes them fewer.
	groupBytesPerColumn = 128 << 10
	minGroupBytes       = 4 << 20
	maxGroupBytes       = 16 << 20
	// maxFooterBytes bounds those descriptions.
	maxFooterBytes = 64 << 20
	// maxBoundBytes is the size of the largest value that the file's footer may repeat as a column's bound.
	maxBoundBytes = 1 << 10
)

var errLargeFooter = wire.Errorf(wire.LimitExceeded,
	"the Parquet file's footer is past the limit of 64 MiB; export fewer rows or columns at a time")

// candidate is a type that has held all values of a column so far.
type candidate struct {
	column *column.Column
	// only, unless it is rawjson.Null, is the one kind of JSON that the type takes.
	only rawjson.Kind
	// cuts says that some value has more digits than the type, which go into column.Remainders.
	cuts bool
}

// typeFinder learns the types of the columns from their values.
type typeFinder struct {
	reader *column.CellReader
	// candidates has, for each column, its declared type if that holds all values, and the other types that do.
	candidates [][]candidate
	hasValues  []bool
	inferred   []candidate
	largest    int
	digits     []byte
}

func newTypeFinder(known []Column) *typeFinder {
	f := &typeFinder{reader: column.NewCellReader(parquetfile.Precision, parquetfile.DecimalWhole)}
	f.inferred = []candidate{
		{column: column.OfKind(schema.Bool), only: rawjson.Bool},
		{column: column.OfKind(schema.Int64), only: rawjson.Number},
		{column: column.OfKind(schema.Double), only: rawjson.Number},
		{column: column.OfKind(schema.Decimal), only: rawjson.Number},
		{column: column.OfKind(schema.String), only: rawjson.String},
	}
	for _, c := range f.inferred {
		f.reader.Prepare(c.column)
	}
	for _, c := range known {
		f.add(c.declaredType())
	}
	return f
}

// declaredType returns the type that the schema or the expression gives a column, or nil.
func (c *Column) declaredType() *column.Column {
	switch {
	case c.Partial || c.Kind == expr.Any || c.Kind == expr.Null:
		return nil
	case c.field != nil:
		return column.OfField(c.field)
	}
	return column.OfKind(schema.KindOfExpr(c.Kind))
}

func (f *typeFinder) add(declared *column.Column) {
	var candidates []candidate
	if declared != nil {
		f.reader.Prepare(declared)
		candidates = append(candidates, candidate{column: declared})
	}
	f.candidates = append(f.candidates, append(candidates, f.inferred...))
	f.hasValues = append(f.hasValues, false)
}

// observe drops the candidates that cannot hold a row's cells.
func (f *typeFinder) observe(cells [][]byte) {
	for i, cell := range cells {
		if i == len(f.candidates) {
			f.add(nil)
		}
		kind := rawjson.KindOf(cell)
		if kind == rawjson.Null {
			continue
		}
		f.hasValues[i] = true
		f.largest = max(f.largest, len(cell))
		plain := plainTypes(kind, cell)
		kept := f.candidates[i][:0]
		for _, c := range f.candidates[i] {
			if (c.only == rawjson.Null || c.only == kind) && (c.isAmong(plain) || f.holds(&c, cell)) {
				kept = append(kept, c)
			}
		}
		f.candidates[i] = kept
	}
}

// typeSet has a bit for each of some column types.
type typeSet uint16

// plainTypes returns types that are sure to hold a cell. It spares most cells the cost of being read for each type.
func plainTypes(kind rawjson.Kind, cell []byte) typeSet {
	const fractions = 1<<column.Float | 1<<column.Decimal
	switch {
	case kind == rawjson.Bool:
		return 1 << column.Bool
	case kind == rawjson.String && bytes.IndexByte(cell, '\\') < 0:
		return 1 << column.String
	case kind != rawjson.Number || !isShortNumber(cell):
		return 0
	case slices.Contains(cell, '.'):
		return fractions
	}
	return fractions | 1<<column.Int
}

func (c *candidate) isAmong(types typeSet) bool {
	return !c.column.Repeated && types&(1<<c.column.Type) != 0
}

func (f *typeFinder) holds(c *candidate, cell []byte) bool {
	if c.only == rawjson.Number && c.column.Type == column.Int && isShortNumber(cell) {
		return false // The number has a point, which it keeps even if only zeros follow.
	}
	fits, cuts := f.reader.Fits(c.column, cell)
	c.cuts = c.cuts || cuts
	if fits && c.only == rawjson.Number && c.column.Type == column.Float {
		return f.survivesAsDouble(cell)
	}
	return fits
}

// isShortNumber reports whether a number has no exponent, and so few digits that a double and a decimal hold it.
func isShortNumber(number []byte) bool {
	return len(number) <= 15 && !slices.ContainsFunc(number, func(b byte) bool { return b > '9' })
}

// survivesAsDouble reports whether the nearest double is written with the same digits as a number.
func (f *typeFinder) survivesAsDouble(number []byte) bool {
	double, _ := strconv.ParseFloat(string(number), 64) // The number is known to be in range.
	f.digits = strconv.AppendFloat(f.digits[:0], double, 'e', -1, 64)
	_, digits, exponent := rawjson.Digits(number)
	_, doubleDigits, doubleExponent := rawjson.Digits(f.digits)
	return digits == doubleDigits && exponent == doubleExponent
}

// choose returns the columns with their types and names, and whether any of them cuts digits off.
func (f *typeFinder) choose(names []string) (columns []*column.Column, cuts bool) {
	taken := map[string]bool{"": true, column.Key: true, column.Remainders: true}
	for i, name := range names {
		chosen := candidate{column: column.OfKind(schema.Value)}
		if len(f.candidates[i]) > 0 {
			chosen = f.candidates[i][0]
		}
		if !f.hasValues[i] && chosen.only != rawjson.Null {
			chosen = candidate{column: column.OfKind(schema.String)}
		}
		// DuckDB ignores the case of a name.
		for taken[strings.ToLower(name)] {
			name += "_"
		}
		taken[strings.ToLower(name)] = true
		named := *chosen.column
		named.Name = name
		columns = append(columns, &named)
		cuts = cuts || chosen.cuts
	}
	return columns, cuts
}

func (w *Writer) writeParquet(records *spill.Iterator) error {
	members, cuts := w.types.choose(w.header.Names)
	var columns []*column.Column
	if w.table.Keyed {
		columns = append(columns, &column.Column{Name: column.Key, Type: column.String})
	}
	columns = append(columns, members...)
	if cuts {
		columns = append(columns, &column.Column{Name: column.Remainders, Type: column.JSON})
	}
	file := parquetfile.NewWriter(w.output.To, columns, parquetfile.Options{
		GroupBytes: min(max(groupBytesPerColumn*len(columns), minGroupBytes), maxGroupBytes),
		NoBounds:   w.types.largest > maxBoundBytes,
	})
	var row []column.Value
	for records.Next() {
		values, err := w.types.reader.Read(members, w.header.Unpack(records.Value()))
		if err != nil {
			return err
		}
		row = row[:0]
		if w.table.Keyed {
			row = append(row, column.Value{Text: records.Key()})
		}
		row = append(row, values...)
		rejection, err := file.Add(row)
		if err := errors.Join(rejection, err); err != nil {
			return err
		}
		if file.FooterBytes() > maxFooterBytes {
			return errLargeFooter
		}
		if err := w.output.Hold(w.bytes() + file.Bytes()); err != nil {
			return err
		}
	}
	if err := records.Err(); err != nil {
		return err
	}
	return file.Close()
}
