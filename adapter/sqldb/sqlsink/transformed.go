package sqlsink

// A sink's transform may drop a field or give it any other type, and the table then must not keep the old values. The
// record's list of field hashes tells the sink's own columns from those that a user added, even if the sink has been
// removed and added again since.

import (
	"slices"
	"strings"

	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

// abandonedColumns splits the found columns into those that stay, and those that the sink made and its transform
// no longer gives. A column whose type cannot be widened is among the latter, and is then added and filled again.
func (w *tableWriter) abandonedColumns(found foundColumns, known string) (kept, gone foundColumns) {
	t := w.table
	if !t.transformed {
		return found, nil
	}
	for _, have := range found {
		isNamed := func(name string) bool { return strings.EqualFold(name, have.name) }
		at := slices.IndexFunc(t.Columns[:t.Fields], func(c *mapping.Column) bool { return isNamed(c.Name) })
		var outdated bool
		if at < 0 {
			// A field that is still there without a column is one that the schema says to ignore.
			outdated = !slices.ContainsFunc(t.fieldNames, isNamed) && !slices.ContainsFunc(t.addedNames(), isNamed)
		} else {
			from := mapping.Type(max(0, slices.Index(w.dialect.types(), have.typeName)))
			outdated = have.typeName != w.dialect.typeOf(t.Columns[at]) && !widens(from, t.Columns[at].Type)
		}
		if outdated && strings.Contains(known, fieldHash(have.name)) {
			gone = append(gone, have)
		} else {
			kept = append(kept, have)
		}
	}
	return kept, gone
}
