//go:build linux

package bench

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

// salesView is the aggregate of peers/kafkastreams.
const salesView = `views:
  - name: sales
    from: orders
    group_by: {country: country}
    select: {orders: count(), revenue: sum(quantity * price)}
    key: "sales/{country}"
`

// lastOrder is the only order of its country, so a view that has that country has read all that came before.
const lastOrder = `{"id":0,"country":"ZZ","quantity":1,"price":1}`

// awaitKey waits until a key has a value.
func (h *hub) awaitKey(key string) {
	await(h.b, key+" exists", func() bool {
		_, err := h.Get(h.b.Context(), key)
		return err == nil
	})
}

// requireCounted checks how many orders the view has counted.
func (h *hub) requireCounted(orders int) {
	text := post(h.b, h.URL+"/v1/query", `{"keys": "sales/**", "select": {"n": "sum(orders)"}}`)
	testkit.Equal(h.b, string(bytes.TrimSpace(text)), fmt.Sprintf(`{"results":[{"value":{"n":%d}}]}`, orders))
}

// BenchmarkViewFromKafka keeps totals by country of a million orders in a topic, beside Kafka Streams. In the case
// "keyed" an order replaces the earlier one with its id, and the hub also stores it. In the case "events" each counts.
func BenchmarkViewFromKafka(b *testing.B) {
	lines, ids := orderLines(b, 1_000_000)
	broker := testserver.Kafka(b)
	topic(b, broker, "sales").Close()
	producer := topic(b, broker, "orders")
	for _, line := range append(lines, []byte(lastOrder)) {
		id, _, _ := bytes.Cut(line, []byte(",")) // The id is the first member.
		producer.Produce(b.Context(), &kgo.Record{Topic: "orders", Key: id, Value: line}, nil)
	}
	testkit.Must(b, producer.Flush(b.Context()))
	producer.Close()
	classPath := compileJava(b, "kafkastreams", "Sales")
	for _, c := range []struct {
		name, storages string
		counted        int
	}{
		{"keyed", "", ids},
		{"events", "storages: [{name: orders, keys: orders/**, volume: none}]\n", len(lines)},
	} {
		peer := func(b *testing.B) map[string]float64 {
			interval := fmt.Sprint(setting(b, "FRESHET_BENCH_COMMIT_MS", 100))
			process := runJava(b, classPath, "aggregating", "Sales", broker.Addr, b.TempDir(), interval, c.name)
			took, err := time.ParseDuration(awaitJava(b, process, `done after (\w+) end`)[0])
			testkit.Must(b, err)
			return map[string]float64{"s": took.Seconds(), "peak-MB": peakMB(b, process)}
		}
		freshet := func(b *testing.B) map[string]float64 {
			source := fmt.Sprintf("sources: [{name: %s, stream: orders, url: %q}]", c.name, broker.URL+"/orders")
			h := launchHub(b, orderStream(b)+c.storages+salesView+source)
			stop := h.profile()
			h.awaitKey("sales/ZZ")
			took := time.Since(h.launched)
			stop()
			h.requireCounted(c.counted + 1)
			return map[string]float64{"s": took.Seconds(), "cpu-s": cpu(b, h.Cmd.Process.Pid), "peak-MB": h.peakMB()}
		}
		b.Run(c.name, func(b *testing.B) { compare(b, "kafka-streams", peer, freshet) })
	}
}

// BenchmarkLoadWithView times a load until a view has all of it, and compares that with the plain load. It also times
// a load into a storage with history.
func BenchmarkLoadWithView(b *testing.B) {
	file, ids := orders(b, 1_000_000)
	const byCustomer = `views: [{name: sales, from: orders, key: "sales/{country}/{customer}",
  group_by: {country: country, customer: customer}, select: {orders: count(), most: max(price)}}]`
	var plain time.Duration
	for _, c := range []struct{ name, config, lastKey string }{
		{"plain", "", "orders/0"},
		{"8 groups", salesView, "sales/ZZ"},
		{"a group for each row", byCustomer, "sales/ZZ/last"},
		{"history", "storages: [{name: orders, keys: orders/**, history: 1d}]", "orders/0"},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := startHub(b, orderStream(b)+c.config)
			stop := h.profile()
			start := time.Now()
			h.run("load", "orders", file)
			_, err := h.Put(b.Context(), "orders/0", []byte(`{"customer":"last",`+lastOrder[1:]))
			testkit.Must(b, err)
			h.awaitKey(c.lastKey)
			if c.name == "history" {
				h.run("history", "orders/0")
			}
			took := time.Since(start)
			stop()
			if c.lastKey != "orders/0" {
				h.requireCounted(ids + 1)
			}
			if c.name == "plain" {
				plain = took
			}
			report(b, map[string]float64{
				"s":           took.Seconds(),
				"times-plain": took.Seconds() / plain.Seconds(),
				"cpu-s":       cpu(b, h.Cmd.Process.Pid),
				"peak-MB":     h.peakMB(),
			})
		})
	}
}

// BenchmarkViewToWatcher measures the time from just before a put until a watcher of a view has its effect.
func BenchmarkViewToWatcher(b *testing.B) {
	h := startHub(b, orderStream(b)+salesView)
	received := make(chan time.Time, 1)
	var last client.Event
	go func() {
		for event, err := range h.Watch(b.Context(), "sales/*", client.WatchOptions{}) {
			if err == nil {
				last = event
				received <- time.Now()
			}
		}
	}()
	<-received // The first event says that the watch is ready.
	var times []time.Duration
	for n := range 1000 {
		start := time.Now()
		_, err := h.Put(b.Context(), fmt.Sprint("orders/", n), []byte(lastOrder))
		testkit.Must(b, err)
		times = append(times, (<-received).Sub(start))
	}
	// A watcher may be ahead of the storage, so a query could still miss the last order.
	testkit.Equal(b, string(last.Changes[0].Bytes()), `{"country":"ZZ","orders":1000,"revenue":1000}`)
	report(b, latencies(times))
}
