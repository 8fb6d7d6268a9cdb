package columns

import (
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// field says what a column holds: the values at a path, read as a kind. A change of a stream's schema that gives a
// path another kind thus asks for another column.
type field struct {
	path []string
	kind expr.Kind
	// names says that the column has the names of each value's members, and no path.
	names bool
}

// fieldOf returns the field of an input, or false for one that every table has, such as the key.
func fieldOf(input *expr.Input) (field, bool) {
	f := field{path: input.Path, kind: input.Type.Kind, names: input.Source == expr.FromNames}
	return f, f.names || input.Source == expr.FromField
}

func (f field) equal(other field) bool {
	return f.kind == other.kind && f.names == other.names && slices.Equal(f.path, other.path)
}

// texts is a list of byte strings. The zero value is empty.
type texts struct {
	// offsets has where each text starts in bytes, and then where the last one ends.
	offsets []uint32
	bytes   []byte
}

func (t *texts) len() int { return max(len(t.offsets)-1, 0) }

func (t *texts) at(i int) []byte { return t.bytes[t.offsets[i]:t.offsets[i+1]] }

func (t *texts) size() int { return 4*len(t.offsets) + len(t.bytes) }

func (t *texts) reset() { *t = texts{offsets: t.offsets[:0], bytes: t.bytes[:0]} }

func addText[T string | []byte](t *texts, text T) {
	if len(t.offsets) == 0 {
		t.offsets = append(t.offsets, 0)
	}
	t.bytes = append(t.bytes, text...)
	t.offsets = append(t.offsets, uint32(len(t.bytes)))
}

func (t *texts) addAll(other *texts) {
	if len(t.offsets) == 0 {
		t.offsets = append(t.offsets, 0)
	}
	shift := uint32(len(t.bytes))
	t.bytes = append(t.bytes, other.bytes...)
	for i := range other.len() {
		t.offsets = append(t.offsets, shift+other.offsets[i+1])
	}
}

// draft gathers the rows of a segment. Until it is reset it only appends, except to live, so a snapshot may refer to
// the rows that it has so far.
type draft struct {
	keys texts
	// times and nodes are the two parts of each row's version.
	times, nodes []int64
	expires      []int64
	// largest is the size of the largest value.
	largest int
	// live is false for a tombstone, and for a row that a later one has replaced.
	live []bool
	// cells has the JSON of each field in each row. That of a missing path is empty.
	cells []texts
}

func newDraft(fields []field) *draft { return &draft{cells: make([]texts, len(fields))} }

func (d *draft) rows() int { return len(d.live) }

func (d *draft) size() int {
	const fixedBytes = 3*8 + 1 // A row has one element in each of times, nodes, expires and live.
	size := d.keys.size() + fixedBytes*d.rows()
	for i := range d.cells {
		size += d.cells[i].size()
	}
	return size
}

func (d *draft) version(row int) change.Version { return versionOf(d.times[row], d.nodes[row]) }

func versionOf(time, node int64) change.Version {
	return change.Version{Time: uint64(time), Node: uint32(node)}
}

// addRow appends all of a row but its cells.
func (d *draft) addRow(row *change.Change) {
	addText(&d.keys, row.Key)
	d.times = append(d.times, int64(row.Version.Time))
	d.nodes = append(d.nodes, int64(row.Version.Node))
	d.expires = append(d.expires, row.Expires)
	d.largest = max(d.largest, len(row.Value))
	d.live = append(d.live, row.Op == change.Put)
}

func (d *draft) addAll(other *draft) {
	d.keys.addAll(&other.keys)
	d.times = append(d.times, other.times...)
	d.nodes = append(d.nodes, other.nodes...)
	d.expires = append(d.expires, other.expires...)
	d.largest = max(d.largest, other.largest)
	d.live = append(d.live, other.live...)
	for i := range d.cells {
		d.cells[i].addAll(&other.cells[i])
	}
}

func (d *draft) reset() {
	d.keys.reset()
	d.times = d.times[:0]
	d.nodes = d.nodes[:0]
	d.expires = d.expires[:0]
	d.largest = 0
	d.live = d.live[:0]
	for i := range d.cells {
		d.cells[i].reset()
	}
}

// full reports whether the draft has no room for some more rows.
func (d *draft) full(more int) bool { return d.rows()+more > segmentRows || d.size() >= segmentBytes }

// picker finds the cells of some fields in documents. It is not safe for concurrent use.
type picker struct {
	paths rawjson.Picker
	// slots has the slot of each field's path, or namesSlot.
	slots []int
	names []byte
}

const namesSlot = -1

func newPicker(fields []field) *picker {
	p := new(picker)
	for _, f := range fields {
		slot := namesSlot
		if !f.names {
			slot = p.paths.Add(f.path)
		}
		p.slots = append(p.slots, slot)
	}
	return p
}

// addCells appends one row's cells to a draft. The document is empty if the row's value is not JSON.
func (p *picker) addCells(d *draft, document []byte) {
	p.paths.Pick(document)
	for i, slot := range p.slots {
		if slot != namesSlot {
			addText(&d.cells[i], p.paths.Value(slot))
			continue
		}
		p.names = rawjson.AppendNames(p.names[:0], rawjson.Trim(document))
		addText(&d.cells[i], p.names)
	}
}

// forget drops the picker's references to the last document, which would keep a whole entry of the log in memory.
func (p *picker) forget() { p.paths.Pick(nil) }
