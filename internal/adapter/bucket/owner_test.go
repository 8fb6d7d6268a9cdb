package bucket

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func fileHub(t *testing.T, r *rig, rollAge string) *hubtest.Hub {
	h := hubtest.New(t, fmt.Sprintf("sinks: [{name: out, keys: 'k/*', url: %q, roll_age: %s}]", r.url(""), rollAge))
	h.Sinks = map[string]sink.Connect{"file": ConnectSink, "s3": ConnectSink, "gs": ConnectSink}
	h.Restart()
	return h
}

func awaitRefusal(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	testkit.Equal(t, strings.Contains(h.AwaitSink("out", wire.Failed).Error, "belongs to another hub"), true)
}

func arrivedKeys(t *testing.T, r *rig) (keys []string) {
	for _, row := range arrivals(t, r) {
		keys = append(keys, row.Key)
	}
	return slices.Sorted(slices.Values(keys))
}

func awaitKey(t *testing.T, r *rig, key string) {
	t.Helper()
	testkit.Eventually(t, key+" is in a file", func() bool { return slices.Contains(arrivedKeys(t, r), key) })
}

func aCopyWritesOnlyAfterATakeoverAndDoublesNoRow(t *testing.T, r *rig) {
	h := fileHub(t, r, "1h")
	h.AwaitSink("out", wire.Live)
	h.Set("k/1", "1", "k/2", "2")
	clone := h.Clone() // before any file
	h.Set("k/3", "3")
	h.Reconfigure(strings.Replace(h.Settings, "roll_age: 1h", "roll_age: 1ms", 1))
	awaitKey(t, r, "k/3")

	clone.Settings = h.Settings
	clone.Restart()
	clone.Set("k/4", "4")
	awaitRefusal(t, clone)
	testkit.Equal(t, arrivedKeys(t, r), []string{"k/1", "k/2", "k/3"})

	_, err := clone.Client.TakeOver(t.Context(), wire.TakeoverOptions{})
	testkit.Must(t, err)
	awaitKey(t, r, "k/4")
	awaitRefusal(t, h)
	h.Set("k/5", "5")
	h.Stop()
	testkit.Equal(t, arrivedKeys(t, r), []string{"k/1", "k/2", "k/3", "k/4"})
}

func filesWithoutARecordAreClaimedOnlyByTheirHub(t *testing.T, r *rig) {
	h := fileHub(t, r, "1ms")
	h.Set("k/1", "1")
	awaitKey(t, r, "k/1")
	h.Stop()
	var claims []string
	testkit.Must(t, listAll(t.Context(), r.files, "out/"+ownFolder, func(name string, _ int64) error {
		claims = append(claims, "out/"+ownFolder+name)
		return nil
	}))
	testkit.Equal(t, len(claims), 1)
	testkit.Equal(t, offered("", claims[0]), false)
	r.remove(claims[0])

	awaitRefusal(t, fileHub(t, r, "1ms"))
	h.Restart()
	h.AwaitSink("out", wire.Live)
}
