//go:build unix

package torture

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-hub/freshet/internal/testing/pipetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/internal/testing/torture/machine"
	"github.com/freshet-hub/freshet/wire"
)

func TestTheGuaranteesHoldThroughFaults(t *testing.T) {
	seed, _ := strconv.ParseUint(os.Getenv("FRESHET_SEED"), 10, 64)
	if breach := runFaults(t, testserver.Build(t, "faultyhub"), seed, testkit.Scale(24, 1000)); breach != nil {
		t.Fatal(breach)
	}
}

func TestTheRunNoticesSabotage(t *testing.T) {
	expectBreaches(t, runFaults, machine.IgnoredSyncs, machine.LostKeys, machine.RevivedValues)
}

// The home of the space "e" is the embedded volume, and that of "p" is PostgreSQL. Each has a replica on another
// volume, which no fault empties together with the home.
const settings = `listen: %s
log_budget: 4MiB
log_keep: 30d
storage_timeout: 1s
volumes: {pg: %q, redis: %q}
storages:
  - {name: e, keys: "e/**", history: 30d}
  - {name: e-copy, keys: "e/**", volume: redis, history: 30d}
  - {name: p, keys: "p/**", volume: pg, indexes: [n], history: 30d}
  - {name: p-copy, keys: "p/**"}
streams: [{name: events, schema: order.proto, key: "p/events/{@id}"}]
sources:
  - {name: folder, url: "file:drops", stream: events, poll: 50ms, settle: 10ms}
  - {name: topic, url: "kafka://%s/in", stream: events}
sinks:
  - {name: files, url: "file:lake", keys: "**", format: jsonl, roll_age: 300ms, expiry: delete}
  - {name: broker, url: "kafka://%[4]s/out", keys: "**"}
dapr: [{app_id: app, http: %q, grpc: %q, stores: [e, p]}]
`

// faultRun is a hub whose surroundings are broken while a workload runs.
type faultRun struct {
	*world
	// The clients reach the hub's APIs through these proxies, and the hub reaches its databases through the next two.
	rest, daprHTTP, daprGRPC *testserver.Proxy
	toPostgres, toRedis      *testserver.Proxy
	kafka                    *kgo.Client

	// finishing stops the writers after their current steps.
	finishing atomic.Bool
	writing   sync.WaitGroup
	history   history
}

func newFaultRun(t *testing.T, binary string, seed uint64) *faultRun {
	w := &faultRun{world: newWorld(t, binary, rand.NewPCG(seed, 1), "--appendonly", "yes")}
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "in", "out"))
	testkit.Must(t, err)
	t.Cleanup(broker.Close)
	w.kafka, err = kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.ConsumeTopics("out"))
	testkit.Must(t, err)
	t.Cleanup(w.kafka.Close)

	restAddress := freeAddress(t)
	w.rest = testserver.NewProxy(t, restAddress)
	daprHTTPAddress := freeAddress(t)
	w.daprHTTP = testserver.NewProxy(t, daprHTTPAddress)
	daprGRPCAddress := freeAddress(t)
	w.daprGRPC = testserver.NewProxy(t, daprGRPCAddress)
	w.toPostgres = testserver.NewProxy(t, w.postgres.Addr)
	w.toRedis = testserver.NewProxy(t, w.redis.Addr)
	postgresURL := strings.Replace(w.postgres.URL, w.postgres.Addr, w.toPostgres.Addr, 1)
	redisURL := strings.Replace(w.redis.URL, w.redis.Addr, w.toRedis.Addr, 1)

	w.write("freshet.yaml", fmt.Sprintf(settings,
		restAddress, postgresURL, redisURL, broker.ListenAddrs()[0], daprHTTPAddress, daprGRPCAddress)+views)
	w.client = w.clientOf(w.rest.Addr)
	w.start()
	return w
}

// faults has, by name, functions that break something and return a function that repairs it.
var faults = map[string]func(*faultRun) (repair func()){
	"the hub loses power": func(w *faultRun) func() {
		w.hub.Kill()
		return w.start
	},
	"the hub is stopped": func(w *faultRun) func() {
		w.hub.End(syscall.SIGTERM)
		return w.start
	},
	"PostgreSQL is killed": func(w *faultRun) func() {
		w.postgres.Kill()
		w.awaitWrites("e") // The other space must not depend on PostgreSQL.
		return w.postgres.Start
	},
	"PostgreSQL is emptied": func(w *faultRun) func() {
		conn, err := pgx.Connect(w.t.Context(), w.postgres.URL)
		testkit.Must(w.t, err)
		defer conn.Close(w.t.Context())
		w.await("its tables are dropped", func() bool {
			// The statement is repeated because PostgreSQL may abort it to resolve a deadlock.
			_, err := conn.Exec(w.ctx, "DROP TABLE IF EXISTS freshet_rows_p, freshet_notes_p")
			return err == nil
		})
		return func() {}
	},
	"Redis is killed": func(w *faultRun) func() {
		w.redis.Kill()
		w.awaitWrites("e", "p") // Writes must not wait for a replica.
		return w.redis.Start
	},
	"Redis is emptied": func(w *faultRun) func() {
		w.redis.Kill()
		w.redis.Erase()
		return w.redis.Start
	},
	"a connection is cut": func(w *faultRun) func() {
		proxy := []*testserver.Proxy{w.rest, w.daprHTTP, w.daprGRPC, w.toPostgres, w.toRedis}[w.random.IntN(5)]
		proxy.Cut()
		return proxy.Resume
	},
	"the disk is full": func(w *faultRun) func() {
		w.write(machine.FullFile, "")
		return func() { testkit.Must(w.t, os.Remove(filepath.Join(w.dir, machine.FullFile))) }
	},
	"the clock jumps": func(w *faultRun) func() {
		skew := w.randomDuration(4*time.Hour) - 2*time.Hour
		w.write(machine.SkewFile, skew.String())
		return func() {}
	},
}

// runFaults injects count faults, and returns the first breach or nil. Each kind of fault comes once, and the rest are
// chosen at random.
func runFaults(t *testing.T, binary string, seed uint64, count int) error {
	w := newFaultRun(t, binary, seed)
	names := slices.Sorted(maps.Keys(faults))
	// Power cuts are three times as likely as any other fault.
	names = append(names, "the hub loses power", "the hub loses power")
	var working sync.WaitGroup
	defer working.Wait()
	defer w.breach(nil)
	w.startWorkload(&working)
	var last string
	for n := 0; n < count && w.ctx.Err() == nil; n++ {
		w.awaitWrites("e", "p")
		w.awaitWatcher()
		name := names[w.random.IntN(len(names))]
		if n < len(names) {
			name = names[n]
		}
		repair := faults[name](w)
		time.Sleep(w.randomDuration(150 * time.Millisecond))
		// Sometimes the hub also loses power during another fault, or during the recovery from it.
		if !strings.HasPrefix(name, "the hub") && w.random.IntN(4) == 0 {
			w.hub.Kill()
			repair()
			repair = w.start
			n++
		}
		repair()
		last = fmt.Sprintf("fault %d, when %s", n, name)
	}
	w.finish()
	if w.ctx.Err() == nil {
		w.check()
	}
	if breach := context.Cause(w.ctx); breach != nil {
		return fmt.Errorf("seed %d, after %s: %w", seed, last, breach)
	}
	return nil
}

// awaitCaughtUp waits until every storage and every sink has reached the end of the log.
func (w *faultRun) awaitCaughtUp() (status wire.Status) {
	storageBehind := func(s wire.StorageStatus) bool { return s.State != wire.Live || s.LagCommits > 0 }
	sinkBehind := func(s wire.SinkStatus) bool { return !pipetest.CaughtUp(s) }
	w.await("all is live and has caught up", func() bool {
		var err error
		status, err = w.client.Status(w.ctx)
		return err == nil &&
			!slices.ContainsFunc(status.Storages, storageBehind) &&
			!slices.ContainsFunc(status.Sinks, sinkBehind)
	})
	return status
}
