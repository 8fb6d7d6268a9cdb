package read

import (
	"context"
	"math"

	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// search finds one storage's rows of a page through its driver. It plans a scan, and evaluates the query on every row
// that the driver yields.
type search struct {
	pager  *pager
	handle Handle
	// answers, if it is set, reports whether a key counts. Rows of other keys are ignored.
	answers func(key string) bool
	// cache, if it is set, lets a scan give up with errLongScan.
	cache   Cache
	matcher *query.Matcher
}

// run adds the storage's rows to the page. It returns a description of the scan, and the storage's checkpoints, which
// the caller must check before it uses the page.
func (s *search) run(ctx context.Context) (wire.Scan, storage.Marks, error) {
	p := s.pager
	best := p.ranker.Access(p.query, s.handle.Indexes)
	byKey := p.ranker.Access(p.query, nil)
	scan := s.newScan(best)

	// If the result is in key order, an index range has to be read whole for every page. That is the faster way for
	// a narrow range. For a wide one, a scan in key order soon fills the page. The two cost the same at about
	// sqrt(rows × limit), so the index is tried for that many rows.
	if byKey.Ordered() && !best.Ordered() {
		scan.budget = 200 * int(math.Sqrt(float64(p.page.Limit())))
	}
	err := scan.run(ctx)
	if err == nil && scan.overBudget() {
		wasted := scan.fetched
		scan = s.newScan(byKey)
		scan.fetched = wasted
		err = scan.run(ctx)
	}
	if err != nil {
		return wire.Scan{}, nil, err
	}
	p.page.Merge(scan.found)
	return scan.describe(), scan.report.Marks, nil
}
