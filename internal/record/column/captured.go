package column

// This file maps the plan of a captured table to columns. A column keeps its name in a target for as long as the stream
// exists, whatever is added or dropped around it. To that end names are given out over all the fields that the table
// has ever had, in the order in which it got them.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// CapturedLayout is the part of a Layout that concerns only captured tables.
type CapturedLayout struct {
	// OwnNames says that the target takes names with spaces, punctuation and letters beyond ASCII.
	OwnNames bool
	// Retypes says that the target replaces a column whose type has changed. Any other gets a second column.
	Retypes bool
	// Arrays makes an array a Repeated column even in a Flat layout.
	Arrays bool
	// MaxFields, unless zero, is how many of the table's columns the target has room for. The values of the others go
	// into Remainders.
	MaxFields int
	// Decimal is the size of the target's usual decimal type, or zero if that has no limit.
	Decimal Digits
	// MaxFraction, unless zero, says that the target can move the point of that type, up to so many places.
	MaxFraction int
}

// Digits is the size of a decimal type: how many digits it has before and after the point.
type Digits struct{ Whole, Fraction int }

func mapCaptured(plan *schema.Plan, layout Layout) *Table {
	names := capturedNames(plan.Captured.Fields, layout)
	fields := plan.Fields
	if most := layout.Captured.MaxFields; most > 0 && len(fields) > most {
		fields = fields[:most]
	}
	root := &Column{Type: Record, members: &members{plan: plan}}
	present := map[string]bool{}
	for _, f := range fields {
		c := capturedColumn(f, names[schema.FieldIndex(plan.Captured.Fields, f.Number)], layout)
		root.Columns = append(root.Columns, c)
		present[c.Name] = true
	}
	layout.Precision.markLimited(root.Columns)
	columns := append(slices.Clone(root.Columns), capturedRemaindersColumn())
	former := slices.DeleteFunc(names, func(name string) bool { return present[name] })
	return &Table{
		Columns:   append(columns, metadataColumns(layout.History)...),
		Fields:    len(columns),
		Captured:  true,
		Former:    slices.Compact(slices.Sorted(slices.Values(former))),
		root:      root,
		precision: layout.Precision,
	}
}

func capturedRemaindersColumn() *Column {
	c := remaindersColumn()
	c.Description = "What other columns of the row cannot hold, by column: " +
		"the whole value as an object, or the digits to add to a time or a decimal."
	return c
}

func capturedColumn(f *schema.Field, name string, layout Layout) *Column {
	c := &Column{Name: name, Type: typeOf(f.Kind), Repeated: f.List, path: f.Name, field: f, kind: f.Kind}
	if name != f.Name {
		c.Description = fmt.Sprintf("The column %.200q.", f.Name)
	}
	switch {
	case f.List && layout.Flat && !layout.Captured.Arrays:
		c.Type = JSON
		c.Repeated = false
	case c.Type == Decimal && layout.Captured.Decimal != Digits{}:
		var declared Digits
		declared.Whole, declared.Fraction = schema.DecimalDigits(*f.Column)
		c.Digits = layout.Captured.decimalFor(declared)
		if c.Digits == (Digits{}) {
			c.Type = String
		}
	}
	return c
}

// decimalFor returns the size of a decimal type of the target that has the declared digits, or zero if there is none.
func (l CapturedLayout) decimalFor(declared Digits) Digits {
	total := l.Decimal.Whole + l.Decimal.Fraction
	switch {
	case declared.Whole <= l.Decimal.Whole && declared.Fraction <= l.Decimal.Fraction:
		return l.Decimal
	case l.MaxFraction > 0 && declared.Fraction <= l.MaxFraction && declared.Whole+declared.Fraction <= total:
		return Digits{Whole: total - declared.Fraction, Fraction: declared.Fraction}
	}
	return Digits{}
}

// capturedNames returns the name that each field has in a target.
func capturedNames(fields []wire.CapturedField, layout Layout) []string {
	names := make([]string, len(fields))
	taken := map[string]bool{}
	first := map[string]string{} // the name of each column's first field
	versions := map[string]int{}
	for i, f := range fields {
		if layout.Captured.Retypes && first[f.Name] != "" {
			names[i] = first[f.Name]
			continue
		}
		name := f.Identifier
		if layout.Captured.OwnNames && isPortable(f.Name) {
			name = f.Name + schema.VersionSuffix(versions[f.Name])
		}
		// Shortening may cut a character in two.
		name = strings.ToValidUTF8(layout.Naming.allowed(name, true), "")
		for taken[strings.ToLower(name)] {
			name = strings.ToValidUTF8(withChecksum(name, name+f.Identifier, layout.Naming.MaxBytes), "")
		}
		taken[strings.ToLower(name)] = true
		first[f.Name] = cmp.Or(first[f.Name], name)
		versions[f.Name]++
		names[i] = name
	}
	return names
}

// isPortable reports whether every SQL database takes a name, and neither JSON nor a statement has to escape it.
func isPortable(name string) bool {
	return name != "" && !strings.HasSuffix(name, " ") && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsPrint(r) || r >= unicode.ReplacementChar || strings.ContainsRune(`"\?`, r)
	})
}
