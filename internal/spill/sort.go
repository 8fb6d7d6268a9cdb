package spill

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

const (
	// minRadixEntries is the number of entries from which a radix sort is faster than a comparison sort.
	minRadixEntries = 96
	// maxDescents is the number of descents from which a buffer's keys count as being in no order.
	maxDescents = 64
	// minEntriesPerMove is how many entries sortStretches has to move at once, on average, to be worth its comparisons.
	minEntriesPerMove = 256
)

// sort orders the entries by key.
func (b *buffer) sort() {
	if len(b.descents) == 0 {
		return
	}
	b.scratch = slices.Grow(b.scratch[:0], len(b.entries))[:len(b.entries)]
	if !b.sortStretches() {
		b.sortByPrefix()
	}
	b.descents = nil
}

// sortStretches sorts entries that consist of a few ascending stretches, as those from the segments of a table do. It
// moves as many entries at once as it can, and gives up, with the entries unchanged, if the stretches overlap much.
func (b *buffer) sortStretches() bool {
	if len(b.descents) == maxDescents {
		return false
	}
	var stretches [][]entry
	start := 0
	for _, end := range append(b.descents, len(b.entries)) {
		stretches = append(stretches, b.entries[start:end])
		start = end
	}
	sorted := b.scratch[:0]
	for range len(b.entries) / minEntriesPerMove {
		slices.SortFunc(stretches, func(x, y []entry) int { return b.compare(x[0], y[0]) })
		least := stretches[0]
		count, _ := slices.BinarySearchFunc(least[1:], stretches[1][0], b.compare)
		sorted = append(sorted, least[:1+count]...)
		stretches[0] = least[1+count:]
		if len(stretches[0]) == 0 {
			stretches = stretches[1:]
		}
		if len(stretches) == 1 {
			copy(b.entries, append(sorted, stretches[0]...))
			return true
		}
	}
	return false
}

func (b *buffer) compare(x, y entry) int { return bytes.Compare(b.key(x), b.key(y)) }

// sortByPrefix orders all entries. Their first words have only the bits in which keys differ, so that even text such as
// a timestamp leaves few ties, whose keys would have to be fetched again from all over the buffer.
func (b *buffer) sortByPrefix() {
	parts, depth := b.prefixes.parts()
	for i := range b.entries {
		if i%prefetchEntries == 0 {
			b.prefetch(b.entries[i:])
		}
		b.entries[i].word = packPrefix(b.key(b.entries[i]), parts)
	}
	b.sortByWordAndFrom(b.entries, depth)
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
		slices.SortFunc(entries, b.compare)
		return
	}
	b.sortByWordAndFrom(entries, depth+8)
}

// sortByWordAndFrom orders entries by their words, which stand for the first depth bytes of their keys, and then each
// group of ties by the bytes after those.
func (b *buffer) sortByWordAndFrom(entries []entry, depth int) {
	sortByWord(entries, b.scratch)
	for start := 0; start < len(entries); {
		end := start + 1
		for end < len(entries) && entries[end].word == entries[start].word {
			end++
		}
		if end-start > 1 {
			b.sortFrom(entries[start:end], depth)
		}
		start = end
	}
}

// wordAt returns the eight bytes of key that start at depth, padded with zeros, as a number that sorts as they do.
func wordAt(key []byte, depth int) uint64 {
	if depth+8 <= len(key) {
		return binary.BigEndian.Uint64(key[depth:])
	}
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key[len(key)-8:]) << (8 * uint(depth+8-len(key)))
	}
	var word uint64
	for _, b := range key {
		word = word<<8 | uint64(b)
	}
	return word << (8 * uint(depth+8-len(key)))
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
