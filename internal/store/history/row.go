package history

// A companion has three kinds of rows. All are puts, so that no driver purges them.
//
//	row       key                            value
//	version   "k" id "\x01" time version     record
//	base      "k" id "\x01"                  record
//	index     "t" time version hash          silent(1) size(uvarint) key
//
// A version row is one change. A base row is the last version of a key that is older than what is kept. The index
// rows list the version rows of all keys in order of time. Times, versions and hashes are hexadecimal, of fixed width.
//
// An id is the key itself. If the key is too long for that, the id is its head, "\x02" and a hash of the whole, and
// the record has the rest of the key. No key has a control character, so the rows of one key lie together, and the
// rows of a range of keys lie in a range.
//
//	record: silent(1) time(8) length(uvarint) rest of the key, then the change as change.AppendState writes it
//
// The checkpoint has the version of this format.

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

const (
	// The version rows and the base rows lie in [keyRows, keyRowsEnd), and the index rows after indexRows.
	keyRows    = "k"
	keyRowsEnd = "l"
	indexRows  = "t"

	// headBytes is the length from which a key is cut.
	headBytes = 400
	// A version row's key ends in versionDigits digits. A stamp has those and the hash of the key.
	timeDigits    = 16
	versionDigits = timeDigits + 2*change.VersionSize
	stampDigits   = versionDigits + 16
)

// Instant is a time in nanoseconds since 1970, as a version has it.
type Instant uint64

func instantOf(t time.Time) Instant { return Instant(change.VersionAt(t).Time) }

// Wall returns the instant as a time.
func (i Instant) Wall() time.Time { return change.Version{Time: uint64(i)}.Wall() }

// digits returns the start of the stamps of an instant.
func (i Instant) digits() string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(i)))
}

// Record is one version of a key.
type Record struct {
	change.Change
	// Time is when the change took effect. That is the time of its version, with three exceptions. All changes that got
	// their versions in one commit have the time of the first, so that no instant falls inside a commit. An expiry,
	// whose version is that of the put, has the time at which it was logged. And a late change is never earlier than
	// a record that it replaces.
	Time Instant
	// silent marks a record that only restates a value, for a new schema or in a resync. It is read by "at", but is not
	// listed as a change.
	silent bool
}

// supersedes reports whether a record gives its key a later value than another does, which may be the zero Record. An
// expiry never does, since the put says by itself when it expires, and a late put may be newer although it is earlier.
func (r *Record) supersedes(other *Record) bool {
	if r.Key == "" || r.Op == change.Expire {
		return false
	}
	return r.Time > other.Time || r.Time == other.Time && r.Version.After(other.Version)
}

// Stamp is the position of a record in the order of history: by time, then by version, then by a hash of the key.
type Stamp string

// Stamp returns the record's position.
func (r *Record) Stamp() Stamp {
	binaryForm := binary.BigEndian.AppendUint64(make([]byte, 0, stampDigits/2), uint64(r.Time))
	binaryForm = r.Version.AppendBytes(binaryForm)
	binaryForm = binary.BigEndian.AppendUint64(binaryForm, xxhash.Sum64String(r.Key))
	return Stamp(hex.EncodeToString(binaryForm))
}

// Valid reports whether s has the form of a stamp.
func (s Stamp) Valid() bool {
	return len(s) == stampDigits && strings.Trim(string(s), "0123456789abcdef") == ""
}

// time returns the time of a valid stamp.
func (s Stamp) time() Instant {
	binaryForm, _ := hex.DecodeString(string(s[:timeDigits])) // A valid stamp is hexadecimal.
	return Instant(binary.BigEndian.Uint64(binaryForm))
}

// headOf returns the part of a key, or of a bound of keys, that the keys of its rows have.
func headOf(key string) string {
	end := min(headBytes, len(key))
	for end < len(key) && !utf8.RuneStart(key[end]) {
		end++
	}
	return key[:end]
}

// baseKey returns the key of a key's base row, with which those of its version rows start.
func baseKey(key string) string {
	head := headOf(key)
	if head == key {
		return keyRows + key + "\x01"
	}
	digest := sha256.Sum256([]byte(key))
	return keyRows + head + "\x02" + hex.EncodeToString(digest[:16]) + "\x01"
}

// pastKey returns a bound that follows all the rows of a key.
func pastKey(key string) string { return baseKey(key) + "g" }

func versionKey(key string, stamp Stamp) string { return baseKey(key) + string(stamp[:versionDigits]) }

func indexKey(stamp Stamp) string { return indexRows + string(stamp) }

func isBase(rowKey string) bool { return strings.HasSuffix(rowKey, "\x01") }

// rowBounds returns a range that has the version rows and the base rows of an expression's keys.
func rowBounds(keys keyexpr.Expr) (from, to string) {
	if keys.IsKey() {
		return baseKey(keys.String()), pastKey(keys.String())
	}
	from, to = keys.Bounds()
	from = keyRows + headOf(from)
	switch head := headOf(to); {
	case to == "":
		return from, keyRowsEnd
	case head != to:
		return from, keyRows + head + "\x03"
	}
	return from, keyRows + to
}

func silentByte(silent bool) byte {
	if silent {
		return 1
	}
	return 0
}

// row returns a row that has the record under a key. A driver stores it only if the row's version is the newest.
func (r *Record) row(rowKey string, version change.Version) *change.Change {
	rest := r.Key[len(headOf(r.Key)):]
	value := make([]byte, 0, len(rest)+len(r.ContentType)+len(r.Value)+48)
	value = binary.BigEndian.AppendUint64(append(value, silentByte(r.silent)), uint64(r.Time))
	value = append(binary.AppendUvarint(value, uint64(len(rest))), rest...)
	return &change.Change{Op: change.Put, Key: rowKey, Value: r.AppendState(value), Version: version}
}

// appendRows appends the record's version row and its index row.
func (r *Record) appendRows(rows []*change.Change) []*change.Change {
	stamp := r.Stamp()
	value := append(make([]byte, 0, len(r.Key)+5), silentByte(r.silent))
	value = append(binary.AppendUvarint(value, uint64(len(r.Value))), r.Key...)
	index := &change.Change{Op: change.Put, Key: indexKey(stamp), Value: value, Version: r.Version}
	return append(rows, r.row(versionKey(r.Key, stamp), r.Version), index)
}

// decodeRecord reads a version row or a base row. The record's value shares memory with the row's.
func decodeRecord(row *change.Change) (Record, error) {
	const fixedBytes = 9
	headEnd := strings.IndexAny(row.Key, "\x01\x02")
	if headEnd < len(keyRows) || len(row.Value) < fixedBytes {
		return Record{}, change.ErrCorrupt
	}
	length, size := binary.Uvarint(row.Value[fixedBytes:])
	if size <= 0 || length > uint64(len(row.Value)-fixedBytes-size) {
		return Record{}, change.ErrCorrupt
	}
	rest := row.Value[fixedBytes+size:]
	r := Record{Time: Instant(binary.BigEndian.Uint64(row.Value[1:])), silent: row.Value[0] != 0}
	r.Key = strings.Clone(row.Key[len(keyRows):headEnd]) + string(rest[:length])
	err := r.DecodeState(rest[length:])
	return r, err
}

// reference names a version row, and says what it costs to fetch.
type reference struct {
	stamp  Stamp
	key    string
	size   int
	silent bool
}

func (r *Record) reference() reference {
	return reference{stamp: r.Stamp(), key: r.Key, size: len(r.Value), silent: r.silent}
}

// decodeReference reads an index row.
func decodeReference(row *change.Change) (reference, error) {
	stamp := Stamp(strings.Clone(row.Key[len(indexRows):]))
	if len(stamp) != stampDigits || len(row.Value) == 0 {
		return reference{}, change.ErrCorrupt
	}
	size, width := binary.Uvarint(row.Value[1:])
	if width <= 0 {
		return reference{}, change.ErrCorrupt
	}
	return reference{stamp: stamp, key: string(row.Value[1+width:]), size: int(size), silent: row.Value[0] != 0}, nil
}
