package hub

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// parseWildcard checks the rights and limits of a wildcard, and returns its keys and the change to apply to each.
func (h *Hub) parseWildcard(c *auth.Caller, request wire.Write) (keys keyexpr.Expr, ch change.Change, err error) {
	if keys, err = keyexpr.Parse(request.Key); err != nil {
		return keys, ch, Invalid(err)
	}
	if ch, err = parseChange(&request, h.Now()); err != nil {
		return keys, ch, Invalid(err)
	}
	ch.Key = ""
	if !c.MayAll(auth.Write, keys) {
		return keys, ch, c.Lacks(auth.Write, "all of "+keys.String())
	}
	if err := h.views.CheckWildcard(keys); err != nil {
		return keys, ch, err
	}
	if err := c.Revoked(); err != nil {
		return keys, ch, err
	}
	return keys, ch, checkLabel("content type", ch.ContentType)
}

// selection checks the filter of a wildcard, which may be nil, as that of a query is checked.
func (h *Hub) selection(c *auth.Caller, keys keyexpr.Expr, filter query.Filter) (engine.Selection, error) {
	selection := engine.Selection{Keys: keys}
	if filter == nil {
		return selection, nil
	}
	// The number of keys that pass a filter tells of their values.
	if !c.MayAll(auth.Read, keys) {
		return selection, c.Lacks(auth.Read, "all of "+keys.String())
	}
	q := query.Query{Keys: keys, Filter: filter}
	if err := h.applySchema(c, &q, h.Now()); err != nil {
		return selection, err
	}
	// The check can make the filter larger, and the job has to be able to read it again.
	if err := q.Validate(); err != nil {
		return selection, Invalid(err)
	}
	selection.Filter = query.FilterJSON(q.Filter)
	return selection, nil
}

// countKeys counts the keys that a wildcard would change, and fails if a storage of one would refuse the value. It
// leases the memory for one page of the scan.
func (h *Hub) countKeys(ctx context.Context, selection engine.Selection, ch change.Change) (int, error) {
	lease := h.countMemory.Lease(nil)
	defer lease.Release()
	if err := lease.Grow(ctx, change.MaxValueBytes); err != nil {
		return 0, err
	}
	return h.partitions.Count(ctx, selection, ch)
}

// CountWildcard returns how many keys Wildcard would change.
func (h *Hub) CountWildcard(
	ctx context.Context, c *auth.Caller, request wire.Write, filter query.Filter,
) (result wire.Wildcard, err error) {
	keys, ch, err := h.parseWildcard(c, request)
	if err != nil {
		return result, err
	}
	selection, err := h.selection(c, keys, filter)
	if err != nil {
		return result, err
	}
	result.Count, err = h.countKeys(ctx, selection, ch)
	return result, err
}

// Wildcard applies a write whose key is an expression to every matching key that has a value, if that value
// passes the filter.
func (h *Hub) Wildcard(
	ctx context.Context, c *auth.Caller, id string, request wire.Write, filter query.Filter,
) (wire.Wildcard, error) {
	keys, ch, err := h.parseWildcard(c, request)
	if err != nil {
		return wire.Wildcard{}, err
	}
	if err := checkLabel("commit id", id); err != nil {
		return wire.Wildcard{}, err
	}
	selection, err := h.selection(c, keys, filter)
	if err != nil {
		return wire.Wildcard{}, err
	}
	// Some volumes refuse large values, and an expression can fail on a row. A dry run finds both before any key is
	// changed.
	if len(ch.Value) > 16<<10 || !query.IsPlain(filter) {
		if _, err := h.countKeys(ctx, selection, ch); err != nil {
			return wire.Wildcard{}, err
		}
	}
	content := change.Commit{Source: "wildcard", Changes: []change.Change{ch}}
	if filter != nil {
		content.Attributes = map[string]string{"filter": query.FilterJSON(filter)}
	}
	dedup := sequencer.Dedup{Caller: c.Name, Fingerprint: fingerprint(&content, []wire.Write{request})}
	engine.Classify(&ch)
	ctx, release := h.longRequestContext(ctx, c)
	defer release()
	return h.partitions.Wildcard(ctx, dedup, id, selection, ch)
}
