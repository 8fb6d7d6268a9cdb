package storage

import (
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/query"
)

// Plan says which rows a scan must return, and in what order.
type Plan struct {
	// From (inclusive) and To (exclusive) bound the keys. An empty bound means no limit on that side.
	From, To string

	// Index, if set, is one that BuildIndexes returned. The scan then covers the
	// puts whose index keys (see query.Indexer) lie in Ranges, ordered by index
	// key and then by key. Otherwise it is ordered by key.
	Index query.Index
	// Ranges are sorted and do not overlap, and there is at least one.
	Ranges []query.Range
	// Resume, which is used only with Index, is a position in the order of the index. The scan starts just past
	// that position, in the direction of the scan.
	Resume  *query.Resume
	Reverse bool
	// AnyOrder lets the driver yield the rows in any order. The hub then reads the scan to its end.
	AnyOrder bool

	// Filter, if set, lets the driver leave out rows that are certain to fail it. The
	// hub evaluates it again on every row that is yielded. Package pushdown helps to translate it.
	// It is always plain: it has no query.Expression.
	Filter query.Filter
	// Tombstones asks for tombstones as well as puts. It is never set together with Index or Filter.
	Tombstones bool
	// Want is how many rows the hub expects to read before it stops. A driver
	// fetches about that many first. Zero means all.
	Want int
	// Split, if it is not zero, asks for keys that cut the range into at most that many parts of about one size. The
	// hub then scans the parts on several cores. A driver is free to ignore it.
	Split int
	// Goal, if set, is a count or a sort that the database may do itself. It is set only with
	// AnyOrder, and a driver is free to ignore it.
	Goal *Goal
}

// Covers reports whether key lies between From and To.
func (p *Plan) Covers(key string) bool { return key >= p.From && (p.To == "" || key < p.To) }

// EntryRanges returns the ranges of index entries that a plan with an Index has left to read, in the order of
// reading. It assumes that the driver stores an entry as the index key followed by the row's key, optionally
// followed by a NUL and any further bytes.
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

// Goal is the pushdown of a count, or of a sort with a limit: work that the database may do in place of the hub.
//
// A row is an exact match if the driver knows that it is a put, has not expired at Now, has a key of the shape Keys,
// and passes the filter. Only exact matches may be handled as described below. Any other row that might pass is
// yielded as usual, and the hub decides.
type Goal struct {
	Keys KeyShape
	Now  time.Time

	// Count lets the driver add exact matches to Report.Counted and not yield them.
	Count bool

	// First, if it is not zero, is the limit of a sort. Of the exact matches that follow Order.After, the driver
	// may yield only that many, the first ones in Order. A row whose sort values the database cannot order exactly
	// is not an exact match.
	First int
	Order query.Order
}

// KeyShape is a simple pattern of keys that a database can test. A chunk is a part of a key between slashes.
//
// A key has the shape if it consists of Prefix and then exactly Chunks chunks (or at least that many, with OrMore),
// and none of those chunks starts with "@". Prefix is empty or ends in "/", and Chunks is at least 1.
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

// KeyChunks returns two numbers that a driver can store with a row, so that its database can test a KeyShape. The
// first is the number of chunks in the key. The second is the position, counted from 1, of the last chunk that
// starts with "@", or 0 if there is none. Wildcards do not match such a hidden chunk.
func KeyChunks(key string) (chunks, hidden int) {
	for chunk := range strings.SplitSeq(key, "/") {
		chunks++
		if strings.HasPrefix(chunk, "@") {
			hidden = chunks
		}
	}
	return chunks, hidden
}

// Report describes a scan that has ended.
type Report struct {
	// Marks are the storage's checkpoints, read together with the rows or after them.
	Marks Marks
	// Native is the query that was sent to the database, without the values of its parameters. The hub shows it
	// when a user asks to explain a query.
	Native string
	// Fetched is the number of rows that the database returned to the driver.
	Fetched int
	// Counted is the number of rows that the database counted and the driver did not yield; see Goal.
	Counted int
	// Sorted says that the driver made use of Goal.First.
	Sorted bool
	// Splits are the keys that Plan.Split asks for, in ascending order. They lie between From and To.
	Splits []string
}
