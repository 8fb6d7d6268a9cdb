package hub

import (
	"cmp"
	"context"

	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/internal/align"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/link"
	"github.com/freshet-hub/freshet/wire"
)

// Alignment returns the comparison of two storages, for an admin of the keys of both.
func (h *Hub) Alignment(c *auth.Caller, first, second string) (*align.Storages, error) {
	a, errA := h.storage(c, first, true)
	b, errB := h.storage(c, second, true)
	return &align.Storages{Writer: h.writer, A: a, B: b}, cmp.Or(errA, errB)
}

// Link returns a source that follows another hub, for an admin of the whole hub.
func (h *Hub) Link(c *auth.Caller, name string) (*link.Link, error) {
	if err := h.Root(c); err != nil {
		return nil, err
	}
	for _, s := range h.Sources {
		called, source := s.Named()
		if l, ok := source.(*link.Link); ok && called == name {
			return l, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "no source named %.80q follows another hub; see: freshet status", name)
}

// AnswerLink serves a hub that follows this one, if it may read all of the keys.
func (h *Hub) AnswerLink(ctx context.Context, c *auth.Caller, request *wire.LinkRequest, lease *admit.Lease) (wire.LinkAnswer, error) {
	if request.Keys.String() == "" {
		return wire.LinkAnswer{}, wire.Errorf(wire.Invalid, `the request needs "keys"`)
	} else if !c.MayAll(auth.Read, request.Keys) {
		return wire.LinkAnswer{}, c.Lacks(auth.Read, "all of "+request.Keys.String())
	}
	ctx, release := h.lasting(ctx, c)
	defer release()
	answer, err := link.Answer(ctx, h.writer, request, lease.Grower(ctx))
	return answer, cmp.Or(err, c.Revoked())
}
