// Package storagetest checks a storage driver against the contract of package storage.
//
//	func TestDriver(t *testing.T) {
//		storagetest.Run(t, storagetest.Harness{Volume: connect(t)})
//	}
package storagetest

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

// Harness describes the volume to test and what its database can do.
type Harness struct {
	// Volume need not be empty, because the suite gives its storages random names.
	Volume storage.Volume
	// Atomic says that readers never see half of a batch. Set it if the database has snapshots, or if
	// the driver uses a storage.SnapshotGuard.
	Atomic bool
	// Filters, Counts and Sorts say which work the driver pushes down to the database, for ordinary values and
	// without an index. The suite then checks that the driver fetches few rows.
	Filters, Counts, Sorts bool
	// Wipe, if it is set, removes all of a storage's data directly from the database, without using the driver.
	Wipe func(t *testing.T, name string)
}

// Run runs the suite.
func Run(t *testing.T, h Harness) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, Harness)
	}{
		{"values come back byte for byte", valuesComeBack},
		{"every JSON text is stored and scanned", publicJSONComesBack},
		{"keys are bytes", keysAreBytes},
		{"the newest version wins in any order", newestWins},
		{"a batch continues from its mark", marksMove},
		{"rows and marks survive reopening", reopens},
		{"storages of one volume are apart", storagesAreApart},
		{"looking for a storage does not create it", finderCreatesNothing},
		{"dropped and purged rows are gone", dropsAndPurges},
		{"a reset or wiped storage has no mark", resets},
		{"a batch as large as a commit applies", largeBatches},
		{"readers see whole batches", readersSeeWholeBatches},
		{"a scan in key order sees one state", scanInKeyOrderSeesOneState},
		{"a scan ends with its context", scanEndsWithContext},
		{"an index is added to rows that exist", indexIsAddedLater},
		{"opening with other indexes changes nothing", openChangesNothing},
		{"a row that moves in an index during a scan comes once", movingRowsComeOnce},
		{"a query fetches about what it returns", fetchesAreBounded},
		{"queries agree with a plain model", agreesWithModel},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, h) })
	}
}

// now is when the suite's queries run. It is long past, so that a driver which
// lets its database expire rows by itself fails.
var now = time.UnixMilli(1_000_000)

// store wraps the driver under test. It calls the driver as the hub does, and keeps track of the expected mark.
type store struct {
	storage.Driver
	t       *testing.T
	volume  storage.Volume
	spec    storage.Spec
	mark    storage.Mark
	batches int
	// cache, if it is set, answers the queries.
	cache read.Cache
}

func open(t *testing.T, h Harness, indexes ...string) *store {
	t.Helper()
	s := &store{t: t, volume: h.Volume, spec: storage.Spec{Name: "t-" + strings.ToLower(rand.Text()) + "_0123456789"}}
	s.reopen(indexes...)
	t.Cleanup(func() { testkit.Must(t, s.Close()) })
	testkit.Must(t, s.Reset(t.Context()))
	s.build()
	return s
}

func (s *store) reopen(indexes ...string) {
	s.t.Helper()
	if s.Driver != nil {
		testkit.Must(s.t, s.Sync(s.t.Context()))
		testkit.Must(s.t, s.Close())
	}
	s.spec.Indexes = nil
	for _, text := range indexes {
		var index query.Index
		for path := range strings.SplitSeq(text, ",") {
			index = append(index, query.ParsePath(path))
		}
		s.spec.Indexes = append(s.spec.Indexes, index)
	}
	var err error
	s.Driver, err = s.volume.Open(s.t.Context(), s.spec)
	testkit.Must(s.t, err)
}

// buildStep does one step of building the indexes, and reports whether all of them are ready.
func (s *store) buildStep() bool {
	s.t.Helper()
	ready, err := s.BuildIndexes(s.t.Context())
	testkit.Must(s.t, err)
	return len(ready) == len(s.spec.Indexes)
}

func (s *store) build() { testkit.Eventually(s.t, "the indexes are built", s.buildStep) }

func (s *store) batch(changes ...change.Change) storage.Batch {
	s.batches++
	b := storage.Batch{From: s.mark, To: storage.Mark(fmt.Sprintf(`{"é'\":%d}`, s.batches))}
	for i := range changes {
		b.Changes = append(b.Changes, &changes[i])
	}
	b.Changes = storage.Newest(b.Changes)
	return b
}

func (s *store) run(b storage.Batch) {
	s.t.Helper()
	testkit.Must(s.t, s.Apply(s.t.Context(), b))
	s.mark = b.To
}

func (s *store) apply(changes ...change.Change) {
	s.t.Helper()
	s.run(s.batch(changes...))
}

func (s *store) get(keys ...string) []change.Change {
	s.t.Helper()
	rows, marks, err := s.Get(s.t.Context(), keys)
	testkit.Must(s.t, err)
	testkit.Equal(s.t, marks.Of(0), s.mark)
	for i := range rows {
		rows[i] = cloneRow(&rows[i])
	}
	return rows
}

func (s *store) scan(plan storage.Plan) (rows []change.Change) {
	s.t.Helper()
	report, err := s.Scan(s.t.Context(), plan, func(row *change.Change) bool {
		rows = append(rows, cloneRow(row))
		return true
	})
	testkit.Must(s.t, err)
	testkit.Equal(s.t, report.Marks.Of(0), s.mark)
	return rows
}

// cloneRow copies a row, and makes an empty value nil.
func cloneRow(row *change.Change) change.Change {
	c := *row
	c.Key = strings.Clone(c.Key)
	c.Value = append([]byte(nil), c.Value...)
	return c
}

func keysOf(rows []change.Change) (keys []string) {
	for _, row := range rows {
		keys = append(keys, row.Key)
	}
	return keys
}

// version returns the nth test version. Its high bits are set, to catch a driver that stores them in a signed
// column.
func version(n int) change.Version { return change.Version{Time: 1<<62 + uint64(n)<<40, Node: 1 << 31} }

func put(key string, n int, value string) change.Change {
	return change.Change{
		Op:          change.Put,
		Key:         key,
		Version:     version(n),
		Value:       append([]byte(nil), value...),
		ContentType: change.JSONType,
		JSON:        rawjson.Valid([]byte(value)),
	}
}

func tombstone(key string, n int) change.Change {
	return change.Change{Op: change.Delete, Key: key, Version: version(n)}
}
