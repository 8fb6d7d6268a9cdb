package sqlsink

// A sink with "mode: history" appends a row for each change. The table's primary key is the key and the version, so a
// change that is delivered again finds its row and adds none. That gives exactly once with no commit intent.
//
// The hub cannot refill the earlier rows of a history, so the sink never drops a column of one.

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	"github.com/freshet-hub/freshet/change"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

// oldSuffix ends the name of a column whose field has since been merged into another, or got a type that the column
// cannot take.
const oldSuffix = "_old"

// rowID identifies a row of a history.
type rowID struct{ key, version string }

// appendRows adds a row for each change that has none, and returns their number. With rewrite it also replaces the
// rows that exist, to fill a new column.
func (w *tableWriter) appendRows(tx *sqlconn.Tx, rows []*typedRow, rewrite bool) (added int, err error) {
	rows = sortedByKey(rows)
	rows = slices.CompactFunc(rows, func(a, b *typedRow) bool { return a.Key == b.Key && a.Version == b.Version })
	stored, err := w.storedRows(tx, rows)
	if err != nil {
		return 0, err
	}
	var known, fresh []*typedRow
	for _, row := range rows {
		switch {
		case !stored[rowID{row.Key, row.Version.String()}]:
			fresh = append(fresh, row)
		case rewrite && row.Op == change.Put:
			known = append(known, row)
		}
	}
	if err := w.dialect.update(tx, w.table, known); err != nil {
		return 0, err
	}
	if err := w.dialect.insert(tx, w.table, fresh); err != nil {
		return 0, err
	}
	if w.verifyInserts && len(fresh) > 0 {
		now, err := w.storedRows(tx, rows)
		return len(now) - len(stored), err
	}
	return len(fresh), tx.Run()
}

// storedRows returns the table's rows that have the key of one of the given rows, which must be sorted by key. It asks
// only for the range of their versions, so that its work does not grow with the length of a key's history.
func (w *tableWriter) storedRows(tx *sqlconn.Tx, rows []*typedRow) (map[rowID]bool, error) {
	if none, err := w.hasNoKeyAmong(tx, rows); none || err != nil {
		return nil, err
	}
	byVersion := func(a, b *typedRow) int { return a.Version.Compare(b.Version) }
	first := slices.MinFunc(rows, byVersion).Version.String()
	last := slices.MaxFunc(rows, byVersion).Version.String()
	stored := map[rowID]bool{}
	for _, test := range w.dialect.keyTests(slices.Compact(keysOf(rows))) {
		query := sqlconn.Compose("SELECT ?, ? FROM ? WHERE ? AND ? BETWEEN ? AND ?",
			typedKey, typedVersion, w.table.quoted, test, typedVersion, first, last)
		tx.Queue(query.Rows(func(row sqlconn.Scanner) error {
			var id rowID
			err := row.Scan(&id.key, &id.version)
			stored[id] = true
			return err
		}))
	}
	return stored, tx.Run()
}

// keepOutdated returns the found columns together with the outdated ones, which a table of the latest rows would drop.
// It sets an outdated column aside if the stream needs its name for another type.
func (t *typedTable) keepOutdated(found, outdated foundColumns) (all foundColumns, renames []sqlconn.Fragment) {
	all = slices.Concat(found, outdated)
	for i := len(found); i < len(all); i++ {
		if t.needsName(all[i].name) {
			renames = append(renames, t.setAside(&all[i], all))
		}
	}
	return all, renames
}

// setAside gives one of a table's columns a free name with oldSuffix, and returns the statement that renames it.
func (t *typedTable) setAside(c *foundColumn, all foundColumns) sqlconn.Fragment {
	isTaken := func(name string) bool { return t.needsName(name) || all.find(name) != nil }
	name := mapping.Shorten(c.name+oldSuffix, maxNameBytes)
	if isTaken(name) {
		name = mapping.NextName(name, maxNameBytes, isTaken)
	}
	rename := t.renameColumn(c.name, name)
	c.name = name
	return rename
}

// needsName reports whether the stream's present schema gives a column of some name.
func (t *typedTable) needsName(name string) bool {
	return slices.ContainsFunc(t.Columns, func(c *mapping.Column) bool { return strings.EqualFold(c.Name, name) })
}
