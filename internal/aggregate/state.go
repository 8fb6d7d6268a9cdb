package aggregate

import (
	"encoding/binary"
	"errors"

	"github.com/freshet-hub/freshet/internal/expr"
)

// Version is that of the encodings of groups, states, contributions and set values. Views store those, so any change to
// them needs a new version, under which a view is built again.
const Version = 2

// ErrDamaged is returned for bytes that the plan has not made.
var ErrDamaged = errors.New("an aggregate's state is damaged, or belongs to another definition")

// partClass is a type of accumulator. A part is what one accumulator keeps of each group's state.
type partClass uint8

const (
	countPart partClass = iota
	sumPart
	minPart
	maxPart
)

// part describes an accumulator or a counted set.
type part struct {
	class partClass
	// program is the index in Plan.programs of the expression whose values it takes, and kind is their kind.
	program int
	kind    expr.Kind
}

// accumulator keeps one part of the states of some groups, which are numbered from zero. It skips nulls, and is only
// given values that have passed the requirements on them.
type accumulator interface {
	// resize drops the groups from a number onward, or adds empty ones up to it.
	resize(groups int)
	// size returns the bytes in use.
	size() int

	add(group uint32, v expr.Value)
	// addPacked adds the values of some rows, none of which is null, from a column without Codes. It returns false,
	// having added nothing, if it has no loop for the column's layout.
	addPacked(column *expr.Column, from groupedRows) bool

	appendState(dst []byte, group uint32) []byte
	// merge reads a state, and adds it to a group, or takes it away if sign is -1.
	merge(group uint32, state *decoder, sign int64)
}

// groupedRows lists some rows of a batch, each with its group.
type groupedRows struct {
	rows   []uint16
	groups []uint32
}

// states has the states of some groups.
type states struct{ accumulators []accumulator }

func (p *Plan) newStates() states {
	var s states
	for _, part := range p.parts {
		var a accumulator
		switch part.class {
		case countPart:
			a = &counts{}
		case sumPart:
			a = &sums{}
		default:
			a = &extremes{kind: part.kind, greatest: part.class == maxPart}
		}
		s.accumulators = append(s.accumulators, a)
	}
	return s
}

func (s *states) count(part int, group uint32) int64 {
	return s.accumulators[part].(*counts).cells[group]
}

func (s *states) size() (size int) {
	for _, a := range s.accumulators {
		size += a.size()
	}
	return size
}

func (s *states) resize(groups int) {
	for _, a := range s.accumulators {
		a.resize(groups)
	}
}

// reset leaves one empty group.
func (s *states) reset() {
	s.resize(0)
	s.resize(1)
}

func (s *states) appendState(dst []byte, group uint32) []byte {
	for _, a := range s.accumulators {
		dst = a.appendState(dst, group)
	}
	return dst
}

// merge adds the rest of a decoder's bytes to a group.
func (s *states) merge(group uint32, state *decoder, sign int64) error {
	for _, a := range s.accumulators {
		a.merge(group, state, sign)
	}
	if state.damaged || len(state.rest) > 0 {
		return ErrDamaged
	}
	return nil
}

// reserve makes room for more elements. It doubles the capacity, because the gentler growth of append would copy a
// large table many times.
func reserve[T any](s []T, more int) []T {
	if len(s)+more <= cap(s) {
		return s
	}
	return append(make([]T, 0, max(len(s)+more, 2*cap(s))), s...)
}

// resizeCells returns cells with some length, of which any new ones are zero.
func resizeCells[T any](cells []T, length int) []T {
	old := len(cells)
	cells = reserve(cells, length-old)[:length]
	clear(cells[min(old, length):])
	return cells
}

// decoder reads the parts of a state. After a mismatch it gives zeros, and is marked as damaged.
type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) varint() int64 {
	if rest := d.rest; len(rest) > 0 && rest[0] < 0x80 {
		d.rest = rest[1:]
		return int64(rest[0]>>1) ^ -int64(rest[0]&1)
	}
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// bytes reads what appendBytes has written.
func (d *decoder) bytes() []byte {
	size := d.varint()
	if size < 0 || size > int64(len(d.rest)) {
		d.damaged = true
		return nil
	}
	b := d.rest[:size:size]
	d.rest = d.rest[size:]
	return b
}

func appendBytes(dst, b []byte) []byte { return append(binary.AppendVarint(dst, int64(len(b))), b...) }
