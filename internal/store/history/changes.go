package history

// The changes of a range of time are read in one of two ways, which give the same answer. If the expression has few
// keys, their version rows are merged, and the read costs what it returns. Otherwise the index rows are read, and the
// read costs the storage's changes in that range. Either way a page goes on from a stamp, so no page reads again what
// an earlier one has passed.

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// fewKeys is the most keys whose versions are merged, and keySearchScans bounds the search for them.
	fewKeys        = 128
	keySearchScans = 2 * fewKeys
	// keySearchRows is the size of a page of that search.
	keySearchRows = 8
	// indexPages is how many pages of index rows are read for one page of changes. Without a bound, a partition that
	// has few of the changes would read all of its index again for each page that the others fill.
	indexPages = 16
)

// Changes is a read of the changes of a range of time. It is not safe for concurrent use.
type Changes struct {
	lists []*changeList
}

// changeList reads the changes of one target with from <= stamp < to. A bound may be the start of a stamp.
type changeList struct {
	target   *target
	from, to string
	// Once searched is set, keys has the target's keys, unless wide says that there are too many.
	searched bool
	keys     []string
	wide     bool
}

// Changes begins a read of the changes that follow a stamp, which is empty for the first page. A range with no start
// has all that is in the window, which includes the starting rows whose versions are.
func (s *Service) Changes(
	ctx context.Context, selection Selection, during query.TimeRange, after Stamp,
) (*Changes, error) {
	targets, err := s.targets(ctx, selection)
	if err != nil {
		return nil, err
	}
	changes := new(Changes)
	for _, t := range targets {
		list, err := t.changeList(during, after)
		if err != nil {
			return nil, err
		}
		changes.lists = append(changes.lists, list)
	}
	return changes, nil
}

func (t *target) changeList(during query.TimeRange, after Stamp) (*changeList, error) {
	trimmed := t.reader.snapshot.checkpoint.Trimmed
	from := instantOf(during.Since)
	var err error
	switch {
	case after != "" && during.Since.IsZero():
		// The earlier pages may have been of starting rows, which are older than the start.
		from = after.time()
		t.reader.needs = from
	case after != "":
		// A start such as "an hour ago" has moved since the first page, so only the stamp counts.
		from = after.time()
		err = t.require(from)
	case during.Since.IsZero():
		from = max(t.windowStart, trimmed)
		t.reader.needs = from
	default:
		err = t.require(from)
	}
	end := Instant(math.MaxUint64)
	if until := instantOf(during.Until); !during.Until.IsZero() {
		end = until
		if start := max(t.start, t.windowStart); err == nil && during.Since.IsZero() && until <= start {
			err = errTooEarly(until, start)
		}
	}
	if err == nil {
		err = t.reader.snapshot.checkpoint.requireNoGap(from, end)
	}
	list := &changeList{target: t, from: from.digits(), to: min(end, t.end()).digits()}
	list.skipThrough(after)
	return list, err
}

func (l *changeList) skipThrough(stamp Stamp) {
	if stamp != "" {
		l.from = max(l.from, string(stamp)+"\x01")
	}
}

// findKeys lists the target's keys, unless that takes too long. It skips over the versions of each.
func (l *changeList) findKeys(ctx context.Context) error {
	t := l.target
	if t.keys.IsKey() {
		l.keys = slices.DeleteFunc([]string{t.keys.String()}, func(key string) bool { return !t.wants(key) })
		return nil
	}
	s := span{rows: keySearchRows}
	s.from, s.to = rowBounds(t.keys)
	for range keySearchScans {
		last := ""
		rest, err := t.reader.scan(ctx, s, func(row *change.Change) error {
			record, err := decodeRecord(row)
			if record.Key != last && t.wants(record.Key) {
				l.keys = append(l.keys, record.Key)
			}
			last = record.Key
			return err
		})
		if err != nil || rest == nil {
			return err
		}
		if len(l.keys) > fewKeys {
			break
		}
		s.from = pastKey(last)
	}
	l.wide = true
	return nil
}

// Next returns the next page, of at most limit changes.
func (c *Changes) Next(ctx context.Context, limit int) (Page, error) {
	pages := make([]Page, len(c.lists))
	for i, list := range c.lists {
		var err error
		if pages[i], err = list.page(ctx, limit); err != nil {
			return Page{}, err
		}
	}
	page := Merge(pages, limit)
	for _, list := range c.lists {
		list.skipThrough(page.Through)
	}
	return page, nil
}

// Each passes the changes of a read that has just begun to yield, in any order, until that returns false. It may leave
// out those that are outside a window, except that the window's After is included, since a page may end within a key.
func (c *Changes) Each(ctx context.Context, window Window, yield func(*change.Change) bool) error {
	if window.Enough != nil && len(c.lists) == 1 {
		many, err := c.lists[0].hasMany(ctx)
		if err != nil {
			return err
		}
		if many {
			return c.lists[0].eachByKey(ctx, window, yield)
		}
	}
	for {
		page, err := c.Next(ctx, 4*pageRows)
		if err != nil {
			return err
		}
		for i := range page.Records {
			if !yield(&page.Records[i].Change) {
				return nil
			}
		}
		if page.Through == "" {
			return nil
		}
	}
}

// Scan describes the read so far.
func (c *Changes) Scan() wire.Scan {
	how := "the history, by key"
	targets := make([]*target, len(c.lists))
	for i, list := range c.lists {
		targets[i] = list.target
		if list.wide {
			how = "the history, by time"
		}
	}
	return describe(targets, how)
}

// Since returns the time at which the history of the keys starts.
func (c *Changes) Since() time.Time {
	var since Instant
	for _, list := range c.lists {
		since = max(since, list.target.start, list.target.windowStart)
	}
	return since.Wall()
}

// page finds the references of a page first, and then fetches their records. So no value is held that is not returned.
func (l *changeList) page(ctx context.Context, limit int) (page Page, err error) {
	if !l.searched {
		if err := l.findKeys(ctx); err != nil {
			return Page{}, err
		}
		l.searched = true
	}
	find := l.mergeKeys
	if l.wide {
		find = l.readIndex
	}
	found := referenceList{limit: limit}
	if err := find(ctx, &found); err != nil {
		return Page{}, err
	}
	records, err := l.target.reader.fetch(ctx, found.references)
	for i := range records {
		// A record is missing if it was erased just now.
		if records[i].Key != "" {
			page.Records = append(page.Records, records[i].Record)
		}
	}
	page.Through = found.through
	return page, err
}

// referenceList collects the references of one page.
type referenceList struct {
	limit      int
	references []reference
	bytes      int
	// through is Page.Through.
	through Stamp
}

// add takes the next reference. If the page is full, it ends the page instead and returns false.
func (l *referenceList) add(next reference) bool {
	if next.silent {
		return true
	}
	if len(l.references) == l.limit || l.bytes >= PageBytes {
		l.through = l.references[len(l.references)-1].stamp
		return false
	}
	l.references = append(l.references, next)
	l.bytes += next.size
	return true
}

func (l *changeList) readIndex(ctx context.Context, found *referenceList) error {
	s := span{from: indexRows + l.from, to: indexRows + l.to, rows: found.limit + 1}
	var last Stamp
	for range indexPages {
		references, rest, err := l.target.reader.references(ctx, s)
		if err != nil {
			return err
		}
		for _, next := range references {
			if l.target.wants(next.key) && !found.add(next) {
				return nil
			}
			last = next.stamp
		}
		if rest == nil {
			return nil
		}
		s = *rest
		s.rows = max(s.rows, min(2*s.rows, pageRows))
	}
	found.through = last
	return nil
}

// keyCursor reads the version rows of one key ahead of a merge.
type keyCursor struct {
	ahead []reference
	// rest is nil once all have been read.
	rest *span
}

func (l *changeList) mergeKeys(ctx context.Context, found *referenceList) error {
	cursors := make([]keyCursor, len(l.keys))
	from := l.from[:min(len(l.from), versionDigits)]
	for i, key := range l.keys {
		base := baseKey(key)
		cursors[i].rest = &span{from: base + from, to: base + l.to, rows: found.limit/len(l.keys) + 2}
	}
	for {
		var first *keyCursor
		for i := range cursors {
			cursor := &cursors[i]
			if err := l.refill(ctx, cursor); err != nil {
				return err
			}
			if len(cursor.ahead) > 0 && (first == nil || cursor.ahead[0].stamp < first.ahead[0].stamp) {
				first = cursor
			}
		}
		if first == nil || !found.add(first.ahead[0]) {
			return nil
		}
		first.ahead = first.ahead[1:]
	}
}

// refill reads on if a cursor has nothing ahead. A key that the merge comes back to gets larger and larger pages.
func (l *changeList) refill(ctx context.Context, cursor *keyCursor) (err error) {
	for err == nil && len(cursor.ahead) == 0 && cursor.rest != nil {
		cursor.rest, err = l.target.reader.scan(ctx, *cursor.rest, func(row *change.Change) error {
			record, err := decodeRecord(row)
			if next := record.reference(); string(next.stamp) >= l.from {
				cursor.ahead = append(cursor.ahead, next)
			}
			return err
		})
		if cursor.rest != nil {
			cursor.rest.rows *= 2
		}
	}
	return err
}
