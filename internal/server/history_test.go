package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

var historyAccess = map[string]access{
	"GET /v1/history/{key}":    {"/v1/history/a/**?since=10m", "", 200, readers + " part"},
	"DELETE /v1/history/{key}": {"/v1/history/a/k", "", 200, admins},
}

const (
	withHistory   = "storages: [{name: s, keys: 's/**', history: 30d}]\n"
	historyOnDB   = dbVolume + "storages: [{name: s, keys: 's/**', volume: db, history: 30d}]\n"
	historyOfS    = "_history_s"
	startHasMoved = "goes back to"
)

// changesSince describes the changes of some keys. It waits while the history is starting.
func changesSince(t *testing.T, c *client.Client, keys string, since time.Time) (text string, err error) {
	t.Helper()
	testkit.Eventually(t, "the history answers", func() bool {
		var lines []string
		var one wire.HistoryChange
		err = nil
		options := wire.HistoryOptions{Since: wire.Time{Time: since}, Limit: 2}
		for one, err = range c.History(t.Context(), keys, options) {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", one.Op, one.Key, one.Bytes())))
		}
		text = strings.Join(lines, "; ")
		return wire.CodeOf(err) != wire.Unavailable
	})
	return text, err
}

func wantChanges(t *testing.T, c *client.Client, keys string, since change.Version, want string) {
	t.Helper()
	got, err := changesSince(t, c, keys, since.Wall())
	testkit.Must(t, err)
	testkit.Equal(t, got, want)
}

// answer returns the values of all the pages of a query.
func answer(t *testing.T, c *client.Client, text string, args ...any) (values []string) {
	t.Helper()
	q, err := query.Parse(fmt.Appendf(nil, text, args...))
	testkit.Must(t, err)
	for row, err := range c.Rows(t.Context(), *q) {
		testkit.Must(t, err)
		values = append(values, string(row.Bytes()))
	}
	return values
}

func timeOf(r wire.Receipt) string { return r.Version.Wall().Format(time.RFC3339Nano) }

func TestHistoryHasWildcardsAndExpiriesThroughACrash(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, withHistory)
	first := h.Set("s/a", "1")
	_, err := h.PutAll(t.Context(), "s/*", []byte("2"), client.WildcardOptions{})
	testkit.Must(t, err)
	_, err = h.DeleteAll(t.Context(), "s/*", client.WildcardOptions{})
	testkit.Must(t, err)
	brief := wire.Put("s/b", []byte("3"))
	brief.TTL = wire.Duration(time.Millisecond)
	_, err = h.Write(t.Context(), brief)
	testkit.Must(t, err)
	const all = "put s/a 1; put s/a 2; delete s/a; put s/b 3; expire s/b"
	testkit.Eventually(t, "the key expires", func() bool {
		got, _ := changesSince(t, h.Client, "s/*", time.Time{})
		return got == all
	})
	h.Crash()
	wantChanges(t, h.Client, "s/*", first.Version, all)

	a := newAPI(t, h)
	a.want(200, `"op":"expire"`, "GET /v1/history/s/b?since=1h", "")
	a.want(400, startHasMoved, "GET /v1/history/s/b?since=2001-01-01T00:00:00Z", "")
	a.want(400, startHasMoved, "GET /v1/history/s/b?until=2001-01-01T00:00:00Z", "")
	a.want(400, "no storage keeps the history", "GET /v1/history/**", "")
	a.want(400, "neither a time", "GET /v1/history/s/b?since=yesterday", "")
	a.want(400, "later than until", "GET /v1/history/s/b?since=1m&until=2m", "")
	a.want(400, "token", "GET /v1/history/s/b?token=h1zz", "")
	a.want(400, "10000 changes", "GET /v1/history/s/b?limit=10001", "")
	a.want(400, "invalid", "DELETE /v1/history/s/*", "")
	a.want(400, "no history", "PUT /v1/storages/t", `{"keys": "t/*", "volume": "none", "history": "1h"}`)
	a.want(200, `"keep":"720h0m0s"`, "GET /v1/storages/s", "")
	a.want(200, `freshet_history_live{storage="s",volume="embedded"} 1`, "GET /metrics", "")
}

func TestQueriesFilterSortAndAggregateThePastThatATokenMayRead(t *testing.T) {
	t.Parallel()
	h := guarded(t, withHistory)
	first := h.Set("s/a", `{"n":1}`, "s/b", `{"n":5}`)
	second := h.Set("s/a", `{"n":7}`, "s/a", `{"n":7}`)
	_, err := h.Write(t.Context(), wire.Delete("s/b"), wire.Put("s/c", []byte(`{"n":2}`)))
	testkit.Must(t, err)
	const byN = `"sort": [{"key": "n", "order": "DESC"}], "page": {"limit": 1}`
	at := `{"keys": "s/*", "at": %q, ` + byN + `}`
	testkit.Equal(t, answer(t, h.Client, at, timeOf(first)), []string{`{"n":5}`, `{"n":1}`})
	testkit.Equal(t, answer(t, h.Client, at, timeOf(second)), []string{`{"n":7}`, `{"n":5}`})
	testkit.Equal(t, answer(t, h.Client, `{"keys": "s/*", "history": {}, "filter": "n > 1", `+byN+`}`),
		[]string{`{"n":7}`, `{"n":7}`, `{"n":5}`, `{"n":2}`})
	testkit.Equal(t, answer(t, h.Client, `{"keys": "s/a", "history": {}, "page": {"limit": 1}}`),
		[]string{`{"n":1}`, `{"n":7}`, `{"n":7}`})
	const sum = `{"keys": "s/*", "history": {}, "select": {"sum": "sum(n)"}}`
	testkit.Equal(t, answer(t, h.Client, sum), []string{`{"sum":22}`})
	newAPI(t, h).want(400, startHasMoved, "POST /v1/query", `{"keys": "s/*", "at": "2001-01-01T00:00:00Z"}`,
		"Authorization: Bearer "+rootSecret)

	part := h.As(token(t, h, "part", "read s/b"))
	testkit.Equal(t, answer(t, part, sum), []string{`{"sum":5}`})
	testkit.Equal(t, answer(t, part, at, timeOf(second)), []string{`{"n":5}`})
	wantChanges(t, part, "s/**", change.VersionAt(time.Now().Add(-time.Hour)), `put s/b {"n":5}; delete s/b`)
}

func TestOldVersionsFollowARenamedFieldAndLoseADroppedOne(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, historyOnDB)
	h.Define("s", "s/{id}", "int32 id = 1; string zip = 2; string email = 3; string size = 4;")
	first := h.Set("elsewhere", "1")
	h.Load("s", "id,zip,email,size\n1,10115,a@example.com,large\n2,20095,b@example.com,1\n")
	h.Load("s", "id,zip,email,size\n1,80331,c@example.com,2\n")
	_, err := h.Write(t.Context(), wire.Delete("s/2"))
	testkit.Must(t, err)
	for _, edit := range []wire.FieldEdit{
		{Field: "zip", RenameTo: "postcode"},
		{Field: "email", Drop: true},
	} {
		// This version fits no schema of the stream.
		h.Set("s/3", `{"id":"three","zip":"1","email":"d@example.com"}`)
		_, err = h.Write(t.Context(), wire.Delete("s/3"))
		testkit.Must(t, err)
		_, err = h.EditField(t.Context(), "s", edit)
		testkit.Must(t, err)
	}
	const misfit = `; put s/3 {"id":"three","postcode":"1"}; delete s/3`
	wantChanges(t, h.Client, "s/*", first.Version, `put s/1 {"id":1,"postcode":"10115","size":"large"}; `+
		`put s/2 {"id":2,"postcode":"20095","size":"1"}; put s/1 {"id":1,"postcode":"80331","size":"2"}; delete s/2`+
		misfit+misfit)
	h.Database("db").Alter(historyOfS, func(rows []*change.Change) []*change.Change {
		for _, row := range rows {
			testkit.Equal(t, strings.Contains(string(row.Value), "example.com"), false)
		}
		return rows
	})
}

func TestMistakesWithHistoryGetClearErrors(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, historyOnDB)
	_, err := query.Parse([]byte(`{"keys": "s/*", "at": "1h"}`))
	testkit.ErrorHas(t, err, `member "at" must be a time such as`)
	backwards := &query.TimeRange{Since: time.Now(), Until: time.Now().Add(-time.Hour)}
	_, err = h.Query(t.Context(), query.Query{Keys: keyexpr.MustParse("s/*"), History: backwards})
	testkit.ErrorHas(t, err, "since is later than until")
	h.Database("db").SetDown(true)
	_, err = h.EraseHistory(t.Context(), "s/a")
	testkit.ErrorHas(t, err, "nothing was erased")
}

func TestABackupHasTheHistoryOfItsEmbeddedStorages(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, withHistory)
	first := h.Set("s/a", "1")
	h.Set("s/a", "2")
	path, _ := backUp(t, h)
	h.Set("s/a", "after")
	r := restored(t, path, withHistory)
	r.Restart()
	r.Set("s/a", "3")
	wantChanges(t, r.Client, "s/*", first.Version, "put s/a 1; put s/a 2; put s/a 3")
}

func TestATakeoverKeepsAHistoryAndRefusesTheTimesThatItMayLack(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"the data folder", "the writes since a copy", "nothing", "a change of the history"} {
		t.Run("after the loss of "+loss, func(t *testing.T) {
			t.Parallel()
			h := hubtest.Start(t, historyOnDB)
			first := h.Set("s/a", "1")
			wantChanges(t, h.Client, "s/*", first.Version, "put s/a 1")
			rollBack := h.Database("db").Backup(historyOfS)
			next := h.Clone()
			h.Set("s/a", "2")
			if loss == "nothing" {
				next = h.Clone()
			}
			wantChanges(t, h.Client, "s/*", first.Version, "put s/a 1; put s/a 2")
			h.Stop()
			if loss == "the data folder" || loss == "a change of the history" {
				next.FS = vfs.NewCrashableMem()
				next.Copy = false
			}
			if loss == "a change of the history" {
				rollBack()
			}
			next.Restart()
			next.Await("s", wire.Failed)
			_, err := next.HistoryPage(t.Context(), "s/*", wire.HistoryOptions{})
			wantCode(t, err, wire.Unavailable)
			_, err = next.AdoptStorage(t.Context(), "s")
			testkit.Must(t, err)
			next.Await("s", wire.Live)
			next.Set("s/a", "3")
			got, err := changesSince(t, next.Client, "s/*", first.Version.Wall())
			if loss == "a change of the history" {
				testkit.ErrorHas(t, err, "may lack changes between")
				gap := next.Await("s", wire.Live).History.Gaps[0]
				untilGap := wire.HistoryOptions{Until: wire.Time{Time: gap.From}}
				before, err := next.HistoryPage(t.Context(), "s/*", untilGap)
				testkit.Must(t, err)
				testkit.Equal(t, len(before.Results), 1)
				testkit.Equal(t, before.Results[0].Version, first.Version)
				wantChanges(t, next.Client, "s/*", next.Set("s/a", "4").Version, "put s/a 4")
				return
			}
			testkit.Must(t, err)
			testkit.Equal(t, got, "put s/a 1; put s/a 2; put s/a 3")
		})
	}
}

func TestATakeoverKeepsTheHistoryOfAStorageThatHasAReplica(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, dbVolume+`storages:
  - {name: s, keys: "s/**", volume: db, history: 30d}
  - {name: replica, keys: "s/**", volume: db}
`)
	first := h.Set("s/a", "1")
	second := h.Set("s/a", "2")
	wantChanges(t, h.Client, "s/*", first.Version, "put s/a 1; put s/a 2")
	next := h.Clone()
	h.Stop()
	next.FS = vfs.NewCrashableMem()
	next.Copy = false
	next.Restart()
	for _, name := range []string{"s", "replica"} {
		next.Await(name, wire.Failed)
		_, err := next.AdoptStorage(t.Context(), name)
		testkit.Must(t, err)
		next.Await(name, wire.Live)
		testkit.Eventually(t, "the history has noticed the adoption", func() bool {
			state := next.Await("s", wire.Live).History.State
			return state == wire.CatchingUp || state == wire.Live
		})
	}
	testkit.Equal(t, answer(t, next.Client, `{"keys": "s/*", "at": %q}`, timeOf(first)), []string{"1"})
	testkit.Equal(t, answer(t, next.Client, `{"keys": "s/*", "at": %q}`, timeOf(second)), []string{"2"})
	testkit.Equal(t, answer(t, next.Client, `{"keys": "s/*", "at": "2200-01-01T00:00:00Z"}`), []string{"2"})
}

func TestEditsOfTheFileMoveAHistoryAndRemoveItOnlyWithConsent(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, dbVolume+withHistory)
	first := h.Set("s/a", "1")
	h.Set("s/a", "2")
	h.Reconfigure(historyOnDB)
	testkit.Eventually(t, "the keys have moved", func() bool { return len(h.State().Storages) == 2 })
	wantChanges(t, h.Client, "s/*", first.Version, "put s/a 1; put s/a 2")
	h.Stop()
	h.Settings = strings.Replace(historyOnDB, ", history: 30d", "", 1)
	testkit.ErrorHas(t, h.TryStart(), "start once with --abandon s")
	forgetful := h.Settings
	h.Reconfigure(historyOnDB)
	wantChanges(t, h.Client, "s/*", first.Version, "put s/a 1; put s/a 2")
	h.Abandon = []string{"s"}
	h.Reconfigure(forgetful)
	h.Abandon = nil
	h.Restart()
	testkit.Eventually(t, "the history is removed", func() bool { return len(h.Database("db").Keys(historyOfS)) == 0 })
}
