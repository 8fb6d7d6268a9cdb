package storagetest

// This file runs queries on the driver under test, directly or through a column cache.

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/columns"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/querytest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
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
	tested := s.tested()
	result := tested.Query(s.t, q, now)
	if s.cache == nil {
		testkit.Equal(s.t, tested.Marks.Of(0), s.mark)
	}
	return answer{keysOf(result.Rows), result.Token, result.Count, result.Scans[0].Fetched}
}

func (s *store) tested() *querytest.Storage {
	return &querytest.Storage{Driver: s.Driver, Indexes: s.spec.Indexes, Cache: s.cache}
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
