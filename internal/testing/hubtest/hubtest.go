// Package hubtest runs a whole hub inside a test process. The hub's file system is in memory and can crash, its clock
// can be moved, and its databases (Database) and sink targets (Target) can be made to fail.
package hubtest

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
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
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/source"
	"github.com/freshet-hub/freshet/storage"
)

// Hub is a hub together with a client of it. The client never retries, so a test sees every error.
//
// A change to any exported setting takes effect at the next start.
type Hub struct {
	*client.Client
	// Node is nil while the hub is stopped.
	*server.Node
	// Settings is the text of the configuration file. In it, the URL "test:NAME" is a Database, and the URL
	// "target:NAME" is a Target.
	Settings string
	// AdminToken, Abandon and AbandonViews are as in server.Options.
	AdminToken   string
	Abandon      []string
	AbandonViews []string
	// Copy says that FS is a copy of another hub's file system. The next start clears it.
	Copy bool
	// Mount names the boot and the device on which the hub finds FS. Changing it simulates a reboot.
	Mount string
	// Dir is the real folder that holds the configuration file.
	Dir string
	// FS holds the data folder, /data.
	FS *vfs.MemFS
	// Volumes, Sources, Sinks and Logs add adapters, by the scheme of their URLs.
	Volumes map[string]storage.Connect
	Sources map[string]source.Connect
	Sinks   map[string]sink.Connect
	Logs    map[string]cluster.Connect

	t *testing.T
	// skew is how far the hub's clock is ahead of the real one, in nanoseconds.
	skew      atomic.Int64
	databases map[string]*Database
	// targets maps a name to its *Target.
	targets *sync.Map
	// crashing is set while Crash stops the hub. The targets are down for that time.
	crashing atomic.Bool
	// cloning is held while the disk is cloned.
	cloning sync.Mutex
	log     syncBuffer
}

// New returns a hub that has not been started. The hub is stopped when the test ends.
func New(t *testing.T, settings string) *Hub {
	h := &Hub{
		Settings:  settings,
		Dir:       t.TempDir(),
		FS:        vfs.NewCrashableMem(),
		t:         t,
		databases: map[string]*Database{},
		targets:   new(sync.Map),
	}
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

// TryStart stops the hub if it is running, and then starts it. It returns the error of a start that fails.
func (h *Hub) TryStart() error {
	h.Stop()
	settings, err := h.loadSettings()
	if err != nil {
		return err
	}
	h.Node, err = server.Start(context.Background(), settings, server.Options{
		Adapters:     h.Adapters(),
		AdminToken:   h.AdminToken,
		Abandon:      h.Abandon,
		AbandonViews: h.AbandonViews,
		Copy:         h.Copy,
		Mount:        h.Mount,
		Lease:        time.Second,
		FS:           cloneableDisk{MemFS: h.FS, cloning: &h.cloning},
		Logger:       slog.New(slog.NewJSONHandler(&h.log, nil)),
		Now:          func() time.Time { return time.Now().Add(time.Duration(h.skew.Load())) },
	})
	h.Copy = false
	if err != nil {
		return err
	}
	h.Client = h.As(h.AdminToken)
	return nil
}

// loadSettings writes and loads the configuration file, and replaces the defaults that do not suit a test.
func (h *Hub) loadSettings() (*config.Config, error) {
	path := filepath.Join(h.Dir, "freshet.yaml")
	testkit.Must(h.t, os.WriteFile(path, []byte(h.Settings), 0o600))
	settings, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	settings.Data = "/data"
	if settings.Listen == config.Default().Listen {
		settings.Listen = "127.0.0.1:0"
	}
	if settings.StorageTimeout == config.Default().StorageTimeout {
		// With a long timeout, a busy machine does not change any answer.
		settings.StorageTimeout = config.DurationOf(time.Minute)
	}
	return settings, nil
}

// Adapters returns the test's own adapters, together with those of the schemes "test" and "target".
func (h *Hub) Adapters() server.Adapters {
	volumes := map[string]storage.Connect{"test": func(a storage.Address) (storage.Volume, error) {
		return h.Database(strings.TrimPrefix(a.URL, "test:")), nil
	}}
	maps.Copy(volumes, h.Volumes)
	sinks := map[string]sink.Connect{"target": func(spec sink.Spec) (sink.Target, error) {
		return h.Target(strings.TrimPrefix(spec.URL, "target:")), nil
	}}
	maps.Copy(sinks, h.Sinks)
	return server.Adapters{Volumes: volumes, Sources: h.Sources, Sinks: sinks, Logs: h.Logs}
}

// Restart is like TryStart, but fails the test if the hub does not start.
func (h *Hub) Restart() {
	h.t.Helper()
	testkit.Must(h.t, h.TryStart())
}

// Reconfigure restarts the hub with other settings.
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

// Crash restarts the hub with only the data that its disk has synced by now.
func (h *Hub) Crash() {
	h.t.Helper()
	// The old hub stops cleanly, so the databases and targets are taken down to keep its last writes from them.
	for _, db := range h.databases {
		db.SetDown(true)
	}
	h.crashing.Store(true)
	synced := h.CrashClone(vfs.CrashCloneCfg{})
	h.Stop()
	h.crashing.Store(false)
	for _, db := range h.databases {
		db.SetDown(false)
	}
	h.FS = synced
	h.Restart()
}

// Clone returns a hub that has not been started. It has a copy of this hub's disk, and shares this hub's databases and
// targets.
func (h *Hub) Clone() *Hub {
	clone := New(h.t, h.Settings)
	clone.FS = h.CrashClone(vfs.CrashCloneCfg{})
	clone.Copy = true
	clone.Join(h)
	return clone
}

// Join gives the hub the databases, targets and adapters of another hub.
func (h *Hub) Join(other *Hub) {
	maps.Copy(h.databases, other.databases)
	h.ShareTargets(other)
	h.Volumes = other.Volumes
	h.Sources = other.Sources
	h.Sinks = other.Sinks
}

// As returns a client of the running hub that sends the given token, and never retries.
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
	return h.log.text.String()
}

// syncBuffer is a buffer that several goroutines may use.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}
