package columns

// This file lets a search for a few strings skip the segments that have none of them. A column of distinct strings is
// the largest kind, so that comparing each is slow, and reading them back from the file is slower still. Its Bloom
// filter is a small fraction of its size, and stays in memory when the strings do not.

import (
	"hash/maphash"
	"math/bits"
	"slices"

	"github.com/freshet-hub/freshet/query"
)

// With these sizes, a Bloom filter admits about one in 200 of the strings that it does not have.
const (
	bloomStringsPerWord = 4
	bloomBitsPerString  = 6
)

// bloom is a Bloom filter of hashes. All bits of one hash are in the same word, so a test is one read.
type bloom []uint64

// newBloom returns the Bloom filter of some strings.
func newBloom(seed maphash.Seed, strings *texts) bloom {
	b := make(bloom, strings.len()/bloomStringsPerWord+1)
	for i := range strings.len() {
		word, mask := b.bitsOf(maphash.Bytes(seed, strings.at(i)))
		b[word] |= mask
	}
	return b
}

func (b bloom) bitsOf(hash uint64) (word, mask uint64) {
	word, _ = bits.Mul64(hash, uint64(len(b)))
	for range bloomBitsPerString {
		mask |= 1 << (hash % 64)
		hash /= 64
	}
	return word, mask
}

func (b bloom) mayHave(hash uint64) bool {
	word, mask := b.bitsOf(hash)
	return b[word]&mask == mask
}

// segmentTest returns false only if no row of a cursor's segment can pass a filter.
type segmentTest func(*cursor) bool

func anySegment(*cursor) bool { return true }

// testOf returns the segmentTest of a plain filter, which may be nil.
func (t *table) testOf(filter query.Filter) segmentTest {
	switch f := filter.(type) {
	case query.Compare:
		if f.Op == query.EQ {
			return t.testOfStrings(f.Path, []query.Operand{f.Operand})
		}
	case query.In:
		return t.testOfStrings(f.Path, f.Operands)
	case query.And:
		tests := t.testsOf(f)
		return func(c *cursor) bool {
			return !slices.ContainsFunc(tests, func(test segmentTest) bool { return !test(c) })
		}
	case query.Or:
		tests := t.testsOf(f)
		return func(c *cursor) bool {
			return slices.ContainsFunc(tests, func(test segmentTest) bool { return test(c) })
		}
	}
	return anySegment
}

func (t *table) testsOf(filters []query.Filter) (tests []segmentTest) {
	for _, f := range filters {
		tests = append(tests, t.testOf(f))
	}
	return tests
}

// testOfStrings returns the test for the rows whose value at a path is among some operands.
func (t *table) testOfStrings(path query.Path, operands []query.Operand) segmentTest {
	index := slices.IndexFunc(t.fields, func(f field) bool { return !f.names && slices.Equal(f.path, path) })
	if index < 0 {
		return anySegment
	}
	var hashes []uint64
	for _, operand := range operands {
		if operand.Kind() != query.String {
			return anySegment
		}
		hashes = append(hashes, maphash.String(t.partition.cache.seed, operand.Text()))
	}
	return func(c *cursor) bool {
		stored := c.segment.vectors[index].bloom
		if stored == nil || c.err != nil {
			return true
		}
		var data []byte
		data, c.err = stored.whole(c.scan.now, &c.bloomSpare)
		return c.err != nil || slices.ContainsFunc(hashes, bloom(arrayOf[uint64](data)).mayHave)
	}
}
