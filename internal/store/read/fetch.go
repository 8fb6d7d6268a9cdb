package read

// This file reads a page through the column cache, which has keys and versions but no whole rows.
//
// The page must be that of one snapshot, although its rows are fetched from the driver later, while writes go on. So
// each fetched row must have the version that the snapshot had. If one has not, it was written just now, and the scan
// is repeated. Repeating alone would never end for a row that is written all the time, as the first rows of a ranking
// often are. But such a row's version in a later snapshot is recent, and so is taken from the end of the log.

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// cacheAttempts is how often the cache is scanned for one page, before the driver is.
	cacheAttempts = 3
	// One Get asks for at most this many rows, and for no more than may have this many bytes.
	fetchRows  = 1000
	fetchBytes = 4 << 20
)

// errRowChanged says that a row of the page does not have the version of the snapshot any more.
var errRowChanged = errors.New("a row of the page has changed")

// fromCache adds a target's rows to the page, or fails with an error for which cacheGaveUp holds.
func (p *pager) fromCache(ctx context.Context, target Target, cache Cache) (wire.Scan, error) {
	var recent Recent
	for range cacheAttempts {
		bookmark := target.Bookmark()
		top, scan, err := p.findInCache(ctx, cache)
		if err != nil {
			return scan, err
		}
		scan.Fetched, err = p.fetch(ctx, target, top, recent)
		if !errors.Is(err, errRowChanged) {
			p.explain(&scan, sortStep(p.page), "fetch those rows")
			return scan, err
		}
		recent = bookmark
	}
	return wire.Scan{}, batch.ErrRestart
}

// findInCache returns the keys and the versions of the page's rows.
func (p *pager) findInCache(ctx context.Context, cache Cache) (*top, wire.Scan, error) {
	top, err := p.newTop(&query.Query{Limit: p.query.Limit}, p.reader)
	if err != nil {
		return nil, wire.Scan{}, err
	}
	inKeyOrder := len(top.order.terms) == 0
	limit := int64(p.page.Limit())
	var examined, passed atomic.Int64
	visit := func(worker int, b *batch.Batch) error {
		// In key order, the cache reads the key of every row that passes. The driver reads examined/passed rows for
		// each row of the page. So the cache gives up once passed > 4 × limit × examined/passed.
		n := passed.Add(int64(b.Count()))
		if inKeyOrder && n > limit && n*n > 4*limit*examined.Load() {
			return batch.ErrRestart
		}
		return top.visit(worker, b)
	}
	count := func(rows int) { examined.Add(int64(rows)) }
	scan, err := p.scanCache(ctx, cache, p.request(top.order.Inputs()), visit, count)
	return top, scan, err
}

// fetch adds the whole rows of top's page to p's, and returns how many it has read.
func (p *pager) fetch(ctx context.Context, target Target, top *top, recent Recent) (fetched int, err error) {
	wanted, token := top.page.Finish()
	ranks := top.page.Ranks()
	found := query.NewPage(p.query, p.ranker)
	perGet := max(1, min(fetchRows, fetchBytes/max(1, top.largest)))
	// A page of large rows has a cutoff before its limit, and the later rows are not needed.
	for fetched < len(wanted) && found.Cutoff() == nil {
		rows, err := getVersions(ctx, target, wanted[fetched:min(len(wanted), fetched+perGet)], recent)
		if err != nil {
			return 0, err
		}
		for i := range rows {
			found.OfferRanked(&rows[i], ranks[fetched])
			fetched++
		}
		if err := p.grow(found); err != nil {
			return 0, err
		}
	}
	if token != "" {
		found.Cut()
	}
	p.page.Merge(found)
	return fetched, nil
}

// getVersions reads the whole rows that have the wanted keys and versions. It looks for a version that the driver no
// longer has among the recent changes, unless recent is nil, and otherwise fails with errRowChanged.
func getVersions(
	ctx context.Context, target Target, wanted []change.Change, recent Recent,
) (rows []change.Change, err error) {
	keys := make([]string, len(wanted))
	for i := range wanted {
		keys[i] = wanted[i].Key
	}
	err = target.Read(ctx, func(h Handle) (marks storage.Marks, err error) {
		rows, marks, err = h.Driver.Get(ctx, keys)
		return marks, err
	})
	if err != nil {
		return nil, err
	}
	changed := make(map[string]int)
	for i := range rows {
		if rows[i].Version != wanted[i].Version || rows[i].Op != change.Put {
			changed[keys[i]] = i
		}
	}
	if len(changed) > 0 && recent != nil {
		err = recent(ctx, func(c *change.Change) {
			if i, lacking := changed[c.Key]; lacking && c.Version == wanted[i].Version && c.Op == change.Put {
				rows[i] = *c
				rows[i].Before = nil
				delete(changed, c.Key)
			}
		})
	}
	if err == nil && len(changed) > 0 {
		err = errRowChanged
	}
	return rows, err
}
