package query

import (
	"bytes"
	"slices"
)

// Access is one way to read the rows of a query: along the keys, or along an index.
type Access struct {
	// Index is nil for a scan in key order.
	Index Index
	// Ranges are the index keys to read, sorted and apart.
	Ranges  []Range
	Reverse bool
	// Resume, if set, is the last row of the page before. The scan may start just
	// past it, in its own direction.
	Resume *Resume

	// Rows come in the order of their first terms sort terms; if whole, in the
	// query's very order. Both hold only as far as index keys are not cut, and
	// pinned bytes of each go to values that the filter fixes.
	terms  int
	whole  bool
	pinned int
	// narrowed is how many of the index's paths the filter bounds.
	narrowed int
}

// Resume is a row's place in a scan. IndexKey is nil in a scan of keys.
type Resume struct {
	IndexKey []byte
	Key      string
}

// Ordered reports whether the scan can end once a page is full.
func (a Access) Ordered() bool { return a.whole || a.terms > 0 }

// Access picks the best way to read q, whose ranker is r, from a storage with
// these indexes.
func (r *Ranker) Access(q *Query, indexes []Index) Access {
	best := Access{whole: len(r.terms) == 0}
	if best.whole {
		if best.Reverse = r.desc; r.after != nil {
			best.Resume = &Resume{Key: r.resumeKey()}
		}
	}
	if q.Keys.IsKey() || len(indexes) == 0 {
		return best
	}
	bounds, bestScore := boundsOf(q.Filter), 0
	for _, index := range indexes {
		a, fixed := r.along(index, bounds)
		// Fixed values narrow the most. An order saves more than a range does,
		// since the scan then ends with the page.
		score := 8*fixed + 2*(a.narrowed-fixed)
		if !q.Count && a.terms > 0 {
			score += 4
		}
		if score > 0 && a.whole {
			score++
		}
		if score > bestScore {
			best, bestScore = a, score
		}
	}
	return best
}

// along plans a scan of one index, and says how many of its paths are held to
// single values.
func (r *Ranker) along(index Index, bounds bounds) (a Access, fixed int) {
	var prefix []byte
	rest := index
	for len(rest) > 0 && bounds.of(rest[0]).pinned() {
		prefix, rest = append(prefix, bounds.of(rest[0]).ranges[0].From...), rest[1:]
	}
	fixed = len(index) - len(rest)
	a = Access{Index: index, Ranges: []Range{PrefixRange(prefix)}, Reverse: r.desc, pinned: len(prefix), narrowed: fixed}
	if len(rest) > 0 && bounds.of(rest[0]).known {
		b := bounds.of(rest[0])
		a.Ranges, a.narrowed = nil, fixed+1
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
	for a.terms < min(len(rest), len(r.terms)) && r.terms[a.terms].Desc == a.Reverse && slices.Equal(rest[a.terms], r.terms[a.terms].Path) {
		a.terms++
	}
	a.whole = a.terms == len(rest) && a.terms == len(r.terms) && a.Reverse == r.desc
	if r.after != nil && a.Ordered() {
		r.resume(&a, prefix)
	}
	a.Ranges = cutRanges(a.Ranges)
	return a, fixed
}

// resume leaves out the part of an ordered scan that lies before the token.
func (r *Ranker) resume(a *Access, prefix []byte) {
	terms := slices.Clone(r.after[:r.afterKey])
	if a.Reverse {
		invert(terms)
	}
	end := 0
	for range a.terms {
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
	if a.whole && len(indexKey) < MaxIndexKey {
		a.Resume = &Resume{indexKey, r.resumeKey()}
	}
}

// cutRanges widens ranges of whole index keys to hold the cut forms of those keys.
func cutRanges(ranges []Range) []Range {
	var cut []Range
	for _, r := range ranges {
		if r.empty() {
			continue
		}
		if r.From = cutIndexKey(r.From); len(r.To) > MaxIndexKey {
			r.To = PrefixRange(cutIndexKey(r.To)).To
		}
		if last := len(cut) - 1; last >= 0 && bytes.Compare(r.From, cut[last].To) <= 0 {
			cut[last].To = r.To
		} else {
			cut = append(cut, r)
		}
	}
	return cut
}

// settled returns how many leading bytes of the latest rank the scan is ordered by.
func (r *Ranker) settled(a *Access, rank []byte) int {
	n := 0
	if a.terms > 0 {
		n = r.ends[a.terms-1]
	}
	if a.Index != nil && a.pinned+n >= MaxIndexKey && a.terms > 0 {
		return max(0, MaxIndexKey-a.pinned)
	}
	if a.whole {
		return len(rank)
	}
	return n
}
