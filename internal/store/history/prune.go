package history

import (
	"context"

	"github.com/freshet-hub/freshet/change"
)

// pruneStep removes, from one page of the companion, the keys that it does not follow and the erased versions. Its
// cursor is not stored, so a pass that is interrupted starts again.
func (r *recorder) pruneStep(ctx context.Context) error {
	all := span{from: max(keyRows, r.pruneCursor), to: keyRowsEnd, rows: pageRows}
	rest, err := r.prunePage(ctx, all)
	if err != nil {
		return err
	}
	if rest != nil {
		r.pruneCursor = rest.from
		return nil
	}
	r.pruneCursor = ""
	c := r.next.checkpoint
	c.Pruning = false
	return r.writeDurably(ctx, c)
}

// prunePage removes the rows that the companion should not keep from the first page of a span, and returns the rest.
func (r *recorder) prunePage(ctx context.Context, s span) (rest *span, err error) {
	records, rest, err := r.ownReader().records(ctx, s)
	if err != nil {
		return nil, err
	}
	var indexKeys, rowKeys []string
	for i := range records {
		record := &records[i]
		kept, err := r.keeps(&record.Change)
		if err != nil {
			return nil, err
		}
		if kept {
			continue
		}
		rowKeys = append(rowKeys, record.rowKey)
		if !isBase(record.rowKey) {
			indexKeys = append(indexKeys, indexKey(record.Stamp()))
		}
	}
	// An index row is found only through its version row, so it goes first.
	if err := r.drop(ctx, indexKeys); err != nil {
		return nil, err
	}
	return rest, r.drop(ctx, rowKeys)
}

// keeps reports whether the companion should have a change.
func (r *recorder) keeps(c *change.Change) (bool, error) {
	if !r.next.checkpoint.follows(c.Key) {
		return false, nil
	}
	erased, err := r.service.erasures.covers(c)
	return !erased, err
}
