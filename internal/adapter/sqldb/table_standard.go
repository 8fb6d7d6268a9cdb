package sqldb

import (
	"errors"
	"math"
	"slices"
	"strings"

	mapping "github.com/freshet-hub/freshet/internal/column"
)

// maxStatementBytes keeps a statement, with one more row, under MariaDB's usual packet of 16 MiB.
const maxStatementBytes = 2 << 20

// createTyped returns the statement that makes a table, given each column's type.
func createTyped(t *typedTable, spell func(*mapping.Column) string) fragment {
	columns := make([]fragment, len(t.Columns))
	for i, c := range t.Columns {
		if columns[i] = compose("? ?", name(c.Name), fragment{text: spell(c)}); i >= t.Fields {
			columns[i].text += " NOT NULL"
		}
	}
	return compose("CREATE TABLE ? (?, PRIMARY KEY (?))", t.quoted, list(", ", columns), typedKey)
}

// assignments sets every column but the key, by an expression in which "?" is the column.
func assignments(t *typedTable, expression string) fragment {
	var each []fragment
	for _, column := range t.names() {
		if column != typedKey {
			each = append(each, column.of(expression))
		}
	}
	return list(", ", each)
}

func onKeyConflict(t *typedTable, insert fragment) fragment {
	return compose("? ON CONFLICT (?) DO UPDATE SET ?", insert, typedKey, assignments(t, "? = excluded.?"))
}

// valuesTables writes rows as lists of parameters, of which a statement has about so many.
type valuesTables struct{ parameters int }

func (d valuesTables) keyTests(keys []string) (tests []fragment) {
	// MySQL scans the whole table for a list whose ranges take more than 8 MiB.
	for some := range slices.Chunk(keys, min(d.parameters, 1000)) {
		tests = append(tests, compose("? IN (?)", typedKey, list(", ", some)))
	}
	return tests
}

// inserts returns statements that add rows.
func (d valuesTables) inserts(t *typedTable, rows []*typedRow) (statements []fragment) {
	tuple := "(" + strings.Repeat("?,", len(t.Columns)-1) + "?),"
	for len(rows) > 0 {
		var args []any
		n := 0
		for size := 0; n < len(rows) && len(args) < d.parameters && size < maxStatementBytes; n++ {
			args, size = append(args, rows[n].cells...), size+rows[n].Size()
		}
		values := fragment{strings.TrimSuffix(strings.Repeat(tuple, n), ","), args}
		statements, rows = append(statements, compose("INSERT INTO ? (?) VALUES ?", t.quoted, list(", ", t.names()), values)), rows[n:]
	}
	return statements
}

func (d valuesTables) insert(tx *transaction, t *typedTable, rows []*typedRow) error {
	for _, insert := range d.inserts(t, rows) {
		tx.queue(insert.exec())
	}
	return nil
}

// plainCell returns the parameter for the types that MySQL and SQLite take alike.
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
