//go:build unix

package sqlsink_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/freshet-hub/freshet/adapter/sqldb/sqlsink"
	"github.com/freshet-hub/freshet/adapter/sqldb/sqlstorage"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/sink/sinktest"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// engine is the kind of database that a test runs on.
type engine int

const (
	onPostgreSQL engine = iota
	onMySQL             // This includes MariaDB.
	onSQLite
)

// analyst is a database, together with a connection of the test's own.
type analyst struct {
	*sql.DB
	kind   engine
	url    string
	server *testserver.Server
}

func TestTablesInPostgreSQL(t *testing.T) {
	server := testserver.PostgreSQL(t, "--timezone=Asia/Tokyo")
	testTables(t, analyst{url: server.URL, server: server}, "pgx",
		"postgres://postgres@"+server.Addr+"/postgres?timezone=UTC")
}

func TestTablesThroughPgBouncer(t *testing.T) {
	server := testserver.PostgreSQL(t)
	pooler := testserver.PgBouncer(t, server)
	testTables(t, analyst{url: pooler.URL, server: pooler}, "pgx", server.URL+"&timezone=UTC")
}

func TestTablesInMySQL(t *testing.T)   { testMySQLTables(t, testserver.MySQL(t)) }
func TestTablesInMariaDB(t *testing.T) { testMySQLTables(t, testserver.MariaDB(t)) }

func testMySQLTables(t *testing.T, server *testserver.Server) {
	testTables(t, analyst{kind: onMySQL, url: server.URL, server: server}, "mysql", "root@tcp("+server.Addr+")/test")
}

func TestTablesInSQLite(t *testing.T) {
	file := filepath.Join(t.TempDir(), "reports.db")
	testTables(t, analyst{kind: onSQLite, url: "sqlite:" + file}, "sqlite",
		"file:"+url.PathEscape(file)+"?_pragma=busy_timeout(60000)")
}

func testTables(t *testing.T, a analyst, driver, source string) {
	var err error
	a.DB, err = sql.Open(driver, source)
	testkit.Must(t, err)
	defer a.Close()
	for _, test := range []struct {
		name string
		run  func(*tableRig)
	}{
		{"every type arrives whole", everyTypeArrivesWhole},
		{"rows are kept current by key and version", rowsAreKeptCurrent},
		{"a refused row is rejected alone", refusedRowIsRejectedAlone},
		{"columns are added and widened", columnsAreAddedAndWidened},
		{"another's table is left alone", anothersTableIsLeftAlone},
		{"an emptied or dropped table is filled again", lostTableIsFilledAgain},
		{"a partition notices a loss that another has hidden", partitionNoticesHiddenLoss},
		{"rows and columns that are removed by hand come back", removedRowsAndColumnsComeBack},
		{"a trigger that drops rows causes no endless backfill", droppingTriggerCausesOneBackfill},
		{"deletes by hand do not interrupt a backfill", deletesDoNotInterruptABackfill},
		{"the listed rights are enough", listedRightsAreEnough},
		{"a deleted row does not show again after a crash", deletedRowStaysDeleted},
		{"a copy of the hub writes only after a takeover", copyWritesOnlyAfterATakeover},
		{"a version is found by its clock and its time", versionsAreFound},
		{"each write checks the owner", eachWriteChecksTheOwner},
		{"a partition's former owner brings no deleted row back", formerOwnerRevivesNoRow},
		{"an unrelated hub never goes live", unrelatedHubNeverGoesLive},
		{"hubs share a table if they say so", hubsShareATableIfTheySaySo},
		{"every inferred type arrives", everyInferredTypeArrives},
		{"names are made to fit", namesAreMadeToFit},
		{"wide rows arrive", wideRowsArrive},
		{"every type arrives whole beyond the row", beyondTheRow(everyTypeArrivesWhole)},
		{"columns are widened beyond the row", beyondTheRow(columnsAreAddedAndWidened)},
		{"columns follow edited fields", columnsFollowEditedFields},
		{"columns follow edited fields beyond the row", beyondTheRow(columnsFollowEditedFields)},
		{"the table follows its sink's transform", tableFollowsItsTransform},
		{"a new sink replaces what an earlier one has transformed", newSinkReplacesTransformedValues},
		{"a new sink judges the rows that an edited transform has sent", newSinkJudgesRowsWithRaisedVersions},
		{"too many fields are refused, and the most that are allowed work", tooManyFieldsAreRefused},
		{"a new sink deletes the rows of keys that are gone", newSinkDeletesRowsOfGoneKeys},
		{"the largest values and commits arrive", largestCommitsArrive},
		{"new rows take few statements", newRowsTakeFewStatements},
		{"every value of a captured table arrives", capturedValuesArrive},
		{"the table follows a captured one", tableFollowsACapturedOne},
		{"a captured column that returns is no loss", columnThatReturnsIsNoLoss},
		{"a captured table that is too wide arrives", wideCapturedTableArrives},
		{"kills and an outage", tableOutlivesKills},
		{"a history has every change once", asHistory(historyHasEveryChange)},
		{"a history keeps its old columns", asHistory(historyKeepsOldColumns)},
		{"a history follows renamed and dropped fields", asHistory(historyFollowsRenamedAndDroppedFields)},
		{"a history takes wide rows", asHistory(wideRowsArrive)},
		{"a table of the other mode is left alone", tableOfTheOtherModeIsLeftAlone},
		{"a history outlives kills and an outage", historyOutlivesKills},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := &tableRig{analyst: a, t: t}
			r.exec("DROP TABLE IF EXISTS orders", "DROP TABLE IF EXISTS freshet_sink_orders")
			r.hub = hubtest.New(t, `streams: [{name: orders, schema: order.proto, message: Order, key: "orders/{id}"}]
sinks: [{name: out, stream: orders, url: "`+a.url+`"}]`)
			scheme, _, _ := strings.Cut(a.url, ":")
			r.hub.Sinks = map[string]sink.Connect{scheme: sqlsink.Connect}
			test.run(r)
		})
	}
}

// tableRig is a hub with a sink named "out", which writes the stream "orders" to a table of that name.
type tableRig struct {
	analyst
	t   *testing.T
	hub *hubtest.Hub
	// padding holds field declarations that define puts before the test's own.
	padding string
}

// startAfresh leaves the hub stopped and with an empty data folder.
func (r *tableRig) startAfresh() {
	r.hub.Stop()
	r.hub.FS = vfs.NewCrashableMem()
}

// define restarts the hub with a schema whose message has an id and then the given fields.
func (r *tableRig) define(fields string) {
	r.t.Helper()
	source := `syntax = "proto3"; import "google/type/date.proto"; import "google/type/decimal.proto";
		import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
		import "google/protobuf/struct.proto";
		message Order { int64 id = 1; ` + r.padding + fields + "\n}"
	testkit.Must(r.t, os.WriteFile(filepath.Join(r.hub.Dir, "order.proto"), []byte(source), 0o600))
	r.hub.Restart()
}

func (r *tableRig) exec(statements ...string) {
	r.t.Helper()
	for _, text := range statements {
		_, err := r.ExecContext(r.t.Context(), text)
		testkit.Must(r.t, err)
	}
}

// query runs a query, and returns each row as its cells joined by "|".
func (r *tableRig) query(text string) (lines []string) {
	r.t.Helper()
	rows, err := r.QueryContext(r.t.Context(), text)
	testkit.Must(r.t, err)
	defer rows.Close()
	names, _ := rows.Columns()
	for rows.Next() {
		cells := make([]sql.NullString, len(names))
		into := make([]any, len(names))
		for i := range cells {
			into[i] = &cells[i]
		}
		testkit.Must(r.t, rows.Scan(into...))
		var texts []string
		for _, cell := range cells {
			texts = append(texts, map[bool]string{true: cell.String, false: "NULL"}[cell.Valid])
		}
		lines = append(lines, strings.Join(texts, "|"))
	}
	testkit.Must(r.t, rows.Err())
	return lines
}

// shows waits for the sink to catch up, and then checks some columns of all rows, in key order.
func (r *tableRig) shows(columns string, want ...string) {
	r.t.Helper()
	r.hub.AwaitSink("out", wire.Live)
	testkit.Equal(r.t, r.query("SELECT "+columns+" FROM orders ORDER BY _key"), want)
}

// pick returns the argument for the database that the test runs on.
func (r *tableRig) pick(postgres, mysql, sqlite string) string {
	return [...]string{postgres, mysql, sqlite}[r.kind]
}

// fails waits until the sink reports an error that contains words.
func (r *tableRig) fails(words string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the sink says: "+words, func() bool {
		status, err := r.hub.Sink(r.t.Context(), "out")
		return err == nil && status.State != wire.Live && strings.Contains(status.Error, words)
	})
}

// rejects checks the sink's rejected records. Want maps each key to some words of its reason.
func (r *tableRig) rejects(want map[string]string) {
	r.t.Helper()
	r.hub.AwaitSink("out", wire.Live)
	r.hub.Restart() // Stopping the hub saves the sink's rejected records.
	got := map[string]string{}
	for c, err := range r.hub.SinkRejected(r.t.Context(), "out") {
		testkit.Must(r.t, err)
		if want[c.Key] != "" && strings.Contains(c.Reason, want[c.Key]) {
			c.Reason = want[c.Key]
		}
		got[c.Key] = c.Reason
	}
	testkit.Equal(r.t, got, want)
}

func (r *tableRig) remove(key string) {
	r.t.Helper()
	_, err := r.hub.Delete(r.t.Context(), key)
	testkit.Must(r.t, err)
}

func everyTypeArrivesWhole(r *tableRig) {
	const comment = `It's "100%"?\ é'); --`
	r.define(`message Line { google.type.Decimal n = 1; } double f = 2; uint64 u = 3; bool b = 4;
		// ` + comment + `
		string s = 5; bytes y = 6; google.protobuf.Timestamp at = 7; google.type.Date day = 8;
		google.protobuf.Duration took = 9;
		google.type.Decimal price = 10; repeated Line items = 11; string select = 12;`)
	r.hub.AwaitSink("out", wire.Live)
	const record = `{"f":0.1,"u":18446744073709551615,"b":true,"s":"é😀\t\\N\n'","y":"/wA=",
		"at":"1969-12-31T23:59:59.123456789Z","day":"0001-01-01",
		"took":"-3723.5s","price":1234567890.12345678901234567890123,"items":[{"n": 0.12345678901234567890123}]}`
	want := r.pick(
		`0.1|18446744073709551615|true|é😀%s|1969-12-31T23:59:59.123456Z|0001-01-01T00:00:00Z|-01:02:03.5|`+
			`1234567890.12345678901234567890123|%s`,
		`0.1|18446744073709551615|1|é😀%s|1969-12-31 23:59:59.123456|0001-01-01|-3723.500000000|`+
			`1234567890.123456789012345678901230000000|%s`,
		`0.1|18446744073709551615|1|é😀%s|1969-12-31T23:59:59.123456789Z|0001-01-01T00:00:00Z|-3723.5|`+
			`1234567890.12345678901234567890123|%s`)
	want = fmt.Sprintf(want, "\t\\N\n'|\xff\x00", `[{"n": 0.12345678901234567890123}]|NULL`)
	// A few rows are written as parameters and many rows in bulk, so both ways are tested.
	for _, n := range []int{1, 600} {
		var pairs []string
		for id := range n {
			pairs = append(pairs, fmt.Sprint("orders/", n+id), record)
		}
		r.hub.Set(pairs...)
		r.hub.AwaitSink("out", wire.Live)
		testkit.Equal(r.t, r.query("SELECT DISTINCT f, u, b, s, y, at, day, took, price, items, id FROM orders"),
			[]string{want})
	}
	// SQLite stores nanoseconds in the column itself. The other databases keep them in _remainders.
	if remainders := r.pick(`{"at": 789}`, `{"at":789}`, ""); remainders != "" {
		testkit.Equal(r.t, r.query("SELECT DISTINCT _remainders FROM orders"), []string{remainders})
	}
	version := r.hub.Set("orders/0", `{"f":0,"s":"","y":"","price":19.90}`).Version
	r.hub.AwaitSink("out", wire.Live)
	testkit.Equal(r.t, r.query("SELECT f, s, y, _version FROM orders WHERE price < 100"),
		[]string{"0|||" + version.String()})
	const postgresComment = "SELECT col_description('orders'::regclass, 5)"
	const mysqlComment = "SELECT column_comment FROM information_schema.columns " +
		"WHERE table_name = 'orders' AND column_name = 's'"
	if described := r.pick(postgresComment, mysqlComment, ""); described != "" {
		testkit.Equal(r.t, r.query(described), []string{comment})
	}
}

func rowsAreKeptCurrent(r *tableRig) {
	r.define("")
	r.hub.Set("orders/a", `{"id":1}`, "orders/A", `{"id":2}`, "orders/a ", `{"id":3}`, "orders/é😀", `{"id":4}`,
		"orders/a", `{"id":5}`)
	r.shows("_key, id", "orders/A|2", "orders/a|5", "orders/a |3", "orders/é😀|4")
	r.exec("ALTER TABLE orders ADD COLUMN remark text", "UPDATE orders SET remark = 'mine'",
		"UPDATE orders SET _version = 'ffffffffffffffffffffffff' WHERE id IN (2, 3)")
	r.hub.Set("orders/é😀", `{"id":6}`, "orders/A", `{"id":7}`)
	r.remove("orders/a")
	r.remove("orders/a ")
	r.shows("id, remark", "2|mine", "3|mine", "6|mine")
}

func refusedRowIsRejectedAlone(r *tableRig) {
	r.define("int64 n = 2; string s = 3; double f = 4; google.type.Decimal d = 5;")
	r.hub.Set("orders/1", `{"id":1,"n":1}`, "orders/2", `{"id":2,"n":2}`)
	r.shows("n", "1", "2")
	const check = "ALTER TABLE orders ADD CONSTRAINT positive CHECK (id > 0)"
	const trigger = "CREATE TRIGGER positive BEFORE INSERT ON orders WHEN NEW.id <= 0 " +
		"BEGIN SELECT RAISE(ABORT, 'positive'); END"
	r.exec("CREATE UNIQUE INDEX one_n ON orders (n)", r.pick(check, check, trigger))
	pairs := []string{
		// The row orders/1 takes the unique number that orders/2 gives up.
		"orders/2", `{"id":2,"n":3}`, "orders/1", `{"id":1,"n":2}`,
		"orders/3", `{"id":3,"n":3}`, "orders/4", `{"id":4}`, "orders/4", `{"id":-4}`, "orders/5", `{"id":"five"}`,
		"orders/6", `{"id":6,"s":"\u0000"}`, "orders/7", `{"id":7,"f":"NaN"}`, "orders/8", `{"id":8,"d":1e-31}`,
	}
	for id := range 1200 {
		pairs = append(pairs, fmt.Sprint("orders/x", id), `{"id":9}`)
	}
	r.hub.Set(pairs...)
	r.hub.AwaitSink("out", wire.Live)
	want := []map[string]string{
		{"orders/6": "0x00"}, {"orders/7": "no NaN", "orders/8": "30 after it"}, {"orders/7": "no NaN"},
	}[r.kind]
	want["orders/3"] = r.pick("one_n", "one_n", "UNIQUE")
	want["orders/4"] = "positive"
	want["orders/5"] = `"five" is not a 64-bit integer`
	r.rejects(want)
	testkit.Equal(r.t, r.query("SELECT id, n FROM orders WHERE id < 6 ORDER BY id"), []string{"1|2", "2|3", "4|NULL"})
	testkit.Equal(r.t, r.query("SELECT count(*) FROM orders WHERE id = 9"), []string{"1200"})

	r.exec("DROP INDEX one_n" + r.pick("", " ON orders", ""))
	result, err := r.hub.RetrySink(r.t.Context(), "out")
	testkit.Must(r.t, err)
	testkit.Equal(r.t, []int{result.Accepted, result.Rejected}, []int{1, len(want) - 1})
	testkit.Equal(r.t, r.query("SELECT id FROM orders WHERE n = 3 ORDER BY id"), []string{"2", "3"})
}

func columnsAreAddedAndWidened(r *tableRig) {
	const (
		date    = "google.type.Date"
		stamp   = "google.protobuf.Timestamp"
		span    = "google.protobuf.Duration"
		decimal = "google.type.Decimal"
		value   = "google.protobuf.Value"
	)
	bytes := `"` + strings.Repeat("/wAA", 30) + `"`
	cases := []struct{ from, to, value, want string }{
		{"int32", "double", "7", "7"},
		{"uint64", "double", "7", "7"},
		{decimal, "double", "0.30000000000000004", "0.30000000000000004"},
		{"uint32", "uint64", "7", "7"},
		{"int64", decimal, "9007199254740993", "9007199254740993" + r.pick("", ".000000000000000000000000000000", "")},
		{"double", decimal, "0.30000000000000004", "0.30000000000000004" + r.pick("", "0000000000000", "")},
		{date, "string", `"2025-06-15"`, "2025-06-15"},
		{stamp, "string", `"2025-06-15T01:02:03.000004000Z"`, "2025-06-15T01:02:03.000004000Z"},
		{span, "string", `"-90s"`, "-90s"},
		{"string", value, `"é\""`, `"é\""`},
		{"bool", value, "true", "true"},
		{"double", value, "0.30000000000000004", "0.30000000000000004"},
		{decimal, value, "100.5", "100.5"},
		{date, value, `"2025-06-15"`, `"2025-06-15"`},
		{r.pick("bytes", "bytes", "string"), "string", bytes, strings.Trim(bytes, `"`)},
		{
			date, stamp, `"2025-06-15"`,
			r.pick("2025-06-15T00:00:00Z", "2025-06-15 00:00:00.000000", "2025-06-15T00:00:00Z"),
		},
	}
	var before, after, members, columns, want, nulls []string
	for i, c := range cases {
		before = append(before, fmt.Sprintf("%s c%d = %d;", c.from, i, i+2))
		after = append(after, fmt.Sprintf("%s c%d = %d;", c.to, i, i+2))
		members = append(members, fmt.Sprintf(`"c%d":%s`, i, c.value))
		columns = append(columns, fmt.Sprint("c", i))
		want = append(want, c.want)
		nulls = append(nulls, "NULL")
	}
	r.define(strings.Join(before, ""))
	r.hub.Set("orders/1", "{"+strings.Join(members, ",")+"}", "orders/2", "{}")
	r.hub.AwaitSink("out", wire.Live)
	// With the highest version, the sink never rewrites these rows, so only the widening can convert them.
	r.exec("UPDATE orders SET _version = 'ffffffffffffffffffffffff'")
	r.define(strings.Join(after, "") + "string note = 99;")
	r.hub.Set("orders/3", `{"note":"new",`+strings.Join(members, ",")+"}")
	r.shows(strings.Join(columns, ",")+",note", strings.Join(want, "|")+"|NULL", strings.Join(nulls, "|")+"|NULL",
		strings.Join(want, "|")+"|new")
}

func anothersTableIsLeftAlone(r *tableRig) {
	const added = "_key varchar(100) PRIMARY KEY, _version text, _arrived_at text"
	for _, c := range []struct{ columns, row, words string }{
		{"id bigint PRIMARY KEY", "1", "lacks the primary key _key"},
		{"id bigint, " + added, "1, 'clicks/1', '0', '0'", `holds the key "clicks/1"`},
		{"id smallint, " + added, "1, 'orders/1', '0', '0'", "and its field needs"},
	} {
		r.hub.Stop()
		r.exec("DROP TABLE IF EXISTS orders", "CREATE TABLE orders ("+c.columns+")",
			"INSERT INTO orders VALUES ("+c.row+")")
		r.define("string note = 2;")
		r.hub.Set("orders/1", `{"id":2}`)
		r.fails(c.words)
		// The comment keeps the library from using a statement that it prepared for the last table.
		testkit.Equal(r.t, r.query("SELECT * FROM orders /* "+c.columns+" */"),
			[]string{strings.NewReplacer(", ", "|", "'", "").Replace(c.row)})
	}
}

func largestCommitsArrive(r *tableRig) {
	r.define("string note = 2;")
	r.hub.AwaitSink("out", wire.Live)
	var pairs []string
	for id := range 7 {
		pairs = append(pairs, fmt.Sprint("orders/", id), `{"note":"`+strings.Repeat("x", 4_000_000)+`"}`)
	}
	r.hub.Set(pairs...)
	rows := testkit.Scale(12_000, 100_000)
	for round := range 2 {
		pairs = nil
		for id := range rows {
			pairs = append(pairs, fmt.Sprint("orders/n", id), fmt.Sprintf(`{"id":%d}`, round))
		}
		r.hub.Set(pairs...)
		r.hub.AwaitSink("out", wire.Live)
	}
	testkit.Equal(r.t, r.query("SELECT sum(id), sum(length(note)) FROM orders"),
		[]string{fmt.Sprint(rows, "|28000000")})
}

// newRowsTakeFewStatements uses MySQL's count of prepared statements. If each were prepared anew, a backfill would
// spend a quarter of its time on that.
func newRowsTakeFewStatements(r *tableRig) {
	if r.kind != onMySQL {
		r.t.Skip("the database does not count them")
	}
	prepared := func() (n int) {
		status := r.QueryRowContext(r.t.Context(), "SHOW GLOBAL STATUS LIKE 'Com_stmt_prepare'")
		testkit.Must(r.t, status.Scan(new(string), &n))
		return n
	}
	r.define("")
	r.hub.AwaitSink("out", wire.Live)
	var pairs []string
	for id := range 20_001 {
		pairs = append(pairs, fmt.Sprint("orders/", id), "{}")
	}
	before := prepared()
	r.hub.Set(pairs...)
	r.hub.AwaitSink("out", wire.Live)
	// One statement checks the range of keys, one inserts the full groups of rows, and one inserts the remainder.
	testkit.Equal(r.t, prepared()-before, 3)
	testkit.Equal(r.t, r.query("SELECT count(*) FROM orders"), []string{"20001"})
}

func tableOutlivesKills(r *tableRig) { r.killAndCut("", sinktest.Latest) }

// killAndCut runs the suite of package sinktest on a sink with some further settings.
func (r *tableRig) killAndCut(settings string, guarantee sinktest.Guarantee) {
	address := r.url
	// SQLite has no server, so its outage is a write lock that the test holds.
	outage := func() func() {
		conn, err := r.Conn(r.t.Context())
		testkit.Must(r.t, err)
		_, err = conn.ExecContext(r.t.Context(), "BEGIN IMMEDIATE")
		testkit.Must(r.t, err)
		return func() {
			_, err = conn.ExecContext(r.t.Context(), "ROLLBACK")
			testkit.Must(r.t, err)
			conn.Close()
		}
	}
	if r.server != nil {
		proxy := testserver.NewProxy(r.t, r.server.Addr)
		address = strings.Replace(r.url, r.server.Addr, proxy.Addr, 1)
		outage = func() func() {
			proxy.Cut()
			return proxy.Resume
		}
	}
	sinktest.Run(r.t, sinktest.Harness{
		Main:      "../../../cmd/freshet",
		Settings:  `url: "` + address + `"` + settings,
		Guarantee: guarantee,
		Outage:    outage,
		Arrived: func() (arrived []sinktest.Arrival) {
			for _, line := range r.query("SELECT _key, _version, coalesce(n, 0) FROM orders") {
				var a sinktest.Arrival
				_, err := fmt.Sscan(strings.ReplaceAll(line, "|", " "), &a.Key, &a.Version, &a.N)
				testkit.Must(r.t, err)
				arrived = append(arrived, a)
			}
			return arrived
		},
	})
}

func TestATableSinkIsCheckedWithoutAChange(t *testing.T) {
	dir := t.TempDir()
	target, err := sqlsink.Connect(sink.Spec{Address: storage.Address{URL: "sqlite:new.db", Dir: dir}})
	testkit.Must(t, err)
	testkit.Must(t, target.Check(t.Context()))
	files, err := os.ReadDir(dir)
	testkit.Must(t, err)
	testkit.Equal(t, len(files), 0)
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "new.db"), []byte(strings.Repeat("no database ", 100)), 0o600))
	testkit.ErrorHas(t, target.Check(t.Context()), "not a database")

	h := hubtest.New(t, `volumes: {db: "sqlite:reports.db"}`)
	h.Volumes = map[string]storage.Connect{"sqlite": sqlstorage.Connect}
	h.Sinks = map[string]sink.Connect{"sqlite": sqlsink.Connect}
	h.Restart()
	h.Define("orders", "orders/{id}", "int64 id = 1;")
	for words, definition := range map[string]wire.Sink{
		"cannot name a table":  {Options: wire.Options{"table": `a"; DROP TABLE b`}},
		"the hub's own tables": {Options: wire.Options{"table": "freshet_rows_x"}},
		`no setting "topic"`:   {Options: wire.Options{"topic": "orders"}},
		"history":              {Options: wire.Options{"mode": "append"}},
	} {
		definition.Volume = "db"
		definition.Stream = "orders"
		_, err := h.DefineSink(t.Context(), "out", definition)
		testkit.ErrorHas(t, err, words)
	}
}
