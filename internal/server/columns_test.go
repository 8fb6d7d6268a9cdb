package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestALongScanUsesTheColumnCacheThroughWildcardsExpiriesAndACrash(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	const rows = 2 * read.LongScanRows
	var csv strings.Builder
	csv.WriteString("id,n\n")
	for id := range rows {
		fmt.Fprintf(&csv, "%d,1\n", id)
	}
	h.Define("s", "s/{id}", "int64 id = 1; int64 n = 2;")
	h.Load("s", csv.String())
	testkit.Equal(t, h.State().ColumnCache, nil)
	wantSum := func(sum int) {
		t.Helper()
		const query = `{"keys": "s/*", "select": {"total": "sum(n)"}}`
		newAPI(t, h).want(200, fmt.Sprintf(`"total":%d}`, sum), "POST /v1/query", query)
	}
	wantSum(rows)

	_, err := h.DeleteAll(t.Context(), "s/999$*", client.WildcardOptions{})
	testkit.Must(t, err)
	brief := wire.Put("s/brief", []byte(`{"n": 100}`))
	brief.TTL = wire.Duration(time.Hour)
	_, err = h.Write(t.Context(), brief)
	testkit.Must(t, err)
	wantSum(rows - 11 + 100)
	h.MoveClock(2 * time.Hour)
	h.Columns.Evict(1)
	wantSum(rows - 11)
	testkit.Equal(t, h.State().ColumnCache.Hits, 2)
	newAPI(t, h).want(200, "freshet_column_cache_builds_total 1", "GET /metrics", "")

	files := func() []string {
		names, _ := h.FS.List("/data/columns") // A folder that does not exist has no files.
		return names
	}
	testkit.Equal(t, len(files()), 1)
	h.Crash()
	testkit.Equal(t, len(files()), 0)
	wantSum(rows - 11)
}
