package query

import (
	"bytes"
	"cmp"
	"container/heap"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
)

// MaxPageBytes limits the size of a page. A page of large rows ends early, with a token for the rest.
const MaxPageBytes = 8 << 20

// Page collects one page of a query's result. It may be offered any number of rows in any order, and keeps those that
// sort first, so its memory is bounded. It is not safe for concurrent use.
type Page struct {
	ranker     *Ranker
	projection *Projection
	limit      int

	rows rankedRows
	// unsorted says that a row came out of order. Until then, as in any scan by key or by index, rows is sorted.
	unsorted bool
	// heaped says that rows is a heap, which is needed only once an unsorted page overflows.
	heaped bool
	bytes  int
	// cutoff is the lowest rank that did not fit on the page. It is nil while every row has fitted.
	cutoff  []byte
	scratch []byte
	err     error
}

// NewPage returns an empty page for q. The Ranker must be that of q.
func NewPage(q *Query, r *Ranker) *Page {
	p := &Page{ranker: r, limit: cmp.Or(q.Limit, DefaultLimit)}
	if len(q.Fields) > 0 {
		p.projection = NewProjection(q.Fields)
	}
	return p
}

// Limit returns the maximum number of rows in the page.
func (p *Page) Limit() int { return p.limit }

// Bytes returns about how much memory the page holds.
func (p *Page) Bytes() int { return p.bytes }

// Err returns ErrPlaceLost if the page token could not show whether an offered row was on an earlier page. The page
// must then be discarded.
func (p *Page) Err() error { return p.err }

// Offer considers a row that passed the filter, and copies it if it is kept. It
// returns false once no later row of the scan can belong to the page.
func (p *Page) Offer(row *change.Change, scan *Access) bool {
	rank := p.ranker.AppendRank(p.scratch[:0], row.Key, row.Document())
	p.scratch = rank
	follows := p.OfferRanked(row, rank)
	if !follows || p.cutoff == nil {
		return p.err == nil
	}
	if n := p.ranker.sortedBytes(scan, rank); n < len(rank) {
		return bytes.Compare(rank[:n], p.cutoff[:min(n, len(p.cutoff))]) <= 0
	}
	return bytes.Compare(rank, p.cutoff) < 0
}

// OfferRanked is Offer for a row whose rank is known. It reports whether the row sorts after the previous page.
func (p *Page) OfferRanked(row *change.Change, rank []byte) bool {
	follows, err := p.ranker.follows(rank, row.Key)
	if err != nil {
		p.err = err
	}
	if follows && (p.cutoff == nil || bytes.Compare(rank, p.cutoff) < 0) {
		p.keep(row, rank)
	}
	return follows
}

// Cutoff returns the lowest rank that is known not to fit on the page, or nil. Its bytes never change.
func (p *Page) Cutoff() []byte { return p.cutoff }

func (p *Page) keep(row *change.Change, rank []byte) {
	kept := &rankedRow{Change: *row}
	kept.Key = strings.Clone(row.Key)
	var buffer []byte
	if p.projection == nil {
		buffer = slices.Concat(rank, row.Value)
	} else {
		buffer = p.projection.Append(slices.Clone(rank), row.Document())
		kept.JSON = true
		kept.ContentType = change.JSONType
	}
	kept.rank = buffer[:len(rank)]
	kept.Value = buffer[len(rank):]
	p.insert(kept)
}

// Cut records that more rows follow the page's last row although they were not offered, so that Finish returns a
// token.
func (p *Page) Cut() {
	if len(p.rows) > 0 && p.cutoff == nil {
		p.cutoff = append(slices.Clip(p.last().rank), 0)
	}
}

// Merge moves into p the rows of another page of the same query.
func (p *Page) Merge(other *Page) {
	for _, row := range other.rows {
		p.insert(row)
	}
	if other.cutoff != nil && (p.cutoff == nil || bytes.Compare(other.cutoff, p.cutoff) < 0) {
		p.cutoff = other.cutoff
	}
	for p.cutoff != nil && len(p.rows) > 0 && bytes.Compare(p.last().rank, p.cutoff) > 0 {
		p.dropLast()
	}
}

// last returns the row that sorts last. The page must not be empty.
func (p *Page) last() *rankedRow {
	if !p.unsorted {
		return p.rows[len(p.rows)-1]
	}
	if !p.heaped {
		heap.Init(&p.rows)
		p.heaped = true
	}
	return p.rows[0]
}

// dropLast removes the row that sorts last, and returns it.
func (p *Page) dropLast() *rankedRow {
	last := p.last()
	if p.heaped {
		heap.Pop(&p.rows)
	} else {
		p.rows.Pop()
	}
	p.bytes -= last.size()
	return last
}

func (p *Page) insert(kept *rankedRow) {
	if p.cutoff != nil && bytes.Compare(kept.rank, p.cutoff) >= 0 {
		return
	}
	p.bytes += kept.size()
	if !p.unsorted && len(p.rows) > 0 && bytes.Compare(kept.rank, p.last().rank) < 0 {
		p.unsorted = true
	}
	if p.heaped {
		heap.Push(&p.rows, kept)
	} else {
		p.rows = append(p.rows, kept)
	}
	for len(p.rows) > p.limit || p.bytes > MaxPageBytes && len(p.rows) > 1 {
		p.cutoff = p.dropLast().rank
	}
}

// Finish returns the rows in order, and the token of the next page if there is one.
func (p *Page) Finish() (rows []change.Change, token string) {
	if p.unsorted {
		slices.SortFunc(p.rows, func(a, b *rankedRow) int { return bytes.Compare(a.rank, b.rank) })
	}
	rows = make([]change.Change, len(p.rows))
	for i, row := range p.rows {
		rows[i] = row.Change
	}
	if p.cutoff != nil {
		last := p.rows[len(p.rows)-1]
		token = p.ranker.token(wholeToken, last.rank, last.Key)
	}
	return rows, token
}

// Ranks returns the ranks of the rows that Finish has returned.
func (p *Page) Ranks() [][]byte {
	ranks := make([][]byte, len(p.rows))
	for i, row := range p.rows {
		ranks[i] = row.rank
	}
	return ranks
}

type rankedRow struct {
	change.Change
	rank []byte
}

// size estimates the row's memory. The constant stands for the struct itself.
func (r *rankedRow) size() int { return r.Size() + len(r.rank) + 160 }

// rankedRows is a max-heap: the row that sorts last is on top.
type rankedRows []*rankedRow

func (h rankedRows) Len() int           { return len(h) }
func (h rankedRows) Less(i, j int) bool { return bytes.Compare(h[i].rank, h[j].rank) > 0 }
func (h rankedRows) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *rankedRows) Push(row any)      { *h = append(*h, row.(*rankedRow)) }

func (h *rankedRows) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}
