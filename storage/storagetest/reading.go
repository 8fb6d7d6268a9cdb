package storagetest

// This file runs queries on the driver under test, with the code that the hub runs them with.

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

type answer struct {
	keys           []string
	token          string
	count, fetched int
}

func (s *store) parse(text string) *query.Query {
	s.t.Helper()
	q, err := query.Parse([]byte(text))
	testkit.Must(s.t, err)
	return q
}

// query returns a page of rows, or their count.
func (s *store) query(text, token string) answer {
	s.t.Helper()
	q := s.parse(text)
	q.Token = token
	if q.Count {
		return s.count(q)
	}
	result, err := read.Query(s.t.Context(), []read.Target{target{s}}, q, read.Reader{}, now)
	if err != nil {
		s.t.Fatalf("%s: %v", text, err)
	}
	return answer{keys: keysOf(result.Rows), token: result.Token, fetched: result.Scans[0].Fetched}
}

func (s *store) count(q *query.Query) (a answer) {
	s.t.Helper()
	q.Select = query.NamedList{{Name: "n", Expr: "count()"}}
	var err error
	a.fetched, err = s.aggregate(q, func(_ *aggregate.Plan, values []expr.Value) { a.count = int(values[0].Int()) })
	testkit.Must(s.t, err)
	return a
}

// aggregate passes each group of a query to visit, and returns how many rows the driver has fetched.
func (s *store) aggregate(q *query.Query, visit func(*aggregate.Plan, []expr.Value)) (fetched int, err error) {
	s.t.Helper()
	spec := aggregate.Spec{GroupBy: q.GroupBy, Select: q.Select, Having: q.Having}
	plan, err := aggregate.Compile(spec, expr.Options{})
	testkit.Must(s.t, err)
	grouping := read.NewGrouping(plan, spill.InMemory(1<<30), 1<<20)
	defer grouping.Close()
	scans, err := read.ScanAll(s.t.Context(), []read.Target{target{s}}, q, read.Reader{}, now, grouping.Scan())
	if err != nil {
		return 0, err
	}
	finisher := plan.NewFinisher(func(_ []byte, values []expr.Value) error {
		visit(plan, values)
		return nil
	})
	testkit.Must(s.t, grouping.Emit(s.t.Context(), finisher))
	return scans[0].Fetched, finisher.Close()
}

// target implements read.Target.
type target struct{ store *store }

func (t target) Name() string        { return t.store.spec.Name }
func (target) Keys() keyexpr.Expr    { return keyexpr.Everything() }
func (target) Answers(string) bool   { return true }
func (t target) Columns() read.Cache { return t.store.cache }
func (target) Bookmark() read.Recent { return nil }

func (t target) Read(_ context.Context, run func(read.Handle) (storage.Marks, error)) error {
	marks, err := run(read.Handle{Driver: t.store.Driver, Indexes: t.store.spec.Indexes, Exact: true})
	if err == nil {
		testkit.Equal(t.store.t, marks.Of(0), t.store.mark)
	}
	return err
}

// newCache returns a column cache of a store that is no longer written, and its source. The cache takes all scans that
// it can, however few rows they have.
func newCache(s *store) (*columns.Cache, read.Cache) {
	cache := columns.New(columns.Options{Memory: 64 << 20, Space: spill.InMemory(1 << 30), Logger: testkit.Logger()})
	cache.Force(true)
	partition := cache.Open(emptyLog{})
	s.t.Cleanup(partition.Close)
	return cache, partition.Source(cachedStore{s})
}

// emptyLog implements columns.Log.
type emptyLog struct{}

func (emptyLog) End() change.Point                                          { return change.Point{} }
func (emptyLog) Read(context.Context, uint64, int) ([]*follow.Entry, error) { return nil, nil }

// cachedStore implements columns.Storage.
type cachedStore struct{ store *store }

func (cachedStore) Answers(string) bool    { return true }
func (c cachedStore) State() columns.State { return columns.State{Epoch: c.store} }

func (c cachedStore) Read(
	_ context.Context, _ uint64, run func(storage.Driver) (storage.Marks, error),
) (columns.State, error) {
	_, err := run(c.store.Driver)
	return c.State(), err
}
