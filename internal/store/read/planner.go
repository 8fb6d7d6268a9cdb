package read

// This file chooses between a storage's driver and its column cache. The rule is that the driver is read first, and
// that the cache takes over once the scan has proved long. So an index, a narrow range of keys and a page that soon
// fills never touch the cache, and a hub that has only such queries builds none. If the cache has the keys already, a
// scan that has no index to use is known to be long, and the driver is skipped.
//
// The choice never changes an answer. Whenever the cache cannot give the driver's answer, it gives up, and the driver
// is read to the end.

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// LongScanRows is the number of rows after which a scan of a driver is long.
	LongScanRows = 5000
	// longIndexRows is that number for a scan of an index, while the cache lacks the keys. Building the cache reads all
	// rows, which costs far more than the rest of most index ranges.
	longIndexRows = 10 * LongScanRows
	// sparseRows is how many rows a scan in the page's order may read for each that it keeps, and not be long.
	sparseRows = 64
	// slowPushdown is the time after which a database that yields few rows is suspected of having scanned many.
	slowPushdown = 20 * time.Millisecond
	// measureTimeout is how long a query that has run out of time may still spend on finding whether it was long.
	measureTimeout = time.Second
	maxWorkers     = 16
)

// errLongScan ends a scan of a driver in favour of the cache. It has a code so that it is not taken for a failure of
// the database, and never leaves the package.
var errLongScan = wire.Errorf(wire.Unavailable, "the scan is long")

// cacheGaveUp reports whether an error of a scan of the cache calls for a scan of the driver.
func cacheGaveUp(err error) bool {
	return errors.Is(err, batch.ErrDeclined) || errors.Is(err, batch.ErrRestart)
}

// Workers returns how many goroutines work on one scan. On a small machine the hub has more threads than cores, and
// leaves the spare ones to writes.
func Workers() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU(), maxWorkers) }

// planner has what all ways of reading one query's rows have in common.
type planner struct {
	query  *query.Query
	reader Reader
	// now is the time at which the rows must not have expired.
	now time.Time
}

// cacheOf returns the cache that the query may use for a target, or nil.
func (p *planner) cacheOf(target Target) Cache {
	if p.query.Keys.IsKey() {
		return nil
	}
	return target.Columns()
}

// dropKinds makes the query's filter and sort read their columns as plain JSON, and reports whether that is a change.
func (p *planner) dropKinds() bool {
	had := len(p.reader.Binding.Kinds) > 0
	p.reader.Binding.Kinds = nil
	return had
}

// rowBudget returns the number of rows after which a scan of a driver is long, or zero for no limit. It returns true
// if the scan is known to be long.
func (p *planner) rowBudget(cache Cache, access query.Access) (rows int, long bool) {
	switch {
	case cache == nil, access.Ordered() && p.query.Filter == nil:
		return 0, false
	case cache.Has(p.query.Keys):
		return LongScanRows, access.Index == nil
	case access.Index != nil:
		return longIndexRows, false
	}
	return LongScanRows, false
}

// isWorthCaching reports whether a scan that has ended was long after all. A driver that filters, counts or sorts by
// itself does not tell how many rows it has read, so after a slow scan the range of keys is measured. That
// includes a scan that has run out of time, since it would otherwise do so each time.
func (p *planner) isWorthCaching(
	ctx context.Context, target Target, cache Cache, scan wire.Scan, scanErr error, took time.Duration,
) bool {
	timedOut := errors.Is(ctx.Err(), context.DeadlineExceeded)
	if scanErr != nil && !timedOut {
		return false
	}
	if cache == nil || took < slowPushdown || scan.Index != "" || cache.Has(p.query.Keys) {
		return false
	}
	if timedOut {
		var cancel func()
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), measureTimeout)
		defer cancel()
	}
	rows := 0
	err := target.Read(ctx, func(h Handle) (storage.Marks, error) {
		plan := storage.Plan{Want: LongScanRows + 1}
		plan.From, plan.To = p.query.Keys.Bounds()
		report, err := h.Driver.Scan(ctx, plan, func(*change.Change) bool {
			rows++
			return rows <= LongScanRows
		})
		return report.Marks, err
	})
	return err == nil && rows > LongScanRows
}

// prepare has the cache build the columns of a request and of its filter, for later queries.
func (p *planner) prepare(cache Cache, request batch.Request) {
	if filter, err := batch.CompileFilter(request, p.reader.Binding.Kinds); err == nil {
		cache.Prepare(filter.Extend(request))
	}
}

// scanCache passes the cache's rows that pass the filter to visit. If examined is set, it is told how many rows each
// batch had before the filter.
func (p *planner) scanCache(
	ctx context.Context, cache Cache, request batch.Request, visit batch.Visit, examined func(rows int),
) (wire.Scan, error) {
	filter, err := batch.CompileFilter(request, p.reader.Binding.Kinds)
	if err != nil {
		return wire.Scan{}, batch.ErrDeclined // A plain filter may be larger than an expression can be.
	}
	filtered := filter.Apply(request, visit)
	progress := batch.Progress(ctx)
	return cache.Scan(ctx, filter.Extend(request), func(worker int, b *batch.Batch) error {
		progress()
		if examined != nil {
			examined(b.Skipped + b.Rows)
		}
		return request.Gate.Do(ctx, func() error { return filtered(worker, b) })
	})
}

func (p *planner) request(inputs []expr.Input) batch.Request {
	return batch.Request{
		Keys:    p.query.Keys,
		Inputs:  inputs,
		Filter:  p.query.Filter,
		Secrets: p.query.Secrets,
		Sees:    p.reader.Sees,
		Now:     p.now,
		Workers: Workers(),
		Gate:    p.reader.Gate,
	}
}

// answers returns the test for the keys that count among a driver's rows, or nil if all do. A database can take over
// more of a query if the hub does not have to test each key.
func (p *planner) answers(target Target, h Handle) func(key string) bool {
	if h.Exact {
		return p.reader.Sees
	}
	return both(target.Answers, p.reader.Sees)
}

// driverPlan returns the plan for all of the query's rows on an access path.
func (p *planner) driverPlan(access query.Access) storage.Plan {
	plan := storage.Plan{Index: access.Index, Ranges: access.Ranges, Filter: query.PlainPart(p.query.Filter)}
	plan.From, plan.To = p.query.Keys.Bounds()
	return plan
}

// newPushdown returns an empty pushdown, or nil if only the hub can decide which rows belong to the result.
func (p *planner) newPushdown(answers func(key string) bool) *storage.Goal {
	shape, simple := shapeOf(p.query.Keys)
	if !simple || answers != nil || !query.IsPlain(p.query.Filter) {
		return nil
	}
	return &storage.Goal{Keys: shape, Now: p.now}
}

// explain lists the work that the hub has done, if the query asks for that. The caller names the steps that
// follow the filter.
func (p *planner) explain(scan *wire.Scan, last ...string) {
	if !p.query.Explain {
		return
	}
	scan.Hub = append(scan.Hub, "match keys and leave out expired rows")
	if p.query.Filter != nil {
		scan.Hub = append(scan.Hub, "evaluate the filter on each row")
	}
	scan.Hub = append(scan.Hub, last...)
}
