package deliver

// A key's value does not say to which sinks its commit was addressed. So a sink keeps a
// record of each put that it passed over, and leaves that value out when it is later sent
// the keys that exist, or the value is rewritten. There is at most one record for a live key.

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/wire"
)

// withheld has, by sink and key, the time in the version of the last put that was for
// other sinks. A rewrite keeps that time.
const withheld = catalog.Table[uint64]("sink-withheld")

// addressed reports whether the sink is among a commit's destinations.
func (r *run) addressed(commit *change.Commit) bool {
	to, named := commit.Attributes[wire.AttributeTo]
	return !named || slices.Contains(strings.Split(to, ","), r.name)
}

// trackWithheld brings the records up to date with a commit.
func (r *run) trackWithheld(commit *change.Commit) {
	a, addressed := &r.account, r.addressed(commit)
	if addressed && !a.Withholds {
		return
	}
	for i := range commit.Changes {
		c := &commit.Changes[i]
		if c.Op == change.Put && addressed || !r.Keys().Matches(c.Key) || !r.Writer.Storages.Home(c.Key).Keeps() {
			continue
		}
		record := withheld.Delete(r.name + "/" + c.Key)
		if c.Op == change.Put {
			record = withheld.Put(r.name+"/"+c.Key, c.Version.Time)
			a.Withholds = true
		}
		a.records, a.dirty = append(a.records, record), true
	}
}

// withoutWithheld returns some puts, less those whose values were not for this sink.
func (r *run) withoutWithheld(puts []change.Change) ([]change.Change, error) {
	if !r.account.Withholds {
		return puts, nil
	}
	if len(r.account.records) > 0 {
		if err := r.save(); err != nil {
			return nil, err
		}
	}
	kept := make([]change.Change, 0, len(puts))
	for _, c := range puts {
		at, err := withheld.Get(r.Writer.Catalog, r.name+"/"+c.Key, time.Time{})
		if err != nil {
			return nil, err
		}
		if at == nil || *at != c.Version.Time {
			kept = append(kept, c)
		}
	}
	return kept, nil
}

// forgetWithheld removes the sink's records, a page at a time.
func (s *Sink) forgetWithheld(ctx context.Context) error {
	const page = 10_000
	for span := withheld.Span(s.name + "/"); ; {
		var deletes []commitlog.Record
		err := s.Writer.Catalog.Scan(span, func(r commitlog.Record) bool {
			deletes, span.From = append(deletes, commitlog.Record{Key: r.Key}), r.Key
			return len(deletes) < page
		})
		if err != nil || len(deletes) == 0 {
			return err
		}
		if err := s.Writer.Sequencer.Write(ctx, nil, deletes...); err != nil {
			return err
		}
	}
}
