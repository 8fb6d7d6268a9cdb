package link

import (
	"testing"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestAnAnswerCarriesACommitPastTheLimitOfUsers(t *testing.T) {
	testkit.SkipIfShort(t, "it compresses 68 MiB")
	put := change.Change{Op: change.Put, Key: "k", Value: make([]byte, change.MaxValueBytes)}
	var commit change.Commit
	for commit.Size() < 2*change.MaxCommitBytes+change.MaxValueBytes {
		commit.Changes = append(commit.Changes, put)
	}
	packed, err := pack([]change.Commit{commit}, func(int) error { return nil })
	testkit.Must(t, err)
	commits, err := unpack(packed)
	testkit.Must(t, err)
	testkit.Equal(t, commits[0].Size(), commit.Size())
}
