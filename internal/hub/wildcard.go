package hub

import (
	"cmp"
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

func permitAll(c *auth.Caller, keys keyexpr.Expr) error {
	if !c.MayAll(auth.Write, keys) {
		return c.Lacks(auth.Write, "all of "+keys.String())
	}
	return c.Revoked()
}

// CountWildcard returns how many keys Wildcard would change.
func (h *Hub) CountWildcard(ctx context.Context, c *auth.Caller, keys keyexpr.Expr, ch change.Change) (result wire.Wildcard, err error) {
	if err = permitAll(c, keys); err == nil {
		result.Count, err = h.partitions.Count(ctx, keys, ch)
	}
	return result, err
}

// Wildcard makes a change, as Commit takes one, to every key of an expression that has a value.
func (h *Hub) Wildcard(ctx context.Context, c *auth.Caller, id string, keys keyexpr.Expr, ch change.Change) (wire.Wildcard, error) {
	err := cmp.Or(permitAll(c, keys), checkLabel("content type", ch.ContentType), checkLabel("commit id", id))
	if err == nil && len(ch.Value) > 16<<10 { // some volume may not take it
		_, err = h.partitions.Count(ctx, keys, ch)
	}
	if err != nil {
		return wire.Wildcard{}, err
	}
	writer.Classify(&ch)
	ctx, release := h.lasting(ctx, c)
	defer release()
	return h.partitions.Wildcard(ctx, c.Name, id, keys, ch)
}
