package query

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
)

// Ranker computes the rank of each row of a query: a byte string that sorts as the row does. A rank is the ordered
// encodings of the sort terms followed by the key, each inverted if its order is descending. A Ranker is not safe for
// concurrent use.
type Ranker struct {
	picker rawjson.Picker
	// terms are the query's sort terms, without those that cannot affect the order because the filter fixes their
	// value or an earlier term has the same path. slots holds the picker's slot for each.
	terms []Sort
	slots []int
	// desc means that ties are broken by descending key.
	desc bool
	// fingerprint identifies the sort order. It seeds a token's checksum, so another order refuses the token.
	fingerprint uint32
	// ends holds the offset at which each term ends in the rank that was computed last.
	ends []int

	// after is the rank of the previous page's last row, and afterKey is the offset of the key within it.
	after    []byte
	afterKey int
	// short is set instead of after if the query has a short token.
	short *shortRank
	// opaque means that the caller computes the ranks, and that they have no structure which the Ranker knows.
	opaque bool
}

// NewRanker returns the Ranker for q. It returns ErrToken if q's page token is not valid for q.
func NewRanker(q *Query) (*Ranker, error) {
	r := &Ranker{desc: len(q.Sort) > 0 && q.Sort[len(q.Sort)-1].Desc}
	bounds := boundsOf(q.Filter)
	for _, term := range q.Sort {
		samePath := func(earlier Sort) bool { return slices.Equal(earlier.Path, term.Path) }
		repeated := slices.ContainsFunc(r.terms, samePath)
		if !repeated && !bounds.of(term.Path).pinned() {
			r.terms = append(r.terms, term)
			r.slots = append(r.slots, r.picker.Add(term.Path))
		}
	}
	r.fingerprint = crc32.ChecksumIEEE(fmt.Append(nil, r.terms, r.desc))
	r.ends = make([]int, len(r.terms))
	if q.Token == "" {
		return r, nil
	}
	if err := r.readToken(q.Token); err != nil {
		return nil, err
	}
	return r, nil
}

// NewOpaqueRanker returns a Ranker for a Page whose ranks the caller computes, as for groups. It only reads and writes
// tokens, and accepts those of the same order, which is any text that identifies the meaning of the ranks.
func NewOpaqueRanker(token, order string) (*Ranker, error) {
	r := &Ranker{opaque: true, fingerprint: crc32.ChecksumIEEE([]byte(order))}
	if token == "" {
		return r, nil
	}
	return r, r.readToken(token)
}

// After returns the rank of the previous page's last row. It is nil on the first page, and with a short token.
func (r *Ranker) After() []byte { return r.after }

// validToken reports whether the token holds the rank of a row that could exist. The checksum only catches accidental
// damage, and the token's values are passed to databases, so a forged token must be refused too.
func (r *Ranker) validToken() bool {
	order := r.Order()
	var rank []byte
	for i, value := range order.After {
		if !rawjson.Valid([]byte(value)) {
			return false
		}
		rank = appendTerm(rank, []byte(value), order.Terms[i].Desc)
	}
	return bytes.Equal(rank, r.after[:r.afterKey]) && keyexpr.ValidateKey(order.AfterKey) == nil
}

func appendTerm(dst, value []byte, desc bool) []byte {
	start := len(dst)
	dst = AppendOrdered(dst, value)
	if desc {
		rawjson.Invert(dst[start:])
	}
	return dst
}

func (r *Ranker) checksum(b []byte) uint32 { return crc32.Update(r.fingerprint, crc32.IEEETable, b) }

// AppendRank appends the rank of a row. A nil document is a value that is not JSON.
func (r *Ranker) AppendRank(dst []byte, key string, document []byte) []byte {
	r.picker.Pick(document)
	first := len(dst)
	for i, term := range r.terms {
		dst = appendTerm(dst, r.picker.Value(r.slots[i]), term.Desc)
		r.ends[i] = len(dst) - first
	}
	start := len(dst)
	dst = append(dst, key...)
	dst = append(dst, 0)
	if r.desc {
		rawjson.Invert(dst[start:])
	}
	return dst
}

// resumeKey returns the key of the previous page's last row.
func (r *Ranker) resumeKey() string {
	key := slices.Clone(r.after[r.afterKey : len(r.after)-1])
	if r.desc {
		rawjson.Invert(key)
	}
	return string(key)
}

// Order describes a query's sort order and page token to a database that can sort.
type Order struct {
	Terms []Sort
	// KeyDesc means that ties are broken by descending key.
	KeyDesc bool
	// After holds the values of the sort terms in the previous page's last row, and AfterKey is that row's key. Both
	// are empty on the first page. An array or an object is given as `[]`.
	After    []Operand
	AfterKey string
}

// Order returns the sort order that r ranks by.
func (r *Ranker) Order() Order {
	order := Order{Terms: r.terms, KeyDesc: r.desc}
	if r.after == nil {
		return order
	}
	order.AfterKey = r.resumeKey()
	rest := r.after[:r.afterKey]
	for _, term := range r.terms {
		value := slices.Clone(rest)
		if term.Desc {
			rawjson.Invert(value)
		}
		n := orderedLength(value)
		order.After = append(order.After, fromOrdered(value[:n]))
		rest = rest[n:]
	}
	return order
}
