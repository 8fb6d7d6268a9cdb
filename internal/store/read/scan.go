package read

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Scan asks for every row that passes a query's filter, once and in any order.
type Scan struct {
	Inputs []expr.Input
	// Whole says that the visitor needs whole rows, which the column cache does not have.
	Whole bool
	// CountOnly says that the visitor uses nothing of a batch but its number of live rows, so a database may count.
	CountOnly bool
	// Workers is the largest number of goroutines that may visit at once. Zero means the result of Workers.
	Workers int
	// MaxRows is batch.Request.MaxRows.
	MaxRows int
	// Start returns the visitor. A scan may have to start over, and calls Start each time. All that earlier visitors
	// were given must then be discarded.
	Start func() (batch.Visit, error)
	// Step describes the visitor's work, for explain.
	Step string
}

// route is the way in which a scan reads a target.
type route uint8

const (
	// driverFirst reads the driver, but stops if the scan proves long.
	driverFirst route = iota
	// viaCache reads the column cache, which may give up.
	viaCache
	// driverOnly reads the driver to the end.
	driverOnly
)

// ScanAll runs a scan on each target in turn. It ignores the members of the query that sort, page or compute.
func ScanAll(
	ctx context.Context, targets []Target, q *query.Query, reader Reader, now time.Time, scan Scan,
) ([]wire.Scan, error) {
	if reader.StallTimeout > 0 {
		var stop func()
		ctx, stop = batch.WithStallTimeout(ctx, reader.StallTimeout, wire.Errorf(wire.DeadlineExceeded,
			"the query read no row within the hub's query_timeout of %v; see: freshet status", reader.StallTimeout))
		defer stop()
	}
	s := &scanner{planner: planner{query: q, reader: reader, now: now}, scan: scan}
	routes := make([]route, len(targets))
	var scans []wire.Scan
	visit, err := s.start()
	if err != nil {
		return nil, err
	}
	if reader.Source != nil {
		description, err := s.fromRows(ctx, reader.Source, visit)
		return []wire.Scan{description}, err
	}
	for len(scans) < len(targets) {
		i := len(scans)
		description, err := s.read(ctx, targets[i], routes[i], visit)
		switch {
		case err == nil:
			description.Storage = targets[i].Name()
			scans = append(scans, description)
			s.visited.Store(false)
			continue
		case errors.Is(err, batch.ErrMistyped) && s.dropKinds():
			// The cache is scanned again, with the filter's columns as plain JSON.
		case routes[i] == driverFirst && errors.Is(err, errLongScan):
			routes[i] = viaCache
		case routes[i] == viaCache && cacheGaveUp(err):
			routes[i] = driverOnly
		default:
			return nil, err
		}
		// A visitor cannot discard the rows of one target alone, so all targets are read again, each by its last route.
		if s.visited.Swap(false) {
			scans = nil
			if visit, err = s.start(); err != nil {
				return nil, err
			}
		}
	}
	return scans, nil
}

// scanner is one run of ScanAll.
type scanner struct {
	planner
	scan Scan
	// visited says that the visitor has rows of the target that is being read.
	visited atomic.Bool
}

func (s *scanner) start() (batch.Visit, error) {
	visit, err := s.scan.Start()
	return func(worker int, b *batch.Batch) error {
		s.visited.Store(true)
		return visit(worker, b)
	}, err
}

func (s *scanner) scanRequest() batch.Request {
	request := s.request(s.scan.Inputs)
	request.Workers = cmp.Or(s.scan.Workers, request.Workers)
	request.MaxRows = s.scan.MaxRows
	return request
}

func (s *scanner) read(ctx context.Context, target Target, way route, visit batch.Visit) (wire.Scan, error) {
	var cache Cache
	if way != driverOnly && !s.scan.Whole {
		cache = s.cacheOf(target)
	}
	if way == viaCache && cache != nil {
		description, err := s.scanCache(ctx, cache, s.scanRequest(), visit, nil)
		s.explain(&description, s.steps()...)
		return description, err
	}
	started := time.Now()
	rows := s.driverRows(target, cache, s.scan.CountOnly)
	description, err := s.fromRows(ctx, rows, visit)
	if s.isWorthCaching(ctx, target, cache, description, err, time.Since(started)) {
		s.prepare(cache, s.scanRequest())
	}
	if rows.counted > 0 && s.query.Explain {
		description.Hub = append(description.Hub, "add the database's count")
	}
	return description, err
}

func (s *scanner) fromRows(ctx context.Context, source batch.Source, visit batch.Visit) (wire.Scan, error) {
	description, err := source.Scan(ctx, s.scanRequest(), visit)
	s.explain(&description, s.steps()...)
	return description, err
}

func (s *scanner) steps() []string {
	if s.scan.Step == "" {
		return nil
	}
	return []string{s.scan.Step}
}
