package outbox

import (
	"context"
	"crypto/rand"
	"maps"
	"strconv"

	"github.com/freshet-hub/freshet/wire"
)

// A row that was sent and not deleted is sent again, perhaps after an outage that outlasts
// the hub's 24 hours of commit ids. So each commit also names one of its outbox's slots,
// where the hub keeps its id until a later row takes the slot. Rows take the slots in turn,
// by their ids, and a batch never spans a whole turn. A row therefore loses its slot only
// to a row that was read after it had been deleted.
const (
	slotCount = 1 << 16
	// slotsState is the row of the state table with the random name of the outbox's slots.
	slotsState = "slots"
)

// slotsName returns the name that tells this outbox's slots from others, and makes it at first.
func (t *Table) slotsName(ctx context.Context) (string, error) {
	name, err := t.State(ctx, slotsState)
	if err != nil || name != "" {
		return name, err
	}
	if _, err := t.SwapState(ctx, slotsState, "", rand.Text()); err != nil {
		return "", err
	}
	return t.State(ctx, slotsState)
}

// assignSlots gives the commits of a batch's first rows their slots.
func assignSlots(name string, batch []row, commits []wire.Commit) {
	for i := range commits {
		attributes := make(map[string]string, len(commits[i].Attributes)+1)
		maps.Copy(attributes, commits[i].Attributes)
		attributes[wire.AttributeSlot] = name + "/" + strconv.FormatInt(batch[i].id%slotCount, 36)
		commits[i].Attributes = attributes
	}
}
