package columns

import (
	"sync"

	"github.com/freshet-hub/freshet/change"
)

const (
	// A chunk ends at chunkRows or chunkBytes, so that it stays in the processor's cache.
	chunkRows  = 1024
	chunkBytes = 256 << 10
	// maxSealers bounds the memory of a pipeline. More would only wait for the driver.
	maxSealers = 4
	// chunksPerSealer is how many chunks may be on their way for each.
	chunksPerSealer = 2
)

// pipeline makes parts on several cores from the rows of one scan.
//
// A driver yields its rows on one goroutine, which therefore only copies them into chunks. Other goroutines pick the
// cells out of each chunk. The chunks are then joined in their order, and each full draft is encoded by yet another.
type pipeline struct {
	builder *builder
	// filling takes the next rows, and picking has the chunks that were handed over, oldest first.
	filling *chunk
	picking []*chunk
	// joined is the sealer whose draft takes the next chunk, and idle has the others that are not encoding.
	joined   *sealer
	idle     chan *sealer
	encoding sync.WaitGroup
	// parts are complete once encoding is done.
	parts []*part
}

// chunk is some consecutive rows. Its draft has their cells once picked has received a value.
type chunk struct {
	draft     *draft
	documents texts
	picker    *picker
	picked    chan struct{}
}

func newPipeline(b *builder) *pipeline {
	p := &pipeline{builder: b, idle: make(chan *sealer, min(b.workers, maxSealers))}
	for range cap(p.idle) {
		p.idle <- b.newSealer()
	}
	p.joined = <-p.idle
	p.filling = p.newChunk()
	return p
}

func (p *pipeline) newChunk() *chunk {
	fields := p.builder.table.fields
	return &chunk{draft: newDraft(fields), picker: newPicker(fields), picked: make(chan struct{}, 1)}
}

func (p *pipeline) add(row *change.Change) {
	c := p.filling
	c.draft.addRow(row)
	if len(c.draft.cells) > 0 {
		addText(&c.documents, documentOf(row))
	}
	if c.draft.rows() == chunkRows || c.documents.size() >= chunkBytes {
		p.handOver()
	}
}

// handOver starts the picking of the chunk that was being filled.
func (p *pipeline) handOver() {
	go p.filling.pick()
	p.picking = append(p.picking, p.filling)
	if len(p.picking) <= chunksPerSealer*cap(p.idle) {
		p.filling = p.newChunk()
		return
	}
	p.filling = p.joinOldest()
}

func (c *chunk) pick() {
	for row := range c.documents.len() {
		c.picker.addCells(c.draft, c.documents.at(row))
	}
	c.picked <- struct{}{}
}

// joinOldest moves the rows of the oldest chunk to the segment that is being gathered, and returns that chunk.
func (p *pipeline) joinOldest() *chunk {
	c := p.picking[0]
	p.picking = p.picking[1:]
	<-c.picked
	if p.joined.draft.full(c.draft.rows()) {
		p.seal()
	}
	p.joined.draft.addAll(c.draft)
	c.draft.reset()
	c.documents.reset()
	return c
}

// seal starts the encoding of the segment that was being gathered.
func (p *pipeline) seal() {
	s := p.joined
	sealed := new(part)
	p.parts = append(p.parts, sealed)
	p.encoding.Go(func() {
		*sealed = p.builder.seal(s)
		p.idle <- s
	})
	p.joined = <-p.idle
}

// finish waits for all goroutines, and returns the parts.
func (p *pipeline) finish() (parts []part) {
	if p.filling.draft.rows() > 0 {
		p.handOver()
	}
	for len(p.picking) > 0 {
		p.joinOldest()
	}
	if p.joined.draft.rows() > 0 {
		p.seal()
	}
	p.encoding.Wait()
	for _, sealed := range p.parts {
		parts = append(parts, *sealed)
	}
	return parts
}
