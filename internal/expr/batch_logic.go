package expr

// This file has the batch kernels of the operators on conditions, and of the functions that choose an argument.

// batchJunction returns the batchKernel of two operands of "and", or of "or" if the decisive value is true.
func (read logic) batchJunction(decisive bool) batchKernel {
	return func(c *batchCall) bool {
		a, b := c.args[0], c.args[1]
		if a.Layout != BitLayout || b.Layout != BitLayout {
			return false
		}
		out := c.out.startBits(c.rows)
		for i := range out {
			if decisive {
				out[i] = a.trueWord(i) | b.trueWord(i)
			} else {
				out[i] = a.trueWord(i) & b.trueWord(i)
			}
		}
		if (a.Nulls != nil || b.Nulls != nil) && read.keepsNulls() {
			nulls := c.out.ownNulls(c.rows)
			for i := range nulls {
				nulls[i] = (a.nullWord(i) | b.nullWord(i)) &^ (a.wordOf(decisive, i) | b.wordOf(decisive, i))
			}
		}
		return true
	}
}

// removeDecided returns the function that removes the rows in which an operand has the decisive value.
func removeDecided(decisive bool) func(Bitmap, *Column) {
	return func(rows Bitmap, operand *Column) {
		if operand.Layout != BitLayout {
			return
		}
		for i := range rows {
			rows[i] &^= operand.wordOf(decisive, i)
		}
	}
}

// keepsNulls reports whether the logic takes null for unknown, and not for false.
func (read logic) keepsNulls() bool { return read(Value{}).IsNull() }

func (read logic) batchNot(c *batchCall) bool {
	operand := c.args[0]
	if operand.Layout != BitLayout {
		return false
	}
	out := c.out.startBits(c.rows)
	for i := range out {
		out[i] = ^operand.trueWord(i)
	}
	if read.keepsNulls() {
		c.out.inheritNulls(c.rows, operand)
	}
	return true
}

func batchIf(c *batchCall) bool {
	condition := c.args[0]
	if condition.Layout != BitLayout {
		return false
	}
	return c.blend(c.dense(c.args[1], 0), c.dense(c.args[2], 1), condition.trueWord)
}

func batchCoalesce(c *batchCall) bool {
	if len(c.args) != 2 {
		return false
	}
	first := c.dense(c.args[0], 0)
	return c.blend(first, c.dense(c.args[1], 1), func(i int) uint64 { return ^first.nullWord(i) })
}

// blend sets the call's result to a in the rows of a set, which is given word by word, and to b in the others.
func (c *batchCall) blend(a, b *Column, takesA func(word int) uint64) bool {
	switch {
	case a == nil || b == nil || a.Layout != b.Layout:
		return false
	case a.Layout == FloatLayout:
		blend(c.out.startFloats(c.rows), a.Floats, b.Floats, takesA)
	case a.Kind == b.Kind, a.isUntypedExact() && b.isUntypedExact():
		scale := max(a.Scale, b.Scale)
		left, right := c.intsAt(a, scale, 0), c.intsAt(b, scale, 1)
		if left == nil || right == nil {
			return false
		}
		kind := a.Kind
		if a.Kind != b.Kind {
			kind = Any
		}
		blend(c.out.startInts(kind, scale, c.rows), left, right, takesA)
		if a.Places != nil || b.Places != nil || a.Scale != b.Scale {
			blend(c.out.startPlaces(), c.places(a, 0), c.places(b, 1), takesA)
		}
	default:
		return false
	}
	if a.Nulls != nil || b.Nulls != nil {
		nulls := c.out.ownNulls(c.rows)
		for i := range nulls {
			nulls[i] = a.nullWord(i)&takesA(i) | b.nullWord(i)&^takesA(i)
		}
	}
	return true
}

// isUntypedExact reports whether the entries of a column of Ints are numbers that the Kind Any leaves as they are.
func (c *Column) isUntypedExact() bool {
	return c.Kind == Int || c.Kind == Any || c.Kind == Decimal && c.Scale > 0 && c.Places == nil
}

func blend[T any](out, a, b []T, takesA func(word int) uint64) {
	for start := 0; start < len(out); start += 64 {
		word := takesA(start >> 6)
		for row := start; row < min(start+64, len(out)); row++ {
			out[row] = [2]T{b[row], a[row]}[word&1]
			word >>= 1
		}
	}
}
