package router

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// parallelQueries is how many partitions work on one query at a time.
const parallelQueries = 8

// Reader says on whose behalf a query runs. The zero Reader is the hub itself.
type Reader struct {
	// Only, if set, is a caller who may read only some of the keys.
	Only *auth.Caller
	// Grow, if set, is called with the number of bytes that the query holds. Its error ends the query.
	Grow    func(bytes int) error
	Binding read.Binding
	// StallTimeout, if set, ends a scan of all rows that has read none for that long.
	StallTimeout time.Duration

	// finishGroups, if set, takes the groups of a query whose only partition is on this node.
	finishGroups func(context.Context, *read.Grouping) error
}

// hold reserves memory for rows, and as much again for the reply that is made from them.
func (r Reader) hold(bytes int) error {
	if r.Grow == nil {
		return nil
	}
	return r.Grow(2 * bytes)
}

// QueryRequest is a query and its reader, for use in a Call or a Stream. OpenQuery gives them back.
type QueryRequest struct {
	Query *encodedQuery
	// Rights are those of reader.Only, for another node.
	Rights  *wire.Rights `json:",omitzero"`
	Binding read.Binding `json:",omitzero"`
	// Parts is the number of partitions that may have the query's keys.
	Parts int `json:",omitzero"`
	// StallNanos is the reader's StallTimeout.
	StallNanos int64 `json:",omitzero"`
	reader     Reader
}

// NewQueryRequest returns the request for a valid query, which serves any partition.
func (r *Router) NewQueryRequest(q *query.Query, reader Reader) QueryRequest {
	request := QueryRequest{
		Query:      &encodedQuery{*q},
		Binding:    reader.Binding,
		Parts:      len(r.Placement().In(q.Keys)),
		StallNanos: int64(reader.StallTimeout),
		reader:     reader,
	}
	if reader.Only != nil {
		request.Rights = &reader.Only.Rights
	}
	return request
}

// OpenQuery returns the query of a request and its reader, as the storages of a partition take them.
func (r *Router) OpenQuery(p *engine.Partition, request QueryRequest) (_ *query.Query, _ store.Reader, err error) {
	reader := store.Reader{
		Grow:         request.reader.Grow,
		Binding:      request.Binding,
		Gate:         r.scanGate,
		StallTimeout: time.Duration(request.StallNanos),
	}
	only := request.reader.Only
	if only == nil && request.Rights != nil {
		only = auth.NewCaller("", *request.Rights)
	}
	if only != nil {
		reader.Sees = func(key string) bool { return only.May(auth.Read, key) }
	}
	q := request.Query.Query
	q.Secrets = r.Secrets
	q.After, err = r.positionIn(q.After, p.Number)
	return &q, reader, err
}

type queryAnswer struct {
	Rows  Commit
	Token string
	Ranks [][]byte `json:",omitzero"`
	Scans []wire.Scan
	// reserved says that the query ran on this node, and so has reserved the memory of its rows already.
	reserved bool
}

func (r *Router) queryHere(ctx context.Context, p *engine.Partition, request QueryRequest) (queryAnswer, error) {
	q, reader, err := r.OpenQuery(p, request)
	if err != nil {
		return queryAnswer{}, err
	}
	result, err := p.Storages.Query(ctx, q, reader)
	if err != nil {
		return queryAnswer{}, err
	}
	rows := Commit{Changes: result.Rows}
	return queryAnswer{Rows: rows, Token: result.Token, Ranks: result.Ranks, Scans: result.Scans, reserved: true}, nil
}

// QueryOne returns a page of the rows that a valid query has in one partition.
func (r *Router) QueryOne(ctx context.Context, partition int, q query.Query, reader Reader) (*store.Result, error) {
	answer, err := r.calls.query.On(ctx, partition, r.NewQueryRequest(&q, reader))
	if err != nil {
		return nil, err
	}
	if !answer.reserved {
		if err := reader.hold((*change.Commit)(&answer.Rows).Size()); err != nil {
			return nil, err
		}
	}
	return &store.Result{Rows: answer.Rows.Changes, Token: answer.Token, Ranks: answer.Ranks, Scans: answer.Scans}, nil
}

// Query runs a valid query on every partition that may have its keys, and merges their pages into one. A page token
// is a point in the query's sort order, so the same token serves every partition.
func (r *Router) Query(ctx context.Context, q *query.Query, reader Reader) (*store.Result, error) {
	partitions := r.Placement().In(q.Keys)
	if len(partitions) == 1 {
		return r.QueryOne(ctx, partitions[0], *q, reader)
	}
	ranker, err := reader.Binding.NewRanker(q)
	if err != nil {
		return nil, err
	}
	wholeRows := *q
	wholeRows.Fields = nil // The merge needs the values that it sorts by, even if the caller does not.
	merged := query.NewPage(q, ranker)
	result := new(store.Result)

	var merging sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelQueries)
	for _, partition := range partitions {
		group.Go(func() error {
			answer, err := r.QueryOne(ctx, partition, wholeRows, Reader{Only: reader.Only, Binding: reader.Binding})
			if err != nil {
				return err
			}
			merging.Lock()
			defer merging.Unlock()
			page := query.NewPage(q, ranker)
			for i := range answer.Rows {
				if answer.Ranks != nil {
					page.OfferRanked(&answer.Rows[i], answer.Ranks[i])
				} else {
					page.Offer(&answer.Rows[i], new(query.Access))
				}
			}
			if answer.Token != "" {
				page.Cut()
			}
			merged.Merge(page)
			result.Scans = append(result.Scans, answer.Scans...)
			return reader.hold(merged.Bytes())
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	result.Rows, result.Token = merged.Finish()
	return result, nil
}

// Each passes the whole answer of a query to visit, a page at a time. It sees all that was logged before the call.
func (r *Router) Each(ctx context.Context, q query.Query, visit func([]change.Change) error) error {
	if err := r.WaitApplied(ctx, q.Keys); err != nil {
		return err
	}
	for {
		result, err := r.Query(ctx, &q, Reader{})
		if err != nil {
			return err
		}
		if err := visit(result.Rows); err != nil || result.Token == "" {
			return err
		}
		q.Token = result.Token
	}
}
