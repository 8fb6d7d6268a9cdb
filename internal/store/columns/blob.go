package columns

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// blobOverhead is about how much memory a blob takes besides its content, with its share of its vector.
const blobOverhead = 256

// element is the type of an array that is kept as bytes. None has pointers, and the bytes never leave the machine.
type element interface {
	uint8 | uint16 | uint32 | uint64 | int64 | float64
}

// arrayOf returns the array that shares its memory with data, which must be aligned for T.
func arrayOf[T element](data []byte) []T {
	if len(data) == 0 {
		return nil
	}
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/int(unsafe.Sizeof(zero)))
}

// bytesOf returns the memory of an array.
func bytesOf[T element](array []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(array))), len(array)*int(unsafe.Sizeof(zero)))
}

// borrowString returns a string that shares its memory with data. It must not be used once data has changed.
func borrowString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// buffer is reusable memory for the bytes of evicted blobs. Its words align it for any element.
type buffer struct{ words []int64 }

// take returns some bytes with arbitrary contents, which are valid until the next call.
func (b *buffer) take(size int) []byte {
	b.words = resize(b.words, (size+7)/8)
	return bytesOf(b.words)[:size]
}

// blob is an array that never changes. It is in memory, in its table's file, or both.
type blob struct {
	// set is nil for an array of a table's tail, which is never evicted.
	set  *blobSet
	size int
	// content is nil while the blob is evicted, and extent is nil until it has first been.
	content atomic.Pointer[[]byte]
	extent  atomic.Pointer[extent]

	// The pool's lock guards the remaining fields. A blob that no scan has read whole was used at time zero.
	used    uint64
	element *list.Element
}

// borrow returns a blob that refers to an array, and that the pool does not manage.
func borrow[T element](array []T) *blob {
	data := bytesOf(array)
	b := &blob{size: len(data)}
	b.content.Store(&data)
	return b
}

// whole returns the blob's bytes, and records that a scan has used it at the pool's time now. The bytes may be in the
// buffer.
func (b *blob) whole(now uint64, spare *buffer) ([]byte, error) {
	var previous uint64
	if b.set != nil {
		previous = b.set.pool.touch(b, now)
	}
	return b.read(0, b.size, previous, spare)
}

// slice returns some of the blob's bytes, which may be in the buffer. It evicts no other blob for them.
func (b *blob) slice(from, to int, spare *buffer) ([]byte, error) { return b.read(from, to, 0, spare) }

// read returns some bytes. It brings an evicted blob back if that evicts only blobs last used before a time.
func (b *blob) read(from, to int, before uint64, spare *buffer) ([]byte, error) {
	if data := b.content.Load(); data != nil {
		return (*data)[from:to], nil
	}
	pool, file := b.set.pool, &b.set.file
	if !pool.reserve(b, before) {
		return file.read(b.extent.Load(), from, to, spare)
	}
	data, err := file.read(b.extent.Load(), 0, b.size, new(buffer))
	if err != nil {
		pool.cancel(b)
		return nil, err
	}
	pool.insert(b, data)
	return data[from:to], nil
}

// evict frees the blob's memory.
func (b *blob) evict() {
	if b.extent.Load() != nil || b.save(*b.content.Load()) {
		b.content.Store(nil)
	}
}

// save writes the blob to the file. If that fails, the table is given up, and the caller keeps the blob in memory for
// the scans that are running.
func (b *blob) save(data []byte) bool {
	written, err := b.set.file.write(data)
	if err != nil {
		b.set.onFull(err)
		return false
	}
	b.extent.Store(written)
	return true
}

// blobSet has the blobs of one table. It is safe for concurrent use.
type blobSet struct {
	pool *pool
	file file
	// onFull is called when a blob fits neither in memory nor on the disk.
	onFull func(error)

	mu    sync.Mutex
	blobs []*blob
}

// add returns a blob with a copy of data. A blob that a scan is about to read gets that scan's time. Any other gets
// zero, and so takes only memory that is free.
func (s *blobSet) add(data []byte, used uint64) *blob {
	b := &blob{set: s, size: len(data), used: used}
	s.mu.Lock()
	s.blobs = append(s.blobs, b)
	s.mu.Unlock()
	fits := s.pool.reserve(b, used)
	if !fits && b.save(data) {
		return b
	}
	own := new(buffer).take(len(data))
	copy(own, data)
	if fits {
		s.pool.insert(b, own)
	} else {
		b.content.Store(&own)
	}
	return b
}

// overhead returns the memory that the blobs take even when they are evicted.
func (s *blobSet) overhead() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(len(s.blobs)) * blobOverhead
}

// close frees the blobs, which nothing may read any more.
func (s *blobSet) close() error {
	s.pool.forget(s.blobs)
	return s.file.remove()
}
