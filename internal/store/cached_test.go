package store_test

import (
	"slices"
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

func putNumber(key, n string) change.Change {
	row := put(key, `{"n": `+n+`}`)
	row.JSON = true
	return row
}

// scanColumns returns the keys and the field n of a storage or of the homes, and whether the cache gave them all.
func (b bare) scanColumns(storage string) (rows []string, cached bool, err error) {
	b.Columns.Force(true)
	visit := func(_ int, rowsOfBatch *batch.Batch) error {
		for _, live := range rowsOfBatch.AppendLive(nil) {
			row := int(live)
			cached = cached && rowsOfBatch.Data.Whole(row) == nil
			key := rowsOfBatch.Data.AppendKey(nil, row)
			rows = append(rows, string(rowsOfBatch.Column(0).At(row).AppendJSON(append(key, '='))))
		}
		return nil
	}
	q := &query.Query{Keys: keyexpr.Everything(), Storage: storage, After: b.Feed.Position(b.Feed.End())}
	_, err = b.Scan(b.t.Context(), q, store.Reader{}, read.Scan{
		Inputs:  []expr.Input{{Path: []string{"n"}, Type: expr.Type{Kind: expr.Any}}},
		Workers: 1,
		Start: func() (batch.Visit, error) {
			rows, cached = nil, true
			return visit, nil
		},
	})
	slices.Sort(rows)
	return rows, cached, err
}

// expectColumns waits until the cache answers. Every answer until then has to be right too.
func (b bare) expectColumns(storage string, want ...string) {
	b.t.Helper()
	testkit.Eventually(b.t, "the column cache answers", func() bool {
		rows, cached, err := b.scanColumns(storage)
		if err == nil {
			testkit.Equal(b.t, rows, want)
		}
		return err == nil && cached
	})
}

func TestCachedColumnsFollowTheLogAndTheLayout(t *testing.T) {
	b := open(t)
	b.log(putNumber("a/1", "1"), putNumber("b/1", "2"))
	b.expectColumns("", "a/1=1", "b/1=2")
	b.log(putNumber("a/1", "3"), change.Change{Op: change.Delete, Key: "b/1"}, putNumber("b/2", "4"))
	b.expectColumns("", "a/1=3", "b/2=4")
	testkit.Equal(t, b.Columns.Status().Builds, 1)

	b.define("a", "a/**", "other")
	b.log(putNumber("a/2", "5"))
	b.expectColumns("", "a/1=3", "a/2=5", "b/2=4")
	b.waitSettled()
	b.log(putNumber("a/2", "6"))
	b.expectColumns("", "a/1=3", "a/2=6", "b/2=4")
	b.expectColumns("a", "a/1=3", "a/2=6")
}

func TestCachedColumnsShowARepair(t *testing.T) {
	b := open(t, declare("home", "a/**", "db"), declare("copy", "a/**", "other"))
	b.log(putNumber("a/1", "1"), putNumber("a/2", "2"))
	b.walk("copy", "", "")
	b.other.Alter("copy", func(rows []*change.Change) []*change.Change {
		return slices.DeleteFunc(rows, func(row *change.Change) bool { return row.Key == "a/1" })
	})
	b.expectColumns("copy", "a/2=2")
	replica, _ := b.Named("copy")
	repaired, err := replica.Repair(t.Context(), []string{"a/1"})
	testkit.Must(t, err)
	testkit.Equal(t, repaired, 1)
	b.expectColumns("copy", "a/1=1", "a/2=2")
}

func TestCachedColumnsDoNotHideWhatHappensToTheirDatabase(t *testing.T) {
	b := open(t)
	b.log(putNumber("a/1", "1"))
	b.expectColumns("", "a/1=1")
	rollBack := b.db.Backup("default")
	b.log(putNumber("a/2", "2"))
	b.expectColumns("", "a/1=1", "a/2=2")
	for _, harm := range []func(){rollBack, func() { b.db.Empty("default") }, func() { b.db.Truncate("default") }} {
		before := b.Columns.Status().Builds
		harm()
		b.expectColumns("", "a/1=1", "a/2=2")
		if b.Columns.Status().Builds == before {
			t.Error("the cache has answered from the columns of a database that went back")
		}
	}
	b.db.SetDown(true)
	_, _, err := b.scanColumns("")
	testkit.ErrorHas(t, err, "default")
}

func TestCachedColumnsShowTheRowsOfAnAdoptedStorage(t *testing.T) {
	shared := declare("a", "a/**", "other")
	old := open(t, shared)
	old.log(putNumber("a/1", "1"))
	old.walk("a", "", "")
	old.Close()

	b := openOn(t, hubtest.New(t, "").Database("db"), old.other, shared, declare("copy", "a/**", "db"))
	b.log(putNumber("a/2", "2"))
	b.expectColumns("copy", "a/2=2")
	testkit.Must(t, errorOf(b.Home("a/1").Adopt(t.Context(), edit("a"))))
	b.waitSettled()
	b.expectColumns("copy", "a/1=1", "a/2=2")
	b.expectColumns("", "a/1=1", "a/2=2")
}
