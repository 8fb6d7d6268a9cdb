package parquetfile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/freshet-hub/freshet/internal/record/column"
)

// A decimal has the 38 digits that readers keep exact, in 16 bytes.
const (
	DecimalDigits   = DecimalWhole + DecimalFraction
	DecimalWhole    = 20
	DecimalFraction = 18
	decimalBytes    = 16
)

// Precision has times in microseconds. Parquet's nanoseconds reach only from 1677 to 2262,
// and files with the two units cannot be read as one data set by every reader.
var Precision = column.Precision{MicroTimestamps: true, MicroDurations: true, DecimalPlaces: DecimalFraction}

// Captured gives a retyped column another name, since files in which one name has two types cannot be read as
// one data set.
var Captured = column.CapturedLayout{
	OwnNames:    true,
	Decimal:     column.Digits{Whole: DecimalWhole, Fraction: DecimalFraction},
	MaxFraction: DecimalDigits,
}

// DigitsOf returns the size of a decimal column.
func DigitsOf(c *column.Column) column.Digits { return cmp.Or(c.Digits, Captured.Decimal) }

// group is a parquet.Group that keeps its fields in the order of the columns, and not of their names.
type group struct {
	parquet.Group
	fields []parquet.Field
}

func (g group) Fields() []parquet.Field { return g.fields }

func groupOf(columns []*column.Column) parquet.Node {
	g := group{Group: parquet.Group{}}
	for _, c := range columns {
		g.Group[c.Name] = parquet.Optional(nodeOf(c))
	}
	sorted := g.Group.Fields()
	for _, c := range columns {
		at, _ := slices.BinarySearchFunc(sorted, c.Name, func(f parquet.Field, name string) int {
			return strings.Compare(f.Name(), name)
		})
		g.fields = append(g.fields, sorted[at])
	}
	return g
}

// nodeOf makes all but a map's key optional, so that files of a schema that grew can be read together.
func nodeOf(c *column.Column) parquet.Node {
	switch {
	case c.Map:
		return parquet.Map(elementOf(c.Columns[0]), parquet.Optional(elementOf(c.Columns[1])))
	case c.Repeated:
		return parquet.List(parquet.Optional(elementOf(c)))
	}
	return elementOf(c)
}

func elementOf(c *column.Column) parquet.Node {
	switch c.Type {
	case column.Record:
		return groupOf(c.Columns)
	case column.Bytes:
		return parquet.Leaf(parquet.ByteArrayType)
	case column.Bool:
		return parquet.Leaf(parquet.BooleanType)
	case column.Int, column.Duration:
		return parquet.Int(64)
	case column.Uint64:
		return parquet.Uint(64)
	case column.Float:
		return parquet.Leaf(parquet.DoubleType)
	case column.Decimal:
		physical := parquet.FixedLenByteArrayType(decimalBytes)
		return parquet.Decimal(DigitsOf(c).Fraction, DecimalDigits, physical)
	case column.Date:
		return parquet.Date()
	case column.Timestamp:
		return parquet.Timestamp(parquet.Microsecond)
	case column.JSON:
		return parquet.JSON()
	}
	return parquet.String()
}
