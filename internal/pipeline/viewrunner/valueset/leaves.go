package valueset

// A leaf's record is named by the store's prefix, the set's number and the leaf's bound, both in hexadecimal. Its value
// is the encoding of its members. A leaf that has no members has no record, and its range passes to the next leaf.

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

const (
	// leafBytes is about the size of a new leaf. A leaf or a tail is split at twice that.
	leafBytes = 1 << 10
	// maxBoundBytes keeps the keys of records short. Values that agree in more bytes than this stay in one leaf.
	maxBoundBytes = 1 << 10
)

// leaf has the members up to a bound that no earlier leaf has. The zero leaf stands for none.
type leaf struct {
	bound   []byte
	members []Member
}

// Apply adds some changes, which are sorted by value and have each value once.
func (s *Set) Apply(changes []Member) error {
	for _, c := range changes[:countBelow(changes, s.cursor)] {
		s.below += c.Count
	}
	var edited []leaf
	for s.number != 0 && len(changes) > 0 && bytes.Compare(changes[0].Value, s.bound) <= 0 {
		l, err := s.leafFrom(changes[0].Value)
		if err != nil {
			return err
		}
		if l.bound == nil {
			l.bound = s.bound
		}
		n := countBelow(changes, successor(l.bound))
		members, err := s.merge(make([]Member, 0, len(l.members)+n), l.members, changes[:n])
		if err != nil {
			return err
		}
		edited, l.members = split(edited, members)
		edited = append(edited, l)
		changes = changes[n:]
	}
	tail, err := s.merge(s.spare[:0], s.tail, changes)
	if err != nil {
		return err
	}
	s.spare = s.tail
	fromLeaves := len(edited)
	s.edited, s.tail = split(edited, tail)
	if len(s.edited) > fromLeaves {
		s.bound = s.edited[len(s.edited)-1].bound
		if s.number == 0 {
			*s.Store.LastSet++
			s.number = *s.Store.LastSet
		}
	}
	for _, l := range s.edited {
		record := commitlog.Record{Key: s.leafKey(l.bound), Value: AppendMembers(nil, l.members)}
		s.Store.Records = append(s.Store.Records, record)
	}
	return nil
}

// merge appends some members with changes applied to them, and counts those changes.
func (s *Set) merge(dst, members, changes []Member) ([]Member, error) {
	for _, c := range changes {
		n := countBelow(members, c.Value)
		dst = append(dst, members[:n]...)
		members = members[n:]
		s.length += c.Count
		if len(members) > 0 && bytes.Equal(members[0].Value, c.Value) {
			c.Count += members[0].Count
			c.Payload = members[0].Payload
			members = members[1:]
			s.distinct--
		}
		if c.Count < 0 {
			return nil, fmt.Errorf("a value is retracted that was never added: %w", change.ErrCorrupt)
		}
		if c.Count > 0 {
			dst = append(dst, c)
			s.distinct++
		}
	}
	return append(dst, members...), nil
}

// split appends leaves for the first of some members if there are too many, and returns the others.
func split(leaves []leaf, members []Member) (_ []leaf, rest []Member) {
	remaining := 0
	for _, m := range members {
		remaining += m.size()
	}
	var start, size int
	for i := 0; i+1 < len(members) && remaining > 2*leafBytes; i++ {
		size += members[i].size()
		if size < leafBytes {
			continue
		}
		if bound := between(members[i].Value, members[i+1].Value); len(bound) <= maxBoundBytes {
			leaves = append(leaves, leaf{bound: bound, members: members[start : i+1]})
			start = i + 1
			remaining -= size
			size = 0
		}
	}
	return leaves, members[start:]
}

func (m Member) size() int { return len(m.Value) + len(m.Payload) + 3 }

// between returns a short byte string that is not less than low, and is less than high.
func between(low, high []byte) []byte {
	common := 0
	for common < len(low) && low[common] == high[common] {
		common++
	}
	if common+1 < len(high) {
		return high[:common+1]
	}
	return low
}

func (s *Set) leafKey(bound []byte) string {
	return fmt.Sprintf("%s%012x%x", s.Store.Prefix, s.number, bound)
}

// leafFrom returns the first leaf whose bound is not less than a value.
func (s *Set) leafFrom(value []byte) (leaf, error) {
	stored, err := s.firstStored(commitlog.Span{From: s.leafKey(value), To: s.leafKey(nil) + "\xff"})
	n, _ := s.findEdited(value)
	for _, l := range s.edited[n:] {
		if stored.bound != nil && bytes.Compare(stored.bound, l.bound) < 0 {
			break
		}
		if len(l.members) > 0 {
			return l, err
		}
	}
	return stored, err
}

// leafBefore returns the last leaf whose bound is less than a value.
func (s *Set) leafBefore(value []byte) (leaf, error) {
	stored, err := s.firstStored(commitlog.Span{From: s.leafKey(nil), To: s.leafKey(value), Reverse: true})
	n, _ := s.findEdited(value)
	for _, l := range slices.Backward(s.edited[:n]) {
		if bytes.Compare(stored.bound, l.bound) > 0 {
			break
		}
		if len(l.members) > 0 {
			return l, err
		}
	}
	return stored, err
}

func (s *Set) findEdited(bound []byte) (index int, found bool) {
	return slices.BinarySearchFunc(s.edited, bound, func(l leaf, b []byte) int { return bytes.Compare(l.bound, b) })
}

// firstStored returns the first leaf of a span of the catalog that Apply has not changed.
func (s *Set) firstStored(span commitlog.Span) (first leaf, err error) {
	prefixLength := len(s.leafKey(nil))
	scanErr := s.Store.Catalog.Scan(span, func(r commitlog.Record) bool {
		var bound []byte
		if bound, err = hex.DecodeString(r.Key[prefixLength:]); err != nil {
			return false
		}
		if _, edited := s.findEdited(bound); edited {
			return true
		}
		first.bound = bound
		first.members, err = DecodeMembers(nil, r.Value)
		return false
	})
	if err != nil {
		return leaf{}, err
	}
	return first, scanErr
}
