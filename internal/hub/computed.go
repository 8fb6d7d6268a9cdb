package hub

// This file computes the columns of select for a page of rows that are not grouped.

import (
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// maxComputedBytes limits the columns that are computed for one page, which may be far larger than its rows.
const maxComputedBytes = 4 * query.MaxPageBytes

// valueBytes is about the size of a computed value without its text.
const valueBytes = 32

var errLargeColumns = wire.Errorf(wire.LimitExceeded,
	"the columns of the page are past the limit of 32 MiB; ask for fewer rows or fewer columns")

// computeColumns replaces the value of each row of a page by the columns of the plan.
func (p *preparedQuery) computeColumns(rows []change.Change, hold func(bytes int) error) error {
	contributor := p.plan.NewContributor()
	stored := (&change.Commit{Changes: rows}).Size()
	computed := 0
	for i := range rows {
		row := &rows[i]
		record := expr.Record{Document: row.Document(), Key: []byte(row.Key), ChangedAt: row.Version.Wall()}
		values, _, err := contributor.Row(&record)
		if err != nil {
			return read.FailureOn(row.Key, err)
		}
		for _, value := range values {
			computed += len(value.Text()) + valueBytes
		}
		if computed > maxComputedBytes {
			return errLargeColumns
		}
		if err := hold(stored + computed); err != nil {
			return err
		}
		row.Value = p.plan.AppendRow(nil, values)
		row.JSON = true
		row.ContentType = change.JSONType
	}
	return nil
}
