package aggregate

import (
	"bytes"
	"hash/maphash"
	"math/bits"
)

// keyList is a list of byte strings without pointers, which the garbage collector need not scan.
type keyList struct {
	bytes []byte
	ends  []uint32
}

func (l *keyList) len() int { return len(l.ends) }

func (l *keyList) at(i uint32) []byte {
	if i == 0 {
		return l.bytes[:l.ends[0]]
	}
	return l.bytes[l.ends[i-1]:l.ends[i]]
}

// end makes a key of the bytes that were appended since the last one.
func (l *keyList) end() { l.ends = append(l.ends, uint32(len(l.bytes))) }

func (l *keyList) reset() {
	l.bytes = l.bytes[:0]
	l.ends = l.ends[:0]
}

// keyIndex numbers distinct keys from zero. It is a hash table with linear probing, which is at most half full.
type keyIndex struct {
	keys keyList
	seed maphash.Seed
	// A slot is zero, or has 32 bits of a key's hash above the key's number plus one. The first bits of the hash are
	// the slot's place, so the table grows without reading any key.
	slots []uint64
	// hashes is memory for number.
	hashes []uint32
	// touched keeps the compiler from dropping the reads that fetch slots ahead of their use.
	touched uint64
}

func newKeyIndex() keyIndex { return keyIndex{seed: maphash.MakeSeed()} }

func (x *keyIndex) size() int { return len(x.keys.bytes) + (4+2*8)*x.keys.len() }

func (x *keyIndex) reset() {
	x.keys.reset()
	clear(x.slots)
}

// number appends the number of each key of a list to dst, and adds the keys that are new.
//
// In a large table, each key costs a cache miss. Reading all their slots first lets the processor overlap those.
func (x *keyIndex) number(dst []uint32, list *keyList) []uint32 {
	x.reserve(list.len(), len(list.bytes))
	shift := x.shift()
	x.hashes = x.hashes[:0]
	for i := range uint32(list.len()) {
		x.hashes = append(x.hashes, uint32(maphash.Bytes(x.seed, list.at(i))))
	}
	var touched uint64
	for _, hash := range x.hashes {
		touched += x.slots[hash>>shift]
	}
	x.touched = touched
	for i, hash := range x.hashes {
		dst = append(dst, x.find(list.at(uint32(i)), hash, hash>>shift))
	}
	return dst
}

// shift returns the number of a hash's bits that are not a part of its place.
func (x *keyIndex) shift() int { return 32 - bits.TrailingZeros(uint(len(x.slots))) }

func (x *keyIndex) find(key []byte, hash, place uint32) uint32 {
	for mask := uint32(len(x.slots) - 1); ; place = (place + 1) & mask {
		slot := x.slots[place]
		if slot == 0 {
			x.keys.bytes = append(x.keys.bytes, key...)
			x.keys.end()
			x.slots[place] = uint64(hash)<<32 | uint64(x.keys.len())
			return uint32(x.keys.len() - 1)
		}
		if uint32(slot>>32) == hash && bytes.Equal(x.keys.at(uint32(slot)-1), key) {
			return uint32(slot) - 1
		}
	}
}

// reserve makes room for some more keys, which have a size together.
func (x *keyIndex) reserve(keys, size int) {
	x.keys.bytes = reserve(x.keys.bytes, size)
	x.keys.ends = reserve(x.keys.ends, keys)
	needed := 2 * (x.keys.len() + keys)
	if needed < len(x.slots) {
		return
	}
	old := x.slots
	x.slots = make([]uint64, 1<<bits.Len(uint(needed)))
	shift := 32 + x.shift()
	mask := uint64(len(x.slots) - 1)
	for _, slot := range old {
		if slot == 0 {
			continue
		}
		place := slot >> shift
		for x.slots[place] != 0 {
			place = (place + 1) & mask
		}
		x.slots[place] = slot
	}
}
