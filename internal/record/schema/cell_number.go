package schema

// This file types a cell that holds a number. The hard part is the decimal mark, since 1,234 and 1.234 each have two
// readings.
//
// A converter sees an input only once, from its start, so it decides little by itself. It uses the mark that the
// options state, or the only one that the cell can have. It assumes a point for 1.234 as long as nothing hints at a
// comma. Any other ambiguous cell is rejected with Error.Ambiguous. A caller that can read the input twice then asks
// package infer, which weighs the evidence of the whole file, and states the result in the options.

import (
	"bytes"
	"strconv"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// inputMarks is what all the columns of an input have shown so far of its decimal mark.
type inputMarks struct {
	sawPoint bool
	sawComma bool
	// semicolons says that they separate the cells, which makes decimal commas likely.
	semicolons bool
	// commas says that they separate the cells, which is evidence of decimal points.
	commas bool
	// assuming lists the columns in which a point was assumed for a number such as 1.234.
	assuming []*columnState
}

// AssumeNothing makes a number such as 1.234 ambiguous unless its decimal mark is stated. It is for a record that is
// read again apart from the file that had put its reading in doubt.
func (c *Converter) AssumeNothing() { c.marks.sawComma = true }

// appendNumber appends the number that a cell spells.
func (c *Converter) appendNumber(dst []byte, kind Kind, text []byte) ([]byte, *Error) {
	col := c.column
	whole, decimals, plain := PlainNumber(text)
	if plain && decimals == 0 {
		if isSmallNatural(text, whole) && kind != Double && kind != Float {
			return append(dst, text...), nil
		}
		return appendJSONNumber(dst, kind, text)
	}
	if c.primary != nil {
		c.showNumberToPrimary(col, kind, text)
	}
	if plain {
		mayGroupThousands := decimals == 3 && whole <= 3
		if col.statedMark == point || col.statedMark == noReading && !mayGroupThousands && c.Observe == nil {
			c.sawPoint(col)
			return appendJSONNumber(dst, kind, text)
		}
	}
	if value, ok := ParseNonFinite(text); ok && (kind == Double || kind == Float) {
		return rawjson.AppendFloat(dst, value, 64), nil
	}
	if c.Observe != nil && col.statedMark == noReading {
		c.Observe(col.path(), kind, text)
		return appendNull(dst), nil
	}
	mark, err := c.decimalMarkOf(col, kind, text)
	if err != nil {
		return dst, err
	}
	var ok bool
	c.number, ok = AppendNumber(c.number[:0], text, mark)
	if ok {
		return appendJSONNumber(dst, kind, c.number)
	}
	if possibleMarks(text) != noReading {
		return dst, reject("%q is not a number when decimal is %q (--decimal)", Clip(text), string(mark))
	}
	return dst, reject("%q is not a number", Clip(text))
}

func (c *Converter) sawPoint(col *columnState) {
	col.shown |= point
	c.marks.sawPoint = true
}

// decimalMarkOf returns the decimal mark to read a cell by.
func (c *Converter) decimalMarkOf(col *columnState, kind Kind, text []byte) (byte, *Error) {
	if !bytes.ContainsAny(text, ".,") {
		return '.', nil
	}
	if col.statedMark == noReading {
		return c.unstatedMarkOf(col, kind, text)
	}
	if c.doubtsEarlierPoint(col, kind, text) {
		return 0, ambiguousNumber(text, "may have a decimal mark or a thousands mark, and semicolons suggest "+
			"a decimal comma, but the stream's earlier files had a decimal point")
	}
	col.shown |= col.statedMark
	if col.statedMark == comma {
		return ',', nil
	}
	return '.', nil
}

func (c *Converter) unstatedMarkOf(col *columnState, kind Kind, text []byte) (byte, *Error) {
	switch possibleMarks(text) {
	case point:
		c.sawPoint(col)
	case comma:
		if c.marks.contradictsAssumption(col) {
			err := ambiguousNumber(text,
				"has a decimal comma, but a number such as 1.234 above it was read with a decimal point")
			err.Misread = true
			return 0, err
		}
		col.shown |= comma
		c.marks.sawComma = true
		return ',', nil
	case point | comma:
		if bytes.IndexByte(text, ',') >= 0 || !c.marks.mayAssumePoint(col, kind) {
			return 0, ambiguousNumber(text, "may have a decimal mark or a thousands mark")
		}
		if !col.assumedPoint {
			col.assumedPoint = true
			c.marks.assuming = append(c.marks.assuming, col)
		}
	}
	return '.', nil
}

// possibleMarks returns the decimal marks under which text is a number.
func possibleMarks(text []byte) (marks readings) {
	var buffer [64]byte
	if _, ok := AppendNumber(buffer[:0], text, '.'); ok {
		marks |= point
	}
	if _, ok := AppendNumber(buffer[:0], text, ','); ok {
		marks |= comma
	}
	return marks
}

func ambiguousNumber(text []byte, why string) *Error {
	reason := strconv.Quote(Clip(text)) + " " + why + `; set decimal to "." or "," (--decimal)`
	return &Error{Reason: reason, Ambiguous: true}
}

// doubtsEarlierPoint reports whether a cell such as 1,125 between semicolons would become a thousand only because the
// stream's earlier files had a decimal point. More likely, this file comes from another source than those did.
func (c *Converter) doubtsEarlierPoint(col *columnState, kind Kind, text []byte) bool {
	if c.primary == nil || !c.marks.semicolons || col.statedMark != point || kind.IsInteger() {
		return false
	}
	if bytes.IndexByte(text, ',') < 0 || possibleMarks(text) != point|comma {
		return false
	}
	own := c.primaryColumn(col)
	return own != nil && own.statedMark == noReading && own.shown&point == 0
}

// mayAssumePoint reports whether nothing so far suggests that 1.234 is a thousand in a column.
func (m *inputMarks) mayAssumePoint(col *columnState, kind Kind) bool {
	if col.shown != noReading {
		return col.shown == point
	}
	return !m.sawComma && (m.sawPoint || !m.semicolons && !kind.IsInteger())
}

// contradictsAssumption reports whether a decimal comma in a column puts in doubt a point that was assumed, in that
// column or in one whose own cells have not confirmed the point since.
func (m *inputMarks) contradictsAssumption(col *columnState) bool {
	for len(m.assuming) > 0 && m.assuming[0].shown&point != 0 {
		m.assuming = m.assuming[1:]
	}
	return col.assumedPoint || len(m.assuming) > 0
}
