package hub

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// applySchema checks a query against the schema of the stream that it reads, and converts its operands to the form
// in which that stream stores them. The operands of a query that does not read exactly one stream are left unchanged.
// In either case the filter's constants are computed, and they include now() unless the time now is zero.
func (h *Hub) applySchema(c *auth.Caller, q *query.Query, now time.Time) error {
	if q.Filter == nil && len(q.Sort)+len(q.Fields) == 0 && !q.Computes() {
		return nil
	}
	env := query.Environment{Now: now}
	if !query.IsPlain(q.Filter) {
		env.Secrets = h.secretsFor(c)
	}
	s := h.streams.Describing(q.Keys)
	if s == nil || !c.MaySome(auth.Read, s.Keys) {
		if err := bindFilter(q, env); err != nil || s != nil {
			return err
		}
		return h.checkTimesAsStrings(c, q)
	}
	if s.Rewriting {
		return wire.Errorf(wire.Unavailable,
			"the records of stream %s are being rewritten for its new schema; try again shortly", s.Name)
	}
	env.Fields = s.Output.Plan.ExprFields(s.Reading)
	if err := bindFilter(q, env); err != nil {
		return wire.Errorf(wire.CodeOf(err), "stream %s: %v", s.Name, err)
	}
	if err := s.Output.Plan.Check(q, s.Reading); err != nil {
		return wire.Errorf(wire.Invalid, "stream %s: %v", s.Name, err)
	}
	return nil
}

// checkTimesAsStrings checks a query that does not stay within one stream. No schema converts its operands, so it is
// refused if a time in its filter would compare wrongly, as a string, with the records of some stream.
func (h *Hub) checkTimesAsStrings(c *auth.Caller, q *query.Query) error {
	if q.Filter == nil {
		return nil
	}
	for _, s := range h.streams.List() {
		if !s.Keys.Intersects(q.Keys) || !c.MaySome(auth.Read, s.Keys) {
			continue
		}
		if err := s.Output.Plan.CheckTimesAsStrings(q.Filter, s.Reading); err != nil {
			return wire.Errorf(wire.Invalid, "the keys reach beyond stream %s, so times are compared as strings: %v, "+
				"or query only the keys %s", s.Name, err, s.Keys)
		}
	}
	return nil
}

// Query returns one page of a query's result, restricted to the keys that the caller may read. It grows the lease to
// cover the result.
func (h *Hub) Query(
	ctx context.Context, c *auth.Caller, q *query.Query, lease *admission.Lease,
) (*store.Result, error) {
	prepared, err := h.prepareQuery(c, q)
	if err != nil {
		return nil, err
	}
	if prepared.query.After, err = h.afterViews(ctx, c, q.Keys, q.After); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, h.queryTimeout)
	defer cancel()
	result, err := admission.Fetch(ctx, lease, func(hold func(int) error) (*store.Result, error) {
		return h.answer(ctx, c, prepared, hold)
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, wire.Errorf(wire.DeadlineExceeded,
			"the query ran past the hub's query_timeout of %v; narrow it, or declare an index", h.queryTimeout)
	}
	if err != nil {
		return nil, err
	}
	if result.Token != "" {
		result.Token = prepared.tokenPrefix + result.Token
	}
	if q.Count {
		result.Count, err = strconv.Atoi(string(rawjson.Member(result.Rows[0].Value, countColumn)))
		if err != nil {
			return nil, err
		}
		result.Rows = nil
	}
	if prepared.reader.Only != nil && q.Explain {
		// The explanation must not name storages that the caller cannot otherwise see.
		visible := h.Status(ctx, c).Storages
		result.Scans = slices.DeleteFunc(result.Scans, func(scan wire.Scan) bool {
			return !slices.ContainsFunc(visible, func(s wire.StorageStatus) bool { return s.Name == scan.Storage })
		})
	}
	return result, c.Revoked()
}

// answer returns a page of groups, of computed rows or of stored rows.
func (h *Hub) answer(
	ctx context.Context, c *auth.Caller, p *preparedQuery, hold func(bytes int) error,
) (*store.Result, error) {
	reader := p.reader
	reader.Grow = hold
	if p.grouped() {
		return h.partitions.Groups(ctx, p.query, reader)
	}
	// Columns are computed only for the rows of the page.
	rows := *p.query
	rows.Select = nil
	reader.Binding.Plan = nil
	result, err := h.queryPage(ctx, c, rows, reader)
	if err != nil || p.plan == nil {
		return result, err
	}
	return result, p.computeColumns(result.Rows, hold)
}

// queryPage runs a query on the partitions. A page token contains the last row's sort values, which may be too long
// for a URL. So the token that the client gets is shortened, and the one that it sends is restored from that row.
func (h *Hub) queryPage(
	ctx context.Context, c *auth.Caller, q query.Query, reader router.Reader,
) (*store.Result, error) {
	if reader.Binding.Opaque(&q) || !q.At.IsZero() {
		return h.partitions.Query(ctx, &q, reader) // The present row could not restore such a token.
	}
	restored := 0
	err := query.RestoreToken(&q, func(key string) (change.Change, error) {
		if !c.May(auth.Read, key) {
			return change.Change{}, nil
		}
		row, err := h.partitions.Get(ctx, key, change.Position{})
		if err != nil {
			return row, err
		}
		restored = 3 * row.Size() // This covers the restored token and the sort values that are decoded from it.
		return row, reader.Grow(restored)
	})
	if err != nil {
		return nil, err
	}
	hold := reader.Grow
	reader.Grow = func(bytes int) error { return hold(restored + bytes) }
	result, err := h.partitions.Query(ctx, &q, reader)
	if err != nil {
		return nil, err
	}
	result.Token = query.ShortenToken(q, result.Token)
	return result, nil
}
