package sqlsink

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"

	"modernc.org/sqlite"
	sqlitecode "modernc.org/sqlite/lib"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

type sqliteTables struct{ valuesTables }

// sqliteTypes maps each type to a SQLite type name. SQLite uses the name only to choose the column's affinity,
// which is numeric for a name without INT, TEXT, BLOB or REAL.
var sqliteTypes = []string{
	mapping.String:    "TEXT",
	mapping.Bytes:     "BLOB",
	mapping.Bool:      "BOOLEAN",
	mapping.Int:       "INTEGER",
	mapping.Uint64:    "UNSIGNED",
	mapping.Float:     "REAL",
	mapping.Decimal:   "DECIMAL",
	mapping.Date:      "DATE",
	mapping.Timestamp: "TIMESTAMP",
	mapping.Duration:  "SECONDS",
	mapping.JSON:      "JSON TEXT",
}

// sqliteTexts holds the expressions that format a column as a stream's JSON values do, where a cast would differ.
var sqliteTexts = map[mapping.Type]string{
	mapping.Bool:     `iif(?, 'true', 'false')`,
	mapping.Float:    `quote(?)`,
	mapping.Duration: `? || 's'`,
}

func (sqliteTables) types() []string { return sqliteTypes }

func (sqliteTables) typeOf(c *mapping.Column) string { return sqliteTypes[c.Type] }

func (sqliteTables) captured() mapping.CapturedLayout { return mapping.CapturedLayout{} }

func (sqliteTables) holds(*sqlconn.Tx) (mapping.Holds, error) {
	return func(_ *mapping.Column, v *mapping.Value) bool { return v.IsPlain() && !math.IsNaN(v.Float) }, nil
}

func (sqliteTables) precision() mapping.Precision {
	return mapping.Precision{}
}

func (sqliteTables) reserves(string) bool { return false }

func (sqliteTables) maxFields(t *typedTable) int { return 2000 - len(t.addedNames()) }

func (sqliteTables) columnsOf(t *typedTable) sqlconn.Fragment {
	return sqlconn.Compose("SELECT name, upper(type), pk > 0, false FROM pragma_table_info(?)", t.title)
}

func (sqliteTables) create(tx *sqlconn.Tx, t *typedTable) error {
	tx.Queue(createTyped(t, func(c *mapping.Column) string { return sqliteTypes[c.Type] }).Exec())
	return nil
}

func (sqliteTables) add(t *typedTable, c *mapping.Column) []sqlconn.Fragment {
	alter := "ALTER TABLE ? ADD COLUMN ? " + sqliteTypes[c.Type]
	return []sqlconn.Fragment{sqlconn.Compose(alter, t.quoted, sqlconn.Name(c.Name))}
}

func (sqliteTables) widen(
	_ *sqlconn.Tx, t *typedTable, c *mapping.Column, from mapping.Type, found foundColumns,
) ([]sqlconn.Fragment, error) {
	column := sqlconn.Name(c.Name)
	value := cmp.Or(sqliteTexts[from], "CAST(? AS TEXT)")
	switch {
	case from == mapping.Bytes: // SQLite has no function for base64.
		return nil, nil
	case c.Type == mapping.JSON && isQuoted(from):
		value = "json_quote(" + value + ")"
	case c.Type == mapping.Timestamp:
		value = "? || 'T00:00:00.000000000Z'"
	case c.Type == mapping.Float: // The cast is needed because exactNumber stores a long number as a blob.
		value = "CAST(? AS REAL)"
	case c.Type != mapping.JSON && c.Type != mapping.String:
		value = "?"
	}
	return append(copyWidened(t, column, sqliteTypes[c.Type], column.In(value), found),
		sqlconn.Compose("ALTER TABLE ? DROP COLUMN ?", t.quoted, column),
		sqlconn.Compose("ALTER TABLE ? RENAME COLUMN ? TO ?", t.quoted, wideningColumn, column)), nil
}

func (sqliteTables) timeText() string { return "CAST(? AS TEXT)" }

func (sqliteTables) cell(c *mapping.Column, v *mapping.Value) (any, error) {
	switch c.Type {
	case mapping.Uint64, mapping.Decimal, mapping.Duration:
		return exactNumber(v), nil
	case mapping.Timestamp:
		return string(append(nanoTime(make([]byte, 0, 32), v.Time()), 'Z')), nil
	default:
		return plainCell(c, v)
	}
}

// exactNumber returns a number as an integer or a float if that keeps every digit. Otherwise it returns the digits
// as a blob, the only form that a numeric column does not round.
func exactNumber(v *mapping.Value) any {
	plain, err := v.AppendPlain(nil, 19, 300)
	if err != nil {
		return slices.Clone(v.Text)
	}
	if n, err := strconv.ParseInt(string(plain), 10, 64); err == nil {
		return n
	}
	if digits := bytes.TrimLeft(plain, "-0."); len(digits)-bytes.Count(digits, []byte(".")) > 15 {
		return plain
	}
	f, _ := strconv.ParseFloat(string(plain), 64)
	return f
}

// lock has nothing to do, because a SQLite writer locks the whole database.
func (sqliteTables) lock(*sqlconn.Tx, *typedTable) string { return "" }

func (sqliteTables) update(tx *sqlconn.Tx, t *typedTable, rows []*typedRow) error {
	return insertValues(tx, t, rows, onKeyConflict(t))
}

func (sqliteTables) rejectionReason(err error) string {
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlitecode.SQLITE_CONSTRAINT {
		return "SQLite: " + e.Error()
	}
	return ""
}
