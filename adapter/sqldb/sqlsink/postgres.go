package sqlsink

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	mapping "github.com/freshet-hub/freshet/internal/record/column"
)

// postgresTables is the tableDialect of PostgreSQL. It sends every value as text, which the server parses according
// to the column's type.
type postgresTables struct{}

var postgresTypes = []string{
	mapping.String:    "text",
	mapping.Bytes:     "bytea",
	mapping.Bool:      "boolean",
	mapping.Int:       "bigint",
	mapping.Uint64:    "numeric(20,0)",
	mapping.Float:     "double precision",
	mapping.Decimal:   "numeric",
	mapping.Date:      "date",
	mapping.Timestamp: "timestamp with time zone",
	mapping.Duration:  "interval",
	mapping.JSON:      "jsonb",
}

// postgresTexts holds the expressions that format a column as a stream's JSON values do, where a cast would differ.
var postgresTexts = map[mapping.Type]string{
	mapping.Bytes:     `translate(encode(?, 'base64'), chr(10), '')`,
	mapping.Date:      `to_char(?::timestamp, 'YYYY-MM-DD')`,
	mapping.Timestamp: `to_char(? AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"000Z"')`,
	mapping.Duration:  `regexp_replace(extract(epoch FROM ?)::numeric(18,6)::text, '[.]000000$|000$', '') || 's'`,
}

func (postgresTables) types() []string { return postgresTypes }

func (postgresTables) typeOf(c *mapping.Column) string { return postgresType(c) }

func postgresType(c *mapping.Column) string {
	if c.Repeated {
		return postgresTypes[c.Type] + "[]"
	}
	return postgresTypes[c.Type]
}

func (postgresTables) precision() mapping.Precision {
	return mapping.Precision{MicroTimestamps: true, MicroDurations: true}
}

func (postgresTables) reserves(column string) bool {
	return slices.Contains([]string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}, column)
}

func (postgresTables) maxFields(t *typedTable) int { return 1600 - len(t.addedNames()) }

func (postgresTables) columnsOf(t *typedTable) sqlconn.Fragment {
	return sqlconn.Compose(`SELECT attname::text, format_type(atttypid, atttypmod),
		EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)), false
		FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped`, t.quoted.Text)
}

// postgresComment returns the statement that sets a comment, or none for an empty text. COMMENT accepts no
// parameter, so the text is a literal in which everything except letters, digits and spaces is escaped.
func postgresComment(on sqlconn.Fragment, text string) []sqlconn.Fragment {
	if text == "" {
		return nil
	}
	var literal strings.Builder
	for _, r := range text {
		if r == ' ' || r >= '0' && r <= '9' || r|0x20 >= 'a' && r|0x20 <= 'z' {
			literal.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&literal, `\x%02x`, b)
		}
	}
	return []sqlconn.Fragment{sqlconn.Compose("COMMENT ON ? IS E'"+literal.String()+"'", on)}
}

func (postgresTables) create(tx *sqlconn.Tx, t *typedTable) error {
	comments := postgresComment(sqlconn.Compose("TABLE ?", t.quoted), t.Description)
	for _, c := range t.Columns {
		comments = append(comments, postgresColumnComment(t, c)...)
	}
	tx.Queue(createTyped(t, func(c *mapping.Column) string {
		if c.Name == mapping.Key {
			return `text COLLATE "C"`
		}
		return postgresType(c)
	}).Exec())
	for _, comment := range comments {
		tx.Queue(comment.Exec())
	}
	return nil
}

func (postgresTables) add(t *typedTable, c *mapping.Column) []sqlconn.Fragment {
	add := sqlconn.Compose("ALTER TABLE ? ADD COLUMN ? "+postgresType(c), t.quoted, sqlconn.Name(c.Name))
	return append([]sqlconn.Fragment{add}, postgresColumnComment(t, c)...)
}

func postgresColumnComment(t *typedTable, c *mapping.Column) []sqlconn.Fragment {
	return postgresComment(sqlconn.Compose("COLUMN ?.?", t.quoted, sqlconn.Name(c.Name)), c.Description)
}

func (postgresTables) widen(
	_ *sqlconn.Tx, t *typedTable, c *mapping.Column, from mapping.Type, _ foundColumns,
) ([]sqlconn.Fragment, error) {
	// The conversion goes through text, because a direct cast from a float to a numeric keeps only 15 digits.
	value := "(" + cmp.Or(postgresTexts[from], "?::text") + ")"
	switch {
	case c.Type == mapping.JSON && isQuoted(from):
		value = "to_jsonb" + value
	case c.Type == mapping.JSON && from == mapping.Float:
		value = "to_jsonb(?)"
	case c.Type == mapping.Timestamp:
		value = "?::timestamp AT TIME ZONE 'UTC'"
	default:
		value += "::" + postgresTypes[c.Type]
	}
	column := sqlconn.Name(c.Name)
	alter := "ALTER TABLE ? ALTER COLUMN ? TYPE " + postgresTypes[c.Type] + " USING ?"
	return []sqlconn.Fragment{sqlconn.Compose(alter, t.quoted, column, column.In(value))}, nil
}

func (postgresTables) timeText() string { return postgresTexts[mapping.Timestamp] }

func (postgresTables) cell(c *mapping.Column, v *mapping.Value) (any, error) {
	if !v.Array {
		return postgresText(c, v), nil
	}
	var array strings.Builder
	writePostgresArray(&array, c, v)
	return array.String(), nil
}

// postgresText returns the text of a value that is no array.
func postgresText(c *mapping.Column, v *mapping.Value) string {
	if v.Literal && c.Type != mapping.Decimal {
		return postgresTimeLiteral(c, v.Text)
	}
	switch c.Type {
	case mapping.Bytes:
		return `\x` + hex.EncodeToString(v.Text)
	case mapping.Bool, mapping.Int:
		return strconv.FormatInt(v.Int, 10)
	case mapping.Float:
		return strconv.FormatFloat(v.Float, 'g', -1, 64)
	case mapping.Date:
		return v.Day().Format(time.DateOnly)
	case mapping.Timestamp:
		return v.Time().Truncate(time.Microsecond).Format(time.RFC3339Nano)
	case mapping.Duration:
		return string(v.AppendClock(nil))
	default:
		return string(v.Text)
	}
}

// lock also makes deferred constraints immediate, so that a violation can be traced to its row. It turns sequential
// scans off, because a plan that was cached while the table was small would still be used when it is large.
func (postgresTables) lock(tx *sqlconn.Tx, t *typedTable) string {
	tx.QueueText("SET CONSTRAINTS ALL IMMEDIATE", sqlconn.SetLocal("enable_seqscan=off", "jit=off", "lock_timeout=20s"))
	tx.Queue(sqlconn.Compose("SELECT pg_advisory_xact_lock(hashtext(?))", "freshet table "+t.title).Exec())
	return " FOR UPDATE"
}

func (postgresTables) keyTests(keys []string) []sqlconn.Fragment {
	if len(keys) == 0 {
		return nil
	}
	return []sqlconn.Fragment{sqlconn.Compose("? = ANY (?::text[])", typedKey, keys)}
}

// unnested returns a query that produces rows from its parameters, which are one text array for each column.
func unnested(t *typedTable, rows []*typedRow) sqlconn.Fragment {
	arrays := make([]sqlconn.Fragment, len(t.Columns))
	casts := make([]sqlconn.Fragment, len(t.Columns))
	for i, c := range t.Columns {
		texts := make(pgtype.FlatArray[pgtype.Text], len(rows))
		for j, row := range rows {
			texts[j].String, texts[j].Valid = row.cells[i].(string)
		}
		arrays[i] = sqlconn.Compose("?::text[]", texts)
		casts[i] = sqlconn.Compose("?::"+postgresType(c), sqlconn.Name(c.Name))
	}
	return sqlconn.Compose("SELECT ? FROM unnest(?) AS given (?)",
		sqlconn.List(", ", casts), sqlconn.List(", ", arrays), sqlconn.List(", ", t.storedNames()))
}

func (postgresTables) update(tx *sqlconn.Tx, t *typedTable, rows []*typedRow) error {
	if len(rows) > 0 {
		columns := sqlconn.List(", ", t.storedNames())
		tx.Queue(sqlconn.Compose("INSERT INTO ? (?) ??", t.quoted, columns, unnested(t, rows), onKeyConflict(t)).Exec())
	}
	return nil
}

var copyEscapes = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`)

func (d postgresTables) insert(tx *sqlconn.Tx, t *typedTable, rows []*typedRow) error {
	if len(rows) < sqlconn.MinCopyRows {
		return d.update(tx, t, rows)
	}
	var data bytes.Buffer
	for _, row := range rows {
		for _, cell := range row.cells {
			if text, set := cell.(string); set {
				_, _ = copyEscapes.WriteString(&data, text) // Writing to a buffer never fails.
			} else {
				data.WriteString(`\N`)
			}
			data.WriteByte('\t')
		}
		data.Bytes()[data.Len()-1] = '\n'
	}
	command := sqlconn.Compose("COPY ? (?) FROM STDIN", t.quoted, sqlconn.List(", ", t.storedNames()))
	return tx.CopyFrom(command, &data)
}

// rejectionReason recognizes bad data, broken constraints, a value too large or too deep, and a trigger's RAISE.
func (postgresTables) rejectionReason(err error) string {
	if errors.Is(err, sqlconn.ErrUnchanged) {
		return "PostgreSQL: division by zero"
	}
	e, ok := errors.AsType[*pgconn.PgError](err)
	inClass := func(class string) bool { return strings.HasPrefix(e.Code, class) }
	if !ok || !slices.ContainsFunc([]string{"22", "23", "54000", "54001", "P0001"}, inClass) {
		return ""
	}
	return strings.TrimSuffix("PostgreSQL: "+e.Message+": "+e.Detail, ": ")
}
