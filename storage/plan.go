package storage

import (
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/query"
)

// Plan says which rows a scan must return, and in what order.
type Plan struct {
	// From, inclusive, and To, exclusive, bound the keys. An empty bound is open.
	From, To string

	// Index, if set, is one that BuildIndexes returned. The scan then covers the
	// puts whose index keys (see query.Indexer) lie in Ranges, ordered by index
	// key and then by key. Otherwise it is ordered by key.
	Index query.Index
	// Ranges are sorted and apart, and there is at least one.
	Ranges []query.Range
	// Resume, if set with Index, is a place in that order. The scan starts just
	// past it, in its own direction.
	Resume  *query.Resume
	Reverse bool
	// AnyOrder frees the scan from all order. The hub then reads it to the end.
	AnyOrder bool

	// Filter, if set, lets the driver leave out rows that are sure to fail it. The
	// hub evaluates it again on all that come.
	Filter query.Filter
	// Tombstones asks for them too. It comes with neither Index nor Filter.
	Tombstones bool
	// Want is how many rows the hub expects to read before it stops. A driver
	// fetches about that many first. Zero means all.
	Want int
	// Goal, if set, says what the hub will do with the rows. It comes only with
	// AnyOrder, and a driver is free to ignore it.
	Goal *Goal
}

// EntryRanges returns what a plan with an Index has left to read, in the order of reading, for
// a database that orders entries as an index key with the key after it. An entry may go
// on with a NUL and anything.
func (p *Plan) EntryRanges() (ranges []query.Range) {
	for _, r := range p.Ranges {
		if p.Resume != nil {
			last := append(slices.Clip(p.Resume.IndexKey), p.Resume.Key...)
			if p.Reverse {
				r = r.Intersect(query.Range{To: last})
			} else {
				r = r.Intersect(query.Range{From: append(last, 1)})
			}
		}
		if r.Contains(r.From) {
			ranges = append(ranges, r)
		}
	}
	if p.Reverse {
		slices.Reverse(ranges)
	}
	return ranges
}

// Goal lets a database count, or sort and cut, in place of the hub.
//
// Call a row sure when the driver knows that it is a put, is not expired at Now,
// has a key of the shape Keys, and passes the filter. Only sure rows may be
// handled as below. Any other row that might pass is yielded as usual.
type Goal struct {
	Keys KeyShape
	Now  time.Time

	// Count lets the driver add sure rows to Report.Counted and not yield them.
	Count bool

	// First, if not zero, lets the driver yield of the sure rows only the first
	// so many in Order that come after the row of Order.After. A row whose sort
	// values the database cannot order exactly is not sure.
	First int
	Order query.Order
}

// KeyShape is the keys that are Prefix followed by Chunks chunks, or with OrMore
// by at least that many, none of which starts with "@". Prefix is empty or ends
// in "/", and Chunks is at least 1.
type KeyShape struct {
	Prefix string
	Chunks int
	OrMore bool
}

// Holds reports whether key has the shape.
func (s KeyShape) Holds(key string) bool {
	rest, ok := strings.CutPrefix(key, s.Prefix)
	chunks := strings.Count(rest, "/") + 1
	return ok && !strings.HasPrefix(rest, "@") && !strings.Contains(rest, "/@") &&
		(chunks == s.Chunks || s.OrMore && chunks > s.Chunks)
}

// KeyChunks returns what a database needs of a key to test its shape: how many chunks it
// has, and the number from 1 of the last that starts with "@", or 0.
func KeyChunks(key string) (chunks, hidden int) {
	for chunk := range strings.SplitSeq(key, "/") {
		if chunks++; strings.HasPrefix(chunk, "@") {
			hidden = chunks
		}
	}
	return chunks, hidden
}

// Report is what a scan says of itself.
type Report struct {
	Marks Marks
	// Native is the query as the database got it, for explain, without the
	// values of its parameters.
	Native string
	// Fetched counts the rows that left the database.
	Fetched int
	// Counted is the rows that were counted and not yielded; see Goal.
	Counted int
	// Sorted says that the driver made use of Goal.First.
	Sorted bool
}
