package storagetest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

var (
	long = strings.Repeat("x", 300)

	plainScalars = []string{
		`null`, `true`, `false`, `0`, `1`, `1.0`, `-1`, `9`, `10`, `1e2`, `100`, `0.1`, `-2.5`, `1000000`,
		`""`, `"10"`, `"a"`, `"A"`, `"a "`, `"ab"`, `"b"`, `"null"`, `"true"`,
	}
	hardStrings = []string{
		`"\u0061"`, `"a\u0000"`, `"a\u0000b"`, `"é"`, `"e\u0301"`, `"😀"`, `"\uFFFD"`, `"\uffff"`, `"\ud800"`,
		`"$a"`, `"%"`, `"_"`, `"a.*"`, `"'); --"`, `"\\"`, `"\""`, `"a\n"`,
		`"` + long + `"`, `"` + long + `a"`, `"` + long + `b"`, `"` + long[:252] + `"`,
	}
	hardNumbers = []string{
		`-0`, `9007199254740992`, `9007199254740993`, `-9223372036854775808`, `18446744073709551615`,
		`0.10000000000000001`, `1234567890123456789012345678901234567890`, `1234567890123456789012345678901234567891`,
		`1e400`, `-1e400`, `1e-400`, `0.3E1`,
	}
	commonNames = []string{"a", "b", "c"}
	hardNames   = []string{"A", "$a", "a.b", "it's", `q"\`, "😀", "0", "", "n\x00", "_id", "a b", "*"}

	keyExprs = map[string]*regexp.Regexp{
		"**":     regexp.MustCompile(`^[^@]*$`),
		"a/*":    regexp.MustCompile(`^a/[^/@]+$`),
		"a/**":   regexp.MustCompile(`^a(/[^@]*)?$`),
		"*/*/x":  regexp.MustCompile(`^[^/@]+/[^/@]+/x$`),
		"a/1$*":  regexp.MustCompile(`^a/1[^/]*$`),
		"a/7":    regexp.MustCompile(`^a/7$`),
		"%_.(/*": regexp.MustCompile(`^%_\.\(/[^/@]+$`),
	}
	keyExprNames = []string{"**", "**", "a/*", "a/*", "a/*", "a/**", "*/*/x", "a/1$*", "a/7", "%_.(/*"}
	keyFormats   = []string{"a/%d", "a/%d", "a/%d", "a/%d ", "A/%d", "a/%d/x", "a/@%d", "a-%d", "%%_.(/%d", "a/é%d"}
)

// generator makes random documents and queries. It seldom picks the hard values, which a driver cannot push down,
// so that most queries exercise the database's own filters and sorts.
type generator struct{ *rand.Rand }

func (g generator) one(of []string) string { return of[g.IntN(len(of))] }

func (g generator) scalar() string {
	switch g.IntN(10) {
	case 0:
		return g.one(hardStrings)
	case 1:
		return g.one(hardNumbers)
	}
	return g.one(plainScalars)
}

func (g generator) name() string {
	if g.IntN(8) == 0 {
		return g.one(hardNames)
	}
	return g.one(commonNames)
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// several calls part a random number of times, up to most, and joins the results with commas.
func (g generator) several(most int, part func() string) string {
	parts := make([]string, g.IntN(most+1))
	for i := range parts {
		parts[i] = part()
	}
	return strings.Join(parts, ",")
}

func (g generator) object(depth int) string {
	var used []string
	return "{" + g.several(5, func() string {
		name := g.name()
		for slices.Contains(used, name) && g.IntN(20) > 0 {
			name = g.name()
		}
		used = append(used, name)
		return quote(name) + g.one([]string{":", ":", ":", " : "}) + g.value(depth+1)
	}) + "}"
}

func (g generator) value(depth int) string {
	switch roll := g.IntN(10); {
	case roll == 0 && depth < 3:
		return "[" + g.several(3, func() string { return g.value(depth + 1) }) + "]"
	case roll == 1 && depth < 3:
		return g.object(depth)
	}
	return g.scalar()
}

func (g generator) change(n int) change.Change {
	key := fmt.Sprintf(g.one(keyFormats), g.IntN(15))
	if g.IntN(100) == 0 {
		key = "a"
	}
	c := put(key, n, g.object(0))
	switch g.IntN(20) {
	case 0, 1:
		c = tombstone(key, n)
	case 2:
		c = put(key, n, g.one([]string{"", "\xff\x00", `{"a":1`, g.value(0)}))
	case 3, 4:
		c.Expires = now.UnixMilli() + int64(g.IntN(2))
	}
	return c
}

func (g generator) path() (names []string, text string) {
	var parts []string
	for range 1 + g.IntN(6)/5 {
		names = append(names, g.name())
		parts = append(parts, strings.NewReplacer(`\`, `\\`, ".", `\.`).Replace(names[len(names)-1]))
	}
	return names, quote(strings.Join(parts, "."))
}

// filter returns a random filter as JSON, and the model's function that evaluates it.
func (g generator) filter(depth int) (text string, passes func(document any) bool) {
	ops := []string{
		"EQ", "EQ", "EQ", "NEQ", "GT", "GTE", "LT", "LTE", "IN", "PREFIX", "CONTAINS", "EXISTS", "EXPR", "EXPR",
		"NOT", "NOT", "AND", "AND", "AND", "OR", "OR",
	}
	if depth > 2 {
		ops = ops[:slices.Index(ops, "NOT")]
	}
	op := g.one(ops)
	operand := g.scalar()
	path, name := g.path()
	switch op {
	case "NOT":
		text, inner := g.filter(depth + 1)
		return `{"NOT":` + text + "}", func(document any) bool { return !inner(document) }
	case "AND", "OR":
		leftText, left := g.filter(depth + 1)
		rightText, right := g.filter(depth + 1)
		return fmt.Sprintf(`{%q:[%s,%s]}`, op, leftText, rightText), func(document any) bool {
			return left(document) && right(document) || op == "OR" && (left(document) || right(document))
		}
	case "EXPR":
		text, passes := g.expression()
		return `{"EXPR":` + quote(text) + "}", passes
	case "EXISTS":
		return `{"EXISTS":` + name + "}", func(document any) bool {
			_, found := lookup(document, path)
			return found
		}
	case "IN":
		operand = "[" + g.several(5, g.scalar) + "]"
	case "PREFIX":
		operand = g.one(append([]string{`""`, `"a"`, `"a"`, `"1"`, `"x"`}, hardStrings...))
	}
	decoded := decode([]byte(operand))
	return fmt.Sprintf(`{%q:{%s:%s}}`, op, name, operand), func(document any) bool {
		value, _ := lookup(document, path)
		return holds(op, value, decoded)
	}
}

// selection returns the keys and the filter of a random query, without its closing brace, and the rows that pass.
func (g generator) selection(rows []modelRow) (text string, selected []modelRow) {
	keys := g.one(keyExprNames)
	text = `{"keys":` + quote(keys)
	passes := func(any) bool { return true }
	if g.IntN(6) > 0 {
		var filter string
		filter, passes = g.filter(0)
		text += `,"filter":` + filter
	}
	return text, slices.DeleteFunc(slices.Clone(rows), func(row modelRow) bool {
		return !keyExprs[keys].MatchString(row.key) || !passes(row.document)
	})
}

// query returns a random query without its closing brace, and the keys that the query must return, in order.
func (g generator) query(rows []modelRow) (text string, want []string) {
	text, rows = g.selection(rows)
	var terms []modelTerm
	text += `,"sort":[` + g.several(2, func() string {
		path, name := g.path()
		sign := 1 - 2*g.IntN(2)
		terms = append(terms, modelTerm{path, sign})
		return fmt.Sprintf(`{"key":%s,"order":%q}`, name, map[int]string{1: "ASC", -1: "DESC"}[sign])
	}) + "]"
	sortRows(rows, terms)
	for _, row := range rows {
		want = append(want, row.key)
	}
	return text, want
}

// agreesWithModel runs 2,000 queries, or 100,000 in a soak run, each to its last page. A fifth of them aggregate.
// Some go through the column cache too, which is by turns cold, warm and half evicted.
func agreesWithModel(t *testing.T, h Harness) {
	const queriesPerRound = 100
	for round := range testkit.Scale(2000, 100_000) / queriesPerRound {
		t.Run(fmt.Sprint("seed ", round), func(t *testing.T) {
			g := generator{rand.New(rand.NewPCG(uint64(round), 0))}
			s := open(t, h, [][]string{nil, {"a", "b,c"}, nil, {"a,b", "c", "a.b"}}[round%4]...)
			rows := g.write(s)
			cache, source := newCache(s)
			for n := range queriesPerRound {
				check := g.rowCheck
				if n%5 == 0 {
					check = g.groupCheck
				}
				run := check(s, rows)
				s.cache = nil
				fromDriver := run()
				if !h.Volume.Traits().InProcess && n%11 != 0 {
					continue
				}
				switch n % 3 {
				case 0:
					cache.Clear()
				case 2:
					cache.Evict(0.5)
				}
				s.cache = source
				testkit.Equal(t, run(), fromDriver)
			}
			status := cache.Status()
			testkit.Equal(t, status.Hits+status.Builds > 0, true)
			testkit.Must(t, s.Reset(t.Context()))
		})
	}
}

// write applies random changes in shuffled order, and returns the live rows.
func (g generator) write(s *store) (rows []modelRow) {
	changes := make([]change.Change, 250)
	newest := map[string]change.Change{}
	for i := range changes {
		changes[i] = g.change(i + 1)
		newest[changes[i].Key] = changes[i]
	}
	g.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
	for part := range slices.Chunk(changes, 40) {
		s.apply(part...)
	}
	for key, c := range newest {
		if c.Op == change.Put && c.Expires != now.UnixMilli() {
			rows = append(rows, modelRow{key, decode(c.Value)})
		}
	}
	return rows
}

// rowCheck returns a function that runs one random query, as a count or page by page, and compares the answer with the
// model's. It returns the page tokens, which must not depend on how the rows were read.
func (g generator) rowCheck(s *store, rows []modelRow) func() []string {
	text, all := g.query(rows)
	if g.IntN(6) == 0 {
		return func() []string {
			if got := s.query(text+`,"count":true}`, "").count; got != len(all) {
				s.t.Fatalf("%s}\ncounts %d, want %d", text, got, len(all))
			}
			return nil
		}
	}
	limit := 1 + len(all)/5 + g.IntN(1+len(all))
	text += fmt.Sprintf(`,"page":{"limit":%d}}`, limit)
	return func() (tokens []string) {
		want := all
		for token := ""; ; {
			page := s.query(text, token)
			n := min(limit, len(want))
			if !slices.Equal(page.keys, want[:n]) || (page.token == "") != (n == len(want)) {
				s.t.Fatalf("%s\nafter token %q, with cache %t, gives %q and token %q\nwant a page of %q",
					text, token, s.cache != nil, page.keys, page.token, want)
			}
			token = page.token
			want = want[n:]
			if token == "" {
				return tokens
			}
			tokens = append(tokens, token)
		}
	}
}
