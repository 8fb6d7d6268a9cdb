package query

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// A page token is, in base64: the format (1 byte), a checksum (4), the length of the key (2), and the rank of the
// page's last row.
//
// A rank holds complete sort values, which can be of any size. A client therefore gets a short token if they are
// large. It holds only the first shortTerms bytes of the sort values, a hash of all of them, and the key. The request
// for the next page reads that key to recover the values. If the row has changed in the meantime, the short token can
// still order every row against it, except one that has the same first bytes and differs after them.
const (
	wholeToken = 1
	shortToken = 2

	shortTerms = 1 << 10
	hashBytes  = 16
)

var (
	// ErrToken is returned for a token that did not come from a query with this sort.
	ErrToken = errors.New("the page token is damaged, or belongs to a query with another sort")
	// ErrPlaceLost is returned when a short token is not enough to decide whether a row was on an earlier page.
	ErrPlaceLost = errors.New("the last row of the previous page has changed, and other rows share the first 1 KiB " +
		"of its sort values, so the next page cannot be found; start again without the token")
)

// shortRank is the part of a rank that a short token holds.
type shortRank struct {
	start, hash []byte
	key         string
}

func hashOf(terms []byte) []byte {
	sum := sha256.Sum256(terms)
	return sum[:hashBytes]
}

func (r *Ranker) token(format byte, rank []byte, key string) string {
	body := append(binary.BigEndian.AppendUint16(nil, uint16(len(key))), rank...)
	token := binary.BigEndian.AppendUint32([]byte{format}, r.checksum(body))
	return base64.RawURLEncoding.EncodeToString(append(token, body...))
}

func (r *Ranker) readToken(text string) error {
	token, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(token) < 7 || binary.BigEndian.Uint32(token[1:]) != r.checksum(token[5:]) {
		return ErrToken
	}
	keyLength := int(binary.BigEndian.Uint16(token[5:]))
	rank := token[7:]
	switch {
	case token[0] == wholeToken && keyLength < len(rank):
		r.after = rank
		r.afterKey = len(rank) - keyLength - 1
		if r.opaque || r.validToken() {
			return nil
		}
	case token[0] == shortToken && !r.opaque && len(rank) == shortTerms+hashBytes+keyLength:
		r.short = &shortRank{
			start: rank[:shortTerms],
			hash:  rank[shortTerms:][:hashBytes],
			key:   string(rank[shortTerms+hashBytes:]),
		}
		if keyexpr.ValidateKey(r.short.key) == nil {
			return nil
		}
	}
	return ErrToken
}

// Short reports whether the query has a short token. A scan cannot seek to such a token, and has to start from the
// beginning.
func (r *Ranker) Short() bool { return r.short != nil }

// follows reports whether a row with this rank sorts after the previous page's last row.
func (r *Ranker) follows(rank []byte, key string) (bool, error) {
	if r.short == nil {
		return bytes.Compare(rank, r.after) > 0, nil
	}
	terms := rank[:len(rank)-len(key)-1]
	order := bytes.Compare(terms[:min(len(terms), shortTerms)], r.short.start)
	switch {
	case order != 0:
		return order > 0, nil
	case key == r.short.key:
		return false, nil
	case bytes.Equal(hashOf(terms), r.short.hash):
		return (key > r.short.key) != r.desc, nil
	}
	return false, ErrPlaceLost
}

// ShortenToken returns a token of q in a form whose size is bounded however large the sort values are.
func ShortenToken(q Query, token string) string {
	if len(token) <= shortTerms {
		return token
	}
	q.Token = token
	r, err := NewRanker(&q)
	if err != nil || r.afterKey <= shortTerms {
		return token
	}
	terms := r.after[:r.afterKey]
	key := r.resumeKey()
	return r.token(shortToken, slices.Concat(terms[:shortTerms], hashOf(terms), []byte(key)), key)
}

// RestoreToken reverses ShortenToken on q's token. It calls get to read the token's row, and leaves q unchanged if
// that row's sort values have changed.
func RestoreToken(q *Query, get func(key string) (change.Change, error)) error {
	if len(q.Token) <= shortTerms {
		return nil
	}
	r, err := NewRanker(q)
	if err != nil || r.short == nil {
		return nil //nolint:nilerr // running the query reports a bad token
	}
	key := r.short.key
	row, err := get(key)
	if err != nil {
		return err
	}
	rank := r.AppendRank(nil, key, row.Document())
	if bytes.Equal(hashOf(rank[:len(rank)-len(key)-1]), r.short.hash) {
		q.Token = r.token(wholeToken, rank, key)
	}
	return nil
}
