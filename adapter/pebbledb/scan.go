package pebbledb

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

func (d *driver) Scan(ctx context.Context, plan storage.Plan, yield func(*change.Change) bool) (storage.Report, error) {
	var report storage.Report
	var err error
	if plan.Split > 0 {
		bounds, err := d.split(plan.From, plan.To, plan.Split)
		if err != nil {
			return report, err
		}
		report.Splits = bounds[1 : len(bounds)-1]
	}
	visit := func(row *change.Change) (bool, error) {
		if row.Op != change.Put && !plan.Tombstones {
			return true, nil
		}
		report.Fetched++
		return yield(row), nil
	}
	switch {
	case plan.Index == nil && plan.Filter != nil:
		report.Native = "scan the rows, and test the filter on each"
		err = d.parallelScan(ctx, plan, visit)
	case plan.Index == nil:
		report.Native = "scan the rows in key order"
		err = scanRows(ctx, d.db, plan.From, plan.To, plan.Reverse, nil, visit)
	default:
		report.Native = fmt.Sprintf("scan %d range(s) of the index", len(plan.Ranges))
		err = d.scanIndex(ctx, plan, visit)
	}
	report.Marks = d.meta.Load().Marks
	return report, err
}

// scanRows visits the rows of a key range. If matcher is not nil, scanRows skips the rows that fail it, and saves
// the cost of copying their keys.
func scanRows(
	ctx context.Context, db pebble.Reader, from, to string, reverse bool, matcher *query.Matcher,
	visit func(*change.Change) (bool, error),
) error {
	upper := []byte{rowTag + 1}
	if to != "" {
		upper = tagged(rowTag, to)
	}
	var row change.Change
	return iterate(ctx, db, tagged(rowTag, from), upper, reverse, func(key, state []byte) (bool, error) {
		if err := row.DecodeState(state); err != nil {
			return false, err
		}
		if matcher != nil && !matcher.Matches(row.Document()) {
			return true, nil
		}
		row.Key = string(key[1:])
		return visit(&row)
	})
}

func (d *driver) scanIndex(
	ctx context.Context, plan storage.Plan, visit func(*change.Change) (bool, error),
) (err error) {
	indexes := d.meta.Load().Indexes
	at := slices.IndexFunc(indexes, func(ix index) bool { return ix.Ready && ix.Paths.Equal(plan.Index) })
	if at < 0 {
		return storage.IndexNotBuilt(plan.Index)
	}
	prefix := indexPrefix(nil, indexes[at].ID)
	snapshot := d.db.NewSnapshot()
	rows := lookup{db: snapshot}
	defer func() { err = errors.Join(err, rows.close(), snapshot.Close()) }()

	more := true
	visitEntry := func(entry, value []byte) (_ bool, err error) {
		key := string(entry[len(prefix)+int(binary.BigEndian.Uint16(value)):])
		if !plan.Covers(key) {
			return true, nil
		}
		var row change.Change
		if err = rows.find(key, &row); err == nil {
			more, err = visit(&row)
		}
		return more, err
	}
	for _, r := range plan.EntryRanges() {
		lower, upper := slices.Concat(prefix, r.From), slices.Concat(prefix, r.To)
		if len(r.To) == 0 {
			upper = query.PrefixRange(prefix).To
		}
		if err := iterate(ctx, snapshot, lower, upper, plan.Reverse, visitEntry); err != nil || !more {
			return err
		}
	}
	return nil
}
