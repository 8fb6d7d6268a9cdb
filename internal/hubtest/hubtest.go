// Package hubtest runs a whole hub inside a test, on a file system that can crash,
// with a clock that can be moved and databases that can fail.
package hubtest

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/cluster"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/server"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Hub is a hub and a client of it that never repeats a request.
type Hub struct {
	*client.Client
	*server.Node
	// Settings is the configuration file. Its volumes "test:NAME" are Databases, and
	// its URLs "target:NAME" are Targets.
	// Changes take effect at the next start, like those of the other fields.
	Settings   string
	AdminToken string
	Abandon    []string
	// Dir is where the configuration file is.
	Dir string
	FS  *vfs.MemFS
	// Volumes, Sources, Sinks and Logs add adapters.
	Volumes map[string]storage.Connect
	Sources map[string]source.Connect
	Sinks   map[string]sink.Connect
	Logs    map[string]cluster.Connect

	t         *testing.T
	skew      atomic.Int64
	databases map[string]*Database
	targets   *sync.Map
	crashing  atomic.Bool
	log       syncBuffer
}

// New returns a hub that has yet to start.
func New(t *testing.T, settings string) *Hub {
	h := &Hub{t: t, Settings: settings, Dir: t.TempDir(), FS: vfs.NewCrashableMem(), databases: map[string]*Database{}, targets: new(sync.Map)}
	t.Cleanup(func() {
		h.Stop()
		for _, db := range h.databases {
			if db.owner == h {
				db.close()
			}
		}
		if t.Failed() {
			t.Log("the hub's log:\n", h.Log())
		}
	})
	return h
}

// Start returns a running hub.
func Start(t *testing.T, settings string) *Hub {
	t.Helper()
	h := New(t, settings)
	h.Restart()
	return h
}

// TryStart stops the hub if it runs, and starts it.
func (h *Hub) TryStart() error {
	h.Stop()
	path := filepath.Join(h.Dir, "freshet.yaml")
	testkit.Must(h.t, os.WriteFile(path, []byte(h.Settings), 0o600))
	settings, err := config.Load(path)
	if err != nil {
		return err
	}
	if settings.Data = "/data"; settings.Listen == config.Default().Listen {
		settings.Listen = "127.0.0.1:0"
	}
	if settings.StorageTimeout == config.Default().StorageTimeout {
		settings.StorageTimeout = config.Lasting(time.Minute) // so that a busy machine changes no answer
	}
	volumes := map[string]storage.Connect{"test": func(a storage.Address) (storage.Volume, error) {
		return h.Database(strings.TrimPrefix(a.URL, "test:")), nil
	}}
	maps.Copy(volumes, h.Volumes)
	sinks := map[string]sink.Connect{"target": func(spec sink.Spec) (sink.Target, error) {
		return h.Target(strings.TrimPrefix(spec.URL, "target:")), nil
	}}
	maps.Copy(sinks, h.Sinks)
	h.Node, err = server.Start(context.Background(), settings, server.Options{
		Adapters:   server.Adapters{Volumes: volumes, Sources: h.Sources, Sinks: sinks, Logs: h.Logs},
		AdminToken: h.AdminToken, Abandon: h.Abandon, FS: h.FS,
		Logger: slog.New(slog.NewJSONHandler(&h.log, nil)),
		Now:    func() time.Time { return time.Now().Add(time.Duration(h.skew.Load())) },
	})
	if err == nil {
		h.Client = h.As(h.AdminToken)
	}
	return err
}

// Restart is TryStart that has to succeed.
func (h *Hub) Restart() {
	h.t.Helper()
	testkit.Must(h.t, h.TryStart())
}

// Reconfigure restarts with other settings.
func (h *Hub) Reconfigure(settings string) {
	h.t.Helper()
	h.Settings = settings
	h.Restart()
}

// Stop stops the hub cleanly.
func (h *Hub) Stop() {
	if h.Node != nil {
		h.Client.Close()
		testkit.Must(h.t, h.Node.Close())
		h.Node = nil
	}
}

// Crash restarts the hub on what its disk had synced at this moment.
func (h *Hub) Crash() {
	h.t.Helper()
	// Whatever the old hub still does must not reach the databases or the targets either.
	for _, db := range h.databases {
		db.SetDown(true)
	}
	h.crashing.Store(true)
	synced := h.FS.CrashClone(vfs.CrashCloneCfg{})
	h.Stop()
	h.crashing.Store(false)
	for _, db := range h.databases {
		db.SetDown(false)
	}
	h.FS = synced
	h.Restart()
}

// As returns a client with a token.
func (h *Hub) As(token string) *client.Client {
	c, err := client.New(h.URL, client.Options{Token: token, Patience: -1})
	testkit.Must(h.t, err)
	h.t.Cleanup(c.Close)
	return c
}

// MoveClock moves the hub's wall clock, forward or back.
func (h *Hub) MoveClock(by time.Duration) { h.skew.Add(int64(by)) }

// Log returns what the hub has logged.
func (h *Hub) Log() string {
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	return h.log.String()
}

type syncBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

// Set stores pairs of key and value in one commit.
func (h *Hub) Set(pairs ...string) wire.Receipt {
	h.t.Helper()
	var writes []wire.Write
	for i := 0; i < len(pairs); i += 2 {
		writes = append(writes, wire.Put(pairs[i], []byte(pairs[i+1])))
	}
	receipt, err := h.Write(h.t.Context(), writes...)
	testkit.Must(h.t, err)
	return receipt
}

// Value returns a key's value, or the code of the error in brackets.
func (h *Hub) Value(key string) string {
	value, err := h.Get(h.t.Context(), key)
	if err != nil {
		return "[" + string(wire.CodeOf(err)) + "]"
	}
	return string(value.Bytes)
}

// Dump returns the values of an expression, from their homes or from one storage.
func (h *Hub) Dump(keys, storage string) map[string]string {
	h.t.Helper()
	values := map[string]string{}
	for row, err := range h.Rows(h.t.Context(), query.Query{Keys: keyexpr.MustParse(keys), Storage: storage, After: h.State().Log.Head}) {
		testkit.Must(h.t, err)
		values[row.Key] = string(row.Bytes())
	}
	return values
}

// State returns the hub's status.
func (h *Hub) State() wire.Status {
	h.t.Helper()
	status, err := h.Status(h.t.Context())
	testkit.Must(h.t, err)
	return status
}

// Await waits until a storage is in a state, and returns its status.
func (h *Hub) Await(name string, state wire.State) (found wire.StorageStatus) {
	h.t.Helper()
	testkit.Eventually(h.t, "storage "+name+" is "+string(state), func() bool {
		return slices.ContainsFunc(h.State().Storages, func(s wire.StorageStatus) bool {
			found = s
			return s.Name == name && s.State == state && !s.Retiring
		})
	})
	return found
}

// AwaitSink waits until a sink is in a state, with no lag if that is wire.Live.
func (h *Hub) AwaitSink(name string, state wire.State) (found wire.SinkStatus) {
	h.t.Helper()
	testkit.Eventually(h.t, "sink "+name+" is "+string(state), func() bool {
		var err error
		found, err = h.Sink(h.t.Context(), name)
		testkit.Must(h.t, err)
		return found.State == state && (state != wire.Live || found.LagCommits == 0)
	})
	return found
}

// AwaitSource waits until a source is in a state, and returns its status.
func (h *Hub) AwaitSource(name string, state wire.State) (found wire.SourceStatus) {
	h.t.Helper()
	testkit.Eventually(h.t, "source "+name+" is "+string(state), func() bool {
		return slices.ContainsFunc(h.State().Sources, func(s wire.SourceStatus) bool {
			found = s
			return s.Name == name && s.State == state
		})
	})
	return found
}

// AwaitLog waits until the hub has logged a text so many times.
func (h *Hub) AwaitLog(text string, times int) {
	h.t.Helper()
	testkit.Eventually(h.t, "the hub logs "+text, func() bool { return strings.Count(h.Log(), text) >= times })
}

// Trim writes elsewhere until the log, which must have a small budget, no longer
// reaches back to where it ends now.
func (h *Hub) Trim() {
	h.t.Helper()
	end := h.State().Log.Head.Index
	testkit.Eventually(h.t, "the log is trimmed", func() bool {
		h.Set("@filler", strings.Repeat("x", 100<<10))
		return h.State().Log.Start.Index > end
	})
}

// Define makes a stream whose record has these fields.
func (h *Hub) Define(name, key, fields string) {
	h.t.Helper()
	_, err := h.DefineStream(h.t.Context(), name, wire.Stream{Schema: Schema(fields), Key: key})
	testkit.Must(h.t, err)
}

// Schema returns a .proto whose one message has these fields.
func Schema(fields string) string {
	return `syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/type/date.proto"; import "google/type/decimal.proto";
message Record {` + fields + `}`
}

// Input returns text as an upload.
func Input(contentType, text string) client.Input {
	return client.Input{Data: strings.NewReader(text), Size: int64(len(text)), ContentType: contentType}
}

// Load uploads CSV.
func (h *Hub) Load(name, csv string) wire.Upload {
	h.t.Helper()
	result, err := h.Upload(h.t.Context(), name, Input(wire.CSV, csv))
	testkit.Must(h.t, err)
	return result
}
