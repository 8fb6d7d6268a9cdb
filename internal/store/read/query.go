package read

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Result is the answer to a query.
type Result struct {
	Rows  []change.Change
	Token string
	// Ranks has the rank of each row, if those cannot be computed from the rows. See Binding.Opaque.
	Ranks [][]byte
	// Count is the answer to a query that asks for a count.
	Count int
	Scans []wire.Scan
}

// Reader says on whose behalf a query runs, and how. The zero Reader is the hub itself.
type Reader struct {
	// Sees, if set, limits the keys that exist for this reader.
	Sees func(key string) bool
	// Grow, if set, is asked before the query holds more memory, and may refuse.
	Grow    func(bytes int) error
	Binding Binding
	// Gate, if set, makes the query take turns with others.
	Gate batch.Gate
	// StallTimeout, if set, ends a ScanAll that has read no row for that long.
	StallTimeout time.Duration
	// Source, if set, is read in place of the storages. It applies the request's filter, and has whole rows.
	Source batch.Source
}

// Query returns one page of the rows of a valid query. It reads each target in turn, and merges their rows. It ignores
// the members of the query that aggregate or compute.
func Query(ctx context.Context, targets []Target, q *query.Query, reader Reader, now time.Time) (*Result, error) {
	ranker, err := reader.Binding.NewRanker(q)
	if err != nil {
		return nil, err
	}
	p := &pager{planner: planner{query: q, reader: reader, now: now}, ranker: ranker, page: query.NewPage(q, ranker)}
	result := new(Result)
	if reader.Source != nil {
		scan, err := p.fromWholeRows(ctx, reader.Source)
		if err != nil {
			return nil, err
		}
		result.Scans = append(result.Scans, scan)
		targets = nil
	}
	for _, target := range targets {
		scan, err := p.read(ctx, target)
		if err != nil {
			return nil, err
		}
		scan.Storage = target.Name()
		result.Scans = append(result.Scans, scan)
	}
	result.Rows, result.Token = p.page.Finish()
	if reader.Binding.Opaque(q) {
		result.Ranks = p.page.Ranks()
	}
	return result, nil
}

// pager collects one page from several storages. A way of reading that gives up leaves the page as it was.
type pager struct {
	planner
	ranker *query.Ranker
	page   *query.Page
}

// read adds a target's rows to the page.
func (p *pager) read(ctx context.Context, target Target) (wire.Scan, error) {
	cache := p.cacheOf(target)
	started := time.Now()
	scan, err := p.fromDriver(ctx, target, cache)
	// A page in key order takes time to fill even if no row is left out, and one without a filter leaves none out.
	inKeyOrder := len(p.query.Sort) == 0 && (p.query.Filter == nil || p.page.Cutoff() != nil)
	if !inKeyOrder && p.isWorthCaching(ctx, target, cache, scan, err, time.Since(started)) {
		if order, err := NewOrder(p.query, p.reader); err == nil {
			p.prepare(cache, p.request(order.Inputs()))
		}
	}
	if !errors.Is(err, errLongScan) {
		return scan, err
	}
	scan, err = p.fromCache(ctx, target, cache)
	if errors.Is(err, batch.ErrMistyped) && p.dropKinds() {
		scan, err = p.fromCache(ctx, target, cache)
	}
	if !cacheGaveUp(err) {
		return scan, err
	}
	return p.fromDriver(ctx, target, nil)
}

// fromDriver reads the page from a target's driver. If there is a cache, it may fail with errLongScan.
func (p *pager) fromDriver(ctx context.Context, target Target, cache Cache) (scan wire.Scan, err error) {
	if p.reader.Binding.Opaque(p.query) {
		return p.fromWholeRows(ctx, p.driverRows(target, cache, false))
	}
	err = target.Read(ctx, func(h Handle) (marks storage.Marks, err error) {
		search := &search{
			pager:   p,
			handle:  h,
			answers: p.answers(target, h),
			cache:   cache,
			matcher: query.NewMatcherWithSecrets(p.query.Filter, p.query.Secrets),
		}
		scan, marks, err = search.run(ctx)
		return marks, err
	})
	return scan, err
}

// fromWholeRows reads the page from a source whose batches have whole rows.
func (p *pager) fromWholeRows(ctx context.Context, source batch.Source) (wire.Scan, error) {
	untyped := p.reader
	untyped.Binding.Kinds = nil // Parsing a value may lose the spelling by which it sorts.
	top, err := p.newTop(p.query, untyped)
	if err != nil {
		return wire.Scan{}, err
	}
	scan, err := source.Scan(ctx, p.request(top.order.Inputs()), top.visit)
	if err != nil {
		return scan, err
	}
	p.page.Merge(top.page)
	p.explain(&scan, sortStep(p.page))
	return scan, nil
}

// grow reserves memory for the page and for some further rows.
func (p *pager) grow(further *query.Page) error {
	if p.reader.Grow == nil {
		return nil
	}
	return p.reader.Grow(p.page.Bytes() + further.Bytes())
}

func sortStep(page *query.Page) string {
	return fmt.Sprintf("sort, keeping the first %d rows", page.Limit())
}
