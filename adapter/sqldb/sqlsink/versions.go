package sqlsink

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/freshet-hub/freshet/adapter/sqldb/internal/sqlconn"
	"github.com/freshet-hub/freshet/sink"
)

// searchRows is how many rows one query of HasVersion examines, so that no query times out on a large table.
const searchRows = 100_000

var _ sink.VersionFinder = (*tableRegister)(nil)

// HasVersion implements sink.VersionFinder. The versions have no index, so the database reads the whole table.
func (r *tableRegister) HasVersion(ctx context.Context, span sink.VersionSpan) (bool, error) {
	if absent, err := r.db.FileAbsent(); absent {
		return false, err
	}
	var columns foundColumns
	err := r.db.Run(ctx, sqlconn.Snapshot, columns.read(r.dialect, r.table))
	if err != nil || !columns.fits(r.table) {
		return false, r.table.wrapError(err)
	}
	const search = `SELECT max(k), count(CASE WHEN v > ? AND v < ? AND v LIKE ? THEN 1 END)
		FROM (SELECT ? AS k, ? AS v FROM ? WHERE ? > ? ORDER BY 1 LIMIT ?) AS page`
	for after := ""; ; {
		var last sql.NullString
		var matches int64
		query := sqlconn.Compose(search, span.After.String(), span.Before.String(), fmt.Sprintf("%%%08x", span.Node),
			typedKey, typedVersion, r.table.quoted, typedKey, after, searchRows)
		scan := func(row sqlconn.Scanner) error { return row.Scan(&last, &matches) }
		if err := r.db.Run(ctx, sqlconn.Snapshot, query.Rows(scan)); err != nil {
			return false, r.table.wrapError(err)
		}
		if matches > 0 || !last.Valid {
			return matches > 0, nil
		}
		after = last.String
	}
}
