package server_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/server"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	salesView    = `{"from": "orders", "group_by": ["country"], "select": ["total=sum(qty)"]}`
	countingView = `views: [{name: counts, from: "in/*", select: {n: count()}}]` + "\n"
)

func viewOf(t *testing.T, text string) (definition wire.View) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(text), &definition))
	return definition
}

// withSales gives a hub the stream orders and the view sales.
func withSales(t *testing.T, h *hubtest.Hub) *hubtest.Hub {
	t.Helper()
	h.Define("orders", "orders/{id}", "int64 id = 1; string country = 2; int64 qty = 3; string note = 4;")
	h.Load("orders", "id,country,qty,note\n1,DE,2,\n2,DE,3,\n3,JP,4,\n")
	h.AddView("sales", salesView)
	return h
}

// valueAfter returns a key's value as of a write.
func valueAfter(t *testing.T, h *hubtest.Hub, key string, write wire.Receipt) string {
	t.Helper()
	value, err := h.GetAfter(t.Context(), key, write.Position)
	testkit.Must(t, err)
	return string(value.Bytes)
}

func TestAReadAfterAWriteWaitsForAChainOfViews(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, ""))
	h.AddView("best", `{"from": "sales", "select": ["most=max(total)"]}`)
	for qty := 10; qty < 30; qty++ {
		write := h.Set("orders/3", fmt.Sprintf(`{"id":3,"country":"JP","qty":%d}`, qty))
		want := fmt.Sprintf(`{"most":%d}`, qty)
		if qty%2 == 0 {
			testkit.Equal(t, valueAfter(t, h, "best/all", write), want)
			continue
		}
		result, err := h.Query(t.Context(), query.Query{Keys: keyexpr.MustParse("best/**"), After: write.Position})
		testkit.Must(t, err)
		testkit.Equal(t, string(result.Results[0].Value), want)
	}
}

func TestOnlyAViewWritesItsKeys(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, ""))
	h.Set("sales/about/this", "1")
	before := h.Dump("sales/*", "")
	a := newAPI(t, h)
	const commit = `{"changes": [{"op": "put", "key": "k", "value": 1}, {"op": "delete", "key": "sales/DE"}]}`
	const stream = `{"schema": "syntax = 'proto3'; message M { int32 id = 1; }", "key": "%s"}`
	a.want(409, "only view sales", "PUT /v1/keys/sales/FR", "1")
	a.want(409, "only view sales", "DELETE /v1/keys/sales/DE", "")
	a.want(409, "only view sales", "POST /v1/commit", commit)
	a.want(409, "only view sales", "PUT /v1/streams/other", fmt.Sprintf(stream, "sales/{@id}"))
	a.want(409, "is a view", "PUT /v1/streams/sales", fmt.Sprintf(stream, "other/{id}"))
	a.want(409, "is a view", "DELETE /v1/streams/sales", "")
	a.want(409, "is a view", "POST /v1/streams/sales/fields", `{"field": "total", "drop": true}`)
	a.want(409, "is a view", "POST /v1/streams/sales/records", `{"country": "FR"}`, "Content-Type: application/json")
	logged, err := h.CommitAll(t.Context(), []wire.Commit{{Changes: []wire.Write{wire.Put("sales/FR", []byte("1"))}}})
	testkit.Must(t, err)
	testkit.ErrorHas(t, logged.Refused, "only view sales")

	_, err = h.DeleteAll(t.Context(), "sales/*", client.WildcardOptions{})
	testkit.ErrorHas(t, err, "only view sales")
	deleted, err := h.DeleteAll(t.Context(), "sales/**", client.WildcardOptions{})
	testkit.Must(t, err)
	testkit.Equal(t, deleted.Count, 1)
	testkit.Equal(t, h.Dump("sales/**", ""), before)
	testkit.Equal(t, h.Value("k"), "[not_found]")
}

func TestANewViewTakesNoKeysThatHaveValues(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, ""))
	h.Set("mine/DE", "1")
	_, err := h.DefineView(t.Context(), "mine", viewOf(t, salesView))
	testkit.ErrorHas(t, err, "have values already")
	h.Set("mine/JP", "2")
	testkit.Equal(t, h.Dump("mine/*", ""), map[string]string{"mine/DE": "1", "mine/JP": "2"})
}

func TestAChangedOrRemovedViewLeavesNoRowsAndReleasesItsKeys(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, "volumes: {out: 'target:out'}"))
	h.AddView("sales", `{"from": "orders", "where": "id < 3", "group_by": ["country", "qty"]}`)
	testkit.Equal(t, h.Dump("sales/**", ""), map[string]string{
		"sales/DE/2": `{"country":"DE","qty":2}`,
		"sales/DE/3": `{"country":"DE","qty":3}`,
	})
	testkit.Eventually(t, "the old keys are free", func() bool {
		_, err := h.Put(t.Context(), "sales/DE", []byte("1"))
		return err == nil
	})

	h.AddView("best", `{"from": "sales", "select": ["most=max(qty)"]}`)
	testkit.ErrorHas(t, h.RemoveView(t.Context(), "sales"), "the input of view best")
	testkit.Must(t, h.RemoveView(t.Context(), "best"))
	_, err := h.DefineSink(t.Context(), "out", wire.Sink{Stream: "sales", Volume: "out"})
	testkit.Must(t, err)
	testkit.ErrorHas(t, h.RemoveView(t.Context(), "sales"), "feeds a sink")
	testkit.Must(t, h.RemoveSink(t.Context(), "out"))
	testkit.Must(t, h.RemoveView(t.Context(), "sales"))
	h.Set("best/all", "2")
	testkit.Equal(t, h.Dump("sales/**", ""), map[string]string{"sales/DE": "1"})
	testkit.Equal(t, len(h.State().Views), 0)
}

func TestASinkFollowsAViewToItsNewKeys(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, "volumes: {out: 'target:out'}"))
	_, err := h.DefineSink(t.Context(), "out", wire.Sink{Stream: "sales", Volume: "out"})
	testkit.Must(t, err)
	arrives := func(line string) {
		testkit.Eventually(t, line, func() bool {
			return strings.Contains(strings.Join(h.Target("out").Changes(), "\n"), line)
		})
	}
	arrives(`put sales/JP {"country":"JP","total":4}`)
	h.AddView("sales", `{"from": "orders", "group_by": ["country", "qty"]}`)
	arrives(`put sales/JP/4 {"country":"JP","qty":4}`)
	arrives("delete sales/JP")
}

func TestAViewFollowsTheFieldsOfItsStream(t *testing.T) {
	t.Parallel()
	h := withSales(t, hubtest.Start(t, ""))
	h.AddView("copy", `{"from": "orders", "key": "copy/{country}/{id}"}`)
	edit := func(e wire.FieldEdit) error {
		_, err := h.EditField(t.Context(), "orders", e)
		return err
	}
	testkit.ErrorHas(t, edit(wire.FieldEdit{Field: "qty", Drop: true}), "view sales reads it")
	testkit.ErrorHas(t, edit(wire.FieldEdit{Field: "qty", Type: "string"}), "view sales reads it")
	testkit.ErrorHas(t, h.RemoveStream(t.Context(), "orders"), "the input of view copy")
	testkit.Must(t, edit(wire.FieldEdit{Field: "note", Drop: true}))
	testkit.Must(t, edit(wire.FieldEdit{Field: "qty", RenameTo: "amount"}))
	testkit.Must(t, edit(wire.FieldEdit{Field: "country", RenameTo: "land"}))
	write := h.Set("orders/4", `{"id":4,"land":"DE","amount":10}`)
	testkit.Equal(t, valueAfter(t, h, "sales/DE", write), `{"country":"DE","total":15}`)
	testkit.Equal(t, valueAfter(t, h, "copy/JP/3", write), `{"id":3,"land":"JP","amount":4}`)

	filter, err := query.ParseFilter("totl > 1")
	testkit.Must(t, err)
	_, err = h.Query(t.Context(), query.Query{Keys: keyexpr.MustParse("sales/*"), Filter: filter})
	testkit.ErrorHas(t, err, "totl", "total")
}

func TestAViewWaitsForTheSchemaOfItsInput(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, `
streams: [{name: orders, key: "orders/{id}"}]
views:
  - {name: sales, from: orders, group_by: [country], select: {total: sum(qty)}}
  - {name: wrong, from: orders, group_by: [colour]}
sinks: [{name: out, stream: sales, url: 'target:out'}]`)
	testkit.Equal(t, h.AwaitView("sales", wire.Starting).Error, "it is waiting until orders has a schema")
	h.Load("orders", "id,country,qty\n1,DE,2\n")
	testkit.Equal(t, strings.Contains(h.AwaitView("wrong", wire.Failed).Error, "colour"), true)
	testkit.Eventually(t, "the sink has the row", func() bool { return len(h.Target("out").Changes()) > 0 })
	testkit.Equal(t, h.Target("out").Changes(), []string{`put sales/DE {"country":"DE","total":2}`})
}

func TestADeclaredViewBelongsToTheFile(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	h.Set("counts/all", "0", "in/1", "{}")
	h.Reconfigure(countingView)
	testkit.Equal(t, strings.Contains(h.AwaitView("counts", wire.Failed).Error, "have values already"), true)
	_, err := h.Delete(t.Context(), "counts/all")
	testkit.Must(t, err)
	h.AwaitView("counts", wire.Live)
	testkit.ErrorHas(t, h.RemoveView(t.Context(), "counts"), "declared")
	_, err = h.DefineView(t.Context(), "counts", viewOf(t, `{"from": "in/*", "select": ["m=count()"]}`))
	testkit.ErrorHas(t, err, "declared")

	h.Reconfigure("")
	testkit.Equal(t, valueAfter(t, h, "counts/all", h.Set("in/2", "{}")), `{"n":2}`)
	testkit.Must(t, h.RemoveView(t.Context(), "counts"))
}

func TestAMistakeInADeclaredViewNamesItsLine(t *testing.T) {
	t.Parallel()
	h := hubtest.New(t, `views:
  - {name: a, from: 'in/*', select: ['n=count()']}
  - {name: b, from: a, group_by: [m]}`)
	testkit.ErrorHas(t, h.TryStart(), "line 3: view b: ", `"m"`)
	settings, err := config.Load(filepath.Join(h.Dir, "freshet.yaml"))
	testkit.Must(t, err)
	_, err = server.Check(t.Context(), settings, h.Adapters())
	testkit.ErrorHas(t, err, "line 3: view b: ", `"m"`)
}

func TestAViewShowsATokenNothingOfAnInputThatItMayNotRead(t *testing.T) {
	t.Parallel()
	h := withSales(t, guarded(t, "secrets: {pepper: 0123456789abcdef0123456789abcdef}"))
	h.AddView("sales", `{"from": "orders", "group_by": ["country"], "select": ["total=sum(qty * qty)"]}`)
	valueAfter(t, h, "sales/DE", h.Set("orders/99", `{"id":99,"country":"DE","qty":9223372036854775807}`))
	info, err := h.View(t.Context(), "sales")
	testkit.Must(t, err)
	testkit.Equal(t, info.Failures[0].Key, "orders/99")

	secret := token(t, h, "analyst", "admin sales/**")
	a := newAPI(t, h)
	for _, path := range []string{"/v1/views", "/v1/views/sales", "/v1/status", "/v1/streams", "/metrics"} {
		body := a.do("GET "+path, "", "Authorization: Bearer "+secret).body
		testkit.Equal(t, strings.Contains(body, "sales"), true)
		testkit.Equal(t, strings.Contains(body, "orders") || strings.Contains(body, "qty"), false)
	}
	secret = token(t, h, "author", "admin sales/** read orders/1")
	for _, definition := range []string{
		`{"from": "orders", "key": "sales/copy/{id}"}`,
		`{"from": "orders/*", "key": "sales/copy/{nosuchfield}"}`,
		`{"from": "orders/1", "key": "elsewhere/{id}"}`,
		`{"from": "orders/1", "key": "sales/copy/{h}", "select": {"h": "hmac(country, 'pepper')"}}`,
	} {
		_, err := h.As(secret).DefineView(t.Context(), "copy", viewOf(t, definition))
		testkit.Equal(t, wire.CodeOf(err), wire.Forbidden)
	}
}

func TestAViewReadsOnlyTheKeysThatItsAuthorMayRead(t *testing.T) {
	t.Parallel()
	h := guarded(t, "")
	h.Define("in", "public/{id}", "int64 id = 1;")
	author := h.As(token(t, h, "author", "admin copy/** read public/*"))
	_, err := author.DefineView(t.Context(), "copy", viewOf(t, `{"from": "in", "key": "copy/{id}"}`))
	testkit.Must(t, err)
	h.Stop()
	h.Settings = `streams: [{name: in, key: "private/{id}"}]`
	h.Restart()
	h.Load("in", "id\n1\n")
	testkit.Equal(t, strings.Contains(h.AwaitView("copy", wire.Failed).Error, "its author's rights"), true)
	testkit.Equal(t, h.Value("copy/1"), "[not_found]")
}

func TestARestoredViewCountsNothingTwice(t *testing.T) {
	t.Parallel()
	const settings = countingView + "storages: [{name: in, keys: 'in/*', volume: none}]"
	h := hubtest.Start(t, settings)
	for range 20 {
		h.Set("in/1", "{}")
	}
	path, _ := backUp(t, h)
	h.Set("in/1", "{}")
	other := restored(t, path, settings)
	other.Restart()
	testkit.Equal(t, valueAfter(t, other, "counts/all", other.Set("in/1", "{}")), `{"n":21}`)
}

func TestLinkedHubsEachKeepTheirOwnRowsOfAView(t *testing.T) {
	t.Parallel()
	origin := hubtest.Start(t, countingView)
	follower := hubtest.Start(t, fmt.Sprintf(`
views: [{name: counts, from: "in/*", select: {own: count()}}]
sources: [{name: origin, url: %q, keys: "**"}]`, origin.URL))
	for i := range 3 {
		valueAfter(t, origin, "counts/all", origin.Set(fmt.Sprint("in/", i), "{}"))
	}
	origin.Set("last", "1")
	testkit.Eventually(t, "the link has passed the rows", func() bool { return follower.Value("last") == "1" })
	testkit.Equal(t, valueAfter(t, follower, "counts/all", follower.Set("k", "1")), `{"own":3}`)
}
