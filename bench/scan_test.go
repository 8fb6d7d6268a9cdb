//go:build linux

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

// scanQuery is one question, as the JSON members of a query and in SQL.
type scanQuery struct {
	name, members, sql string
	// export says that the whole answer is written to a CSV file.
	export bool
}

func (q scanQuery) runs() int {
	if q.export {
		return 3
	}
	return 21
}

var orderQueries = []scanQuery{
	{"equal", equalQuery, "FROM t WHERE email = 'user777777@example.com'", false},
	{"top 100", sortedQuery, "FROM t WHERE country = 'DE' ORDER BY created_at DESC LIMIT 100", false},
	{"group", `"group_by": {"country": "country"}, "select": {"n": "count()", "revenue": "sum(quantity * price)"}`,
		"SELECT country, count(*), sum(quantity * price) FROM t GROUP BY 1 ORDER BY 1", false},
	{"count", `"filter": "quantity > 10", "select": {"n": "count()"}`,
		"SELECT count(*) FROM t WHERE quantity > 10", false},
	{"export", `"filter": null`, "FROM t", true},
	{"sorted export", `"sort": [{"key": "created_at"}]`, "FROM t ORDER BY created_at", true},
	{"many groups", `"group_by": {"customer": "customer"}, "select": {"spent": "sum(price)"}, ` +
		`"sort": [{"key": "spent", "order": "DESC"}], "page": {"limit": 100}`,
		"SELECT customer, sum(price) AS spent FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 100", false},
}

// BenchmarkScans times queries with no index over HTTP, while 1,000 writes a second go on. DuckDB runs alone.
func BenchmarkScans(b *testing.B) {
	for _, keys := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys/1_000_000, "M"), func(b *testing.B) {
			file, ids := orders(b, keys+keys/9)
			peer := timeDuckDB(b, file, orderQueries)
			for _, volume := range []string{"embedded", "postgresql"} {
				b.Run(volume, func(b *testing.B) {
					config := "memory: 1GiB\n"
					if volume == "postgresql" {
						config += onVolume(testserver.PostgreSQL(b).URL)
					}
					h := startHub(b, config)
					h.load(file, ids)
					h.timeScans("orders/*", orderQueries, peer)
				})
			}
		})
	}
}

// scanShapes are inputs and queries for which the scans have not been tuned.
var scanShapes = []struct {
	shape
	queries []scanQuery
}{
	{shapes[0], []scanQuery{
		{"long equal", `"filter": "note = 'n0'"`, "FROM t WHERE note = 'n0'", false},
		{"long top 100", `"sort": [{"key": "note"}], "page": {"limit": 100}`, "FROM t ORDER BY note LIMIT 100", false},
		{"distinct", `"select": {"n": "count_distinct(note)"}`, "SELECT count(DISTINCT note) FROM t", false},
	}},
	{shapes[2], []scanQuery{
		{"group", `"filter": "c150 > 50000", "group_by": {"g": "c3 % 10"}, "select": {"s": "sum(c197)"}`,
			"SELECT c3 % 10, sum(c197) FROM t WHERE c150 > 50000 GROUP BY 1", false},
		{"export", `"filter": null`, "FROM t", true},
	}},
	{shape{"nested", "in.jsonl", 1_000_000, "", func(out io.Writer, n int, random *rand.Rand) {
		fmt.Fprintf(out, `{"id":%d,"user":{"home":{"city":"c%d"},"tags":["a","b"]},"ms":%d}`+"\n",
			n, random.IntN(5000), random.IntN(1e4))
	}}, []scanQuery{
		{"quantile", `"group_by": {"city": "user.home.city"}, "select": {"p": "quantile(ms, 0.99)"}, ` +
			`"page": {"limit": 5000}`, `SELECT t."user".home.city, quantile(ms, 0.99) FROM t GROUP BY 1`, false},
	}},
	{shape{"mixed types", "in.jsonl", 1_000_000, "", func(out io.Writer, n int, random *rand.Rand) {
		format := []string{`%d`, `"s%d"`, `%d.5`}[n%3]
		fmt.Fprintf(out, `{"id":%d,"extra":`+format+"}\n", n, random.IntN(100))
	}}, []scanQuery{
		{"group", `"group_by": {"v": "extra"}, "select": {"n": "count()"}, "page": {"limit": 1000}`,
			"SELECT extra, count(*) FROM t GROUP BY 1", false},
	}},
}

// BenchmarkScanShapes is BenchmarkScans on other inputs, which are loaded without a schema.
func BenchmarkScanShapes(b *testing.B) {
	for _, s := range scanShapes {
		b.Run(s.name, func(b *testing.B) {
			file := s.write(b)
			peer := timeDuckDB(b, file, s.queries)
			h := startHub(b, "")
			h.run("load", "in", file, "--key", "id")
			h.timeScans("in/*", s.queries, peer)
		})
	}
}

// timeScans reports each query's first and median time, and checks that its answer has as many rows as the peer's.
func (h *hub) timeScans(keys string, queries []scanQuery, peer []duckResult) {
	rows := h.sample(keys)
	time.Sleep(5 * time.Second) // The compactions that follow a load end meanwhile.
	for i, q := range queries {
		h.b.Run(q.name, func(b *testing.B) {
			h := h.in(b)
			stopWrites := h.rewrite(rows)
			body := fmt.Sprintf(`{"keys": %q, %s}`, keys, q.members)
			first := h.timeScan(body, q.export, peer[i].rows)
			stop := h.profile()
			var times []time.Duration
			for range q.runs() {
				times = append(times, h.timeScan(body, q.export, peer[i].rows))
			}
			stop()
			took := quantile(times, 0.5)
			report(b, map[string]float64{
				"first-ms":  ms(first),
				"ms":        ms(took),
				"duckdb-ms": ms(peer[i].took),
				"x":         peer[i].took.Seconds() / took.Seconds(),
				"writes/s":  stopWrites(),
				"peak-MB":   h.peakMB(),
			})
		})
	}
}

func (h *hub) timeScan(body string, export bool, rows int) time.Duration {
	b := h.b
	start := time.Now()
	if !export {
		text := post(b, h.URL+"/v1/query", body)
		took := time.Since(start)
		var result struct{ Results []json.RawMessage }
		testkit.Must(b, json.Unmarshal(text, &result))
		testkit.Equal(b, len(result.Results), rows)
		return took
	}
	file, err := os.Create(filepath.Join(b.TempDir(), "out.csv"))
	testkit.Must(b, err)
	defer os.Remove(file.Name())
	defer file.Close()
	request, err := http.NewRequestWithContext(b.Context(), http.MethodPost, h.URL+"/v1/query", strings.NewReader(body))
	testkit.Must(b, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "text/csv")
	response, err := http.DefaultClient.Do(request)
	testkit.Must(b, err)
	defer response.Body.Close()
	var lines lineCounter
	_, err = io.CopyBuffer(io.MultiWriter(file, &lines), response.Body, make([]byte, 1<<20))
	testkit.Must(b, err)
	testkit.Equal(b, int(lines)-1, rows)
	return time.Since(start)
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte("\n")))
	return len(text), nil
}

// sample returns up to 20,000 rows from all over some keys, in random order.
func (h *hub) sample(keys string) map[string][]byte {
	rows := map[string][]byte{}
	every := h.count(keys)/20_000 + 1
	n := 0
	for row, err := range h.Rows(h.b.Context(), query.Query{Keys: keyexpr.MustParse(keys), Limit: query.MaxLimit}) {
		testkit.Must(h.b, err)
		if n++; n%every == 0 {
			rows[row.Key] = bytes.Clone(row.Value)
		}
	}
	return rows
}

// rewrite puts rows again with the values that they have, 1,000 times a second, so that answers stay the same. Stop
// returns the rate that it reached.
func (h *hub) rewrite(rows map[string][]byte) (stop func() float64) {
	ctx, cancel := context.WithCancel(h.b.Context())
	start := time.Now()
	due := make(chan string)
	var done atomic.Int64
	var writers sync.WaitGroup
	for range 32 {
		writers.Go(func() {
			for key := range due {
				if _, err := h.Put(h.b.Context(), key, rows[key]); err != nil {
					h.b.Error(err)
				}
				done.Add(1)
			}
		})
	}
	writers.Go(func() {
		defer close(due)
		for sent := 0; ; {
			for key := range rows {
				if ctx.Err() != nil {
					return
				}
				time.Sleep(time.Until(start.Add(time.Duration(sent) * time.Millisecond)))
				due <- key
				sent++
			}
		}
	})
	time.Sleep(200 * time.Millisecond) // The first query must not find the hub idle.
	return func() float64 {
		rate := float64(done.Load()) / time.Since(start).Seconds()
		cancel()
		writers.Wait()
		return rate
	}
}
