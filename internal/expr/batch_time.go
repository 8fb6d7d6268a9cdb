package expr

// This file has the batch kernels of the functions on times. They serve UTC only.

import (
	"math"
	"time"
)

const (
	nanosPerDay = secondsPerDay * 1e9
	// firstMonday is the start of a week, in nanoseconds since 1970.
	firstMonday = 4 * nanosPerDay
	// leastTruncated is the earliest packed time whose century, and so any unit, surely starts at a packed time.
	leastTruncated = math.MinInt64 + 36_600*nanosPerDay
)

// instants returns an argument as a dense column of dates or timestamps, or nil.
func (c *batchCall) instants(arg int) *Column {
	column := c.dense(c.args[arg], 0)
	if column == nil || !instants.has(column.Kind) {
		return nil
	}
	return column
}

// truncateInts sets the call's result to the latest time at or before each of a column's that is a whole number of some
// length from a Monday's start.
func (c *batchCall) truncateInts(column *Column, kind Kind, length int64) bool {
	out := c.out.startInts(kind, 0, c.rows)
	for row, n := range column.Ints[:len(out)] {
		if n < leastTruncated {
			return false
		}
		out[row] = firstMonday + floorTo(n-firstMonday, length)
	}
	c.out.inheritNulls(c.rows, column)
	return true
}

// batchToInstant returns the batchKernel of date() or timestamp().
func batchToInstant(kind Kind) batchKernel {
	return func(c *batchCall) bool {
		column := c.instants(0)
		switch {
		case column == nil:
			return false
		case kind == Date:
			return c.truncateInts(column, Date, nanosPerDay)
		}
		copy(c.out.startInts(kind, 0, c.rows), column.Ints)
		c.out.inheritNulls(c.rows, column)
		return true
	}
}

// batch is the batchKernel of date_trunc.
func (u *truncationUnit) batch(c *batchCall) bool {
	column := c.instants(1)
	switch {
	case column == nil:
		return false
	case u.months == 0:
		return c.truncateInts(column, Timestamp, int64(u.length))
	case !c.truncateInts(column, Timestamp, nanosPerDay):
		return false
	}
	// The calendar is consulted once for each day, as long as the days span no more than the memo.
	const memoDays = 4096
	m := c.recall(column, equal, Value{}, func(m *memo) bool {
		m.days = make([]int64, memoDays)
		m.starts = make([]int64, memoDays)
		return true
	})
	for row, day := range c.out.ints {
		// A day is noted plus one, so that an unused slot matches none.
		slot := day / nanosPerDay & (memoDays - 1)
		if m.days[slot] != day+1 {
			m.days[slot] = day + 1
			m.starts[slot], _, _ = u.truncate(timeValue(Timestamp, day/1e9, 0), time.UTC).Packed()
		}
		c.out.ints[row] = m.starts[slot]
	}
	return true
}
