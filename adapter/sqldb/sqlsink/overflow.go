package sqlsink

// InnoDB refuses a table whose row could exceed half a page, which happens at about 190 text columns. So the fields
// that do not fit in the row overflow: they are stored together, as strings, in one JSON column. Each of them has a
// virtual column that reads it from there, which queries and indexes treat like any other column.

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

const (
	// overflowColumn cannot collide with a field's column, because its name contains a space.
	overflowColumn sqlconn.Name = "freshet overflow"
	// maxRowBytes is InnoDB's limit of 8,126 bytes, minus the longest key, the sink's own columns and the row's
	// header.
	maxRowBytes = 7300
	// textBytes is the most space that a text uses in the row. InnoDB moves a longer text to a page of its own.
	textBytes = 41
)

// rowBytes returns the room that a column of some MySQL type may need in the row.
func rowBytes(typeName string) int {
	kind, _, _ := strings.Cut(typeName, " ")
	fixed := map[string]int{
		"tinyint(1)":     1,
		"date":           3,
		"bigint":         8,
		"double":         8,
		"datetime(6)":    8,
		"decimal(21,9)":  10,
		"decimal(65,30)": 30,
	}
	return cmp.Or(fixed[kind], textBytes)
}

// placeColumns decides which fields overflow, given the columns that a MySQL table has.
func (t *typedTable) placeColumns(found foundColumns) {
	used := 0
	if t.history {
		used = textBytes // This is for the column _op.
	}
	for _, c := range found {
		if !c.virtual && c.name != string(overflowColumn) && !slices.Contains(t.addedNames(), c.name) {
			used += rowBytes(c.typeName)
		}
	}
	t.overflow = map[*mapping.Column]string{}
	for _, c := range t.Columns[:t.Fields] {
		have := found.find(c.Name)
		size := rowBytes(mysqlType(c))
		switch {
		case have == nil && used+size <= maxRowBytes:
			used += size
		case have == nil || have.virtual:
			t.overflow[c] = overflowMember(c)
		}
	}
}

// overflowMember returns the name of a field's member in overflowColumn. The name depends on the field's type, so
// that a widening writes a new member and can be repeated after a crash. It is short because MariaDB limits the
// size of a table's definition.
func overflowMember(c *mapping.Column) string {
	sum := sha256.Sum256([]byte(strings.ToLower(c.Name) + " " + mysqlType(c)))
	return fmt.Sprintf("f%x", sum[:6])
}

// virtualClause returns the clause that defines c as a virtual column, or "" if c does not overflow.
func (t *typedTable) virtualClause(c *mapping.Column) string {
	member := t.overflow[c]
	if member == "" {
		return ""
	}
	value := fmt.Sprintf("JSON_UNQUOTE(JSON_EXTRACT(%s, _utf8mb4'$.%s'))", overflowColumn, member)
	if c.Type == mapping.Bytes {
		value = "FROM_BASE64(" + value + ")"
	}
	return " AS (" + value + ") VIRTUAL"
}

// pack takes one cell for each column, and moves those that overflow into one JSON cell. The result has one cell
// for each of storedNames.
func (t *typedTable) pack(cells []any) ([]any, error) {
	if len(t.overflow) == 0 {
		return cells, nil
	}
	stored := cells[:0]
	members := map[string]string{}
	for i, c := range t.Columns {
		member := t.overflow[c]
		if member == "" {
			stored = append(stored, cells[i])
			continue
		}
		switch cell := cells[i].(type) {
		case nil:
		case []byte:
			members[member] = base64.StdEncoding.EncodeToString(cell)
		default:
			members[member] = fmt.Sprint(cell)
		}
	}
	text, err := json.Marshal(members)
	return append(stored, string(text)), err
}
