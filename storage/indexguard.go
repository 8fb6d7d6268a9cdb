package storage

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
)

// A batch waits for the scans, in place of saving its old rows, if it has more keys
// than guardedKeys or a scan has saved more bytes than guardedBytes.
const (
	guardedKeys  = 128
	guardedBytes = 8 << 20
	// savedAtOnce is small because a value may have megabytes.
	savedAtOnce = 16
)

// IndexGuard gives each scan of an index one state of a database that has no snapshots.
// Without it, a row that moves in the index during a scan is seen twice or not at all.
// A driver passes its Apply and its Scan through one. The zero IndexGuard is ready.
//
// A scan starts between two batches. Each later batch first hands it the rows that it is
// about to replace. The scan leaves those keys out of what the database returns, and
// yields the saved rows in their old places. A scan with AnyOrder has no such places, so
// batches wait for it.
type IndexGuard struct {
	mu    sync.Mutex
	scans []*guardedScan
	// applied is closed when the last batch that began has ended.
	applied chan struct{}
}

// Apply calls apply, which stores a batch in d, once the running scans are safe from it.
func (g *IndexGuard) Apply(ctx context.Context, d Driver, b Batch, apply func() error) error {
	if len(b.Changes)+len(b.Drop) == 0 {
		return apply()
	}
	applied := make(chan struct{})
	defer close(applied)
	g.mu.Lock()
	scans := slices.Clone(g.scans)
	g.applied = applied
	g.mu.Unlock()
	if len(scans) > 0 {
		if err := protect(ctx, d, b, scans); err != nil {
			return err
		}
	}
	return apply()
}

func protect(ctx context.Context, d Driver, b Batch, scans []*guardedScan) error {
	keys := slices.Clone(b.Drop)
	for _, c := range b.Changes {
		keys = append(keys, c.Key)
	}
	for some := range slices.Chunk(keys, savedAtOnce) {
		for _, s := range scans {
			if len(keys) > guardedKeys || s.plan.AnyOrder || s.savedBytes > guardedBytes {
				if err := await(ctx, s.ended); err != nil {
					return err
				}
			}
		}
		if scans = slices.DeleteFunc(scans, (*guardedScan).hasEnded); len(scans) == 0 {
			return nil
		}
		rows, _, err := d.Get(ctx, some)
		if err != nil {
			return err
		}
		for _, s := range scans {
			s.save(some, rows)
		}
	}
	return nil
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Scan runs a plan by scan, which is the driver's own Driver.Scan.
func (g *IndexGuard) Scan(ctx context.Context, plan Plan, yield func(*change.Change) bool,
	scan func(context.Context, Plan, func(*change.Change) bool) (Report, error),
) (Report, error) {
	if plan.Index == nil {
		return scan(ctx, plan, yield)
	}
	s := &guardedScan{plan: plan, ended: make(chan struct{})}
	g.mu.Lock()
	g.scans = append(g.scans, s)
	applied := g.applied
	g.mu.Unlock()
	defer func() {
		close(s.ended)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.scans = slices.DeleteFunc(g.scans, (*guardedScan).hasEnded)
	}()
	if applied != nil {
		if err := await(ctx, applied); err != nil {
			return Report{}, err
		}
	}
	more := true
	visit := func(row *change.Change) bool {
		due, unchanged := s.advance(row)
		for i := 0; i < len(due) && more; i++ {
			more = yield(due[i].row)
		}
		more = more && (!unchanged || yield(row))
		return more
	}
	report, err := scan(ctx, plan, visit)
	if err == nil && more {
		visit(nil)
	}
	return report, err
}

// guardedScan is a scan of an index that is under way.
type guardedScan struct {
	plan  Plan
	ended chan struct{}
	// savedBytes belongs to the writer.
	savedBytes int

	mu sync.Mutex
	// changed holds the keys that batches have touched. Saved has the old puts among
	// them, until they are sorted into ahead or found to be of no concern.
	changed map[string]bool
	saved   []*change.Change
	ahead   []placedRow
	// last is a copy of the last row that the database gave and that was yielded.
	last    change.Change
	indexer *query.Indexer
}

// placedRow is a row with its index key and its key, by which a scan is ordered.
type placedRow struct {
	entry string
	row   *change.Change
}

func (s *guardedScan) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// save keeps the rows of keys, unless it has earlier ones.
func (s *guardedScan) save(keys []string, rows []change.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed, s.indexer = map[string]bool{}, query.NewIndexer([]query.Index{s.plan.Index})
	}
	for i, key := range keys {
		if s.changed[key] || key < s.plan.From || s.plan.To != "" && key >= s.plan.To {
			continue
		}
		s.changed[key] = true
		s.savedBytes += len(key) + rows[i].Size()
		if row := rows[i]; row.Op == change.Put {
			row.Value = bytes.Clone(row.Value) // so that it does not hold its neighbours
			s.saved = append(s.saved, &row)
		}
	}
}

// advance moves to the database's next row, or with nil to the end. It returns the saved
// rows that come before that, and whether the row itself is to be yielded.
func (s *guardedScan) advance(row *change.Change) (due []placedRow, unchanged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sortSaved()
	if row == nil {
		return s.ahead, false
	}
	if s.changed[row.Key] {
		return nil, false
	}
	if len(s.ahead) > 0 {
		n, _ := slices.BinarySearchFunc(s.ahead, s.place(row), s.compare)
		due, s.ahead = s.ahead[:n], s.ahead[n:]
	}
	s.last.Op, s.last.JSON, s.last.Key = row.Op, row.JSON, strings.Clone(row.Key)
	s.last.Value = append(s.last.Value[:0], row.Document()...)
	return due, true
}

// sortSaved keeps the saved rows that the scan covers and has yet to pass.
func (s *guardedScan) sortSaved() {
	if len(s.saved) == 0 {
		return
	}
	ranges, last := s.plan.EntryRanges(), s.place(&s.last)
	for _, row := range s.saved {
		placed := s.place(row)
		covered := slices.ContainsFunc(ranges, func(r query.Range) bool { return r.Contains([]byte(placed.entry)) })
		if covered && (s.last.Key == "" || s.compare(last, placed) < 0) {
			at, _ := slices.BinarySearchFunc(s.ahead, placed, s.compare)
			s.ahead = slices.Insert(s.ahead, at, placed)
		}
	}
	s.saved = nil
}

func (s *guardedScan) place(row *change.Change) placedRow {
	return placedRow{string(s.indexer.Keys(row.Document())[0]) + row.Key, row}
}

func (s *guardedScan) compare(a, b placedRow) int {
	if s.plan.Reverse {
		a, b = b, a
	}
	return strings.Compare(a.entry, b.entry)
}
