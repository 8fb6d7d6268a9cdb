//go:build unix

package sqlsink_test

import (
	"fmt"
	"strings"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/sink/sinktest"
	"github.com/freshet-hub/freshet/wire"
)

// asHistory runs a test with "mode: history" on its sink.
func asHistory(test func(*tableRig)) func(*tableRig) {
	return func(r *tableRig) {
		r.hub.Settings = strings.Replace(r.hub.Settings, "stream: orders,", "stream: orders, mode: history,", 1)
		test(r)
	}
}

// showsHistory is like shows, with the rows of a key in the order of their versions.
func (r *tableRig) showsHistory(columns string, want ...string) {
	r.t.Helper()
	r.hub.AwaitSink("out", wire.Live)
	testkit.Equal(r.t, r.query("SELECT "+columns+" FROM orders ORDER BY _key, _version"), want)
}

func historyHasEveryChange(r *tableRig) {
	r.define("int64 n = 2;")
	r.hub.AwaitSink("out", wire.Live)
	r.hub.Set("orders/1", `{"n":1}`, "orders/1", `{"n":2}`, "orders/2", `{"n":3}`)
	r.remove("orders/1")
	r.hub.Set("orders/1", `{"n":4}`)
	want := []string{"orders/1|put|1", "orders/1|put|2", "orders/1|delete|NULL", "orders/1|put|4", "orders/2|put|3"}
	r.showsHistory("_key, _op, n", want...)

	// A new sink on the same table backfills it with versions that it has.
	settings := r.hub.Settings
	r.hub.Reconfigure(strings.Replace(settings, "{name: out,", "{name: new,", 1))
	r.hub.AwaitSink("new", wire.Live)
	r.hub.Reconfigure(settings)
	r.showsHistory("_key, _op, n", want...)

	// Many rows are written in bulk, which must take deletes and keys that have rows too.
	var pairs []string
	for n := range 600 {
		pairs = append(pairs, "orders/2", fmt.Sprintf(`{"n":%d}`, n))
	}
	r.hub.Set(pairs...)
	r.hub.AwaitSink("out", wire.Live)
	testkit.Equal(r.t, r.query("SELECT count(*) FROM orders WHERE _key = 'orders/2'"), []string{"601"})

	r.exec("DROP TABLE orders")
	r.hub.Restart()
	r.showsHistory("_key, n", "orders/1|4", "orders/2|599")
}

func historyKeepsOldColumns(r *tableRig) {
	r.define("string email = 2; string tel = 3;")
	plain := r.hub.Settings
	r.hub.AwaitSink("out", wire.Live)
	r.hub.Load("orders", "id,email,tel\n1,Ann,t\n")
	r.showsHistory("email, tel", "Ann|t")

	steps := "{name: out, transform: [set: {email: length(email)}, drop: tel],"
	r.hub.Reconfigure(strings.Replace(plain, "{name: out,", steps, 1))
	r.showsHistory("email_old, email, tel", "Ann|NULL|t", "NULL|3|NULL")
}

func historyFollowsRenamedAndDroppedFields(r *tableRig) {
	r.define("string zip = 2; string tel = 3; string a = 4; string b = 5;")
	r.hub.AwaitSink("out", wire.Live)
	r.hub.Set("orders/1", `{"id":1,"zip":"z","tel":"t","a":"x","b":null}`)
	r.showsHistory("zip, tel", "z|t")
	for _, edit := range []wire.FieldEdit{
		{Field: "zip", RenameTo: "postcode"},
		{Field: "tel", Drop: true},
		{Field: "a", RenameTo: "b"},
	} {
		_, err := r.hub.EditField(r.t.Context(), "orders", edit)
		testkit.Must(r.t, err)
	}
	r.hub.Restart()
	r.hub.Set("orders/1", `{"id":1,"postcode":"y","b":"w"}`)
	r.showsHistory("postcode, tel, a_old, b", "z|t|x|x", "y|NULL|NULL|w")
}

func tableOfTheOtherModeIsLeftAlone(r *tableRig) {
	r.define("int64 n = 2;")
	r.hub.Load("orders", "id,n\n1,1\n")
	r.shows("n", "1")
	latest := r.hub.Settings
	history := strings.Replace(latest, "stream: orders,", "stream: orders, mode: history,", 1)
	r.hub.Reconfigure(history)
	r.fails("it was made for mode latest")

	r.exec("DROP TABLE orders")
	r.hub.Restart()
	r.showsHistory("_op, n", "put|1")
	r.hub.Reconfigure(latest)
	r.fails("it was made for mode history")
}

func historyOutlivesKills(r *tableRig) { r.killAndCut(", mode: history", sinktest.ExactlyOnce) }
