package packed

import (
	"bytes"
	"fmt"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	// itemMask has the low bits that are zero in every hash. They leave room for the number of an item, so that items
	// are sorted as plain integers. Different keys therefore do share a hash now and then.
	itemMask = 1<<24 - 1
	// spread is an odd number whose products mix the low bits of a number into its high bits.
	spread = 0x9e3779b97f4a7c15
	// warmItems is how many items are brought into the processor's cache at a time.
	warmItems = 64
)

func (m *Map) hash(key []byte) uint64 {
	return ((xxhash.Sum64(key) ^ m.Manifest.Seed) * spread) &^ itemMask
}

// eachKey visits the different keys of some items in the order of their hashes, each with the numbers of its items.
func (m *Map) eachKey(items int, keyOf func(int) []byte, visit func(hash uint64, key []byte, same []int) error) error {
	if items > itemMask {
		return fmt.Errorf("%d keys are too many to change at once", items)
	}
	order := make([]uint64, items)
	for i := range order {
		order[i] = m.hash(keyOf(i)) | uint64(i)
	}
	order = sortHashes(order)
	var same []int
	for cold := items; len(order) > 0; {
		if len(order) <= cold {
			cold = len(order) - min(len(order), warmItems)
			warm(order[:len(order)-cold], keyOf)
		}
		hash := order[0] &^ itemMask
		same = append(same[:0], int(order[0]&itemMask))
		key := keyOf(same[0])
		// The items that have this hash but another key are moved to just before the next hash.
		others := order[:0]
		end := 1
		for ; end < len(order) && order[end]&^itemMask == hash; end++ {
			if item := int(order[end] & itemMask); bytes.Equal(keyOf(item), key) {
				same = append(same, item)
			} else {
				others = append(others, order[end])
			}
		}
		order = order[end-len(others):]
		copy(order, others)
		if err := visit(hash, key, same); err != nil {
			return err
		}
	}
	return nil
}

// warm reads the keys of some items. The items are visited in random order, and in this short loop their cache misses
// overlap, which takes a quarter off BenchmarkNewKeys. The result keeps the reads from being optimised away.
//
//go:noinline
func warm(order []uint64, keyOf func(int) []byte) (sum byte) {
	for _, entry := range order {
		if key := keyOf(int(entry & itemMask)); len(key) > 0 {
			sum += key[len(key)-1]
		}
	}
	return sum
}

// sortHashes returns numbers in ascending order. They are evenly spread, so one pass over their high bits leaves only a
// few in each bucket.
func sortHashes(numbers []uint64) []uint64 {
	bucketBits := bits.Len(uint(len(numbers) / 4))
	shift := 64 - bucketBits
	next := make([]int32, 1<<bucketBits+1)
	for _, n := range numbers {
		next[n>>shift+1]++
	}
	for i := 1; i < len(next); i++ {
		next[i] += next[i-1]
	}
	sorted := make([]uint64, len(numbers))
	for _, n := range numbers {
		sorted[next[n>>shift]] = n
		next[n>>shift]++
	}
	start := int32(0)
	for _, end := range next {
		if end-start > 1 {
			slices.Sort(sorted[start:end])
		}
		start = end
	}
	return sorted
}
