package viewrunner_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
)

// model makes random changes and faults, and compares views with what plain code computes from the stored rows.
type model struct {
	*rig
	random *rand.Rand
	// least is the lowest x that the view "stats" takes.
	least int
}

func TestViewsEqualRecomputationThroughCrashes(t *testing.T) {
	testkit.SkipIfShort(t, "it takes seconds")
	for seed := range testkit.Scale(3, 300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &model{rig: newRig(t, 1+seed%3), random: rand.New(rand.NewPCG(uint64(seed), 7))}
				m.loseEvery.Store(7)
				m.writeSome(2000)
				m.redefine()
				for range 6 {
					for range 15 {
						m.step()
					}
					m.check()
				}
			})
		})
	}
}

func (m *model) redefine() {
	m.least = m.random.IntN(4) * 100
	stats := aggregateView(m.t, "stats", "in/*", aggregate.Spec{
		Where:   fmt.Sprint("x >= ", m.least),
		GroupBy: named("g"),
		Select:  named("n=count();s=sum(x);lo=min(x);hi=max(x);d=count_distinct(x);mid=quantile(x, 0.5)"),
		Having:  "n > 1",
	})
	total := aggregateView(m.t, "total", "stats/*", aggregate.Spec{Select: named("groups=count()")})
	m.set(stats, total, copyView())
}

func (m *model) key() string { return fmt.Sprint("in/", m.random.IntN(2500)) }

// change returns a random change. Half of all rows are in one group, and the others in many small ones.
func (m *model) change() change.Change {
	c := put(m.key(), `{"g":%d,"x":%d}`, m.random.IntN(2)*m.random.IntN(400), m.random.IntN(3000))
	switch m.random.IntN(12) {
	case 0, 1:
		return remove(c.Key)
	case 2:
		c.Expires = time.Now().UnixMilli() + m.random.Int64N(2000)
	case 3:
		return put(c.Key, `{"g":1,"x":5000.5,"y":"no whole number, so the copy fails"}`)
	}
	return c
}

func (m *model) writeSome(limit int) {
	changes := make([]change.Change, 1+m.random.IntN(limit))
	for i := range changes {
		changes[i] = m.change()
	}
	m.write(changes...)
}

func (m *model) step() {
	n := m.nodes[m.random.IntN(len(m.nodes))]
	switch m.random.IntN(14) {
	case 0:
		m.writeSome(1500)
	case 1, 2:
		n.failAfter(m.random.IntN(12))
		if m.random.IntN(3) == 0 {
			m.redefine()
		}
		m.writeSome(300)
		m.writeSome(3)
		synctest.Wait()
		n.restart()
	case 3:
		n.restart()
	case 4:
		m.redefine()
	case 5:
		time.Sleep(time.Duration(m.random.IntN(1000)) * time.Millisecond)
	case 6:
		keys := engine.Selection{Keys: keyexpr.MustParse(fmt.Sprintf("in/%d$*", 1+m.random.IntN(30)))}
		_, err := n.Partition.Wildcards.Apply(m.t.Context(), sequencer.Dedup{}, "", keys, remove(""))
		testkit.Must(m.t, err)
	case 7, 8:
		// This put comes late, and loses if its key has changed since its version.
		late := put(m.key(), `{"g":2,"x":%d}`, m.random.IntN(3000))
		late.Version = change.VersionAt(time.Now().Add(-time.Duration(m.random.IntN(2000)) * time.Millisecond))
		engine.Classify(&late)
		_, err := m.nodeOf(late.Key).Partition.Merge(m.t.Context(), []change.Commit{{Changes: []change.Change{late}}})
		testkit.Must(m.t, err)
	default:
		m.writeSome(5)
	}
}

func (m *model) check() {
	time.Sleep(5 * time.Second) // Every expiry is logged by then.
	rows := m.stored("in/*", m.end())
	slices.SortFunc(rows, func(a, b change.Change) int {
		return cmp.Or(a.Version.Compare(b.Version), cmp.Compare(a.Key, b.Key))
	})
	groups := map[int][]float64{}
	copies := map[string]string{}
	var uncopied int64
	for _, row := range rows {
		var o struct {
			G int     `json:"g"`
			X float64 `json:"x"`
		}
		testkit.Must(m.t, json.Unmarshal(row.Value, &o))
		if o.X >= float64(m.least) {
			groups[o.G] = append(groups[o.G], o.X)
		}
		if o.X == float64(int(o.X)) {
			copies[fmt.Sprint("copy/", o.X)] = string(row.Value)
		} else {
			uncopied++
		}
	}
	stats := statsOf(groups)
	testkit.Equal(m.t, m.read("total/*"), map[string]string{"total/all": fmt.Sprintf(`{"groups":%d}`, len(stats))})
	testkit.Equal(m.t, m.read("stats/*"), stats)
	testkit.Equal(m.t, m.read("copy/*"), copies)
	testkit.Equal(m.t, m.status("copy").FailedRows, uncopied)
}

func statsOf(groups map[int][]float64) map[string]string {
	stats := map[string]string{}
	for g, xs := range groups {
		if len(xs) < 2 {
			continue
		}
		slices.Sort(xs)
		sum := 0.0
		for _, x := range xs {
			sum += x
		}
		text, _ := json.Marshal(sum)
		stats[fmt.Sprint("stats/", g)] = fmt.Sprintf(`{"g":%d,"n":%d,"s":%s,"lo":%v,"hi":%v,"d":%d,"mid":%v}`,
			g, len(xs), text, xs[0], xs[len(xs)-1], len(slices.Compact(slices.Clone(xs))), xs[(len(xs)-1)/2])
	}
	return stats
}
