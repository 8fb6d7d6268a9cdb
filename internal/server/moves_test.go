package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/testkit"
)

// shelf is a folder in memory, which a test offers to a source's intake.
type shelf struct {
	*hubtest.Hub
	t     *testing.T
	in    source.Intake
	files map[string]shelved
	// opened counts the reads from the start of a file.
	opened int
}

type shelved struct {
	text    string
	written time.Time
}

func (f shelved) generation() string { return fmt.Sprint(len(f.text), "@", f.written.UnixNano()) }

func newShelf(t *testing.T, settings string) *shelf {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', "+settings+"}]")
	return &shelf{Hub: h, t: t, in: intake(), files: map[string]shelved{}}
}

func (s *shelf) write(name, text string) *shelf {
	s.files[name] = shelved{text, time.Now()}
	return s
}

func (s *shelf) touch(name string) *shelf { return s.write(name, s.files[name].text) }

// move keeps the file's time, and compresses it if its new name says so.
func (s *shelf) move(from, to string) *shelf {
	file := s.files[from]
	if delete(s.files, from); strings.HasSuffix(to, ".gz") && !strings.HasSuffix(from, ".gz") {
		file.text = gzipped(s.t, file.text)
	}
	s.files[to] = file
	return s
}

// poll offers every file, oldest first.
func (s *shelf) poll() {
	s.t.Helper()
	listed := time.Now()
	for _, name := range slices.SortedFunc(maps.Keys(s.files), func(a, b string) int { return s.files[a].written.Compare(s.files[b].written) }) {
		file := s.files[name]
		testkit.Must(s.t, s.in.Object(s.t.Context(), source.Object{
			Name: name, Generation: file.generation(), Written: file.written, Seen: listed,
			Open: func(context.Context) (io.ReadCloser, error) {
				s.opened++
				return io.NopCloser(strings.NewReader(file.text)), nil
			},
			Beside: func(_ context.Context, name, generation string) (bool, error) {
				return s.files[name].generation() == generation, nil
			},
		}))
	}
}

func (s *shelf) reports() string { return strings.Join(s.State().Sources[0].Reports, "\n") }

// takes polls, and checks how many records that adds and what is then reported.
func (s *shelf) takes(records int, reported ...string) {
	s.t.Helper()
	before := s.State().Sources[0].Accepted
	s.poll()
	testkit.Equal(s.t, int(s.State().Sources[0].Accepted-before), records)
	if len(reported) == 0 {
		testkit.Equal(s.t, s.reports(), "")
	} else {
		testkit.ErrorHas(s.t, errors.New(s.reports()), reported...)
	}
}

// eachShelf runs a test on files that are shorter and longer than what is first looked at.
func eachShelf(t *testing.T, streams []string, test func(s *shelf, n int)) {
	for _, stream := range streams {
		for _, n := range []int{2, 200} {
			t.Run(fmt.Sprint(stream, " ", n), func(t *testing.T) { test(newShelf(t, "stream: "+stream), n) })
		}
	}
}

var keyedAndNot = []string{"keyed", "keyless"}

func TestAnObjectThatIsMovedOrCompressedIsNotLoadedAgain(t *testing.T) {
	eachShelf(t, keyedAndNot, func(s *shelf, n int) {
		s.write("a.jsonl", records(0, n)).takes(n)
		s.write("b.jsonl", records(1, n)).takes(n - 1)
		testkit.Equal(s.t, s.opened, 2)
		s.move("a.jsonl", "old/a.jsonl").takes(0)
		s.move("old/a.jsonl", "old/a.jsonl.gz").move("b.jsonl", "a.jsonl").takes(0)
		s.move("old/a.jsonl.gz", "c.jsonl.gz").takes(0)
		s.write("d.jsonl", records(0, n-1)+records(n, n+1)).takes(n)
	})
}

func TestAnObjectThatMayBeAMoveOrACopyIsReportedUntilItIsTouched(t *testing.T) {
	eachShelf(t, keyedAndNot, func(s *shelf, n int) {
		s.write("a.jsonl", records(0, n)).takes(n)
		s.move("a.jsonl", "b.jsonl").touch("b.jsonl").takes(0, "b.jsonl: it has the same content as a.jsonl", "touch it")
		s.touch("b.jsonl").takes(n)
		s.write("b.jsonl.gz", gzipped(s.t, records(0, n))).takes(0, "b.jsonl.gz: it has the same content as b.jsonl")
		s.touch("b.jsonl.gz").takes(n)
		s.files["c.jsonl.gz"] = s.files["b.jsonl.gz"]
		s.takes(0, "c.jsonl.gz: it has the same content as b.jsonl.gz")
	})
}

func TestAnObjectThatIsSentAgainBesideItsTwinIsLoaded(t *testing.T) {
	eachShelf(t, keyedAndNot, func(s *shelf, n int) {
		s.write("monday.jsonl", records(0, n)).takes(n)
		s.write("tuesday.jsonl", records(0, n)).takes(n)
		s.move("tuesday.jsonl", "tuesday.jsonl.gz").takes(0)
		s.write("till-1.jsonl", records(n, 2*n))
		s.files["till-2.jsonl"] = s.files["till-1.jsonl"]
		s.takes(2 * n)
	})
}

func TestALogThatGrowsAndIsRotatedGivesEachRecordOnce(t *testing.T) {
	eachShelf(t, []string{"keyless"}, func(s *shelf, n int) {
		s.write("log.jsonl", records(0, n)).takes(n)
		s.move("log.jsonl", "1.jsonl").write("log.jsonl", records(n, 2*n)).takes(n)
		s.write("1.jsonl", records(0, n)+records(-1, 0)).takes(1)
		s.write("log.jsonl", records(n, 3*n)).move("1.jsonl", "2.jsonl.gz").move("log.jsonl", "1.jsonl").write("log.jsonl", records(3*n, 4*n))
		s.takes(2*n, "1.jsonl: it starts with all of log.jsonl")
		s.write("log.jsonl", records(3*n, 5*n)).takes(n, "1.jsonl: ")
		testkit.Equal(s.t, len(slices.Compact(sortedValues(s.Hub, "keyless/*"))), 5*n+1)
		s.write("log.jsonl", records(0, 1)).takes(0, "log.jsonl: it was rewritten")
	})
}

func TestAMovedSnapshotDoesNotReplaceALaterOne(t *testing.T) {
	s := newShelf(t, "stream: keyed, mode: snapshot")
	s.write("1.jsonl", records(0, 3)).write("2.jsonl", records(1, 4)).poll()
	s.move("1.jsonl", "old/1.jsonl").touch("old/1.jsonl").takes(0, "same content as 1.jsonl")
	testkit.Equal(t, slices.Sorted(maps.Keys(s.Dump("a/*", ""))), []string{"a/1", "a/2", "a/3"})
}

func TestOnlyTheLastTwoContentsOfAnObjectAreRemembered(t *testing.T) {
	s := newShelf(t, "stream: keyed")
	for id := range 3 {
		s.write("latest.jsonl", records(id, id+1)).takes(1)
	}
	s.write("0.jsonl", records(0, 1)).takes(1)
	s.write("1.jsonl", records(1, 2)).takes(0, "same content as latest.jsonl")
}
