package bucket

// The Parquet files of a sink are one data set, although they are never rewritten and the schema changes. One rule
// keeps them so: a column keeps its name only while readers convert all its earlier values exactly. A field that gets
// any other type continues in a second column, such as n_v2. sink_schema_file.go shows readers the result.
//
// A new folder for each schema would be simpler. But whoever reads the old folder would stop getting rows, without an
// error, whenever a sender adds a column.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/parquetfile"
)

// fileColumn is a column that some files have. The JSON names are stored.
type fileColumn struct {
	Name string `json:"n"`
	// First is the name of the field's first column, if this is a later one.
	First string `json:"f,omitzero"`
	// Type is the type's name in typeNames.
	Type     string `json:"t"`
	Repeated bool   `json:"r,omitzero"`
	Map      bool   `json:"m,omitzero"`
	// Places is the number of a decimal's digits after the point.
	Places  int          `json:"p,omitzero"`
	Columns []fileColumn `json:"c,omitzero"`
}

// typeNames has the stored name of each type. A duration is an integer in Parquet, but not one that may be widened.
var typeNames = [...]string{
	column.String:    "string",
	column.Bytes:     "bytes",
	column.Bool:      "bool",
	column.Int:       "int",
	column.Uint64:    "uint",
	column.Float:     "float",
	column.Decimal:   "decimal",
	column.Date:      "date",
	column.Timestamp: "timestamp",
	column.Duration:  "duration",
	column.JSON:      "json",
	column.Record:    "record",
}

// readableAs lists, for a type, the wider ones to which pandas and DuckDB both convert it. They fail on others, or
// change the value: the double 0.1 becomes the decimal 0.100000000000000006.
var readableAs = map[string][]string{
	"int":  {"uint", "decimal", "float", "string"},
	"uint": {"decimal", "string"},
	"bool": {"string"},
	"date": {"timestamp", "string"},
}

func (f fileColumn) widensTo(other fileColumn) bool {
	// A decimal with more places has too few digits before the point for every integer.
	return slices.Contains(readableAs[f.Type], other.Type) && other.Places <= parquetfile.DecimalFraction
}

// takes reports whether the values of c can go under the name of f. A partition that lags behind the others still
// writes the narrower type.
func (f fileColumn) takes(c *column.Column) bool {
	other := describeColumn(c)
	switch {
	case f.Repeated != other.Repeated || f.Map != other.Map:
		return false
	case f.Map:
		// The key and the value of a map cannot have other names.
		return f.Columns[0].Type == typeNames[c.Columns[0].Type] && f.Columns[1].takes(c.Columns[1])
	}
	return f.Type == other.Type && f.Places == other.Places || f.widensTo(other) || other.widensTo(f)
}

// describeColumn returns the description of a column without its members.
func describeColumn(c *column.Column) fileColumn {
	f := fileColumn{Name: c.Name, Type: typeNames[c.Type], Repeated: c.Repeated, Map: c.Map}
	if c.Type == column.Decimal {
		f.Places = parquetfile.DigitsOf(c).Fraction
	}
	return f
}

// nameColumns renames, at any depth, each column that cannot keep its name beside those of the earlier files. It
// returns the description of the result, and calls created for each second column that no earlier file has.
func nameColumns(columns []*column.Column, earlier []fileColumn, created func(*column.Column)) []fileColumn {
	isTaken := func(name string) bool {
		return slices.ContainsFunc(earlier, func(f fileColumn) bool { return strings.EqualFold(f.Name, name) }) ||
			slices.ContainsFunc(columns, func(c *column.Column) bool { return strings.EqualFold(c.Name, name) })
	}
	named := make([]fileColumn, len(columns))
	for i, c := range columns {
		first := c.Name
		var continued fileColumn
		for _, f := range earlier {
			if cmp.Or(f.First, f.Name) == first && f.takes(c) {
				continued = f
			}
		}
		switch {
		case continued.Name != "":
			c.Name = continued.Name
		case indexOf(earlier, first) >= 0:
			c.Name = column.NextName(first, 0, isTaken)
			created(c)
		}
		named[i] = describeColumn(c)
		if c.Name != first {
			named[i].First = first
		}
		if len(c.Columns) > 0 {
			named[i].Columns = nameColumns(c.Columns, continued.Columns, created)
		}
	}
	return named
}

func indexOf(columns []fileColumn, name string) int {
	return slices.IndexFunc(columns, func(f fileColumn) bool { return f.Name == name })
}

// unionOf returns the columns that any of some sets has, each with its widest type.
func unionOf(sets ...[]fileColumn) (all []fileColumn) {
	for _, set := range sets {
		for _, f := range set {
			at := indexOf(all, f.Name)
			switch {
			case at < 0:
				all = append(all, f)
			case all[at].widensTo(f):
				all[at] = f
			default:
				all[at].Columns = unionOf(all[at].Columns, f.Columns)
			}
		}
	}
	return all
}

// within returns those of some columns that a set has too, at any depth.
func within(columns, set []fileColumn) (common []fileColumn) {
	for _, f := range columns {
		at := indexOf(set, f.Name)
		if at < 0 {
			continue
		}
		f.Columns = within(f.Columns, set[at].Columns)
		if f.Map && len(f.Columns) < 2 || f.Type == typeNames[column.Record] && len(f.Columns) == 0 {
			continue
		}
		common = append(common, f)
	}
	return common
}

// columnsOf turns descriptions into columns, which serve for a file's schema but not for reading changes.
func columnsOf(described []fileColumn) (columns []*column.Column) {
	for _, f := range described {
		columns = append(columns, &column.Column{
			Name:     f.Name,
			Type:     column.Type(max(0, slices.Index(typeNames[:], f.Type))),
			Repeated: f.Repeated,
			Map:      f.Map,
			Digits:   column.Digits{Whole: parquetfile.DecimalDigits - f.Places, Fraction: f.Places},
			Columns:  columnsOf(f.Columns),
		})
	}
	return columns
}
