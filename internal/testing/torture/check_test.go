//go:build unix

package torture

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// check compares the watcher's events with what the clients were told, and then the storages and the sinks with those
// events.
func (w *faultRun) check() {
	w.await("the sources have loaded every record", func() bool {
		result, err := w.client.Query(w.ctx, query.Query{Keys: keyexpr.MustParse("p/events/*"), Count: true})
		return err == nil && int64(*result.Count) >= w.history.records.Load()
	})
	// The short-lived keys are deleted first, so that the log does not grow during the checks.
	for _, keys := range []string{"e/swept/*", "brief/*"} {
		w.retry(func(ctx context.Context) error {
			_, err := w.client.DeleteAll(ctx, keys, client.WildcardOptions{})
			return err
		})
	}
	w.checkViews()
	w.awaitCaughtUp()
	w.awaitWatcher()
	w.history.mu.Lock()
	events := w.history.events
	w.history.mu.Unlock()
	changes := w.checkOrder(events)
	w.checkRegisters(changes)
	w.checkRecords(changes)
	w.checkWholeCommits(changes)
	for _, storage := range []string{"e", "e-copy", "p", "p-copy"} {
		w.checkStorage(storage, changes)
	}
	for _, storage := range []string{"e", "e-copy", "p"} {
		w.checkHistory(storage, changes)
	}
	w.checkTopic(changes)
	w.awaitCaughtUp()
	w.hub.End(syscall.SIGTERM)
	w.checkFiles(changes)
	w.t.Logf("checked %d changes, %d conditional writes and %d records",
		len(changes), len(w.history.outcomes), w.history.records.Load())
}

// checkOrder checks that the log has each acknowledged commit once, whole and in order, and that the versions of each
// key increase. It returns all changes.
func (w *faultRun) checkOrder(events []wire.Event) (changes []wire.Change) {
	commits := map[string]int64{}
	last := map[string]wire.Change{}
	for _, event := range events {
		var space string
		var n int64
		if _, err := fmt.Sscan(event.ID, &space, &n); err == nil {
			commits[space]++
			whole := len(event.Changes) == 5 && bytes.Equal(event.Changes[2].Bytes(), blob(int(n)))
			if n != commits[space] || !whole {
				w.failf("commit %q came out of order, in part or altered", event.ID)
			}
		}
		for _, c := range event.Changes {
			before := last[c.Key]
			// An expiry follows a put, and has the version right after it.
			wrongExpiry := c.Op == "expire" && (before.Op != "put" || c.Version != before.Version.Next())
			if !c.Version.After(before.Version) || wrongExpiry {
				w.failf("%s went from %s at %s to %s at %s", c.Key, before.Op, before.Version, c.Op, c.Version)
			}
			last[c.Key] = c
			changes = append(changes, c)
		}
	}
	for space, count := range w.history.acknowledged {
		if commits[space] != count.Load() {
			w.failf("space %s had %d commits acknowledged, and the log has %d", space, count.Load(), commits[space])
		}
	}
	return changes
}

// checkRecords checks that each valid record was loaded once, and that each invalid one is kept as a rejected record.
func (w *faultRun) checkRecords(changes []wire.Change) {
	loaded := map[string]bool{}
	for _, c := range changes {
		if !strings.HasPrefix(c.Key, "p/events/") {
			continue
		}
		value := string(c.Value)
		if loaded[value] {
			w.failf("the record %s was loaded twice", value)
		}
		loaded[value] = true
	}
	var rejected int64
	for _, err := range w.client.Rejected(w.ctx, "events") {
		if err != nil {
			w.breach(err)
		}
		rejected++
	}
	if sent := w.history.records.Load(); int64(len(loaded)) != sent || rejected != sent/10 {
		w.failf("%d records were sent with %d bad ones; %d were loaded and %d are kept as rejected",
			sent, sent/10, len(loaded), rejected)
	}
}

// checkStorage checks that a storage has exactly the values and versions that replaying the changes gives.
func (w *faultRun) checkStorage(name string, changes []wire.Change) {
	space := name[:1] // A storage is named after its space.
	want := map[string]string{}
	for _, c := range changes {
		delete(want, c.Key)
		if c.Op == "put" && strings.HasPrefix(c.Key, space+"/") {
			want[c.Key] = c.Version.String() + string(c.Bytes())
		}
	}
	got := map[string]string{}
	for row, err := range w.client.Rows(w.ctx, allRows(name, *w.history.watched.Load())) {
		if err != nil {
			w.breach(err)
			return
		}
		got[row.Key] = row.Version.String() + string(row.Bytes())
		if got[row.Key] != want[row.Key] {
			w.failf("storage %s has %s as %q, and the log as %q", name, row.Key, got[row.Key], want[row.Key])
		}
	}
	if !maps.Equal(got, want) {
		w.failf("storage %s has %d keys, and the log leaves %d", name, len(got), len(want))
	}
}

// checkTopic checks that the Kafka sink delivered every change at least once. Apart from repeats, the changes of each
// key must be in order.
func (w *faultRun) checkTopic(changes []wire.Change) {
	missing := map[string]bool{}
	newest := map[string]string{}
	for _, c := range changes {
		missing[c.Key+" "+c.Version.String()] = true
	}
	w.await("the topic has every change", func() bool {
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		for record := range w.kafka.PollFetches(ctx).RecordsAll() {
			for _, h := range record.Headers {
				key, version := string(record.Key), string(h.Value)
				if h.Key != "freshet-version" || !missing[key+" "+version] {
					continue
				}
				if version < newest[key] {
					w.failf("the topic has %s at %s only after %s", key, version, newest[key])
				}
				newest[key] = version
				delete(missing, key+" "+version)
			}
		}
		return len(missing) == 0
	})
}

// checkFiles checks that the file sink wrote every change exactly once, in the log's order.
func (w *faultRun) checkFiles(changes []wire.Change) {
	files, _ := filepath.Glob(filepath.Join(w.dir, "lake/files/*.jsonl"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			w.breach(err)
			return
		}
		for line := range bytes.Lines(text) {
			var row struct {
				Key     string         `json:"_key"`
				Version change.Version `json:"_version"`
			}
			err := json.Unmarshal(line, &row)
			if err != nil || len(changes) == 0 || row.Key != changes[0].Key || row.Version != changes[0].Version {
				w.failf("%s has %.200s (%v), where the log has %+v", file, line, err, changes[:min(1, len(changes))])
				return
			}
			changes = changes[1:]
		}
	}
	if len(changes) > 0 {
		w.failf("the files lack the last %d changes", len(changes))
	}
}
