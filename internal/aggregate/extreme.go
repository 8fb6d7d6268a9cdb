package aggregate

import (
	"bytes"

	"github.com/freshet-hub/freshet/internal/expr"
)

// extremes is the accumulator of a minimum or a maximum. Its state is the sort key of the best value, which is empty
// if there is none. It cannot retract, so a retractable plan does not use it.
type extremes struct {
	kind     expr.Kind
	greatest bool
	cells    []extremeCell
	// keys holds the cells' keys, and those that longer ones have replaced.
	keys      []byte
	candidate []byte
}

type extremeCell struct {
	// The key of the best value is at start in extremes.keys, where a longer one may take up to room bytes.
	start, length, room uint32
	// bound is the rank of the best packed value that the group has seen in columns of one format, which is a kind and
	// a scale. A value of that format needs no sort key unless it beats the bound. The format is zero at first.
	format uint32
	bound  int64
}

func (e *extremes) resize(groups int) {
	e.cells = resizeCells(e.cells, groups)
	if groups == 0 {
		e.keys = e.keys[:0]
	}
}

func (e *extremes) size() int { return 24*len(e.cells) + len(e.keys) }

func (e *extremes) best(group uint32) []byte {
	cell := &e.cells[group]
	return e.keys[cell.start:][:cell.length]
}

func (e *extremes) add(group uint32, v expr.Value) {
	e.candidate = expr.AppendSortKey(e.candidate[:0], v, e.kind)
	e.offer(group, e.candidate)
}

// offer keeps a sort key if it beats the group's best.
func (e *extremes) offer(group uint32, key []byte) {
	cell := &e.cells[group]
	isGreater := bytes.Compare(key, e.best(group)) > 0
	if cell.length > 0 && isGreater != e.greatest {
		return
	}
	cell.length = uint32(len(key))
	if cell.length > cell.room {
		cell.room = max(cell.length, 2*cell.room)
		cell.start = uint32(len(e.keys))
		e.keys = resizeCells(e.keys, len(e.keys)+int(cell.room))
	}
	copy(e.keys[cell.start:], key)
}

func (e *extremes) addPacked(column *expr.Column, from groupedRows) bool {
	isDouble := column.Layout == expr.FloatLayout
	if !isDouble && column.Layout != expr.IntLayout {
		return false
	}
	format := uint32(column.Kind) | uint32(column.Scale)<<8
	// Inverting the bits reverses the order, so that the better value is always the lesser.
	var invert int64
	if e.greatest {
		invert = -1
	}
	for i, row := range from.rows {
		var rank int64
		if isDouble {
			rank = expr.RankOfDouble(column.Floats[row]) ^ invert
		} else {
			rank = column.Ints[row] ^ invert
		}
		if cell := &e.cells[from.groups[i]]; rank < cell.bound || cell.format != format {
			cell.format = format
			cell.bound = rank
			e.add(from.groups[i], column.Entry(int(row)))
		}
	}
	return true
}

func (e *extremes) appendState(dst []byte, group uint32) []byte {
	return appendBytes(dst, e.best(group))
}

func (e *extremes) merge(group uint32, state *decoder, _ int64) {
	if key := state.bytes(); len(key) > 0 {
		e.offer(group, key)
	}
}
