//go:build unix

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func (p *process) await(name string, state wire.State) {
	p.t.Helper()
	testkit.Eventually(p.t, fmt.Sprint("storage ", name, " is ", state), func() bool {
		status, err := p.client.Status(p.t.Context())
		testkit.Must(p.t, err)
		return slices.ContainsFunc(status.Storages, func(s wire.StorageStatus) bool {
			return s.Name == name && s.State == state
		})
	})
}

func (p *process) set(key string, n int) wire.Receipt {
	p.t.Helper()
	receipt, err := p.client.Put(p.t.Context(), key, fmt.Appendf(nil, `{"n":%d}`, n))
	testkit.Must(p.t, err)
	return receipt
}

// holds checks that the storage has exactly these keys, in order of their field n. The client retries while the
// storage is unavailable, so an incomplete result is a failure.
func (p *process) holds(keys ...string) {
	p.t.Helper()
	status, err := p.client.Status(p.t.Context())
	testkit.Must(p.t, err)
	var got []string
	q := query.Query{
		Keys:  keyexpr.MustParse("far/*"),
		Sort:  []query.Sort{query.ParseSort("n")},
		Limit: 2,
		After: status.Log.Head,
	}
	for row, err := range p.client.Rows(p.t.Context(), q) {
		testkit.Must(p.t, err)
		got = append(got, strings.TrimPrefix(row.Key, "far/"))
	}
	testkit.Equal(p.t, got, keys)
}

func TestARealDatabaseMayBeDownRolledBackOrEmptied(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Server{
		"PostgreSQL": testserver.PostgreSQL,
		"MySQL":      testserver.MySQL,
		"MariaDB":    testserver.MariaDB,
		"MongoDB":    testserver.MongoDB,
		"Redis": func(t testing.TB, _ ...string) *testserver.Server {
			return testserver.Redis(t, "--appendonly", "yes")
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := start(t)
			db.Kill()
			p := startProcess(t, fmt.Sprintf(`log_budget: 1MiB
volumes: {db: %q}
storages: [{name: far, keys: far/**, volume: db, strip_prefix: far, indexes: [n]}]`, db.URL))
			p.await("far", wire.Down)
			testkit.Equal(t, []bool{p.set("near", 1).Readable, p.set("far/c", 1).Readable}, []bool{true, false})
			noRetries, err := client.New(p.hub.URL, client.Options{Patience: -1})
			testkit.Must(t, err)
			_, err = noRetries.Write(t.Context(), wire.Delete("far/c").IfAbsent())
			testkit.Equal(t, wire.CodeOf(err), wire.Unavailable)
			db.Start()
			p.holds("c")

			db.Kill()
			backup := t.TempDir() + "/data"
			testkit.Must(t, testserver.Command("cp", "-a", db.Data(), backup).Run())
			p.set("far/b", 2)
			db.Start()
			p.holds("c", "b")
			p.set("far/a", 3)

			db.Kill()
			testkit.Must(t, os.RemoveAll(db.Data()))
			testkit.Must(t, testserver.Command("cp", "-a", backup, db.Data()).Run())
			db.Start()
			p.holds("c", "b", "a")

			empty := func() {
				db.Kill()
				db.Erase()
				db.Start()
			}
			empty()
			p.holds("c", "b", "a")

			// Once the log is too short to backfill the storage, the storage reports that it has failed and serves no
			// reads.
			testkit.Eventually(t, "the log is trimmed", func() bool {
				_, err := p.client.Put(t.Context(), "filler", make([]byte, 200<<10))
				status, _ := p.client.Status(t.Context())
				return err == nil && status.Log.Start.Index > 10
			})
			empty()
			p.await("far", wire.Failed)
			_, err = noRetries.Get(t.Context(), "far/a")
			testkit.ErrorHas(t, err, "freshet storage adopt far")
			_, err = p.client.AdoptStorage(t.Context(), "far")
			testkit.Must(t, err)
			p.set("far/d", 4)
			p.holds("d")

			// This comes last, because any later hub would find the storage that it adds, and keep the log for that.
			p.hub.Kill()
			checkHistoryOn(t, db.URL)
		})
	}
}
