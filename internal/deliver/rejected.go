package deliver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/wire"
)

// rejections are named by their sink, version and key, so one that is refused again is kept once.
const rejections = catalog.Table[rejection](catalog.SinkRejected)

type rejection struct {
	// Commit is the stored form of a commit with just that change.
	Commit []byte    `json:"commit"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`

	name   string
	change change.Change
}

const maxReasonBytes = 2000

// Reject implements sink.Ledger.
func (r *run) Reject(c *change.Change, reason string) {
	name, reason := r.name+"/"+c.Version.String()+"/"+c.Key, strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
	commit, _ := (&change.Commit{Changes: []change.Change{*c}}).AppendBinary(nil)
	record := rejections.Put(name, rejection{Commit: commit, Reason: reason, Time: r.Writer.Clock.Now().UTC()})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused = append(r.refused, record); r.retrying != nil {
		r.retrying.again[name] = c.Key + ": " + reason
	}
}

// bookRejections has them written with the account. Those of a call that fails are
// never booked: the changes come again.
func (r *run) bookRejections() {
	if len(r.refused) > 0 {
		r.account.records, r.account.dirty, r.refused = append(r.account.records, r.refused...), true, nil
	}
}

func (s *Sink) hasRejected() (has bool) {
	err := s.Writer.Catalog.Scan(rejections.Span(s.name+"/"), func(commitlog.Record) bool {
		has = true
		return false
	})
	return has || err != nil
}

// rejectedFrom reads a bounded page from a token on, and returns the token of the next.
func (s *Sink) rejectedFrom(token string) (page []*rejection, next string, err error) {
	span, size := rejections.Span(s.name+"/"), 0
	span.From += token
	var damage error
	err = rejections.Scan(s.Writer.Catalog, span, func(name string, r *rejection) bool {
		if len(page) == 1000 || size > batchBytes {
			next = name[len(s.name)+1:]
			return false
		}
		var commit *change.Commit
		if commit, damage = change.DecodeCommit(r.Commit); damage == nil {
			r.name, r.change = name, commit.Changes[0]
			page, size = append(page, r), size+len(r.Commit)
		}
		return damage == nil
	})
	return page, next, cmp.Or(err, damage)
}

// Rejected returns a page of the changes that the target refused.
func (s *Sink) Rejected(token string) (result wire.RejectedChanges, err error) {
	page, next, err := s.rejectedFrom(token)
	for _, r := range page {
		listed := wire.RejectedChange{Reason: r.Reason, Time: r.Time}
		r.change.Before = nil
		err = errors.Join(err, json.Unmarshal(wire.AppendChange(nil, &r.change, false), &listed, rawjson.Lenient))
		result.Rejected = append(result.Rejected, listed)
	}
	result.Token = next
	return result, err
}

func (s *Sink) eachPage(visit func([]*rejection) error) error {
	for token := ""; ; {
		page, next, err := s.rejectedFrom(token)
		if err == nil && len(page) > 0 {
			err = visit(page)
		}
		if token = next; err != nil || token == "" {
			return err
		}
	}
}

// Drop clears the rejected changes.
func (s *Sink) Drop(ctx context.Context) (result wire.Retry, err error) {
	err = s.eachPage(func(page []*rejection) error {
		var deletes []commitlog.Record
		for _, r := range page {
			deletes = append(deletes, rejections.Delete(r.name))
		}
		result.Dropped += len(page)
		return s.Writer.Sequencer.Write(ctx, nil, deletes...)
	})
	return result, err
}

type retry struct {
	result wire.Retry
	answer chan error
}

// Retry hands the rejected changes to the target again, and clears those that it takes.
func (s *Sink) Retry(ctx context.Context) (wire.Retry, error) {
	request := &retry{answer: make(chan error, 1)}
	select {
	case s.retries <- request:
	case <-s.stopping.Done():
		return wire.Retry{}, wire.Errorf(wire.Unavailable, "%s is stopping", s)
	case <-ctx.Done():
		return wire.Retry{}, context.Cause(ctx)
	}
	if err := <-request.answer; err != nil {
		return wire.Retry{}, wire.AsProblem(err, wire.Unavailable)
	}
	return request.result, nil
}

// retryPage is the rejected changes that the writer has at present.
type retryPage struct {
	names []string
	// again has the reasons of those that it refuses again.
	again map[string]string
}

// passed returns the names of those among the first n that were not refused again.
func (p *retryPage) passed(n int) []string {
	return slices.DeleteFunc(slices.Clone(p.names[:n]), func(name string) bool { return p.again[name] != "" })
}

func (r *run) retry(ctx context.Context, request *retry) error {
	defer func() { r.retrying = nil }()
	if err := cmp.Or(r.flush(ctx, true), r.save()); err != nil {
		return err
	}
	result, a := &request.result, &r.account
	return r.eachPage(func(rejected []*rejection) error {
		var changes []change.Change
		r.retrying = &retryPage{again: map[string]string{}}
		for _, kept := range rejected {
			if superseded, err := r.superseded(ctx, &kept.change); err != nil {
				return err
			} else if superseded {
				a.records, a.dirty = append(a.records, rejections.Delete(kept.name)), true
				result.Superseded++
			} else {
				changes, r.retrying.names = append(changes, kept.change), append(r.retrying.names, kept.name)
			}
		}
		if len(changes) > 0 {
			if err := r.write(ctx, []sink.Commit{pageOf(sink.RetrySource, changes, sink.Place{Retry: true})}, r.next); err != nil {
				return err
			}
		}
		if err := r.flush(ctx, true); err != nil {
			return err
		}
		for _, name := range r.retrying.names {
			if reason := r.retrying.again[name]; reason == "" {
				a.records = append(a.records, rejections.Delete(name))
				result.Accepted++
			} else if result.Rejected++; len(result.Errors) < wire.MaxListedErrors {
				result.Errors = append(result.Errors, wire.RecordError{Reason: reason})
			}
		}
		return r.save()
	})
}

// superseded reports whether sending a change now would take its key back. Its own
// expiry does not count for a target that is told of none.
func (r *run) superseded(ctx context.Context, c *change.Change) (bool, error) {
	if r.traits.History || !r.Writer.Storages.Home(c.Key).Keeps() {
		return false, nil
	}
	row, err := r.Writer.Storages.Get(ctx, c.Key, r.next.Point.Index)
	if r.traits.Rows && r.definition.Expiry != "delete" && row.Version == c.Version.Next() {
		return false, err
	}
	// With no row, a put's key was deleted so long ago that its tombstone is gone.
	return row.Version.After(c.Version) || row.Op == 0 && c.Op == change.Put, err
}
