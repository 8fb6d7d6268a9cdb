//go:build unix

package cosmosdb

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/querytest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/storage/storagetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	v := connect(t, newGateway(t).url)
	wipe := func(t *testing.T, name string) {
		remove := request{method: http.MethodDelete, path: "/dbs/test/colls/freshet_" + name}
		_, err := v.shared.send(t.Context(), remove, nil)
		testkit.Must(t, err)
	}
	storagetest.Run(t, storagetest.Harness{
		Volume: v, Atomic: true, Filters: true, Counts: true, Sorts: true, Wipe: wipe,
	})
}

// store is a storage named "a", to which the test applies the batches of one partition of the log.
type store struct {
	*driver
	t         *testing.T
	partition int
	mark      storage.Mark
}

func open(t *testing.T, address string, indexes ...query.Index) *store {
	t.Helper()
	d, err := connect(t, address).Open(t.Context(), storage.Spec{Name: "a", Indexes: indexes})
	testkit.Must(t, err)
	testkit.Must(t, d.Reset(t.Context()))
	return &store{driver: d.(*driver), t: t}
}

func (s *store) apply(changes ...*change.Change) error {
	batch := storage.Batch{Partition: s.partition, From: s.mark, To: s.mark + "+", Changes: changes}
	err := s.Apply(s.t.Context(), batch)
	if err == nil {
		s.mark += "+"
	}
	return err
}

func (s *store) value(key string) string {
	s.t.Helper()
	rows, marks, err := s.Get(s.t.Context(), []string{key})
	testkit.Must(s.t, err)
	testkit.Equal(s.t, marks.Of(s.partition), s.mark)
	return string(rows[0].Value)
}

// search runs a query with the given JSON members. It returns the first page's values, concatenated, or the count.
// It also returns how many rows the driver fetched.
func (s *store) search(members string) (answer string, fetched int) {
	s.t.Helper()
	q, err := query.Parse([]byte(`{"keys":"k/*",` + members + `}`))
	testkit.Must(s.t, err)
	tested := querytest.Storage{Driver: s.driver, Indexes: s.encoder.indexes}
	result := tested.Query(s.t, q, time.Now())
	testkit.Equal(s.t, tested.Marks.Of(s.partition), s.mark)
	scan := result.Scans[0]
	if strings.Contains(scan.Native, "secret") {
		s.t.Errorf("the native query shows an operand: %s", scan.Native)
	}
	if q.Count {
		return strconv.Itoa(result.Count), scan.Fetched
	}
	for _, row := range result.Rows {
		answer += string(row.Value)
	}
	return answer, scan.Fetched
}

func put(key string, version int, value string) *change.Change {
	return &change.Change{
		Op:      change.Put,
		Key:     key,
		Version: change.Version{Time: uint64(version)},
		Value:   []byte(value),
		JSON:    true,
	}
}

// numbered returns the rows k/000 = {"n":0} and so on.
func numbered(count, version int) (rows []*change.Change) {
	for i := range count {
		rows = append(rows, put(fmt.Sprintf("k/%03d", i), version, fmt.Sprintf(`{"n":%d}`, i)))
	}
	return rows
}

func joined(count int, part func(i int) string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = part(i)
	}
	return strings.Join(parts, ",")
}

func TestADriverOutlivesItsServer(t *testing.T) {
	server := testserver.Cosmos(t)
	s := open(t, server.URL+"?tls=false")
	testkit.Must(t, s.apply(put("k", 1, "1")))
	server.Kill()
	_, _, err := s.Get(t.Context(), []string{"k"})
	testkit.ErrorHas(t, err, "reaching Cosmos DB")
	testkit.ErrorHas(t, s.apply(put("k", 2, "2")), "reaching Cosmos DB")

	server.Start() // The emulator restarts empty, without even the database.
	testkit.Equal(t, errors.Is(s.apply(put("k", 2, "2")), storage.ErrMoved), true)
	s.mark = ""
	testkit.Equal(t, s.value("k"), "")
	testkit.Must(t, s.Reset(t.Context()))
	testkit.Must(t, s.apply(put("k", 2, "2")))
	testkit.Equal(t, s.value("k"), "2")
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	newerMeta := []byte(`{"id":"meta","pk":"freshet","format":2,"marks":{}}`)
	_, _, err := s.transact(t.Context(), operation{Type: "Upsert", Item: newerMeta})
	testkit.Must(t, err)
	_, err = connect(t, g.url).Open(t.Context(), storage.Spec{Name: "a"})
	for _, err := range []error{err, s.apply(put("k", 1, "1")), s.Reset(t.Context())} {
		testkit.ErrorHas(t, err, "format 2", "newer Freshet")
	}
}

func TestRowsThatOutliveTheMetaStillWin(t *testing.T) {
	s := open(t, newGateway(t).url)
	testkit.Must(t, s.apply(put("k", 5, "5")))
	_, _, err := s.transact(t.Context(), operation{Type: "Delete", ID: metaID})
	testkit.Must(t, err)
	s.mark = ""
	testkit.Must(t, s.apply(put("k", 4, "4")))
	testkit.Equal(t, s.value("k"), "5")
}

func TestRoundTrips(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	trips := func(want int64, do func()) {
		t.Helper()
		before := g.requests.Load()
		do()
		testkit.Equal(t, g.requests.Load()-before, want)
	}
	trips(1, func() { testkit.Must(t, s.apply(numbered(99, 2)...)) })
	trips(3, func() { testkit.Must(t, s.apply(numbered(297, 3)...)) })
	trips(2, func() { testkit.Must(t, s.apply(put("late", 1, "1"))) })
	trips(2, func() { s.value("late") })
	trips(3, func() { s.search(`"page":{"limit":5}`) })

	g.strong.Store(true)
	s = open(t, g.url)
	trips(1, func() { s.value("late") })
	trips(2, func() { s.search(`"page":{"limit":5}`) })
}

func TestNodesShareAStorage(t *testing.T) {
	g := newGateway(t)
	nodes := []*store{open(t, g.url), open(t, g.url)}
	var writers sync.WaitGroup
	for i, s := range nodes {
		s.partition = i
		writers.Go(func() {
			for n := range 20 {
				version := 1 + n + 100*i
				if err := s.apply(put("k", version, strconv.Itoa(version))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	testkit.Must(t, nodes[0].apply(put("k", 50, "50")))
	for _, s := range nodes {
		testkit.Equal(t, s.value("k"), "120")
	}
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	g := newGateway(t)
	var calls atomic.Int32
	g.intercept(func(w http.ResponseWriter, c *call) bool {
		switch turn := calls.Add(1) % 5; {
		case turn == 0:
			return false
		case turn == 1 && c.batch != nil:
			w.WriteHeader(http.StatusMultiStatus)
			fmt.Fprint(w, `[{"statusCode":424},{"statusCode":429,"retryAfterMilliseconds":1}]`)
		default:
			w.Header().Set("x-ms-retry-after-ms", "1")
			w.WriteHeader([]int{http.StatusTooManyRequests, statusRetryWith}[turn%2])
		}
		return true
	})
	s := open(t, g.url)
	testkit.Must(t, s.apply(numbered(150, 1)...))
	testkit.Equal(t, s.value("k/149"), `{"n":149}`)

	g.intercept(func(w http.ResponseWriter, _ *call) bool {
		w.Header().Set("x-ms-retry-after-ms", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	testkit.ErrorHas(t, s.apply(), "429", "throughput")
}

func refuse(w http.ResponseWriter, status int, substatus string) bool {
	w.Header().Set("x-ms-substatus", substatus)
	w.WriteHeader(status)
	return true
}

func TestTheMarkNeverLeadsAFailedBatch(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	var writes atomic.Int32
	g.intercept(func(w http.ResponseWriter, c *call) bool {
		return c.writes() && writes.Add(1) == 3 && refuse(w, http.StatusForbidden, "1014")
	})
	testkit.ErrorHas(t, s.apply(numbered(250, 1)...), "20 GB")
	testkit.Equal(t, s.value("k/249"), "")
	testkit.Must(t, s.apply(numbered(250, 1)...))
	count, _ := s.search(`"count":true`)
	testkit.Equal(t, count, "250")
}

func TestABatchThatIsTooMuchIsHalved(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	for i, status := range []int{http.StatusRequestEntityTooLarge, http.StatusRequestTimeout} {
		g.intercept(func(w http.ResponseWriter, c *call) bool { return len(c.batch) > 20 && refuse(w, status, "0") })
		testkit.Must(t, s.apply(numbered(120, i+1)...))
		count, _ := s.search(`"count":true`)
		testkit.Equal(t, count, "120")
		testkit.Must(t, s.Reset(t.Context()))
		s.mark = ""
		testkit.Equal(t, s.value("k/119"), "")
	}
}

func TestALaggingReplicaIsNotAnEmptyStorage(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	testkit.Must(t, s.apply(put("k", 1, "1")))
	var lag atomic.Int32
	g.intercept(func(w http.ResponseWriter, c *call) bool {
		return c.query != "" && lag.Add(-1) >= 0 && refuse(w, http.StatusNotFound, "1002")
	})
	lag.Store(failureRetries)
	testkit.Equal(t, s.value("k"), "1")
	lag.Store(failureRetries + 1)
	_, _, err := s.Get(t.Context(), []string{"k"})
	testkit.ErrorHas(t, err, "1002")
}

func TestTheLargestRowFitsARequest(t *testing.T) {
	s := open(t, newGateway(t).url, query.Index{{"pad"}})
	members := joined(maxTerms-1, func(i int) string {
		return fmt.Sprintf(`"%099d":"%s"`, i, strings.Repeat("x", termBytes))
	})
	var rows []*change.Change
	for _, size := range []int{textBytes, valueBytes} {
		value := `{` + members + `,"pad":"` + strings.Repeat(`\\`, (size-len(members)-11)/2) + `"}`
		rows = append(rows, put(strings.Repeat("\x01", 511)+strconv.Itoa(len(rows)), 1, value))
	}
	s.mark = storage.Mark(strings.Repeat("\x01", 4095))
	testkit.Must(t, s.Apply(t.Context(), storage.Batch{To: s.mark}))
	testkit.Must(t, s.apply(rows...))
	for _, row := range rows {
		testkit.Equal(t, s.value(row.Key), string(row.Value))
	}
}

func TestTheSentinelDoesNotMakeWritesReadFirst(t *testing.T) {
	g := newGateway(t)
	s := open(t, g.url)
	future := change.VersionAt(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	sentinel := &change.Change{Op: change.Delete, Key: storage.SentinelKey, Version: future}
	testkit.Must(t, s.apply(sentinel, put("k", 5, "5")))
	isOneRequest := func(version int) {
		t.Helper()
		before := g.requests.Load()
		testkit.Must(t, s.apply(put("other", version, "1")))
		testkit.Equal(t, g.requests.Load()-before, 1)
	}
	isOneRequest(6)

	// Imitate the first release, which stored the sentinel's version as the newest.
	s.known.Newest = future
	_, err := s.commit(t.Context(), s.known)
	testkit.Must(t, err)
	reopened, err := connect(t, g.url).Open(t.Context(), storage.Spec{Name: "a"})
	testkit.Must(t, err)
	s.driver = reopened.(*driver)
	testkit.Must(t, s.apply(put("k", 4, "older")))
	testkit.Equal(t, []any{s.value("k"), s.known.Newest}, []any{"5", change.Version{Time: 6}})
	isOneRequest(7)
}
