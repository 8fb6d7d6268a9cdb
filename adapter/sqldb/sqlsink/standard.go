package sqlsink

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

const (
	// statementBytes limits a statement, so that even with one more row it fits MariaDB's usual packet of 16 MiB.
	statementBytes = 2 << 20
	// statementParameters is few enough that a statement is cheap to prepare, and enough to be worth a round trip.
	statementParameters = 2000
)

// createTyped returns the statement that makes a table, given each column's type.
func createTyped(t *typedTable, typeOf func(*mapping.Column) string) sqlconn.Fragment {
	columns := make([]sqlconn.Fragment, len(t.Columns))
	for i, c := range t.Columns {
		columns[i] = sqlconn.Compose("? ?", sqlconn.Name(c.Name), sqlconn.Fragment{Text: typeOf(c)})
		if i >= t.Fields {
			columns[i].Text += " NOT NULL"
		}
	}
	if len(t.overflow) > 0 {
		columns = append(columns, sqlconn.Compose("? json", overflowColumn))
	}
	return sqlconn.Compose("CREATE TABLE ? (?, PRIMARY KEY (?))",
		t.quoted, sqlconn.List(", ", columns), sqlconn.List(", ", t.primaryKey()))
}

// assignments returns a SET list with every column outside the primary key. In expression, "?" stands for the column.
func assignments(t *typedTable, expression string) sqlconn.Fragment {
	var each []sqlconn.Fragment
	for _, column := range t.storedNames() {
		if !slices.Contains(t.primaryKey(), column) {
			each = append(each, column.In(expression))
		}
	}
	return sqlconn.List(", ", each)
}

func onKeyConflict(t *typedTable) sqlconn.Fragment {
	return sqlconn.Compose(" ON CONFLICT (?) DO UPDATE SET ?",
		sqlconn.List(", ", t.primaryKey()), assignments(t, "? = excluded.?"))
}

// valuesTables is the part of tableDialect that MySQL and SQLite share. It writes rows as lists of parameters.
type valuesTables struct{}

func (valuesTables) keyTests(keys []string) (tests []sqlconn.Fragment) {
	// The lists are kept short, because MySQL scans the whole table if planning a list takes more than 8 MiB.
	for some := range slices.Chunk(keys, 1000) {
		tests = append(tests, sqlconn.Compose("? IN (?)", typedKey, sqlconn.List(", ", some)))
	}
	return tests
}

func (valuesTables) insert(tx *sqlconn.Tx, t *typedTable, rows []*typedRow) error {
	return insertValues(tx, t, rows, sqlconn.Fragment{})
}

// insertValues writes rows with INSERT statements, to each of which it appends ending. Preparing such a statement
// costs a good part of what running it does, so it is reused for as long as the number of rows stays the same.
func insertValues(tx *sqlconn.Tx, t *typedTable, rows []*typedRow, ending sqlconn.Fragment) error {
	last := "?"
	if len(t.overflow) > 0 {
		last = "CONVERT(? USING utf8mb4)" // MySQL refuses to convert a binary string to JSON.
	}
	for len(rows) > 0 {
		each := rowsInStatement(rows)
		tuple := "(" + strings.Repeat("?,", len(rows[0].cells)-1) + last + ")"
		values := sqlconn.Fragment{Text: strings.Repeat(tuple+",", each-1) + tuple}
		insert := sqlconn.Compose("INSERT INTO ? (?) VALUES ??",
			t.quoted, sqlconn.List(", ", t.storedNames()), values, ending)
		err := tx.ExecPrepared(insert.Text, func(yield func([]any) bool) {
			var args []any
			for rowsInStatement(rows) == each {
				args = args[:0]
				for _, row := range rows[:each] {
					args = append(args, row.cells...)
				}
				rows = rows[each:]
				if !yield(args) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rowsInStatement returns how many of the first rows fit in one statement.
func rowsInStatement(rows []*typedRow) (n int) {
	size, parameters := 0, 0
	for ; n < len(rows) && parameters < statementParameters && size < statementBytes; n++ {
		size += rows[n].Size()
		parameters += len(rows[n].cells)
	}
	return n
}

// nanoTime appends a UTC time with nine fractional digits and no zone. It edits the output of RFC 3339, which
// package time formats much faster than a custom layout.
func nanoTime(dst []byte, t time.Time) []byte {
	dst = t.AppendFormat(dst, time.RFC3339)
	point := len(dst) - len("Z")
	dst = strconv.AppendInt(dst[:point], 1e9+int64(t.Nanosecond()), 10)
	dst[point] = '.'
	return dst
}

// plainCell converts a value to a parameter, for the types that MySQL and SQLite treat alike.
func plainCell(c *mapping.Column, v *mapping.Value) (any, error) {
	switch c.Type {
	case mapping.Bytes:
		return append([]byte{}, v.Text...), nil
	case mapping.Bool, mapping.Int:
		return v.Int, nil
	case mapping.Float:
		if math.IsNaN(v.Float) {
			return nil, errors.New("the database has no NaN")
		}
		return v.Float, nil
	case mapping.Date:
		return v.Day().Format("2006-01-02"), nil
	default:
		return string(v.Text), nil
	}
}
