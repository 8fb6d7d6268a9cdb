//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

// debeziumCommon makes Debezium poll as often as it can, and turns off the work that a consumer can do without.
const debeziumCommon = `name=shop
topic.prefix=shop
snapshot.mode=initial
poll.interval.ms=1
converter.schemas.enable=false
extended.headers.enabled=false
statistics.metrics.enabled=false
offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
`

// debezium is Debezium's embedded engine for one database. Each start continues where the last one stopped.
type debezium struct {
	b        *testing.B
	database *database
	// dir has the engine's state.
	dir       string
	classPath string
	process   *testserver.Process
}

func newDebezium(b *testing.B, db *database) *debezium {
	return &debezium{b: b, database: db, dir: b.TempDir(), classPath: compileJava(b, "debezium", "Relay")}
}

// start starts the engine with some further settings, one on a line. FRESHET_BENCH_DEBEZIUM may override any of them,
// as in "max.batch.size=2048 snapshot.max.threads=1".
func (d *debezium) start(settings string) {
	lines := []string{
		debeziumCommon,
		d.database.debezium,
		"table.include.list=" + d.database.table,
		"offset.storage.file.filename=" + filepath.Join(d.dir, "offsets"),
		"schema.history.internal.file.filename=" + filepath.Join(d.dir, "schemas"),
		settings,
	}
	lines = append(lines, strings.Fields(os.Getenv("FRESHET_BENCH_DEBEZIUM"))...)
	file := write(d.b, d.dir, "settings", strings.Join(lines, "\n"))
	d.process = runJava(d.b, d.classPath, "relaying", "Relay", file)
}

// relayTo starts the engine with the shortest waits that it allows, and has it send its events to a topic.
func (d *debezium) relayTo(broker *testserver.Server, topic string) {
	d.start("record.processing.threads=1\nlinger.ms=0\nbootstrap.servers=" + broker.Addr + "\ntopic=" + topic)
}

// count starts the engine with large batches and a thread for each core. It turns events into JSON, and discards them.
func (d *debezium) count(events int) {
	d.start(fmt.Sprintf("rows=%d\nmax.batch.size=8192\nmax.queue.size=32768\nsnapshot.max.threads=%d",
		events, runtime.NumCPU()))
}

// await waits until the engine's output matches a regular expression, and returns the groups of the match.
func (d *debezium) await(pattern string) (groups []string) {
	d.b.Helper()
	return awaitJava(d.b, d.process, pattern)
}

// awaitCount returns the time from the first event to the last. The last must have the given operation, which is "r"
// for a row of a snapshot, and "c" for an insert from the log.
func (d *debezium) awaitCount(operation string) time.Duration {
	d.b.Helper()
	groups := d.await(`last event after (\w+): .*"op":"(\w)".* end`)
	testkit.Equal(d.b, groups[1], operation)
	took, err := time.ParseDuration(groups[0])
	testkit.Must(d.b, err)
	return took
}
