package schema

// This file tracks, for each column of an input, the decimal mark and the date order that the options state and that
// its cells have shown. A column is a path through the record, so the members of JSON objects count as columns too.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/wire"
)

// readings is a set of ways to read a number or a date.
type readings uint8

const (
	point readings = 1 << iota
	comma
	dayFirst
	monthFirst
	yearFirst

	noReading readings = 0
)

// String returns the name that a single reading has in wire.Reading.Columns, and "" for any other set.
func (r readings) String() string {
	switch r {
	case point:
		return "point"
	case comma:
		return "comma"
	case dayFirst:
		return "dmy"
	case monthFirst:
		return "mdy"
	case yearFirst:
		return "ymd"
	}
	return ""
}

// readingNamed returns the reading that the value of an option names, or noReading.
func readingNamed(name string) readings {
	switch name {
	case "point", ".":
		return point
	case "comma", ",":
		return comma
	case "dmy":
		return dayFirst
	case "mdy":
		return monthFirst
	case "ymd":
		return yearFirst
	}
	return noReading
}

// opposite returns the other reading that a cell such as 1,234 or 03/04/2025 may have, or noReading.
func (r readings) opposite() readings {
	switch r {
	case point:
		return comma
	case comma:
		return point
	case dayFirst:
		return monthFirst
	case monthFirst:
		return dayFirst
	}
	return noReading
}

func (r readings) isMark() bool { return r == point || r == comma }

// columnState is how the values at one path of the record are read, and what they have shown.
type columnState struct {
	parent *columnState
	field  *Field
	// fields has a column for each field of plan, once a message has been read at this path.
	plan   *Plan
	fields []columnState

	// statedMark and statedOrder are the readings that the options give.
	statedMark  readings
	statedOrder readings
	// shown has the readings that cells were read with on evidence or by an option.
	shown readings
	// assumedPoint says that a number such as 1.234 was read with a decimal point although nothing said so.
	assumedPoint bool
	// borrowed has the readings that ambiguous cells were given only because the stream's earlier files had them.
	borrowed readings
	// inPrimary is the same column in the primary converter, once it has been looked up.
	inPrimary *columnState
}

func (col *columnState) path() string {
	if col.parent == nil || col.parent.field == nil {
		return col.field.Name
	}
	return col.parent.path() + "." + col.field.Name
}

// each visits the columns under col.
func (col *columnState) each(visit func(*columnState)) {
	for i := range col.fields {
		visit(&col.fields[i])
		col.fields[i].each(visit)
	}
}

func (col *columnState) state(r readings) {
	if r.isMark() {
		col.statedMark = r
	} else {
		col.statedOrder = r
	}
}

// assumed returns the reading that the column was given without evidence, or noReading.
func (col *columnState) assumed() readings {
	if col.assumedPoint {
		return point
	}
	return noReading
}

// maxColumns bounds the columns of a converter, since a recursive message has endless paths.
const maxColumns = 50_000

// columnTree holds a column for each path that has been read, or that the options name.
type columnTree struct {
	// root stands for the record. It has the options of all columns that have none of their own.
	root  columnState
	count int
	// shared has, by message, the columns of the paths that get none of their own: those past maxColumns, and those
	// at which another type of message was read first, as happens in an Any.
	shared map[*Plan][]columnState
	// spare is memory for the next columns that are made.
	spare []columnState
}

// fieldsOf returns the columns for the fields of a message that is read at parent.
func (t *columnTree) fieldsOf(parent *columnState, p *Plan) []columnState {
	if parent.plan == p {
		return parent.fields
	}
	getsOwn := parent.plan == nil && t.count < maxColumns
	if fields := t.shared[p]; fields != nil && !getsOwn {
		return fields
	}
	fields := slices.Grow(t.spare[:0], len(p.Fields))[:len(p.Fields)]
	t.spare = nil
	for i, f := range p.Fields {
		fields[i] = columnState{
			parent:      parent,
			field:       f,
			statedMark:  t.root.statedMark,
			statedOrder: t.root.statedOrder,
		}
	}
	t.count += len(fields)
	if getsOwn {
		parent.plan = p
		parent.fields = fields
		return fields
	}
	if t.shared == nil {
		t.shared = map[*Plan][]columnState{}
	}
	t.shared[p] = fields
	return fields
}

// find returns the column at a dotted path through a record's plan, or nil.
func (t *columnTree) find(p *Plan, path string) *columnState {
	col := &t.root
	for name := range strings.SplitSeq(path, ".") {
		if p == nil {
			return nil
		}
		f := p.Field(name)
		if f == nil {
			return nil
		}
		col = &t.fieldsOf(col, p)[f.index]
		p = f.Plan
	}
	return col
}

// applyOptions gives each column the readings that the options state for it.
func (t *columnTree) applyOptions(p *Plan, options wire.Reading) error {
	t.root.statedMark = readingNamed(options.Decimal)
	t.root.statedOrder = readingNamed(options.DateOrder)
	// The root is completed first, because a column copies the root's readings when it is made.
	for _, entry := range options.Columns {
		path, value := wire.SplitColumn(entry)
		if path == "" || value == "" || readingNamed(value).String() != value {
			return fmt.Errorf("columns has %.80q; write FIELD=point, FIELD=comma, FIELD=dmy, FIELD=mdy or FIELD=ymd",
				entry)
		}
		if path == "*" {
			t.root.state(readingNamed(value))
		}
	}
	for _, entry := range options.Columns {
		path, value := wire.SplitColumn(entry)
		if path == "*" || p == nil || p.Dropped(path) {
			continue
		}
		col := t.find(p, path)
		if col == nil {
			return fmt.Errorf("columns has %.80q, but the schema has no such field; %s", entry, p.suggest(path))
		}
		col.state(readingNamed(value))
	}
	return nil
}

// Columns returns how the input's numbers and dates have been read so far, in the form of wire.Reading.Columns.
// It leaves out a column whose cells have had both readings.
func (c *Converter) Columns() (entries []string) {
	if c.exported {
		return nil // an export says nothing of how the stream's own files are written
	}
	c.columns.root.each(func(col *columnState) {
		if name := (col.shown | col.assumed()).String(); name != "" {
			entries = append(entries, col.path()+"="+name)
		}
	})
	return entries
}

// Contradicts compares the input so far with the stream's earlier files, whose readings are given by path. It returns
// the first field that has had the opposite reading although no option asked for it, and the name of that reading.
//
// It always looks at the readings that were assumed for ambiguous cells. If includeShown is set, it also looks at those
// that unambiguous cells have shown.
func (c *Converter) Contradicts(earlier map[string]string, includeShown bool) (field, reading string) {
	c.columns.root.each(func(col *columnState) {
		had := col.assumed()
		if includeShown {
			had |= col.shown
		}
		if had == noReading || field != "" {
			return
		}
		opposite := readingNamed(earlier[col.path()]).opposite()
		stated := col.statedOrder
		if opposite.isMark() {
			stated = col.statedMark
		}
		if had&opposite != 0 && stated == noReading {
			field, reading = col.path(), opposite.String()
		}
	})
	return field, reading
}
