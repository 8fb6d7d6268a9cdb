package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// The second commit moves every row of a copy to another key. In a soak run the view's commit then has twice the
// changes that a user's may have, and more than twice the bytes.
func TestAViewsCommitPastTheLimitsOfUsersPassesThroughTheLog(t *testing.T) {
	rows := testkit.Scale(200, change.MaxCommitChanges)
	c := startNodes(t, fakeKafka(t), 2, "")
	input := spaces(partitions)[0]
	output := spaces(partitions)[1]
	c.all[0].AddView("copy", fmt.Sprintf(`{"from": "%s/*", "key": "%s/{turn}/{id}",
		"select": ["id", "turn", "a=text", "b=text", "c=text", "d=text"]}`, input, output))
	for turn := 1; turn <= 2; turn++ {
		var pairs []string
		for id := range rows {
			value := fmt.Sprintf(`{"id":%d,"turn":%d,"text":%q}`, id, turn, strings.Repeat("x", 170))
			pairs = append(pairs, fmt.Sprint(input, "/", id), value)
		}
		c.all[0].Set(pairs...)
		last := fmt.Sprintf("%s/%d/%d", output, turn, rows-1)
		testkit.Eventually(t, "the view has "+last, func() bool { return c.all[1].Value(last)[0] == '{' })
	}
	c.all[0].Stop()
	c.all[1].AwaitView("copy", wire.Live)
	testkit.Equal(t, len(c.all[1].Dump(output+"/1/*", "")), 0)
	testkit.Equal(t, len(c.all[1].Dump(output+"/2/*", "")), rows)
}
