package bucket

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/pipetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/wire"
)

// duck runs a query in a folder, and returns a line for each row.
func duck(t *testing.T, dir, query string) []string {
	t.Helper()
	cmd := testserver.Command(testserver.DuckDB(t), "-no-init", "-list", "-noheader", "-nullvalue", "NULL", "-c",
		"SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'; "+query)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func proto(fields string) string {
	return `syntax = "proto3";
	import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
		import "google/protobuf/struct.proto";
	import "google/protobuf/wrappers.proto"; import "google/type/date.proto"; import "google/type/decimal.proto";
	enum State { NEW = 0; PAID = 1; }
	message Line { string sku = 1; repeated int32 lots = 2; }
	message Tree { string name = 1; Tree below = 2; }
	message Order {` + fields + "}"
}

// kinds has a field of each kind, with a value, and DuckDB's type and text for it in Parquet.
var kinds = []struct{ field, value, kind, text string }{
	{"string text", `"é\t\"x\""`, "VARCHAR", "é\t\"x\""},
	{"string blank", `""`, "VARCHAR", ""},
	{"bytes raw", `"AP8="`, "BLOB", `\x00\xFF`},
	{"bool yes", `true`, "BOOLEAN", "true"},
	{"bool no", `false`, "BOOLEAN", "false"},
	{"sint32 zero", `0`, "BIGINT", "0"},
	{"int64 least", `-9223372036854775808`, "BIGINT", "-9223372036854775808"},
	{"fixed64 most", `18446744073709551615`, "UBIGINT", "18446744073709551615"},
	{"float tenth", `0.1`, "DOUBLE", "0.1"},
	{"double endless", `"-Infinity"`, "DOUBLE", "-inf"},
	{"State state", `"PAID"`, "VARCHAR", "PAID"},
	{"google.protobuf.Int32Value wrapped", `5`, "BIGINT", "5"},
	{
		"google.type.Decimal price", `-12345678901234567890.05`,
		"DECIMAL(38,18)", "-12345678901234567890.050000000000000000",
	},
	{"google.type.Date day", `"1969-12-31"`, "DATE", "1969-12-31"},
	{
		"google.protobuf.Timestamp moment", `"1969-12-31T23:59:59.000001000Z"`,
		"TIMESTAMP WITH TIME ZONE", "1969-12-31 23:59:59.000001+00",
	},
	{"google.protobuf.Duration span", `"-0.500s"`, "BIGINT", "-500000"},
	{"google.protobuf.Struct loose", `{"a":[1,null]}`, "JSON", `{"a":[1,null]}`},
	{"repeated string tags", `["a",null,"b"]`, "VARCHAR[]", "[a, NULL, b]"},
	{"repeated bool empty", `[]`, "BOOLEAN[]", "[]"},
	{"Line line", `{"sku":null,"lots":[1]}`, "STRUCT(sku VARCHAR, lots BIGINT[])", "{'sku': NULL, 'lots': [1]}"},
	{
		"repeated Line lines",
		`[{"sku":"a","lots":[1,2]},null,{"sku":"b","lots":[]},` +
			`{"sku":"c","lots":null},{"sku":"d","lots":[3,4]}]`,
		"STRUCT(sku VARCHAR, lots BIGINT[])[]",
		"[{'sku': a, 'lots': [1, 2]}, NULL, {'sku': b, 'lots': []}, " +
			"{'sku': c, 'lots': NULL}, {'sku': d, 'lots': [3, 4]}]",
	},
	{"map<string, int64> counts", `{"":1,"b":null}`, "MAP(VARCHAR, BIGINT)", "{''=1, b=NULL}"},
	{
		"map<int32, Line> shelves", `{"7":{"sku":"a","lots":[1,2]},"8":null}`,
		"MAP(BIGINT, STRUCT(sku VARCHAR, lots BIGINT[]))", "{7={'sku': a, 'lots': [1, 2]}, 8=NULL}",
	},
	{
		"Tree tree", `{"name":"a","below":{"name":"b"}}`,
		`STRUCT("name" VARCHAR, below JSON)`, `{'name': a, 'below': '{"name":"b"}'}`,
	},
}

func TestDuckDBReadsEveryKindOfField(t *testing.T) {
	var fields, members, columns, texts []string
	for i, k := range kinds {
		name := k.field[strings.LastIndex(k.field, " ")+1:]
		fields = append(fields, fmt.Sprintf("%s = %d;", k.field, i+1))
		members = append(members, fmt.Sprintf("%q:%s", name, k.value))
		columns, texts = append(columns, name+"|"+k.kind), append(texts, k.text)
	}
	r, full := folderRig(t), "{"+strings.Join(members, ",")+"}"
	dir := string(r.files.(folder))
	for _, format := range []string{parquetFormat, linesFormat} {
		l := writing(t, r.url(""), proto(strings.Join(fields, "\n")),
			wire.Sink{Options: wire.Options{"format": format, "prefix": format + "/"}})
		l.write(full, "{}", "", `{"text":"x","day":"soon"}`, full)
		testkit.Must(t, l.flush())
		testkit.Equal(t, l.rejected, []string{`k/4: field "day": "soon" is not a date`})
	}
	testkit.Equal(t, duck(t, dir, "SELECT column_name, column_type FROM (DESCRIBE 'parquet/*.parquet')"),
		append(columns, "_remainders|JSON", "_key|VARCHAR", "_version|VARCHAR",
			"_arrived_at|TIMESTAMP WITH TIME ZONE", "_op|VARCHAR"))
	all, none := strings.Join(texts, "|"), strings.Repeat("|NULL", len(kinds))[1:]
	testkit.Equal(t, duck(t, dir, "SELECT * EXCLUDE (_version, _remainders) FROM 'parquet/*.parquet'"), []string{
		all + "|k/1|2025-06-15 15:06:40.000001+00|put", none + "|k/2|2025-06-15 15:06:40.000002+00|put",
		none + "|k/3|2025-06-15 15:06:40.000003+00|delete", all + "|k/5|2025-06-15 15:06:40.000005+00|put",
	})

	for _, content := range r.contents(t, "jsonl/") {
		first, _, _ := strings.Cut(string(content), `,"_key"`)
		testkit.Equal(t, first+"}", full)
	}
	const same = "SELECT _key, _version, _op, epoch_us(_arrived_at::TIMESTAMPTZ), " +
		"text, yes, least, most, day, tags, lines, tree.name FROM "
	testkit.Equal(t, duck(t, dir, same+"'jsonl/*.jsonl'"), duck(t, dir, same+"'parquet/*.parquet'"))
}

func TestDuckDBReadsAcrossASchemaThatGrows(t *testing.T) {
	dir := t.TempDir()
	h := pipetest.Start(t, fmt.Sprintf(`sinks: [{name: parquet, keys: "o/*", stream: o, url: "file://%s"}, `+
		`{name: jsonl, keys: "o/*", stream: o, url: "file://%[1]s", format: jsonl}]`, dir))
	for i, step := range [][2]string{
		{"int32 id = 1; int32 n = 2; message Who { string a = 1; } Who who = 3;", `{"id":1,"n":5,"who":{"a":"x"}}`},
		{
			"int32 id = 1; int64 n = 2; message Who { string a = 1; bool b = 2; } Who who = 3; " +
				"repeated string tags = 4;",
			`{"id":2,"n":5000000000,"who":{"b":true},"tags":["t"]}`,
		},
	} {
		_, err := h.DefineStream(t.Context(), "o", wire.Stream{Schema: proto(step[0]), Message: "Order", Key: "o/{id}"})
		testkit.Must(t, err)
		_, err = h.Put(t.Context(), fmt.Sprint("o/", i+1), []byte(step[1]))
		testkit.Must(t, err)
		for _, name := range []string{"parquet", "jsonl"} {
			h.AwaitSink(name, func(s wire.SinkStatus) bool { return s.Delivered > int64(i) })
		}
	}
	h.End(syscall.SIGTERM)
	for _, from := range []string{
		"read_parquet('parquet/*', union_by_name = true)",
		"read_json('jsonl/*', union_by_name = true)",
	} {
		testkit.Equal(t, duck(t, dir, "SELECT id, n, who.a, who.b, tags FROM "+from+" ORDER BY _version"),
			[]string{"1|5|x|NULL|NULL", "2|5000000000|NULL|true|[t]"})
	}
	files, _ := filepath.Glob(dir + "/parquet/2*.parquet")
	testkit.Equal(t, len(files), 2)
}

func TestKeysWithoutAStreamKeepAnyValue(t *testing.T) {
	dir := t.TempDir()
	l := writing(t, "file://"+dir, "", wire.Sink{})
	l.write("{\n\"a\": 1}", "\x00\xff", "")
	testkit.Must(t, l.flush())
	testkit.Equal(t, duck(t, dir, "SELECT _key, _op, value.a, "+
		"hex(from_base64(coalesce(raw_base64, value_base64))) FROM 'out/*.jsonl'"),
		[]string{"k/1|put|1|7B0A2261223A20317D", "k/2|put|NULL|00FF", "k/3|delete|NULL|NULL"})
}

func TestADecimalThatIsTooLargeIsRejectedAlone(t *testing.T) {
	dir := t.TempDir()
	l := writing(t, "file://"+dir, proto("repeated string a = 1; google.type.Decimal b = 2;"), wire.Sink{})
	l.write(`{"a":["x"],"b":1}`, `{"a":["y","y"],"b":1e20}`, `{"a":["z"],"b":25e-1}`)
	testkit.Must(t, l.flush())
	testkit.Equal(t, len(l.rejected), 1)
	testkit.Equal(t, duck(t, dir, "SELECT a, b::DOUBLE FROM 'out/*.parquet'"), []string{"[x]|1.0", "[z]|2.5"})
}

func TestParquetKeepsEveryDigitAndStaysOneDataSetWithEarlierFiles(t *testing.T) {
	dir := t.TempDir()
	l := writing(t, "file://"+dir, proto("google.protobuf.Timestamp seen = 1; google.type.Decimal n = 2;"), wire.Sink{})
	l.write(`{"seen":"2025-06-15T15:06:40.123456789Z","n":-0.0012345678901234567}`)
	testkit.Must(t, l.flush())
	testkit.Equal(t, l.rejected, nil)
	// This file has the types of a sink's, and no remainders.
	duck(t, dir, "COPY (SELECT TIMESTAMPTZ '2020-01-01' AS seen, 1::DECIMAL(38,18) AS n) TO 'out/0.parquet'")
	const query = `SELECT epoch_us(seen) * 1000 + coalesce((_remainders->>'seen')::INT, 0), n, _remainders->>'n'
		FROM read_parquet('out/*.parquet', union_by_name = true) ORDER BY seen`
	testkit.Equal(t, duck(t, dir, query), []string{
		"1577836800000000000|1.000000000000000000|NULL",
		"1750000000123456789|-0.001234567890123456|-0.0000000000000000007",
	})
	testkit.Equal(t, duck(t, dir, "SELECT count(seen) FROM 'out/*.parquet'"), []string{"2"})
}

func TestCopyingAValueGivesTheRowThatReadingItDoes(t *testing.T) {
	spellings := strings.Fields(`null true false 0 -7 2.5 1e999 1.5e1 999999999999999 9223372036854775808
		0.1234567890123456789 "" "x" "7" "a\"b" "\ud800" [] {}
		"2025-06-15" "2025-02-30" "0000-01-01" "2025-06-15T15:06:40.000000000Z"
		"2025-06-15T25:06:40.000000000Z" "2025-06-15T15:06:40,000000000Z"
		"2025-06-15T17:06:40.0000+02:00" "1s" "aGk=" ` + "\"\xff\"")
	copied := 0
	for kind := range strings.FieldsSeq("string bytes bool int64 uint64 double State " +
		"google.type.Decimal google.type.Date google.protobuf.Timestamp google.protobuf.Duration Line") {
		l := writing(t, "file://"+t.TempDir(), proto(fmt.Sprintf("%s a = 1; %[1]s b = 2;", kind)),
			wire.Sink{Options: wire.Options{"format": linesFormat}})
		w := l.Writer.(*writer)
		for _, spelling := range spellings {
			for _, form := range []string{
				`{"a":@,"b":@}`, `{"a":null,"b":@}`, `{"a":@}`,
				`{"a":@,"b":@,"_op":1}`, "{\"a\":@,\"b\":@\n}", `{"a":@,"b":@`,
			} {
				c := &l.commit(strings.ReplaceAll(form, "@", spelling))[0].Changes[0]
				fast, slow := newJSONLinesEncoder(nil, w.columns, w.fastPath), newJSONLinesEncoder(nil, w.columns, nil)
				refusal, _ := fast.add(c)
				want, _ := slow.add(c)
				testkit.Equal(t, refusal, want)
				if w.fastPath.canCopy(c) {
					testkit.Equal(t, string(fast.buffer), string(slow.buffer))
					copied++
				}
			}
		}
	}
	if copied < 50 {
		t.Fatalf("only %d values were copied", copied)
	}
}

func TestMemoryDoesNotGrowWithAFile(t *testing.T) {
	for _, format := range []string{parquetFormat, linesFormat} {
		dir, rounds := t.TempDir(), testkit.Scale(150, 3000)
		l := writing(t, "file://"+dir, pipetest.Schema,
			wire.Sink{Options: wire.Options{"format": format, "roll_size": wire.Size(1 << 40)}})
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		for range rounds {
			values, noise := make([]string, 100), make([]byte, 7500)
			for i := range values {
				rand.Read(noise)
				values[i] = `{"n":1,"note":"` + base64.StdEncoding.EncodeToString(noise) + `"}`
			}
			l.write(values...)
		}
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&after)
		if grown := int64(after.HeapAlloc - before.HeapAlloc); grown > 64<<20 {
			t.Fatalf("%s holds %d MiB", format, grown>>20)
		}
		testkit.Must(t, l.flush())
		testkit.Equal(t, duck(t, dir, "SELECT sum(n), min(length(note)) FROM 'out/*."+format+"'"),
			[]string{fmt.Sprint(rounds*100, "|10000")})
	}
}

// benchmarkWriter returns the writer of a flat stream, and a typical change of that stream.
func benchmarkWriter(b *testing.B, format string) (*writer, *change.Change) {
	const fields = `int64 id = 1; string email = 2; State state = 3; google.type.Decimal price = 4; double weight = 5;
		google.protobuf.Timestamp placed = 6; bool gift = 7; string note = 8;`
	const value = `{"id":123456,"email":"a@example.com","state":"PAID","price":12.50,"weight":0.75,` +
		`"placed":"2025-06-15T15:06:40.000000000Z","gift":true,"note":"by the door"}`
	l := writing(b, "file://"+b.TempDir(), proto(fields), wire.Sink{Options: wire.Options{"format": format}})
	return l.Writer.(*writer), &l.commit(value)[0].Changes[0]
}

func benchmarkEncoder(b *testing.B, e encoder, c *change.Change) {
	b.ReportAllocs()
	for b.Loop() {
		if rejection, err := e.add(c); rejection != nil || err != nil {
			b.Fatal(rejection, err)
		}
	}
}

func BenchmarkParquetRow(b *testing.B) {
	w, c := benchmarkWriter(b, parquetFormat)
	benchmarkEncoder(b, newParquetEncoder(io.Discard, w.columns), c)
}

func BenchmarkJSONLinesRow(b *testing.B) {
	w, c := benchmarkWriter(b, linesFormat)
	testkit.Equal(b, w.fastPath.canCopy(c), true)
	b.Run("with the fast path", func(b *testing.B) {
		benchmarkEncoder(b, newJSONLinesEncoder(io.Discard, w.columns, w.fastPath), c)
	})
	b.Run("without it", func(b *testing.B) {
		benchmarkEncoder(b, newJSONLinesEncoder(io.Discard, w.columns, nil), c)
	})
}
