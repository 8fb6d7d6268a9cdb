package server_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/adapter"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// loadOrders defines the stream "orders", and gives it rows whose notes have some bytes.
func loadOrders(h *hubtest.Hub, rows, noteBytes int) {
	h.Define("orders", "orders/{id}", `int32 id = 1; string country = 2; google.type.Decimal price = 3;
		google.protobuf.Timestamp at = 4; optional double weight = 5; string note = 6;`)
	var csv strings.Builder
	csv.WriteString("id,country,price,at,weight,note\n")
	for i := range rows {
		weight := []string{"", "0.1", "-3", "1e-9"}[i%4]
		fmt.Fprintf(&csv, "%d,%s,%d.%d,2025-06-15T10:00:%02dZ,%s,%s\n",
			i, []string{"DE", "FR", "=X"}[i%3], i%7, i%20, i*7%60, weight, strings.Repeat("n", noteBytes))
	}
	h.Load("orders", csv.String())
}

func exported(t *testing.T, c *client.Client, q query.Query, format string) string {
	t.Helper()
	var answer bytes.Buffer
	testkit.Must(t, c.Export(t.Context(), q, format, &answer))
	return answer.String()
}

func parsedQuery(t *testing.T, members string) query.Query {
	t.Helper()
	q, err := query.Decode([]byte(`{"keys": "orders/*", ` + members + `}`))
	testkit.Must(t, err)
	return *q
}

func spillBytes(t *testing.T, h *hubtest.Hub) (bytes int64) {
	t.Helper()
	names, _ := h.FS.List("/data/spill") // The folder does not exist before the first file does.
	for _, name := range names {
		if info, err := h.FS.Stat("/data/spill/" + name); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func TestAnExportHasTheRowsOfThePagesInEveryFormat(t *testing.T) {
	t.Parallel()
	testkit.SkipIfShort(t, "exports many rows")
	h := hubtest.Start(t, "")
	loadOrders(h, 24000, 5)
	compare := func(members string) {
		t.Helper()
		q := parsedQuery(t, members)
		paged := q
		paged.Limit = query.MaxLimit
		var want, got []wire.Row
		for row, err := range h.Rows(t.Context(), paged) {
			testkit.Must(t, err)
			if len(want) < q.Limit || q.Limit == 0 {
				want = append(want, row)
			}
		}
		for row, err := range h.ExportRows(t.Context(), q) {
			testkit.Must(t, err)
			got = append(got, row)
		}
		testkit.Equal(t, len(got), len(want))
		lines := strings.Split(exported(t, h.Client, q, wire.CSV), "\n")
		testkit.Equal(t, len(lines), len(want)+2)
		for i, row := range want {
			if fmt.Sprint(got[i]) != fmt.Sprint(row) || !strings.HasPrefix(lines[i+1], row.Key) {
				t.Fatalf("%s: row %d is %s and %s, want %s", members, i, got[i].Value, lines[i+1], row.Value)
			}
		}
	}
	for _, members := range []string{
		`"filter": null`,
		`"sort": [{"key": "at", "order": "DESC"}], "fields": ["price", "id"]`,
		`"sort": [{"key": "weight"}, {"key": "price"}], "page": {"limit": 10001}`,
		`"filter": "country = 'FR'", "sort": [{"key": "price"}], "page": {"limit": 7}`,
		`"filter": "id % 5 = 0", "select": {"twice": "price * 2"}, "sort": [{"key": "twice", "order": "DESC"}]`,
		`"group_by": ["country", "price"], "select": ["n=count()"], "having": "n > 1", "sort": [{"key": "n"}]`,
	} {
		compare(members)
	}

	// The first exports have filled the column cache. An odd row makes the hub read whole rows instead.
	q := parsedQuery(t, `"filter": null`)
	fromColumns := exported(t, h.Client, q, wire.CSV)
	h.Set("orders/z", `{"price": -0, "at": "2025-06-15T12:00:00+02:00", "weight": 1.50}`)
	h.Restart() // This empties the cache, so that its next build has the row.
	for range 2 {
		got := exported(t, h.Client, q, wire.CSV)
		testkit.Equal(t, strings.TrimPrefix(got, fromColumns), "orders/z,,,-0,2025-06-15T12:00:00+02:00,1.50,\n")
	}
	h.Set("orders/z", `{"id": "text", "stray": 1}`)
	want := strings.Replace(strings.ReplaceAll(fromColumns, "\n", ",\n"), "note,\n", "note,stray\n", 1)
	testkit.Equal(t, exported(t, h.Client, q, wire.CSV) == want+"orders/z,text,,,,,,1\n", true)
	testkit.Equal(t, spillBytes(t, h), 0)
}

func TestPostgreSQLGivesTheExportThatEmbeddedDoes(t *testing.T) {
	t.Parallel()
	embedded := hubtest.Start(t, "")
	postgres := hubtest.New(t, "volumes: {db: '"+testserver.PostgreSQL(t).URL+"'}\ndefault_volume: db")
	postgres.Volumes = adapter.All().Volumes
	testkit.Must(t, postgres.TryStart())
	loadOrders(embedded, 12000, 5)
	loadOrders(postgres, 12000, 5)
	for _, members := range []string{`"filter": "id > 5"`, `"filter": null`, `"sort": [{"key": "price"}]`} {
		q := parsedQuery(t, members)
		for _, format := range []string{wire.CSV, wire.Parquet} {
			if exported(t, postgres.Client, q, format) != exported(t, embedded.Client, q, format) {
				t.Errorf("%s as %s differs", members, format)
			}
		}
	}
}

func TestAQueryInAURLIsAnsweredInTheFormatThatItAsksFor(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	loadOrders(h, 4, 1)
	h.Set("free/1", `{"a": 1}`, "free/2", `{"b": {"c": 2, "d": 3}}`)
	a := newAPI(t, h)
	const groups = "GET /v1/query?stream=orders&group_by=country&select=n=count(),top=max(id)&having=top>0&sort=-n"
	for _, c := range []struct{ line, accept, want string }{
		{groups + "&format=csv", "application/json", "country,n,top\nDE,2,3\n'=X,1,2\nFR,1,1\n"},
		{groups + ",top&format=csv", "", "country,n,top\nDE,2,3\nFR,1,1\n'=X,1,2\n"},
		{groups + "&limit=1", "text/csv;q=0.5, " + wire.JSONLines, `{"value":{"country":"DE","n":2,"top":3}}` + "\n"},
		{"GET /v1/query?stream=orders&count=true&format=csv", "", "count\n4\n"},
		{"GET /v1/query?keys=none/*&select=n=count()", "*/*", `{"results":[{"value":{"n":0}}]}` + "\n"},
		{"GET /v1/query?keys=none/*&format=jsonl", "", ""},
		{"GET /v1/keys/orders/*?fields=price,id&filter=id>2", "text/csv", "freshet:key,price,id\norders/3,3.3,3\n"},
		{"GET /v1/keys/free/*?format=csv&fields=a,b.c", "", "freshet:key,a,b\nfree/1,1,\nfree/2,,\"{\"\"c\"\":2}\"\n"},
	} {
		testkit.Equal(t, a.want(200, "", c.line, "", "Accept: "+c.accept).body, c.want)
	}
	head := a.want(200, "", "HEAD /v1/query?stream=orders&format=parquet", "")
	testkit.Equal(t, []string{head.header.Get("Content-Type"), head.header.Get("Content-Length")},
		[]string{wire.Parquet, ""})
	a.want(400, "json, csv, jsonl or parquet", "GET /v1/query?stream=orders&format=xls", "")
	a.want(400, "keys or the parameter stream", "GET /v1/query?format=csv", "")
	a.want(400, "no pages", "GET /v1/query?stream=orders&format=csv&token=x", "")
	a.want(400, "explain", "GET /v1/query?stream=orders&format=csv&explain=true", "")
	a.want(400, `did you mean \"price\"`, "GET /v1/query?stream=orders&format=csv&select=prise", "")
	a.want(400, `key \"free/1\"`, "GET /v1/query?keys=free/*&format=csv&select=x=lower(a)", "")
}

func TestAnExportWithALimitMayComputeMoreThanAPage(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	loadOrders(h, 100, 40_000)
	q := parsedQuery(t, `"page": {"limit": 90}`)
	for i := range 10 {
		q.Select = append(q.Select, query.Named{Name: fmt.Sprint("copy", i), Expr: "note"})
	}
	_, err := h.Query(t.Context(), q)
	testkit.Equal(t, wire.CodeOf(err), wire.LimitExceeded)
	testkit.Equal(t, strings.Count(exported(t, h.Client, q, wire.CSV), "\n"), 1+90)
}

func TestAnExportHasOnlyWhatItsTokenMayRead(t *testing.T) {
	t.Parallel()
	h := guarded(t, "")
	loadOrders(h, 3, 1)
	h.Set("a/1", `{"open": 1}`)
	one := h.As(token(t, h, "one", "read orders/1"))
	testkit.Equal(t, exported(t, one, parsedQuery(t, `"fields": ["id"]`), wire.CSV), "freshet:key,id\norders/1,1\n")
	testkit.Equal(t, exported(t, one, parsedQuery(t, `"count": true`), wire.CSV), "count\n1\n")
	other := h.As(token(t, h, "other", "read a/* read orders/x/*"))
	testkit.Equal(t, exported(t, other, keys("**"), wire.CSV), "freshet:key,open\na/1,1\n")
	testkit.Equal(t, exported(t, other, keys("orders/**"), wire.CSV), "freshet:key\n")
}

func TestAnExportPastTheSpillLimitIsRefusedBeforeItBegins(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "spill_limit: 1MiB")
	loadOrders(h, 3000, 2000)
	var answer bytes.Buffer
	err := h.Export(t.Context(), keys("orders/*"), wire.CSV, &answer)
	wantCode(t, err, wire.LimitExceeded)
	testkit.ErrorHas(t, err, "spill_limit of 1 MiB")
	testkit.Equal(t, []int64{int64(answer.Len()), spillBytes(t, h)}, []int64{0, 0})
	newAPI(t, h).want(200, "freshet_spill_refusals_total", "GET /metrics", "")

	left, err := h.FS.Create("/data/spill/left", "")
	testkit.Must(t, err)
	_, err = left.Write([]byte("by a crash"))
	testkit.Must(t, errors.Join(err, left.Close()))
	h.Restart()
	testkit.Equal(t, spillBytes(t, h), 0)
}

func TestAnExportFailsOnlyIfItsScanStalls(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "query_timeout: 200ms\nvolumes: {db: 'test:db'}\ndefault_volume: db")
	h.Set("a/1", "1")
	_, release := h.Database("db").HoldReads(0)
	defer release()
	for _, q := range []query.Query{keys("a/*"), {Keys: keys("a/*").Keys, GroupBy: query.ParseNamedList("n")}} {
		err := h.Export(t.Context(), q, wire.JSONLines, io.Discard)
		wantCode(t, err, wire.DeadlineExceeded)
		testkit.ErrorHas(t, err, "query_timeout")
	}
}

// writerFunc is an io.Writer that calls a function, and discards the bytes.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAnExportThatEndsEarlyLooksCutOffAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	testkit.SkipIfShort(t, "exports more than a connection's buffers hold")
	h := guarded(t, "")
	loadOrders(h, 8000, 4000)
	released := func() {
		t.Helper()
		testkit.Eventually(t, "the export has released everything", func() bool {
			return spillBytes(t, h) == 0 && h.Hub.Memory.Reads.Used() == 0
		})
	}

	// While the reader stalls, the export holds little memory and delays no write. It ends when the reader leaves.
	ctx, leave := context.WithCancel(t.Context())
	err := h.Export(ctx, keys("orders/*"), wire.CSV, writerFunc(func() {
		if ctx.Err() == nil {
			h.Set("orders/0", `{"id": 0}`)
			testkit.Equal(t, h.State().Spill.Bytes > 30<<20 && h.Hub.Memory.Reads.Used() < 4<<20, true)
			leave()
		}
	}))
	leave()
	testkit.Equal(t, errors.Is(err, context.Canceled), true)
	released()

	revoke := writerFunc(func() { _ = h.RevokeToken(t.Context(), "reader") }) // Only the first call finds the token.
	err = h.As(token(t, h, "reader", "read **")).Export(t.Context(), keys("orders/*"), wire.JSONLines, revoke)
	testkit.Equal(t, errors.Is(err, client.ErrCutOff), true)
	released()

	// HTTP/1.0 has no last chunk whose absence could tell.
	conn, err := net.Dial("tcp", strings.TrimPrefix(h.URL, "http://"))
	testkit.Must(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET /v1/query?stream=orders&format=csv HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n",
		token(t, h, "reader", "read **"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Must(t, err)
	defer response.Body.Close()
	_, err = io.Copy(revoke, response.Body)
	testkit.Equal(t, []any{response.StatusCode, err != nil}, []any{200, true})
	released()
}

func TestPandasReadsAQueryFromItsURL(t *testing.T) {
	t.Parallel()
	python := testserver.Pandas(t)
	h := guarded(t, "")
	loadOrders(h, 300, 1)
	const script = `
import sys, pandas
url, options = sys.argv[1] + "/v1/query?stream=orders", {"Authorization": "Bearer " + sys.argv[2]}
csv = pandas.read_csv(url + "&format=csv&sort=-id", storage_options=options)
print(len(csv), csv.id[0], csv.weight.isna().sum())
parquet = pandas.read_parquet(url + "&format=parquet", storage_options=options)
print(len(parquet), parquet.country[0], parquet["at"].dtype, float(parquet.price.max()))
groups = pandas.read_parquet(url + "&format=parquet&group_by=country&select=n=count()", storage_options=options)
print(groups.to_dict("list"))
print(len(pandas.read_json(url + "&format=jsonl", lines=True, storage_options=options)))`
	output, err := exec.CommandContext(t.Context(), python, "-c", script, h.URL, rootSecret).CombinedOutput()
	testkit.Equal(t, string(output), "300 299 75\n300 DE datetime64[us, UTC] 6.9\n"+
		"{'country': ['=X', 'DE', 'FR'], 'n': [100, 100, 100]}\n300\n")
	testkit.Must(t, err)
}
