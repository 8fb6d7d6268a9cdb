package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Commit writes changes of which only Op, Key, Value, Before, ContentType and
// Expires are set, if the conditions hold.
func (h *Hub) Commit(ctx context.Context, c *auth.Caller, commit change.Commit, conditions []writer.Condition) (wire.Receipt, error) {
	if err := cmp.Or(h.admit(c, &commit), c.Revoked()); err != nil { // the body may have been long in coming
		return wire.Receipt{}, err
	}
	return h.writer.Commit(ctx, c.Name, commit, conditions)
}

// CommitAll logs commits in order, up to the first that can never be logged. It
// does not wait for their homes.
func (h *Hub) CommitAll(ctx context.Context, c *auth.Caller, requests []wire.Commit) (logged wire.Logged, err error) {
	commits := make([]change.Commit, 0, len(requests))
	for i := range requests {
		commit, conditions, err := h.ReadCommit(&requests[i])
		if len(conditions) > 0 {
			err = wire.Errorf(wire.Invalid, "a commit with if_version has to be sent by itself")
		}
		if err = cmp.Or(err, h.admit(c, &commit)); err != nil {
			logged.Refused = wire.AsProblem(err, wire.Invalid)
			break
		}
		commits = append(commits, commit)
	}
	if err = c.Revoked(); err == nil {
		err = h.writer.CommitAll(ctx, c.Name, commits)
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
		if err := h.storages.CheckValue(ch); err != nil {
			return err
		}
		classify(ch)
	}
	return nil
}

func classify(ch *change.Change) {
	if ch.JSON = ch.Op == change.Put && rawjson.Valid(ch.Value); ch.JSON {
		ch.ContentType = cmp.Or(ch.ContentType, change.JSONType)
	} else if ch.Op == change.Put {
		ch.ContentType = cmp.Or(ch.ContentType, wire.OctetStream)
	}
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

var errManyChanges = wire.Errorf(wire.TooLarge, "the request is past the limit of 100,000 changes; split it, or upload to a stream")

// CheckCounts refuses a large JSON body of countless tiny parts, before a door builds them.
func CheckCounts(body []byte) error {
	if len(body) < 256<<10 {
		return nil
	}
	if !rawjson.Valid(body) {
		return wire.Errorf(wire.Invalid, "the body is not JSON")
	}
	return new(counter).add(rawjson.Trim(body))
}

// counter counts the elements of the lists in a body, and of those in each of its commits.
type counter struct{ elements, commits int }

func (n *counter) add(value []byte) error {
	for range rawjson.Elements(value) {
		if n.elements++; n.elements > change.MaxCommitChanges {
			return errManyChanges
		}
	}
	for name, member := range rawjson.Members(value) {
		var err error
		switch string(name) {
		case "attributes":
			if len(member) > 8*change.MaxAttributeBytes {
				err = wire.Errorf(wire.TooLarge, "the commit's attributes are past the limit of 16 KiB")
			}
		case "commits":
			err = n.addCommits(member)
		default:
			if rawjson.KindOf(member) == rawjson.Array {
				err = n.add(member)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *counter) addCommits(list []byte) error {
	if n.commits > 0 {
		return wire.Errorf(wire.Invalid, `a commit has no member "commits"`)
	}
	for commit := range rawjson.Elements(list) {
		if n.commits++; n.commits > change.MaxCommitChanges {
			return errManyChanges
		}
		if err := n.add(commit); err != nil {
			return err
		}
	}
	return nil
}

func checkCommit(commit *change.Commit) error {
	attributes := 0
	for name, value := range commit.Attributes {
		if attributes += len(name) + len(value) + 2; strings.HasPrefix(name, "@") {
			return wire.Errorf(wire.Invalid, `attribute %.60q starts with "@", as only the hub's own do`, name)
		}
	}
	switch {
	case len(commit.Changes) == 0 && commit.Attributes[wire.AttributeRequestEnd] == "":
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
