package cluster_test

import (
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestAViewOfASpreadSpaceSurvivesChangesOfOwner(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 1, "spread: [wide]")
	write := func(round int) {
		for i := range 24 {
			c.all[len(c.all)-1].Set(fmt.Sprint("wide/", i), fmt.Sprintf(`{"g":%d,"x":%d}`, i%2, round*100+i))
		}
	}
	write(0)
	c.all[0].AddView("stats", `{"from": "wide/*", "group_by": ["g"],
		"select": ["n=count()", "s=sum(x)", "low=min(x)"]}`)
	write(1)
	second := c.add()
	write(2)
	c.waitBalanced()
	write(3)
	c.all[0].Stop()
	write(4)
	want := map[string]string{
		"stats/0": `{"g":0,"n":12,"s":4932,"low":400}`,
		"stats/1": `{"g":1,"n":12,"s":4944,"low":401}`,
	}
	testkit.Eventually(t, "the view has caught up", func() bool {
		info := second.AwaitView("stats", wire.Live)
		return info.LagCommits == 0
	})
	testkit.Equal(t, second.Dump("stats/*", ""), want)
}
