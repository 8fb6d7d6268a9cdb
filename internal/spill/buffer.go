package spill

import "bytes"

// entry locates a record in a buffer. Sorting moves only entries, and compares their words, so that it seldom has to
// fetch a key from memory.
type entry struct {
	// word has the part of the key that the sort has reached: its packed prefix, or eight of its later bytes.
	word uint64
	// chunk and offset give the record's start.
	chunk, offset uint32
}

const (
	// entryBytes is the memory that a record needs besides its own bytes: its entry, and a second one while sorting.
	entryBytes = 32
	// A buffer grows by chunks, so that it never copies its records. The chunks double up to the maximum size.
	minChunkBytes = 4 << 10
	maxChunkBytes = 256 << 10
)

// buffer holds records in memory. It keeps its memory when it is reset.
type buffer struct {
	chunks [][]byte
	// current is the chunk that is being filled.
	current int
	entries []entry
	scratch []entry
	// bytes is the memory that the records take.
	bytes int
	// last is the key that was added last. Descents has the entries whose key is less than the one before it, but no
	// more than maxDescents of them.
	last     []byte
	descents []int
	// prefixes says where the keys differ.
	prefixes prefixMask
}

func (b *buffer) add(key, value []byte) {
	size := recordSize(key, value)
	if b.current == len(b.chunks) || cap(b.chunks[b.current])-len(b.chunks[b.current]) < size {
		b.nextChunk(size)
	}
	chunk := b.chunks[b.current]
	b.prefixes.observe(key, len(b.entries) == 0)
	b.entries = append(b.entries, entry{chunk: uint32(b.current), offset: uint32(len(chunk))})
	chunk = AppendRecord(chunk, key, value)
	b.chunks[b.current] = chunk
	b.bytes += size + entryBytes
	if len(b.descents) < maxDescents {
		if bytes.Compare(key, b.last) < 0 {
			b.descents = append(b.descents, len(b.entries)-1)
		}
		keyEnd := len(chunk) - len(value)
		b.last = chunk[keyEnd-len(key) : keyEnd]
	}
}

// nextChunk makes an empty chunk of at least size bytes the current one.
func (b *buffer) nextChunk(size int) {
	if b.current < len(b.chunks) && len(b.chunks[b.current]) > 0 {
		b.bytes += cap(b.chunks[b.current]) - len(b.chunks[b.current])
		b.current++
	}
	if b.current == len(b.chunks) {
		b.chunks = append(b.chunks, nil)
	}
	if cap(b.chunks[b.current]) < size {
		usual := min(max(b.bytes, minChunkBytes), maxChunkBytes)
		b.chunks[b.current] = make([]byte, 0, max(size, usual))
	}
}

func (b *buffer) reset() {
	// Chunks that were unused, or made for one huge record, are dropped so that the kept memory cannot add up.
	used := b.chunks[:min(b.current+1, len(b.chunks))]
	clear(b.chunks[len(used):])
	for i, chunk := range used {
		used[i] = chunk[:0]
		if cap(chunk) > maxChunkBytes {
			used[i] = nil
		}
	}
	*b = buffer{chunks: used, entries: b.entries[:0], scratch: b.scratch}
}

// from returns the buffer's bytes from the start of an entry's record.
func (b *buffer) from(e entry) []byte { return b.chunks[e.chunk][e.offset:] }

func (b *buffer) key(e entry) []byte {
	data := b.from(e)
	key, value, _ := parseHeader(data)
	return data[key:value]
}

// prefetchEntries is how many records are prefetched at a time.
const prefetchEntries = 64

// prefetch reads the first byte of the records of the first few entries. Sorted entries point all over the buffer, and
// a loop that does nothing else lets the processor overlap those cache misses. It returns their sum and is not inlined,
// so that the compiler keeps the reads.
//
//go:noinline
func (b *buffer) prefetch(entries []entry) (touched byte) {
	for _, e := range entries[:min(len(entries), prefetchEntries)] {
		touched += b.chunks[e.chunk][e.offset]
	}
	return touched
}

// prefetchWhole is prefetch for a caller that copies the records, which mostly reach into further cache lines.
//
//go:noinline
func (b *buffer) prefetchWhole(entries []entry) (touched byte) {
	for _, e := range entries[:min(len(entries), prefetchEntries)] {
		data := b.from(e)
		last := len(data) - 1
		touched += data[0] + data[min(64, last)] + data[min(128, last)] + data[min(192, last)]
	}
	return touched
}

// bufferReader is the Source of a sorted buffer's records.
type bufferReader struct {
	buffer *buffer
	next   int
}

func (r *bufferReader) Read() (key, value []byte, ok bool, err error) {
	if r.next == len(r.buffer.entries) {
		return nil, nil, false, nil
	}
	if r.next%prefetchEntries == 0 {
		r.buffer.prefetch(r.buffer.entries[r.next:])
	}
	key, value, _ = CutRecord(r.buffer.from(r.buffer.entries[r.next]))
	r.next++
	return key, value, true, nil
}
