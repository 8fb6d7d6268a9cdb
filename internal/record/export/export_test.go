package export_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func planOf(t *testing.T, fields string) *schema.Plan {
	t.Helper()
	plan, err := schema.Compile(t.Context(), `syntax = "proto3";
		import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
		import "google/type/date.proto"; import "google/type/decimal.proto";
		message Line { string sku = 1; google.type.Decimal price = 2; }
		message Order {`+fields+"}", nil, "Order")
	testkit.Must(t, err)
	return plan
}

// write returns the file of some values, whose keys are k/0, k/1 and so on.
func write(t *testing.T, table *export.Table, values ...string) (string, error) {
	t.Helper()
	var file bytes.Buffer
	space := spill.InMemory(1 << 30)
	writer := table.NewWriter(export.Output{To: &file, Space: space, Hold: func(int) error { return nil }})
	defer func() {
		testkit.Must(t, writer.Close())
		testkit.Equal(t, space.Usage().Bytes, 0)
	}()
	encoder := table.NewEncoder()
	for i, value := range values {
		row := change.Change{Key: fmt.Sprint("k/", i), Value: []byte(value), JSON: rawjson.Valid([]byte(value))}
		record, err := encoder.Row(&row)
		if err == nil {
			err = writer.Add(record)
		}
		if err != nil {
			return "", err
		}
	}
	err := writer.Finish(t.Context())
	return file.String(), err
}

func mustWrite(t *testing.T, table *export.Table, values ...string) string {
	t.Helper()
	file, err := write(t, table, values...)
	testkit.Must(t, err)
	return file
}

func TestTheHeaderOfUntypedRowsCoversTheLastRow(t *testing.T) {
	untyped := export.OfStoredRows(export.CSV, nil, nil)
	got := mustWrite(t, untyped, `{"a":1}`, " {\"b\":[1,\n2],\"a\":null}", `7`, "plain", "\xff", `{"=x":""}`)
	testkit.Equal(t, got, `freshet:key,a,b,value,value_base64,'=x
k/0,1,,,,
k/1,,"[1,2]",,,
k/2,,,7,,
k/3,,,plain,,
k/4,,,,/w==,
k/5,,,,,""
`)
	many := append(strings.Fields(strings.Repeat(`{"a":"some-text-of-a-row"} `, 20000)), `{"z":1}`)
	lines := strings.Split(mustWrite(t, untyped, many...), "\n")
	testkit.Equal(t, []string{lines[0], lines[19999], lines[20001]},
		[]string{"freshet:key,a,z", "k/19998,some-text-of-a-row,", "k/20000,,1"})
}

func TestTooManyColumnsAreRefused(t *testing.T) {
	var rows []string
	for i := range 17 {
		var members []string
		for j := range 1000 {
			members = append(members, fmt.Sprintf(`"m%d.%d":1`, i, j))
		}
		rows = append(rows, "{"+strings.Join(members, ",")+"}")
	}
	_, err := write(t, export.OfStoredRows(export.CSV, nil, nil), rows...)
	testkit.Equal(t, wire.CodeOf(err), wire.LimitExceeded)
}

func TestTextStaysTextInASpreadsheet(t *testing.T) {
	table := export.OfStoredRows(export.CSV, planOf(t, "string s = 1;"), nil)
	for value, want := range map[string]string{
		`"=1+1"`: `'=1+1`, `"-5"`: `'-5`, `-5`: `-5`, `"'@x"`: `''@x`, `" =a"`: `' =a`, `"＝a"`: `'＝a`,
		`"a;=b"`: `"a;=b"`, `"\tx"`: "\"'\tx\"", `"say \"hi\""`: `"say ""hi"""`, `"a\u00a0"`: "\"a\u00a0\"",
		`" a"`: `" a"`, `""`: `""`, `null`: ``, `"é"`: `é`,
	} {
		testkit.Equal(t, mustWrite(t, table, `{"s":`+value+`}`), "freshet:key,s\nk/0,"+want+"\n")
	}
}

func TestARowBeyondTheSchemaIsNeverCutShort(t *testing.T) {
	table := export.OfStoredRows(export.CSV, planOf(t, "int32 a = 1; google.protobuf.Value v = 2;"), nil)
	testkit.Equal(t, mustWrite(t, table), "freshet:key,a,v\n")
	rows := []string{`{"v":"x"}`, `{"extra":true,"a":"text"}`}
	_, err := write(t, table, rows...)
	testkit.Equal(t, errors.Is(err, export.ErrIrregular), true)
	table.Closed = false
	testkit.Equal(t, mustWrite(t, table, rows...), "freshet:key,a,v,extra\nk/0,,\"\"\"x\"\"\",\nk/1,text,,true\n")
}

func TestColumnsGiveTheLinesThatRowsDo(t *testing.T) {
	texts := func(layout expr.Layout, kind expr.Kind, entries ...string) expr.Column {
		c := expr.Column{Layout: layout, Kind: kind, Offsets: []uint32{0}}
		for _, entry := range entries {
			c.Text = append(c.Text, entry...)
			c.Offsets = append(c.Offsets, uint32(len(c.Text)))
		}
		return c
	}
	dictionary := texts(expr.StringLayout, expr.String, "=a", "b,c")
	dictionary.Codes = []uint16{1, 0, 0, 1}
	ints := []int64{-1205, 0, 7, 1750000000123456789}
	table := export.OfStoredRows(export.CSV, planOf(t, "string c = 1;"), []query.Path{{"c"}})
	for _, column := range []expr.Column{
		dictionary,
		texts(expr.StringLayout, expr.String, "", "x", `"`, "-"),
		texts(expr.StringLayout, expr.String, "", "a b", "=a", "a "),
		texts(expr.StringLayout, expr.String, "a", "b", "c", "d|e"),
		texts(expr.JSONLayout, expr.Any, "", "{\"a\":\n1}", `"\u003d"`, "true"),
		{Layout: expr.IntLayout, Kind: expr.Int, Ints: ints, Nulls: expr.Bitmap{2}},
		{Layout: expr.IntLayout, Kind: expr.Decimal, Scale: 2, Ints: ints},
		{Layout: expr.IntLayout, Kind: expr.Any, Scale: 2, Ints: []int64{-5, 900, 50, 0}, Places: []uint8{2, 0, 1, 1}},
		{Layout: expr.IntLayout, Kind: expr.Timestamp, Ints: ints},
		{Layout: expr.IntLayout, Kind: expr.Duration, Ints: ints},
		{Layout: expr.FloatLayout, Kind: expr.Double, Floats: []float64{0.1, -19.99, 1e21, 1.0 / 3}},
		{Layout: expr.BitLayout, Kind: expr.Bool, Bits: expr.Bitmap{5}, Nulls: expr.Bitmap{8}},
		expr.ConstantColumn(expr.StringValue([]byte("a b"))),
	} {
		fromColumns := table.NewEncoder()
		testkit.Must(t, fromColumns.Load([]expr.Column{column}, 4))
		for row := range 4 {
			got, err := fromColumns.LoadedRow([]byte("k"), row)
			testkit.Must(t, err)
			value := append(column.At(row).AppendJSON([]byte(`{"c":`)), '}')
			want, err := table.NewEncoder().Row(&change.Change{Key: "k", Value: value, JSON: true})
			testkit.Must(t, err)
			testkit.Equal(t, string(got), string(want))
		}
	}
}

func TestAGroupWithOnlyANullIsNoEmptyLine(t *testing.T) {
	table := export.OfComputed(export.CSV, true)
	table.AddComputed("sum", expr.Type{Kind: expr.Int})
	line, err := table.NewEncoder().Values(nil, change.Version{}, []expr.Value{{}})
	testkit.Must(t, err)
	testkit.Equal(t, string(line), "\"\"\n")
}

// duck returns what DuckDB prints for a query of the table t, which is a Parquet file.
func duck(t *testing.T, file, query string) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "t.parquet")
	testkit.Must(t, os.WriteFile(path, []byte(file), 0o600))
	command := testserver.Command(testserver.DuckDB(t), "-no-init", "-list", "-noheader", "-nullvalue", "NULL", "-c",
		"SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'; CREATE VIEW t AS FROM '"+path+"';"+query)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

const typesAndRows = `SELECT string_agg(column_name || ' ' || column_type, ', ') FROM (DESCRIBE t); FROM t`

func TestParquetHasTheTypesOfTheSchemaWhereAllValuesFit(t *testing.T) {
	plan := planOf(t, `int32 n = 1; google.type.Date day = 2; google.protobuf.Timestamp at = 3; repeated Line lines = 4;
		map<string, double> tags = 5; int32 odd = 6; google.type.Decimal huge = 7;`)
	table := export.OfStoredRows(export.Parquet, plan, nil)
	testkit.Equal(t, duck(t, mustWrite(t, table), "SELECT count(*), max(day) FROM t"), []string{"0|NULL"})
	file := mustWrite(t, table,
		`{"n":1,"day":"2025-06-15","at":"2025-06-15T15:06:40.000000001Z","lines":[{"sku":"a","price":1.5}],`+
			`"tags":{"x":0.5},"odd":2,"huge":1e30}`,
		`{"odd":"two","extra":true}`)
	testkit.Equal(t, duck(t, file, typesAndRows), []string{
		"_key VARCHAR, n BIGINT, day DATE, at TIMESTAMP WITH TIME ZONE, " +
			"lines STRUCT(sku VARCHAR, price DECIMAL(38,18))[], " +
			"tags MAP(VARCHAR, DOUBLE), odd JSON, huge DOUBLE, extra BOOLEAN, _remainders JSON",
		`k/0|1|2025-06-15|2025-06-15 15:06:40+00|[{'sku': a, 'price': 1.500000000000000000}]|` +
			`{x=0.5}|2|1e+30|NULL|{"at":1}`,
		`k/1|NULL|NULL|NULL|NULL|NULL|"two"|NULL|true|NULL`,
	})
}

func TestParquetLosesNothingOfUntypedRows(t *testing.T) {
	file := mustWrite(t, export.OfStoredRows(export.Parquet, nil, nil),
		`{"i":1,"f":1,"d":9007199254740993,"big":1e400,"s":"1","none":null,"_key":"x","I":[1],"":0}`,
		`{"i":-9223372036854775808,"f":2.5,"d":0.5,"big":1,"s":"=a"}`)
	testkit.Equal(t, duck(t, file, typesAndRows), []string{
		"_key VARCHAR, i BIGINT, f DOUBLE, d DECIMAL(38,18), big JSON, s VARCHAR, none VARCHAR, _key_ VARCHAR, " +
			"I_ JSON, _ BIGINT",
		"k/0|1|1.0|9007199254740993.000000000000000000|1e400|1|NULL|x|[1]|0",
		"k/1|-9223372036854775808|2.5|0.500000000000000000|1|=a|NULL|NULL|NULL|NULL",
	})
}
