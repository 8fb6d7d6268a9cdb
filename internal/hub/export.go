package hub

// An export reads all rows before it sends the first. Sending them as they are scanned would need no temporary files,
// but the scan would then last as long as the slowest client, holding a database's snapshot and the scan's memory, and
// a failure could no longer be reported. So each partition scans, encodes and sorts its rows (export_scan.go), and the
// node that was asked merges them as fast as its client reads.

import (
	"context"
	"errors"
	"io"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// sampleRows is how many rows without a schema are read first, to guess the columns of all.
	sampleRows = 1000
	// groupSortBytes is the memory in which an export sorts its groups.
	groupSortBytes = 8 << 20
	// leaseStep is the step by which an export's lease grows, so that it need not do so for every row.
	leaseStep = 32 << 10
)

// errEnough ends the reading of rows at an export's limit.
var errEnough = errors.New("the export has all the rows that were asked for")

// Export is a query whose whole answer is to be written as a file. It is run once.
type Export struct {
	hub      *Hub
	caller   *auth.Caller
	prepared *preparedQuery
	table    *export.Table
	// pageQuery asks for the answer's first page.
	pageQuery query.Query
	// limit is the most rows that the answer has, or zero for all.
	limit int

	// lease and out are the arguments of Run.
	lease *admission.Lease
	out   io.Writer
}

// PrepareExport checks a query and the caller's rights for an export.
func (h *Hub) PrepareExport(c *auth.Caller, q *query.Query, format export.Format) (*Export, error) {
	switch {
	case q.Token != "":
		return nil, wire.Errorf(wire.Invalid, "an answer as %s has no pages; leave the token out", format)
	case q.Explain:
		return nil, wire.Errorf(wire.Invalid, "an answer as %s has no room for explain; ask for JSON", format)
	}
	e := &Export{hub: h, caller: c, pageQuery: *q, limit: q.Limit}
	e.pageQuery.Limit = min(q.Limit, query.MaxLimit)
	var err error
	if e.prepared, err = h.prepareQuery(c, &e.pageQuery); err != nil {
		return nil, err
	}
	if plan := e.prepared.plan; plan != nil {
		e.table = export.OfComputed(format, plan.Grouped())
		for _, output := range plan.Outputs() {
			if output.Whole {
				output.Type = expr.Type{Kind: expr.Int} // A Parquet column widens by itself if a sum passes 64 bits.
			}
			e.table.AddComputed(output.Name, output.Type)
		}
		return e, nil
	}
	var plan *schema.Plan
	if e.prepared.stream != nil {
		plan = e.prepared.stream.Output.Plan
	}
	e.table = export.OfStoredRows(format, plan, e.prepared.query.Fields)
	return e, nil
}

// Run writes the answer to out, and grows the lease to cover the memory that it holds meanwhile. It stops when the
// caller is revoked or the hub drains. After an error, what was written is not the whole answer.
func (e *Export) Run(ctx context.Context, lease *admission.Lease, out io.Writer) error {
	ctx, release := e.hub.longRequestContext(ctx, e.caller)
	defer release()
	e.lease = lease
	e.out = out
	after, err := e.hub.afterViews(ctx, e.caller, e.pageQuery.Keys, e.pageQuery.After)
	if err != nil {
		return err
	}
	e.pageQuery.After = after
	e.prepared.query.After = after
	if err := e.run(ctx); err != nil {
		return err
	}
	return e.caller.Revoked()
}

// recordSource passes the records of a table's rows to add, in order.
type recordSource func(ctx context.Context, table *export.Table, add func(record []byte) error) error

// run writes the answer from its first page if that is all of it, and otherwise from a scan. A scan is faster if the
// columns are known, so it first tries those of the schema or of the first page. If a row has another member, which is
// known before the first byte is written, it scans again with a table that takes any.
func (e *Export) run(ctx context.Context) error {
	rows, complete, err := e.firstPage(ctx)
	switch {
	case err != nil:
		return err
	case complete:
		return e.write(ctx, e.table.Opened(), recordsOf(rows))
	case e.prepared.grouped():
		return e.write(ctx, e.table, e.groupRecords)
	}
	table := e.table.Guessed(rows)
	e.lease.Release()
	err = e.write(ctx, table, e.scannedRecords)
	if errors.Is(err, export.ErrIrregular) {
		return e.write(ctx, e.table.Opened(), e.scannedRecords)
	}
	return err
}

// firstPage reads the first rows as a page, if that is of use, and reports whether they are the whole answer. For a
// small limit a page needs no sort, and may use an index.
func (e *Export) firstPage(ctx context.Context) (rows []change.Change, complete bool, err error) {
	q := e.pageQuery
	switch {
	case q.Count:
		return nil, false, nil // The page of a count has no rows.
	case e.limit > 0 && e.limit <= query.MaxLimit:
		q.Limit = e.limit
	case e.table.NeedsGuess():
		q.Limit = sampleRows
	default:
		return nil, false, nil
	}
	result, err := e.hub.Query(ctx, e.caller, &q, e.lease)
	if wire.CodeOf(err) == wire.DeadlineExceeded || errors.Is(err, errLargeColumns) {
		return nil, false, nil // These are limits of a page, which a scan does not have.
	}
	if err != nil {
		return nil, false, err
	}
	return result.Rows, result.Token == "" || len(result.Rows) == e.limit, nil
}

// write writes the file with the records of a source.
func (e *Export) write(ctx context.Context, table *export.Table, source recordSource) error {
	partitions := len(e.hub.partitions.Placement().In(e.prepared.query.Keys))
	streams := router.StreamBytes * partitions
	if e.joinsLines(table, partitions) {
		streams += 4 * joinedBytes // The joiner has a buffer, and the stream's three are as large.
	}
	hold := func(bytes int) error { return e.lease.Grow(ctx, (streams+bytes)/leaseStep*leaseStep) }
	if err := hold(0); err != nil {
		return err
	}
	writer := table.NewWriter(export.Output{To: e.out, Space: e.hub.partitions.Spill, Hold: hold})
	defer writer.Close()
	written := 0
	err := source(ctx, table, func(record []byte) error {
		if err := writer.Add(record); err != nil {
			return err
		}
		written++
		if written == e.limit {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	return writer.Finish(ctx)
}

func recordsOf(rows []change.Change) recordSource {
	return func(_ context.Context, table *export.Table, add func([]byte) error) error {
		encoder := table.NewEncoder()
		for i := range rows {
			record, err := encoder.Row(&rows[i])
			if err != nil {
				return err
			}
			if err := add(record); err != nil {
				return err
			}
		}
		return nil
	}
}

// reader returns on whose behalf the partitions scan.
func (e *Export) reader() router.Reader {
	reader := e.prepared.reader
	reader.StallTimeout = e.hub.queryTimeout
	return reader
}

// joinsLines reports whether a scan's records can be written as they come, without being merged or counted.
func (e *Export) joinsLines(table *export.Table, partitions int) bool {
	return table.HasLines() && partitions == 1 && e.limit == 0 && !e.prepared.grouped()
}

// scannedRecords is the recordSource of stored or computed rows.
func (e *Export) scannedRecords(ctx context.Context, table *export.Table, add func([]byte) error) error {
	partitions := e.hub.partitions
	q := e.prepared.query
	request := exportRequest{Query: partitions.NewQueryRequest(q, e.reader()), Table: table}
	asked := partitions.Placement().In(q.Keys)
	request.Join = e.joinsLines(table, len(asked))
	_, err := e.hub.calls.export.Merge(ctx, asked, request, func(rank, record []byte) error {
		if len(rank) == 0 {
			return export.ErrIrregular
		}
		return add(record)
	})
	return err
}

// groupRecords is the recordSource of groups. They pass through a sorter even if they are in order already, so that
// the partitions need not wait for the client.
func (e *Export) groupRecords(ctx context.Context, table *export.Table, add func([]byte) error) error {
	sorter := e.hub.partitions.Spill.NewSorter(groupSortBytes, 1)
	defer sorter.Close()
	sorting := e.lease.Sibling()
	defer sorting.Release()
	encoder := table.NewEncoder()
	sort := func(rank []byte, values []expr.Value) error {
		record, err := encoder.Values(nil, change.Version{}, values)
		if err != nil {
			return err
		}
		if err := sorter.Add(0, rank, record); err != nil {
			return err
		}
		return sorting.Grow(ctx, sorter.Bytes()/leaseStep*leaseStep)
	}
	if _, err := e.hub.partitions.EachGroup(ctx, e.prepared.query, e.reader(), sort); err != nil {
		return err
	}
	return e.hub.emitSorted(ctx, sorter, sorting.Release, func(_, record []byte) error { return add(record) })
}
