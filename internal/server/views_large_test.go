package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// The second commit moves every row of a copy to another key. In a soak run the view's commit then has twice the
// changes that a user's may have, and more than twice the bytes.
func TestAViewsCommitPastTheLimitsOfUsersReachesEveryFollower(t *testing.T) {
	t.Parallel()
	rows := testkit.Scale(200, change.MaxCommitChanges)
	const settings = `
storages: [{name: copies, keys: "copy/**", history: 1d}]
views: [{name: copy, from: "in/*", key: "copy/{turn}/{id}", select: [id, turn, a=text, b=text, c=text, d=text]}]
sinks: [{name: out, keys: "copy/**", url: "target:out", transform: [where: id < 100]}]`
	h := hubtest.Start(t, settings)
	follower := hubtest.Start(t, fmt.Sprintf(`sources: [{name: origin, url: %q, keys: "copy/**"}]`, h.URL))
	write := func(turn int) {
		var pairs []string
		for id := range rows {
			value := fmt.Sprintf(`{"id":%d,"turn":%d,"text":%q}`, id, turn, strings.Repeat("x", 170))
			pairs = append(pairs, fmt.Sprint("in/", id), value)
		}
		h.Set(pairs...)
	}
	await := func(turn int) {
		last := fmt.Sprintf("copy/%d/%d", turn, rows-1)
		testkit.Eventually(t, "the view has "+last, func() bool { return h.Value(last) != "[not_found]" })
		testkit.Eventually(t, "the link has "+last, func() bool { return follower.Value(last) == h.Value(last) })
	}
	requireMoved := func(h *hubtest.Hub) {
		t.Helper()
		testkit.Equal(t, len(h.Dump("copy/1/*", "")), 0)
		testkit.Equal(t, len(h.Dump("copy/2/*", "")), rows)
	}

	write(1)
	await(1)
	for event, err := range h.Watch(t.Context(), "copy/**", client.WatchOptions{}) {
		testkit.Must(t, err)
		if !event.Ready {
			testkit.Equal(t, len(event.Changes), 2*rows)
			break
		}
		write(2)
	}
	await(2)
	requireMoved(follower)
	testkit.Eventually(t, "the sink has all", func() bool { return len(h.Target("out").Arrived()) >= 300 })
	testkit.Equal(t, len(h.Target("out").Arrived()), 300)
	versions := 0
	for _, err := range h.History(t.Context(), "copy/**", wire.HistoryOptions{}) {
		testkit.Must(t, err)
		versions++
	}
	testkit.Equal(t, versions, 3*rows)

	path, _ := backUp(t, h)
	other := restored(t, path, settings)
	other.Restart()
	requireMoved(other)
}
