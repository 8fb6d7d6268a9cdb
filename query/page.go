package query

import (
	"bytes"
	"cmp"
	"container/heap"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
)

// MaxPageBytes ends a page early, with a token, when its rows are large.
const MaxPageBytes = 8 << 20

// Page keeps the first rows of a query out of any number offered, in any order,
// in bounded memory. It is not safe for concurrent use.
type Page struct {
	ranker     *Ranker
	projection *Projection
	limit      int

	rows   rankedRows
	heaped bool // rows is a heap; until the page overflows it need not be
	bytes  int
	// cutoff is the least rank that was turned away. Nil means that none was.
	cutoff  []byte
	scratch []byte
	err     error
}

// NewPage returns an empty page of q, whose ranker is r.
func NewPage(q *Query, r *Ranker) *Page {
	p := &Page{ranker: r, limit: cmp.Or(q.Limit, DefaultLimit)}
	if len(q.Fields) > 0 {
		p.projection = NewProjection(q.Fields)
	}
	return p
}

// Limit returns the most rows that the page will hold.
func (p *Page) Limit() int { return p.limit }

// Bytes returns about how much memory the page holds.
func (p *Page) Bytes() int { return p.bytes }

// Err returns ErrPlaceLost if a row was offered that the token cannot place. The page is then of no use.
func (p *Page) Err() error { return p.err }

// Offer considers a row that passed the filter, and copies it if it is kept. It
// returns false once no later row of the scan can belong to the page.
func (p *Page) Offer(row *change.Change, scan *Access) bool {
	rank := p.ranker.AppendRank(p.scratch[:0], row.Key, row.Document())
	p.scratch = rank
	if follows, err := p.ranker.follows(rank, row.Key); err != nil {
		p.err = err
		return false
	} else if !follows {
		return true
	}
	if p.cutoff == nil || bytes.Compare(rank, p.cutoff) < 0 {
		p.keep(row, rank)
	}
	if p.cutoff == nil {
		return true
	}
	if n := p.ranker.settled(scan, rank); n < len(rank) {
		return bytes.Compare(rank[:n], p.cutoff[:min(n, len(p.cutoff))]) <= 0
	}
	return bytes.Compare(rank, p.cutoff) < 0
}

func (p *Page) keep(row *change.Change, rank []byte) {
	kept := &rankedRow{Change: *row}
	kept.Key = strings.Clone(row.Key)
	var buffer []byte
	if p.projection == nil {
		buffer = slices.Concat(rank, row.Value)
	} else {
		buffer = p.projection.Append(slices.Clone(rank), row.Document())
		kept.JSON, kept.ContentType = true, change.JSONType
	}
	kept.rank, kept.Value = buffer[:len(rank)], buffer[len(rank):]
	p.insert(kept)
}

// Cut says that there are rows after the page's last, which it was not offered.
func (p *Page) Cut() {
	if len(p.rows) > 0 {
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
		p.bytes -= heap.Pop(&p.rows).(*rankedRow).size()
	}
}

func (p *Page) last() *rankedRow {
	if !p.heaped {
		heap.Init(&p.rows)
		p.heaped = true
	}
	return p.rows[0]
}

func (p *Page) insert(kept *rankedRow) {
	if p.cutoff != nil && bytes.Compare(kept.rank, p.cutoff) >= 0 {
		return
	}
	if p.bytes += kept.size(); p.heaped {
		heap.Push(&p.rows, kept)
	} else {
		p.rows = append(p.rows, kept)
	}
	for len(p.rows) > p.limit || p.bytes > MaxPageBytes && len(p.rows) > 1 {
		last := p.last()
		heap.Pop(&p.rows)
		p.bytes, p.cutoff = p.bytes-last.size(), last.rank
	}
}

// Finish returns the rows in order, and the token of the next page if there is one.
func (p *Page) Finish() (rows []change.Change, token string) {
	slices.SortFunc(p.rows, func(a, b *rankedRow) int { return bytes.Compare(a.rank, b.rank) })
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

type rankedRow struct {
	change.Change
	rank []byte
}

func (r *rankedRow) size() int { return r.Size() + len(r.rank) + 160 }

// rankedRows is a heap with the last row on top.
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
