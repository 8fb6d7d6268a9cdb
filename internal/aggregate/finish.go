package aggregate

// This file reads entries in the order of their keys. No group's key is a prefix of another's, so an entry belongs to
// the current group exactly if its key starts with that group's.

import (
	"bytes"
	"encoding/binary"

	"github.com/freshet-hub/freshet/internal/expr"
)

// groupReader merges the states of the group that is being read.
type groupReader struct {
	state *State
	// open says that there is a current group.
	open  bool
	group []byte
}

func (r *groupReader) continues(key []byte) bool { return r.open && bytes.HasPrefix(key, r.group) }

func (r *groupReader) start(group []byte) {
	r.open = true
	r.group = append(r.group[:0], group...)
}

// readCount reads the value of a set's entry.
func readCount(value []byte) (int64, error) {
	count, size := binary.Varint(value)
	if size <= 0 {
		return 0, ErrDamaged
	}
	return count, nil
}

// Combiner is a Sink that takes entries in the order of their keys, and merges those with equal keys. It makes a
// partition's partial result.
type Combiner struct {
	sink   Sink
	reader groupReader
	// key and value are those of the entry that is being read. Most keys occur once, so the value is decoded only when
	// its key comes again. Then merged is set, and the sum is in reader.state or, for an entry of a set, in count.
	key, value []byte
	merged     bool
	count      int64
}

// NewCombiner returns a Combiner that passes the merged entries on to a sink.
func (p *Plan) NewCombiner(sink Sink) *Combiner {
	return &Combiner{sink: sink, reader: groupReader{state: p.NewState()}}
}

// Add takes the next entry.
func (c *Combiner) Add(key, value []byte) error {
	if c.reader.open && bytes.Equal(key, c.key) {
		return c.merge(value)
	}
	if err := c.passOn(); err != nil {
		return err
	}
	if !c.reader.continues(key) {
		c.reader.start(key)
	}
	c.key = append(c.key[:0], key...)
	c.value = append(c.value[:0], value...)
	c.merged = false
	return nil
}

func (c *Combiner) merge(value []byte) error {
	if !c.merged {
		c.merged = true
		c.count = 0
		c.reader.state.Reset()
		if err := c.merge(c.value); err != nil {
			return err
		}
	}
	if len(c.key) == len(c.reader.group) {
		return c.reader.state.Merge(value)
	}
	count, err := readCount(value)
	c.count += count
	return err
}

// Close passes on the last entry.
func (c *Combiner) Close() error { return c.passOn() }

// passOn gives the sink the entry that is being read, if there is one.
func (c *Combiner) passOn() error {
	switch {
	case !c.reader.open:
		return nil
	case !c.merged:
	case len(c.key) == len(c.reader.group):
		c.value = c.reader.state.Append(c.value[:0])
	default:
		c.value = binary.AppendVarint(c.value[:0], c.count)
	}
	return c.sink.Add(c.key, c.value)
}

// Emit takes a row of the result: the key of its group, which sorts as the group's values do, and a value for each
// output. Both are valid until it returns.
type Emit func(group []byte, values []expr.Value) error

// Finisher is a Sink that takes entries in the order of their keys, and makes a row of each group that passes having.
// It merges entries with equal keys.
type Finisher struct {
	plan   *Plan
	emit   Emit
	reader groupReader
	// streamed and sets are the same sets. last is the end of the key of the group's last entry in one.
	streamed []streamedSet
	sets     []Set
	last     []byte
}

// NewFinisher returns a Finisher of a grouped plan that is not retractable. Its errors are an *Error if an expression
// fails on a group, ErrDamaged, or those of emit.
func (p *Plan) NewFinisher(emit Emit) *Finisher {
	f := &Finisher{plan: p, emit: emit, reader: groupReader{state: p.NewState()}}
	f.streamed = make([]streamedSet, len(p.sets))
	for i := range f.streamed {
		f.sets = append(f.sets, &f.streamed[i])
	}
	for _, k := range p.calls {
		if k.fraction != nil {
			f.streamed[k.set].picks = append(f.streamed[k.set].picks, pick{call: k})
		}
	}
	return f
}

// Add takes the next entry.
func (f *Finisher) Add(key, value []byte) error {
	if !f.reader.continues(key) {
		if err := f.finishGroup(); err != nil {
			return err
		}
		f.reader.start(key)
		f.reader.state.Reset()
		f.last = f.last[:0]
	}
	rest := key[len(f.reader.group):]
	if len(rest) == 0 {
		return f.reader.state.Merge(value)
	}
	count, err := readCount(value)
	if err != nil || len(rest) < 2 || int(binary.BigEndian.Uint16(rest)) >= len(f.sets) {
		return ErrDamaged
	}
	f.startSets()
	f.streamed[binary.BigEndian.Uint16(rest)].add(rest[2:], count, !bytes.Equal(rest, f.last))
	f.last = append(f.last[:0], rest...)
	return nil
}

// startSets empties the sets, unless the group has already had an entry in one.
func (f *Finisher) startSets() {
	if len(f.last) > 0 {
		return
	}
	for i := range f.streamed {
		f.streamed[i].start(&f.reader.state.states, 0)
	}
}

func (f *Finisher) finishGroup() error {
	if !f.reader.open {
		return nil
	}
	f.startSets()
	values, passes, err := f.reader.state.Finish(f.reader.group, f.sets)
	if err != nil || !passes {
		return err
	}
	return f.emit(f.reader.group, values)
}

// Close finishes the last group. As in SQL, a plan with no group_by gives one row even if there was no entry.
func (f *Finisher) Close() error {
	if !f.reader.open && f.plan.groups == 0 {
		f.reader.start(nil)
	}
	return f.finishGroup()
}
