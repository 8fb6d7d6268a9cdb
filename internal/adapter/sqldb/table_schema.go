package sqldb

import (
	"fmt"
	"slices"
	"strings"

	mapping "github.com/freshet-hub/freshet/internal/column"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/keyexpr"
)

const leftAlone = `so it is left alone; set "table" to another name`

// foundColumn is a column that a table has.
type foundColumn struct {
	name, spelled string
	primary       bool
}

type foundColumns []foundColumn

// find goes without regard to case, as MySQL and SQLite do.
func (found foundColumns) find(name string) *foundColumn {
	if at := slices.IndexFunc(found, func(c foundColumn) bool { return strings.EqualFold(c.name, name) }); at >= 0 {
		return &found[at]
	}
	return nil
}

// prepare creates the table, or adds and widens its columns. It changes nothing unless
// the table is the sink's and every column can be made to fit.
func (w *tableWriter) prepare(tx *transaction, keys keyexpr.Expr) error {
	var found foundColumns
	w.dialect.lock(tx, w.table)
	err := tx.run(w.dialect.columnsOf(w.table).rows(func(row scanner) error {
		found = append(found, foundColumn{})
		c := &found[len(found)-1]
		return row.Scan(&c.name, &c.spelled, &c.primary)
	}))
	switch {
	case err != nil:
		return err
	case len(found) == 0 && w.noted.filled:
		return sink.ErrLost
	case len(found) == 0:
		return w.dialect.create(tx, w.table)
	}
	if err := w.owns(tx, found, keys); err != nil {
		return err
	}
	var changes []fragment
	for _, c := range w.table.Columns[:w.table.Fields] {
		steps, err := w.fit(tx, c, found)
		if err != nil {
			return err
		}
		changes = append(changes, steps...)
	}
	// One by one, since PostgreSQL reads all of a batch before it runs any.
	for _, step := range changes {
		if err := tx.run(step.exec()); err != nil {
			return fmt.Errorf("bringing its columns up to the schema: %w", err)
		}
	}
	return nil
}

// owns refuses a table that no sink made, or one that has another's keys at either end.
func (w *tableWriter) owns(tx *transaction, found foundColumns, keys keyexpr.Expr) error {
	if found.find(mapping.Key) == nil || found.find(mapping.Version) == nil || found.find(mapping.Arrival) == nil ||
		slices.ContainsFunc(found, func(c foundColumn) bool { return c.primary != (c.name == mapping.Key) }) {
		return fmt.Errorf("it exists, and lacks the primary key %s or the columns %s and %s, %s", mapping.Key, mapping.Version, mapping.Arrival, leftAlone)
	}
	var ends []string
	if err := tx.run(w.firstKey("").collect(&ends), w.firstKey(" DESC").collect(&ends)); err != nil {
		return err
	}
	for _, key := range ends {
		if !keys.Matches(key) {
			return fmt.Errorf("it holds the key %.100q, which is not in %s, %s", key, keys, leftAlone)
		}
	}
	return w.verify(tx, "")
}

// fit returns what gives the table a column, or widens the one that it has.
func (w *tableWriter) fit(tx *transaction, c *mapping.Column, found foundColumns) ([]fragment, error) {
	have := found.find(c.Name)
	if have == nil {
		return w.dialect.add(w.table, c), nil
	}
	types := w.dialect.types()
	from := mapping.Type(max(0, slices.Index(types, have.spelled)))
	if from == c.Type {
		return nil, nil
	}
	var steps []fragment
	var err error
	if widens(from, c.Type) {
		steps, err = w.dialect.widen(tx, w.table, c, from, found)
	}
	if err == nil && steps == nil {
		err = fmt.Errorf(`column %s is of type %s, and its field needs %s; alter it, or set "table" to another name, which gets the keys that exist`,
			c.Name, have.spelled, types[c.Type])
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
	case mapping.Float, mapping.Uint64:
		return from == mapping.Int
	default:
		return from == mapping.Date && to == mapping.Timestamp
	}
}

// isQuoted reports whether typed JSON has a type's values as strings.
func isQuoted(t mapping.Type) bool {
	return t == mapping.String || t == mapping.Bytes || t == mapping.Date || t == mapping.Timestamp || t == mapping.Duration
}

// of fills every "?" of an expression with one column.
func (n name) of(expression string) fragment {
	return fragment{text: strings.ReplaceAll(expression, "?", n.String())}
}

// spareColumn holds a column's widened values until it takes that one's place. No field's
// column has a space in its name.
const spareColumn name = "freshet widening"

// fillSpare returns the first steps of widening a column by way of a copy. They may be
// repeated after a crash.
func fillSpare(t *typedTable, c name, spelled string, value fragment, found foundColumns) (steps []fragment) {
	if spare := found.find(string(spareColumn)); spare != nil {
		steps, spare.name = append(steps, compose("ALTER TABLE ? DROP COLUMN ?", t.quoted, spareColumn)), ""
	}
	return append(steps,
		compose("ALTER TABLE ? ADD COLUMN ? "+spelled, t.quoted, spareColumn),
		compose("UPDATE ? SET ? = ? WHERE ? IS NOT NULL", t.quoted, spareColumn, value, c))
}
