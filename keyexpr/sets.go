package keyexpr

import (
	"slices"
	"strings"
)

// Intersects reports whether some key is in both e and other.
func (e Expr) Intersects(other Expr) bool {
	switch {
	case e.text == "" || other.text == "":
		return false
	case e.everything || other.everything:
		return true
	case e.diverges(other):
		return false
	}
	a, b := e.chunks, other.chunks
	// row[j] says whether a[i:] meets b[j:]; below is the row of i+1.
	row, below := make([]bool, len(b)+1), make([]bool, len(b)+1)
	for i := len(a); i >= 0; i-- {
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			anyA, anyB := moreA && a[i] == anyChunks, moreB && b[j] == anyChunks
			switch {
			case anyA:
				row[j] = below[j] || moreB && !verbatim(b[j]) && row[j+1]
			case anyB:
				row[j] = row[j+1] || moreA && !verbatim(a[i]) && below[j]
			case moreA && moreB:
				row[j] = below[j+1] && chunksIntersect(a[i], b[j])
			default:
				row[j] = moreA == moreB
			}
		}
		row, below = below, row
	}
	return below[0]
}

func chunksIntersect(a, b string) bool {
	if chunkIncludes(a, b) || chunkIncludes(b, a) {
		return true
	}
	if verbatim(a) || verbatim(b) || !wild(a) || !wild(b) {
		return false
	}
	// Each has a wildcard that can take the other's middle, so the ends decide.
	headA, _, _ := strings.Cut(a, anyRun)
	headB, _, _ := strings.Cut(b, anyRun)
	tailA, tailB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	return (strings.HasPrefix(headA, headB) || strings.HasPrefix(headB, headA)) &&
		(strings.HasSuffix(tailA, tailB) || strings.HasSuffix(tailB, tailA))
}

// Includes reports whether every key of other is in e.
func (e Expr) Includes(other Expr) bool {
	switch {
	case e.everything || other.text == "":
		return true
	case other.everything || e.text == "" || e.diverges(other):
		return false
	}
	outer, inner := e.chunks, other.chunks
	if other.text == anyChunks {
		inner = []string{oneChunk, anyChunks} // a key has at least one chunk
	}
	// Verbatim chunks pair off in order, and the parts between them stand alone.
	for {
		i, j := slices.IndexFunc(outer, verbatim), slices.IndexFunc(inner, verbatim)
		if i < 0 || j < 0 {
			return i == j && partIncludes(outer, inner)
		}
		if outer[i] != inner[j] || !partIncludes(outer[:i], inner[:j]) {
			return false
		}
		outer, inner = outer[i+1:], inner[j+1:]
	}
}

// partIncludes reads outer as blocks with gaps between them. A gap is a run of
// "*" and "**" with at least one "**", and asks only for a least length.
//
// Inner can stretch any "**" of its own to break a block laid across it, and can
// shrink it to nothing to starve a gap. So a block has to lie on plain chunks of
// inner, only plain chunks count towards a gap, and the earliest place for each
// block is the best. Matching chunk by chunk would miss that "a/*/**" includes
// "a/**/b"; trying every expansion would take exponential time.
func partIncludes(outer, inner []string) bool {
	block, least, outer, gap := cutAtGap(outer)
	if !gap {
		return slices.EqualFunc(block, inner, chunkIncludes)
	}
	if !blockAt(block, inner) {
		return false
	}
	for {
		inner = inner[len(block):]
		for ; least > 0; inner = inner[1:] {
			if len(inner) == 0 {
				return false
			}
			if inner[0] != anyChunks {
				least--
			}
		}
		if block, least, outer, gap = cutAtGap(outer); !gap {
			return blockAt(block, inner[max(0, len(inner)-len(block)):])
		}
		for !blockAt(block, inner) {
			if len(inner) == 0 {
				return false
			}
			inner = inner[1:]
		}
	}
}

// cutAtGap relies on canonical form, in which "**" ends its run of wildcards.
func cutAtGap(chunks []string) (block []string, least int, rest []string, found bool) {
	at := slices.Index(chunks, anyChunks)
	if at < 0 {
		return chunks, 0, nil, false
	}
	for least < at && chunks[at-least-1] == oneChunk {
		least++
	}
	return chunks[:at-least], least, chunks[at+1:], true
}

func blockAt(block, inner []string) bool {
	return len(inner) >= len(block) && slices.EqualFunc(block, inner[:len(block)], chunkIncludes)
}

// diverges reports whether two expressions differ before the first wildcard of either,
// so that they share no key. That settles most comparisons without matching.
func (e Expr) diverges(other Expr) bool {
	shared := min(e.literal, other.literal)
	return !slices.Equal(e.chunks[:shared], other.chunks[:shared])
}
