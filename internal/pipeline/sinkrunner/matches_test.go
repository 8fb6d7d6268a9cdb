package sinkrunner

import (
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestThePositionsOfAHugeCommitStayWithinItsEntry(t *testing.T) {
	last := positionAt(7, 1_000_000)
	testkit.Equal(t, last.index(), 7)
	testkit.Equal(t, last < positionAfter(7), true)
}
