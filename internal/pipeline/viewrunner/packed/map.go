// Package packed keeps a large map in the catalog, with many entries in each record.
//
// One catalog record and one lookup for each input row would cost a view as much as the load that it follows. A Map is
// therefore a small log-structured merge tree. Each update writes one immutable run, whose entries are sorted by the
// hash of their keys and cut into pages. A Bloom filter for each segment of pages spares the lookup of a new key. Since
// a hash gives the number of its page by itself, a run needs no index, and a Map keeps nothing in memory but the list
// of its runs.
//
// A Map writes nothing itself. It changes its Manifest and returns records, and the caller logs both in one request
// before it uses the Map again. After an error, the caller must start again from the stored Manifest.
//
//	map.go      updates and scans
//	order.go    the hashes of keys, and their order
//	run.go      the stored form of a run
//	filter.go   the Bloom filters
//	compact.go  merging runs, in bounded steps
//	fields.go   byte strings with a length, of which entries are made
package packed

import (
	"bytes"
	"math"
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

// Manifest describes a map. The zero Manifest is an empty map. The JSON names are stored.
type Manifest struct {
	// Seed varies the hashes, so that nobody can choose keys that share a page. It never changes.
	Seed uint64 `json:"seed"`
	// Runs is ordered from the oldest to the newest, whose entries win.
	Runs    []run  `json:"runs,omitempty"`
	LastRun uint64 `json:"last_run,omitzero"`
	// Merge is the merge that is under way, and Obsolete has the merged runs whose records have yet to be deleted.
	Merge    *merge `json:"merge,omitzero"`
	Obsolete []run  `json:"obsolete,omitempty"`
}

// Map is a map from byte strings to byte strings that are not empty. It is not safe for concurrent use.
type Map struct {
	Catalog commitlog.Catalog
	// Prefix starts the keys of all its records.
	Prefix   string
	Manifest *Manifest
}

// Entry is a key and its value. In a run, an empty value is a tombstone.
type Entry struct{ Key, Value []byte }

// Update visits each different key of some items once, in no useful order, and stores the value that visit returns for
// it. Visit gets the key's present value, and the numbers of the key's items in ascending order. An empty value
// stands for none. The result of visit has to be valid only until its next call.
func (m *Map) Update(
	items int, keyOf func(item int) []byte, visit func(key, value []byte, items []int) ([]byte, error),
) ([]commitlog.Record, error) {
	readers := make([]runReader, len(m.Manifest.Runs))
	for i, r := range m.Manifest.Runs {
		readers[len(readers)-1-i] = newRunReader(m, r)
	}
	var changed entryBuffer
	err := m.eachKey(items, keyOf, func(hash uint64, key []byte, same []int) error {
		old, err := lookUp(readers, hash, key)
		if err != nil {
			return err
		}
		value, err := visit(key, old, same)
		if err == nil && !bytes.Equal(value, old) {
			changed.add(hash, key, value)
			if len(changed.ends) == sampleEntries {
				changed.reserve(items)
			}
		}
		return err
	})
	if err != nil || len(changed.ends) == 0 {
		return nil, err
	}
	return m.addRun(&changed)
}

// lookUp returns a key's value in the first run that has the key.
func lookUp(readers []runReader, hash uint64, key []byte) ([]byte, error) {
	probe := probeOf(hash)
	for i := range readers {
		value, found, err := readers[i].get(hash, &probe, key)
		if found || err != nil {
			return value, err
		}
	}
	return nil, nil
}

// addRun stores some entries as the newest run. That takes in the small runs before it, so that single updates do not
// leave a run each.
func (m *Map) addRun(entries *entryBuffer) (records []commitlog.Record, err error) {
	runs := m.Manifest.Runs
	first := len(runs)
	for size := len(entries.data); first > m.Manifest.Merge.end(); first-- {
		older := runs[first-1].Bytes
		if older > max(pageBytes/4, 2*size) || size+older > segmentBytes {
			break
		}
		size += older
	}
	if first < len(runs) {
		newest, err := decodeEntries(nil, entries.data)
		if err != nil {
			return nil, err
		}
		entries, err = m.gather(newest, runs[first:], 0, math.MaxUint64, first > 0)
		if err != nil {
			return nil, err
		}
		for _, absorbed := range runs[first:] {
			records = m.appendDeletions(records, absorbed, 0, absorbed.Segments)
		}
	}
	m.Manifest.Runs = runs[:first]
	if len(entries.ends) > 0 {
		added := m.newRun(len(entries.ends), len(entries.data))
		records = m.appendSegments(records, &added, entries)
		m.Manifest.Runs = append(m.Manifest.Runs, added)
	}
	return records, nil
}

// gather returns the newest entry of each key whose hash is between low and high, inclusive. It takes them from some
// runs, and from newest, whose entries win over those.
func (m *Map) gather(newest []Entry, runs []run, low, high uint64, tombstones bool) (*entryBuffer, error) {
	entries := slices.Grow(newest, expectedEntries(runs, low, high))
	for _, r := range slices.Backward(runs) {
		for page := r.pageOf(low); page <= r.pageOf(high); page++ {
			data, err := m.Catalog.Get(m.pageKey(r, page))
			if err != nil {
				return nil, err
			}
			if entries, err = decodeEntries(entries, data); err != nil {
				return nil, err
			}
		}
	}
	gathered := newEntryBuffer(entries)
	keyOf := func(i int) []byte { return entries[i].Key }
	return gathered, m.eachKey(len(entries), keyOf, func(hash uint64, key []byte, same []int) error {
		if value := entries[same[0]].Value; low <= hash && hash <= high && (tombstones || len(value) > 0) {
			gathered.add(hash, key, value)
		}
		return nil
	})
}

// expectedEntries returns a little more than the likely number of entries in those pages of some runs that have the
// hashes from low to high.
func expectedEntries(runs []run, low, high uint64) (entries int) {
	for _, r := range runs {
		entries += r.Entries * (r.pageOf(high) - r.pageOf(low) + 1) / (r.Segments * r.Pages)
	}
	return entries + entries/8
}

// Scan returns some entries, and the cursor of the next call. The cursor is zero at the start and after the last
// entries. A scan returns each key once that stays in the map while it runs.
func (m *Map) Scan(cursor uint64) (entries []Entry, next uint64, err error) {
	segments := uint64(1)
	for _, r := range m.Manifest.Runs {
		segments += uint64(r.Segments - 1)
	}
	high := cursor + min(math.MaxUint64/segments, math.MaxUint64-cursor)
	gathered, err := m.gather(nil, m.Manifest.Runs, cursor, high, false)
	if err != nil {
		return nil, 0, err
	}
	entries, err = decodeEntries(nil, gathered.data)
	return entries, high + 1, err
}
