package router_test

import (
	"math"
	"testing"
	"testing/synctest"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestLargeScansLeaveMemoryForManyOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := startNetwork(t).owner
		var releases []func()
		lease := func(most int) int {
			bytes, release, err := node.LeaseScanMemory(t.Context(), 1, most)
			testkit.Must(t, err)
			releases = append(releases, release)
			return bytes
		}
		testkit.Equal(t, []int{lease(math.MaxInt), lease(1 << 20)}, []int{router.ScanBytes / 2, 1 << 20})
		for range 32 {
			lease(math.MaxInt)
		}
		for _, release := range releases {
			release()
		}
		testkit.Equal(t, node.ScanMemory.Used(), 0)
	})
}
