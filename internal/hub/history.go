package hub

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// historyTokenPrefix is the version of a page token of history, whose rest is a history.Stamp.
	historyTokenPrefix = "h1"
	// historyChangeBytes is about how much memory a change of a page takes besides its value.
	historyChangeBytes = 512
)

// HistoryPage is one page of the changes of some keys.
type HistoryPage struct {
	Records []history.Record
	// Since and Token are as in wire.History.
	Since time.Time
	Token string
}

// History returns one page of the changes of those keys that the caller may read.
func (h *Hub) History(
	ctx context.Context, c *auth.Caller, keys keyexpr.Expr, options wire.HistoryOptions, lease *admission.Lease,
) (HistoryPage, error) {
	request, err := parseHistory(keys, options)
	if err != nil {
		return HistoryPage{}, err
	}
	only, err := restrictedReader(c, keys)
	if err != nil {
		return HistoryPage{}, err
	}
	if only != nil {
		request.Rights = &only.Rights
	}
	if err := h.checkNoRewrite(c, keys); err != nil {
		return HistoryPage{}, err
	}
	partitions := len(h.partitions.Placement().In(keys))
	if err := lease.Grow(ctx, min(partitions, 8)*(history.PageBytes+request.Limit*historyChangeBytes)); err != nil {
		return HistoryPage{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, h.queryTimeout)
	defer cancel()
	page, since, err := h.partitions.History(ctx, request)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return HistoryPage{}, wire.Errorf(wire.DeadlineExceeded,
			"the read ran past the hub's query_timeout of %v; narrow its keys or its range of time", h.queryTimeout)
	}
	if err != nil {
		return HistoryPage{}, err
	}
	result := HistoryPage{Records: page.Records, Since: since}
	if page.Through != "" {
		result.Token = historyTokenPrefix + string(page.Through)
	}
	if only != nil && result.Token != "" {
		// The page may reach to a change that the caller may not see, whose stamp has a hash of its key.
		result.Token = historyTokenPrefix + string(page.Records[len(page.Records)-1].Stamp())
	}
	return result, c.Revoked()
}

func parseHistory(keys keyexpr.Expr, options wire.HistoryOptions) (router.HistoryRequest, error) {
	stamp, isToken := strings.CutPrefix(options.Token, historyTokenPrefix)
	request := router.HistoryRequest{
		Keys:    keys,
		Storage: options.Storage,
		During:  query.TimeRange{Since: options.Since.Time, Until: options.Until.Time},
		After:   history.Stamp(stamp),
		Limit:   cmp.Or(options.Limit, wire.DefaultHistoryChanges),
	}
	switch {
	case options.Limit < 0 || options.Limit > wire.MaxHistoryChanges:
		return request, wire.Errorf(wire.LimitExceeded,
			"a page may have from 1 to %d changes; follow the token for more", wire.MaxHistoryChanges)
	case options.Token != "" && (!isToken || !request.After.Valid()):
		return request, wire.Errorf(wire.Invalid, "the token is not one that a page of history has given")
	case !options.Until.IsZero() && options.Since.After(options.Until.Time):
		return request, wire.Errorf(wire.Invalid, "since is later than until")
	}
	return request, nil
}

// checkNoRewrite refuses a read of history while some of its versions may still have a stream's former schema.
func (h *Hub) checkNoRewrite(c *auth.Caller, keys keyexpr.Expr) error {
	for _, s := range h.streams.List() {
		if s.Rewriting && s.Keys.Intersects(keys) && c.MaySome(auth.Read, s.Keys) {
			return wire.Errorf(wire.Unavailable,
				"the history of stream %s is being rewritten for its new schema; try again shortly", s.Name)
		}
	}
	return nil
}

// EraseHistory removes every version of a key from the histories for good, except for the value that it has. The caller
// must be an admin of the key.
func (h *Hub) EraseHistory(ctx context.Context, c *auth.Caller, key string) (wire.Erased, error) {
	if err := requireKey(c, auth.Admin, key); err != nil {
		return wire.Erased{}, err
	}
	ctx, release := h.longRequestContext(ctx, c)
	defer release()
	return h.partitions.EraseHistory(ctx, key)
}
