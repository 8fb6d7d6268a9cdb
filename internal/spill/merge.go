package spill

import (
	"bytes"
	"context"
	"math"
	"math/bits"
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
	// streak counts the records that the winner's source has given in a row. Once that is minStreak, runnerUp is the
	// least of the other heads, and a record that does not pass it wins without any match.
	streak   int
	runnerUp *head
	count    int
	err      error
}

// minStreak is the streak from which a source is expected to go on winning, as it does if sources hardly overlap.
const minStreak = 4

// head is the current record of a source.
type head struct {
	source     Source
	key, value []byte
	// words has the first bytes of the key, which decide most comparisons.
	words [3]uint64
	done  bool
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
	switch {
	case it.losers == nil:
		it.losers = make([]int, len(it.heads))
		it.losers[0] = it.play(1)
	case len(it.heads) == 1:
		it.read(&it.heads[0])
	default:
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
	heads := it.heads
	losers := it.losers
	previous := losers[0]
	it.advance(&heads[previous])
	if it.streak == minStreak && heads[previous].before(it.runnerUp) {
		return
	}
	winner := previous
	for node := (len(heads) + winner) >> 1; node > 0; node >>= 1 {
		// The result of a match is as good as random, so arithmetic on it is faster than a branch.
		other := losers[node]
		less, tied := compareWords(&heads[other].words, &heads[winner].words)
		if tied && heads[other].before(&heads[winner]) {
			less = 1
		}
		swap := (winner ^ other) & -int(less)
		losers[node] = other ^ swap
		winner ^= swap
	}
	losers[0] = winner
	if winner != previous {
		it.streak = 0
		return
	}
	if it.streak == minStreak-1 {
		it.findRunnerUp()
	}
	it.streak = min(it.streak+1, minStreak)
}

// findRunnerUp finds the least head besides the winner, which is among those that the winner has beaten.
func (it *Iterator) findRunnerUp() {
	it.runnerUp = nil
	for node := (len(it.heads) + it.losers[0]) / 2; node > 0; node /= 2 {
		if loser := &it.heads[it.losers[node]]; it.runnerUp == nil || loser.before(it.runnerUp) {
			it.runnerUp = loser
		}
	}
}

// read moves a head to the next record of its source, without preparing it for comparisons.
func (it *Iterator) read(h *head) {
	if h.done || it.err != nil {
		return
	}
	var ok bool
	h.key, h.value, ok, it.err = h.source.Read()
	if !ok {
		*h = head{words: [...]uint64{math.MaxUint64, math.MaxUint64, math.MaxUint64}, done: true}
	}
}

func (it *Iterator) advance(h *head) {
	it.read(h)
	if !h.done {
		h.words[0] = wordAt(h.key, 0)
		h.words[1] = wordAt(h.key, 8)
		h.words[2] = wordAt(h.key, 16)
	}
}

// compareWords returns 1 as less if a sorts before b, and otherwise 0.
func compareWords(a, b *[3]uint64) (less uint64, tied bool) {
	low, less := bits.Sub64(a[2], b[2], 0)
	middle, less := bits.Sub64(a[1], b[1], less)
	high, less := bits.Sub64(a[0], b[0], less)
	return less, low|middle|high == 0
}

// before reports whether h's record sorts before the other's. A source that has ended sorts last.
func (h *head) before(other *head) bool {
	switch less, tied := compareWords(&h.words, &other.words); {
	case !tied:
		return less == 1
	case h.done || other.done:
		return !h.done
	}
	return bytes.Compare(h.key, other.key) < 0
}
