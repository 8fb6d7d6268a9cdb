package columns

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// rangesPerWorker evens out the work of a build, since a driver only estimates the sizes of its ranges.
const rangesPerWorker = 4

// build reads the table's rows from its storage, and publishes its first snapshot.
func (t *table) build(ctx context.Context, b *builder) error {
	start, ranges, err := b.split(ctx)
	if err == nil {
		err = b.readRanges(ctx, ranges)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}

	// No row that was read is ahead of the log's end as of now.
	end, err := verify(ctx, t.storage, t.partition.log.End().Index)
	if err != nil {
		return err
	}
	if start.Epoch != t.epoch || end.Epoch != t.epoch {
		return errOutdated
	}
	first := snapshot{point: start.Applied, builtAt: time.Now()}
	for _, r := range ranges {
		first.parts = append(first.parts, r.parts...)
		first.base += r.rows
		first.baseBytes += r.bytes
	}
	t.writer = writer{
		next:       first,
		baseParts:  len(first.parts),
		tail:       newDraft(t.fields),
		generation: 1,
		overhead:   b.overhead.Load(),
		purges:     start.Purges,
		appended:   map[uint32]uint32{},
		seed:       maphash.MakeSeed(),
		picker:     newPicker(t.fields),
		newEncoder: b.newEncoder,
	}
	if err := t.replay(ctx, end); err != nil {
		return err
	}
	t.pin(t.pinnedBytes())
	t.publish()
	return nil
}

// builder makes the base of a table.
type builder struct {
	table *table
	// used has the pool's time of the last scan of each field, with which that field's blobs enter the pool.
	used    []uint64
	workers int
	// overhead is the memory of the parts so far that cannot be evicted.
	overhead atomic.Int64
}

// keyRange is the rows with from <= key < to, and what a build has made of them.
type keyRange struct {
	from, to string
	parts    []part
	rows     int
	bytes    int64
}

// split returns the state of the storage before any row is read, and the table's keys in as many ranges as the driver
// suggests.
func (b *builder) split(ctx context.Context) (State, []*keyRange, error) {
	plan := storage.Plan{Tombstones: true, Want: 1, Split: rangesPerWorker * b.workers}
	plan.From, plan.To = b.table.keys.Bounds()
	var report storage.Report
	start, err := b.table.storage.Read(ctx, 0, func(driver storage.Driver) (_ storage.Marks, err error) {
		report, err = driver.Scan(ctx, plan, func(*change.Change) bool { return false })
		return report.Marks, err
	})
	ranges := []*keyRange{{from: plan.From, to: plan.To}}
	for _, key := range report.Splits {
		if last := ranges[len(ranges)-1]; key > last.from && plan.Covers(key) {
			last.to = key
			ranges = append(ranges, &keyRange{from: key, to: plan.To})
		}
	}
	return start, ranges, err
}

// readRanges gives each worker one range at a time. A single range is shared among the workers by a pipeline.
func (b *builder) readRanges(ctx context.Context, ranges []*keyRange) error {
	if len(ranges) == 1 {
		p := newPipeline(b)
		err := b.read(ctx, ranges[0], p.add)
		ranges[0].parts = p.finish()
		return err
	}
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(b.workers, len(ranges)) {
		group.Go(func() error {
			s := b.newSealer()
			cells := newPicker(b.table.fields)
			for next := taken.Add(1); next <= int64(len(ranges)); next = taken.Add(1) {
				if err := b.readAlone(ctx, ranges[next-1], s, cells); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// readAlone makes the parts of a range on the calling goroutine.
func (b *builder) readAlone(ctx context.Context, r *keyRange, s *sealer, cells *picker) error {
	err := b.read(ctx, r, func(row *change.Change) {
		s.draft.addRow(row)
		cells.addCells(s.draft, documentOf(row))
		if s.draft.full(1) {
			r.parts = append(r.parts, b.seal(s))
		}
	})
	if err == nil && s.draft.rows() > 0 {
		r.parts = append(r.parts, b.seal(s))
	}
	return err
}

// read passes the table's rows in a range to add, in key order.
func (b *builder) read(ctx context.Context, r *keyRange, add func(*change.Change)) error {
	plan := storage.Plan{From: r.from, To: r.to, Tombstones: true}
	// The ranges of two workers may share a line of the processor's cache, so they are not counted in place.
	var scanned, rows, bytes int
	_, err := b.table.storage.Read(ctx, 0, func(driver storage.Driver) (storage.Marks, error) {
		report, err := driver.Scan(ctx, plan, func(row *change.Change) bool {
			if b.table.holds(row.Key) {
				rows++
				bytes += row.Size()
				add(row)
			}
			// Rows of other keys count as progress too, since a wildcard may match nothing for a long stretch.
			scanned++
			if scanned%chunkRows != 0 {
				return true
			}
			b.table.partition.cache.chunksRead.Add(1)
			return ctx.Err() == nil
		})
		return report.Marks, err
	})
	r.rows = rows
	r.bytes = int64(bytes)
	return err
}

// sealer is a draft, and the encoder that makes a segment of it.
type sealer struct {
	draft   *draft
	encoder *encoder
}

func (b *builder) newSealer() *sealer {
	return &sealer{draft: newDraft(b.table.fields), encoder: b.newEncoder()}
}

func (b *builder) newEncoder() *encoder {
	return &encoder{blobs: &b.table.blobs, fields: b.table.fields, used: b.used, seed: b.table.partition.cache.seed}
}

// seal returns the part with the rows of a draft, which are in key order, and empties the draft.
func (b *builder) seal(s *sealer) part {
	sealed := s.encoder.encode(s.draft)
	sealed.sample(&s.draft.keys)
	s.draft.reset()
	b.table.pin(b.overhead.Add(sealed.overhead()) + b.table.blobs.overhead())
	return sealed
}
