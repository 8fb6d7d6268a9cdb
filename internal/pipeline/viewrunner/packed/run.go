package packed

// A run divides the hashes into equal ranges, its pages. Some consecutive pages form a segment. These are its records,
// after the map's prefix and with numbers in hexadecimal:
//
//	run(12) segment(6) "f"      the filter of a segment, unless the run has only one page
//	run(12) segment(6) page(2)  the entries of a page in the order of their hashes, each as two fields: key and value
//
// A page or a segment that has no entries has no record.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

const (
	// pageBytes is what a lookup reads. It suits the size of the catalog's blocks.
	pageBytes      = 4 << 10
	segmentBytes   = 256 << 10
	segmentEntries = 4096
	// sampleEntries is how many entries an update adds before it estimates the size of all.
	sampleEntries = 1024
)

// run describes a run. The JSON names are stored.
type run struct {
	ID uint64 `json:"id"`
	// Segments is the number of segments, and Pages the number of pages in each.
	Segments int `json:"segments"`
	Pages    int `json:"pages"`
	// Entries includes Tombstones.
	Entries    int `json:"entries"`
	Tombstones int `json:"tombstones,omitzero"`
	Bytes      int `json:"bytes"`
}

// newRun returns an empty run that is laid out for some entries.
func (m *Map) newRun(entries, size int) run {
	m.Manifest.LastRun++
	segments := 1 + max(entries/segmentEntries, size/segmentBytes)
	return run{ID: m.Manifest.LastRun, Segments: segments, Pages: 1 + size/segments/pageBytes}
}

func (r *run) pageOf(hash uint64) int {
	page, _ := bits.Mul64(hash, uint64(r.Segments*r.Pages))
	return int(page)
}

// firstHash returns the lowest hash of a segment. For the segment after the last it wraps around to zero.
func (r *run) firstHash(segment int) uint64 {
	if segment == r.Segments {
		return 0
	}
	quotient, remainder := bits.Div64(uint64(segment), 0, uint64(r.Segments))
	return quotient + min(remainder, 1)
}

func (r *run) hasFilters() bool { return r.Segments*r.Pages > 1 }

func (m *Map) pageKey(r run, page int) string {
	return fmt.Sprintf("%s%012x%06x%02x", m.Prefix, r.ID, page/r.Pages, page%r.Pages)
}

func (m *Map) filterKey(r run, segment int) string {
	return fmt.Sprintf("%s%012x%06xf", m.Prefix, r.ID, segment)
}

// entryBuffer has encoded entries in the order of their hashes.
type entryBuffer struct {
	data       []byte
	ends       []entryEnd
	tombstones int
}

type entryEnd struct {
	hash uint64
	end  int
}

// newEntryBuffer returns an empty buffer that has room for some entries.
func newEntryBuffer(entries []Entry) *entryBuffer {
	size := 0
	for _, e := range entries {
		size += len(e.Key) + len(e.Value) + 2*binary.MaxVarintLen16
	}
	return &entryBuffer{data: make([]byte, 0, size), ends: make([]entryEnd, 0, len(entries))}
}

func (b *entryBuffer) add(hash uint64, key, value []byte) {
	b.data = AppendField(AppendField(b.data, key), value)
	b.ends = append(b.ends, entryEnd{hash: hash, end: len(b.data)})
	if len(value) == 0 {
		b.tombstones++
	}
}

// reserve makes room for a total number of entries like those that the buffer has, within reason.
func (b *entryBuffer) reserve(entries int) {
	b.data = slices.Grow(b.data, min(len(b.data)*(entries+entries/16)/len(b.ends), 32*segmentBytes))
	b.ends = slices.Grow(b.ends, entries)
}

func decodeEntries(entries []Entry, data []byte) ([]Entry, error) {
	fields := Fields{Rest: data}
	for fields.More() {
		entries = append(entries, Entry{Key: fields.Bytes(), Value: fields.Bytes()})
	}
	return entries, fields.Err()
}

// appendSegments adds entries, which make up whole segments, to a run, and appends their records.
func (m *Map) appendSegments(records []commitlog.Record, r *run, entries *entryBuffer) []commitlog.Record {
	r.Entries += len(entries.ends)
	r.Tombstones += entries.tombstones
	r.Bytes += len(entries.data)
	start := 0
	firstOfSegment := 0
	for i, e := range entries.ends {
		page := r.pageOf(e.hash)
		nextPage := r.Segments * r.Pages
		if i+1 < len(entries.ends) {
			nextPage = r.pageOf(entries.ends[i+1].hash)
		}
		if nextPage == page {
			continue
		}
		records = append(records, commitlog.Record{Key: m.pageKey(*r, page), Value: entries.data[start:e.end:e.end]})
		start = e.end
		if segment := page / r.Pages; nextPage/r.Pages != segment && r.hasFilters() {
			f := newFilter(i + 1 - firstOfSegment)
			for _, member := range entries.ends[firstOfSegment : i+1] {
				p := probeOf(member.hash)
				f.add(&p)
			}
			records = append(records, commitlog.Record{Key: m.filterKey(*r, segment), Value: f})
			firstOfSegment = i + 1
		}
	}
	return records
}

// appendDeletions appends the records that delete a run's segments in the range [from, to).
func (m *Map) appendDeletions(records []commitlog.Record, r run, from, to int) []commitlog.Record {
	for page := from * r.Pages; page < to*r.Pages; page++ {
		records = append(records, commitlog.Record{Key: m.pageKey(r, page)})
		if page%r.Pages == 0 && r.hasFilters() {
			records = append(records, commitlog.Record{Key: m.filterKey(r, page/r.Pages)})
		}
	}
	return records
}

// runReader looks keys up in one run, in the order of their hashes. It reads each record once at most.
type runReader struct {
	m   *Map
	run run
	// filter is that of the segment whose last hash is filterEnd.
	filter    filter
	filterEnd uint64
	// rest has those entries of a page whose hashes are not below the last one that was looked up.
	page int
	rest []byte
}

func newRunReader(m *Map, r run) runReader { return runReader{m: m, run: r, page: -1} }

func (r *runReader) get(hash uint64, p *probe, key []byte) (value []byte, found bool, err error) {
	if r.run.hasFilters() {
		if hash > r.filterEnd || r.filterEnd == 0 {
			segment := r.run.pageOf(hash) / r.run.Pages
			r.filterEnd = r.run.firstHash(segment+1) - 1
			if r.filter, err = r.m.Catalog.Get(r.m.filterKey(r.run, segment)); err != nil {
				return nil, false, err
			}
		}
		if !r.filter.mayHave(p) {
			return nil, false, nil
		}
	}
	if page := r.run.pageOf(hash); page != r.page {
		r.page = page
		if r.rest, err = r.m.Catalog.Get(r.m.pageKey(r.run, page)); err != nil {
			return nil, false, err
		}
	}
	fields := Fields{Rest: r.rest}
	for fields.More() {
		entry := Entry{Key: fields.Bytes(), Value: fields.Bytes()}
		if bytes.Equal(entry.Key, key) {
			return entry.Value, true, fields.Err()
		}
		other := r.m.hash(entry.Key)
		if other > hash {
			break
		}
		if other < hash {
			r.rest = fields.Rest
		}
	}
	return nil, false, fields.Err()
}
