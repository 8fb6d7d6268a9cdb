package columns

import (
	"math"
	"sort"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
)

const (
	// A segment has at most 1<<rowBits rows. It also ends once its draft has segmentBytes.
	rowBits      = 14
	segmentRows  = 1 << rowBits
	segmentBytes = 8 << 20
	// sampleRows is the distance between the keys of a sorted segment that stay in memory.
	sampleRows = 64
)

// segment is some rows of a table. It never changes, and which of its rows are live is kept apart from it.
type segment struct {
	rows int
	// keys has expr.StringLayout, and no dictionary.
	keys         vector
	times, nodes ints
	expires      ints
	// firstExpiry is the earliest time at which a row expires, in milliseconds.
	firstExpiry int64
	// largest is the size of the largest value.
	largest int
	vectors []vector

	// samples has every sampleRows-th key, and last the last key, if the rows are sorted by key.
	samples texts
	last    string

	// matched remembers the rows of the last key expression that was narrower than the table's.
	matched atomic.Pointer[matchedRows]
}

type matchedRows struct {
	keys   string
	bitmap expr.Bitmap
}

// part is a segment and its live rows.
type part struct {
	*segment
	live expr.Bitmap
	// generation is the writer's generation in which live was last copied. Once that is published, live is shared
	// with a snapshot, and must be copied again before it is changed.
	generation uint64
}

func bitmapOf(flags []bool) expr.Bitmap {
	bitmap := make(expr.Bitmap, expr.Words(len(flags)))
	for row, flag := range flags {
		if flag {
			bitmap.Add(row)
		}
	}
	return bitmap
}

func firstExpiry(expires []int64) int64 {
	first := int64(math.MaxInt64)
	for _, at := range expires {
		if at != 0 {
			first = min(first, at)
		}
	}
	return first
}

// borrowPart returns a part that refers to the present rows of a draft, without encoding them.
func borrowPart(d *draft, fields []field) part {
	s := &segment{
		rows:        d.rows(),
		keys:        borrowVector(expr.StringLayout, expr.String, &d.keys),
		times:       borrowInts(d.times),
		nodes:       borrowInts(d.nodes),
		expires:     borrowInts(d.expires),
		firstExpiry: firstExpiry(d.expires),
		largest:     d.largest,
		vectors:     make([]vector, len(fields)),
	}
	for i, f := range fields {
		s.vectors[i] = borrowVector(expr.JSONLayout, f.kind, &d.cells[i])
	}
	return part{segment: s, live: bitmapOf(d.live)}
}

// sample prepares a segment whose keys are sorted for find.
func (s *segment) sample(keys *texts) {
	for row := 0; row < s.rows; row += sampleRows {
		addText(&s.samples, keys.at(row))
	}
	s.last = string(keys.at(s.rows - 1))
}

// overhead returns the memory that a part takes besides its blobs.
func (p *part) overhead() int64 {
	// A part has two bitmaps, live and matched, and its samples may have twice the capacity that they use.
	const structBytes = 512
	return int64(structBytes + 2*8*len(p.live) + 2*p.samples.size())
}

// outside reports whether the segment is known to have no key with from <= key < to. An empty to is open.
func (s *segment) outside(from, to string) bool {
	return s.samples.len() > 0 && (s.last < from || to != "" && string(s.samples.at(0)) >= to)
}

// rowReader reads single rows of segments, with a small read of the file if they are evicted. What it returns is
// valid until its next call.
type rowReader struct{ offsets, bytes buffer }

// keys returns the keys of a range of rows, as their offsets and the bytes from the first offset on.
func (r *rowReader) keys(s *segment, from, to int) (offsets []uint32, bytes []byte, err error) {
	data, err := s.keys.offsets.slice(4*from, 4*(to+1), &r.offsets)
	if err != nil {
		return nil, nil, err
	}
	offsets = arrayOf[uint32](data)
	bytes, err = s.keys.data.slice(int(offsets[0]), int(offsets[to-from]), &r.bytes)
	return offsets, bytes, err
}

func (r *rowReader) key(s *segment, row int) ([]byte, error) {
	_, key, err := r.keys(s, row, row+1)
	return key, err
}

func (r *rowReader) version(s *segment, row int) (change.Version, error) {
	time, err := s.times.at(row, &r.offsets)
	if err != nil {
		return change.Version{}, err
	}
	node, err := s.nodes.at(row, &r.offsets)
	return versionOf(time, node), err
}

// find returns the row of a key in a sorted segment.
func (r *rowReader) find(s *segment, key string) (row int, found bool, err error) {
	after := sort.Search(s.samples.len(), func(i int) bool { return string(s.samples.at(i)) > key })
	if after == 0 {
		return 0, false, nil
	}
	from := (after - 1) * sampleRows
	count := min(sampleRows, s.rows-from)
	offsets, bytes, err := r.keys(s, from, from+count)
	if err != nil {
		return 0, false, err
	}
	at := func(i int) []byte { return bytes[offsets[i]-offsets[0] : offsets[i+1]-offsets[0]] }
	i := sort.Search(count, func(i int) bool { return string(at(i)) >= key })
	return from + i, i < count && string(at(i)) == key, nil
}
