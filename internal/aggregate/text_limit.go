package aggregate

// This file limits the text of all expressions of a plan together. Package expr limits each of them alone, but a plan
// may have a thousand, whose results for one row are held at once and then copied into a key or an output row.

import (
	"fmt"

	"github.com/freshet-hub/freshet/internal/expr"
)

// maxRowTextBytes limits the strings that the expressions make for one row or group, plus the text of their results.
const maxRowTextBytes = 2 * expr.MaxScratchBytes

// tooMuchText returns the error for the expression with which a row or a group has passed maxRowTextBytes.
func tooMuchText(s source) error {
	return s.wrap(fmt.Errorf("the row is %w: all its columns together may make and hold %d MiB of text; "+
		"select fewer or shorter values", expr.ErrLimit, maxRowTextBytes>>20))
}

// countConstants adds the strings that were made for a program's constants to those of the plan.
func (c *compiler) countConstants(s source, program *expr.Program) error {
	c.constantBytes += program.MadeBytes()
	if c.constantBytes > expr.MaxScratchBytes {
		return s.wrap(fmt.Errorf("the query is %w: all its constants together may have %d MiB",
			expr.ErrLimit, expr.MaxScratchBytes>>20))
	}
	return nil
}

// mostTextBytes returns an upper bound of the text in some rows of a column, without looking at the rows of a packed
// one.
func mostTextBytes(column *expr.Column, selection expr.Bitmap) int {
	_, isConstant := column.Constant()
	switch {
	case isConstant || column.Codes != nil:
		return selection.Count() * longestSharedText(column)
	case column.Layout == expr.ValueLayout:
		return column.TextBytes(selection)
	case len(column.Offsets) > 0:
		return int(column.Offsets[len(column.Offsets)-1] - column.Offsets[0])
	}
	return 0
}

// longestSharedText returns the length of the longest text that several rows of a column can share. Each of those rows
// may make a key with a copy of it, so a small batch could fill a table many times over.
func longestSharedText(column *expr.Column) (longest int) {
	if _, isConstant := column.Constant(); !isConstant && column.Codes == nil {
		return 0
	}
	for i := range column.Values {
		longest = max(longest, len(column.Values[i].Text()))
	}
	for i := 1; i < len(column.Offsets); i++ {
		longest = max(longest, int(column.Offsets[i]-column.Offsets[i-1]))
	}
	return longest
}
