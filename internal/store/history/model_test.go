package history_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

const modelKeep = 10 * time.Minute

// The long keys have the greatest length, differ only past the head, and have a character across the end of that.
var (
	longPrefix = "s/b/" + strings.Repeat("x", 395) + "é" + strings.Repeat("y", 108) + "/"
	modelKeys  = []string{"s/a", "s/a b", "s/a/1", "s/a/2", "s/b/1", "s/b/@h", longPrefix + "11", longPrefix + "12"}
	modelExprs = []string{"s/**", "s/a", "s/a/**", "s/*", "s/*/1", longPrefix + "*", longPrefix + "12"}
)

// model is what the history should be: the changes of the log, less the erased ones.
type model struct {
	*rig
	random  *rand.Rand
	volume  string
	read    uint64
	changes []timedChange
}

type timedChange struct {
	change.Change
	time time.Time
}

func TestTheHistoryEqualsTheLogThroughCrashesMovesAndErasures(t *testing.T) {
	for seed := range uint64(testkit.Scale(8, 1000)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			run(t, seed, func(r *rig) {
				m := &model{rig: r, random: rand.New(rand.NewPCG(seed, 0)), volume: "db"}
				r.define("s", "s/**", m.volume, modelKeep)
				time.Sleep(modelKeep)
				for step := range 250 {
					m.step(step)
				}
				// Once the window has passed, only the present values are left.
				time.Sleep(2 * modelKeep)
				m.check()
				db := map[string]*volume{"db": r.db, "other": r.other}[m.volume]
				for _, row := range db.rows("s") {
					if rowKey, _, _ := strings.Cut(row, "\x01 "); rowKey == row {
						t.Errorf("the row %q was not removed", row)
					}
				}
			})
		})
	}
}

func (m *model) key() string { return modelKeys[m.random.IntN(len(modelKeys))] }

func (m *model) past() time.Time {
	return time.Now().Add(-time.Duration(m.random.Int64N(int64(modelKeep - time.Minute))))
}

func (m *model) step(step int) {
	switch dice := m.random.IntN(100); {
	case dice < 35:
		m.commit(step)
	case dice < 42:
		old := time.Now().Add(-time.Duration(m.random.Int64N(int64(2 * modelKeep))))
		key := m.key()
		// The test of erasure has the late put of an erased key.
		if !strings.HasPrefix(key, "s/b") {
			m.late(key, fmt.Sprint("late", step), change.VersionAt(old))
		}
	case dice < 60:
		time.Sleep(time.Duration(m.random.Int64N(int64(modelKeep / 4))))
	case dice < 72:
		m.db.crashAfter(1 + m.random.IntN(8))
		m.other.crashAfter(1 + m.random.IntN(8))
	case dice < 76:
		m.Restart()
	case dice < 79:
		m.eraseOne()
	case dice < 81:
		m.volume = map[string]string{"db": "other", "other": "db"}[m.volume]
		move := edit("s")
		move.Drop = m.random.IntN(2) == 0
		m.defineWith(move, "s/**", m.volume, modelKeep)
	default:
		m.check()
	}
}

func (m *model) commit(step int) {
	changes := make([]change.Change, 1+m.random.IntN(5))
	for i := range changes {
		changes[i] = put(m.key(), fmt.Sprint(step, ".", i))
		switch m.random.IntN(6) {
		case 0:
			changes[i] = change.Change{Op: change.Delete, Key: m.key()}
		case 1:
			changes[i].Expires = time.Now().Add(time.Duration(1+m.random.IntN(200)) * time.Second).UnixMilli()
		}
	}
	time.Sleep(time.Millisecond)
	m.Commit(changes...)
}

func (m *model) eraseOne() {
	key := modelKeys[4+m.random.IntN(4)]
	present := m.erase(key).Present
	m.readLog()
	m.changes = slices.DeleteFunc(m.changes, func(c timedChange) bool {
		return c.Key == key && (present.IsZero() || present.After(c.Version))
	})
}

func (m *model) readLog() {
	entries, err := m.Partition.Feed.Read(m.t.Context(), m.read, 1<<30)
	testkit.Must(m.t, err)
	for _, entry := range entries {
		m.read = entry.Index
		for _, c := range entry.Commit.Changes {
			at := entry.Commit.Changes[0].Version.Wall()
			if c.Op == change.Expire {
				at = entry.Version.Wall().Add(time.Duration(1 - len(entry.Commit.Changes)))
			}
			if keyexpr.MustParse("s/**").Matches(c.Key) {
				m.changes = append(m.changes, timedChange{c, at})
			}
		}
	}
}

func (m *model) check() {
	m.t.Helper()
	keys := keyexpr.MustParse(modelExprs[m.random.IntN(len(modelExprs))])
	during := query.TimeRange{Since: m.past(), Until: time.Now().Add(-time.Millisecond)}
	at := m.past()
	records, err := m.records(keys.String(), during, 1+m.random.IntN(20))
	testkit.Must(m.t, err)
	values := m.at(keys.String(), at)
	m.readLog()

	var got, want, wantValues []string
	for _, c := range records {
		got = append(got, fmt.Sprint(c.Time.Wall(), c.Version, c.Op, c.Key, string(c.Value)))
	}
	// The changes of one key are in the log in the order of their versions.
	newest := map[string]*change.Change{}
	for _, c := range m.changes {
		if keys.Matches(c.Key) && c.Op != change.Expire && !c.time.After(at) {
			newest[c.Key] = &c.Change
		}
	}
	for key, c := range newest {
		if c.Live(at) {
			wantValues = append(wantValues, key+"="+string(c.Value))
		}
	}
	slices.Sort(wantValues)
	testkit.Equal(m.t, values, strings.Join(wantValues, " "))

	byTime := func(a, b timedChange) int { return cmp.Or(a.time.Compare(b.time), a.Version.Compare(b.Version)) }
	for _, c := range slices.SortedFunc(slices.Values(m.changes), byTime) {
		if keys.Matches(c.Key) && !c.time.Before(during.Since) && c.time.Before(during.Until) {
			want = append(want, fmt.Sprint(c.time, c.Version, c.Op, c.Key, string(c.Value)))
		}
	}
	testkit.Equal(m.t, strings.Join(got, "\n"), strings.Join(want, "\n"))
}
