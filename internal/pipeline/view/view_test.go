package view

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const orderFields = "int64 id = 1; string country = 2; int64 qty = 3; repeated string tags = 4;"

// fileWith returns a file that has the stream orders with some fields.
func fileWith(t *testing.T, fields string) File {
	t.Helper()
	definition := wire.Stream{Schema: `syntax = "proto3"; message Order {` + fields + `}`, Key: "orders/{id}"}
	orders, err := stream.Compile(t.Context(), "orders", definition)
	testkit.Must(t, err)
	return File{
		Streams:   map[string]*stream.Stream{"orders": orders},
		Placement: &wire.Placement{Spread: []string{"wide"}},
		Secrets:   func(name string) ([]byte, error) { return []byte(name), nil },
		Writers: []Writer{
			{Kind: "a Dapr state store", Keys: keyexpr.MustParse("state/**")},
			{Kind: "a link", Keys: keyexpr.MustParse("linked/**"), Link: true},
		},
	}
}

// compileJSON compiles a JSON object that has views by name.
func compileJSON(t *testing.T, f File, text string) ([]*View, error) {
	t.Helper()
	var views map[string]wire.View
	testkit.Must(t, json.Unmarshal([]byte(text), &views))
	declared, err := f.Compile(views)
	return declared.Views(), err
}

func compileOne(t *testing.T, f File, definition string) *View {
	t.Helper()
	views, err := compileJSON(t, f, `{"v": `+definition+`}`)
	testkit.Must(t, err)
	return views[0]
}

func TestAMistakeInADefinitionIsNamed(t *testing.T) {
	const grouped = `"from": "orders", "group_by": ["country", "qty"]`
	f := fileWith(t, orderFields)
	for definition, want := range map[string]string{
		``:                                       `needs "from"`,
		grouped + `, "key": "v/{country}"`:       "lacks {qty}",
		grouped + `, "key": "v/{country}-{qty}"`: "in one chunk",
		grouped + `, "key": "{country}/{qty}"`:   "must start with a chunk of fixed text",
		grouped + `, "key": "v/{@id}"`:           "cannot have {@id}",
		grouped + `, "expiry": "never"`:          "expiry",
		grouped + `, "where": "now() > now()"`:   "now() cannot be used in a view",
		grouped + `, "where": "colour = 1"`:      "colour",

		grouped + `, "select": ["n=count()"], "key": "v/{country}/{qty}/{n}"`: "not a column of group_by",
		grouped + `, "select": ["count()"]`:                                   "needs a name",
		grouped + `, "key": "wide/{country}/{qty}"`:                           "spread space",
		grouped + `, "key": "state/{country}/{qty}"`:                          "a Dapr state store",
		grouped + `, "key": "linked/{country}/{qty}"`:                         "a link",

		`"from": "a/*", "key": "orders/{id}"`:                        "stream orders",
		`"from": "**", "key": "v/{id}"`:                              "its own output (v reads v)",
		`"from": "orders"`:                                           "needs a key that names a field",
		`"from": "orders", "key": "v/{tags}"`:                        "not a single value",
		`"from": "orders", "key": "v/{id}", "select": ["country"]`:   "names fields of the output",
		`"from": "orders", "key": "v/{id}", "select": ["id=idd"]`:    "select id: ",
		`"from": "orders", "key": "v/{id}", "select": ["id=now()"]`:  "now() cannot be used in a view",
		`"from": "orders", "key": "v/{id}", "having": "id > 1"`:      `"having" tests groups`,
		`"from": "later", "key": "v/{id}", "where": "now() > now()"`: "now() cannot be used in a view",
	} {
		_, err := compileJSON(t, f, `{"v": {`+definition+`}}`)
		testkit.ErrorHas(t, err, "view v: ", want)
	}
}

func TestViewsMayNeitherFormACycleNorShareKeys(t *testing.T) {
	f := fileWith(t, orderFields)
	_, err := compileJSON(t, f, `{"a": {"from": "b", "key": "a/{id}"}, "b": {"from": "a/**", "key": "b/{id}"}}`)
	testkit.ErrorHas(t, err, "a reads b reads a")
	_, err = compileJSON(t, f, `{"a": {"from": "orders", "key": "a/{id}"}, "b": {"from": "x/*", "key": "a/x{id}"}}`)
	testkit.ErrorHas(t, err, "overlap those of view b")
	_, err = compileJSON(t, f, `{"orders": {"from": "x/*", "key": "a/{id}"}}`)
	testkit.ErrorHas(t, err, "a stream has that name")
}

func TestALinkMayOverlapAViewWhoseInputItBrings(t *testing.T) {
	v := compileOne(t, fileWith(t, orderFields), `{"from": "linked/in/*", "key": "linked/out/{id}"}`)
	testkit.Equal(t, v.Keys.String(), "linked/out/*")
}

func TestAViewTakesItsTypesFromTheViewThatItReads(t *testing.T) {
	views, err := compileJSON(t, fileWith(t, orderFields), `{
		"a": {"from": "z", "select": {"most": "max(total)", "mean": "avg(total)"}},
		"z": {"from": "orders", "group_by": ["country"], "select": {"total": "sum(qty)"}}}`)
	testkit.Must(t, err)
	var got []string
	for _, v := range views {
		got = append(got, v.Keys.String())
		for _, field := range v.Stream().Output.Plan.Fields {
			got = append(got, field.Name+" "+strings.TrimPrefix(strings.ToLower(string(field.Kind)), "google.type."))
		}
	}
	testkit.Equal(t, got, []string{"z/*", "country string", "total decimal", "a/all", "most decimal", "mean double"})
}

func TestEachGroupHasAKeyOfItsOwn(t *testing.T) {
	v := compileOne(t, fileWith(t, orderFields), `{"from": "untyped/*", "group_by": ["x"]}`)
	for value, want := range map[string]string{
		`null`:      "v/%null",
		`"%null"`:   "v/%25null",
		`"null"`:    `v/"null"`,
		`""`:        "v/%empty",
		`1`:         "v/1",
		`"1"`:       `v/"1"`,
		`"\"1\""`:   `v/"\"1\""`,
		`true`:      "v/true",
		`"true"`:    `v/"true"`,
		`"a/b"`:     "v/a%2Fb",
		`{"a":"*"}`: `v/{"a":"%2A"}`,
	} {
		key, err := v.work.GroupKey([]expr.Value{expr.FromJSON([]byte(value), expr.Any)})
		testkit.Must(t, err)
		testkit.Equal(t, key, want)
		testkit.Equal(t, v.Keys.Matches(key), true)
	}
}

func TestACopyHasItsColumnsInOrderAndLeavesOutRowsWithoutAKey(t *testing.T) {
	for _, from := range []string{"orders", "untyped/*"} {
		v := compileOne(t, fileWith(t, orderFields), `{"from": "`+from+`", "where": "qty > 0", "key": "v/{country}",
			"select": {"id": "key()", "country": "lower(country)", "was": "country"}}`)
		copyRow := v.work.NewCopier()
		for value, want := range map[string]string{
			`{"id":1,"country":"DE","qty":1}`: `v/de {"id":"k","country":"de","was":"DE"}`,
			`{"id":1,"country":"DE","qty":0}`: "",
			`{"id":1,"country":"","qty":1}`:   "",
		} {
			got, output, err := copyRow(&change.Change{Op: change.Put, Key: "k", Value: []byte(value), JSON: true})
			testkit.Must(t, err)
			if got != "" {
				got += " " + string(output)
			}
			testkit.Equal(t, got, want)
		}
	}
}

func TestOnlyAChangeOfTheTypesThatItUsesRebuildsAView(t *testing.T) {
	const definition = `{"from": "orders", "group_by": ["country"], "select": ["total=sum(qty)"]}`
	with := func(qty string) *viewrunner.View {
		return compileOne(t, fileWith(t, "int64 id = 1; string country = 2; "+qty), definition).work
	}
	integers := with("int64 qty = 3;")
	testkit.Equal(t, with("int32 qty = 3; string note = 4;").Fingerprint, integers.Fingerprint)
	for _, qty := range []string{"uint64 qty = 3;", "double qty = 3;"} {
		wider := with(qty)
		testkit.Equal(t, wider.Fingerprint == integers.Fingerprint, false)
		testkit.Equal(t, wider.Basis.Continues(integers.Basis), true)
		testkit.Equal(t, integers.Basis.Continues(wider.Basis), false)
	}
}

func TestAChangeOfAnyTypeThatACopyReadsRebuildsIt(t *testing.T) {
	for _, rest := range []string{
		`"key": "v/{id}", "where": "string(x) = '1'"`,
		`"key": "v/{id}", "select": {"id": "id", "shown": "string(x)"}`,
		`"key": "v/{x}"`,
	} {
		with := func(fields string) *viewrunner.View {
			return compileOne(t, fileWith(t, "int64 id = 1; "+fields), `{"from": "orders", `+rest+`}`).work
		}
		integers := with("int64 x = 2;")
		testkit.Equal(t, with("int32 x = 2; string note = 3;").Fingerprint, integers.Fingerprint)
		testkit.Equal(t, with("double x = 2;").Basis.Continues(integers.Basis), true)
		if with("string x = 2;").Basis.Continues(integers.Basis) {
			t.Errorf("a copy with %s goes on although x has become a string", rest)
		}
	}
}

// Hubs store a view's basis. If a new release computed another, each view of theirs would be rebuilt or would stop.
func TestTheStoredBasisOfADefinitionStaysTheSame(t *testing.T) {
	const definition = `{"from": "orders", "group_by": ["country"], "select": ["n=sum(qty)"]}`
	v := compileOne(t, fileWith(t, orderFields), definition)
	stored, err := json.Marshal(v.work.Basis, json.Deterministic(true))
	testkit.Must(t, err)
	testkit.Equal(t, string(stored), `{"definition":"000000000000000000000000",`+
		`"environment":"ac254eb6e8f58aeacb319bcc87508670","kinds":{"country":5,"qty":2}}`)
}
