package query

import (
	"bytes"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// AppendOrdered appends the ordered encoding of a JSON value, which must have no whitespace around it. An empty value
// is encoded as null. Encodings compare as bytes as the values do in a query, and none is a prefix of another.
func AppendOrdered(dst, value []byte) []byte { return rawjson.AppendOrdered(dst, value) }

func (o Operand) ordered() []byte { return AppendOrdered(nil, []byte(o)) }

// KindRange returns the range that holds the encodings of one kind of scalar.
func KindRange(kind Kind) Range {
	starts := [...]byte{rawjson.TagNull, rawjson.TagFalse, rawjson.TagNegative, rawjson.TagString, rawjson.TagComposite}
	return Range{[]byte{starts[kind]}, []byte{starts[kind+1]}}
}

// Range is the set of byte strings from From, inclusive, to To, exclusive. An empty To means no upper bound.
type Range struct{ From, To []byte }

// Contains reports whether b lies in r.
func (r Range) Contains(b []byte) bool {
	return bytes.Compare(b, r.From) >= 0 && (len(r.To) == 0 || bytes.Compare(b, r.To) < 0)
}

func (r Range) empty() bool { return !r.Contains(r.From) }

// Intersect returns the byte strings that lie in both.
func (r Range) Intersect(other Range) Range {
	if bytes.Compare(other.From, r.From) > 0 {
		r.From = other.From
	}
	if len(r.To) == 0 || len(other.To) > 0 && bytes.Compare(other.To, r.To) < 0 {
		r.To = other.To
	}
	return r
}

// PrefixRange returns the range of the byte strings that start with prefix.
func PrefixRange(prefix []byte) Range {
	end := bytes.Clone(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) > 0 {
		end[len(end)-1]++
	}
	return Range{prefix, end}
}

// Passing returns the range of ordered encodings that pass f. The evaluator, the index planner and the drivers'
// pushdown all use it, so they cannot disagree.
func (f Compare) Passing() Range {
	equal := PrefixRange(f.Operand.ordered())
	r := KindRange(f.Operand.Kind())
	switch f.Op {
	case EQ:
		r = equal
	case GT:
		r.From = equal.To
	case GTE:
		r.From = equal.From
	case LT:
		r.To = equal.From
	case LTE:
		r.To = equal.To
	}
	return r
}

// Passing returns the range of the encodings that pass f.
func (f Prefix) Passing() Range { return PrefixRange(rawjson.AppendOrderedPrefix(nil, []byte(f.Text))) }
