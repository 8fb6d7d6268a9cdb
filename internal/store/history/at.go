package history

// The value of a key at a time is its newest record up to then, if that is a put which had not expired.

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/wire"
)

// lookupRows is enough to pass an expiry on the way back to a put.
const lookupRows = 2

// At passes to yield the puts that were the values of some keys at a time, in any order, until yield returns false.
func (s *Service) At(
	ctx context.Context, selection Selection, at time.Time, window Window, yield func(*change.Change) bool,
) (wire.Scan, error) {
	targets, err := s.targets(ctx, selection)
	if err != nil {
		return wire.Scan{}, err
	}
	for _, t := range targets {
		if err := t.require(instantOf(at)); err != nil {
			return wire.Scan{}, err
		}
		if err := t.reader.snapshot.checkpoint.requireNoGap(instantOf(at), instantOf(at)+1); err != nil {
			return wire.Scan{}, err
		}
	}
	if len(targets) > 1 {
		window.Enough = nil // The keys of a later target may come first.
	}
	// Nothing is known of the future, so a later time means the present.
	readAt := at
	if now := s.options.Clock.Now(); at.After(now) {
		readAt = now
	}
	more := true
	for i := 0; i < len(targets) && more && err == nil; i++ {
		t := targets[i]
		err = t.values(ctx, min(instantOf(at)+1, t.end()), window, func(c *change.Change) bool {
			more = !c.Live(readAt) || yield(c)
			return more
		})
	}
	return describe(targets, "the history, by key"), err
}

// values passes to yield the newest version of each key before an instant.
func (t *target) values(ctx context.Context, before Instant, window Window, yield func(*change.Change) bool) error {
	return t.walk(ctx, window, func(key string, records []storedRecord) (more bool, err error) {
		if key == window.After {
			return true, nil
		}
		if records == nil {
			if records, err = t.lookUp(ctx, key, before); err != nil {
				return false, err
			}
		}
		value := newestBefore(records, before)
		return value == nil || yield(value), nil
	})
}

// lookUp returns some records of a key, among which is the newest before an instant. It reads the base row last,
// because trimming writes that before it drops the version.
func (t *target) lookUp(ctx context.Context, key string, before Instant) (found []storedRecord, _ error) {
	base := baseKey(key)
	rest := &span{from: base + "0", to: base + before.digits(), reverse: true, rows: lookupRows}
	for rest != nil && newestBefore(found, before) == nil {
		records, after, err := t.reader.records(ctx, *rest)
		if err != nil {
			return nil, err
		}
		found = append(found, records...)
		rest = after
	}
	bases, err := t.reader.get(ctx, []string{base})
	return append(found, bases...), err
}

// newestBefore returns the newest put or delete among one key's records before an instant, or nil.
func newestBefore(records []storedRecord, before Instant) *change.Change {
	newest := new(Record)
	for i := range records {
		if record := &records[i].Record; record.Time < before && record.supersedes(newest) {
			newest = record
		}
	}
	if newest.Key == "" {
		return nil
	}
	return &newest.Change
}
