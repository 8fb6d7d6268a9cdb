package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/watch"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Get returns a key's live put, once its home has the position after, which may be zero.
func (h *Hub) Get(ctx context.Context, c *auth.Caller, key string, after change.Position) (change.Change, error) {
	if err := h.permit(c, auth.Read, key); err != nil {
		return change.Change{}, err
	}
	index, err := h.storages.Index(ctx, after)
	if err != nil {
		return change.Change{}, err
	}
	row, err := h.storages.Get(ctx, key, index)
	if err == nil && !row.Live(h.Now()) {
		err = wire.Errorf(wire.NotFound, "%s has no value", key).About(key)
	}
	return row, err
}

// sight returns the test of which among keys the caller may read, or nil for all.
func sight(c *auth.Caller, keys keyexpr.Expr) (func(string) bool, error) {
	switch {
	case c.MayAll(auth.Read, keys):
		return nil, nil
	case !c.MaySome(auth.Read, keys):
		return nil, c.Lacks(auth.Read, keys.String())
	}
	return func(key string) bool { return c.May(auth.Read, key) }, nil
}

// typed holds a query to the schema of the stream that it reads, if it reads one.
func (h *Hub) typed(c *auth.Caller, q *query.Query) error {
	if q.Filter == nil && len(q.Sort)+len(q.Fields) == 0 {
		return nil
	}
	s := h.streams.Describing(q.Keys)
	switch {
	case s == nil || !c.MaySome(auth.Read, s.Keys):
		return nil
	case s.Rewriting:
		return wire.Errorf(wire.Unavailable, "the records of stream %s are being rewritten for its new schema; try again shortly", s.Name)
	}
	if err := s.Plan.Check(q, s.Reading); err != nil {
		return wire.Errorf(wire.Invalid, "stream %s: %v", s.Name, err)
	}
	return nil
}

// Query answers with what the caller may read. It may change q, and it grows the
// lease to what the result holds.
func (h *Hub) Query(ctx context.Context, c *auth.Caller, q *query.Query, lease *admit.Lease) (*replica.Result, error) {
	if err := q.Validate(); err != nil {
		return nil, Invalid(err)
	}
	sees, err := sight(c, q.Keys)
	if err != nil {
		return nil, err
	}
	if err := h.typed(c, q); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, h.queryTimeout)
	defer cancel()
	result, err := h.storages.Query(ctx, q, replica.Reader{Sees: sees, Grow: lease.Grower(ctx)})
	if err == nil && sees != nil {
		result.Scans = slices.DeleteFunc(result.Scans, func(scan wire.Scan) bool {
			_, err := h.storage(c, scan.Storage, false)
			return err != nil
		})
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = wire.Errorf(wire.DeadlineExceeded, "the query ran past the hub's query_timeout of %v; narrow it, or declare an index", h.queryTimeout)
	}
	return result, cmp.Or(err, c.Revoked())
}

// Watch prepares a watch. Run delivers what the caller may read, until ctx ends,
// the caller is revoked or the hub drains.
func (h *Hub) Watch(ctx context.Context, c *auth.Caller, keys keyexpr.Expr, filter query.Filter, from string, lease *admit.Lease) (run func(watch.Sink) error, err error) {
	sees, err := sight(c, keys)
	if err != nil {
		return nil, err
	}
	q := query.Query{Keys: keys, Filter: filter}
	if err := h.typed(c, &q); err != nil {
		return nil, err
	}
	w := &watch.Watch{Keys: keys, Filter: q.Filter, Sees: sees, Allowed: c.Revoked, Lease: lease, Feed: h.writer.Keeper.Feed, Storages: h.storages}
	if err := w.Seek(ctx, from); err != nil {
		return nil, err
	}
	return func(sink watch.Sink) error {
		ctx, release := h.lasting(ctx, c)
		defer release()
		h.Metrics.watchers.Inc()
		defer h.Metrics.watchers.Dec()
		return w.Run(ctx, sink)
	}, nil
}
