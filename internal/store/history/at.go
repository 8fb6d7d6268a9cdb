package history

// The value of a key at a time is its newest version up to then, if that is a put which had not expired. A read walks
// the rows of the keys in pages. A key whose rows reach the end of a page is looked up by itself, and the walk goes on
// after that key. So a key costs at most a page, however many versions it has.

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// firstPageRows is the size of a walk's first page, and of each page that follows one with a single key.
	firstPageRows = 16
	// lookupRows is enough to pass an expiry on the way back to a put.
	lookupRows = 2
)

// Window limits a read of values to what one page in the order of the keys needs. The zero Window has all of them.
type Window struct {
	// After leaves out the keys up to it.
	After string
	// Enough, if set, reports whether the values that were yielded fill the page. The read may then leave out any key
	// that follows them all.
	Enough func() bool
}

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
	s := span{rows: firstPageRows}
	s.from, s.to = rowBounds(t.keys)
	s.from = max(s.from, keyRows+headOf(window.After))
	for {
		records, rest, err := t.reader.records(ctx, s)
		if err != nil {
			return err
		}
		for first, end := 0, 0; first < len(records); first = end {
			key := records[first].Key
			for end < len(records) && records[end].Key == key {
				end++
			}
			if key <= window.After || !t.wants(key) {
				continue
			}
			versions := records[first:end]
			if end == len(records) && rest != nil {
				if versions, err = t.lookUp(ctx, key, before); err != nil {
					return err
				}
			}
			if value := newestBefore(versions, before); value != nil && !yield(value) {
				return nil
			}
		}
		if rest == nil {
			return nil
		}
		last := records[len(records)-1].Key
		// Long keys that have the same head are not in their order, so the walk never ends among them.
		if window.Enough != nil && headOf(last) == last && window.Enough() {
			return nil
		}
		s.from = pastKey(last)
		s.rows = min(2*s.rows, pageRows)
		if records[0].Key == last {
			s.rows = firstPageRows
		}
	}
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

// newestBefore returns the newest of one key's records before an instant, or nil. It ignores the version row of an
// expiry, since the put says by itself when it expires, and a late put may be newer although it is earlier.
func newestBefore(records []storedRecord, before Instant) (newest *change.Change) {
	for i := range records {
		record := &records[i]
		counts := record.Key != "" && record.Time < before && (record.Op != change.Expire || isBase(record.rowKey))
		if counts && (newest == nil || record.Version.After(newest.Version)) {
			newest = &record.Change
		}
	}
	return newest
}
