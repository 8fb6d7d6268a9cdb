package sqlsink

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const useAnotherTable = `so it is left alone; set "table" to another name`

// foundColumn is a column of the existing table, as the database reports it.
type foundColumn struct {
	name, typeName string
	primary        bool
	virtual        bool
}

type foundColumns []foundColumn

// find returns the column with a name, or nil. It ignores case, as MySQL and SQLite do.
func (found foundColumns) find(name string) *foundColumn {
	at := slices.IndexFunc(found, func(c foundColumn) bool { return strings.EqualFold(c.name, name) })
	if at >= 0 {
		return &found[at]
	}
	return nil
}

// read returns the query that finds a table's columns.
func (found *foundColumns) read(dialect tableDialect, t *typedTable) sqlconn.Statement {
	return dialect.columnsOf(t).Rows(func(row sqlconn.Scanner) error {
		var c foundColumn
		err := row.Scan(&c.name, &c.typeName, &c.primary, &c.virtual)
		*found = append(*found, c)
		return err
	})
}

// fits reports whether the columns are those of a table that a sink with t's mode may have made.
func (found foundColumns) fits(t *typedTable) bool {
	isMissing := func(added string) bool { return found.find(added) == nil }
	hasOtherRole := func(c foundColumn) bool {
		return c.primary != slices.Contains(t.primaryKey(), sqlconn.Name(c.name))
	}
	return !slices.ContainsFunc(t.addedNames(), isMissing) && !slices.ContainsFunc(found, hasOtherRole)
}

// mismatchError returns the error for columns that do not fit.
func (found foundColumns) mismatchError(t *typedTable) error {
	if found.fits(&typedTable{history: !t.history}) {
		other := modeHistory
		if t.history {
			other = modeLatest
		}
		return wire.Errorf(wire.Conflict, "it was made for mode %s, %s", other, useAnotherTable)
	}
	return wire.Errorf(wire.Conflict, "it exists, and lacks the primary key %s or one of the columns %s, %s",
		strings.Join(t.addedNames()[:len(t.primaryKey())], ", "), strings.Join(t.addedNames(), ", "), useAnotherTable)
}

// open prepares the table. It returns sink.ErrLost if the table has lost data that the sink had written.
func (w *tableWriter) open(ctx context.Context, keys keyexpr.Expr) error {
	if _, err := w.table.openRecord(ctx, w.db); err != nil {
		return err
	}
	var empty bool
	err := w.db.Transact(ctx, sqlconn.Definition, func(tx *sqlconn.Tx) (err error) {
		empty, err = w.prepare(tx, keys)
		return err
	})
	if err != nil {
		return err
	}
	return checkIntent(w.intent, w.generation, empty)
}

// prepare creates the table, or adds and widens its columns. It changes nothing unless a sink made the table and
// every column can be converted.
func (w *tableWriter) prepare(tx *sqlconn.Tx, keys keyexpr.Expr) (empty bool, err error) {
	var record tableRecord
	var found foundColumns
	var known string
	record.read(tx, w.table, w.dialect.lock(tx, w.table))
	selectFields := sqlconn.Compose("SELECT fields FROM ? WHERE id = 1", w.table.record)
	err = tx.Run(selectFields.Into(&known), found.read(w.dialect, w.table))
	if err != nil {
		return false, err
	}
	if err := record.checkOwner(tx.Context()); err != nil {
		return false, err
	}
	if w.reader.Holds, err = w.dialect.holds(tx); err != nil {
		return false, err
	}
	exists := len(found) > 0
	found, outdated := w.outdatedColumns(found)
	found, renames, former := w.followRenames(found)
	found, abandoned := w.abandonedColumns(found, known)
	dropped := slices.Concat(outdated, former, abandoned)
	replaced := dropped
	if w.table.history {
		var steps []sqlconn.Fragment
		found, steps = w.table.keepOutdated(found, dropped)
		renames = append(renames, steps...)
		dropped = nil
	}
	if _, ok := w.dialect.(mysqlTables); ok {
		w.table.placeColumns(found)
	}
	var changes []sqlconn.Fragment
	empty = !exists
	if !empty {
		if empty, err = w.checkIsSinkTable(tx, found, keys); err != nil {
			return false, err
		}
		for _, step := range renames {
			if err := tx.Run(step.Exec()); err != nil {
				return false, fmt.Errorf("renaming a column as its field was renamed: %w", err)
			}
		}
		if changes, err = w.changes(tx, found); err != nil {
			return false, err
		}
	}
	// The record is updated before the table is altered. MySQL commits each ALTER at once, and after a crash the
	// table would no longer show what it had lost.
	if err := w.recordLosses(tx, &record, known, found, replaced, empty); err != nil {
		return false, err
	}
	if err := w.dropColumns(tx, dropped); err != nil {
		return false, err
	}
	if !exists {
		err = w.dialect.create(tx, w.table)
	}
	// The steps run one by one, because PostgreSQL parses a whole batch before it runs any statement of it.
	for _, step := range changes {
		if err := tx.Run(step.Exec()); err != nil {
			return false, fmt.Errorf("bringing its columns up to the schema: %w", err)
		}
	}
	if now := w.table.withDropMarks(w.table.withFields(known), dropped); now != known {
		tx.Queue(sqlconn.Compose("UPDATE ? SET fields = ? WHERE id = 1", w.table.record, now).Exec())
	}
	if w.table.transformed && record.rewrite == 0 {
		// A later sink without the transform has other values for the same versions.
		tx.Queue(sqlconn.Compose("UPDATE ? SET rewrite = 1 WHERE id = 1", w.table.record).Exec())
	}
	w.generation = record.generation
	return empty, err
}

// recordLosses starts a new generation if the table was emptied, or if the column of a known field was dropped. The
// argument known is the record's list of field hashes; see withFields. Dropped has the columns that the sink is about
// to drop or has set aside.
func (w *tableWriter) recordLosses(
	tx *sqlconn.Tx, record *tableRecord, known string, found, dropped foundColumns, empty bool,
) error {
	lacks := func(c *mapping.Column) bool {
		return found.find(c.Name) == nil && strings.Contains(known, fieldHash(c.Field()))
	}
	lost := func(c *mapping.Column) bool {
		return lacks(c) && dropped.find(c.Name) == nil && !strings.Contains(known, dropMark(c.Name))
	}
	columns := w.table.Columns[:w.table.Fields]
	switch {
	case empty && record.rows != 0:
		record.rewrite = 0
		return tx.Run(setRows(w.table, 0), record.newGeneration(w.table))
	case !empty && slices.ContainsFunc(columns, lost):
		record.rewrite = 1
		return tx.Run(record.newGeneration(w.table))
	case !empty && slices.ContainsFunc(columns, lacks):
		record.rewrite = 1
		return tx.Run(record.newColumnsGeneration(w.table))
	case !empty && known == "":
		var rows int64
		if err := tx.Run(w.table.countRows(&rows)); err != nil {
			return err
		}
		return tx.Run(setRows(w.table, rows))
	}
	return nil
}

// withFields returns known, the record's list of field hashes, extended by the stream's current fields. That
// includes ignored fields, because rows may have values for them, and the names of the columns.
func (t *typedTable) withFields(known string) string {
	names := slices.Clone(t.fieldNames)
	for _, c := range t.Columns[:t.Fields] {
		names = append(names, c.Name)
	}
	for _, field := range names {
		if hash := fieldHash(field); !strings.Contains(known, hash) {
			known += hash
		}
	}
	return known
}

// fieldHash returns a short hash of a field's name, so that the list of all fields fits MySQL's type text.
func fieldHash(field string) string { return fmt.Sprintf("%08x ", crc32.ChecksumIEEE([]byte(field))) }

// checkIsSinkTable refuses a table that was not made by a sink, or whose first or last key is outside keys. It also
// reports whether the table is empty.
func (w *tableWriter) checkIsSinkTable(
	tx *sqlconn.Tx, found foundColumns, keys keyexpr.Expr,
) (empty bool, err error) {
	if !found.fits(w.table) {
		return false, found.mismatchError(w.table)
	}
	var ends []string
	if err := tx.Run(w.firstKey("").Collect(&ends), w.firstKey(" DESC").Collect(&ends)); err != nil {
		return false, err
	}
	for _, key := range ends {
		if !keys.Matches(key) {
			return false, wire.Errorf(wire.Conflict, "it holds the key %.100q, which is not in %s, %s",
				key, keys, useAnotherTable)
		}
	}
	return ends == nil, nil
}

// changes returns the statements that make the table's columns match the stream's schema.
func (w *tableWriter) changes(tx *sqlconn.Tx, found foundColumns) (all []sqlconn.Fragment, err error) {
	if len(w.table.overflow) > 0 && found.find(string(overflowColumn)) == nil {
		all = append(all, sqlconn.Compose("ALTER TABLE ? ADD COLUMN ? json", w.table.quoted, overflowColumn))
	}
	if w.table.Captured && len(w.table.overflow) == 0 && found.find(string(overflowColumn)) != nil {
		// No write would replace the values that it has of the dropped columns.
		all = append(all, sqlconn.Compose("ALTER TABLE ? DROP COLUMN ?", w.table.quoted, overflowColumn))
	}
	for _, c := range w.table.Columns[:w.table.Fields] {
		steps, err := w.columnChanges(tx, c, found)
		if err != nil {
			return nil, err
		}
		all = append(all, steps...)
	}
	return all, nil
}

// columnChanges returns the statements that add a column, or widen the one that the table has.
func (w *tableWriter) columnChanges(tx *sqlconn.Tx, c *mapping.Column, found foundColumns) ([]sqlconn.Fragment, error) {
	have := found.find(c.Name)
	if have == nil {
		return w.dialect.add(w.table, c), nil
	}
	types := w.dialect.types()
	from := mapping.Type(max(0, slices.Index(types, have.typeName)))
	if have.typeName == w.dialect.typeOf(c) {
		return nil, nil
	}
	var steps []sqlconn.Fragment
	var err error
	if widens(from, c.Type) {
		steps, err = w.dialect.widen(tx, w.table, c, from, found)
	}
	if err == nil && steps == nil {
		err = wire.Errorf(wire.Conflict, `column %s is of type %s, and its field needs %s; `+
			`alter it, or set "table" to another name, which gets the keys that exist`,
			c.Name, have.typeName, types[c.Type])
	}
	return steps, err
}

// widens reports whether a schema's evolution can take a column from one type to another.
func widens(from, to mapping.Type) bool {
	switch to {
	case mapping.String, mapping.JSON:
		return from != 0 && from != mapping.JSON
	case mapping.Decimal:
		return from == mapping.Int || from == mapping.Uint64 || from == mapping.Float
	case mapping.Float:
		return from == mapping.Int || from == mapping.Uint64 || from == mapping.Decimal
	case mapping.Uint64:
		return from == mapping.Int
	default:
		return from == mapping.Date && to == mapping.Timestamp
	}
}

// isQuoted reports whether a stream's JSON represents the values of a type as strings.
func isQuoted(t mapping.Type) bool {
	return t == mapping.String || t == mapping.Bytes || t == mapping.Date ||
		t == mapping.Timestamp || t == mapping.Duration
}

// wideningColumn is a temporary column that holds converted values until it replaces the original column. It cannot
// collide with a field's column, because its name contains a space.
const wideningColumn sqlconn.Name = "freshet widening"

// copyWidened returns the statements that copy a column's converted values to wideningColumn. It is safe to repeat
// them after a crash.
func copyWidened(
	t *typedTable, c sqlconn.Name, typeName string, value sqlconn.Fragment, found foundColumns,
) (steps []sqlconn.Fragment) {
	if leftover := found.find(string(wideningColumn)); leftover != nil {
		steps = append(steps, sqlconn.Compose("ALTER TABLE ? DROP COLUMN ?", t.quoted, wideningColumn))
		leftover.name = ""
	}
	return append(steps,
		sqlconn.Compose("ALTER TABLE ? ADD COLUMN ? "+typeName, t.quoted, wideningColumn),
		sqlconn.Compose("UPDATE ? SET ? = ? WHERE ? IS NOT NULL", t.quoted, wideningColumn, value, c))
}
