package cluster_test

import (
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestEveryNodeHasAViewAndWaitsForIt(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 2, "spread: [wide]")
	space := spaces(partitions)
	c.all[0].AddView("groups", `{"from": "wide/*", "group_by": ["g"], "select": ["n=count()"],
		"key": "`+space[1]+`/{g}"}`)
	c.all[1].AddView("total", `{"from": "groups", "select": ["n=sum(n)"], "key": "`+space[2]+`/total"}`)
	for i := range 12 {
		write := c.all[i%2].Set(fmt.Sprint("wide/", i), fmt.Sprintf(`{"g":%d}`, i%3))
		total, err := c.all[i/2%2].GetAfter(t.Context(), space[2]+"/total", write.Position)
		testkit.Must(t, err)
		testkit.Equal(t, string(total.Bytes), fmt.Sprintf(`{"n":%d}`, i+1))
	}
	for _, node := range c.all {
		_, err := node.Put(t.Context(), space[1]+"/1", nil)
		testkit.ErrorHas(t, err, "only view groups")
	}
	testkit.Must(t, c.all[0].RemoveView(t.Context(), "total"))
	testkit.Equal(t, c.all[1].Value(space[2]+"/total"), "[not_found]")
}

func TestOfTwoViewsThatRaceForTheSameKeysOneIsRefused(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 2, "")
	err := router.Parallel(c.all, func(i int, node *hubtest.Hub) error {
		_, err := node.DefineView(t.Context(), fmt.Sprint("v", i), wire.View{From: "in/*", Key: "out/{id}"})
		return err
	})
	testkit.ErrorHas(t, err, "overlap those of view v")
	testkit.Equal(t, len(c.all[0].State().Views), 1)
}
