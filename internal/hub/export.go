package hub

import (
	"cmp"
	"context"
	"io"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/query"
)

// Export is a query whose whole answer is to be written as a file.
type Export struct {
	hub    *Hub
	caller *auth.Caller
	limit  int
	body   []byte
	table  *export.Table
}

// PrepareExport checks a query for an export.
func (h *Hub) PrepareExport(c *auth.Caller, q *query.Query, format export.Format) (*Export, error) {
	e := &Export{hub: h, caller: c, limit: q.Limit, table: export.OfStoredRows(format, nil, nil)}
	e.table.Keyed = len(q.GroupBy) == 0
	q.Limit = min(cmp.Or(q.Limit, query.MaxLimit), query.MaxLimit)
	var err error
	e.body, err = q.MarshalJSON()
	return e, err
}

// Run writes the answer to out, a page at a time.
func (e *Export) Run(ctx context.Context, lease *admission.Lease, out io.Writer) error {
	hold := func(bytes int) error { return lease.Grow(ctx, bytes) }
	writer := e.table.NewWriter(export.Output{To: out, Space: e.hub.partitions.Spill, Hold: hold})
	defer writer.Close()
	encoder := e.table.NewEncoder()
	for written, token := 0, ""; ; {
		q, err := query.Parse(e.body)
		if err != nil {
			return Invalid(err)
		}
		q.Token = token
		lease.Release()
		page, err := e.hub.Query(ctx, e.caller, q, lease)
		if err != nil {
			return err
		}
		for i := range page.Rows {
			record, err := encoder.Row(&page.Rows[i])
			if err == nil {
				err = writer.Add(record)
			}
			if err != nil {
				return err
			}
			written++
			if written == e.limit {
				return writer.Finish(ctx)
			}
		}
		token = page.Token
		if token == "" {
			return writer.Finish(ctx)
		}
	}
}
