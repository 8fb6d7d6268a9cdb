package spill

import (
	"bytes"
	"context"
)

// Source gives records in key order.
type Source interface {
	// Read returns the next record, which is valid until the next call, or false if there is none.
	Read() (key, value []byte, ok bool, err error)
}

// Iterator merges sources into one sequence in key order. Records with equal keys follow each other in no particular
// order. An Iterator is not safe for concurrent use.
//
// It is a tournament tree, which finds the next record with one comparison for each level, where a heap needs two.
type Iterator struct {
	ctx   context.Context
	heads []head
	// losers has, for each inner node of the tree, the head that lost the match there. Element 0 is the overall
	// winner. The leaves are not stored: that of head i is node len(heads)+i.
	losers []int
	count  int
	err    error
}

// head is the current record of a source.
type head struct {
	source     Source
	key, value []byte
	// first and second are the first sixteen bytes of the key, which decide most comparisons.
	first, second uint64
	done          bool
}

// Merge returns an Iterator over the records of some sources. It fails once ctx is done.
func Merge(ctx context.Context, sources ...Source) *Iterator {
	it := &Iterator{ctx: ctx, heads: make([]head, len(sources))}
	for i, source := range sources {
		it.heads[i].source = source
	}
	return it
}

// Next moves to the next record. It returns false at the end, or after a failure, which Err then returns.
func (it *Iterator) Next() bool {
	if it.count%1024 == 0 && it.err == nil {
		it.err = context.Cause(it.ctx)
	}
	it.count++
	if it.err != nil || len(it.heads) == 0 {
		return false
	}
	if it.losers == nil {
		it.losers = make([]int, len(it.heads))
		it.losers[0] = it.play(1)
	} else {
		it.replay()
	}
	return it.err == nil && !it.heads[it.losers[0]].done
}

// Key returns the current record's key, which is valid until the next call of Next.
func (it *Iterator) Key() []byte { return it.heads[it.losers[0]].key }

// Value returns the current record's value, which is valid until the next call of Next.
func (it *Iterator) Value() []byte { return it.heads[it.losers[0]].value }

// Err returns the failure that ended the iteration, if any.
func (it *Iterator) Err() error { return it.err }

// Read implements Source, so that iterators can be merged in turn.
func (it *Iterator) Read() (key, value []byte, ok bool, err error) {
	if !it.Next() {
		return nil, nil, false, it.err
	}
	return it.Key(), it.Value(), true, nil
}

// play reads the first record of each source below a node, plays all matches there, and returns the winner.
func (it *Iterator) play(node int) int {
	if node >= len(it.heads) {
		it.advance(&it.heads[node-len(it.heads)])
		return node - len(it.heads)
	}
	winner := it.play(2 * node)
	loser := it.play(2*node + 1)
	if it.heads[loser].before(&it.heads[winner]) {
		winner, loser = loser, winner
	}
	it.losers[node] = loser
	return winner
}

// replay replaces the winner's record by the next of its source, and repeats the matches on its way to the root.
func (it *Iterator) replay() {
	winner := it.losers[0]
	it.advance(&it.heads[winner])
	for node := (len(it.heads) + winner) / 2; node > 0; node /= 2 {
		if other := it.losers[node]; it.heads[other].before(&it.heads[winner]) {
			it.losers[node] = winner
			winner = other
		}
	}
	it.losers[0] = winner
}

func (it *Iterator) advance(h *head) {
	if h.done || it.err != nil {
		return
	}
	var ok bool
	h.key, h.value, ok, it.err = h.source.Read()
	h.first = wordAt(h.key, 0)
	h.second = wordAt(h.key, 8)
	if !ok {
		*h = head{first: ^uint64(0), second: ^uint64(0), done: true}
	}
}

// before reports whether h's record sorts before the other's. A source that has ended sorts last.
func (h *head) before(other *head) bool {
	switch {
	case h.first != other.first:
		return h.first < other.first
	case h.second != other.second:
		return h.second < other.second
	case h.done || other.done:
		return !h.done
	}
	return bytes.Compare(h.key, other.key) < 0
}
