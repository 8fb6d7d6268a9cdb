package router

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// HistoryRequest asks for one page of the changes of some keys.
type HistoryRequest struct {
	Keys    keyexpr.Expr
	Storage string
	During  query.TimeRange
	After   history.Stamp
	Limit   int
	// Rights, if set, are those of a caller who may read only some of the keys.
	Rights *wire.Rights `json:",omitzero"`
}

// historyAnswer is a history.Page, and the time from which the partition's history is complete.
type historyAnswer struct {
	Changes Commit
	Times   []history.Instant
	Through history.Stamp
	Since   time.Time
}

func historyHere(ctx context.Context, p *engine.Partition, request HistoryRequest) (historyAnswer, error) {
	var sees func(key string) bool
	if request.Rights != nil {
		only := auth.NewCaller("", *request.Rights)
		sees = func(key string) bool { return only.May(auth.Read, key) }
	}
	q := query.Query{Keys: request.Keys, Storage: request.Storage, History: &request.During}
	changes, err := p.Storages.Changes(ctx, &q, request.After, sees)
	if err != nil {
		return historyAnswer{}, err
	}
	page, err := changes.Next(ctx, request.Limit)
	answer := historyAnswer{Through: page.Through, Since: changes.Since()}
	answer.Changes.Changes = make([]change.Change, len(page.Records))
	for i := range page.Records {
		answer.Changes.Changes[i] = page.Records[i].Change
		answer.Times = append(answer.Times, page.Records[i].Time)
	}
	return answer, err
}

// History returns one page of the changes of some keys in all their partitions, and the time from which their history
// is complete. The page is empty only if it is the last.
func (r *Router) History(ctx context.Context, request HistoryRequest) (page history.Page, since time.Time, _ error) {
	for {
		answers, err := r.calls.history.Each(ctx, r.Placement().In(request.Keys), request)
		if err != nil {
			return page, since, err
		}
		pages := make([]history.Page, len(answers))
		for i, answer := range answers {
			pages[i].Through = answer.Through
			for j, c := range answer.Changes.Changes {
				pages[i].Records = append(pages[i].Records, history.Record{Change: c, Time: answer.Times[j]})
			}
			if answer.Since.After(since) {
				since = answer.Since
			}
		}
		page = history.Merge(pages, request.Limit)
		if len(page.Records) > 0 || page.Through == "" {
			return page, since, nil
		}
		request.After = page.Through
	}
}

// EraseHistory runs store.Set.EraseHistory in a key's partition.
func (r *Router) EraseHistory(ctx context.Context, key string) (wire.Erased, error) {
	return r.calls.eraseHistory.On(ctx, r.Placement().Of(key), key)
}

func eraseHistoryHere(ctx context.Context, p *engine.Partition, key string) (wire.Erased, error) {
	return p.Storages.EraseHistory(ctx, key)
}
