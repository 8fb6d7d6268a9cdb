package cluster_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func TestAnyNodeServesAnyRequestAndANewOwnerKeepsVersionsAndCommitIDs(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 3, "dapr: [{app_id: app, http: '127.0.0.1:0', stores: [state]}]")
	receipts := map[string]wire.Receipt{}
	commit := func(space string) wire.Commit {
		return wire.Commit{ID: "first", Changes: []wire.Write{
			wire.Put(space+"/a", []byte("1")).IfAbsent(),
			wire.Put(space+"/b", []byte{0xff}),
		}}
	}
	for i, space := range spaces(partitions) {
		var err error
		receipts[space], err = c.all[i%3].Commit(t.Context(), commit(space))
		testkit.Must(t, err)
		for _, h := range c.all {
			testkit.Equal(t, h.Value(space+"/a"), "1")
			testkit.Equal(t, h.Value(space+"/b"), "\xff")
			testkit.Equal(t, h.Value(space+"/c"), "[not_found]")
		}
	}
	_, err := c.all[0].Write(t.Context(), wire.Put("x/1", nil), wire.Put("y/1", nil))
	testkit.ErrorHas(t, err, "stays within one space", "x/1 and y/1")
	for i, h := range c.all {
		testkit.Equal(t, dapr(t, h, "POST", "", fmt.Sprintf(`[{"key": "k", "value": %d}]`, i)), "204 ")
		testkit.Equal(t, dapr(t, c.all[(i+1)%3], "GET", "/k", ""), fmt.Sprint("200 ", i))
	}

	c.all[0].Stop()
	c.all[1].Stop()
	successor := c.all[2]
	successor.MoveClock(-time.Hour)
	for space, first := range receipts {
		again, err := successor.Commit(t.Context(), commit(space))
		testkit.Must(t, err)
		testkit.Equal(t, again, first)
		_, err = successor.Write(t.Context(), wire.Put(space+"/b", nil).IfAbsent())
		testkit.Equal(t, wire.CodeOf(err), wire.ConditionFailed)
		next, err := successor.Write(t.Context(), wire.Put(space+"/b", nil).If(first.Version))
		testkit.Must(t, err)
		testkit.Equal(t, next.Version.After(first.Version), true)
	}
}

// dapr sends a request to a node's Dapr state API, and returns the status and the body of the response.
func dapr(t *testing.T, h *hubtest.Hub, method, path, body string) string {
	t.Helper()
	url := h.Dapr[0].HTTP + "/v1.0/state/state" + path
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	testkit.Must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

// csv returns a file with a row for each id in [from, to).
func csv(from, to int) string {
	var text strings.Builder
	text.WriteString("id,n\n")
	for id := from; id < to; id++ {
		fmt.Fprintf(&text, "%d,%d\n", id, id*7919%1000)
	}
	return text.String()
}

func TestAQueryOverPartitionsAnswersAsASingleHubWould(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 2, "spread: [wide]")
	single := hubtest.Start(t, "")
	for _, h := range []*hubtest.Hub{c.all[0], single} {
		h.Define("wide", "wide/{id}", "int32 id = 1; int32 n = 2;")
		h.Load("wide", csv(0, 3000))
		h.Set("other/1", `{"id": 1, "n": 5}`)
		_, err := h.DeleteAll(t.Context(), "wide/1$*", client.WildcardOptions{})
		testkit.Must(t, err)
	}
	for _, text := range []string{
		`{"keys": "**", "page": {"limit": 700}}`,
		`{"keys": "*/*", "filter": "n < 100", "sort": [{"key": "n", "order": "DESC"}],
		  "page": {"limit": 7}, "fields": ["id"]}`,
		`{"keys": "wide/77"}`,
		`{"keys": "wide/*", "group_by": {"g": "n % 50"}, "having": "rows > 30", "page": {"limit": 20},
		  "select": {"rows": "count()", "mean": "avg(id)", "kinds": "count_distinct(n)", "p": "quantile(id, 0.9)"}}`,
		`{"keys": "**", "group_by": ["n"], "select": ["s=sum(id)"], "sort": [{"key": "s", "order": "DESC"}],
		  "page": {"limit": 300}}`,
		`{"keys": "wide/*", "filter": "n < 0", "select": ["count()", "min(n)"]}`,
		`{"keys": "wide/*", "filter": "n < 100", "select": {"m": "n % 7"}, "sort": [{"key": "m"}],
		  "page": {"limit": 40}}`,
	} {
		q, err := query.Parse([]byte(text))
		testkit.Must(t, err)
		answer := func(h *hubtest.Hub) (rows []string) {
			for row, err := range h.Rows(t.Context(), *q) {
				testkit.Must(t, err)
				rows = append(rows, row.Key+string(row.Value))
			}
			count, err := h.Query(t.Context(), query.Query{Keys: q.Keys, Filter: q.Filter, Count: true})
			testkit.Must(t, err)
			return append(rows, fmt.Sprint(*count.Count))
		}
		want := answer(single)
		for _, cached := range []bool{false, true} {
			c.all[0].Columns.Force(cached)
			testkit.Equal(t, answer(c.all[1]), want)
		}
	}
	for _, p := range c.all[0].State().Cluster.Partitions {
		testkit.Equal(t, p.Bytes > 20_000, true)
	}
}

func TestDefinitionsMadeOnOneNodeHoldOnAllAtOnce(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 3, "spread: [wide]")
	c.all[0].Define("wide", "wide/{id}", "int32 id = 1; int32 n = 2;")
	_, err := c.all[1].DefineSink(t.Context(), "out", wire.Sink{Stream: "wide", Volume: "out", From: "now"})
	testkit.Must(t, err)
	input := hubtest.Input(wire.CSV, csv(0, 100)+"100,many\n")
	input.To = "out"
	result, err := c.all[2].Upload(t.Context(), "wide", input)
	testkit.Must(t, err)
	testkit.Equal(t, result.Accepted, 100)
	testkit.Equal(t, result.Rejected, 1)
	testkit.Equal(t, c.all[0].AwaitSink("out", wire.Live).Delivered, 100)
	testkit.Must(t, c.all[2].RemoveSink(t.Context(), "out"))
	testkit.Equal(t, len(c.all[0].State().Sinks), 0)

	c.all[1].Define("wide", "wide/{id}", "int32 id = 1; string n = 2;")
	retried, err := c.all[0].RetryRejected(t.Context(), "wide", wire.Reading{})
	testkit.Must(t, err)
	testkit.Equal(t, retried.Accepted, 1)
	testkit.Equal(t, c.all[2].Value("wide/100"), `{"id":100,"n":"many"}`)
	testkit.Equal(t, c.all[2].Value("wide/1"), `{"id":1,"n":"919"}`)

	adminRights := wire.Rights{Admin: []keyexpr.Expr{keyexpr.MustParse("**")}}
	admin, err := c.all[0].CreateToken(t.Context(), "admin", adminRights)
	testkit.Must(t, err)
	readerRights := wire.Rights{Read: []keyexpr.Expr{keyexpr.MustParse("wide/9$*")}}
	reader, err := c.all[1].As(admin.Secret).CreateToken(t.Context(), "reader", readerRights)
	testkit.Must(t, err)
	for _, h := range c.all {
		seen, err := h.As(reader.Secret).Query(t.Context(), query.Query{Keys: keyexpr.MustParse("**"), Count: true})
		testkit.Must(t, err)
		testkit.Equal(t, []any{*seen.Count, h.Value("wide/1")}, []any{11, "[unauthenticated]"})
	}
	testkit.Must(t, c.all[2].As(admin.Secret).RevokeToken(t.Context(), "reader"))
	for _, h := range c.all {
		_, err := h.As(reader.Secret).Get(t.Context(), "wide/9")
		testkit.Equal(t, wire.CodeOf(err), wire.Unauthenticated)
	}
}

func TestAnUploadResumesExactlyWhenSomePartitionsAreAhead(t *testing.T) {
	testkit.SkipIfShort(t, "it fills the log budget")
	const rows = 40_000
	c := startNodes(t, fakeKafka(t), 2, "spread: [events]\nlog_budget: 1MiB\n"+
		"sinks: [{name: out, keys: 'events/*', volume: out}]")
	c.all[0].Define("events", "", "int32 id = 1; int32 n = 2;")
	// One partition's sink is stuck, so that its log fills and it falls behind the others.
	placement := wire.Placement{Partitions: partitions, Spread: []string{"events"}}
	stuck := make(chan struct{})
	c.all[0].Target("out").Hold(func(c *change.Change) bool { return placement.Of(c.Key) == 1 }, stuck)
	input := hubtest.Input(wire.CSV, csv(0, rows)+strings.Repeat(csv(0, rows)[5:], 2))
	input.Cursor = "load"
	ctx, cancel := context.WithCancel(t.Context())
	var upload sync.WaitGroup
	upload.Go(func() { _, _ = c.all[0].Upload(ctx, "events", input) }) // This attempt is cancelled.
	testkit.Eventually(t, "another partition is ahead", func() bool {
		p := c.all[1].State().Cluster.Partitions
		return p[1].Bytes > 750<<10 && p[2].Commits > p[1].Commits
	})
	cancel()
	upload.Wait()
	close(stuck)
	var result wire.Upload
	testkit.Eventually(t, "the upload ends", func() bool {
		var err error
		result, err = c.all[1].Upload(t.Context(), "events", input)
		return wire.CodeOf(err) != wire.Conflict
	})
	testkit.Equal(t, result.Accepted == 3*rows && result.Resumed > 0, true)
	times := map[string]int{}
	for _, value := range c.all[0].Dump("events/*", "") {
		times[value]++
	}
	counts := slices.Collect(maps.Values(times))
	testkit.Equal(t, []int{len(counts), slices.Min(counts), slices.Max(counts)}, []int{rows, 3, 3})
}

func TestAWatchSeesTheWholeHubAndResumesOnAnotherNode(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 2, "")
	all := spaces(partitions)
	write := func(value string) (want []string) {
		for _, space := range all {
			c.all[1].Set(space+"/k", value)
			want = append(want, space+"/k"+value)
		}
		return slices.Sorted(slices.Values(want))
	}
	want := write("1")
	var position change.Position
	var seen []string
	for event, err := range c.all[0].Watch(t.Context(), "*/k", client.WatchOptions{From: "snapshot"}) {
		testkit.Must(t, err)
		for _, c := range event.Changes {
			seen = append(seen, c.Key+string(c.Value))
		}
		position = event.Position
		if event.Ready {
			testkit.Equal(t, slices.Sorted(slices.Values(seen)), want)
			seen = nil
			want = write("2")
		} else if !position.IsZero() && len(seen) == 2 {
			break
		}
	}
	c.all[0].Stop()
	want = append(want, write("3")...)
	for event, err := range c.all[1].Watch(t.Context(), "*/k", client.WatchOptions{From: position.String()}) {
		testkit.Must(t, err)
		for _, c := range event.Changes {
			seen = append(seen, c.Key+string(c.Value))
		}
		if len(seen) == len(want) {
			break
		}
	}
	testkit.Equal(t, slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(want)))
}

func TestALinkBringsASingleHubsKeysToAClusterAndASpaceBack(t *testing.T) {
	single := hubtest.Start(t, "")
	single.Define("wide", "wide/{id}", "int32 id = 1; int32 n = 2;")
	single.Load("wide", csv(0, 2000))
	single.Set("shop/1", "1", "other/1", "1")
	settings := fmt.Sprintf("spread: [wide]\nsources: [{name: old, url: '%s', keys: '**'}]", single.URL)
	c := startNodes(t, fakeKafka(t), 2, settings)
	single.Set("shop/2", "2")
	testkit.Eventually(t, "the cluster has the keys", func() bool {
		return maps.Equal(c.all[1].Dump("**", ""), single.Dump("**", ""))
	})

	edge := hubtest.Start(t, fmt.Sprintf(`sources:
  - {name: shop, url: '%s', keys: 'shop/**'}
  - {name: all, url: '%[1]s', keys: '**'}`, c.all[0].URL))
	c.all[1].Set("shop/3", "3")
	testkit.Eventually(t, "the edge has the space", func() bool { return len(edge.Dump("**", "")) == 3 })
	testkit.ErrorHas(t, errors.New(edge.AwaitSource("all", wire.Failed).Error), "one space at a time")
}

func TestAFollowerThatKafkasRetentionHasPassedIsBackfilledOrStops(t *testing.T) {
	copied := hubtest.New(t, "").Database("copy")
	c := startNodes(t, fakeKafka(t), 1, "")
	h := c.all[0]
	h.Share("copy", copied)
	c.settings = strings.Replace(c.settings, "{db:", "{copy: 'test:copy', db:", 1)
	h.Stop()
	h.Reconfigure(c.settings + "storages: [{name: home, keys: 'a/*'}, {name: copy, keys: 'a/*', volume: copy}]\n" +
		"sinks: [{name: out, keys: 'a/*', volume: out}]")
	testkit.Eventually(t, "the new storages are live", func() bool {
		status := h.State()
		pending := func(s wire.StorageStatus) bool { return s.Pending }
		return balanced(status, 1) && !slices.ContainsFunc(status.Storages, pending)
	})
	h.AwaitSink("out", wire.Live)
	copied.SetDown(true)
	h.Target("out").SetDown(true)
	h.Set("a/1", "missed")
	h.Stop()
	c.kafka.dropAll(t, c.topic)
	copied.SetDown(false)
	h.Target("out").SetDown(false)
	h.Restart()
	testkit.ErrorHas(t, errors.New(h.AwaitSink("out", wire.Failed).Error), "no longer has changes")
	testkit.Eventually(t, "every storage is backfilled or has failed", func() bool {
		return !slices.ContainsFunc(h.State().Storages, func(s wire.StorageStatus) bool {
			return s.State != wire.Live && s.State != wire.Failed
		})
	})
	testkit.Equal(t, h.Dump("a/*", "copy"), map[string]string{"a/1": "missed"})
}

func TestWhatAClusterCannotDoIsRefusedWithTheReason(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 1, "")
	h := c.all[0]
	h.Set("used/1", "1")
	for settings, reason := range map[string]string{
		strings.Replace(c.settings, "default_volume: db", "", 1):      `"embedded", which lives on one node`,
		c.settings + "storages: [{name: s, keys: a, volume: memory}]": "lives on one node",
		c.settings + "storages: [{name: s, keys: a}]":                 "only while the cluster is stopped",
		c.settings + "spread: [used]":                                 `"used" has keys`,
		"spread: [a]":                                                 "spread is for a cluster",
	} {
		testkit.ErrorHas(t, c.newNode(settings).TryStart(), reason)
	}
	former := c.newNode("")
	former.Restart()
	former.Settings = c.settings
	testkit.ErrorHas(t, former.TryStart(), "holds the data of a single hub")
	_, err := h.DefineStorage(t.Context(), "s", wire.Storage{Keys: keyexpr.MustParse("a")}, wire.StorageOptions{})
	testkit.ErrorHas(t, err, "only while it is stopped")

	c.settings += "spread: [unused]"
	c.add()
	c.waitBalanced()
	testkit.Equal(t, h.State().Cluster.Spread, []string{"unused"})
}

func TestANodeAnswersOnlyAHolderOfTheClustersKey(t *testing.T) {
	address := startNodes(t, fakeKafka(t), 1, "").all[0].State().Cluster.Node
	for _, scheme := range []string{"http", "https"} {
		stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
		url := scheme + "://" + address + "/v1/call/0/drain"
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader("{}"))
		if response, err := stranger.Do(request); err == nil {
			testkit.Equal(t, response.StatusCode, http.StatusBadRequest)
			response.Body.Close()
		}
	}
}
