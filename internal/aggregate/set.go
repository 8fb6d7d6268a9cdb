package aggregate

// This file has the counted sets of a query: in a Table, and while a Finisher reads them.

import (
	"encoding/binary"

	"github.com/freshet-hub/freshet/internal/expr"
)

// Set is a counted set of the values that an expression has in one group, without nulls. The values are sort keys.
type Set interface {
	// Len returns the number of values, and Distinct the number of different ones.
	Len() int64
	Distinct() int64
	// At returns the value that has some index, counted from zero, when all Len values are sorted. It must stay
	// unchanged until the group is finished.
	At(rank int64) ([]byte, error)
}

// countedValues holds one set for all groups of a table. Each key is a group's number and a value.
type countedValues struct {
	kind   expr.Kind
	index  keyIndex
	counts []int64

	// packs says that all values are in packed, and none in the index. packedBytes is the sum of the batches' sizes.
	packs       bool
	packed      []packedBatch
	packedBytes int

	keys    keyList
	numbers []uint32
}

// groupPrefix is the size of the group's number in a key.
const groupPrefix = 4

func (c *countedValues) size() int { return c.index.size() + 8*len(c.counts) + c.packedBytes }

func (c *countedValues) reset() {
	c.index.reset()
	c.counts = c.counts[:0]
}

// addPacked is addCounted for a set that packs. It returns false, having added nothing, if the values cannot be packed.
func (c *countedValues) addPacked(column *expr.Column, from groupedRows) bool {
	if len(from.rows) == 0 {
		return true
	}
	batch, ok := pack(column, from)
	if ok {
		c.packed = append(c.packed, batch)
		c.packedBytes += batch.size()
	}
	return ok
}

// addCounted adds the values of some rows, none of which is null.
func (c *countedValues) addCounted(column *expr.Column, from groupedRows) {
	c.keys.reset()
	for i, row := range from.rows {
		c.keys.bytes = binary.BigEndian.AppendUint32(c.keys.bytes, from.groups[i])
		c.keys.bytes = column.AppendSortKey(c.keys.bytes, int(row), c.kind)
		c.keys.end()
	}
	for _, number := range c.numberKeys() {
		c.counts[number]++
	}
}

// numberKeys returns the number of the entry for each of c.keys, and adds those that are new.
func (c *countedValues) numberKeys() []uint32 {
	c.numbers = c.index.appendNumbers(c.numbers[:0], &c.keys)
	c.counts = resizeCells(c.counts, c.index.keys.len())
	return c.numbers
}

// at returns the group and the value of an entry.
func (c *countedValues) at(number uint32) (group uint32, value []byte) {
	key := c.index.keys.at(number)
	return binary.BigEndian.Uint32(key), key[groupPrefix:]
}

// streamedSet is a Set that sees its values once, in order, and keeps only those at the ranks that calls will read.
type streamedSet struct {
	length, distinct int64
	picks            []pick
}

type pick struct {
	call  *call
	rank  int64
	value []byte
}

// start empties the set. The group's state says how many values will come.
func (s *streamedSet) start(state *states, group uint32) {
	s.length = 0
	s.distinct = 0
	for i := range s.picks {
		p := &s.picks[i]
		p.rank = p.call.fraction.rank(state.count(p.call.part, group))
	}
}

// add adds the next value some number of times. IsNew says that it differs from the one before.
func (s *streamedSet) add(value []byte, count int64, isNew bool) {
	for i := range s.picks {
		if p := &s.picks[i]; p.rank >= s.length && p.rank < s.length+count {
			p.value = append(p.value[:0], value...)
		}
	}
	s.length += count
	if isNew {
		s.distinct++
	}
}

func (s *streamedSet) Len() int64 { return s.length }

func (s *streamedSet) Distinct() int64 { return s.distinct }

func (s *streamedSet) At(rank int64) ([]byte, error) {
	for _, p := range s.picks {
		if p.rank == rank {
			return p.value, nil
		}
	}
	return nil, ErrDamaged
}
