package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// pagesOf returns the keys and the values of at most some pages of a query, or the error.
func pagesOf(t *testing.T, c *client.Client, text string, pages int) string {
	t.Helper()
	q, err := query.Parse([]byte(text))
	if err != nil {
		return err.Error()
	}
	var answer strings.Builder
	for range pages {
		page, err := c.Query(t.Context(), *q)
		if err != nil {
			return fmt.Sprintf("[%s] %v", wire.CodeOf(err), err)
		}
		for _, row := range page.Results {
			answer.WriteString(row.Key + string(row.Bytes()))
		}
		q.Token = page.Token
		if q.Token == "" {
			break
		}
	}
	return answer.String()
}

func TestAggregatesAndComputedColumnsSpanStoragesAndPages(t *testing.T) {
	h := hubtest.Start(t, "storages: [{name: one, keys: 'o/1', indexes: [price]}]")
	h.Define("o", "o/{id}", `int32 id = 1; string country = 2; google.type.Decimal price = 3;
		google.protobuf.Timestamp at = 4; repeated string tags = 5;`)
	h.Load("o", "id,country,price,at\n1,DE,1.50,2025-06-15T09:10:00Z\n2,US,7,2025-06-15T09:40:00Z\n"+
		"3,DE,2.25,2025-06-15T10:05:00Z\n4,FR,,2025-06-15T10:06:00Z\n")
	h.Set("j/1", `{"x": 1}`, "j/2", `{"x": "two"}`)
	for _, c := range []struct{ keys, members, want string }{
		{"o/*", `"group_by": ["country"], "select": {"n": "count()", "sum": "sum(price)"}`,
			`{"country":"DE","n":2,"sum":3.75}{"country":"FR","n":1,"sum":null}{"country":"US","n":1,"sum":7}`},
		{"o/*", `"group_by": ["country"], "select": ["n=count()"], "sort": [{"key": "n", "order": "DESC"}]`,
			`{"country":"DE","n":2}{"country":"FR","n":1}{"country":"US","n":1}`},
		{"o/*", `"filter": "at < '2025-06-15 10:06'",
		  "group_by": {"h": "date_trunc('hour', at)"}, "having": "count() > 1"`,
			`{"h":"2025-06-15T09:00:00.000000000Z"}`},
		{"o/*", `"filter": "id > 9", "select": {"n": "count()", "top": "max(price)"}`, `{"n":0,"top":null}`},
		{"none/*", `"group_by": ["x"]`, ``},
		{"o/*", `"filter": "id = 2", "group_by": ["country"], "select": ["country", "n=count()"]`,
			`{"country":"US","n":1}`},
		{"o/*", `"select": {"left": "10 - price"}, "sort": [{"key": "left"}]`,
			`o/4{"left":null}o/2{"left":3}o/3{"left":7.75}o/1{"left":8.50}`},
		{"o/*", `"filter": "id < 3", "select": {"id": "country", "country": "id"},
		  "sort": [{"key": "id", "order": "DESC"}]`,
			`o/2{"id":"US","country":2}o/1{"id":"DE","country":1}`},
		{"o/*", `"filter": "id < 3", "select": {"k": "key()"}, "sort": [{"key": "at", "order": "DESC"}]`,
			`o/2{"k":"o/2"}o/1{"k":"o/1"}`},
		{"o/*", `"storage": "one", "select": ["n=count()"]`, `{"n":1}`},
	} {
		for _, cached := range []bool{false, true} {
			h.Columns.Force(cached)
			text := fmt.Sprintf(`{"keys": %q, %s, "page": {"limit": 1}}`, c.keys, c.members)
			testkit.Equal(t, pagesOf(t, h.Client, text, 10), c.want)
		}
	}
	for _, c := range []struct{ keys, members, want string }{
		{"o/*", `"group_by": ["contry"]`, `did you mean "country"`},
		{"o/*", `"select": ["sum(country)"]`, `stream o: select`},
		{"o/*", `"group_by": ["country"], "sort": [{"key": "price"}]`, `"price" is none of country`},
		{"o/*", `"select": ["id"], "sort": [{"key": "prize"}]`, `did you mean "price"`},
		{"o/*", `"select": ["id"], "having": "id > 1"`, `having`},
		{"o/*", `"group_by": ["id"], "page": {"token": "1.AAAAAAAAAAAAAA"}`, `token is damaged`},
		{"j/*", `"select": ["sum(x)"]`, `key "j/2"`},
		{"j/*", `"select": {"y": "x + 1"}`, `key "j/2"`},
		{"j/*", `"select": {"y": "x + 1"}, "sort": [{"key": "y"}]`, `key "j/2"`},
		{"j/*", `"filter": "x + 1 > 0", "select": ["count()"]`, `key "j/2"`},
	} {
		got := pagesOf(t, h.Client, fmt.Sprintf(`{"keys": %q, %s}`, c.keys, c.members), 1)
		if !strings.HasPrefix(got, "["+string(wire.Invalid)) || !strings.Contains(got, c.want) {
			t.Errorf("%s gives %s, want an error with %s", c.members, got, c.want)
		}
	}
}

func TestAnAggregateCoversOnlyTheKeysThatItsTokenMayRead(t *testing.T) {
	h := guarded(t, "")
	h.Set("a/x/1", `{"n": 1}`, "a/x/2", `{"n": 2}`, "a/y/1", `{"n": "secret"}`)
	reader := h.As(token(t, h, "reader", "read a/x/*"))
	ask := func(members string) string { return pagesOf(t, reader, `{"keys": "a/**", `+members+"}", 1) }
	for _, cached := range []bool{false, true} {
		h.Columns.Force(cached)
		testkit.Equal(t, ask(`"select": ["s=sum(n)", "c=count()"]`), `{"s":3,"c":2}`)
		testkit.Equal(t, ask(`"select": ["c=count()"]`), `{"c":2}`)
		testkit.Equal(t, ask(`"sort": [{"key": "n"}]`), `a/x/1{"n": 1}a/x/2{"n": 2}`)
	}
	refusal := ask(`"group_by": {"h": "hmac(n, 'pepper')"}`)
	testkit.Equal(t, strings.HasPrefix(refusal, "["+string(wire.Forbidden)), true)
}

// The cache keeps a value as JSON while it is a recent change, and if its segment has a value that does not pack.
func TestADirectPutFiltersAndSortsAlikeWhereverTheCacheKeepsIt(t *testing.T) {
	h := hubtest.Start(t, "")
	h.Define("t", "t/{id}", `int32 id = 1; google.protobuf.Timestamp at = 2; optional double d = 3;
		google.type.Decimal m = 4; optional int64 i = 5; google.type.Date day = 6;`)
	h.Load("t", "id,at,d,m,i,day\n1,2026-01-01T03:00:00Z,0.1,2,2,2026-01-01\n"+
		"2,9999-12-31T00:00:00Z,NaN,9,9,9999-12-31\n")
	answers := func(cached bool) (all []string) {
		h.Columns.Force(cached)
		for _, members := range []string{
			`"sort": [{"key": "at"}]`,
			`"sort": [{"key": "d", "order": "DESC"}, {"key": "id"}]`,
			`"sort": [{"key": "m"}]`,
			`"sort": [{"key": "i"}]`,
			`"sort": [{"key": "day"}]`,
			`"filter": "at > '2026-01-01T02:00:00Z'", "select": ["count()"]`,
			`"filter": "at = '2026-01-01T05:00:00Z'", "select": ["count()"]`,
			`"filter": "d = 0.1", "select": ["count()"]`,
			`"filter": "m > 3", "select": ["count()"]`,
			`"filter": "i > 3", "select": ["count()"]`,
			`"filter": "day = '2026-01-01'", "select": ["count()"]`,
		} {
			all = append(all, pagesOf(t, h.Client, `{"keys": "t/*", `+members+`, "page": {"limit": 1}}`, 9))
		}
		return all
	}
	answers(true) // The columns exist before the puts.
	h.Set("t/3", `{"id": 3, "at": "2026-01-01T10:00:00+09:00", "d": 0.10000000000000001, "m": "5", "i": "5"}`,
		"t/4", `{"id": 4, "at": "2026-01-01T05:00:00Z", "m": 4e0, "i": 4.0, "day": "2026-01-01T00:00:00Z"}`)
	recent := answers(true)
	h.Columns.Clear()
	rebuilt := answers(true)
	h.Columns.Clear()
	want := answers(false)
	testkit.Equal(t, recent, want)
	testkit.Equal(t, rebuilt, want)
}

// The columns of a stream's fields have the schema's types, which the random queries of package storagetest lack.
func TestTypedQueriesAnswerAlikeWithTheCacheColdWarmAndHalfEvicted(t *testing.T) {
	testkit.SkipIfShort(t, "it runs hundreds of queries")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	fields := []struct {
		name  string
		value func() string
	}{
		{"i", func() string { return fmt.Sprint(random.IntN(4000) - 2000) }},
		{"d", func() string { return fmt.Sprint(random.NormFloat64()) }},
		{"f", func() string { return pick("0.1", "-0.0", "0", "1e30", "NaN", "Infinity", "-Infinity", "2.5") }},
		{"m", func() string { return fmt.Sprintf("%.*f", random.IntN(3), 100*random.NormFloat64()) }},
		{"s", func() string { return fmt.Sprint(pick("a", "é", "Z"), random.IntN(1e5)) }},
		{"e", func() string { return pick("NEW", "PAID") }},
		{"b", func() string { return pick("true", "false") }},
		{"day", func() string { return pick("1500-01-01", "2025-06-15", "2025-06-16", "9999-12-31") }},
		{"at", func() string { return time.Unix(random.Int64N(4e9)-1e9, 5e8).UTC().Format(time.RFC3339Nano) }},
	}
	h := hubtest.Start(t, "")
	h.Define("t", "t/{id}", `enum E {NEW = 0; PAID = 1;} int32 id = 1; optional int64 i = 2; optional double d = 3;
		optional float f = 4; google.type.Decimal m = 5; optional string s = 6; optional E e = 7; optional bool b = 8;
		google.type.Date day = 9; google.protobuf.Timestamp at = 10;`)
	var csv strings.Builder
	csv.WriteString("id,i,d,f,m,s,e,b,day,at\n")
	for id := range 1500 {
		fmt.Fprint(&csv, id)
		for _, field := range fields {
			csv.WriteString("," + pick(field.value(), field.value(), field.value(), ""))
		}
		csv.WriteString("\n")
	}
	testkit.Equal(t, h.Load("t", csv.String()).Accepted, 1500)
	name := func() string { return fields[random.IntN(len(fields))].name }
	rounds := testkit.Scale(120, 5000)
	for n := range rounds {
		if n == rounds*2/3 {
			// A direct put need not have the spellings and the types of the schema.
			h.Set("t/9001", `{"at": "2025-06-15T17:06:40+02:00", "f": 0.10000000000000001}`,
				"t/9002", `{"at": "2025-06-15T16:00:00.000000000Z", "i": "many", "f": 0.1, "s": 1, "b": []}`)
		}
		tested := fields[random.IntN(len(fields))]
		operator := pick("=", "!=", "<", "<=", ">", ">=")
		if tested.name == "e" || tested.name == "b" {
			operator = "="
		}
		filter := fmt.Sprintf("%s %s '%s' or %s is null", tested.name, operator, tested.value(), name())
		shape := fmt.Sprintf(`"sort": [{"key": %q, "order": %q}, {"key": %q}]`, name(), pick("ASC", "DESC"), name())
		switch n % 4 {
		case 0:
			const groups = `"group_by": {"g": %q}, "select": ["count()", "sum(d)", "sum(m)", "max(%s)"]`
			shape = fmt.Sprintf(groups, name(), name())
		case 1:
			const computed = `"select": {"v": "coalesce(%s, null)"}, "sort": [{"key": "v", "order": %q}]`
			shape = fmt.Sprintf(computed, name(), pick("ASC", "DESC"))
		}
		limit := 1 + random.IntN(60)
		text := fmt.Sprintf(`{"keys": "t/*", "filter": %q, %s, "page": {"limit": %d}}`, filter, shape, limit)
		h.Columns.Force(false)
		h.Columns.Clear()
		want := pagesOf(t, h.Client, text, 4)
		if strings.Contains(want, `"t/900`) {
			continue // An expression fails on such a put, and may name either.
		}
		if strings.HasPrefix(want, "[") && !strings.Contains(want, "stream t:") {
			t.Fatalf("%s: %s", text, want)
		}
		h.Columns.Force(true)
		for _, state := range []string{"cold", "warm", "half evicted"} {
			if state == "half evicted" {
				h.Columns.Evict(0.5)
			}
			if got := pagesOf(t, h.Client, text, 4); got != want {
				t.Fatalf("%s\ngives, with the cache %s,\n%.2000s\nand without it\n%.2000s", text, state, got, want)
			}
		}
	}
	if hits := h.Columns.Status().Hits; hits < 300 {
		t.Fatalf("only %d scans used the cache", hits)
	}
}

func TestQueriesOnTheCacheNeverSeeHalfACommitAndSeeEachAcknowledgedOne(t *testing.T) {
	h := hubtest.Start(t, "")
	h.Columns.Force(true)
	h.Set("a/1", `{"n": 1000000}`, "a/2", `{"n": 1000000}`, "a/3", `{"n": 0}`)
	stop := runConcurrently(1, func(_, n int) {
		h.Set("a/1", fmt.Sprintf(`{"n": %d}`, 1000000+n), "a/2", fmt.Sprintf(`{"n": %d}`, 1000000-n))
	})
	defer stop()
	for n := range 200 {
		h.Set("a/3", fmt.Sprintf(`{"n": %d}`, n))
		sum := pagesOf(t, h.Client, `{"keys": "a/*", "select": ["s=sum(n)"]}`, 1)
		testkit.Equal(t, sum, fmt.Sprintf(`{"s":%d}`, 2000000+n))
		page := pagesOf(t, h.Client, `{"keys": "a/*", "sort": [{"key": "n", "order": "DESC"}]}`, 1)
		var key, first, second, third int
		_, err := fmt.Sscanf(page, `a/%d{"n": %d}a/%d{"n": %d}a/3{"n": %d}`, &key, &first, &key, &second, &third)
		testkit.Must(t, err)
		testkit.Equal(t, []int{first + second, third}, []int{2000000, n})
	}
}

func TestGroupsBeyondMemorySpillAndBeyondTheDiskLimitFail(t *testing.T) {
	testkit.SkipIfShort(t, "it groups more than fits in memory")
	// The first query spills 30 to 60 MB, as equal values may or may not meet in one table, and the second over 120.
	h := hubtest.Start(t, "memory: 256MiB\nspill_limit: 80MiB")
	for part := range 30 {
		var pairs []string
		for n := range 100 {
			pairs = append(pairs, fmt.Sprint("g/", part, "-", n), fmt.Sprintf(`{"s": "%d-%010000d"}`, n, part/2))
		}
		h.Set(pairs...)
	}
	grouped := `{"keys": "g/*", "select": {"n": "count_distinct(s)", "m": "count_distinct(concat(s, %s))"}}`
	testkit.Equal(t, pagesOf(t, h.Client, fmt.Sprintf(grouped, "'x'"), 1), `{"n":1500,"m":1500}`)
	sorted := `{"keys": "g/*", "group_by": ["s"], "select": ["n=count()"], "having": "min(key()) = 'g/6-7'",
		"sort": [{"key": "n"}]}`
	testkit.Equal(t, pagesOf(t, h.Client, sorted, 1), fmt.Sprintf(`{"s":"7-%010000d","n":2}`, 3))
	refusal := pagesOf(t, h.Client, fmt.Sprintf(grouped, "s, s, key()"), 1)
	testkit.Equal(t, strings.Contains(refusal, "spill_limit"), true)
	testkit.Equal(t, pagesOf(t, h.Client, `{"keys": "g/*", "select": ["n=count()"]}`, 1), `{"n":3000}`)
}
