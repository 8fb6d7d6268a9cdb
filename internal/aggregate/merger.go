package aggregate

// This file merges spilled entries by hashing, which costs much less than sorting them. The caller divides the entries
// into buckets that fit the memory, by giving its tables many sinks, and merges one bucket after another.

import (
	"context"
	"encoding/binary"
	"slices"
)

// MergesByHash reports whether a Merger can take the entries of a grouped plan. That holds if the plan has no sets, or
// if it has one group and only counts their distinct values. Other plans need each group's values together.
func (p *Plan) MergesByHash() bool {
	ranks := slices.ContainsFunc(p.calls, func(k *call) bool { return k.fraction != nil })
	return len(p.sets) == 0 || p.groups == 0 && !ranks
}

// NewTableForMerger is NewTable for entries that go to Mergers. Only entries with equal keys are sure to share a sink,
// so the values of one group are spread over all.
func (p *Plan) NewTableForMerger(memory int, sinks ...Sink) *Table {
	t := p.NewTable(memory, sinks...)
	t.spreadsValues = true
	return t
}

// Merger is a Sink that takes entries in any order, and makes a row of each group that passes having. All entries with
// one key must reach the same Merger, with no Drain between them. It is not safe for concurrent use.
type Merger struct {
	plan  *Plan
	limit int
	emit  Emit
	// keys numbers the groups, whose states are in states. Without group_by it has the keys of the sets' entries.
	keys   keyIndex
	states states
	state  decoder
	maker  *rowMaker

	// Without group_by, total has the drained states, and distinct the number of drained values in each set.
	total    states
	distinct []distinctCount
}

// NewMerger returns a Merger for a plan that MergesByHash, which is full at about some bytes of memory.
func (p *Plan) NewMerger(memory int, emit Emit) *Merger {
	m := &Merger{
		plan:     p,
		limit:    min(memory/2, maxTableBytes),
		emit:     emit,
		keys:     newKeyIndex(),
		states:   p.newStates(),
		maker:    p.newRowMaker(),
		total:    p.newStates(),
		distinct: make([]distinctCount, len(p.sets)),
	}
	m.total.reset()
	m.Discard()
	return m
}

// Add takes an entry, even if the Merger is full.
func (m *Merger) Add(key, value []byte) error {
	var group uint32
	switch {
	case m.plan.groups > 0:
		known := m.keys.keys.len()
		group = m.keys.number(key)
		if int(group) == known {
			m.states.resize(known + 1)
		}
	case len(key) > 0:
		if len(key) < 2 || int(binary.BigEndian.Uint16(key)) >= len(m.distinct) {
			return ErrDamaged
		}
		m.keys.number(key)
		return nil
	}
	m.state = decoder{rest: value}
	return m.states.merge(group, &m.state, 1)
}

// Full reports whether the entries since the last Drain have used up the memory.
func (m *Merger) Full() bool { return m.keys.size()+m.states.size() > m.limit }

// Discard forgets the entries since the last Drain.
func (m *Merger) Discard() {
	m.keys.reset()
	m.states.resize(0)
	if m.plan.groups == 0 {
		m.states.resize(1)
	}
}

// Drain makes the rows of the groups that the Merger has, and forgets them. Without group_by, it adds the entries to
// the one row that CloseMergers makes. Its errors are those of a Finisher.
func (m *Merger) Drain(ctx context.Context) error {
	defer m.Discard()
	if m.plan.groups == 0 {
		for number := range uint32(m.keys.keys.len()) {
			m.distinct[binary.BigEndian.Uint16(m.keys.keys.at(number))]++
		}
		return m.addToTotal(&m.states)
	}
	for group := range uint32(m.keys.keys.len()) {
		if group%64 == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := m.emitRow(m.keys.keys.at(group), &m.states, group, nil); err != nil {
			return err
		}
	}
	return nil
}

func (m *Merger) addToTotal(one *states) error {
	return m.total.merge(0, &decoder{rest: one.appendState(nil, 0)}, 1)
}

func (m *Merger) emitRow(key []byte, state *states, group uint32, sets []Set) error {
	row, passes, err := m.maker.row(key, state, group, sets)
	if !passes {
		return err
	}
	return m.emit(key, row)
}

// CloseMergers ends the work of one or more drained Mergers that together have taken all entries. Without group_by,
// the first of them emits the row.
func CloseMergers(mergers []*Merger) error {
	first := mergers[0]
	if first.plan.groups > 0 {
		return nil
	}
	for _, m := range mergers[1:] {
		if err := first.addToTotal(&m.total); err != nil {
			return err
		}
		for set, count := range m.distinct {
			first.distinct[set] += count
		}
	}
	var sets []Set
	for _, count := range first.distinct {
		sets = append(sets, count)
	}
	return first.emitRow(nil, &first.total, 0, sets)
}

// distinctCount is a Set of which only the number of different values is known. No call of its plan reads more.
type distinctCount int64

func (c distinctCount) Len() int64 { return int64(c) }

func (c distinctCount) Distinct() int64 { return int64(c) }

func (distinctCount) At(int64) ([]byte, error) { return nil, ErrDamaged }
