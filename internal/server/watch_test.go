package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// mirror applies a watch's events, and checks that each key's versions only rise.
type mirror struct {
	values   map[string]string
	versions map[string]change.Version
}

func (m *mirror) apply(t *testing.T, event client.Event) {
	t.Helper()
	for _, c := range event.Changes {
		if !c.Version.After(m.versions[c.Key]) {
			t.Fatalf("%s went from version %s to %s", c.Key, m.versions[c.Key], c.Version)
		}
		m.versions[c.Key] = c.Version
		m.values[c.Key] = string(c.Bytes())
		if c.Op != "put" {
			delete(m.values, c.Key)
		}
	}
}

func TestASnapshotIsExactAtReadyDespiteWritesAndACrashMidway(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "volumes: {db: 'test:db'}\nstorages: [{name: a, keys: 'a/**', volume: db}]")
	c := newChurn(h, 2)
	c.write(t, 8000, 2000)

	// A snapshot that is cut off is an error, never a shorter snapshot.
	held, release := h.Database("db").HoldReads(2)
	next := watch(t, h.Client, "**", client.WatchOptions{From: "snapshot"})
	_, err := next()
	testkit.Must(t, err)
	<-held
	h.Crash()
	release()
	for err == nil {
		var event client.Event
		event, err = next()
		testkit.Equal(t, event.Position.IsZero(), true)
	}

	// A read is repeated if the storages change under it, as they do at a start. That would use up the two that pass.
	testkit.Eventually(t, "the storages have started", func() bool {
		return !slices.ContainsFunc(h.State().Storages, func(s wire.StorageStatus) bool { return s.State != wire.Live })
	})
	held, release = h.Database("db").HoldReads(2)
	next = watch(t, h.Client, "**", client.WatchOptions{From: "snapshot"})
	m := mirror{map[string]string{}, map[string]change.Version{}}
	for n := 0; ; n++ {
		event, err := next()
		testkit.Must(t, err)
		m.apply(t, event)
		if event.Ready {
			testkit.Equal(t, event.Position, h.State().Log.Head)
			break
		}
		testkit.Equal(t, event.Position.IsZero(), true)
		if n == 0 {
			<-held
			for range 5 {
				c.write(t, 500, 2000)
			}
			release()
		}
	}
	testkit.Equal(t, m.values, c.model)
	c.write(t, 100, 2000)
	event, err := next()
	testkit.Must(t, err)
	m.apply(t, event)
	testkit.Equal(t, m.values, c.model)
}

func TestAFilteredWatchPassesOnACommitsMetadataAndEarlierValues(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	next := watch(t, h.Client, "a/*", client.WatchOptions{Filter: "n > 5"})
	wasIn := wire.Delete("a/in")
	wasIn.Before = []byte(`{"n":6}`)
	commit := wire.Commit{
		ID:         "c1",
		Source:     "app",
		Attributes: map[string]string{"request": "r\n1"},
		Changes:    []wire.Write{wasIn},
	}
	_, err := h.Commit(t.Context(), commit)
	testkit.Must(t, err)
	event, err := next()
	testkit.Must(t, err)
	testkit.Equal(t, event.Event, wire.Event{
		ID:         commit.ID,
		Source:     commit.Source,
		Attributes: commit.Attributes,
		Changes:    []wire.Change{{Op: "delete", Key: "a/in", Version: event.Position.Version, Before: wasIn.Before}},
	})
	h.Set("a/other", `{"n":1}`)
	testkit.Equal(t, nextChanges(t, next), "leave a/other")
}

func TestTheClientsWatchResumesAcrossARestart(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	h.Reconfigure("listen: " + strings.TrimPrefix(h.URL, "http://"))
	retrying, err := client.New(h.URL, client.Options{})
	testkit.Must(t, err)
	defer retrying.Close()
	next := watch(t, retrying, "k", client.WatchOptions{})
	for n := range 3 {
		h.Restart()
		h.Set("k", fmt.Sprint(n))
		testkit.Equal(t, nextChanges(t, next), fmt.Sprint("put k ", n))
	}
}
