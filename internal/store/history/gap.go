package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

// maxGaps bounds the gaps of a checkpoint, whose size is limited.
const maxGaps = 8

// gap is a range of time, From <= t < To, in which a history may lack changes. No read is answered for such a time.
type gap struct {
	From Instant `json:"from"`
	To   Instant `json:"to"`
}

// withGaps returns the checkpoint with some more gaps, and without those that have been trimmed away. Its gaps are in
// order and do not overlap. If there are too many, the oldest two become one.
func (c checkpoint) withGaps(added ...gap) checkpoint {
	all := slices.Concat(c.Gaps, added)
	slices.SortFunc(all, func(a, b gap) int { return cmp.Compare(a.From, b.From) })
	c.Gaps = nil
	for _, g := range all {
		last := len(c.Gaps) - 1
		switch {
		case g.To <= c.Trimmed:
		case last >= 0 && g.From <= c.Gaps[last].To:
			c.Gaps[last].To = max(c.Gaps[last].To, g.To)
		default:
			c.Gaps = append(c.Gaps, g)
		}
	}
	for len(c.Gaps) > maxGaps {
		c.Gaps[1].From = c.Gaps[0].From
		c.Gaps = c.Gaps[1:]
	}
	return c
}

// requireNoGap fails if the history may lack a change with from <= time < to.
func (c *checkpoint) requireNoGap(from, to Instant) error {
	for _, g := range c.Gaps {
		if from < g.To && g.From < to {
			return wire.Errorf(wire.Invalid, "the history of these keys may lack changes between %s and %s, "+
				"because a storage was taken over or restored; ask until the first time, or since the second",
				g.From.Wall().Format(time.RFC3339Nano), g.To.Wall().Format(time.RFC3339Nano))
		}
	}
	return nil
}
