package sqlsink

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

type mysqlTables struct{ valuesTables }

// mysqlTypes maps each type to a MySQL column type. JSON is stored as text, as MariaDB does anyway, because MySQL's
// own JSON type would round a long number.
var mysqlTypes = []string{
	mapping.String:    "mediumtext",
	mapping.Bytes:     "mediumblob",
	mapping.Bool:      "tinyint(1)",
	mapping.Int:       "bigint",
	mapping.Uint64:    "bigint unsigned",
	mapping.Float:     "double",
	mapping.Decimal:   "decimal(65,30)",
	mapping.Date:      "date",
	mapping.Timestamp: "datetime(6)",
	mapping.Duration:  "decimal(21,9)",
	mapping.JSON:      "longtext",
}

// mysqlTexts holds the expressions that format a column as a stream's JSON values do, where a cast would differ.
var mysqlTexts = map[mapping.Type]string{
	mapping.Bool:      `IF(?, 'true', 'false')`,
	mapping.Bytes:     `REPLACE(TO_BASE64(?), '\n', '')`,
	mapping.Decimal:   `TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM ?))`,
	mapping.Timestamp: `DATE_FORMAT(?, '%Y-%m-%dT%H:%i:%s.%f000Z')`,
	mapping.Duration:  `CONCAT(TRIM(TRAILING '.' FROM TRIM(TRAILING '000' FROM ?)), 's')`,
}

func (mysqlTables) types() []string { return mysqlTypes }

// mysqlDecimal is the size of the decimal in mysqlTypes.
var mysqlDecimal = mapping.Digits{Whole: 35, Fraction: 30}

func (mysqlTables) typeOf(c *mapping.Column) string { return mysqlType(c) }

func mysqlType(c *mapping.Column) string {
	if c.Digits != (mapping.Digits{}) {
		return fmt.Sprintf("decimal(%d,%d)", c.Digits.Whole+c.Digits.Fraction, c.Digits.Fraction)
	}
	return mysqlTypes[c.Type]
}

func (mysqlTables) captured() mapping.CapturedLayout {
	return mapping.CapturedLayout{Decimal: mysqlDecimal, MaxFraction: mysqlDecimal.Fraction}
}

func (mysqlTables) holds(*sqlconn.Tx) (mapping.Holds, error) {
	return func(_ *mapping.Column, v *mapping.Value) bool {
		return v.IsPlain() && !math.IsNaN(v.Float) && !math.IsInf(v.Float, 0)
	}, nil
}

func (mysqlTables) precision() mapping.Precision {
	return mapping.Precision{MicroTimestamps: true}
}

func (mysqlTables) reserves(column string) bool {
	return slices.Contains([]string{"DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR", "FTS_DOC_ID"}, strings.ToUpper(column))
}

// maxFields returns InnoDB's limit on columns. It returns less if the definitions of the virtual columns would
// exceed the 64 KiB that MariaDB allows for a table's definition.
func (mysqlTables) maxFields(t *typedTable) int {
	const columns, definitionBytes, columnBytes, virtualBytes = 1017, 65_000, 18, 80
	fresh := *t
	size := 0
	fresh.placeColumns(nil)
	for i, c := range t.Columns[:t.Fields] {
		size += columnBytes + len(c.Name)
		if fresh.overflow[c] != "" {
			size += virtualBytes + len(c.Name)
		}
		if size > definitionBytes {
			return i
		}
	}
	return columns - len(t.addedNames()) - 1
}

func (mysqlTables) columnsOf(t *typedTable) sqlconn.Fragment {
	return sqlconn.Compose(`SELECT column_name, REPLACE(column_type, 'bigint(20)', 'bigint'), column_key = 'PRI',
		COALESCE(generation_expression, '') LIKE '%`+string(overflowColumn)+`%'
		FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ?`, t.title)
}

// mysqlComment returns a COMMENT clause. The clause accepts no parameter and no character beyond U+FFFF, so the
// text is a literal. Its escaping relies on the session's sql_mode, which treats a backslash as an escape.
func mysqlComment(text string) string {
	text = strings.Map(func(r rune) rune { return min(r, '\uFFFD') }, text)
	return " COMMENT '" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

func mysqlColumn(t *typedTable, c *mapping.Column) sqlconn.Fragment {
	return sqlconn.Fragment{Text: mysqlType(c) + t.virtualClause(c) + mysqlComment(c.Description)}
}

func (mysqlTables) create(tx *sqlconn.Tx, t *typedTable) error {
	// Keys need a collation that distinguishes "a" from "A" and from "a ". MySQL and MariaDB name it differently.
	var exact string
	const selectCollation = "SELECT collation_name FROM information_schema.collations " +
		"WHERE collation_name IN ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin')"
	err := tx.Run(sqlconn.Compose(selectCollation).Into(&exact))
	if err != nil || exact == "" {
		return cmp.Or(err, errors.New("the server has no collation that compares keys exactly; "+
			"use MySQL 8.0.17 or MariaDB 10.2, or later"))
	}
	create := createTyped(t, func(c *mapping.Column) string {
		own := map[string]string{mapping.Key: "varchar(512)", mapping.Version: "char(24)", mapping.Op: "varchar(6)"}
		return cmp.Or(own[c.Name], mysqlType(c)) + t.virtualClause(c) + mysqlComment(c.Description)
	})
	options := " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=" + sqlconn.Name(exact).String()
	tx.QueueText(create.Text + options + mysqlComment(t.Description))
	return nil
}

func (mysqlTables) add(t *typedTable, c *mapping.Column) []sqlconn.Fragment {
	add := sqlconn.Compose("ALTER TABLE ? ADD COLUMN ? ?", t.quoted, sqlconn.Name(c.Name), mysqlColumn(t, c))
	return []sqlconn.Fragment{add}
}

func (mysqlTables) widen(
	tx *sqlconn.Tx, t *typedTable, c *mapping.Column, from mapping.Type, found foundColumns,
) ([]sqlconn.Fragment, error) {
	column := sqlconn.Name(c.Name)
	quote := c.Type == mapping.JSON && isQuoted(from)
	if from == mapping.Float && c.Type == mapping.Decimal {
		var rounded []string
		loses := column.In("CAST(? AS decimal(65,30)) <> ?")
		err := tx.Run(sqlconn.Compose("SELECT ? FROM ? WHERE ? LIMIT 1", typedKey, t.quoted, loses).Collect(&rounded))
		if err != nil || rounded != nil {
			return nil, err
		}
	}
	value := "CONVERT(" + cmp.Or(mysqlTexts[from], "?") + " USING utf8mb4)"
	if quote {
		value = "JSON_QUOTE(" + value + ")"
	}
	modify := sqlconn.Compose("ALTER TABLE ? MODIFY ? ?", t.quoted, column, mysqlColumn(t, c))
	if member := t.overflow[c]; member != "" {
		// CONCAT keeps MariaDB from taking the result of JSON_QUOTE for JSON.
		converted := sqlconn.Compose("JSON_SET(?, _utf8mb4'$."+member+"', CONCAT(?))",
			overflowColumn, column.In(value))
		return []sqlconn.Fragment{
			sqlconn.Compose("UPDATE ? SET ? = ? WHERE ? IS NOT NULL", t.quoted, overflowColumn, converted, column),
			modify,
		}, nil
	}
	if !quote && mysqlTexts[from] == "" || c.Type == mapping.Float {
		return []sqlconn.Fragment{modify}, nil
	}
	// The conversion drops the old column, which would silently remove it from a user's index.
	var index string
	const selectIndex = "SELECT index_name FROM information_schema.statistics " +
		"WHERE table_schema = DATABASE() AND table_name = ? AND column_name = ?"
	err := tx.Run(sqlconn.Compose(selectIndex, t.title, c.Name).Into(&index))
	if err != nil || index != "" {
		return nil, cmp.Or(err, fmt.Errorf("column %s has to become %s; first drop the index %s, which has it",
			c.Name, mysqlTypes[c.Type], index))
	}
	return append(copyWidened(t, column, mysqlTypes[c.Type]+" AFTER "+column.String(), column.In(value), found),
		sqlconn.Compose("ALTER TABLE ? DROP COLUMN ?, CHANGE ? ? ?",
			t.quoted, column, wideningColumn, column, mysqlColumn(t, c))), nil
}

func (mysqlTables) timeText() string { return mysqlTexts[mapping.Timestamp] }

func (mysqlTables) cell(c *mapping.Column, v *mapping.Value) (any, error) {
	switch {
	case c.Type == mapping.Decimal:
		size := cmp.Or(c.Digits, mysqlDecimal)
		plain, err := v.AppendPlain(nil, size.Whole, size.Fraction)
		return string(plain), err
	case c.Type == mapping.Timestamp:
		// The time is truncated to microseconds here, because MySQL would round it.
		return string(nanoTime(make([]byte, 0, 32), v.Time())[:len(toMicroseconds)]), nil
	case c.Type == mapping.Duration:
		return string(v.Text), nil
	case c.Type == mapping.Float && math.IsInf(v.Float, 0):
		return nil, errors.New("the database has no infinity")
	}
	return plainCell(c, v)
}

func (mysqlTables) lock(tx *sqlconn.Tx, _ *typedTable) string {
	tx.QueueText("SET SESSION lock_wait_timeout = 20, innodb_lock_wait_timeout = 20")
	return " FOR UPDATE"
}

// update must be given only keys that the table has. If a new row conflicted with another in a user's unique index,
// ON DUPLICATE KEY UPDATE would overwrite that other row.
func (mysqlTables) update(tx *sqlconn.Tx, t *typedTable, rows []*typedRow) error {
	return insertValues(tx, t, rows, sqlconn.Compose(" ON DUPLICATE KEY UPDATE ?", assignments(t, "? = VALUES(?)")))
}

// rejectionReason recognizes the SQLSTATE classes of bad data, a broken constraint and a trigger's SIGNAL. It also
// recognizes four errors outside those classes: a row too large, a truncated value, an invalid value, and MySQL's
// CHECK constraint.
func (mysqlTables) rejectionReason(err error) string {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return ""
	}
	class := string(e.SQLState[:2])
	if class == "22" || class == "23" || class == "45" || slices.Contains([]uint16{1118, 1265, 1366, 3819}, e.Number) {
		return "MySQL: " + e.Message
	}
	return ""
}
