package read

import (
	"context"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// searchScan is one scan of a search, by one access path.
type searchScan struct {
	search *search
	access query.Access
	// budget is the number of rows after which the scan gives up. Zero means no limit.
	budget int
	// longRows is the number of rows after which the column cache may be better. Zero means never.
	longRows int

	// found holds the best rows so far, and passed counts all that have passed the filter.
	found  *query.Page
	passed int
	// yielded counts the rows that the driver passed to the hub, and fetched is the number that explain shows.
	yielded, fetched int
	report           storage.Report
	// err is the reason why the hub stopped the scan, if it did.
	err error
}

func (s *search) newScan(access query.Access) *searchScan {
	return &searchScan{search: s, access: access, found: query.NewPage(s.pager.query, s.pager.ranker)}
}

func (s *searchScan) overBudget() bool { return s.budget > 0 && s.yielded > s.budget }

func (s *searchScan) run(ctx context.Context) (err error) {
	var useCache bool
	s.longRows, useCache = s.search.pager.rowBudget(s.search.cache, s.access)
	if useCache {
		return errLongScan
	}
	plan := s.plan()
	if isEmpty(plan) {
		s.report.Marks, err = s.search.handle.Driver.Marks(ctx)
		return err
	}
	s.report, err = s.search.handle.Driver.Scan(ctx, plan, s.evaluate)
	if err != nil {
		return err
	}
	// A reader who may see only some keys must not learn from explain how many others there are.
	if s.search.answers == nil {
		s.fetched += max(0, s.report.Fetched-s.yielded)
	}
	return s.err
}

// evaluate takes one row from the driver, and reports whether the scan should continue.
func (s *searchScan) evaluate(row *change.Change) bool {
	s.yielded++
	if s.overBudget() {
		return false
	}
	if s.longRows > 0 && s.yielded > s.longRows && (!s.access.Ordered() || s.yielded > sparseRows*s.passed) {
		s.err = errLongScan
		return false
	}
	if s.search.answers != nil && !s.search.answers(row.Key) {
		return true
	}
	s.fetched++
	pager := s.search.pager
	if !row.Live(pager.now) {
		return true
	}
	passes, err := s.search.matcher.Match(row, pager.now)
	if !passes && err == nil || !pager.query.Keys.Matches(row.Key) {
		return true
	}
	if err != nil {
		s.err = wire.AsProblem(err, wire.Invalid)
		return false
	}
	s.passed++
	held := s.found.Bytes()
	more := s.found.Offer(row, &s.access)
	if err := s.found.Err(); err != nil {
		s.err = wire.AsProblem(err, wire.PositionGone)
		return false
	}
	if s.found.Bytes() > held {
		s.err = pager.grow(s.found)
	}
	return more && s.err == nil
}

// plan returns what the driver has to read.
func (s *searchScan) plan() storage.Plan {
	access := s.access
	plan := s.search.pager.driverPlan(access)
	plan.Reverse = access.Reverse

	// In key order, the page token narrows the range of keys.
	switch resume := access.Resume; {
	case access.Index != nil:
		plan.Resume = resume
	case resume != nil && !access.Reverse:
		plan.From = max(plan.From, keyexpr.Successor(resume.Key))
	case resume != nil && (plan.To == "" || resume.Key < plan.To):
		plan.To = resume.Key
	}

	switch {
	case s.budget > 0:
		plan.Want = s.budget + 1
	case access.Ordered():
		plan.Want = s.found.Limit() + 1
	default:
		plan.AnyOrder = true
		plan.Reverse = false
		plan.Goal = s.pushdown()
	}
	return plan
}

// isEmpty reports whether a plan covers no row.
func isEmpty(plan storage.Plan) bool {
	return plan.To != "" && plan.From >= plan.To || plan.Index != nil && len(plan.Ranges) == 0
}

// pushdown returns the sort and limit that the database may do itself, or nil.
func (s *searchScan) pushdown() *storage.Goal {
	pager := s.search.pager
	goal := pager.newPushdown(s.search.answers)
	if goal == nil || pager.ranker.Short() {
		return nil
	}
	goal.First = s.found.Limit() + 1
	goal.Order = pager.ranker.Order()
	return goal
}

// shapeOf returns the shape of a key expression, if that is a literal prefix followed only by "*" and "**".
func shapeOf(keys keyexpr.Expr) (shape storage.KeyShape, ok bool) {
	if keys.IsKey() {
		return shape, false
	}
	if keys.Prefix() != "" {
		shape.Prefix = keys.Prefix() + "/"
	}
	for chunk := range strings.SplitSeq(keys.String()[len(shape.Prefix):], "/") {
		switch chunk {
		case "*":
			shape.Chunks++
		case "**":
			shape.Chunks = max(1, shape.Chunks)
			shape.OrMore = true
		default:
			return shape, false
		}
	}
	return shape, true
}

// describe returns what explain shows of the scan.
func (s *searchScan) describe() wire.Scan {
	description := wire.Scan{Native: s.report.Native, Index: s.access.Index.String(), Fetched: s.fetched}
	last := sortStep(s.found)
	switch {
	case s.access.Ordered():
		last = "stop once the page is full"
	case s.report.Sorted:
		last = "order the rows that the database chose"
	}
	s.search.pager.explain(&description, last)
	return description
}
