package server_test

// These tests are about what a view has of rows that are not stored, which no rebuild can bring back.

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

const (
	unstoredInput = "storages: [{name: events, keys: 'in/**', volume: none}]\n"
	inferredInput = "streams: [{name: in, key: 'in/{id}'}]\n"
)

var abandonView = wire.ViewOptions{Abandon: true}

// viewRows returns the rows of a view once it has taken in all that is logged.
func viewRows(t *testing.T, h *hubtest.Hub, name string) map[string]string {
	t.Helper()
	_, err := h.GetAfter(t.Context(), name+"/all", h.Set("other", "1").Position)
	if wire.CodeOf(err) != wire.NotFound {
		testkit.Must(t, err)
	}
	return h.Dump(name+"/*", "")
}

func TestAViewKeepsItsCountsWhenNumbersAreWidened(t *testing.T) {
	t.Parallel()
	const columns = `group_by: [g], select: [n=count(), s=sum(x), top=max(x), d=count_distinct(x), 'half=s / 2']`
	for name, settings := range map[string]string{
		"stored":        "views: [{name: v, from: in, " + columns + "}]",
		"none":          unstoredInput + "views: [{name: v, from: in, " + columns + "}]",
		"none, by keys": unstoredInput + "views: [{name: v, from: 'in/*', " + columns + "}]",
		"kept":          "views: [{name: v, from: in, expiry: keep, " + columns + "}]",
	} {
		t.Run(name, func(t *testing.T) {
			h := hubtest.Start(t, inferredInput+settings)
			h.Load("in", "id,g,x\n1,1,5\n2,2,7\n")
			expiring := wire.Put("in/3", []byte(`{"id":3,"g":3,"x":1}`))
			if name == "kept" {
				expiring.TTL = wire.Duration(time.Minute)
			}
			_, err := h.Write(t.Context(), expiring)
			testkit.Must(t, err)
			h.MoveClock(2 * time.Minute)
			viewRows(t, h, "v")

			h.Load("in", "id,g,x\n4,1,9.5\n5,1,5\n6,0.0000001,2\n")
			viewRows(t, h, "v")
			for _, field := range []string{"g", "x"} {
				_, err = h.EditField(t.Context(), "in", wire.FieldEdit{Field: field, Type: "double"})
				testkit.Must(t, err)
			}
			h.Load("in", "id,g,x\n7,1,5\n8,1e-40,1e-40\n9,0.0000001,2\n")
			h.Crash()
			testkit.Equal(t, viewRows(t, h, "v"), map[string]string{
				"v/1":         `{"g":1,"n":4,"s":24.5,"top":9.5,"d":2,"half":12.25}`,
				"v/2":         `{"g":2,"n":1,"s":7,"top":7,"d":1,"half":3.5}`,
				"v/3":         `{"g":3,"n":1,"s":1,"top":1,"d":1,"half":0.5}`,
				"v/0.0000001": `{"g":1e-7,"n":2,"s":4,"top":2,"d":1,"half":2}`,
				"v/1e-40":     `{"g":1e-40,"n":1,"s":1e-40,"top":1e-40,"d":1,"half":5e-41}`,
			})
		})
	}
}

func TestALaggingViewReadsUnstoredRowsFromBeforeARename(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, `volumes: {db: 'test:db'}
storages: [{name: events, keys: 'in/**', volume: none}, {name: far, keys: 'out/**', volume: db}]`)
	h.Define("in", "in/{id}", "int64 id = 1; string g = 2; int64 x = 3;")
	h.AddView("sums", `{"from": "in", "group_by": ["g"], "select": ["s=sum(x)"], "key": "out/sums/{g}"}`)
	h.AddView("copy", `{"from": "in", "key": "out/copy/{g}"}`)
	h.Database("db").SetDown(true)
	// The views go on until they notice that their rows are not applied.
	writes := 0
	for _, name := range []string{"sums", "copy"} {
		testkit.Eventually(t, name+" is down", func() bool {
			writes++
			h.Set("in/0", fmt.Sprintf(`{"id":0,"g":"z%d","x":0}`, writes))
			info, err := h.View(t.Context(), name)
			return err == nil && info.State == wire.Down
		})
	}
	h.Load("in", "id,g,x\n1,a,5\n2,b,7\n")
	for _, edit := range []wire.FieldEdit{{Field: "g", RenameTo: "group"}, {Field: "x", RenameTo: "amount"}} {
		_, err := h.EditField(t.Context(), "in", edit)
		testkit.Must(t, err)
	}
	last := h.Set("in/3", `{"id":3,"group":"a","amount":1}`)
	h.Database("db").SetDown(false)
	h.Await("far", wire.Live)
	h.AwaitView("sums", wire.Live)
	h.AwaitView("copy", wire.Live)
	testkit.Equal(t, valueAfter(t, h, "out/sums/a", last), `{"g":"a","s":6}`)
	testkit.Equal(t, valueAfter(t, h, "out/copy/b", last), `{"id":2,"group":"b","amount":7}`)
}

func TestAChangeThatWouldLoseCountsHasToAbandonThem(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, unstoredInput)
	h.Define("in", "in/{id}", "int64 id = 1; int64 g = 2;")
	const counting = `{"from": "in", "group_by": ["g"], "select": ["n=count()"]}`
	changed := viewOf(t, `{"from": "in", "group_by": ["g"], "select": ["m=count()"]}`)
	h.AddView("v", `{"from": "in", "group_by": ["g"]}`)
	h.AddView("v", counting) // It has counted nothing yet.
	h.Load("in", "id,g\n1,1\n2,1\n")
	counted := map[string]string{"v/1": `{"g":1,"n":2}`}
	testkit.Equal(t, viewRows(t, h, "v"), counted)

	_, err := h.DefineView(t.Context(), "v", changed)
	testkit.ErrorHas(t, err, "would lose", "--abandon")
	_, err = h.EditField(t.Context(), "in", wire.FieldEdit{Field: "g", Type: "string"})
	testkit.ErrorHas(t, err, "view v reads it", "would lose")
	_, err = h.DefineView(t.Context(), "v", viewOf(t, counting), abandonView)
	testkit.Must(t, err)
	testkit.Equal(t, viewRows(t, h, "v"), counted)

	_, err = h.DefineView(t.Context(), "v", changed, abandonView)
	testkit.Must(t, err)
	h.Load("in", "id,g\n3,2\n")
	testkit.Equal(t, viewRows(t, h, "v"), map[string]string{"v/2": `{"g":2,"m":1}`})
}

func TestAnEditOfTheFileLosesNoCounts(t *testing.T) {
	t.Parallel()
	settings := func(secret, column string) string {
		return fmt.Sprintf(unstoredInput+`secrets: {s: %s-long-enough-for-a-secret}
views: [{name: v, from: 'in/*', select: {%s: 'count_distinct(hmac(user, "s"))'}}]`, secret, column)
	}
	h := hubtest.Start(t, settings("first", "n"))
	h.Set("in/1", `{"user":"ann"}`)
	testkit.Equal(t, viewRows(t, h, "v"), map[string]string{"v/all": `{"n":1}`})

	// With another definition, the stored one goes on.
	h.Reconfigure(settings("first", "m"))
	testkit.Equal(t, strings.Contains(h.AwaitView("v", wire.Failed).Error, "--abandon-view v"), true)
	h.Set("in/1", `{"user":"bob"}`)
	testkit.Equal(t, viewRows(t, h, "v"), map[string]string{"v/all": `{"n":2}`})

	// With another secret the view stops, and misses nothing if that is undone.
	h.Reconfigure(settings("second", "n"))
	testkit.Equal(t, strings.Contains(h.AwaitView("v", wire.Failed).Error, "undo that change"), true)
	h.Set("in/1", `{"user":"cho"}`)
	h.Reconfigure(settings("first", "n"))
	testkit.Equal(t, viewRows(t, h, "v"), map[string]string{"v/all": `{"n":3}`})

	h.AbandonViews = []string{"v"}
	h.Reconfigure(settings("second", "n"))
	h.Set("in/1", `{"user":"ann"}`)
	testkit.Equal(t, viewRows(t, h, "v"), map[string]string{"v/all": `{"n":1}`})
}

func TestAViewReplacesTheRowsOfALostHubOnlyIfTheyAreAbandoned(t *testing.T) {
	t.Parallel()
	const settings = "volumes: {db: 'test:db'}\ndefault_volume: db\n" + countingView
	const groups = `{"from": "in/*", "group_by": ["g"]}`
	lost := hubtest.Start(t, settings)
	lost.AddView("groups", groups)
	lost.Set("in/1", `{"g":"a"}`, "in/2", `{"g":"b"}`)
	viewRows(t, lost, "groups")
	viewRows(t, lost, "counts")
	lost.Stop()

	h := hubtest.New(t, settings)
	h.Join(lost)
	h.Restart()
	takeOver(t, h)
	h.Set("in/2", `{"g":"c"}`, "in/3", `{"g":"c"}`)
	_, err := h.DefineView(t.Context(), "groups", viewOf(t, groups))
	testkit.ErrorHas(t, err, "data folder is lost", "--abandon")
	_, err = h.DefineView(t.Context(), "groups", viewOf(t, groups), abandonView)
	testkit.Must(t, err)
	testkit.Equal(t, viewRows(t, h, "groups"), map[string]string{"groups/a": `{"g":"a"}`, "groups/c": `{"g":"c"}`})

	testkit.Equal(t, h.Value("counts/all"), `{"n":2}`)
	h.AbandonViews = []string{"counts"}
	h.Restart()
	h.AwaitView("counts", wire.Live)
	testkit.Equal(t, viewRows(t, h, "counts"), map[string]string{"counts/all": `{"n":3}`})
}

func TestADaprAppCannotWriteAViewsKeys(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	h.AddView("v", `{"from": "in/*", "select": ["n=count()"], "key": "state/shop/total"}`)
	h.Reconfigure(daprApps)
	const refused = `…only view v may write state/shop/total…`
	appOf(t, h, 0, "").expect(
		daprSave+`[{"key":"total","value":1}]`, refused,
		"DELETE /v1.0/state/state/total", refused,
		daprTransact+`{"operations":[{"operation":"upsert","request":{"key":"own","value":1}},`+
			`{"operation":"delete","request":{"key":"total"}}]}`, refused,
		daprGet+"own", "204",
		daprGet+"total", `200 {"n":0}`,
	)
	_, err := h.DefineView(t.Context(), "w", viewOf(t, `{"from": "in/*", "key": "state/bank/{id}"}`))
	testkit.ErrorHas(t, err, "a Dapr state store")
}
