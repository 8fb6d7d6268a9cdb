package expr

// This file has the batch kernels of arithmetic and of the conversions between numbers. A kernel gives up at the first
// overflow, and the batch is then computed row by row.

// batch is the batchKernel of an arithmetic operator.
func (op *exactOperator) batch(c *batchCall) bool {
	a, b := c.dense(c.args[0], 0), c.dense(c.args[1], 1)
	var done bool
	switch {
	case a == nil || b == nil:
	case a.HoldsExacts() && b.HoldsExacts():
		done = op.batchExacts(c, a, b)
	case times.has(a.Kind) && times.has(b.Kind):
		kind := timeResult(a.Kind, b.Kind, op.symbol == '-')
		done = (op.symbol == '+' || op.symbol == '-') && times.has(kind) &&
			combineInts(op.symbol, c.out.startInts(kind, 0, c.rows), a.Ints, b.Ints)
	default:
		done = c.combineFloats(op.symbol, a, b)
	}
	if done {
		c.out.inheritNulls(c.rows, a, b)
	}
	return done
}

func (op *exactOperator) batchExacts(c *batchCall, a, b *Column) bool {
	leftScale, rightScale, scale := op.scales(uint8(a.Scale), uint8(b.Scale))
	left, right := c.intsAt(a, int(leftScale), 0), c.intsAt(b, int(rightScale), 1)
	kind := max(a.Kind, b.Kind)
	if a.Kind == Decimal || b.Kind == Decimal {
		kind = Decimal
	}
	if left == nil || right == nil || scale > MaxDigits ||
		!combineInts(op.symbol, c.out.startInts(kind, int(scale), c.rows), left, right) {
		return false
	}
	if a.Places != nil || b.Places != nil {
		leftPlaces, rightPlaces := c.places(a, 0), c.places(b, 1)
		places := c.out.startPlaces()
		for row := range places {
			_, _, places[row] = op.scales(leftPlaces[row], rightPlaces[row])
		}
	}
	return true
}

// combineInts applies an operator to each pair of integers, and returns false if a result does not fit. Each operator
// has a loop of its own, so that the compiler inlines it.
func combineInts(symbol byte, out, left, right []int64) (fits bool) {
	left, right = left[:len(out)], right[:len(out)]
	fits = true
	switch symbol {
	case '+':
		for row := 0; row < len(out) && fits; row++ {
			out[row], fits = add64(left[row], right[row])
		}
	case '-':
		for row := 0; row < len(out) && fits; row++ {
			out[row], fits = subtract64(left[row], right[row])
		}
	case '*':
		for row := 0; row < len(out) && fits; row++ {
			out[row], fits = multiply64(left[row], right[row])
		}
	default:
		for row := 0; row < len(out) && fits; row++ {
			out[row], fits = remainder64(left[row], right[row])
		}
	}
	return fits
}

// combineFloats sets the call's result to an operator's results on two dense columns of numbers, as doubles.
func (c *batchCall) combineFloats(symbol byte, a, b *Column) bool {
	left, right := c.floats(a, 0), c.floats(b, 1)
	if left == nil || right == nil {
		return false
	}
	out := c.out.startFloats(c.rows)
	left, right = left[:len(out)], right[:len(out)]
	switch symbol {
	case '+':
		for row := range out {
			out[row] = left[row] + right[row]
		}
	case '-':
		for row := range out {
			out[row] = left[row] - right[row]
		}
	case '*':
		for row := range out {
			out[row] = left[row] * right[row]
		}
	case '/':
		for row := range out {
			out[row] = left[row] / right[row]
		}
	default:
		return false
	}
	return true
}

func batchDivide(c *batchCall) bool {
	a, b := c.dense(c.args[0], 0), c.dense(c.args[1], 1)
	if a == nil || b == nil || !c.combineFloats('/', a, b) {
		return false
	}
	c.out.inheritNulls(c.rows, a, b)
	return true
}

func batchToDouble(c *batchCall) bool {
	column := c.dense(c.args[0], 0)
	if column == nil {
		return false
	}
	floats := c.floats(column, 0)
	copy(c.out.startFloats(c.rows), floats)
	c.out.inheritNulls(c.rows, column)
	return floats != nil
}

func batchToDecimal(c *batchCall) bool {
	column := c.dense(c.args[0], 0)
	if column == nil || !column.HoldsExacts() {
		return false
	}
	copy(c.out.startInts(Decimal, column.Scale, c.rows), column.Ints)
	if column.Places != nil {
		copy(c.out.startPlaces(), column.Places)
	}
	c.out.inheritNulls(c.rows, column)
	return true
}
