package columns

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
)

// Besides the table's fields, a cursor reads these vectors of a segment.
const (
	keyVector = -1 - iota
	changedAtVector
)

// scan is one pass over a snapshot. Its workers each take one segment at a time.
type scan struct {
	rows    *snapshot
	request *batch.Request
	now     uint64
	// vectors has the vector of each input.
	vectors []int
	// narrower says that the table has keys outside the request's.
	narrower bool
	// mayPass is the test of the request's filter.
	mayPass segmentTest
	taken   atomic.Int64
	cursors *cursorPool
}

func newScan(t *table, rows *snapshot, request *batch.Request, now uint64) *scan {
	s := &scan{
		rows:     rows,
		request:  request,
		now:      now,
		narrower: !request.Keys.Includes(t.keys),
		mayPass:  t.testOf(query.PlainPart(request.Filter)),
		cursors:  &t.partition.cache.cursors,
	}
	for _, input := range request.Inputs {
		switch input.Source {
		case expr.FromKey:
			s.vectors = append(s.vectors, keyVector)
		case expr.FromChangedAt:
			s.vectors = append(s.vectors, changedAtVector)
		default:
			f, _ := fieldOf(&input)
			s.vectors = append(s.vectors, t.indexOf(f))
		}
	}
	return s
}

func (s *scan) run(ctx context.Context, visit batch.Visit) error {
	group, ctx := errgroup.WithContext(ctx)
	for worker := range min(max(s.request.Workers, 1), len(s.rows.parts)) {
		group.Go(func() error {
			c := s.cursors.take(s)
			defer s.cursors.put(c)
			return c.run(ctx, worker, visit)
		})
	}
	return group.Wait()
}

// take returns a part that no worker has taken, or nil. The parts come in a scattered order. In key order, each might
// beat all rows that a sort with a limit has kept so far, as in a query for the latest of rows whose keys rise.
func (s *scan) take() *part {
	parts := s.rows.parts
	turn := s.taken.Add(1) - 1
	if turn >= int64(len(parts)) {
		return nil
	}
	// The stride is a prime above the number of parts, so each of them comes once.
	const stride = 2654435761
	return &parts[turn*stride%int64(len(parts))]
}

// cursorPool keeps the buffers of cursors from one scan to the next, until the garbage collector takes them.
type cursorPool struct{ idle sync.Pool }

func (p *cursorPool) take(s *scan) *cursor {
	c, _ := p.idle.Get().(*cursor)
	if c == nil {
		c = new(cursor)
	}
	c.scan = s
	c.err = nil
	c.readers = resize(c.readers, len(s.vectors))
	c.cut = resize(c.cut, len(s.vectors))
	return c
}

// put first makes the cursor let go of its segment, through which it would keep a retired table in memory.
func (p *cursorPool) put(c *cursor) {
	c.scan = nil
	c.moveTo(nil)
	p.idle.Put(c)
}
