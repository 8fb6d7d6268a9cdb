package read

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// driverRows is the batch.Source of a query's rows in a storage's driver. It uses the best index for the filter, and
// lets the database evaluate what it can.
type driverRows struct {
	planner *planner
	target  Target
	// cache, if it is set, lets the scan give up with errLongScan.
	cache Cache
	// mayCount lets the database count the rows in place of yielding them, and counted is how many it has counted.
	mayCount bool
	counted  int
}

func (p *planner) driverRows(target Target, cache Cache, mayCount bool) *driverRows {
	return &driverRows{planner: p, target: target, cache: cache, mayCount: mayCount}
}

// Scan implements batch.Source. The rows that the database has counted come as batches with no data.
func (d *driverRows) Scan(ctx context.Context, request batch.Request, visit batch.Visit) (wire.Scan, error) {
	request.Sees = nil // yieldRows applies it, so that explain does not count the rows that the reader cannot see.
	description, err := batch.FromRows(d.yieldRows).Scan(ctx, request, visit)
	for left := d.counted; err == nil && left > 0; left -= expr.MaxBatchRows {
		err = visit(0, &batch.Batch{Rows: min(left, expr.MaxBatchRows)})
	}
	return description, err
}

func (d *driverRows) yieldRows(
	ctx context.Context, _ batch.Request, yield func(*change.Change) bool,
) (description wire.Scan, err error) {
	err = d.target.Read(ctx, func(h Handle) (storage.Marks, error) {
		access := query.UnorderedAccess(d.planner.query, h.Indexes)
		budget, long := d.planner.rowBudget(d.cache, access)
		if long {
			return nil, errLongScan
		}
		answers := d.planner.answers(d.target, h)
		plan := d.plan(access, answers)
		description.Index = access.Index.String()
		if isEmpty(plan) {
			return h.Driver.Marks(ctx)
		}
		yielded := 0
		report, err := h.Driver.Scan(ctx, plan, func(row *change.Change) bool {
			yielded++
			long = budget > 0 && yielded > budget
			if long {
				return false
			}
			if answers != nil && !answers(row.Key) {
				return true
			}
			description.Fetched++
			return yield(row)
		})
		if long && err == nil {
			return nil, errLongScan
		}
		// A reader who may see only some keys must not learn from explain how many others there are.
		if answers == nil {
			description.Fetched = max(yielded, report.Fetched)
		}
		description.Native = report.Native
		d.counted = report.Counted
		return report.Marks, err
	})
	return description, err
}

func (d *driverRows) plan(access query.Access, answers func(key string) bool) storage.Plan {
	plan := d.planner.driverPlan(access)
	plan.AnyOrder = true
	if goal := d.planner.newPushdown(answers); goal != nil && d.mayCount {
		goal.Count = true
		plan.Goal = goal
	}
	return plan
}
