package server_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/internal/testserver"
	"github.com/freshet-hub/freshet/wire"
)

// restoredShelf returns a shelf whose hub was restored from a backup that has early.jsonl
// and lacks late.jsonl. With linked, it also returns a hub that follows it.
func restoredShelf(t *testing.T, stream string, linked bool) (s *shelf, follower *hubtest.Hub, intake func() source.Intake) {
	address := "127.0.0.1:" + testserver.FreePort(t)
	h, intake := fed(t, "listen: "+address+"\nsources: [{name: in, url: 'hand:in', stream: "+stream+"}]")
	s = &shelf{Hub: h, t: t, in: intake(), files: map[string]shelved{}}
	if linked {
		follower = hubtest.Start(t, "sources: [{name: from, url: 'http://"+address+"', keys: '**'}]")
		follower.AwaitSource("from", wire.Live)
	}
	s.write("early.jsonl", records(0, 1)).takes(1)
	dir, _ := backUp(t, h)
	s.write("late.jsonl", records(1, 2)).takes(1)
	if h.Set("a/1", "edited"); linked {
		testkit.Eventually(t, "the follower has all", func() bool { return follower.Value("a/1") == "edited" })
	}
	h.Stop()
	s.Hub = restored(t, dir, h.Settings)
	s.Sources = h.Sources
	s.Restart()
	s.in = intake()
	return s, follower, intake
}

func TestARestoredHubWithNoLinkTakesLaterFilesAgain(t *testing.T) {
	s, _, _ := restoredShelf(t, "keyed", false)
	s.takes(1)
}

func TestARestoredHubDoesNotRepeatWhatALinkedHubMayHave(t *testing.T) {
	for _, stream := range keyedAndNot {
		t.Run(stream, func(t *testing.T) {
			s, follower, intake := restoredShelf(t, stream, true)
			s.Crash()
			s.in = intake()
			s.write("new.jsonl", records(2, 3)).takes(1, "late.jsonl: it came before this hub was restored", "replay: true")
			s.Set("last", "1")
			testkit.Eventually(t, "the follower goes on", func() bool { return follower.Value("last") == "1" })
			testkit.Equal(t, follower.Value("a/1"), "edited")
			testkit.Equal(t, len(follower.Dump("keyless/*", "")), map[string]int{"keyless": 3}[stream])

			s.MoveClock(8 * 24 * time.Hour)
			s.move("late.jsonl", "late.jsonl.gz").takes(0, "late.jsonl.gz: it has the same content as late.jsonl, which was held back")
			s.touch("late.jsonl.gz").takes(1)
			s.files["archive.jsonl"] = shelved{records(3, 4), time.Unix(1, 0)}
			s.takes(1)
		})
	}
}

func TestAFileThatGrowsAcrossARestoreIsHeldBack(t *testing.T) {
	s, _, _ := restoredShelf(t, "keyless", true)
	s.write("early.jsonl", records(0, 1)+records(5, 6)).takes(0, "early.jsonl: it came before")
	s.write("late.jsonl", records(1, 3)).takes(0, "late.jsonl: it came before")
	s.touch("early.jsonl").takes(1, "late.jsonl: ")
	s.write("early.jsonl", records(0, 1)+records(5, 7)).takes(1, "late.jsonl: ")
}

func TestReplayTakesWhatARestoreHeldBack(t *testing.T) {
	s, _, intake := restoredShelf(t, "keyless", true)
	s.takes(0, "late.jsonl: it came before")
	s.Reconfigure("sources: [{name: in, url: 'hand:in', stream: keyless, replay: true}]")
	s.in = intake()
	s.takes(1)
	s.takes(0)
}

func TestMessagesFromBeforeARestoreAreKeptAsRejected(t *testing.T) {
	s, _, _ := restoredShelf(t, "keyed", true)
	old, fresh, once := message("old", `{"id": 5}`), message("fresh", `{"id": 6}`), message("given once", `{"id": 7}`)
	old.Sent, fresh.Sent = s.files["late.jsonl"].written, time.Now()
	testkit.Must(t, s.in.Messages(t.Context(), []source.Message{old, fresh, once}))
	testkit.ErrorHas(t, errors.New(fmt.Sprint(reasons(t, s.Hub, "keyed"))), "old: it came before", "freshet rejected keyed --retry")
	result, err := s.RetryRejected(t.Context(), "keyed", wire.Reading{})
	testkit.Must(t, err)
	testkit.Equal(t, []int{result.Accepted, len(s.Dump("a/*", ""))}, []int{1, 4})
}
