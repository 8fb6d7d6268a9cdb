package columns

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// pool keeps the memory of all tables within a limit, by evicting the blobs that were used least recently.
//
// That rule alone fails for a scan of more data than fits: each blob would be evicted just before it is needed again.
// So a blob may push out only blobs that have not been used since its own previous use. A repeated scan thus keeps the
// part that fits, and reads the rest from the file.
type pool struct {
	limit int64
	// clock counts scans. It is the time in which the uses of blobs are measured.
	clock atomic.Uint64

	mu sync.Mutex
	// resident lists the blobs in memory, from the most recently used. Their size is residentBytes.
	resident      list.List
	residentBytes int64
	// pinnedBytes is the memory that cannot be evicted.
	pinnedBytes int64
	evictions   int64
}

// touch records a use of a blob, and returns the time of its previous use.
func (p *pool) touch(b *blob, now uint64) (previous uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous = b.used
	b.used = max(b.used, now)
	if b.element != nil {
		p.resident.MoveToFront(b.element)
	}
	return previous
}

// reserve takes memory for a blob, for which it may evict those that were last used before a time. If it returns
// true, the caller must call insert or cancel.
func (p *pool) reserve(b *blob, before uint64) bool {
	p.mu.Lock()
	victims := p.takeVictims(p.limit-int64(b.size), before)
	fits := p.residentBytes+p.pinnedBytes+int64(b.size) <= p.limit
	if fits {
		p.residentBytes += int64(b.size)
	}
	p.mu.Unlock()
	evictAll(victims)
	return fits
}

func (p *pool) cancel(b *blob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.residentBytes -= int64(b.size)
}

// insert makes a blob resident, in the memory that was reserved for it.
func (p *pool) insert(b *blob, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !b.content.CompareAndSwap(nil, &data):
		// Another scan has loaded the blob meanwhile.
		p.residentBytes -= int64(b.size)
	case b.used == 0:
		b.element = p.resident.PushBack(b)
	default:
		b.element = p.resident.PushFront(b)
	}
}

// takeVictims takes blobs that were last used before a time off the list, until the pool holds no more than a size.
// The caller evicts them once it has released the lock, since that may write to the disk.
func (p *pool) takeVictims(size int64, before uint64) (victims []*blob) {
	for p.residentBytes+p.pinnedBytes > size && p.resident.Len() > 0 {
		b := p.resident.Back().Value.(*blob)
		if b.used >= before {
			break
		}
		p.unlist(b)
		p.evictions++
		victims = append(victims, b)
	}
	return victims
}

func (p *pool) unlist(b *blob) {
	p.resident.Remove(b.element)
	p.residentBytes -= int64(b.size)
	b.element = nil
}

func evictAll(victims []*blob) {
	for _, b := range victims {
		b.evict()
	}
}

// pin changes the amount of memory that cannot be evicted, and makes room for it. It returns the new amount.
func (p *pool) pin(bytes int64) (pinned int64) {
	p.mu.Lock()
	p.pinnedBytes += bytes
	pinned = p.pinnedBytes
	victims := p.takeVictims(p.limit, p.clock.Load()+1)
	p.mu.Unlock()
	evictAll(victims)
	return pinned
}

// shrink evicts a fraction of the resident bytes.
func (p *pool) shrink(fraction float64) {
	p.mu.Lock()
	victims := p.takeVictims(p.pinnedBytes+int64(float64(p.residentBytes)*(1-fraction)), p.clock.Load()+1)
	p.mu.Unlock()
	evictAll(victims)
}

// forget gives back the memory of blobs that will not be read again.
func (p *pool) forget(blobs []*blob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range blobs {
		if b.element != nil {
			p.unlist(b)
		}
	}
}

func (p *pool) usage() (bytes, evictions int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.residentBytes + p.pinnedBytes, p.evictions
}
