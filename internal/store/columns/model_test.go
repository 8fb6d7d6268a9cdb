package columns

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// model makes random changes and requests.
type model struct {
	*rig
	random *rand.Rand
	keys   int
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (m *model) key() string {
	return fmt.Sprintf(oneOf(m.random, "t/a/%d", "t/a/%d", "t/b/%d", "t/%d", "t/%d/elsewhere", "t/@%d", "u/%d"),
		m.random.IntN(m.keys))
}

func (m *model) value() string {
	random := m.random
	if random.IntN(50) == 0 {
		return oneOf(random, "not JSON", "", "7", `[{"n": 1}]`, `{"n": null, "s": null}`)
	}
	mixed := oneOf(random, `1`, `1.0`, `"1"`, `null`, `true`, `[1, 2]`, `{"a": 1}`, `1e400`, `12345678901234567890123`)
	return fmt.Sprintf(`{"n": %d, "s": "%s", "d": %s, "u": "user\u00e9 %d", "o": {"b": %t}, "m": %s, "at": "%s"}`,
		random.IntN(1000)-500, oneOf(random, "DE", "US", ""), oneOf(random, "1", "2.5", "3.25", "0.10"), random.Int(),
		random.IntN(2) == 0, mixed, time.Unix(1.7e9+random.Int64N(3e7), 0).UTC().Format(time.RFC3339))
}

func (m *model) write(count int) {
	var changes []change.Change
	for range count {
		c := put(m.key(), m.value())
		switch m.random.IntN(12) {
		case 0:
			c = change.Change{Op: oneOf(m.random, change.Delete, change.Expire), Key: c.Key}
		case 1:
			c.Expires = time.Now().Add(time.Duration(m.random.IntN(5000)) * time.Millisecond).UnixMilli()
		}
		if m.random.IntN(6) == 0 {
			c.Version = change.VersionAt(time.Now().Add(-time.Duration(m.random.Int64N(20e9))))
			c.Version.Node = 2 * m.random.Uint32N(4)
		}
		changes = append(changes, c)
	}
	m.commit(changes...)
}

func (m *model) request() batch.Request {
	r := request(oneOf(m.random, "**", "t/**", "t/**", "t/a/*", "t/*/1$*", "t/*"))
	for range m.random.IntN(4) {
		r.Inputs = append(r.Inputs, oneOf(m.random,
			input("n", expr.Any), input("n", expr.Int), input("n", expr.Double), input("s", expr.String),
			input("d", expr.Any), input("d", expr.Decimal), input("d", expr.Int), input("u", expr.Any),
			input("o", expr.Any), input("o.b", expr.Bool), input("m", expr.Any), input("at", expr.Timestamp),
			input("absent", expr.Any), expr.Input{Source: expr.FromKey}, expr.Input{Source: expr.FromChangedAt}))
	}
	if m.random.IntN(4) == 0 {
		r.Sees = func(key string) bool { return !strings.HasSuffix(key, "3") }
	}
	return r
}

func (m *model) step() {
	switch choice := m.random.IntN(100); {
	case choice < 40:
		m.write(1 + m.random.IntN(20))
	case choice < 46:
		m.write(m.random.IntN(1500))
	case choice < 56:
		time.Sleep(oneOf(m.random, time.Millisecond, 200*time.Millisecond, 3*time.Second))
	case choice < 62:
		m.cache.Evict(oneOf(m.random, 0.5, 1))
	case choice < 64:
		m.trim()
	case choice < 66:
		m.purge()
	case choice < 67:
		m.repair(put(m.key(), m.value()))
	case choice < 68:
		m.restart()
	default:
		// The cache may decline a scan while builds in the background are under way.
		synctest.Wait()
		m.check(m.request())
	}
}

func TestAScanGivesWhatThePlainScanDoes(t *testing.T) {
	for seed := range testkit.Scale(4, 100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				memory := []int64{64 << 20, 1 << 20}[seed%2]
				m := &model{rig: newRig(t, memory, 1<<30), random: rand.New(rand.NewPCG(uint64(seed), 1)), keys: 700}
				if seed%4 >= 2 {
					m.splits = []string{"t/3", "t/a/5", "t/a/50", "t/b/1", "z"}
				}
				m.write(3000)
				for range 250 {
					m.step()
				}
				if status := m.cache.Status(); status.Hits == 0 || status.Evictions == 0 {
					t.Errorf("the run has not tried the cache warm and evicted: %+v", status)
				}
			})
		})
	}
}

func TestABuildIsExactWhileTheRowsChange(t *testing.T) {
	m := &model{rig: newRig(t, 64<<20, 1<<30), random: rand.New(rand.NewPCG(1, 1)), keys: 12_000}
	m.write(50_000)
	m.onRow = func(_ context.Context, row int) {
		if row%10 == 0 {
			m.write(2)
		}
	}
	m.check(request("**", "n", "u"))
	testkit.Equal(t, m.scanCount(), 1)
}
