package ingest

import "time"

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
