//go:build unix

package sqldb_test

import (
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/adapter/sqldb"
	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/owner"
	"github.com/freshet-hub/freshet/internal/pipetest"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const refused = "belongs to another hub"

// beside returns the rig of another hub with the same database, and starts it.
func (r *tableRig) beside(other *hubtest.Hub) *tableRig {
	other.Join(r.hub)
	rig := &tableRig{analyst: r.analyst, t: r.t, hub: other}
	rig.define("")
	return rig
}

func (r *tableRig) takeOver() {
	r.t.Helper()
	r.fails(refused)
	_, err := r.hub.Client.TakeOver(r.t.Context(), wire.TakeoverOptions{})
	testkit.Must(r.t, err)
}

func (r *tableRig) has(ids ...string) {
	r.t.Helper()
	testkit.Equal(r.t, r.query("SELECT id FROM orders ORDER BY _key"), ids)
}

func copyWritesOnlyAfterATakeover(r *tableRig) {
	r.define("")
	r.hub.Set("orders/1", `{"id":1}`, "orders/2", `{"id":2}`, "orders/3", `{"id":3}`)
	r.shows("id", "1", "2", "3")
	r.hub.Stop()
	clone := r.hub.Clone()
	r.hub.Restart()
	r.hub.Set("orders/2", `{"id":20}`, "orders/4", `{"id":4}`)
	r.remove("orders/3")
	r.shows("id", "1", "20", "4")

	copied := r.beside(clone)
	copied.remove("orders/1")
	copied.fails(refused)
	r.has("1", "20", "4")

	// The later rows stay, and the table has a row for each of the new owner's keys.
	copied.takeOver()
	copied.shows("id", "20", "3", "4")
	r.hub.Set("orders/2", `{"id":200}`)
	r.fails(refused)
	r.has("20", "3", "4")

	// The hub that was replaced does not come back when the record is dropped.
	copied.hub.Stop()
	r.hub.Stop()
	r.exec("DROP TABLE orders", "DROP TABLE freshet_sink_orders")
	r.hub.Restart()
	r.fails(refused)
	copied.hub.Restart()
	copied.shows("id", "2", "3")
}

func eachWriteChecksTheOwner(r *tableRig) {
	target, err := sqldb.ConnectSink(sink.Spec{Sink: wire.Sink{Keys: keyexpr.MustParse("orders/*")}, Address: storage.Address{URL: r.url}})
	testkit.Must(r.t, err)
	plan, err := schema.Compile(r.t.Context(), pipetest.Schema, nil, "")
	testkit.Must(r.t, err)
	ctx, stream := owner.NewContext(r.t.Context(), "first"), &sink.Stream{Name: "orders", Plan: plan}
	register, err := target.(sink.Owned).OpenRegister(ctx, stream)
	testkit.Must(r.t, err)
	defer register.Close()
	testkit.Must(r.t, register.SetOwner(ctx, "", "first"))
	w, err := target.Open(ctx, sink.Session{Stream: stream, Ledger: new(notebook)})
	testkit.Must(r.t, err)
	defer w.Close()
	put := func(id string) error {
		c := change.Change{Op: change.Put, Key: "orders/" + id, Version: change.Version{Time: 1}, Value: []byte(`{"id":` + id + "}"), JSON: true}
		return w.Write(ctx, []sink.Commit{{Commit: change.Commit{Changes: []change.Change{c}}}})
	}
	testkit.Must(r.t, register.SetOwner(ctx, "", "late")) // it has no effect
	testkit.Must(r.t, put("1"))
	testkit.Must(r.t, register.SetOwner(ctx, "first", "second"))
	testkit.ErrorHas(r.t, put("2"), "its owner has changed")
	r.has("1")
}

func unrelatedHubNeverGoesLive(r *tableRig) {
	r.define("")
	r.hub.Set("orders/1", `{"id":1}`, "orders/2", `{"id":2}`)
	r.shows("id", "1", "2")
	other := r.beside(hubtest.New(r.t, r.hub.Settings))
	other.hub.Set("orders/1", `{"id":10}`, "orders/2", `{"id":20}`)
	other.hub.Restart()
	other.fails(refused)
	other.hub.Stop()
	r.has("1", "2")

	// A table from before there were records is claimed by its own hub alone, under any sink's name.
	r.hub.Stop()
	r.exec("DROP TABLE freshet_sink_orders")
	third := r.beside(hubtest.New(r.t, r.hub.Settings))
	third.hub.Set("orders/1", `{"id":100}`)
	third.fails(refused)
	r.hub.Reconfigure(strings.Replace(r.hub.Settings, "name: out", "name: renamed", 1))
	r.hub.AwaitSink("renamed", wire.Live)
	r.has("1", "2")

	r.hub.Stop()
	third.hub.Restart()
	third.takeOver()
	third.shows("id", "100", "2")
}

func hubsShareATableIfTheySaySo(r *tableRig) {
	r.hub.Settings = strings.Replace(r.hub.Settings, "name: out", "name: out, shared: true", 1)
	r.define("")
	r.hub.Set("orders/1", `{"id":1}`)
	r.shows("id", "1")
	other := r.beside(hubtest.New(r.t, r.hub.Settings))
	other.hub.Set("orders/2", `{"id":2}`)
	other.shows("id", "1", "2")
	r.hub.Set("orders/2", `{"id":3}`)
	r.shows("id", "1", "3")
}
