package aggregate

import (
	"bytes"
	"hash/maphash"
	"math/bits"
)

// keyList is a list of byte strings without pointers, which the garbage collector need not scan. It must be reset
// before its first use.
type keyList struct {
	bytes []byte
	// offsets starts with zero, and then has the end of each key.
	offsets []uint32
}

func (l *keyList) len() int { return len(l.offsets) - 1 }

func (l *keyList) at(i uint32) []byte { return l.bytes[l.offsets[i]:l.offsets[i+1]] }

// end makes a key of the bytes that were appended since the last one.
func (l *keyList) end() { l.offsets = append(l.offsets, uint32(len(l.bytes))) }

func (l *keyList) reset() {
	l.bytes = l.bytes[:0]
	l.offsets = append(l.offsets[:0], 0)
}

// keyIndex numbers distinct keys from zero. It is a hash table with linear probing, which is at most half full.
type keyIndex struct {
	keys keyList
	seed maphash.Seed
	// A slot is zero, or has 32 bits of a key's hash above the key's number plus one. The first bits of the hash are
	// the slot's place, so the table grows without reading any key.
	slots []uint64
	// touched keeps the compiler from dropping the reads that prefetch makes.
	touched byte
}

func newKeyIndex() keyIndex {
	x := keyIndex{seed: maphash.MakeSeed()}
	x.reset()
	return x
}

func (x *keyIndex) size() int { return len(x.keys.bytes) + (4+2*8)*x.keys.len() }

func (x *keyIndex) reset() {
	x.keys.reset()
	clear(x.slots)
}

// number returns the number of one key, which it adds if it is new.
func (x *keyIndex) number(key []byte) uint32 {
	x.reserve(1, len(key))
	hash := uint32(maphash.Bytes(x.seed, key))
	return x.find(key, hash, hash>>x.shift())
}

// appendNumbers appends the number of each key of a list to dst, and adds the keys that are new.
func (x *keyIndex) appendNumbers(dst []uint32, list *keyList) []uint32 {
	x.reserve(list.len(), len(list.bytes)+1)
	shift := x.shift()
	var buffer [prefetchKeys]uint32
	for start := 0; start < list.len(); start += prefetchKeys {
		hashes := buffer[:min(prefetchKeys, list.len()-start)]
		for i := range hashes {
			hashes[i] = uint32(maphash.Bytes(x.seed, list.at(uint32(start+i))))
		}
		if len(x.slots) > cachedSlots {
			x.prefetch(hashes, shift)
		}
		for i, hash := range hashes {
			dst = append(dst, x.find(list.at(uint32(start+i)), hash, hash>>shift))
		}
	}
	return dst
}

const (
	prefetchKeys = 128
	// cachedSlots is about the largest table that stays in the processor's own cache.
	cachedSlots = 1 << 15
)

// prefetch reads what find will need for some hashes. In a large table, a key costs three cache misses, each of which
// depends on the last. Taking one step for all keys at a time, without branches, lets the processor overlap them.
func (x *keyIndex) prefetch(hashes []uint32, shift int) {
	var buffer [prefetchKeys]uint32
	found := buffer[:len(hashes)]
	for i, hash := range hashes {
		slot := x.slots[hash>>shift]
		matches := uint32(((slot>>32 ^ uint64(hash)) - 1) >> 32) // All bits are set if the hashes are equal.
		found[i] = (max(uint32(slot), 1) - 1) & matches
	}
	for i, number := range found {
		found[i] = x.keys.offsets[number]
	}
	all := x.keys.bytes[:cap(x.keys.bytes)]
	var touched byte
	for _, offset := range found {
		touched += all[offset]
	}
	x.touched = touched
}

// shift returns the number of a hash's bits that are not a part of its place.
func (x *keyIndex) shift() int { return 32 - bits.TrailingZeros(uint(len(x.slots))) }

// find returns the number of a key, which it adds if it is new. The search starts at the slot place.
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
	x.keys.offsets = reserve(x.keys.offsets, keys)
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
