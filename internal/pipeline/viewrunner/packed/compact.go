package packed

// Runs of about the same size are merged once there are enough of them (size-tiered compaction). A merge writes one
// segment in each step, and the manifest says how far it has come, so it goes on after a crash and leaves no garbage.

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

const (
	// mergeRuns is the fewest runs that are merged to save lookups.
	mergeRuns = 8
	// overdueRuns is the number of runs at which merging should come before further updates.
	overdueRuns = 40
	// deletedSegments is how many segments of an obsolete run one step deletes.
	deletedSegments = 32
)

// merge describes the merge of Manifest.Runs[From:To]. The JSON names are stored.
type merge struct {
	From   int `json:"from"`
	To     int `json:"to"`
	Output run `json:"output"`
	// Written is the number of the output's segments that are stored.
	Written int `json:"written"`
}

// end returns the index of the first run that may be replaced during the merge, which may be nil.
func (m *merge) end() int {
	if m == nil {
		return 0
	}
	return m.To
}

// NeedsCompaction reports whether Compact has work to do.
func (m *Map) NeedsCompaction() bool {
	return m.Manifest.Merge != nil || len(m.Manifest.Obsolete) > 0 || m.firstToMerge() >= 0
}

// Overdue reports whether compaction has fallen so far behind that lookups suffer.
func (m *Map) Overdue() bool { return len(m.Manifest.Runs) >= overdueRuns && m.NeedsCompaction() }

// firstToMerge returns the index of the run that should be merged with all newer ones, or -1.
func (m *Map) firstToMerge() int {
	runs := m.Manifest.Runs
	first := -1
	var entries, tombstones int
	for i, r := range slices.Backward(runs) {
		if len(runs)-i >= mergeRuns && 3*r.Entries <= entries {
			first = i
		}
		entries += r.Entries
		tombstones += r.Tombstones
	}
	// Only a merge of all runs frees the space of deleted keys.
	if 3*tombstones > entries {
		return 0
	}
	return first
}

// Compact does one bounded step of compaction. It may be called only if NeedsCompaction.
func (m *Map) Compact() ([]commitlog.Record, error) {
	manifest := m.Manifest
	if len(manifest.Obsolete) > 0 {
		return m.deleteObsolete(), nil
	}
	if manifest.Merge == nil {
		m.startMerge()
	}
	work := manifest.Merge
	inputs := manifest.Runs[work.From:work.To]
	low := work.Output.firstHash(work.Written)
	high := work.Output.firstHash(work.Written+1) - 1
	entries, err := m.gather(nil, inputs, low, high, work.From > 0)
	if err != nil {
		return nil, err
	}
	records := m.appendSegments(nil, &work.Output, entries)
	work.Written++
	if work.Written == work.Output.Segments {
		manifest.Obsolete = slices.Clone(inputs)
		manifest.Runs = slices.Delete(manifest.Runs, work.From, work.To)
		if work.Output.Entries > 0 {
			manifest.Runs = slices.Insert(manifest.Runs, work.From, work.Output)
		}
		manifest.Merge = nil
	}
	return records, nil
}

func (m *Map) startMerge() {
	first := m.firstToMerge()
	var entries, size int
	for _, r := range m.Manifest.Runs[first:] {
		entries += r.Entries
		size += r.Bytes
	}
	m.Manifest.Merge = &merge{From: first, To: len(m.Manifest.Runs), Output: m.newRun(entries, size)}
}

// deleteObsolete deletes the last segments of the obsolete runs.
func (m *Map) deleteObsolete() (records []commitlog.Record) {
	manifest := m.Manifest
	for room := deletedSegments; room > 0 && len(manifest.Obsolete) > 0; {
		r := &manifest.Obsolete[0]
		// A run that is cut to one segment would seem to have no filters, so the last two go together.
		kept := r.Segments - room
		if kept < 2 {
			kept = 0
		}
		records = m.appendDeletions(records, *r, kept, r.Segments)
		room -= r.Segments - kept
		r.Segments = kept
		if kept == 0 {
			manifest.Obsolete = manifest.Obsolete[1:]
		}
	}
	return records
}
