package query

import (
	"bytes"
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Access is the plan for reading the rows of a query: a scan in key order, or a scan of an index.
type Access struct {
	// Index is nil for a scan in key order.
	Index Index
	// Ranges are the index keys to read. They are sorted and do not overlap.
	Ranges  []Range
	Reverse bool
	// Resume, if set, is the last row of the previous page. The scan may start just past that row, in the direction of
	// the scan.
	Resume *Resume

	// sortedTerms is how many leading sort terms the scan is ordered by, and fullySorted means that it returns rows
	// in exactly the query's order. Both hold only for the part of an index key that is not truncated.
	sortedTerms int
	fullySorted bool
	// pinnedBytes is the length of the index key's prefix that the filter fixes to one value.
	pinnedBytes int
	// boundedPaths is how many of the index's paths the filter restricts.
	boundedPaths int
}

// Resume identifies a row in a scan. IndexKey is nil for a scan in key order.
type Resume struct {
	IndexKey []byte
	Key      string
}

// Ordered reports whether the scan follows the query's order closely enough to stop early once a page is full.
func (a Access) Ordered() bool { return a.fullySorted || a.sortedTerms > 0 }

// Access chooses the best way to read q from a storage that has the given indexes. The Ranker must be that of q.
func (r *Ranker) Access(q *Query, indexes []Index) Access {
	best := Access{fullySorted: len(r.terms) == 0}
	if best.fullySorted {
		best.Reverse = r.desc
		if r.after != nil {
			best.Resume = &Resume{Key: r.resumeKey()}
		}
	}
	if q.Keys.IsKey() || len(indexes) == 0 {
		return best
	}
	bounds := boundsOf(q.Filter)
	bestScore := 0
	for _, index := range indexes {
		a, fixed := r.planIndexScan(index, bounds)
		// A path with fixed values narrows the scan the most. A matching order is worth more than a range, because the
		// scan can then stop when the page is full.
		score := 8*fixed + 2*(a.boundedPaths-fixed)
		if a.sortedTerms > 0 {
			score += 4
		}
		if score > 0 && a.fullySorted {
			score++
		}
		if score > bestScore {
			best, bestScore = a, score
		}
	}
	return best
}

// UnorderedAccess chooses the best way to read all rows of q in any order, whatever its sort and its page.
func UnorderedAccess(q *Query, indexes []Index) Access {
	access := new(Ranker).Access(q, indexes)
	access.fullySorted = false
	return access
}

// planIndexScan plans a scan of one index. It also returns how many of the index's paths the filter restricts to
// individual values, as EQ and IN do.
func (r *Ranker) planIndexScan(index Index, bounds bounds) (a Access, fixed int) {
	var prefix []byte
	rest := index
	for len(rest) > 0 && bounds.of(rest[0]).pinned() {
		prefix = append(prefix, bounds.of(rest[0]).ranges[0].From...)
		rest = rest[1:]
	}
	fixed = len(index) - len(rest)
	a = Access{
		Index:        index,
		Ranges:       []Range{PrefixRange(prefix)},
		Reverse:      r.desc,
		pinnedBytes:  len(prefix),
		boundedPaths: fixed,
	}
	if len(rest) > 0 && bounds.of(rest[0]).known {
		b := bounds.of(rest[0])
		a.boundedPaths = fixed + 1
		a.Ranges = nil
		for _, part := range b.ranges {
			a.Ranges = append(a.Ranges, Range{slices.Concat(prefix, part.From), slices.Concat(prefix, part.To)})
		}
		if b.points {
			fixed++
		}
	}
	if len(r.terms) > 0 {
		a.Reverse = r.terms[0].Desc
	}
	for i, term := range r.terms[:min(len(rest), len(r.terms))] {
		if term.Desc != a.Reverse || !slices.Equal(rest[i], term.Path) {
			break
		}
		a.sortedTerms++
	}
	a.fullySorted = a.sortedTerms == len(rest) && a.sortedTerms == len(r.terms) && a.Reverse == r.desc
	if r.after != nil && a.Ordered() {
		r.skipToToken(&a, prefix)
	}
	a.Ranges = truncateRanges(a.Ranges)
	return a, fixed
}

// skipToToken removes from an ordered scan the part that comes before the page token.
func (r *Ranker) skipToToken(a *Access, prefix []byte) {
	terms := slices.Clone(r.after[:r.afterKey])
	if a.Reverse {
		rawjson.Invert(terms)
	}
	end := 0
	for range a.sortedTerms {
		end += orderedLength(terms[end:])
	}
	indexKey := slices.Concat(prefix, terms[:end])
	ahead := Range{From: indexKey}
	if a.Reverse {
		ahead = Range{To: PrefixRange(indexKey).To}
	}
	for i := range a.Ranges {
		a.Ranges[i] = a.Ranges[i].Intersect(ahead)
	}
	if a.fullySorted && len(indexKey) < MaxIndexKey {
		a.Resume = &Resume{indexKey, r.resumeKey()}
	}
}

// truncateRanges adapts ranges of full index keys to the stored keys, which are truncated to MaxIndexKey. It widens
// each range as needed, drops the empty ones, and merges those that then overlap.
func truncateRanges(ranges []Range) []Range {
	var truncated []Range
	for _, r := range ranges {
		if r.empty() {
			continue
		}
		r.From = truncateIndexKey(r.From)
		if len(r.To) > MaxIndexKey {
			r.To = PrefixRange(truncateIndexKey(r.To)).To
		}
		if last := len(truncated) - 1; last >= 0 && bytes.Compare(r.From, truncated[last].To) <= 0 {
			truncated[last].To = r.To
		} else {
			truncated = append(truncated, r)
		}
	}
	return truncated
}

// sortedBytes returns how many leading bytes of a rank the scan is ordered by. The rank must be the one that
// AppendRank computed last.
func (r *Ranker) sortedBytes(a *Access, rank []byte) int {
	n := 0
	if a.sortedTerms > 0 {
		n = r.ends[a.sortedTerms-1]
	}
	if a.Index != nil && a.pinnedBytes+n >= MaxIndexKey && a.sortedTerms > 0 {
		return max(0, MaxIndexKey-a.pinnedBytes)
	}
	if a.fullySorted {
		return len(rank)
	}
	return n
}
