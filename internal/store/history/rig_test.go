package history_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/history"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// rig is a partition in a synctest bubble, with the volumes "db" and "other".
type rig struct {
	*enginetest.Rig
	t         *testing.T
	db, other *volume
}

func run(t *testing.T, seed uint64, test func(r *rig), edits ...func(*engine.Options)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, db: newVolume(seed), other: newVolume(seed)}
		r.Rig = enginetest.Start(t, func(o *engine.Options) {
			o.Storages.Volumes["db"] = r.db
			o.Storages.Volumes["other"] = r.other
			o.Storages.Timeout = time.Minute
			for _, edit := range edits {
				edit(o)
			}
		})
		test(r)
	})
}

func edit(name string) store.Edit {
	return store.Edit{Name: name, May: func(keyexpr.Expr) error { return nil }}
}

// abandon returns an edit that may lose versions.
func abandon(name string) store.Edit {
	e := edit(name)
	e.Abandon = true
	return e
}

// define adds or changes a storage, and waits until that has taken effect.
func (r *rig) define(name, keys, volume string, keep time.Duration) {
	r.t.Helper()
	r.defineWith(edit(name), keys, volume, keep)
}

func (r *rig) defineWith(e store.Edit, keys, volume string, keep time.Duration) {
	r.t.Helper()
	definition := wire.Storage{Keys: keyexpr.MustParse(keys), Volume: volume, History: wire.Duration(keep)}
	_, err := r.Partition.Storages.Define(r.t.Context(), e, definition)
	testkit.Must(r.t, err)
	r.awaitLayout()
}

func (r *rig) awaitLayout() {
	r.t.Helper()
	changing := func(s *store.Storage) bool { return s.Status().Pending || s.Status().Retiring }
	testkit.Eventually(r.t, "the storages to settle", func() bool {
		return !slices.ContainsFunc(r.Partition.Storages.List(), changing)
	})
	synctest.Wait()
}

// retry repeats a call while a history is recovering from a crash.
func (r *rig) retry(call func() error) error {
	recovering := func(err error) bool { return wire.CodeOf(err) == wire.Unavailable }
	return new(backoff.Backoff).Retry(r.t.Context(), 20*time.Second, recovering, call)
}

// records returns the changes of a range of time, which it reads in pages.
func (r *rig) records(keys string, during query.TimeRange, limit int) (all []history.Record, err error) {
	request := router.HistoryRequest{Keys: keyexpr.MustParse(keys), During: during, Limit: limit}
	for {
		var page history.Page
		err := r.retry(func() (err error) {
			page, _, err = r.Router.History(r.t.Context(), request)
			return err
		})
		all = append(all, page.Records...)
		if err != nil || page.Through == "" {
			return all, err
		}
		request.After = page.Through
	}
}

// changes describes all the changes since a time.
func (r *rig) changes(keys string, since time.Time) string {
	r.t.Helper()
	records, err := r.records(keys, query.TimeRange{Since: since}, 100)
	testkit.Must(r.t, err)
	var lines []string
	for _, c := range records {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", c.Op, c.Key, c.Value)))
	}
	return strings.Join(lines, "; ")
}

// tryAt describes the values at a time.
func (r *rig) tryAt(keys string, at time.Time) (string, error) {
	var lines []string
	err := r.retry(func() error {
		lines = nil
		q := &query.Query{Keys: keyexpr.MustParse(keys), At: at}
		storages := r.Partition.Storages
		_, err := storages.ScanHistory(r.t.Context(), q, nil, history.Window{}, func(c *change.Change) bool {
			lines = append(lines, c.Key+"="+string(c.Value))
			return true
		})
		return err
	})
	slices.Sort(lines)
	return strings.Join(lines, " "), err
}

func (r *rig) at(keys string, at time.Time) string {
	r.t.Helper()
	values, err := r.tryAt(keys, at)
	testkit.Must(r.t, err)
	return values
}

func (r *rig) wantTooEarly(keys string, at time.Time) {
	r.t.Helper()
	_, err := r.tryAt(keys, at)
	testkit.ErrorHas(r.t, err, "goes back to")
	_, err = r.records(keys, query.TimeRange{Since: at}, 10)
	testkit.ErrorHas(r.t, err, "goes back to")
}

func (r *rig) erase(key string) (erased wire.Erased) {
	r.t.Helper()
	testkit.Must(r.t, r.retry(func() (err error) {
		erased, err = r.Router.EraseHistory(r.t.Context(), key)
		return err
	}))
	return erased
}

// late logs a put with an old version, as a link does, and reports whether it was the newest of its key.
func (r *rig) late(key, value string, version change.Version) bool {
	r.t.Helper()
	put := change.Change{Op: change.Put, Key: key, Value: []byte(value), Version: version}
	merged, err := r.Partition.Merge(r.t.Context(), []change.Commit{{Changes: []change.Change{put}}})
	testkit.Must(r.t, err)
	return merged == 1
}

// moment returns a time that lies after all earlier writes and before all later ones.
func moment() time.Time {
	time.Sleep(time.Second)
	defer time.Sleep(time.Second)
	return time.Now()
}

func put(key, value string) change.Change {
	return change.Change{Op: change.Put, Key: key, Value: []byte(value)}
}
