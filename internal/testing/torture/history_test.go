//go:build unix

package torture

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/wire"
)

// checkHistory checks that a storage's history has each of the log's changes once, in order of time. That holds for the
// one on Redis too, which after each loss has to copy the history of the embedded storage.
func (w *faultRun) checkHistory(storage string, changes []wire.Change) {
	space := storage[:1]
	describe := func(op, key string, version change.Version, value []byte) string {
		return fmt.Sprintf("%s %s %s %q", op, key, version, value)
	}
	missing := map[string]bool{}
	for _, c := range changes {
		if strings.HasPrefix(c.Key, space+"/") {
			missing[describe(c.Op, c.Key, c.Version, c.Bytes())] = true
		}
	}
	var kept []wire.HistoryChange
	w.retry(func(ctx context.Context) error {
		kept = nil
		for c, err := range w.client.History(ctx, space+"/**", wire.HistoryOptions{Storage: storage}) {
			if err != nil {
				return err
			}
			kept = append(kept, c)
		}
		return nil
	})
	var last time.Time
	for _, c := range kept {
		line := describe(c.Op, c.Key, c.Version, c.Bytes())
		if !missing[line] || c.Time.Before(last) {
			w.failf("the history of %s has %.200s twice, out of order or unlike the log", storage, line)
		}
		delete(missing, line)
		last = c.Time
	}
	if len(missing) > 0 {
		w.failf("the history of %s lacks %d changes, such as %.200s",
			storage, len(missing), slices.Min(slices.Collect(maps.Keys(missing))))
	}
}
