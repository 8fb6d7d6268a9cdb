// Package hub is the front that every door goes through. Each call carries its
// caller, and this is the one place where rights and limits are checked.
package hub

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/internal/replica"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Hub is one running hub.
type Hub struct {
	Tokens  *Tokens
	Metrics *Metrics
	// Memory holds the budgets that a door leases from before it reads a request.
	Memory  Memory
	Backups Backups

	writer       *writer.Writer
	storages     *replica.Set
	streams      *stream.Streams
	queryTimeout time.Duration

	open  context.Context
	drain context.CancelCauseFunc
}

// Memory is what requests may hold, by kind, so that no kind starves another.
type Memory struct {
	Writes, Uploads, Reads, Watches *admit.Budget
}

// New puts a hub together.
func New(w *writer.Writer, streams *stream.Streams, tokens *Tokens, metrics *Metrics, queryTimeout time.Duration) *Hub {
	h := &Hub{
		Tokens: tokens, Metrics: metrics, writer: w, storages: w.Storages, streams: streams, queryTimeout: queryTimeout,
		Memory: Memory{
			Writes: admit.NewBudget("writes", 48<<20), Uploads: admit.NewBudget("uploads", 64<<20),
			Reads: admit.NewBudget("reads", 48<<20), Watches: admit.NewBudget("watches", 32<<20),
		},
	}
	h.open, h.drain = context.WithCancelCause(context.Background())
	metrics.registry.MustRegister(gauges{h})
	return h
}

// Drain ends the watches and makes the hub unready, so that it can stop.
func (h *Hub) Drain() { h.drain(wire.Errorf(wire.Unavailable, "the hub is stopping")) }

// Invalid gives its code to an error in a key, an expression or a query.
func Invalid(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, keyexpr.ErrTooLong) || errors.Is(err, query.ErrLimit):
		return wire.AsProblem(err, wire.LimitExceeded)
	}
	return wire.AsProblem(err, wire.Invalid)
}

// Commit writes changes of which only Op, Key, Value, Before, ContentType and
// Expires are set, if the conditions hold.
func (h *Hub) Commit(ctx context.Context, c *auth.Caller, commit change.Commit, conditions []writer.Condition) (wire.Receipt, error) {
	if err := checkCommit(&commit); err != nil {
		return wire.Receipt{}, err
	}
	for i := range commit.Changes {
		ch := &commit.Changes[i]
		if err := cmp.Or(h.permit(c, auth.Write, ch.Key), checkLabel("content type", ch.ContentType)); err != nil {
			return wire.Receipt{}, err
		}
		if err := h.storages.CheckValue(ch); err != nil {
			return wire.Receipt{}, err
		}
		if ch.JSON = ch.Op == change.Put && rawjson.Valid(ch.Value); ch.JSON {
			ch.ContentType = cmp.Or(ch.ContentType, change.JSONType)
		} else if ch.Op == change.Put {
			ch.ContentType = cmp.Or(ch.ContentType, wire.OctetStream)
		}
	}
	if err := c.Revoked(); err != nil { // the body may have been long in coming
		return wire.Receipt{}, err
	}
	return h.writer.Commit(ctx, c.Name, commit, conditions)
}

// Store is Commit for a protocol whose success has to mean stored. It is refused
// while a home does not answer, and fails with wire.OutcomeUnknown where Commit
// would say that the write is only logged.
func (h *Hub) Store(ctx context.Context, c *auth.Caller, commit change.Commit, conditions []writer.Condition) error {
	for _, home := range h.storages.HomesOf(commit.Changes) {
		if !home.Keeps() {
			return wire.Errorf(wire.Conflict, "these keys are kept nowhere: %s is on volume none", home)
		} else if err := home.Await(ctx, 0); err != nil {
			return err
		}
	}
	receipt, err := h.Commit(ctx, c, commit, conditions)
	if err == nil && !receipt.Readable {
		return wire.Errorf(wire.OutcomeUnknown, "the outcome is unknown: the write is logged, but its database has not confirmed it")
	}
	return err
}

// Now returns the time by which keys expire.
func (h *Hub) Now() time.Time { return h.writer.Clock.Now() }

func (h *Hub) permit(c *auth.Caller, right auth.Right, key string) error {
	if err := keyexpr.ValidateKey(key); err != nil {
		return Invalid(err)
	}
	if !c.May(right, key) {
		return c.Lacks(right, key).About(key)
	}
	return nil
}

var errManyChanges = wire.Errorf(wire.TooLarge, "the request is past the limit of 100,000 changes; split it, or upload to a stream")

// CheckCounts refuses a large JSON body of countless tiny parts, before a door builds them.
func CheckCounts(body []byte) error {
	if len(body) < 256<<10 {
		return nil
	}
	if !rawjson.Valid(body) {
		return wire.Errorf(wire.Invalid, "the body is not JSON")
	}
	lists := [][]byte{rawjson.Trim(body)}
	for name, value := range rawjson.Members(lists[0]) {
		if string(name) == "attributes" && len(value) > 8*change.MaxAttributeBytes {
			return wire.Errorf(wire.TooLarge, "the commit's attributes are past the limit of 16 KiB")
		} else if len(value) > change.MaxCommitChanges {
			lists = append(lists, value)
		}
	}
	for _, list := range lists {
		parts := 0
		for range rawjson.Elements(list) {
			if parts++; parts > change.MaxCommitChanges {
				return errManyChanges
			}
		}
	}
	return nil
}

func checkCommit(commit *change.Commit) error {
	attributes := 0
	for name, value := range commit.Attributes {
		attributes += len(name) + len(value) + 2
	}
	switch {
	case len(commit.Changes) == 0:
		return wire.Errorf(wire.Invalid, "a commit needs at least one change")
	case len(commit.Changes) > change.MaxCommitChanges:
		return errManyChanges
	case commit.Size() > change.MaxCommitBytes:
		return wire.Errorf(wire.TooLarge, "the commit has %d bytes; the limit is 32 MiB", commit.Size())
	case attributes > change.MaxAttributeBytes:
		return wire.Errorf(wire.TooLarge, "the commit's attributes are past the limit of 16 KiB")
	}
	return cmp.Or(checkLabel("commit id", commit.ID), checkLabel("source", commit.Source))
}

func checkLabel(what, text string) error {
	if len(text) > change.MaxLabelBytes {
		return wire.Errorf(wire.LimitExceeded, "the %s is past the limit of %d bytes", what, change.MaxLabelBytes)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return wire.Errorf(wire.Invalid, "the %s must be UTF-8 without control characters", what)
	}
	return nil
}
