// Package querytest runs queries on one storage driver, with the code that the hub runs them with.
package querytest

import (
	"context"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Storage is a driver to query. It implements read.Target.
type Storage struct {
	Driver  storage.Driver
	Indexes []query.Index
	// Cache, if it is set, is the column cache of a driver that is no longer written.
	Cache read.Cache
	// Marks are those that came with the last read of the driver.
	Marks storage.Marks
}

// Query returns a page of the rows that have not expired at a time, or their count. The result has one scan.
func (s *Storage) Query(t *testing.T, q *query.Query, now time.Time) *read.Result {
	t.Helper()
	if !q.Count {
		result, err := read.Query(t.Context(), []read.Target{s}, q, read.Reader{}, now)
		testkit.Must(t, err)
		return result
	}
	counting := *q
	counting.Select = query.NamedList{{Name: "n", Expr: "count()"}}
	result := new(read.Result)
	result.Scans = s.Aggregate(t, &counting, now, func(values []expr.Value) { result.Count = int(values[0].Int()) })
	return result
}

// Aggregate passes each group of a query to visit, in the order of their values.
func (s *Storage) Aggregate(t *testing.T, q *query.Query, now time.Time, visit func([]expr.Value)) []wire.Scan {
	t.Helper()
	spec := aggregate.Spec{GroupBy: q.GroupBy, Select: q.Select, Having: q.Having}
	plan, err := aggregate.Compile(spec, expr.Options{})
	testkit.Must(t, err)
	grouping := read.NewGrouping(plan, spill.InMemory(1<<30), 1<<20)
	defer grouping.Close()
	scans, err := read.ScanAll(t.Context(), []read.Target{s}, q, read.Reader{}, now, grouping.Scan())
	testkit.Must(t, err)
	finisher := plan.NewFinisher(func(_ []byte, values []expr.Value) error {
		visit(values)
		return nil
	})
	testkit.Must(t, grouping.Emit(t.Context(), finisher))
	testkit.Must(t, finisher.Close())
	return scans
}

// Name implements read.Target.
func (*Storage) Name() string { return "tested" }

// Keys implements read.Target.
func (*Storage) Keys() keyexpr.Expr { return keyexpr.Everything() }

// Answers implements read.Target.
func (*Storage) Answers(string) bool { return true }

// Columns implements read.Target.
func (s *Storage) Columns() read.Cache { return s.Cache }

// Bookmark implements read.Target.
func (*Storage) Bookmark() read.Recent { return nil }

// Read implements read.Target.
func (s *Storage) Read(_ context.Context, run func(read.Handle) (storage.Marks, error)) (err error) {
	s.Marks, err = run(read.Handle{Driver: s.Driver, Indexes: s.Indexes, Exact: true})
	return err
}
