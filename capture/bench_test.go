package capture_test

import (
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/freshet-hub/freshet/capture"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/pipetest"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/internal/testserver"
)

const benchRows = 10_000

// benchShop returns PostgreSQL with its usual settings and some orders, without and with the plugin.
func benchShop(b *testing.B, address string, hub *client.Client) (bare, captured *gorm.DB) {
	bare, captured = open(b, address, gorm.Config{}), open(b, address, gorm.Config{})
	testkit.Must(b, bare.AutoMigrate(&Order{}))
	plugin := capture.New(capture.Options{Prefix: "shop", Models: []any{&Order{}}, Hub: hub})
	testkit.Must(b, captured.Use(plugin))
	b.Cleanup(plugin.Close)
	<-plugin.Synced()
	testkit.Must(b, bare.CreateInBatches(make([]Order, benchRows), 1000).Error)
	testkit.Must(b, bare.Exec("ANALYZE orders").Error)
	return bare, captured
}

func quantile(times []time.Duration, q float64) float64 {
	slices.Sort(times)
	return float64(times[int(q*float64(len(times)-1))])
}

// BenchmarkUpdate takes turns at a bare update and a captured one, so that both meet the same machine.
func BenchmarkUpdate(b *testing.B) {
	for _, relay := range []string{"no relay", "relay and hub"} {
		b.Run(relay, func(b *testing.B) {
			var hub *client.Client
			if relay != "no relay" {
				hub = pipetest.Start(b, "").Client
			}
			bare, captured := benchShop(b, testserver.PostgreSQL(b).URL, hub)
			var times [2][]time.Duration
			for n := int64(1); b.Loop(); {
				for side, db := range []*gorm.DB{bare, captured} {
					for range 100 {
						started := time.Now()
						testkit.Must(b, db.Model(&Order{ID: 1 + n%benchRows}).Update("n", n).Error)
						times[side], n = append(times[side], time.Since(started)), n+1
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quantile(times[0], 0.5)/1e3, "bare-µs")
			b.ReportMetric(quantile(times[1], 0.5)/1e3, "captured-µs")
			b.ReportMetric(quantile(times[1], 0.5)/quantile(times[0], 0.5), "x")
		})
	}
}

// BenchmarkCommitToWatcher times from just before a commit to its event, at 1,000 transactions a second.
// It runs for ten seconds whatever b.N is.
func BenchmarkCommitToWatcher(b *testing.B) {
	for _, relay := range []string{"application", "hub"} {
		b.Run("relay in the "+relay, func(b *testing.B) {
			address, settings := testserver.PostgreSQL(b).URL, ""
			if relay == "hub" {
				settings = `sources: [{name: shop, url: "` + address + `", keys: shop/**}]`
			}
			hub := pipetest.Start(b, settings)
			_, db := benchShop(b, address, map[string]*client.Client{"application": hub.Client}[relay])
			testkit.Must(b, db.Create(&Order{ID: -1}).Error)
			testkit.Eventually(b, "the relay runs", func() bool { return count(b, db, "freshet_outbox") == 0 })
			committing := make([]atomic.Pointer[time.Time], benchRows+1)
			var writers sync.WaitGroup
			var times []time.Duration
			for e, err := range hub.Watch(b.Context(), "shop/**", client.WatchOptions{}) {
				if testkit.Must(b, err); e.Ready {
					writers.Go(func() { writeSteadily(b, db, committing) })
					continue
				}
				id, err := strconv.Atoi(path.Base(e.Changes[0].Key))
				testkit.Must(b, err)
				if times = append(times, time.Since(*committing[id].Load())); len(times) == benchRows {
					break
				}
			}
			writers.Wait()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quantile(times, 0.5)/1e6, "median-ms")
			b.ReportMetric(quantile(times, 0.99)/1e6, "p99-ms")
		})
	}
}

// writeSteadily updates the orders from 1 on, one a millisecond, and notes when each commit starts.
func writeSteadily(b *testing.B, db *gorm.DB, committing []atomic.Pointer[time.Time]) {
	var writers sync.WaitGroup
	defer writers.Wait()
	slots := make(chan struct{}, 12)
	for id, start := 1, time.Now(); id < len(committing); id++ {
		time.Sleep(time.Until(start.Add(time.Duration(id) * time.Millisecond)))
		slots <- struct{}{}
		own := id
		writers.Go(func() {
			defer func() { <-slots }()
			if err := db.Transaction(func(tx *gorm.DB) error {
				defer func() { committing[own].Store(new(time.Now())) }()
				return tx.Model(&Order{ID: int64(own)}).Update("n", 1).Error
			}); err != nil {
				b.Error(err)
			}
		})
	}
}
