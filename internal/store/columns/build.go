package columns

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// A chunk ends at chunkRows or chunkBytes, so that it stays in the processor's cache.
const (
	chunkRows  = 1024
	chunkBytes = 256 << 10
)

// build reads the table's rows from its storage, and publishes its first snapshot. Used has the time with which each
// field's blobs enter the pool.
func (t *table) build(ctx context.Context, used []uint64) error {
	b := newBuilder(t, used)
	plan := storage.Plan{Tombstones: true}
	plan.From, plan.To = t.keys.Bounds()
	start, err := t.storage.Read(ctx, 0, func(driver storage.Driver) (storage.Marks, error) {
		report, err := driver.Scan(ctx, plan, func(row *change.Change) bool { return b.add(ctx, row) })
		return report.Marks, err
	})
	parts := b.finish()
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
	t.writer = writer{
		next:     snapshot{point: start.Applied, parts: parts, base: b.rows, baseBytes: b.bytes, builtAt: time.Now()},
		sorted:   len(parts),
		tail:     newDraft(t.fields),
		edition:  1,
		overhead: b.overhead,
		purges:   start.Purges,
		appended: map[uint32]uint32{},
		seed:     maphash.MakeSeed(),
		picker:   newPicker(t.fields),
		encoder:  &encoder{blobs: &t.blobs, fields: t.fields, used: used},
	}
	if err := t.replay(ctx, end); err != nil {
		return err
	}
	t.pin(t.pinnedBytes())
	t.publish()
	return nil
}

// builder makes the base of a table from rows in key order.
//
// A driver yields its rows on one goroutine, which therefore only copies them into chunks. Other goroutines pick the
// cells out of each chunk. The chunks are then joined in their order, and each full draft is encoded by yet another.
type builder struct {
	table *table
	// rows and bytes count what was added.
	rows  int
	bytes int64

	// filling takes the next rows, and picking has the chunks that were handed over, oldest first.
	filling *chunk
	picking []*chunk
	workers int
	// joined is the sealer whose draft takes the next chunk, and idle has those that are not encoding.
	joined   *sealer
	idle     chan *sealer
	encoding sync.WaitGroup

	mu       sync.Mutex
	parts    []part
	overhead int64
}

// chunk is some consecutive rows. Its draft has their cells once picked has received a value.
type chunk struct {
	draft     *draft
	documents texts
	picker    *picker
	picked    chan struct{}
}

// sealer is a draft, and the encoder that makes a segment of it.
type sealer struct {
	draft   *draft
	encoder encoder
}

func newBuilder(t *table, used []uint64) *builder {
	workers := t.partition.cache.workers
	b := &builder{table: t, workers: workers, idle: make(chan *sealer, workers+1)}
	for range cap(b.idle) {
		b.idle <- &sealer{draft: newDraft(t.fields), encoder: encoder{blobs: &t.blobs, fields: t.fields, used: used}}
	}
	b.joined = <-b.idle
	b.filling = b.newChunk()
	return b
}

func (b *builder) newChunk() *chunk {
	fields := b.table.fields
	return &chunk{draft: newDraft(fields), picker: newPicker(fields), picked: make(chan struct{}, 1)}
}

// add takes one row of the storage, and reports whether the build goes on.
func (b *builder) add(ctx context.Context, row *change.Change) bool {
	if !b.table.holds(row.Key) {
		return true
	}
	b.rows++
	b.bytes += int64(row.Size())
	c := b.filling
	c.draft.addRow(row)
	if len(b.table.fields) > 0 {
		addText(&c.documents, documentOf(row))
	}
	if c.draft.rows() < chunkRows && c.documents.size() < chunkBytes {
		return true
	}
	b.handOver()
	return ctx.Err() == nil
}

// handOver starts the picking of the chunk that was being filled.
func (b *builder) handOver() {
	go b.filling.pick()
	b.picking = append(b.picking, b.filling)
	if len(b.picking) <= 4*b.workers {
		b.filling = b.newChunk()
		return
	}
	b.filling = b.joinOldest()
}

func (c *chunk) pick() {
	for row := range c.documents.len() {
		c.picker.addCells(c.draft, c.documents.at(row))
	}
	c.picked <- struct{}{}
}

// joinOldest moves the rows of the oldest chunk to the segment that is being gathered, and returns that chunk.
func (b *builder) joinOldest() *chunk {
	c := b.picking[0]
	b.picking = b.picking[1:]
	<-c.picked
	if b.joined.draft.full(c.draft.rows()) {
		b.seal()
	}
	b.joined.draft.addAll(c.draft)
	c.draft.reset()
	c.documents.reset()
	return c
}

// seal starts the encoding of the segment that was being gathered.
func (b *builder) seal() {
	s := b.joined
	b.mu.Lock()
	position := len(b.parts)
	b.parts = append(b.parts, part{})
	b.mu.Unlock()
	b.encoding.Go(func() {
		sealed := s.encoder.encode(s.draft)
		sealed.sample(&s.draft.keys)
		s.draft.reset()
		b.idle <- s

		b.mu.Lock()
		defer b.mu.Unlock()
		b.parts[position] = sealed
		b.overhead += sealed.overhead()
		b.table.pin(b.overhead + b.table.blobs.overhead())
	})
	b.joined = <-b.idle
}

// finish waits for all goroutines, and returns the segments.
func (b *builder) finish() []part {
	if b.filling.draft.rows() > 0 {
		b.handOver()
	}
	for len(b.picking) > 0 {
		b.joinOldest()
	}
	if b.joined.draft.rows() > 0 {
		b.seal()
	}
	b.encoding.Wait()
	return b.parts
}
