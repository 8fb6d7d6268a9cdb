package read

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// table is a Target and its driver. Row n has the key "t/n", with five digits, and the value {"n": n}.
type table struct {
	storage.Driver
	rows  []change.Change
	log   []change.Change
	cache fakeCache
	// pushdown, if it is not zero, makes the driver filter the rows itself, and take that long.
	pushdown time.Duration
	// yielded counts the rows of the driver's scans, and largestGet is the most keys in one Get.
	yielded, largestGet int
}

func newTable(rows int) *table {
	t := &table{rows: make([]change.Change, rows)}
	t.cache.table = t
	for n := range rows {
		t.put(n, n)
	}
	return t
}

func (t *table) put(row, n int) {
	t.rows[row] = change.Change{
		Key:     fmt.Sprintf("t/%05d", row),
		Value:   fmt.Appendf(nil, `{"n":%d}`, n),
		Version: change.Version{Time: uint64(len(t.log) + 1)},
		Op:      change.Put,
		JSON:    true,
	}
	t.log = append(t.log, t.rows[row])
}

func (*table) Name() string        { return "t" }
func (*table) Keys() keyexpr.Expr  { return keyexpr.Everything() }
func (*table) Answers(string) bool { return true }
func (t *table) Columns() Cache    { return &t.cache }

func (t *table) Read(_ context.Context, read func(Handle) (storage.Marks, error)) error {
	_, err := read(Handle{Driver: t, Exact: true})
	return err
}

func (t *table) Bookmark() Recent {
	start := len(t.log)
	return func(_ context.Context, visit func(*change.Change)) error {
		for i := start; i < len(t.log); i++ {
			visit(&t.log[i])
		}
		return nil
	}
}

func (t *table) Scan(ctx context.Context, plan storage.Plan, yield func(*change.Change) bool) (storage.Report, error) {
	matcher := query.NewMatcher(nil)
	if t.pushdown > 0 && plan.Filter != nil {
		matcher = query.NewMatcher(plan.Filter)
		time.Sleep(t.pushdown)
	}
	if err := ctx.Err(); err != nil {
		return storage.Report{}, err
	}
	for i := range t.rows {
		if row := &t.rows[i]; plan.Covers(row.Key) && matcher.Matches(row.Value) {
			t.yielded++
			if !yield(row) {
				break
			}
		}
	}
	return storage.Report{}, nil
}

func (t *table) Get(_ context.Context, keys []string) (rows []change.Change, _ storage.Marks, _ error) {
	t.largestGet = max(t.largestGet, len(keys))
	for _, key := range keys {
		i, _ := slices.BinarySearchFunc(t.rows, key, func(row change.Change, key string) int {
			return strings.Compare(row.Key, key)
		})
		rows = append(rows, t.rows[i])
	}
	return rows, nil, nil
}

// fakeCache has a table's rows as columns.
type fakeCache struct {
	table *table
	built bool
	scans int
	// size is the size that it gives for each row.
	size int
	// afterScan, if it is set, gives the error of each scan.
	afterScan func() error
}

func (c *fakeCache) Has(keyexpr.Expr) bool { return c.built }
func (c *fakeCache) Prepare(batch.Request) { c.built = true }

func (c *fakeCache) Scan(ctx context.Context, request batch.Request, visit batch.Visit) (wire.Scan, error) {
	c.built = true
	c.scans++
	request.Filter = nil
	rows := func(ctx context.Context, _ batch.Request, yield func(*change.Change) bool) (wire.Scan, error) {
		_, err := (&table{rows: c.table.rows}).Scan(ctx, storage.Plan{}, yield)
		return wire.Scan{}, err
	}
	scan, err := batch.FromRows(rows).Scan(ctx, request, func(worker int, b *batch.Batch) error {
		return visit(worker, &batch.Batch{Rows: b.Rows, Data: columnsOnly{b.Data, c.size}})
	})
	if err == nil && c.afterScan != nil {
		err = c.afterScan()
	}
	return scan, err
}

type columnsOnly struct {
	batch.Data
	size int
}

func (columnsOnly) Whole(int) *change.Change { return nil }
func (c columnsOnly) Size(int) int           { return c.size }

func parse(t *testing.T, keys, members string) *query.Query {
	t.Helper()
	q, err := query.Parse(fmt.Appendf(nil, `{"keys": %q, %s}`, keys, members))
	testkit.Must(t, err)
	return q
}

// page returns the values of a query's first page.
func (t *table) page(test *testing.T, keys, members string) string {
	test.Helper()
	result, err := Query(test.Context(), []Target{t}, parse(test, keys, members), Reader{}, time.Now())
	testkit.Must(test, err)
	var values []string
	for _, row := range result.Rows {
		values = append(values, string(row.Value))
	}
	return strings.Join(values, "")
}

const (
	longTable = 2 * LongScanRows
	topTwo    = `"sort": [{"key": "n", "order": "DESC"}], "page": {"limit": 2}`
)

func TestOnlyALongScanBuildsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows := newTable(longTable)
		testkit.Equal(t, rows.page(t, "t/*", `"page": {"limit": 1}`), `{"n":0}`)
		testkit.Equal(t, rows.page(t, "t/*", `"filter": "n > 5", "page": {"limit": 1}`), `{"n":6}`)
		testkit.Equal(t, rows.page(t, "t/00007", topTwo), `{"n":7}`)
		short := newTable(LongScanRows)
		testkit.Equal(t, short.page(t, "t/*", topTwo), `{"n":4999}{"n":4998}`)
		testkit.Equal(t, []bool{rows.cache.built, short.cache.built}, []bool{false, false})

		testkit.Equal(t, rows.page(t, "t/*", topTwo), `{"n":9999}{"n":9998}`)
		rows.yielded = 0
		testkit.Equal(t, rows.page(t, "t/*", `"filter": "n = 9000"`), `{"n":9000}`)
		testkit.Equal(t, []int{rows.cache.scans, rows.yielded}, []int{2, 0})

		// Most rows pass this filter, so the driver fills the page sooner than the cache would.
		testkit.Equal(t, rows.page(t, "t/*", `"filter": "n > 5", "page": {"limit": 1}`), `{"n":6}`)
		testkit.Equal(t, rows.yielded, 8)
	})
}

func TestASlowPushdownBuildsTheCacheIfItHasManyRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			rows   int
			took   time.Duration
			builds bool
		}{
			{longTable, time.Millisecond, false},
			{LongScanRows, time.Second, false},
			{longTable, time.Second, true},
		} {
			rows := newTable(c.rows)
			rows.pushdown = c.took
			testkit.Equal(t, rows.page(t, "t/*", `"filter": "n = 77"`), `{"n":77}`)
			testkit.Equal(t, rows.cache.built, c.builds)
		}
	})
}

func TestAPushdownThatRunsOutOfTimeBuildsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows := newTable(longTable)
		rows.pushdown = time.Minute
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := Query(ctx, []Target{rows}, parse(t, "t/*", `"filter": "n = 77"`), Reader{}, time.Now())
		testkit.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
		testkit.Equal(t, rows.cache.built, true)
	})
}

func TestAPageIsOfOneSnapshotAlthoughItsRowsAreWrittenAfterEachScan(t *testing.T) {
	rows := newTable(100)
	rows.cache.built = true
	rows.cache.afterScan = func() error {
		rows.put(98, 1000*rows.cache.scans)
		rows.put(99, 1000*rows.cache.scans+1)
		return nil
	}
	testkit.Equal(t, rows.page(t, "t/*", topTwo), `{"n":1001}{"n":1000}`)
	testkit.Equal(t, []int{rows.cache.scans, rows.yielded}, []int{2, 0})
}

func TestTheDriverAnswersIfEachScanOfTheCacheLosesAnotherRow(t *testing.T) {
	rows := newTable(100)
	rows.cache.built = true
	rows.cache.afterScan = func() error {
		rows.put(100-rows.cache.scans, 0)
		return nil
	}
	testkit.Equal(t, rows.page(t, "t/*", topTwo), `{"n":96}{"n":95}`)
	testkit.Equal(t, rows.cache.scans, cacheAttempts)
}

func TestLargeRowsAreFetchedAFewAtATime(t *testing.T) {
	rows := newTable(100)
	rows.cache.built = true
	rows.cache.size = fetchBytes / 3
	testkit.Equal(t, strings.Count(rows.page(t, "t/*", `"sort": [{"key": "n"}]`), "{"), 100)
	testkit.Equal(t, rows.largestGet, 3)
}

func TestThePageAfterATimeWithAnOffsetMissesNoRow(t *testing.T) {
	direct := newTable(1)
	direct.rows[0].Value = []byte(`{"at":"2025-06-15T10:00:00-05:00"}`)
	loaded := newTable(2)
	loaded.cache.built = true
	for i, at := range []string{`"2025-06-15T11:00:00Z"`, `"2025-06-15T16:00:00Z"`} {
		stored := expr.FromJSON([]byte(at), expr.Timestamp).AppendJSON(nil)
		loaded.rows[i].Value = fmt.Appendf(nil, `{"at":%s}`, stored)
	}
	q := parse(t, "t/*", `"sort": [{"key": "at"}], "page": {"limit": 1}`)
	reader := Reader{Binding: Binding{Kinds: Kinds{"at": expr.Timestamp}}}
	for _, want := range []change.Change{direct.rows[0], loaded.rows[0], loaded.rows[1]} {
		result, err := Query(t.Context(), []Target{direct, loaded}, q, reader, time.Now())
		testkit.Must(t, err)
		testkit.Equal(t, string(result.Rows[0].Value), string(want.Value))
		q.Token = result.Token
	}
}

// countAll counts the rows of some targets with ScanAll.
func countAll(t *testing.T, reader Reader, targets ...Target) (int64, error) {
	var count atomic.Int64
	start := func() (batch.Visit, error) {
		count.Store(0)
		return func(_ int, b *batch.Batch) error {
			count.Add(int64(b.Count()))
			return nil
		}, nil
	}
	q := parse(t, "t/*", `"filter": "n >= 10"`)
	_, err := ScanAll(t.Context(), targets, q, reader, time.Now(), Scan{Start: start})
	return count.Load(), err
}

func TestAScanThatChangesItsWayCountsEachRowOnce(t *testing.T) {
	failing := newTable(longTable)
	failing.cache.afterScan = func() error { return batch.ErrRestart }
	long := newTable(longTable)
	count, err := countAll(t, Reader{}, newTable(20), long, failing)
	testkit.Must(t, err)
	testkit.Equal(t, count, 10+2*(longTable-10))
	testkit.Equal(t, []bool{long.cache.built, failing.cache.scans == 1}, []bool{true, true})

	broken := errors.New("broken")
	long.cache.afterScan = func() error { return broken }
	_, err = countAll(t, Reader{}, long)
	testkit.Equal(t, errors.Is(err, broken), true)
}

func TestAScanShowsAReaderOnlyItsKeys(t *testing.T) {
	reader := Reader{Sees: func(key string) bool { return strings.HasSuffix(key, "0") }}
	for _, rows := range []int{100, longTable} {
		count, err := countAll(t, reader, newTable(rows))
		testkit.Must(t, err)
		testkit.Equal(t, count, int64(rows/10-1))
	}
}
