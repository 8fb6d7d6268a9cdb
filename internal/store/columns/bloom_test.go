package columns

import (
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
)

func TestASearchForStringsSkipsOnlySegmentsWithoutThem(t *testing.T) {
	const rows = 4000
	r := newRig(t, 64<<20, 1<<30)
	for i := 10; i < 40; i++ {
		r.splits = append(r.splits, fmt.Sprint("t/", i))
	}
	r.load(rows, func(row int) string { return fmt.Sprintf(`{"name": "user%d", "n": %d}`, row, row) })
	r.commit(put("t/20", `{"name": "\u0065scaped"}`), put("t/30", `{}`), put("t/35", `{"name": 5}`))
	search := request("t/*", "name", "n")
	r.check(search)
	r.commit(put("t/new", `{"name": "later"}`))

	for _, test := range []struct {
		filter string
		keys   []string
		skips  bool
	}{
		{`name = "user1500"`, []string{"t/1500"}, true},
		{`name = "escaped"`, []string{"t/20"}, true},
		{`name = "later"`, []string{"t/new"}, true},
		{`name in ("user1500", "user2500")`, []string{"t/1500", "t/2500"}, true},
		{`name = "user1500" or name = "user2500"`, []string{"t/1500", "t/2500"}, true},
		{`n > 0 and name = "user1500" and n % 2 = 0`, []string{"t/1500"}, true},
		{`name = 5`, []string{"t/35"}, false},
		{`name in ("user1500", null)`, []string{"t/1500", "t/30"}, false},
		{`name = "user1500" or n = 2500`, []string{"t/1500", "t/2500"}, false},
		{`name != "user1500"`, []string{"t/2500"}, false},
		{`name > "user1500"`, []string{"t/2500"}, false},
	} {
		var err error
		search.Filter, err = query.ParseFilter(test.filter)
		testkit.Must(t, err)
		r.cache.Evict(0.5)
		got, err := r.scan(t.Context(), search)
		testkit.Must(t, err)
		for _, key := range test.keys {
			if got[key] == "" {
				t.Errorf("%s lost %s", test.filter, key)
			}
		}
		if skipped := len(got) < rows; skipped != test.skips {
			t.Errorf("%s read %d rows", test.filter, len(got))
		}
	}
}
