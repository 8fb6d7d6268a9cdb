package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/partition"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Commit writes changes of which only Op, Key, Value, Before, ContentType and
// Expires are set, if the conditions hold.
func (h *Hub) Commit(ctx context.Context, c *auth.Caller, commit change.Commit, conditions []writer.Condition) (wire.Receipt, error) {
	return h.write(ctx, c, partition.Write{Commit: partition.Commit(commit), Conditions: conditions})
}

// Store is Commit for a protocol whose success has to mean stored. It is refused
// while a home does not answer, and fails with wire.OutcomeUnknown where Commit
// would say that the write is only logged.
func (h *Hub) Store(ctx context.Context, c *auth.Caller, commit change.Commit, conditions []writer.Condition) error {
	receipt, err := h.write(ctx, c, partition.Write{Commit: partition.Commit(commit), Conditions: conditions, Stored: true})
	if err == nil && !receipt.Readable {
		return wire.Errorf(wire.OutcomeUnknown, "the outcome is unknown: the write is logged, but its database has not confirmed it")
	}
	return err
}

func (h *Hub) write(ctx context.Context, c *auth.Caller, w partition.Write) (wire.Receipt, error) {
	if err := cmp.Or(h.admit(c, (*change.Commit)(&w.Commit)), c.Revoked()); err != nil { // the body may have been long in coming
		return wire.Receipt{}, err
	}
	w.Caller = c.Name
	return h.partitions.Commit(ctx, w)
}

// CommitAll logs commits in order, up to the first that can never be logged. It
// does not wait for their homes.
func (h *Hub) CommitAll(ctx context.Context, c *auth.Caller, requests []wire.Commit) (wire.Logged, error) {
	return h.commitAll(ctx, c, requests, h.partitions.CommitAll)
}

// Relay is CommitAll at the pace of bulk input.
func (h *Hub) Relay(ctx context.Context, c *auth.Caller, requests []wire.Commit) (wire.Logged, error) {
	return h.commitAll(ctx, c, requests, h.partitions.Relay)
}

func (h *Hub) commitAll(ctx context.Context, c *auth.Caller, requests []wire.Commit, log func(context.Context, string, []change.Commit) error) (logged wire.Logged, err error) {
	commits := make([]change.Commit, 0, len(requests))
	for i := range requests {
		commit, conditions, err := h.ReadCommit(&requests[i])
		if len(conditions) > 0 {
			err = wire.Errorf(wire.Invalid, "a commit with if_version has to be sent by itself")
		}
		if err = cmp.Or(err, h.admit(c, &commit)); err == nil {
			_, err = h.partitions.Of(&commit)
		}
		if err != nil {
			logged.Refused = wire.AsProblem(err, wire.Invalid)
			break
		}
		commits = append(commits, commit)
	}
	if err = c.Revoked(); err == nil {
		err = log(ctx, c.Name, commits)
	}
	if err != nil {
		return wire.Logged{}, err
	}
	logged.Count = len(commits)
	return logged, nil
}

// admit checks a commit, and notes which of its values are JSON.
func (h *Hub) admit(c *auth.Caller, commit *change.Commit) error {
	if err := checkCommit(commit); err != nil {
		return err
	}
	if len(commit.Changes) == 0 && !c.MaySome(auth.Write, keyexpr.Everything()) {
		return c.Lacks(auth.Write, "any key")
	}
	for i := range commit.Changes {
		ch := &commit.Changes[i]
		if err := cmp.Or(h.permit(c, auth.Write, ch.Key), checkLabel("content type", ch.ContentType)); err != nil {
			return err
		}
		if err := h.partitions.CheckValue(ch); err != nil {
			return err
		}
		writer.Classify(ch)
	}
	return nil
}

// ReadCommit turns the body of a commit into what Commit takes.
func (h *Hub) ReadCommit(request *wire.Commit) (commit change.Commit, conditions []writer.Condition, err error) {
	commit = change.Commit{ID: request.ID, Source: request.Source, Attributes: request.Attributes, Changes: make([]change.Change, len(request.Changes))}
	now := h.Now()
	for i := range request.Changes {
		w := &request.Changes[i]
		commit.Changes[i], err = changeOf(w, now)
		if err == nil && w.IfVersion != nil {
			var condition writer.Condition
			condition, err = writer.ParseCondition(w.Key, *w.IfVersion)
			conditions = append(conditions, condition)
		}
		if err != nil {
			return commit, nil, wire.Errorf(wire.Invalid, "change %d (%.100q): %v", i, w.Key, err)
		}
	}
	return commit, conditions, nil
}

func changeOf(w *wire.Write, now time.Time) (change.Change, error) {
	ch := change.Change{Op: change.Delete, Key: w.Key, Value: w.Value, Before: w.Before, ContentType: w.ContentType, Expires: w.TTL.ExpiresAfter(now)}
	if string(w.Before) == "null" {
		ch.Before = nil // as writers of JSON say that they have none
	}
	if w.ValueBase64 != nil {
		ch.Value = w.ValueBase64
	}
	if w.BeforeBase64 != nil {
		ch.Before = w.BeforeBase64
	}
	switch {
	case w.Op != "put" && w.Op != "delete":
		return ch, fmt.Errorf(`"op" is %.20q; it must be "put" or "delete"`, w.Op)
	case w.Op == "put" && (w.Value == nil) == (w.ValueBase64 == nil):
		return ch, errors.New(`a put takes one of "value" and "value_base64"`)
	case w.Op == "put":
		ch.Op = change.Put
	case ch.Value != nil && string(ch.Value) != "null" || w.TTL != 0 || w.ContentType != "":
		return ch, errors.New("a delete takes no value, content type or ttl")
	default:
		ch.Value = nil
	}
	return ch, nil
}
