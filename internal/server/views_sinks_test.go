package server_test

import (
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/adapter/bucket"
	"github.com/freshet-hub/freshet/adapter/sqldb/sqlsink"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/tabletest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/source"
	"github.com/freshet-hub/freshet/wire"
)

func TestTheTablesOfViewsOutlastAChangeOfTheCapturedTable(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "out.db")
	h := hubtest.New(t, `volumes: {out: "sqlite:`+file+`"}`)
	h.Sinks = map[string]sink.Connect{"sqlite": sqlsink.Connect}
	h.Restart()
	resync := func(columns string, rows map[string]string) {
		_, err := h.Commit(t.Context(), tabletest.Resync(tabletest.Orders(columns), rows))
		testkit.Must(t, err)
	}
	db, err := sql.Open("sqlite", "file:"+file+"?_pragma=busy_timeout(60000)")
	testkit.Must(t, err)
	defer db.Close()
	awaitRows := func(table, columns, want string) {
		t.Helper()
		testkit.Eventually(t, table+" has "+want, func() bool {
			var got string
			query := "SELECT group_concat(concat_ws(' ', " + columns + ")) FROM " + table
			return db.QueryRowContext(t.Context(), query).Scan(&got) == nil && got == want
		})
	}

	resync("land text; qty int64", map[string]string{"1": `{"id":1,"land":"DE","qty":2}`})
	h.AddView("sales", `{"from": "shop.orders", "group_by": ["land"], "select": ["most=max(qty)"]}`)
	h.AddView("copy", `{"from": "shop.orders", "key": "copy/{land}"}`)
	h.AddView("some", `{"from": "shop.orders", "key": "some/{n}", "select": ["land", "n=id + 1"]}`)
	for _, name := range []string{"sales", "copy", "some"} {
		definition := wire.Sink{Stream: name, Volume: "out", Options: wire.Options{"table": name}}
		_, err := h.DefineSink(t.Context(), name, definition)
		testkit.Must(t, err)
	}
	awaitRows("sales", "land, most, typeof(most)", "DE 2 integer")
	awaitRows("copy", "id, land, qty", "1 DE 2")
	awaitRows("some", "land, n", "DE 2")

	resync("land text; note text", map[string]string{"1": `{"id":1,"land":"JP","note":"new"}`})
	awaitRows("copy", "id, land, note", "1 JP new")
	testkit.Equal(t, strings.Contains(h.AwaitView("sales", wire.Failed).Error, "qty"), true)
	testkit.ErrorHas(t, errors.New(h.AwaitSink("sales", wire.Down).Error), "waiting for view sales")
	awaitRows("sales", "land, most", "DE 2")

	h.AddView("sales", `{"from": "shop.orders", "group_by": ["land", "note"], "select": ["n=count()"]}`)
	awaitRows("sales", "land, note, n", "JP new 1")
}

func TestAViewMayNotCloseALoopOfASinkAndASource(t *testing.T) {
	t.Parallel()
	h := hubtest.New(t, `
streams: [{name: in}]
sources: [{name: drops, url: "file:.", stream: in}]
sinks: [{name: out, keys: "counts/**", url: "file:.", format: jsonl}]`)
	h.Sources = map[string]source.Connect{"file": bucket.ConnectSource}
	h.Sinks = map[string]sink.Connect{"file": bucket.ConnectSink}
	h.Restart()
	_, err := h.DefineView(t.Context(), "counts", viewOf(t, `{"from": "in", "select": ["n=count()"]}`))
	testkit.ErrorHas(t, err, "go round for ever")
}
