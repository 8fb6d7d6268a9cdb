// Package read answers reads of many keys from several storages: queries, walks in key order, and listings of one
// level of the key tree. The caller chooses the storages, and says which keys each answers for.
//
// A query is one of two things. Query (query.go) returns a page of rows, and ScanAll (scan.go) passes every row to a
// visitor in batches, as aggregates (groups.go) and exports need. Either reads each storage through its driver or from
// its column cache, and planner.go has the rule that chooses. For a page, the driver is read by a search (search.go,
// search_scan.go). From batches, top.go picks the first rows of an Order (order.go, bound.go), and fetch.go completes
// them. binding.go has what the hub has learned of a query from a schema, and failure.go words its errors.
//
// Walk (walk.go) merges the pages of rows that page.go reads, and level.go lists the key tree.
package read

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

// Target is one storage's part in a read.
type Target interface {
	// Name returns the storage's name.
	Name() string
	// Keys returns an expression that holds all of the storage's keys.
	Keys() keyexpr.Expr
	// Answers reports whether the storage answers for a key. Its rows of other keys are left out.
	Answers(key string) bool
	// Read waits until the storage is ready, and calls read with it. That function returns the checkpoints that
	// came with its rows, which Read verifies. If Read returns an error, the rows must not be used.
	Read(ctx context.Context, read func(Handle) (storage.Marks, error)) error
	// Columns returns the storage's column cache, or nil if it has none.
	Columns() Cache
	// Bookmark notes how much of the log the storage has applied. It is called only if there is a cache.
	Bookmark() Recent
}

// Recent passes the changes that were logged after a bookmark to visit, or only the first if they are very many.
type Recent func(ctx context.Context, visit func(*change.Change)) error

// Cache is a storage's column cache. Its scans ignore the request's filter, and show no change that the storage's
// driver has yet to apply. They wait for the storage and verify its checkpoint themselves.
type Cache interface {
	batch.Source
	// Has reports whether the cache holds some columns of the keys, or is building them.
	Has(keys keyexpr.Expr) bool
	// Prepare starts to build the columns of a request, and does not wait for them.
	Prepare(request batch.Request)
}

// Handle gives access to a storage during one call of Target.Read.
type Handle struct {
	Driver storage.Driver
	// Indexes are those that can be scanned.
	Indexes []query.Index
	// Exact says that the storage answers for every row that it has among the keys that are read.
	Exact bool
}

// both returns a test for the keys that pass two tests. The second may be nil, which passes every key.
func both(a, b func(key string) bool) func(key string) bool {
	if b == nil {
		return a
	}
	return func(key string) bool { return a(key) && b(key) }
}
