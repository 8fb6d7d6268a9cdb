package hub

import (
	"cmp"
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Commit writes a commit if all conditions hold: those of its own changes, and the additional ones.
func (h *Hub) Commit(
	ctx context.Context, c *auth.Caller, request *wire.Commit, conditions ...engine.Condition,
) (wire.Receipt, error) {
	w, err := parseCommit(request, h.Now())
	if err != nil {
		return wire.Receipt{}, err
	}
	w.Conditions = append(w.Conditions, conditions...)
	return h.write(ctx, c, w)
}

// CommitStored writes a commit without an id, for a protocol in which success must mean that the database has the
// write. It is refused while the home of one of its keys is down. Where Commit would report a write as logged but
// not yet readable, CommitStored fails with wire.OutcomeUnknown.
func (h *Hub) CommitStored(
	ctx context.Context, c *auth.Caller, commit change.Commit, conditions []engine.Condition,
) error {
	receipt, err := h.write(ctx, c, router.Write{Commit: router.Commit(commit), Conditions: conditions, Stored: true})
	if err == nil && !receipt.Readable {
		return wire.Errorf(wire.OutcomeUnknown,
			"the outcome is unknown: the write is logged, but its database has not confirmed it")
	}
	return err
}

func (h *Hub) write(ctx context.Context, c *auth.Caller, w router.Write) (wire.Receipt, error) {
	descriptions, err := h.prepareWrite(c, &w)
	if err != nil {
		return wire.Receipt{}, err
	}
	// The token may have been revoked while a slow body was arriving.
	if err := c.Revoked(); err != nil {
		return wire.Receipt{}, err
	}
	if err := h.describe(ctx, c, descriptions); err != nil {
		return wire.Receipt{}, err
	}
	return h.partitions.Commit(ctx, w)
}

// CommitAll logs commits in order, and stops at the first one that is refused permanently. It does not wait until
// they are readable.
func (h *Hub) CommitAll(ctx context.Context, c *auth.Caller, requests []wire.Commit) (wire.Logged, error) {
	return h.commitAll(ctx, c, requests, false)
}

// Relay is like CommitAll, but it waits while the homes of the keys are behind (backpressure). Sources use it.
func (h *Hub) Relay(ctx context.Context, c *auth.Caller, requests []wire.Commit) (wire.Logged, error) {
	return h.commitAll(ctx, c, requests, true)
}

func (h *Hub) commitAll(
	ctx context.Context, c *auth.Caller, requests []wire.Commit, backpressure bool,
) (wire.Logged, error) {
	var refused *wire.Problem
	var descriptions []description
	batch := make([]router.Write, 0, len(requests))
	for i := range requests {
		w, described, err := h.prepareBatched(c, &requests[i])
		if err != nil {
			refused = wire.AsProblem(err, wire.Invalid)
			break
		}
		batch = append(batch, w)
		descriptions = append(descriptions, described...)
	}
	if err := c.Revoked(); err != nil {
		return wire.Logged{}, err
	}
	if err := h.describe(ctx, c, descriptions); err != nil {
		return wire.Logged{}, err
	}
	logged, err := h.partitions.CommitAll(ctx, batch, backpressure)
	if err != nil {
		return wire.Logged{}, err
	}
	logged.Hub = h.ID
	logged.Refused = cmp.Or(logged.Refused, refused)
	return logged, nil
}

// prepareBatched parses and checks one commit of a batch. It must have no conditions, and fit in one partition.
func (h *Hub) prepareBatched(c *auth.Caller, request *wire.Commit) (router.Write, []description, error) {
	w, err := parseCommit(request, h.Now())
	if len(w.Conditions) > 0 {
		return w, nil, wire.Errorf(wire.Invalid, "a commit with if_version has to be sent by itself")
	}
	if err != nil {
		return w, nil, err
	}
	descriptions, err := h.prepareWrite(c, &w)
	if err != nil {
		return w, nil, err
	}
	_, err = h.partitions.Of((*change.Commit)(&w.Commit))
	return w, descriptions, err
}

// prepareWrite checks the rights and limits of a write from any API, and brings it into the form that is logged.
// It returns the descriptions of tables that it has taken off the commit.
func (h *Hub) prepareWrite(c *auth.Caller, w *router.Write) ([]description, error) {
	commit := (*change.Commit)(&w.Commit)
	descriptions, err := takeDescriptions(commit)
	if err != nil {
		return nil, err
	}
	if err := checkCommit(commit, len(descriptions) > 0); err != nil {
		return nil, err
	}
	return descriptions, h.prepareChanges(c, w)
}

// prepareChanges checks a write's changes and its destinations.
func (h *Hub) prepareChanges(c *auth.Caller, w *router.Write) error {
	commit := (*change.Commit)(&w.Commit)
	if len(commit.Changes) == 0 && !c.MaySome(auth.Write, keyexpr.Everything()) {
		return c.Lacks(auth.Write, "any key")
	}
	for i := range commit.Changes {
		ch := &commit.Changes[i]
		if err := requireKey(c, auth.Write, ch.Key); err != nil {
			return err
		}
		if err := checkLabel("content type", ch.ContentType); err != nil {
			return err
		}
		if err := h.partitions.CheckValue(ch); err != nil {
			return err
		}
		if err := h.views.Reserved(ch.Key); err != nil {
			// The sequencer checks this too, but a batch on several partitions has to know beforehand where it ends.
			w.Dedup.Refusal = wire.AsProblem(err, wire.Conflict)
		}
		engine.Classify(ch)
	}
	w.Dedup.Caller = c.Name
	if err := h.Sinks.Load().Address(commit); err != nil {
		// The sequencer reports this only for a new commit. A repeated one may name a sink that was removed since.
		w.Dedup.Refusal = wire.AsProblem(err, wire.Invalid)
	}
	return nil
}
