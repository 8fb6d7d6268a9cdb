package valueset_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/valueset"
	"github.com/freshet-hub/freshet/internal/testing/memlog"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// stored is a set whose leaves are in a log's catalog. It counts the scans of those.
type stored struct {
	*memlog.Log
	t      *testing.T
	scans  int
	set    valueset.Set
	header []byte
}

func newStored(t *testing.T) *stored {
	s := &stored{Log: memlog.New(), t: t}
	s.set.Store = &valueset.Store{Catalog: s, Prefix: "s/", LastSet: new(int64)}
	return s
}

func (s *stored) Scan(span commitlog.Span, yield func(commitlog.Record) bool) error {
	s.scans++
	return s.Log.Scan(span, yield)
}

// change applies changes, and returns the member at a fraction of the set as it is before its leaves are stored.
func (s *stored) change(counts map[string]int64, fraction float64) (at valueset.Member) {
	var changes []valueset.Member
	for _, value := range slices.Sorted(maps.Keys(counts)) {
		m := valueset.Member{Value: []byte(value), Count: counts[value]}
		if m.Count > 0 {
			m.Payload = []byte("of " + value)
		}
		changes = append(changes, m)
	}
	testkit.Must(s.t, s.set.Load(s.header))
	testkit.Must(s.t, s.set.Apply(changes))
	if s.set.Len() > 0 {
		var err error
		at, err = s.set.Member(int64(fraction * float64(s.set.Len()-1)))
		testkit.Must(s.t, err)
	}
	s.header = s.set.Append(nil)
	_, head := s.Bounds()
	head.Index++
	testkit.Must(s.t, s.Append(s.t.Context(), []commitlog.Entry{{Point: head, Catalog: s.set.Store.Records}}))
	s.set.Store.Records = nil
	return at
}

func TestASetFindsEveryRankAsValuesComeAndGo(t *testing.T) {
	for seed, fraction := range []float64{0, 0.5, 0.99, 1, -1} {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		s := newStored(t)
		var values []string
		for step := 0; step < 60 || len(values) > 0; step++ {
			counts := map[string]int64{}
			// A stretch of neighbours goes, so that whole leaves become empty.
			from := []int{0, random.IntN(len(values) + 1), max(0, len(values)-100)}[random.IntN(3)]
			to := min(len(values), from+random.IntN(250))
			for _, value := range values[from:to] {
				counts[value]--
			}
			values = slices.Delete(values, from, to)
			for n := random.IntN(330); n > 0 && step < 60; n-- {
				value := fmt.Sprint(random.IntN(5000), strings.Repeat("x", random.IntN(2)*20))
				counts[value]++
				values = append(values, value)
			}
			slices.Sort(values)
			at := fraction
			if at < 0 {
				at = random.Float64()
			}
			got := s.change(counts, at)
			testkit.Equal(t, s.set.Len(), int64(len(values)))
			testkit.Equal(t, s.set.Distinct(), int64(len(slices.Compact(slices.Clone(values)))))
			if len(values) > 0 {
				want := values[int(at*float64(len(values)-1))]
				testkit.Equal(t, string(got.Value)+" "+string(got.Payload), want+" of "+want)
			}
		}
		testkit.Must(t, s.Scan(commitlog.Span{From: "s/", To: "t"}, func(r commitlog.Record) bool {
			t.Fatalf("an empty set has left the record %s", r.Key)
			return false
		}))
	}
}

func TestAChangeToALargeSetReadsFewLeaves(t *testing.T) {
	for _, fraction := range []float64{0, 0.5, 1} {
		s := newStored(t)
		counts := map[string]int64{}
		for n := range 20_000 {
			counts[fmt.Sprintf("%06d", n)] = 1
		}
		at := s.change(counts, fraction)
		s.scans = 0
		s.change(map[string]int64{string(at.Value): -1, "005000+": 1}, fraction)
		if s.scans > 5 || len(s.header) > 3000 {
			t.Fatalf("at %v: %d scans, and a header of %d bytes", fraction, s.scans, len(s.header))
		}
	}
}
