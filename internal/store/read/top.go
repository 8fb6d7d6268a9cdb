package read

import (
	"bytes"
	"math/bits"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// top picks the rows of one page from batches that come in any order.
//
// Ranking a row costs a hundred times as much as comparing a number. So a worker first removes the rows whose first
// sort term lies outside the page as it stands, in one loop over that column, and ranks only the rest. Once the page
// has filled, that leaves few rows.
type top struct {
	pager   *pager
	order   *Order
	workers []topWorker

	mu   sync.Mutex
	page *query.Page
	// largest bounds the size of the values that the page lacks, because their batches had no whole rows.
	largest int
}

// topWorker is the state of one goroutine that visits batches.
type topWorker struct {
	ranker *BatchRanker
	// rows has the rows of the batch that may yet belong to the page.
	rows expr.Bitmap
	// first has the first sort term of those rows. It is nil if there is none to narrow them by.
	first *expr.Column
	// cutoff is the page's cutoff when the worker last saw it, and offers counts the offers since it last narrowed.
	cutoff []byte
	offers int
	// start and end are the bounds of the first term that the previous page and the cutoff give.
	start, end bound
	rank, key  []byte
}

// renarrowOffers is the number of offers after which the cutoff has probably moved enough to narrow a batch again.
const renarrowOffers = 32

// newTop returns a top whose page has the limit and the fields of q.
func (p *pager) newTop(q *query.Query, reader Reader) (*top, error) {
	order, err := NewOrder(p.query, reader)
	if err != nil {
		return nil, err
	}
	return &top{pager: p, order: order, page: query.NewPage(q, p.ranker), workers: make([]topWorker, maxWorkers)}, nil
}

// visit is a batch.Visit.
func (t *top) visit(worker int, b *batch.Batch) error {
	w := &t.workers[worker]
	if w.ranker == nil {
		w.ranker = t.order.NewRanker()
	}
	w.ranker.Load(b)
	w.rows = w.rows.Reset(b.Rows, b.Live)
	w.first = nil
	if len(t.order.terms) > 0 {
		w.first = w.ranker.firstTerm(w.rows)
	}
	t.mu.Lock()
	w.cutoff = t.page.Cutoff()
	t.mu.Unlock()
	t.narrow(w, &w.start, t.pager.ranker.After(), false)
	t.narrow(w, &w.end, w.cutoff, true)

	// The words are taken in bit-reversed order. Rows often lie in the order of the sort or in its opposite, and each
	// would then displace the one before it from the page.
	width := bits.Len(uint(len(w.rows) - 1))
	for n := range uint32(1) << width {
		word := int(bits.Reverse32(n) >> (32 - width))
		if word >= len(w.rows) {
			continue
		}
		for ; w.rows[word] != 0; w.rows[word] &= w.rows[word] - 1 {
			if err := t.offer(w, b, 64*word+bits.TrailingZeros64(w.rows[word])); err != nil {
				return err
			}
		}
		if w.offers >= renarrowOffers {
			t.narrow(w, &w.end, w.cutoff, true)
		}
	}
	return nil
}

// narrow removes the rows whose first term sorts after that of a rank, if isEnd is set, and otherwise before it.
func (t *top) narrow(w *topWorker, limit *bound, rank []byte, isEnd bool) {
	w.offers = 0
	if rank != nil && w.first != nil && limit.set(rank, t.order) {
		limit.narrow(w.rows, w.first, isEnd != t.order.terms[0].sort.Desc)
	}
}

// offer ranks a row, and offers it to the page unless it is sure to be refused.
func (t *top) offer(w *topWorker, b *batch.Batch, row int) (err error) {
	w.rank, err = w.ranker.appendTerms(w.rank[:0], row)
	// The terms are compared first, because the key may have to be read from disk.
	if err != nil || t.isOutside(w) {
		return err
	}
	w.rank = w.ranker.appendIdentity(w.rank, row)
	if t.isOutside(w) {
		return nil
	}
	w.offers++
	candidate := b.Data.Whole(row)
	size := 0
	if candidate == nil {
		w.key = b.Data.AppendKey(w.key[:0], row)
		candidate = &change.Change{Key: string(w.key), Version: b.Data.Version(row)}
		size = b.Data.Size(row)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.largest = max(t.largest, size)
	t.page.OfferRanked(candidate, w.rank)
	w.cutoff = t.page.Cutoff()
	if err := t.page.Err(); err != nil {
		return wire.AsProblem(err, wire.PositionGone)
	}
	return t.pager.grow(t.page)
}

// isOutside reports whether all ranks that start with w.rank lie before the page or after it.
func (t *top) isOutside(w *topWorker) bool {
	compare := func(limit []byte) int {
		n := min(len(limit), len(w.rank))
		return bytes.Compare(w.rank[:n], limit[:n])
	}
	return compare(w.cutoff) > 0 || compare(t.pager.ranker.After()) < 0
}
