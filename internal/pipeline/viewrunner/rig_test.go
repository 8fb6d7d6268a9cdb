package viewrunner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// rig is a cluster in memory, with one node for each partition. The space "in" is spread.
type rig struct {
	t     *testing.T
	nodes []*node
	views []*viewrunner.View
	// Of the calls between nodes, which calls counts, every loseEvery-th loses its answer.
	calls, loseEvery atomic.Int64
}

type node struct {
	*enginetest.Rig
	router  *router.Router
	service *viewrunner.Service
	stop    func()
}

// topology passes calls between a rig's nodes, as JSON.
type topology struct {
	router.Topology
	rig *rig
}

func (topology) Movable() bool { return true }

func (t topology) Mirror(partition int) commitlog.Catalog { return t.rig.nodes[partition].Log }

func (t topology) Call(ctx context.Context, partition int, name string, request []byte) ([]byte, error) {
	answer, err := t.rig.nodes[partition].router.Serve(ctx, partition, name, request)
	if every := t.rig.loseEvery.Load(); every > 0 && t.rig.calls.Add(1)%every == 0 {
		return nil, router.ErrLost
	}
	return answer, err
}

func newRig(t *testing.T, partitions int, edits ...func(*engine.Options)) *rig {
	r := &rig{t: t}
	for number := range partitions {
		n := &node{Rig: enginetest.Start(t, append(edits, func(o *engine.Options) { o.Number = number })...)}
		n.router = router.New(router.Options{Partitions: partitions, Topology: topology{rig: r}})
		n.router.SetSpread([]string{"in"})
		n.service = viewrunner.New(n.router)
		n.start()
		t.Cleanup(func() { n.stop() })
		r.nodes = append(r.nodes, n)
	}
	return r
}

// onVolume puts some keys in a storage of their own.
func onVolume(keys, volume string) func(*engine.Options) {
	return func(o *engine.Options) {
		own := store.Config{Name: volume, Storage: wire.Storage{Keys: keyexpr.MustParse(keys), Volume: volume}}
		o.Storages.Storages = append([]store.Config{own}, o.Storages.Storages...)
	}
}

func (n *node) start() {
	views := n.service.Attach(n.Partition)
	n.HoldLogFor(views.Followers)
	disown := n.router.Own(n.Partition)
	n.stop = func() {
		disown()
		views.Close()
	}
}

func (n *node) restart() {
	n.stop()
	n.Log.OnAppend(nil)
	n.Restart()
	n.start()
}

// failAfter makes the node's log fail after some more appends, as if the node had lost power there.
func (n *node) failAfter(appends int) {
	n.Log.OnAppend(func([]commitlog.Entry) error {
		appends--
		if appends < 0 {
			return errors.New("the power is gone")
		}
		return nil
	})
}

// set replaces the list of views on every node.
func (r *rig) set(views ...*viewrunner.View) {
	r.views = views
	for _, n := range r.nodes {
		n.service.Set(views)
	}
}

// define is set, and waits until the views have started.
func (r *rig) define(views ...*viewrunner.View) {
	r.t.Helper()
	r.set(views...)
	for _, v := range views {
		testkit.Must(r.t, r.nodes[0].service.Sync(r.t.Context(), v.Name))
	}
}

func (r *rig) nodeOf(key string) *node { return r.nodes[r.nodes[0].router.Placement().Of(key)] }

// write logs one commit on each partition that some changes belong to. It ignores a log that has failed.
func (r *rig) write(changes ...change.Change) {
	for _, n := range r.nodes {
		var commit change.Commit
		for _, c := range changes {
			if r.nodeOf(c.Key) == n {
				engine.Classify(&c)
				commit.Changes = append(commit.Changes, c)
			}
		}
		_, _ = n.Partition.Commit(r.t.Context(), sequencer.Dedup{}, commit, nil)
	}
}

func put(key, format string, args ...any) change.Change {
	return change.Change{Op: change.Put, Key: key, Value: fmt.Appendf(nil, format, args...)}
}

func remove(key string) change.Change { return change.Change{Op: change.Delete, Key: key} }

func (r *rig) end() change.Position {
	var parts []change.Position
	for _, n := range r.nodes {
		parts = append(parts, n.Partition.Feed.Position(n.Partition.Feed.End()))
	}
	return change.JoinPositions(parts...)
}

// stored returns the rows of some keys as of a position.
func (r *rig) stored(keys string, after change.Position) (rows []change.Change) {
	r.t.Helper()
	for number, n := range r.nodes {
		index := after.In(number).Index
		err := n.Partition.Storages.Walk(r.t.Context(), "", keyexpr.MustParse(keys), "", "", index,
			func(row *change.Change) bool {
				if row.Op == change.Put {
					rows = append(rows, *row)
					rows[len(rows)-1].Value = append([]byte(nil), row.Value...)
				}
				return true
			})
		testkit.Must(r.t, err)
	}
	return rows
}

func valuesOf(rows []change.Change) map[string]string {
	values := map[string]string{}
	for _, row := range rows {
		values[row.Key] = string(row.Value)
	}
	return values
}

// read returns the values of some keys, once their views have taken in all that is logged.
func (r *rig) read(keys string) map[string]string {
	r.t.Helper()
	end := r.end()
	for deadline := time.Now().Add(time.Minute); ; {
		after, err := r.nodes[0].service.Await(r.t.Context(), keyexpr.MustParse(keys), end)
		if wire.CodeOf(err) != wire.Unavailable || time.Now().After(deadline) {
			testkit.Must(r.t, err)
			return valuesOf(r.stored(keys, after))
		}
	}
}

func (r *rig) status(name string) wire.ViewStatus {
	r.t.Helper()
	status, err := r.nodes[0].service.Status(r.t.Context(), name)
	testkit.Must(r.t, err)
	status.Failures, err = r.nodes[0].service.Failures(r.t.Context(), name, 10)
	testkit.Must(r.t, err)
	return status
}

// commitsOf returns a view's commits in the log.
func (r *rig) commitsOf(name string) (commits []*change.Commit) {
	feed := r.nodeOf(name + "/x").Partition.Feed
	for index := feed.Base().Index; index < feed.End().Index; {
		entries, err := feed.Read(r.t.Context(), index, 1<<20)
		testkit.Must(r.t, err)
		for _, e := range entries {
			index = e.Index
			if e.Commit.Source == "view:"+name {
				commits = append(commits, e.Commit)
			}
		}
	}
	return commits
}

// stateKeys returns the keys of the catalog's records of views.
func (r *rig) stateKeys() (keys []string) {
	for _, n := range r.nodes {
		testkit.Must(r.t, n.Log.Scan(commitlog.Span{From: "view-", To: "view."}, func(record commitlog.Record) bool {
			keys = append(keys, record.Key)
			return true
		}))
	}
	return keys
}

func named(texts string) (list query.NamedList) {
	for text := range strings.SplitSeq(texts, ";") {
		if text != "" {
			list = append(list, query.ParseNamed(text))
		}
	}
	return list
}

// aggregateView returns a view whose keys are its name and the text of its group's value, which may not be null.
func aggregateView(t testing.TB, name, from string, spec aggregate.Spec) *viewrunner.View {
	spec.Retractable = true
	plan, err := aggregate.Compile(spec, expr.Options{})
	testkit.Must(t, err)
	return &viewrunner.View{
		Name:        name,
		Fingerprint: fmt.Sprint(from, spec),
		From:        keyexpr.MustParse(from),
		Keys:        keyexpr.MustParse(name + "/*"),
		Plan:        plan,
		GroupKey: func(group []expr.Value) (string, error) {
			if len(group) == 0 {
				return name + "/all", nil
			}
			if group[0].IsNull() {
				return "", errors.New("null cannot be in a key")
			}
			return string(group[0].AppendText([]byte(name + "/"))), nil
		},
	}
}

// sums returns the view "sums", which has the sum of x for each g.
func sums(t testing.TB) *viewrunner.View {
	return aggregateView(t, "sums", "in/*", aggregate.Spec{GroupBy: named("g"), Select: named("s=sum(x)")})
}

// order is the value of an input row.
type order struct {
	G int `json:"g"`
	X int `json:"x"`
}

// copyView returns the view "copy", which has each input row under its x.
func copyView() *viewrunner.View {
	copyRow := func(row *change.Change) (string, []byte, error) {
		var o order
		err := json.Unmarshal(row.Value, &o)
		return fmt.Sprint("copy/", o.X), nil, err
	}
	return &viewrunner.View{
		Name:        "copy",
		Fingerprint: "copy",
		From:        keyexpr.MustParse("in/*"),
		Keys:        keyexpr.MustParse("copy/*"),
		NewCopier:   func() func(*change.Change) (string, []byte, error) { return copyRow },
	}
}
