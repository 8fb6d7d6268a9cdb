package sqlsink

// A table follows a stream whose field is renamed or dropped. The column is renamed, and not replaced, because the
// table may have rows that the hub no longer has, such as those of expired keys, and no rewrite would refill them.
// Only a virtual column (overflow.go) is replaced, since its values are stored under its name.

import (
	"slices"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
)

// followRenames returns the columns that the table has after some statements and after dropping some columns. Every
// statement may be repeated after a crash.
func (w *tableWriter) followRenames(
	found foundColumns,
) (kept foundColumns, steps []sqlconn.Fragment, drop foundColumns) {
	kept = slices.Clone(found)
	for _, former := range w.table.FormerColumns() {
		have := kept.find(former.Name)
		if have == nil {
			continue
		}
		old := sqlconn.Name(have.name)
		if former.Now != nil && !have.virtual {
			now := sqlconn.Name(former.Now.Name)
			target := kept.find(former.Now.Name)
			if target == nil {
				steps = append(steps, w.table.renameColumn(have.name, former.Now.Name))
				have.name = former.Now.Name
				continue
			}
			if !target.virtual {
				// The field was merged into another.
				steps = append(steps, sqlconn.Compose("UPDATE ? SET ? = ? WHERE ? IS NULL AND ? IS NOT NULL",
					w.table.quoted, now, old, now, old))
				if w.table.history {
					// Under its own name the column would be merged again, by a scan of the table, at each start.
					steps = append(steps, w.table.setAside(have, kept))
					continue
				}
			}
		}
		gone := *have
		drop = append(drop, gone)
		kept = slices.DeleteFunc(kept, func(c foundColumn) bool { return c == gone })
	}
	return kept, steps, drop
}

func (t *typedTable) renameColumn(from, to string) sqlconn.Fragment {
	return sqlconn.Compose("ALTER TABLE ? RENAME COLUMN ? TO ?", t.quoted, sqlconn.Name(from), sqlconn.Name(to))
}
