package aggregate

import (
	"hash/crc32"

	"github.com/freshet-hub/freshet/internal/expr"
)

// Sink takes entries. It may not keep the bytes that it is given.
type Sink interface {
	Add(key, value []byte) error
}

// SinkFunc is a function as a Sink.
type SinkFunc func(key, value []byte) error

// Add calls f.
func (f SinkFunc) Add(key, value []byte) error { return f(key, value) }

const (
	// maxTableBytes keeps the offsets in a table within 32 bits.
	maxTableBytes = 1 << 30
	// maxCopiedBytes limits the text that a table may copy from one column of a batch.
	maxCopiedBytes = 4 << 20
)

// Table aggregates batches of rows in memory. It is not safe for concurrent use.
type Table struct {
	plan      *Plan
	limit     int
	sinks     []Sink
	hashTable *crc32.Table
	projector *Projector
	// spreadsValues says that the sink of a set's entry depends on its value, and not on its group.
	spreadsValues bool
	// rowBytes is about the most that one row adds to the table, besides its text. With many calls, a batch of new
	// groups would pass the limit many times over, so it is taken in parts.
	rowBytes int

	groups keyIndex
	states states
	sets   []countedValues
	// flushed says that some entries have gone to the sink.
	flushed bool

	grouper  grouper
	expander expr.Expander
	// selected has the rows of the current batch, and present those of them in which some column is not null.
	selected, present groupedRows
	all               expr.Bitmap
	value             []byte
	outgoing          outgoing
}

// NewTable returns an empty Table of a grouped plan. Whenever the table nears some bytes of memory, it moves its
// entries to a sink. Those come in no order, so the sink is mostly an external sort. If there are several sinks,
// all entries of a group go to the one at the same index, in every table.
func (p *Plan) NewTable(memory int, sinks ...Sink) *Table {
	t := &Table{
		plan: p,
		// The slices of a table may have twice the capacity that they use.
		limit:     min(memory/2, maxTableBytes),
		sinks:     sinks,
		hashTable: crc32.MakeTable(crc32.Castagnoli),
		projector: p.NewProjector(),
		groups:    newKeyIndex(),
		states:    p.newStates(),
	}
	const cellBytes = 40
	t.rowBytes = cellBytes * (len(p.sets) + min(p.groups, 1)*len(p.parts))
	for _, r := range p.programs[:p.groups] {
		t.grouper.kinds = append(t.grouper.kinds, r.kind)
	}
	for _, set := range p.sets {
		t.sets = append(t.sets, countedValues{kind: set.kind, index: newKeyIndex(), packs: true})
	}
	for _, k := range p.calls {
		if k.countsDistinct {
			t.sets[k.set].packs = false
		}
	}
	return t
}

// Add adds the selected rows of a batch, which has a column for each of the plan's inputs. A nil selection means all
// rows. The error is a *RowError or the sink's, and the table cannot be used after it.
func (t *Table) Add(columns []expr.Column, rows int, selection expr.Bitmap) error {
	t.all = t.all.Reset(rows, selection)
	return expr.InParts(t.all, func(part expr.Bitmap) error {
		if err := t.add(columns, rows, part); err != nil {
			return err
		}
		// The last quarter of the table is left for counting the packed values, which may prove to be few.
		if t.size() > t.limit/4*3 {
			if err := t.unpackAll(); err != nil {
				return err
			}
		}
		if t.size() > t.limit {
			return t.Flush()
		}
		return nil
	})
}

func (t *Table) add(columns []expr.Column, rows int, selection expr.Bitmap) error {
	count := selection.Count()
	if count == 0 {
		return nil
	}
	if len(t.plan.programs) == 0 {
		// A plain count needs no list of the rows.
		t.addOnlyGroup()
		t.states.accumulators[0].(*counts).cells[0] += int64(count)
		return nil
	}
	if count > 1 && count*t.rowBytes > max(t.limit, maxCopiedBytes) {
		return expr.ErrBatchTooLarge
	}
	results, err := t.projector.Eval(columns, rows, selection)
	if err != nil {
		return err
	}
	for _, column := range results {
		if count > 1 && count*longestSharedText(column) > maxCopiedBytes {
			return expr.ErrBatchTooLarge
		}
	}
	t.selected.rows = appendRows(t.selected.rows[:0], selection)
	terms := results[:t.plan.groups]
	t.selected.groups = t.grouper.appendGroups(t.selected.groups[:0], &t.groups, terms, t.selected.rows)
	t.states.resize(t.groups.keys.len())
	t.states.accumulators[0].addPacked(nil, t.selected)
	for i, part := range t.plan.parts[1:] {
		t.accumulate(t.states.accumulators[i+1], results[part.program], rows)
	}
	for i, set := range t.plan.sets {
		if err := t.addToSet(i, results[set.program]); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) addToSet(set int, column *expr.Column) error {
	values := &t.sets[set]
	from := t.withoutNulls(column)
	if values.packs && values.addPacked(column, from) {
		return nil
	}
	if err := t.unpack(set); err != nil {
		return err
	}
	values.addCounted(column, from)
	return nil
}

func (t *Table) unpackAll() error {
	for set := range t.sets {
		if err := t.unpack(set); err != nil {
			return err
		}
	}
	return nil
}

// addOnlyGroup makes sure that a table without group_by has its one group.
func (t *Table) addOnlyGroup() {
	t.selected.groups = t.grouper.lookUp(t.selected.groups[:0], &t.groups, nil, []uint16{0})
	t.states.resize(1)
}

func (t *Table) accumulate(a accumulator, column *expr.Column, rows int) {
	if dense := t.expander.Expand(column, rows); dense != nil {
		column = dense
	}
	from := t.withoutNulls(column)
	if column.Codes == nil && a.addPacked(column, from) {
		return
	}
	for i, row := range from.rows {
		a.add(from.groups[i], column.At(int(row)))
	}
}

// withoutNulls returns the selected rows in which a column is not null.
func (t *Table) withoutNulls(column *expr.Column) groupedRows {
	hasBitmap := column.Layout != expr.ValueLayout && column.Layout != expr.JSONLayout
	if hasBitmap && column.Nulls == nil {
		return t.selected
	}
	rows := resizeCells(t.present.rows[:0], len(t.selected.rows))
	groups := resizeCells(t.present.groups[:0], len(rows))
	kept := 0
	for i, row := range t.selected.rows {
		rows[kept] = row
		groups[kept] = t.selected.groups[i]
		if !column.IsNull(int(row)) {
			kept++
		}
	}
	t.present = groupedRows{rows[:kept], groups[:kept]}
	return t.present
}

func (t *Table) size() int {
	size := t.groups.size() + t.states.size()
	for i := range t.sets {
		size += t.sets[i].size()
	}
	return size
}
