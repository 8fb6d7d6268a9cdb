package expr

// This file has the batch kernels of the comparisons.

import "bytes"

// setNullRows gives the rows in which a packed column is null one result.
func (c *batchCall) setNullRows(column *Column, result bool) {
	if result {
		c.out.bits.unite(column.Nulls)
	} else {
		c.out.bits.Subtract(column.Nulls)
	}
}

// isPacked reports whether a column has an entry for each row, and marks its nulls in a bitmap.
func (c *Column) isPacked() bool { return c.Layout >= StringLayout && c.Codes == nil }

// mirror returns the relation that holds when the operands are swapped.
func (r relation) mirror() relation { return r&equal | r&less<<2 | r&greater>>2 }

// batch is the batchKernel of a comparison.
func (r relation) batch(c *batchCall) bool {
	switch a, b := c.args[0], c.args[1]; {
	case b.constant:
		return r.batchWithConstant(c, a, b.Values[0])
	case a.constant:
		return r.mirror().batchWithConstant(c, b, a.Values[0])
	}
	a, b := c.dense(c.args[0], 0), c.dense(c.args[1], 1)
	if a == nil || b == nil || a.Layout != b.Layout {
		return false
	}
	if a.Layout == FloatLayout {
		markPairs(c.out.startBits(c.rows), a.Floats[:c.rows], b.Floats, r)
	} else if !r.markIntPairs(c, a, b) {
		return false
	}
	c.setNullRows(a, false)
	c.setNullRows(b, false)
	if a.Nulls != nil && b.Nulls != nil && r&equal != 0 {
		for i := range c.out.bits {
			c.out.bits[i] |= a.Nulls[i] & b.Nulls[i]
		}
	}
	return true
}

func (r relation) markIntPairs(c *batchCall, a, b *Column) bool {
	bothExact := a.HoldsExacts() && b.HoldsExacts()
	if !bothExact && familyOf(a.Kind) != familyOf(b.Kind) {
		return false
	}
	scale := max(a.Scale, b.Scale)
	left, right := c.intsAt(a, scale, 0), c.intsAt(b, scale, 1)
	if left == nil || right == nil {
		return false
	}
	markPairs(c.out.startBits(c.rows), left, right, r)
	return true
}

// markPairs adds to out the rows whose two numbers are in a relation. NaN equals itself, and is in no range.
func markPairs[T int64 | float64](out Bitmap, left, right []T, r relation) {
	ifLess, ifEqual, ifGreater, ifNaNs := bit(r&less != 0), bit(r&equal != 0), bit(r&greater != 0), bit(r == equal)
	right = right[:len(left)]
	for row, x := range left {
		y := right[row]
		nans := bit(x != x) & bit(y != y) //nolint:gocritic // Only NaN differs from itself.
		passes := bit(x < y)&ifLess | bit(x == y)&ifEqual | bit(x > y)&ifGreater | nans&ifNaNs
		out[row>>6] |= passes << (row & 63)
	}
}

func (r relation) batchWithConstant(c *batchCall, column *Column, constant Value) bool {
	switch {
	case !column.isPacked() || constant.Failed():
		return false
	case constant.IsNull():
		c.out.startBits(c.rows)
	case column.Layout == StringLayout && constant.kind == String:
		r.markStrings(c, column, constant.text)
	case column.Layout == BitLayout && constant.kind == Bool:
		ifFalse := -uint64(r.test(BoolValue(false), constant).n)
		ifTrue := -uint64(r.test(BoolValue(true), constant).n)
		out := c.out.startBits(c.rows)
		for i := range out {
			out[i] = column.Bits[i]&ifTrue | ^column.Bits[i]&ifFalse
		}
	case column.Layout == IntLayout || column.Layout == FloatLayout:
		m := c.recall(column, r, constant, func(m *memo) bool { return m.addRange(r, constant) })
		if !m.usable {
			return false
		}
		c.markRanges(column, m.ranges)
	default:
		return false
	}
	c.setNullRows(column, r.test(Value{}, constant).IsTrue())
	return true
}

func (r relation) markStrings(c *batchCall, column *Column, text []byte) {
	out := c.out.startBits(c.rows)
	if r != equal {
		for row := range c.wanted.All() {
			out[row>>6] |= bit(r.holds(bytes.Compare(column.TextAt(row), text))) << (row & 63)
		}
		return
	}
	// Identifiers tend to differ in their last bytes or in their middle, and rarely at their start. Testing those
	// without a branch leaves few strings to compare whole.
	size := uint32(len(text))
	all, offsets := column.Text, column.Offsets[:c.rows+1]
	for row := range c.rows {
		start, end := offsets[row], offsets[row+1]
		differs := (end - start) ^ size
		if size > 0 && end >= size {
			differs |= uint32(all[end-1]^text[size-1]) | uint32(all[end-1-size/2]^text[size-1-size/2])
		}
		if differs == 0 && bytes.Equal(all[start:end], text) {
			out.Add(row)
		}
	}
}

// batchIn returns the batchKernel of "in" for a sorted list of constants, none of which is a time.
func batchIn(list []Value) batchKernel {
	derive := func(m *memo) bool {
		m.texts = map[string]struct{}{}
		for _, element := range list {
			if m.layout == StringLayout && element.kind == String {
				m.texts[string(element.text)] = struct{}{}
			}
			if m.layout != StringLayout && !m.addRange(equal, element) {
				return false
			}
		}
		return !times.has(m.kind)
	}
	return func(c *batchCall) bool {
		column := c.args[0]
		if !column.isPacked() || column.Layout == BitLayout {
			return false
		}
		switch m := c.recall(column, equal, Value{}, derive); {
		case !m.usable:
			return false
		case column.Layout == StringLayout:
			out := c.out.startBits(c.rows)
			for row := range c.wanted.All() {
				if _, found := m.texts[string(column.TextAt(row))]; found {
					out.Add(row)
				}
			}
		default:
			c.markRanges(column, m.ranges)
		}
		c.setNullRows(column, len(list) > 0 && list[0].IsNull())
		return true
	}
}

func batchPrefix(c *batchCall) bool {
	column := c.args[0]
	prefix, _ := c.args[1].Constant()
	if !column.isPacked() || column.Layout != StringLayout || prefix.kind != String {
		return false
	}
	out := c.out.startBits(c.rows)
	for row := range c.wanted.All() {
		out[row>>6] |= bit(bytes.HasPrefix(column.TextAt(row), prefix.text)) << (row & 63)
	}
	c.setNullRows(column, false)
	return true
}

func batchExists(c *batchCall) bool {
	if !c.args[0].isPacked() {
		return false
	}
	out := c.out.startBits(c.rows)
	out.fill()
	out.Subtract(c.args[0].Missing)
	return true
}
