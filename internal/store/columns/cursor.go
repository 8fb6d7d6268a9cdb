package columns

import (
	"context"
	"runtime"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/store/batch"
)

const (
	batchRows = 8192
	// singleReads is how many keys or versions of a segment are read singly before all of them are.
	singleReads = 32
	// yieldInterval is how often a worker offers its thread to others, so that a write need not wait for the end of a
	// time slice. To offer it after each segment would add a sixth to the cache's share of a scan.
	yieldInterval = 500 * time.Microsecond
)

// cursor is one worker of a scan. It implements batch.Data for the batch at which it stands.
type cursor struct {
	scan    *scan
	segment *segment
	// The batch has the segment's rows with from <= row < to.
	from, to int
	// readers has a reader for each input, and cut says which of them have the batch's column.
	readers []vectorReader
	cut     []bool
	// changedAt is the segment's times as a vector.
	changedAt vector

	// single reads keys and versions until the segment has had singleReads such reads. After that, keys has all the
	// keys, and times and nodes have the stored numbers of all the versions.
	single                 rowReader
	keyReads, versionReads int
	keys                   vectorReader
	times, nodes           []byte

	// The next group is reused from segment to segment.
	timeSpare, nodeSpare, expirySpare, bloomSpare buffer
	expiries                                      []int64
	live                                          expr.Bitmap

	// err is the first failure to read.
	err error
}

func (c *cursor) run(ctx context.Context, worker int, visit batch.Visit) error {
	b := &batch.Batch{Data: c}
	size := batchRows
	if limit := c.scan.request.MaxRows; limit > 0 {
		size = min(size, 64*expr.Words(limit)) // A batch has to start at a word of the segment's bitmaps.
	}
	yielded := time.Now()
	for next := c.scan.take(); next != nil; next = c.scan.take() {
		c.moveTo(next.segment)
		if !c.scan.mayPass(c) {
			b.Skipped += next.rows
			continue
		}
		live := c.wanted(next)
		for c.from = 0; c.from < c.segment.rows && live != nil && c.err == nil; c.from = c.to {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			c.to = min(c.from+size, c.segment.rows)
			b.Rows = c.to - c.from
			b.Live = live[c.from/64 : expr.Words(c.to)]
			switch b.Count() {
			case 0:
				continue
			case b.Rows:
				b.Live = nil
			}
			clear(c.cut)
			// A visitor may have failed only because it was given arbitrary values.
			if err := visit(worker, b); err != nil && c.err == nil {
				return err
			}
			b.Skipped = 0
		}
		if c.err != nil {
			return c.err
		}
		if time.Since(yielded) > yieldInterval {
			runtime.Gosched()
			yielded = time.Now()
		}
	}
	return nil
}

// moveTo forgets all that was read of the last segment.
func (c *cursor) moveTo(s *segment) {
	c.segment = s
	c.changedAt = vector{}
	c.keyReads, c.versionReads = 0, 0
	c.keys.vector = nil
	for i := range c.readers {
		c.readers[i].vector = nil
	}
}

// wanted returns the rows of the cursor's part that the request wants. It may return nil if there are none.
func (c *cursor) wanted(p *part) expr.Bitmap {
	request := c.scan.request
	if c.scan.narrower && p.outside(request.Keys.Bounds()) {
		return nil
	}
	expiring := p.firstExpiry <= request.Now.UnixMilli()
	if !expiring && !c.scan.narrower && request.Sees == nil {
		return p.live
	}
	c.live = append(c.live[:0], p.live...)
	if expiring {
		c.dropExpired()
	}
	if c.scan.narrower {
		c.dropOtherKeys()
	}
	if request.Sees != nil {
		c.keepKeys(c.live, request.Sees)
	}
	return c.live
}

func (c *cursor) dropExpired() {
	expires := &c.segment.expires
	stored := c.whole(expires, &c.expirySpare)
	if c.err != nil {
		return
	}
	now := c.scan.request.Now.UnixMilli()
	for row, at := range expires.unpack(stored, 0, c.segment.rows, &c.expiries) {
		if at != 0 && at <= now {
			c.live.Remove(row)
		}
	}
}

func (c *cursor) dropOtherKeys() {
	keys := c.scan.request.Keys
	matched := c.segment.matched.Load()
	if matched == nil || matched.keys != keys.String() {
		matched = &matchedRows{keys: keys.String(), bitmap: expr.Bitmap(nil).Reset(c.segment.rows, nil)}
		c.keepKeys(matched.bitmap, keys.Matches)
		if c.err != nil {
			return
		}
		c.segment.matched.Store(matched)
	}
	c.live.Intersect(matched.bitmap)
}

// keepKeys removes the rows whose keys fail a test, which must not keep its argument.
func (c *cursor) keepKeys(rows expr.Bitmap, test func(key string) bool) {
	if !c.open(&c.keys, &c.segment.keys) {
		return
	}
	for row := range rows.All() {
		if !test(borrowString(c.keys.whole.TextAt(row))) {
			rows.Remove(row)
		}
	}
}

// open makes sure that a reader has a vector of the segment, and reports whether it does.
func (c *cursor) open(r *vectorReader, v *vector) bool {
	if r.vector == nil && c.err == nil {
		c.err = r.open(v, c.scan.now)
	}
	return r.vector != nil
}

// whole returns the stored numbers of some integers of the segment.
func (c *cursor) whole(numbers *ints, spare *buffer) (stored []byte) {
	if numbers.blob != nil && c.err == nil {
		stored, c.err = numbers.blob.whole(c.scan.now, spare)
	}
	return stored
}

// Column implements batch.Data.
func (c *cursor) Column(input int, _ []uint64) *expr.Column {
	r := &c.readers[input]
	if c.cut[input] {
		return &r.column
	}
	var v *vector
	switch index := c.scan.vectors[input]; index {
	case keyVector:
		v = &c.segment.keys
	case changedAtVector:
		c.changedAt = vector{layout: expr.IntLayout, kind: expr.Timestamp, numbers: c.segment.times}
		v = &c.changedAt
	default:
		v = &c.segment.vectors[index]
	}
	if !c.open(r, v) {
		r.column = expr.ConstantColumn(expr.Missing())
		return &r.column
	}
	c.cut[input] = true
	return r.cut(c.from, c.to)
}

// AppendKey implements batch.Data.
func (c *cursor) AppendKey(dst []byte, row int) []byte {
	c.keyReads++
	if c.keyReads > singleReads && c.open(&c.keys, &c.segment.keys) {
		return append(dst, c.keys.whole.TextAt(c.from+row)...)
	}
	var key []byte
	if c.err == nil {
		key, c.err = c.single.key(c.segment, c.from+row)
	}
	return append(dst, key...)
}

// Version implements batch.Data.
func (c *cursor) Version(row int) (version change.Version) {
	s := c.segment
	row += c.from
	c.versionReads++
	if c.versionReads == singleReads {
		c.times = c.whole(&s.times, &c.timeSpare)
		c.nodes = c.whole(&s.nodes, &c.nodeSpare)
	}
	switch {
	case c.err != nil:
	case c.versionReads < singleReads:
		version, c.err = c.single.version(s, row)
	default:
		version = versionOf(s.times.first(c.times[row*s.times.width:]), s.nodes.first(c.nodes[row*s.nodes.width:]))
	}
	return version
}

// Size implements batch.Data.
func (c *cursor) Size(int) int { return c.segment.largest }

// Whole implements batch.Data.
func (c *cursor) Whole(int) *change.Change { return nil }
