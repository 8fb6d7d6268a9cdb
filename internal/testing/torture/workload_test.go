//go:build unix

package torture

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// history is what the clients of a fault run have sent, and what they were told.
type history struct {
	// acknowledged counts the acknowledged commits of each space.
	acknowledged map[string]*atomic.Int64
	// records counts the valid records that were sent to the stream. One invalid record was sent with every ten.
	records atomic.Int64
	// watched is the position that the watcher has reached.
	watched atomic.Pointer[change.Position]

	mu sync.Mutex
	// events is what the watcher saw.
	events []wire.Event
	// outcomes has the outcome of each conditional write, by its value.
	outcomes map[string]outcome
	// newestRead has the newest version of each register that any client has read.
	newestRead map[string]string
}

// startWorkload starts the clients, and adds them to working.
func (w *faultRun) startWorkload(working *sync.WaitGroup) {
	w.history.acknowledged = map[string]*atomic.Int64{"e": {}, "p": {}}
	w.history.outcomes = map[string]outcome{}
	w.history.newestRead = map[string]string{}
	// The watcher starts at the beginning of the log, because the views have written rows already.
	w.history.watched.Store(&change.Position{Log: w.awaitCaughtUp().Log.Head.Log})
	working.Go(w.watch)
	working.Go(w.writing.Wait)
	for space := range w.history.acknowledged {
		w.repeat(20*time.Millisecond, func(n int) { w.commit(space, n) })
		w.repeat(50*time.Millisecond, func(int) { w.readPair(space) })
		for _, r := range w.registerClients(space) {
			w.repeat(15*time.Millisecond, func(n int) { w.race(r, n) })
		}
	}
	w.repeat(100*time.Millisecond, w.sendRecords)
	w.repeat(200*time.Millisecond, w.writeShortLived)
}

// repeat runs a step in the background, with n counting from 1, until the run finishes.
func (w *faultRun) repeat(pause time.Duration, step func(n int)) {
	w.writing.Go(func() {
		for n := 1; !w.finishing.Load() && w.ctx.Err() == nil; n++ {
			step(n)
			time.Sleep(pause)
		}
	})
}

func (w *faultRun) finish() {
	w.finishing.Store(true)
	w.writing.Wait()
}

// awaitWrites waits until each of some spaces has had three more commits acknowledged.
func (w *faultRun) awaitWrites(spaces ...string) {
	for _, space := range spaces {
		target := w.history.acknowledged[space].Load() + 3
		w.await("space "+space+" accepts writes", func() bool {
			return w.history.acknowledged[space].Load() >= target
		})
	}
}

// awaitWatcher waits until the watcher has caught up. The log is not kept for a watcher, so one that fell far behind
// could not resume.
func (w *faultRun) awaitWatcher() {
	var receipt wire.Receipt
	w.retry(func(ctx context.Context) (err error) {
		receipt, err = w.client.Put(ctx, "sentinel", nil)
		return err
	})
	w.await("the watcher catches up", func() bool { return w.history.watched.Load().Index >= receipt.Position.Index })
}

// blob returns bytes that depend on n, and are neither JSON nor UTF-8.
func blob(n int) []byte {
	sum := sha256.Sum256(fmt.Append(nil, n))
	return append([]byte{0xff, 0}, bytes.Repeat(sum[:], n%40)...)
}

// commit sets a pair of counters to n, adds a blob and deletes an older one. It writes the first counter twice, so
// that the order of the changes within a commit matters.
func (w *faultRun) commit(space string, n int) {
	counter := fmt.Appendf(nil, `{"n":%d}`, n)
	commit := wire.Commit{ID: fmt.Sprint(space, " ", n), Changes: []wire.Write{
		wire.Put(space+"/pair/a", []byte("replaced at once")),
		wire.Put(space+"/pair/a", counter),
		wire.Put(fmt.Sprint(space, "/blob/", n), blob(n)),
		wire.Delete(fmt.Sprint(space, "/blob/", n-20)),
		wire.Put(space+"/pair/z", counter),
	}}
	var receipt wire.Receipt
	w.retry(func(ctx context.Context) (err error) {
		receipt, err = w.client.Commit(ctx, commit)
		return err
	})
	w.history.acknowledged[space].Store(int64(n))
	if !receipt.Readable {
		return
	}
	value, err := w.client.Get(w.ctx, commit.Changes[2].Key)
	if !transient(err) && !bytes.Equal(value.Bytes, blob(n)) {
		w.failf("%s was answered with 200, and then read as %q (%v)", commit.Changes[2].Key, value.Bytes, err)
	}
}

// readPair checks that a query sees both counters of a commit or neither.
func (w *faultRun) readPair(space string) {
	result, err := w.client.Query(w.ctx, query.Query{Keys: keyexpr.MustParse(space + "/pair/*")})
	if transient(err) {
		return
	}
	rows := result.Results
	if err != nil || len(rows) == 1 || len(rows) == 2 && !bytes.Equal(rows[0].Bytes(), rows[1].Bytes()) {
		w.failf("a query saw half of a commit: %+v (%v)", rows, err)
	}
}

// sendRecords sends records to the stream as an upload, a file and a Kafka message in turn.
func (w *faultRun) sendRecords(n int) {
	count := 10
	if n%7 == 6 {
		count = 500
	}
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, `{"n":%d}`+"\n", w.history.records.Add(1))
		if i%10 == 0 {
			lines.WriteString(`{"n":"no number"}` + "\n")
		}
	}
	switch n % 3 {
	case 0:
		input := hubtest.Input(wire.JSONLines, lines.String())
		input.Cursor = fmt.Sprint(n)
		w.retry(func(ctx context.Context) error {
			if _, err := w.client.Upload(ctx, "events", input); wire.CodeOf(err) != wire.Conflict {
				return err
			}
			return errors.New("an earlier attempt is still running")
		})
	case 1:
		w.write("drops/.next", lines.String())
		path := filepath.Join(w.dir, fmt.Sprintf("drops/%d.jsonl", n))
		if err := os.Rename(filepath.Join(w.dir, "drops/.next"), path); err != nil {
			w.breach(err)
		}
	default:
		message := &kgo.Record{Topic: "in", Value: []byte(lines.String())}
		if err := w.kafka.ProduceSync(w.ctx, message).FirstErr(); err != nil {
			w.breach(err)
		}
	}
}

// writeShortLived writes keys that expire, and keys that a wildcard deletes. It does not retry.
func (w *faultRun) writeShortLived(n int) {
	brief := wire.Put(fmt.Sprint("brief/", n%5), nil)
	brief.TTL = wire.Duration(time.Duration(1+n%2000) * time.Millisecond)
	_, err := w.client.Write(w.ctx, brief, wire.Put(fmt.Sprint("e/swept/", n), nil))
	if err == nil && n%10 == 0 {
		_, err = w.client.DeleteAll(w.ctx, "e/swept/*", client.WildcardOptions{})
	}
	if err != nil && !transient(err) {
		w.breach(err)
	}
}

// watch records every event of the log, and resumes after each fault.
func (w *faultRun) watch() {
	for ; w.ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		options := client.WatchOptions{From: w.history.watched.Load().String()}
		for event, err := range w.client.Watch(w.ctx, "**", options) {
			if err != nil {
				if !transient(err) {
					w.failf("the watch cannot resume: %v", err)
				}
				break
			}
			w.history.mu.Lock()
			w.history.events = append(w.history.events, event.Event)
			w.history.mu.Unlock()
			w.history.watched.Store(&event.Position)
		}
	}
}
