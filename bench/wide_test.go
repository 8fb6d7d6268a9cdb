//go:build linux

package bench

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/wire"
)

// shape is a kind of input for which the hub has not been tuned. Each one makes a file of about 100 MB.
type shape struct {
	name, file string
	rows       int
	header     string
	row        func(out io.Writer, n int, random *rand.Rand)
}

var shapes = []shape{
	{"random keys", "in.csv", 1_000_000, "id,note\n", func(out io.Writer, _ int, random *rand.Rand) {
		fmt.Fprintf(out, "k%016x%016x,n%064x\n", random.Uint64(), random.Uint64(), random.Uint64())
	}},
	{"one hot key", "in.csv", 1_000_000, "id,note\n", func(out io.Writer, _ int, random *rand.Rand) {
		fmt.Fprintf(out, "hot,n%096x\n", random.Uint64())
	}},
	{"200 columns", "in.csv", 70_000, "id" + repeat(199, ",c%d") + "\n", func(out io.Writer, n int, random *rand.Rand) {
		fmt.Fprint(out, n)
		for column := range 199 {
			fmt.Fprintf(out, []string{",%d", ",t%d", ",%d.5"}[column%3], random.IntN(1e5))
		}
		fmt.Fprintln(out)
	}},
	{"nested 30 deep", "in.jsonl", 160_000, "", func(out io.Writer, n int, _ *rand.Rand) {
		fmt.Fprintf(out, `{"id":%d%s%s`+"\n", n, repeat(30, `,"inner":{"level":%d`), strings.Repeat("}", 31))
	}},
	{"values of 1 MB", "in.jsonl", 100, "", func(out io.Writer, n int, _ *rand.Rand) {
		fmt.Fprintf(out, `{"id":%d,"text":%q}`+"\n", n, repeat(100_000, "word%06d"))
	}},
}

// write makes the shape's file, and returns its path.
func (s shape) write(b *testing.B) string {
	path := write(b, b.TempDir(), s.file, s.header)
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
	testkit.Must(b, err)
	out := bufio.NewWriter(file)
	random := rand.New(rand.NewPCG(1, 1))
	for n := range s.rows {
		s.row(out, n, random)
	}
	testkit.Must(b, out.Flush())
	testkit.Must(b, file.Close())
	return path
}

func repeat(times int, format string) string {
	var text strings.Builder
	for n := range times {
		fmt.Fprintf(&text, format, n)
	}
	return text.String()
}

// BenchmarkShapes loads each shape without a schema, loads it again over the same keys, and prints it.
func BenchmarkShapes(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			path := s.write(b)
			h := startHub(b, "")
			first := h.run("load", "in", path, "--key", "id")
			again := h.run("load", "in", path, "--key", "id")
			if s.name != "one hot key" {
				testkit.Equal(b, h.count("in/*"), s.rows)
			}
			report(b, map[string]float64{
				"load-s":  first,
				"again-s": again,
				"print-s": h.run("query", "in"),
				"peak-MB": h.peakMB(),
			})
		})
	}
}

// await waits until the hub's status meets a condition, and returns the seconds that this took.
func (h *hub) await(passes func(wire.Status) bool) float64 {
	h.b.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		status, err := h.Status(h.b.Context())
		testkit.Must(h.b, err)
		if passes(status) {
			return time.Since(start).Seconds()
		}
	}
}

// BenchmarkFeatures times one feature after another on the 900,000 keys that a million orders leave.
func BenchmarkFeatures(b *testing.B) {
	file, ids := orders(b, 1_000_000)
	dir := b.TempDir()
	broker := testserver.Kafka(b)
	topic(b, broker, "orders").Close()
	h := startHub(b, orderStream(b)+fmt.Sprintf(`volumes:
  lake: "file:%s/lake"
  sqlite: "sqlite:%[1]s/db"
  pg: %q
  mysql: %q
  kafka: %q
sources: [{name: drops, url: "file:%s", stream: orders, settle: 1ms, poll: 10ms}]
`, dir, testserver.PostgreSQL(b).URL, testserver.MySQL(b).URL, broker.URL+"/orders", filepath.Dir(file)))
	timed := func(name string, seconds func() float64) {
		b.Run(name, func(b *testing.B) { report(b, map[string]float64{"s": seconds(), "peak-MB": h.peakMB()}) })
	}
	fromFolder := h.await(func(s wire.Status) bool { return s.Sources[0].Accepted == 1_000_000 })
	timed("folder source", func() float64 { return fromFolder })
	for _, sink := range []struct{ name, volumeAndFlags string }{
		{"lake jsonl", "lake --format jsonl --roll-age 1s"},
		{"lake parquet", "lake --format parquet --roll-age 1s"},
		{"kafka", "kafka"},
		{"sqlite", "sqlite --table orders"},
		{"pg", "pg --table orders"},
		{"mysql", "mysql --table orders"},
	} {
		timed("sink on "+sink.name, func() float64 {
			defer h.run("sink", "remove", "out")
			adding := h.run(strings.Fields("sink add out --stream orders --volume " + sink.volumeAndFlags)...)
			return adding + h.await(func(s wire.Status) bool {
				return s.Sinks[0].State == wire.Live && s.Sinks[0].Delivered == int64(ids)
			})
		})
	}
	timed("link", func() float64 {
		other := startHub(b, fmt.Sprintf("sources: [{name: link, url: %q, keys: orders/*}]", h.URL))
		defer other.Kill()
		took := other.await(func(s wire.Status) bool { return s.Sources[0].Accepted == int64(ids) })
		testkit.Eventually(b, "all keys are there", func() bool { return other.count("orders/*") == ids })
		return took
	})
	timed("backup", func() float64 { return h.run("backup", filepath.Join(dir, "backup")) })
	timed("restore", func() float64 {
		return h.run("restore", filepath.Join(dir, "backup"), "--data", filepath.Join(dir, "restored"))
	})
	timed("new home", func() float64 { return h.run("storage", "add", "home", "--keys", "orders/*") })
	timed("new replica", func() float64 { return h.run("storage", "add", "copy", "--keys", "orders/*") })
	timed("align", func() float64 { return h.run("storage", "align", "home", "copy") })
	timed("wildcard delete", func() float64 { return h.run("delete", "orders/*", "--yes") })
	testkit.Equal(b, h.count("orders/*"), 0)
}
