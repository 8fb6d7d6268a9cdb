package spill

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// entry locates a record in a buffer. Sorting moves only entries, and compares their words, so that it seldom has to
// fetch a key from memory.
type entry struct {
	// word has eight bytes of the key, from the depth that the sort has reached.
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
	// minRadixEntries is the number of entries from which a radix sort is faster than a comparison sort.
	minRadixEntries = 96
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
	// last is the key that was added last, and unsorted says that some key was less than the one before it.
	last     []byte
	unsorted bool
}

func (b *buffer) add(key, value []byte) {
	size := recordSize(key, value)
	if b.current == len(b.chunks) || cap(b.chunks[b.current])-len(b.chunks[b.current]) < size {
		b.nextChunk(size)
	}
	chunk := b.chunks[b.current]
	b.entries = append(b.entries, entry{chunk: uint32(b.current), offset: uint32(len(chunk))})
	chunk = AppendRecord(chunk, key, value)
	b.chunks[b.current] = chunk
	b.bytes += size + entryBytes
	if !b.unsorted {
		b.unsorted = bytes.Compare(key, b.last) < 0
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

// sort orders the entries by key.
func (b *buffer) sort() {
	if !b.unsorted {
		return
	}
	b.scratch = slices.Grow(b.scratch[:0], len(b.entries))[:len(b.entries)]
	b.sortFrom(b.entries, 0)
	b.unsorted = false
}

// maxWordDepth bounds the recursion of sortFrom. Keys that have more bytes than this in common are compared whole.
const maxWordDepth = 256

// sortFrom orders entries whose keys agree in their first depth bytes, if short keys are padded with zeros. It sorts
// them by their next eight bytes, and then each group of ties by the bytes after those.
func (b *buffer) sortFrom(entries []entry, depth int) {
	longest := 0
	for i := range entries {
		if i%prefetchEntries == 0 && depth > 0 {
			b.prefetch(entries[i:])
		}
		key := b.key(entries[i])
		longest = max(longest, len(key))
		entries[i].word = wordAt(key, depth)
	}
	if longest <= depth || depth >= maxWordDepth {
		slices.SortFunc(entries, func(x, y entry) int { return bytes.Compare(b.key(x), b.key(y)) })
		return
	}
	sortByWord(entries, b.scratch)
	for start := 0; start < len(entries); {
		end := start + 1
		for end < len(entries) && entries[end].word == entries[start].word {
			end++
		}
		if end-start > 1 {
			b.sortFrom(entries[start:end], depth+8)
		}
		start = end
	}
}

// wordAt returns the eight bytes of key that start at depth, padded with zeros, as a number that sorts as they do.
func wordAt(key []byte, depth int) uint64 {
	if depth+8 <= len(key) {
		return binary.BigEndian.Uint64(key[depth:])
	}
	var padded [8]byte
	copy(padded[:], key[min(depth, len(key)):])
	return binary.BigEndian.Uint64(padded[:])
}

// sortByWord orders entries by their words. It is a radix sort that skips the bytes in which all words agree.
func sortByWord(entries, scratch []entry) {
	if len(entries) < minRadixEntries {
		slices.SortFunc(entries, func(x, y entry) int { return cmp.Compare(x.word, y.word) })
		return
	}
	var differing uint64
	for i := range entries {
		differing |= entries[i].word ^ entries[0].word
	}
	from := entries
	to := scratch[:len(entries)]
	for shift := 0; shift < 64; shift += 8 {
		if byte(differing>>shift) == 0 {
			continue
		}
		var starts [256]int
		for i := range from {
			starts[byte(from[i].word>>shift)]++
		}
		sum := 0
		for digit, count := range starts {
			starts[digit] = sum
			sum += count
		}
		for _, e := range from {
			digit := byte(e.word >> shift)
			to[starts[digit]] = e
			starts[digit]++
		}
		from, to = to, from
	}
	if &from[0] != &entries[0] {
		copy(entries, from)
	}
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
