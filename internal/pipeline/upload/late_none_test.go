package upload_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/testing/streamtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// keepingNothing puts the keys under "s/none/" on the volume "none".
func keepingNothing(o *engine.Options) {
	none := store.Config{Name: "events", Storage: wire.Storage{Keys: keyexpr.MustParse("s/none/*"), Volume: "none"}}
	o.Storages.Storages = slices.Insert(o.Storages.Storages, 0, none)
}

// loggedKeys returns the key of each change that the log has after an index, in sorted order.
func loggedKeys(t *testing.T, r *streamtest.Rig, after uint64) (keys []string) {
	t.Helper()
	feed := r.Engines[0].Partition.Feed
	for after < feed.End().Index {
		entries, err := feed.Read(t.Context(), after, 1<<20)
		testkit.Must(t, err)
		for _, entry := range entries {
			after = entry.Index
			for _, c := range entry.Commit.Changes {
				keys = append(keys, c.Key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}

// crashAtEachAppend cuts some work short at each append to the log in turn, and repeats it after a restart. It checks
// that the log then has just the changes of keys. Prepare returns the work.
func crashAtEachAppend(t *testing.T, keys []string, prepare func(*testing.T, *streamtest.Rig) func() error) {
	for allowed, crashed := 0, true; crashed; allowed++ {
		synctest.Test(t, func(t *testing.T) {
			r := streamtest.Start(t, 1, keepingNothing)
			work := prepare(t, r)
			synctest.Wait()
			start := r.Engines[0].Partition.Feed.End().Index
			left := allowed
			r.Engines[0].Log.OnAppend(func([]commitlog.Entry) error {
				left--
				if left < 0 {
					return errors.New("the power is gone")
				}
				return nil
			})
			crashed = work() != nil
			synctest.Wait()
			r.Engines[0].Log.OnAppend(nil)
			r.Restart()
			testkit.Must(t, work())
			synctest.Wait()
			testkit.Equal(t, loggedKeys(t, r, start), keys)
			testkit.Equal(t, len(r.RejectedRecords()), 0)
		})
	}
}

func TestALateInputOnTheVolumeNoneIsLoggedOnceThroughACrash(t *testing.T) {
	crashAtEachAppend(t, []string{"s/none/2"}, func(_ *testing.T, r *streamtest.Rig) func() error {
		r.Define("s/{home}/{n}", "string home = 1; int32 n = 2;")
		late := lateUploader(r, "file")
		// This row is newer than the file, so the file's record for its key is left out.
		r.Load("home,n\nkept,1\n")
		return func() error {
			_, err := r.Upload(late, streamtest.CSV("home,n\nkept,1\nnone,2\n"))
			return err
		}
	})
}

func TestARetriedRecordOnTheVolumeNoneIsLoggedOnceThroughACrash(t *testing.T) {
	want := []string{"s/kept/a", "s/none/b", "s/none/b"}
	crashAtEachAppend(t, want, func(t *testing.T, r *streamtest.Rig) func() error {
		r.Define("s/{home}/{id}", "string home = 1; string id = 2; int32 n = 3;")
		// A stored key gets only its newest record, while each record on the volume none is an event.
		const input = "home,id,n\nkept,a,0.5\nnone,b,0.5\nkept,a,1.5\nnone,b,1.5\n"
		_, err := r.Upload(upload.Uploader{Lasting: true}, streamtest.CSV(input))
		testkit.Must(t, err)
		r.Define("s/{home}/{id}", "string home = 1; string id = 2; double n = 3;")
		return func() error {
			_, err := r.Uploads.Retry(t.Context(), streamtest.Root(), r.Stream(), wire.RetryOptions{})
			return err
		}
	})
}
