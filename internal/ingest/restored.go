package ingest

import (
	"context"
	"fmt"
	"time"
)

const (
	beforeRestore = "it came before this hub was restored from a backup, and a linked hub may have its records and later writes of their keys"
	// cautionTime is how long after a restore old input is doubted. Past that, it is
	// far more likely to be new input that has kept an old time.
	cautionTime = 7 * 24 * time.Hour
)

// mayRepeat reports whether the hub that this one was restored from may have taken input
// of a time, and passed it on by a link. Taken again it would get new versions and ids,
// and so overwrite later writes and double rows with no key, on every linked hub.
func (s *Source) mayRepeat(sent time.Time) bool {
	return !sent.IsZero() && sent.Before(s.Restored) && !s.definition.Replay && s.Partitions.Clock.Now().Sub(s.Restored) < cautionTime
}

// repeats is mayRepeat for an object. The time of one that has grown is that of its last
// records only, and the original may have taken others past the cursor in the backup.
func (v *visit) repeats() bool {
	if v.start != nil && v.start.Held == heldAfterRestore {
		return !v.definition.Replay
	}
	return v.mayRepeat(v.object.Written) || v.start != nil && v.mayRepeat(v.start.Taken)
}

// holdAfterRestore reads the object only to know it again when it is moved.
func (v *visit) holdAfterRestore(ctx context.Context) (fault, err error) {
	c, fault, err := v.open(ctx)
	if fault != nil || err != nil {
		return fault, err
	}
	defer c.close()
	v.record.Held = heldAfterRestore
	v.note = fmt.Errorf("%s; %s, or for all such files give the source replay: true", beforeRestore, touchIt)
	return nil, v.learn(c)
}
