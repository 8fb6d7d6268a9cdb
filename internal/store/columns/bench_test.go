package columns

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/storage"
)

const benchmarkRows = 1_000_000

// sortedOrigin scans a slice, so that a benchmark times only the cache.
type sortedOrigin struct {
	*origin
	sorted []change.Change
}

func (o *sortedOrigin) Read(
	_ context.Context, _ uint64, read func(storage.Driver) (storage.Marks, error),
) (State, error) {
	_, err := read(o)
	return o.State(), err
}

func (o *sortedOrigin) Scan(
	_ context.Context, _ storage.Plan, yield func(*change.Change) bool,
) (storage.Report, error) {
	for i := range o.sorted {
		if !yield(&o.sorted[i]) {
			break
		}
	}
	return storage.Report{}, nil
}

func order(random *rand.Rand, id int) change.Change {
	return put(fmt.Sprint("orders/", id), fmt.Sprintf(
		`{"id":%d,"email":"user%[1]d@example.com","country":"%s","quantity":%d,"price":%.2f,"at":"%s"}`,
		id, oneOf(random, "US", "DE", "FR", "JP"), random.IntN(20), 1000*random.Float64(),
		time.Unix(1.7e9+random.Int64N(3e7), 0).UTC().Format(time.RFC3339)))
}

// BenchmarkCache times the cache's share of a query on three columns of a million rows.
func BenchmarkCache(b *testing.B) {
	r := newRig(b, 128<<20, 1<<30)
	random := rand.New(rand.NewPCG(1, 1))
	rows := &sortedOrigin{origin: r.origin}
	for id := range benchmarkRows {
		rows.sorted = append(rows.sorted, order(random, id))
		rows.sorted[id].Version = r.clock.Reserve(1)
	}
	slices.SortFunc(rows.sorted, func(a, b change.Change) int { return strings.Compare(a.Key, b.Key) })
	source := r.partition.Source(rows)
	q := request("orders/*")
	q.Workers = 1
	q.Inputs = []expr.Input{input("country", expr.String), input("quantity", expr.Int), input("price", expr.Double)}
	scan := func() {
		_, err := source.Scan(b.Context(), q, func(_ int, rows *batch.Batch) error {
			for i := range q.Inputs {
				rows.Column(i)
			}
			return nil
		})
		testkit.Must(b, err)
	}
	scan()
	run := func(name string, before func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				before()
				scan()
			}
		})
	}
	run("cold", r.cache.Clear)
	run("warm", func() {})
	run("after 5 writes", func() {
		for range 5 {
			r.commit(order(random, random.IntN(benchmarkRows)))
		}
	})
	run("evicted", func() { r.cache.Evict(1) })
}
