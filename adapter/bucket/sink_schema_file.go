package bucket

// By default, pandas and DuckDB take the columns of a folder from the file whose name sorts first, which is the oldest.
// DuckDB would then round later decimals to the integers of that file, and pandas would leave out later columns. So
// once the columns have changed, the sink publishes schema files, which have no rows and names that sort first.
//
// The two readers need different ones. Pandas fills in a column that a file lacks, and reads every file of a folder, so
// it gets all columns from a file that does not end in ".parquet". DuckDB fails on such a column unless it has the
// option union_by_name, so the first file that "*.parquet" matches has only the columns which all files have.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/parquetfile"

	"github.com/freshet-hub/freshet/internal/record/column"
)

// schemaNumberBase less the number of sets of columns is the number in a schema file's name, so the newest sorts first.
const schemaNumberBase = 1_000_000

// prepareColumns gives the writer's columns their names, and makes the folder ready for files with them. A crash may
// cut it short anywhere, since the next writer repeats it.
func (w *writer) prepareColumns(ctx context.Context) error {
	sets, err := w.target.readColumnSets(ctx, w.files)
	if err != nil {
		return err
	}
	own := nameColumns(w.columns.Columns, unionOf(sets...), func(c *column.Column) {
		w.logger.Warn(column.SecondColumnWarning, "field", c.Field(), "column", c.Name)
	})
	if !slices.ContainsFunc(sets, func(set []fileColumn) bool { return reflect.DeepEqual(set, own) }) {
		if err := w.target.recordColumnSet(ctx, w.files, len(sets), own); err != nil {
			return err
		}
		// Another partition may have recorded a set meanwhile. The later of the two then sees both.
		sets, err = w.target.readColumnSets(ctx, w.files)
	}
	if err != nil || len(sets) < 2 {
		return err
	}
	all := unionOf(sets...)
	common := all
	for _, set := range sets {
		common = within(common, set)
	}
	number := schemaNumberBase - len(sets)
	if !reflect.DeepEqual(all, common) {
		if err := w.publishSchemaFile(ctx, fmt.Sprintf("0-all-columns-%06d.parq", number), all); err != nil {
			return err
		}
	}
	return w.publishSchemaFile(ctx, fmt.Sprintf("0-common-columns-%06d.parquet", number), common)
}

// publishSchemaFile publishes a file with no rows, unless there is one of that name.
func (w *writer) publishSchemaFile(ctx context.Context, name string, columns []fileColumn) error {
	prefix := w.target.at.prefix
	if found, err := w.files.find(ctx, prefix+name); found != nil || err != nil {
		return err
	}
	d, err := w.files.draft(prefix, w.target.draftID+"s")
	if err != nil {
		return err
	}
	defer d.discard()
	if err := parquetfile.NewWriter(d, columnsOf(columns), parquetfile.Options{}).Close(); err != nil {
		return err
	}
	err = w.files.publish(ctx, d, prefix+name, contentTypes[parquetFormat])
	if errors.Is(err, errTaken) || errors.Is(err, fs.ErrExist) {
		return nil // Another partition has published the same file.
	}
	return err
}

// createEmpty creates an empty file, unless there is one of that name.
func createEmpty(ctx context.Context, files store, name string) error {
	if f, ok := files.(folder); ok {
		return f.createEmpty(name)
	}
	err := files.(remote).upload(ctx, strings.NewReader(""), name, "text/plain")
	if errors.Is(err, errTaken) {
		return nil
	}
	return err
}
