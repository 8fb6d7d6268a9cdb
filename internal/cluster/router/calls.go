package router

import (
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// calls are those that the router makes itself. A function whose name ends in "Here" runs on the partition's owner.
type calls struct {
	writeCatalog Call[catalogWrite, uint64]
	drain        Call[struct{}, uint64]
	commit       Call[Write, receipt]
	commitAll    Call[writeBatch, wire.Logged]
	wildcard     Call[wildcardRequest, wire.Wildcard]
	filtered     Call[wildcardRequest, wire.Wildcard]
	count        Call[wildcardRequest, int]
	get          Call[getRequest, row]
	waitApplied  Call[keyexpr.Expr, struct{}]
	uses         Call[string, bool]
	query        Call[QueryRequest, queryAnswer]
	groups       Stream[QueryRequest, []wire.Scan]
	names        Call[store.Level, []string]
	history      Call[HistoryRequest, historyAnswer]
	eraseHistory Call[string, wire.Erased]
}

func (r *Router) defineCalls() {
	r.calls = calls{
		writeCatalog: Define(r, "write", writeCatalogHere),
		drain:        Define(r, "drain", drainHere),
		commit:       Define(r, "commit", r.commitHere),
		commitAll:    Define(r, "commits", r.commitAllHere),
		wildcard:     Define(r, "wildcard", wildcardHere),
		filtered:     Define(r, "filtered-wildcard", wildcardHere),
		count:        Define(r, "count", countHere),
		get:          Define(r, "get", getHere),
		waitApplied:  Define(r, "await", waitAppliedHere),
		uses:         Define(r, "uses", usesHere),
		query:        Define(r, "query", r.queryHere),
		groups:       DefineStream(r, "groups", r.groupsHere),
		names:        Define(r, "names", namesHere),
		history:      Define(r, "history", historyHere),
		eraseHistory: Define(r, "erase-history", eraseHistoryHere),
	}
}
