package packed

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// records is a catalog that counts its reads.
type records struct {
	commitlog.Catalog
	byKey map[string][]byte
	reads int
}

func (r *records) Get(key string) ([]byte, error) {
	r.reads++
	return r.byKey[key], nil
}

// model is a Map beside a plain one.
type model struct {
	t      *testing.T
	stored records
	packed Map
	plain  map[string]string
}

func newModel(t *testing.T) *model {
	m := &model{t: t, stored: records{byKey: map[string][]byte{}}, plain: map[string]string{}}
	m.packed = Map{Catalog: &m.stored, Prefix: "p/", Manifest: new(Manifest)}
	return m
}

// log stores records, and then starts again from the manifest's JSON.
func (m *model) log(list []commitlog.Record, err error) {
	testkit.Must(m.t, err)
	for _, r := range list {
		m.stored.byKey[r.Key] = r.Value
		if r.Value == nil {
			delete(m.stored.byKey, r.Key)
		}
	}
	text, err := json.Marshal(m.packed.Manifest)
	testkit.Must(m.t, err)
	m.packed.Manifest = new(Manifest)
	testkit.Must(m.t, json.Unmarshal(text, m.packed.Manifest))
}

// set gives each of some keys a value, and checks the one that it had.
func (m *model) set(keys []string, value func() string) {
	visited := 0
	keyOf := func(i int) []byte { return []byte(keys[i]) }
	m.log(m.packed.Update(len(keys), keyOf, func(key, old []byte, items []int) ([]byte, error) {
		if string(old) != m.plain[string(key)] || keys[items[len(items)-1]] != string(key) {
			m.t.Fatalf("%s has %q, and should have %q", key, old, m.plain[string(key)])
		}
		visited += len(items)
		next := value()
		m.plain[string(key)] = next
		if next == "" {
			delete(m.plain, string(key))
		}
		return []byte(next), nil
	}))
	testkit.Equal(m.t, visited, len(keys))
}

func (m *model) checkScan() {
	got := map[string]string{}
	count := 0
	for cursor := uint64(0); ; {
		entries, next, err := m.packed.Scan(cursor)
		testkit.Must(m.t, err)
		for _, e := range entries {
			got[string(e.Key)] = string(e.Value)
		}
		count += len(entries)
		if cursor = next; cursor == 0 {
			break
		}
	}
	if count != len(m.plain) || !maps.Equal(got, m.plain) {
		m.t.Fatalf("a scan gave %d entries, which are not the map's %d", count, len(m.plain))
	}
}

func numbered(from, to int) (keys []string) {
	for n := from; n < to; n++ {
		keys = append(keys, fmt.Sprint("key/", n))
	}
	return keys
}

func TestAMapKeepsItsEntriesThroughCompactionAndFreesDeletedOnes(t *testing.T) {
	const keys = 30_000
	random := rand.New(rand.NewPCG(1, 2))
	m := newModel(t)
	merges := 0
	for step := range 200 {
		batch := make([]string, 1+random.IntN([]int{3, 100, 9000}[step%3]))
		for i := range batch {
			batch[i] = fmt.Sprint("key/", random.IntN(keys))
		}
		m.set(batch, func() string { return strings.Repeat(fmt.Sprint(step), random.IntN(30)) })
		for n := random.IntN(4); n > 0 && m.packed.NeedsCompaction() || m.packed.Overdue(); n-- {
			m.log(m.packed.Compact())
			merges++
		}
		if step%50 == 0 {
			m.checkScan()
		}
	}
	m.checkScan()
	m.set(numbered(0, keys), func() string { return "" })
	for m.packed.NeedsCompaction() {
		m.log(m.packed.Compact())
	}
	m.checkScan()
	if merges == 0 || len(m.stored.byKey) > 0 {
		t.Fatalf("%d steps of compaction left %d records of an empty map", merges, len(m.stored.byKey))
	}
}

func TestNewKeysCostFewReadsAndFewRecords(t *testing.T) {
	m := newModel(t)
	for run := range 5 {
		m.stored.reads = 0
		m.set(numbered(run*20_000, (run+1)*20_000), func() string { return "a contribution of some size" })
	}
	if m.stored.reads > 100 || len(m.stored.byKey) > 1000 {
		t.Fatalf("the last 20,000 keys took %d reads, and all have %d records", m.stored.reads, len(m.stored.byKey))
	}
}

func TestKeysWithOneHashAreKeptApart(t *testing.T) {
	m := newModel(t)
	const a, b = "key/840393", "key/1261094"
	testkit.Equal(t, m.packed.hash([]byte(a)), m.packed.hash([]byte(b)))
	count := 0
	value := func() string {
		count++
		return fmt.Sprint(count)
	}
	m.set([]string{a, b, a, b, b}, value)
	m.set([]string{b, a}, value)
	m.set([]string{a}, value)
	m.set([]string{b}, value)
	m.checkScan()
	testkit.Equal(t, count, 6)
}
