package history

// A walk reads the rows of the keys in pages. A key whose rows reach the end of a page is read by itself, and the walk
// goes on after that key. So a key costs at most a page beyond the versions that are wanted, however many it has.

import (
	"context"

	"github.com/freshet-hub/freshet/change"
)

const (
	// firstPageRows is the size of a walk's first page, and of each page that follows one with a single key.
	firstPageRows = 16
	// manyChanges is the number of changes from which it is cheaper to walk the keys of a page than to read them all.
	manyChanges = 4 * pageRows
)

// Window limits a read to what one page in the order of the keys needs. The zero Window has everything.
type Window struct {
	// After leaves out the keys up to it.
	After string
	// Enough, if set, reports whether the rows that were yielded fill the page. The read may then leave out any key
	// that follows them all.
	Enough func() bool
}

// walk passes each key of a window to visit, and the window's After too, until visit returns false. It passes all the
// key's records, or nil if those were too many.
func (t *target) walk(
	ctx context.Context, window Window, visit func(key string, records []storedRecord) (more bool, _ error),
) error {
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
			if key < window.After || !t.wants(key) {
				continue
			}
			ofKey := records[first:end]
			if end == len(records) && rest != nil {
				ofKey = nil
			}
			if more, err := visit(key, ofKey); err != nil || !more {
				return err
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

// hasMany reports whether the storage has too many changes in the list's range of time to read them for each page.
func (l *changeList) hasMany(ctx context.Context) (bool, error) {
	if l.target.keys.IsKey() {
		return false, nil
	}
	s := span{from: indexRows + l.from, to: indexRows + l.to, rows: manyChanges}
	rest, err := l.target.reader.scan(ctx, s, func(*change.Change) error { return nil })
	return rest != nil, err
}

// eachByKey is Changes.Each by a walk.
func (l *changeList) eachByKey(ctx context.Context, window Window, yield func(*change.Change) bool) error {
	yieldListed := func(records []storedRecord) bool {
		for i := range records {
			record := &records[i]
			at := record.Time.digits()
			listed := !record.silent && !isBase(record.rowKey) && l.from <= at && at < l.to
			if listed && !yield(&record.Change) {
				return false
			}
		}
		return true
	}
	return l.target.walk(ctx, window, func(key string, records []storedRecord) (more bool, err error) {
		if records != nil {
			return yieldListed(records), nil
		}
		base := baseKey(key)
		for rest := (&span{from: base + l.from, to: base + l.to, rows: pageRows}); rest != nil; {
			if records, rest, err = l.target.reader.records(ctx, *rest); err != nil || !yieldListed(records) {
				return false, err
			}
		}
		return true, nil
	})
}
