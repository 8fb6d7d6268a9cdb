//go:build linux

package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

// duckResult is the median time of a query in DuckDB, and the number of rows in its answer.
type duckResult struct {
	took time.Duration
	rows int
}

// timeDuckDB reads a file into the table t in DuckDB's memory, which keeps the last row of each id. It then times some
// queries, by DuckDB's own clock and after one run that is not timed.
func timeDuckDB(b *testing.B, file string, queries []scanQuery) []duckResult {
	b.Helper()
	const clock = ".mode list\nSELECT epoch_us(now());\n.mode trash\n"
	var script strings.Builder
	fmt.Fprintf(&script, ".headers off\nCREATE TABLE input AS FROM '%s';\n", file)
	script.WriteString("CREATE TABLE t AS FROM input WHERE rowid IN (SELECT max(rowid) FROM input GROUP BY id);\n")
	script.WriteString("DROP TABLE input;\n")
	for _, q := range queries {
		statement := q.sql + ";\n"
		if q.export {
			statement = fmt.Sprintf("COPY (%s) TO '%s';\n", q.sql, filepath.Join(b.TempDir(), "out.csv"))
		}
		fmt.Fprintf(&script, ".mode list\nSELECT count(*) FROM (%s);\n.mode trash\n%s", q.sql, statement)
		script.WriteString(clock + strings.Repeat(statement+clock, q.runs()))
	}
	cmd := testserver.Command(testserver.DuckDB(b), "-bail")
	var output strings.Builder
	cmd.Stdin = strings.NewReader(script.String())
	cmd.Stdout = &output
	execute(b, cmd)

	numbers := strings.NewReader(output.String())
	next := func() (n int) {
		_, err := fmt.Fscan(numbers, &n)
		testkit.Must(b, err)
		return n
	}
	results := make([]duckResult, len(queries))
	for i, q := range queries {
		results[i].rows = next()
		var times []time.Duration
		for before := next(); len(times) < q.runs(); {
			after := next()
			times = append(times, time.Duration(after-before)*time.Microsecond)
			before = after
		}
		results[i].took = quantile(times, 0.5)
	}
	return results
}
