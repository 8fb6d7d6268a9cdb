package schema

import "strings"

// ExportColumn heads the column of keys in a table that Freshet wrote. It also marks the table as such. In that table
// the values are spelled as in typed JSON, an empty cell without quotes is null, and text is guarded against formulas.
const ExportColumn = "freshet:key"

// NeedsGuard reports whether text gets an apostrophe before it in such a table: if a spreadsheet would run it as a
// formula, or if it looks guarded already.
func NeedsGuard(text string) bool {
	return strings.IndexAny(strings.TrimLeft(text, "' "), "=+-@\t\r\n＝＋－＠") == 0
}

// Unguard takes that apostrophe off again.
func Unguard[T string | []byte](text T) T {
	if len(text) > 0 && text[0] == '\'' && NeedsGuard(string(text)) {
		return text[1:]
	}
	return text
}

// beginExport overrides the stream's reading options, which describe its own files and not a table that Freshet wrote.
func (c *Converter) beginExport() {
	c.exported = true
	c.reading.Nulls = nil
	c.reading.Epoch = ""
	c.columns.root.statedMark = point
	c.columns.root.each(func(col *columnState) { col.statedMark = point })
}
