package aggregate

import (
	"encoding/binary"

	"github.com/freshet-hub/freshet/internal/expr"
)

// counts is the accumulator that counts rows, or values that are not null. Its state is a varint.
type counts struct{ cells []int64 }

func (c *counts) resize(groups int) { c.cells = resizeCells(c.cells, groups) }

func (c *counts) size() int { return 8 * len(c.cells) }

func (c *counts) add(group uint32, _ expr.Value) { c.cells[group]++ }

func (c *counts) addPacked(_ *expr.Column, from groupedRows) bool {
	cells := c.cells
	for _, group := range from.groups {
		cells[group]++
	}
	return true
}

func (c *counts) appendState(dst []byte, group uint32) []byte {
	return binary.AppendVarint(dst, c.cells[group])
}

func (c *counts) merge(group uint32, state *decoder, sign int64) {
	c.cells[group] += sign * state.varint()
}
