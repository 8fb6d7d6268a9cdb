package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestAViewFollowsAStorageThatIsAdoptedAfterARestore(t *testing.T) {
	t.Parallel()
	const view = "views: [{name: sums, from: 'in/*', group_by: [g], select: {s: sum(x)}}]\nvolumes: {db: 'test:db'}\n"
	for name, test := range map[string]struct {
		storages string
		want     map[string]string
	}{
		"its input": {
			storages: "storages: [{name: far, keys: 'in/**', volume: db}]",
			want:     map[string]string{"sums/a": `{"g":"a","s":11}`, "sums/c": `{"g":"c","s":4}`},
		},
		"its rows": {
			storages: "storages: [{name: far, keys: 'sums/**', volume: db}]",
			want:     map[string]string{"sums/a": `{"g":"a","s":3}`, "sums/b": `{"g":"b","s":3}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := hubtest.Start(t, view+test.storages)
			h.Set("in/1", `{"g":"a","x":1}`, "in/2", `{"g":"a","x":2}`, "in/3", `{"g":"b","x":3}`)
			path, _ := backUp(t, h)
			later, err := h.Write(t.Context(), wire.Delete("in/3"),
				wire.Put("in/2", []byte(`{"g":"a","x":10}`)), wire.Put("in/4", []byte(`{"g":"c","x":4}`)))
			testkit.Must(t, err)
			valueAfter(t, h, "sums/c", later)
			h.Stop()

			again := restored(t, path, view+test.storages)
			again.Join(h)
			again.Restart()
			takeOver(t, again)
			valueAfter(t, again, "sums/a", again.Set("other", "1"))
			testkit.Equal(t, again.Dump("sums/*", ""), test.want)
		})
	}
}

func TestAViewCountsEveryRowOnceThroughCrashesDuringItsBackfill(t *testing.T) {
	testkit.SkipIfShort(t, "it loads 30,000 rows")
	t.Parallel()
	const rows = 30_000
	h := hubtest.Start(t, "volumes: {db: 'test:db'}\nstorages: [{name: far, keys: 'in/**', volume: db}]")
	h.Define("in", "in/{id}", "int64 id = 1; int64 x = 2;")
	var csv strings.Builder
	csv.WriteString("id,x\n")
	for id := range rows {
		fmt.Fprintln(&csv, fmt.Sprint(id, ",", id))
	}
	h.Load("in", csv.String())
	h.AddView("stats", `{"from": "in", "select": ["n=count()", "low=min(x)", "d=count_distinct(x)"]}`)
	h.AddView("copy", `{"from": "in", "key": "copy/{x}"}`)
	var last wire.Receipt
	for id := range 5 {
		definition := fmt.Sprintf(`{"from": "in", "select": ["n=count()", "low=min(x)", "turn=%d"]}`, id/3)
		_, err := h.DefineView(t.Context(), "stats", viewOf(t, definition))
		testkit.Must(t, err)
		last, err = h.Write(t.Context(), wire.Delete(fmt.Sprint("in/", id)))
		testkit.Must(t, err)
		h.Crash()
	}
	h.AwaitView("stats", wire.Live)
	testkit.Equal(t, valueAfter(t, h, "stats/all", last), fmt.Sprintf(`{"n":%d,"low":5,"turn":1}`, rows-5))
	testkit.Equal(t, valueAfter(t, h, "copy/5", last), `{"id":5,"x":5}`)
	testkit.Equal(t, len(h.Dump("copy/*", "")), rows-5)
}
