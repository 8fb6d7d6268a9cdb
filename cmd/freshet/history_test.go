//go:build unix

package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable/bttest"
	"google.golang.org/grpc"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// The databases that are not here have their turn in TestARealDatabaseMayBeDownRolledBackOrEmptied.
func TestHistoryWorksOnFilesAndEmulators(t *testing.T) {
	testkit.SkipIfShort(t, "it runs the program")
	t.Run("embedded", func(t *testing.T) { checkHistoryOn(t, "embedded:folder") })
	t.Run("SQLite", func(t *testing.T) { checkHistoryOn(t, "sqlite:file.db") })
	t.Run("Cosmos DB", func(t *testing.T) { checkHistoryOn(t, testserver.Cosmos(t).URL+"?tls=false") })
	t.Run("Bigtable", func(t *testing.T) {
		server, err := bttest.NewServer("127.0.0.1:0", grpc.MaxRecvMsgSize(256<<20))
		testkit.Must(t, err)
		t.Cleanup(server.Close)
		t.Setenv("BIGTABLE_EMULATOR_HOST", server.Addr)
		checkHistoryOn(t, "bigtable://project/instance")
	})
}

// checkHistoryOn takes a history on a volume through a crash, an erasure and the end of its window, with a name, a key
// and a value of the greatest size.
func checkHistoryOn(t *testing.T, url string) {
	t.Helper()
	ctx := t.Context()
	name := strings.Repeat("n", 40)
	long := "h/" + strings.Repeat("é", 255)
	large := bytes.Repeat([]byte{0xff}, change.MaxValueBytes)
	if strings.HasPrefix(url, "cosmos:") {
		large = large[:1<<20]
	}
	p := startProcess(t, fmt.Sprintf("volumes: {db: %q}", url))
	defer func() { p.hub.Kill() }()
	define := func(keep string) {
		t.Helper()
		definition := wire.Storage{Keys: keyexpr.MustParse("h/**"), Volume: "db", StripPrefix: "h"}
		testkit.Must(t, definition.History.UnmarshalText([]byte(keep)))
		_, err := p.client.DefineStorage(ctx, name, definition, wire.StorageOptions{Abandon: keep == "1ms"})
		testkit.Must(t, err)
		testkit.Eventually(t, "the storage has its history", func() bool {
			status, err := p.client.Storage(ctx, name)
			return err == nil && !status.Pending
		})
	}
	changes := func(keys string) (lines []string) {
		t.Helper()
		for c, err := range p.client.History(ctx, keys, wire.HistoryOptions{Limit: 2}) {
			testkit.Must(t, err)
			lines = append(lines, fmt.Sprintf("%s %.3s %d", c.Op, c.Key, len(c.Bytes())))
		}
		return lines
	}
	countAt := func(at change.Version) int {
		t.Helper()
		result, err := p.client.Query(ctx, query.Query{Keys: keyexpr.MustParse("h/*"), At: at.Wall(), Count: true})
		testkit.Must(t, err)
		return *result.Count
	}
	define("1h")
	_, err := p.client.Put(ctx, long, large)
	testkit.Must(t, err)
	var writes []wire.Write
	for range 20 {
		writes = append(writes, wire.Put("h/a", []byte("1")))
	}
	both, err := p.client.Write(ctx, writes...)
	testkit.Must(t, err)
	_, err = p.client.Write(ctx, wire.Delete(long), wire.Put("h/a", []byte("22")))
	testkit.Must(t, err)
	p.hub.Kill()
	p.start()
	testkit.Equal(t, changes(long), []string{fmt.Sprint("put h/é ", len(large)), "delete h/é 0"})
	testkit.Equal(t, len(changes("h/**")), 23)
	testkit.Equal(t, countAt(both.Version), 2)

	_, err = p.client.EraseHistory(ctx, long)
	testkit.Must(t, err)
	testkit.Equal(t, countAt(both.Version), 1)

	define("1ms")
	testkit.Eventually(t, "the old versions are removed", func() bool {
		_, err := p.client.HistoryPage(ctx, "h/a", wire.HistoryOptions{Since: wire.Time{Time: both.Version.Wall()}})
		return wire.CodeOf(err) == wire.Invalid
	})
	define("1h")
	testkit.Equal(t, countAt(p.set("near", 1).Version), 1)
}
