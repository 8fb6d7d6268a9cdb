//go:build unix

package redis_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/querytest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/storage/storagetest"
)

func TestContract(t *testing.T) {
	server := testserver.Redis(t, "--save", "")
	storagetest.Run(t, storagetest.Harness{
		Volume: connect(t, storage.Address{URL: server.URL, Logger: testkit.Logger()}),
		Atomic: true,
		Wipe: func(t *testing.T, name string) {
			command(t, server, append([]string{"DEL"}, redisKeys(t, server, "freshet_{"+name+"}:*")...)...)
		},
	})
	testkit.Equal(t, len(redisKeys(t, server, "*")), len(redisKeys(t, server, "freshet_*")))
}

func TestConcurrentGetsAndPagesSeeWholeBatches(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	testkit.Must(t, s.write(50, 0))
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 8 {
		readers.Go(func() {
			for range 100 {
				rows, marks, err := s.Get(t.Context(), []string{key(0), key(49)})
				if err != nil || rows[0].Version != rows[1].Version ||
					string(marks.Of(0)) != fmt.Sprint(rows[0].Version.Time) {
					t.Errorf("Get gave %v at %v, %v", rows, marks, err)
				}
				versions := map[change.Version]bool{}
				_, err = s.Scan(t.Context(), storage.Plan{}, func(row *change.Change) bool {
					versions[row.Version] = true
					return true
				})
				if err != nil || len(versions) != 1 {
					t.Errorf("Scan gave %v, %v", versions, err)
				}
			}
		})
	}
	for range 100 {
		testkit.Must(t, s.write(50, 0))
	}
}

func TestAGetAndAnApplyAreOneCommandEach(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	s.reopen()
	testkit.Must(t, s.write(64, 200))
	calls := func(name string) int { return infoNumber(t, s.server, "cmdstat_"+name+":calls=") }

	command(t, s.server, "CONFIG", "RESETSTAT")
	testkit.Must(t, s.get(t.Context()))
	testkit.Equal(t, []int{calls("hmget"), calls("evalsha"), calls("eval")}, []int{1, 0, 0})

	// Rows that are newer than everything stored are written without being read first.
	testkit.Must(t, s.write(64, 200))
	testkit.Equal(t, []int{calls("evalsha"), calls("eval"), calls("hget"), calls("hset"), calls("zadd")},
		[]int{1, 0, 0, 2, 0})
}

func TestAPageIsBoundedByBytes(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	testkit.Must(t, s.write(10, 600<<10))
	report, err := s.Scan(t.Context(), storage.Plan{}, func(*change.Change) bool { return false })
	testkit.Must(t, err)
	testkit.Equal(t, report.Fetched, 2)
	s.expect(10)
}

func TestQueriesAtTheLimits(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	testkit.Must(t, s.write(3000, 0))
	var even []string
	for i := range 10_000 {
		even = append(even, strconv.Itoa(2*i))
	}
	for _, test := range []struct {
		filter         string
		count, fetched int
	}{
		{`null`, 3000, 0},
		{`{"IN":{"n":[` + strings.Join(even, ",") + `]}}`, 1500, 1500},
		{`{"EQ":{"n":"` + strings.Repeat("x", 4<<20) + `"}}`, 0, 0},
		{strings.Repeat(`{"NOT":`, 31) + `{"EXISTS":"']\u0000"}` + strings.Repeat(`}`, 31), 3000, 3000},
	} {
		q, err := query.Parse([]byte(`{"keys":"k/*","count":true,"filter":` + test.filter + `}`))
		testkit.Must(t, err)
		tested := querytest.Storage{Driver: s.Driver, Indexes: []query.Index{byN}}
		result := tested.Query(t, q, time.Now())
		testkit.Equal(t, []int{result.Count, result.Scans[0].Fetched}, []int{test.count, test.fetched})
	}
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	command(t, s.server, "HSET", prefix+"rows", "\x00format", "2")
	for _, err := range []error{tryOpen(t, s.server.URL, ""), s.get(t.Context()), s.write(1, 0), s.Reset(t.Context())} {
		testkit.ErrorHas(t, err, "format 2", "newer Freshet")
	}
}

func TestAStorageThatIsPartlyGoneHasNoMark(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	for _, damage := range [][]string{
		{"DEL", prefix + "rows"}, {"DEL", prefix + "keys"}, {"DEL", prefix + "tombstones"},
		{"SET", prefix + "keys", "other"},
		{"HDEL", prefix + "rows", key(1)}, {"ZREM", prefix + "keys", key(1)},
	} {
		testkit.Must(t, s.write(3, 0))
		command(t, s.server, damage...)
		testkit.Equal(t, s.write(3, 0), storage.ErrMoved)
		s.reopen(byN)
		s.mark = ""
		s.expect(0)
		testkit.Equal(t, s.write(3, 0), storage.ErrMoved)
		testkit.Must(t, errors.Join(s.Reset(t.Context()), s.write(2, 0)))
		s.expect(2)
	}
}

func TestADeletedIndexIsBuiltAgain(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	testkit.Must(t, s.write(2500, 0))
	for _, part := range []string{"index", "entries"} {
		command(t, s.server, "DEL", redisKeys(t, s.server, prefix+part+":*")[0])
		s.expect(2500)
		command(t, s.server, "DEL", redisKeys(t, s.server, prefix+part+":*")[0])
		testkit.Must(t, s.write(5, 0))
		s.expect(2500)
	}
	s.reopen()
	_, err := s.BuildIndexes(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, slices.Sorted(slices.Values(redisKeys(t, s.server, "*"))),
		[]string{prefix + "keys", prefix + "rows", prefix + "tombstones"})
}

func TestAScanDoesNotSpanAReset(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	testkit.Must(t, s.write(100, 0))
	_, err := s.Scan(t.Context(), storage.Plan{Want: 1}, func(row *change.Change) bool {
		if row.Key == key(0) {
			s.mark = ""
			testkit.Must(t, errors.Join(s.Reset(t.Context()), s.write(100, 0)))
		}
		return true
	})
	testkit.ErrorHas(t, err, "reset")
}

func TestPurgeSparesAKeyThatWasPutAgain(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	deleted := &change.Change{Op: change.Delete, Key: key(0), Version: change.Version{Node: 2}}
	testkit.Must(t, errors.Join(s.Apply(t.Context(), storage.Batch{Changes: []*change.Change{deleted}}), s.write(1, 0)))
	done, err := s.Purge(t.Context(), time.Now())
	testkit.Must(t, err)
	testkit.Equal(t, done, true)
	s.expect(1)
}

func TestAFullRedisTakesABatchWholeOrNotAtAll(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	// There is room for the first batch's request, but storing the batch takes Redis over its limit.
	const count, room = 20_000, 8 << 20
	command(t, s.server, "CONFIG", "SET", "maxmemory", strconv.Itoa(infoNumber(t, s.server, "used_memory:")+room))
	testkit.Must(t, s.write(count, 100))
	testkit.Equal(t, infoNumber(t, s.server, "used_memory_peak:") > infoNumber(t, s.server, "maxmemory:"), true)

	command(t, s.server, "CONFIG", "SET", "maxmemory", "1")
	testkit.ErrorHas(t, s.write(count+1, 0), "out of memory", "maxmemory")
	s.reopen(byN)
	s.expect(count)
	rows, _, err := s.Get(t.Context(), []string{key(0)})
	testkit.Must(t, err)
	testkit.Equal(t, rows[0].Version.Time, 1)

	_, err = s.Purge(t.Context(), time.Now())
	testkit.Must(t, errors.Join(err, s.Sync(t.Context()), s.Reset(t.Context())))
}

func TestTheSentinelDoesNotMakeWritesReadFirst(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	s.reopen()
	future := change.VersionAt(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	sentinel := &change.Change{Op: change.Delete, Key: storage.SentinelKey, Version: future}
	testkit.Must(t, s.Apply(t.Context(), storage.Batch{Changes: []*change.Change{sentinel}}))
	readsNothing := func() {
		t.Helper()
		command(t, s.server, "CONFIG", "RESETSTAT")
		testkit.Must(t, s.write(2500, 0))
		testkit.Equal(t, infoNumber(t, s.server, "cmdstat_hget:calls="), 0)
	}
	readsNothing()

	// Imitate the first release, which stored the sentinel's version as the newest. The row that is really the
	// newest sorts last, so the repair must read every page to find it.
	last := &change.Change{Op: change.Put, Key: "z", Version: change.Version{Time: 50}, Value: []byte("newer")}
	testkit.Must(t, s.Apply(t.Context(), storage.Batch{From: s.mark, To: s.mark, Changes: []*change.Change{last}}))
	command(t, s.server, "HSET", prefix+"rows", "\x00newest", string(future.AppendBytes(nil)))
	s.reopen()
	older := &change.Change{Op: change.Put, Key: "z", Version: change.Version{Time: 49}, Value: []byte("older")}
	testkit.Must(t, s.Apply(t.Context(), storage.Batch{From: s.mark, To: s.mark, Changes: []*change.Change{older}}))
	rows, _, err := s.Get(t.Context(), []string{"z"})
	testkit.Must(t, err)
	testkit.Equal(t, string(rows[0].Value), "newer")
	s.clock = 50
	readsNothing()
}

func TestADaprCursorOfAnEarlierRunStartsAgain(t *testing.T) {
	s := open(t, testserver.Redis(t), "")
	command(t, s.server, "EVAL", "for i = 1, 1000 do redis.call('SET', 'shop||' .. i, i) end return 1", "0")
	command(t, s.server, "SAVE")
	keys := map[string]bool{}
	cursor := ""
	for page := 0; page == 0 || cursor != ""; page++ {
		if page == 5 {
			s.server.Kill()
			s.server.Start()
			s.awaitServer()
		}
		source := storage.DaprSource{Prefix: "shop"}
		rows, next, err := s.volume.(storage.DaprReader).ReadDapr(t.Context(), source, cursor)
		testkit.Must(t, err)
		for _, row := range rows {
			keys[row.Key] = true
		}
		cursor = next
	}
	testkit.Equal(t, len(keys), 1000)
}
