package capture

import (
	"bytes"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// journal lists, statement by statement, the images that a transaction took away and those that it left.
type journal []entry

type entry struct {
	*image
	old bool
}

func (j *journal) record(s *step) {
	add := func(rows []*row, old bool) {
		for _, r := range rows {
			if r.image != nil {
				*j = append(*j, entry{r.image, old})
			}
		}
	}
	for _, t := range s.tables {
		add(t.olds.rows, true)
		add(t.news.rows, false)
	}
}

// net returns one change for each key that does not end as it began.
func (j journal) net(source string) wire.Commit {
	type pair struct{ before, after *image }
	var pairs []pair
	places := make(map[string]int, len(j)/2)
	for _, e := range j {
		i, known := places[e.key]
		if !known {
			i, pairs = len(pairs), append(pairs, pair{})
			places[e.key] = i
		}
		if pairs[i].after = nil; !e.old {
			pairs[i].after = e.image
		} else if !known {
			pairs[i].before = e.image
		}
	}
	commit := wire.Commit{Source: source, Attributes: map[string]string{}}
	for _, p := range pairs {
		switch {
		case p.after == nil && p.before != nil && len(p.before.key) <= keyexpr.MaxLength: // the hub never had a longer one
			addChange(&commit, p.before.model, wire.Write{Op: "delete", Key: p.before.key, Before: p.before.asBefore()})
		case p.after != nil && (p.before == nil || !bytes.Equal(p.before.value, p.after.value) || !bytes.Equal(p.before.withheld, p.after.withheld)):
			addChange(&commit, p.after.model, wire.Write{Op: "put", Key: p.after.key, Value: p.after.value, Before: p.before.asBefore()})
		}
	}
	return commit
}

// asBefore lets a row that is too large to publish still be shrunk or deleted.
func (im *image) asBefore() []byte {
	switch {
	case im == nil:
		return nil
	case len(im.value) > change.MaxValueBytes:
		return []byte("{}")
	}
	return im.value
}

func addChange(commit *wire.Commit, m *model, w wire.Write) {
	commit.Attributes[wire.AttributeTable+m.Table] = m.keys.String()
	commit.Changes = append(commit.Changes, w)
}
