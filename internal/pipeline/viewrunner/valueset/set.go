// Package valueset keeps the counted sets of values from which a view computes min, max, count_distinct and quantile,
// and from which a copy chooses its newest row.
//
// Most sets are small, so a set's highest values, its tail, are stored in its header, which the caller keeps with the
// set's group. When the tail grows too large, its lower values move to leaves, which are catalog records. A leaf's key
// has an upper bound of its values, so the catalog serves as the inner nodes of a B-tree. A change reads and writes
// only the leaves of its values, however large the set is.
//
// The header also has a cursor: a value, and the number of values below it. A group asks each set for about the same
// rank every time, so the answer is always near the cursor.
//
//	set.go     the header, and finding a rank
//	leaves.go  the leaves, and changing a set
package valueset

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
)

// Member is a value, which is not empty, and how often a set has it. In a change the count may be negative.
type Member struct {
	Value []byte
	Count int64
	// Payload is kept with the value. A change that lowers the count need not have it.
	Payload []byte
}

// AppendMembers appends the encoding of some members.
func AppendMembers(dst []byte, members []Member) []byte {
	for _, m := range members {
		dst = binary.AppendVarint(packed.AppendField(dst, m.Value), m.Count)
		dst = packed.AppendField(dst, m.Payload)
	}
	return dst
}

// DecodeMembers appends the members that AppendMembers has encoded. They share the memory of data.
func DecodeMembers(members []Member, data []byte) ([]Member, error) {
	fields := packed.Fields{Rest: data}
	for fields.More() {
		members = append(members, Member{Value: fields.Bytes(), Count: fields.Int(), Payload: fields.Bytes()})
	}
	return members, fields.Err()
}

// Store has the leaves of many sets.
type Store struct {
	Catalog commitlog.Catalog
	// Prefix starts the keys of all its records.
	Prefix string
	// LastSet points to the number of the last set that got leaves.
	LastSet *int64
	// Records has the changes to the leaves. The caller must log them, with LastSet and the headers, before it loads
	// a changed set again.
	Records []commitlog.Record
}

// Set is one set after another: Load starts on a set, Apply may change it once, and Append gives its new header.
// It implements aggregate.Set.
type Set struct {
	Store *Store

	length, distinct int64
	tail             []Member
	// number names the set's leaves, and is zero if there are none. They have the values up to bound, inclusive.
	number int64
	bound  []byte
	// below is the number of values that are less than cursor.
	cursor []byte
	below  int64

	// edited has the leaves that Apply has changed, in order. Those without members are deleted.
	edited []leaf
	spare  []Member
}

// Load reads a header. An empty header is an empty set.
func (s *Set) Load(header []byte) (err error) {
	*s = Set{Store: s.Store, tail: s.tail[:0], spare: s.spare}
	if len(header) == 0 {
		return nil
	}
	fields := packed.Fields{Rest: header}
	s.length = fields.Int()
	s.distinct = fields.Int()
	s.number = fields.Int()
	if s.number != 0 {
		s.bound = fields.Bytes()
		s.cursor = fields.Bytes()
		s.below = fields.Int()
	}
	if err := fields.Err(); err != nil {
		return err
	}
	s.tail, err = DecodeMembers(s.tail, fields.Rest)
	return err
}

// Append appends the set's header.
func (s *Set) Append(dst []byte) []byte {
	if s.length == 0 {
		return dst
	}
	dst = binary.AppendVarint(dst, s.length)
	dst = binary.AppendVarint(dst, s.distinct)
	dst = binary.AppendVarint(dst, s.number)
	if s.number != 0 {
		dst = packed.AppendField(dst, s.bound)
		dst = packed.AppendField(dst, s.cursor)
		dst = binary.AppendVarint(dst, s.below)
	}
	return AppendMembers(dst, s.tail)
}

// Len returns the number of values.
func (s *Set) Len() int64 { return s.length }

// Distinct returns the number of different values.
func (s *Set) Distinct() int64 { return s.distinct }

// At returns the value that has a rank, counted from zero.
func (s *Set) At(rank int64) ([]byte, error) {
	m, err := s.Member(rank)
	return m.Value, err
}

// Member returns the member that has a rank, counted from zero.
func (s *Set) Member(rank int64) (Member, error) {
	inLeaves := s.length
	for _, m := range slices.Backward(s.tail) {
		inLeaves -= m.Count
		if rank >= inLeaves {
			return m, nil
		}
	}
	if inLeaves-rank < rank-s.below {
		s.cursor = successor(s.bound)
		s.below = inLeaves
	}
	if rank >= s.below {
		return s.walkUp(rank)
	}
	return s.walkDown(rank)
}

// walkUp moves the cursor to a rank that is not below it.
func (s *Set) walkUp(rank int64) (Member, error) {
	for {
		l, err := s.leafFrom(s.cursor)
		if err != nil {
			return Member{}, err
		}
		if l.bound == nil {
			return Member{}, change.ErrCorrupt
		}
		for _, m := range l.members[countBelow(l.members, s.cursor):] {
			if rank < s.below+m.Count {
				s.cursor = m.Value
				return m, nil
			}
			s.below += m.Count
		}
		s.cursor = successor(l.bound)
	}
}

// walkDown moves the cursor to a rank that is below it.
func (s *Set) walkDown(rank int64) (Member, error) {
	l, err := s.leafFrom(s.cursor)
	for err == nil {
		for _, m := range slices.Backward(l.members[:countBelow(l.members, s.cursor)]) {
			s.cursor = m.Value
			s.below -= m.Count
			if rank >= s.below {
				return m, nil
			}
		}
		l, err = s.leafBefore(s.cursor)
		if err == nil && l.bound == nil {
			err = change.ErrCorrupt
		}
	}
	return Member{}, err
}

// countBelow returns how many of some sorted members are less than a value.
func countBelow(members []Member, value []byte) int {
	n, _ := slices.BinarySearchFunc(members, value, func(m Member, v []byte) int { return bytes.Compare(m.Value, v) })
	return n
}

// successor returns the least byte string that is greater than a value.
func successor(value []byte) []byte { return append(slices.Clip(value), 0) }
