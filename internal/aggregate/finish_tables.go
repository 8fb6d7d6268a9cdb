package aggregate

// This file finishes tables that hold all their rows, without sorting their entries.

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/expr"
)

// chunkSize is the number of groups or values that are handled at a time.
const chunkSize = 4096

// FinishTables makes the rows of some tables of one plan that together have taken all input. It calls emit for each, as
// a Finisher does, but in no order and from several goroutines, whose numbers are below that of the tables. The tables
// cannot be used afterwards.
//
// It makes no row and returns false if a table has had to move entries to its sink. The caller then flushes them all,
// and uses a Finisher. Merging the tables may briefly take half as much memory again as they have.
func FinishTables(ctx context.Context, tables []*Table,
	emit func(worker int, group []byte, values []expr.Value) error) (finished bool, err error) {
	if len(tables) == 0 || slices.ContainsFunc(tables, func(t *Table) bool { return t.flushed }) {
		return false, nil
	}
	if err := unpackUnlessAligned(tables); err != nil {
		return false, err
	}
	size := 0
	for _, t := range tables {
		if t.flushed {
			return false, nil
		}
		size += t.size()
	}
	if size > maxTableBytes {
		return false, nil
	}
	all := tables[0]
	for _, t := range tables[1:] {
		if t.size() > all.size() {
			all, t = t, all
		}
		if err := all.merge(ctx, t); err != nil {
			return false, err
		}
		*t = Table{}
	}
	if all.plan.groups == 0 {
		all.addOnlyGroup()
	}
	sets := make([]groupedValues, len(all.sets))
	groups := all.groups.keys.len()
	for i := range sets {
		sets[i] = all.sets[i].byGroup(groups)
	}
	workers := min(len(tables), groups/64+1)
	var running errgroup.Group
	for worker := range workers {
		running.Go(func() error {
			own := func(group []byte, values []expr.Value) error { return emit(worker, group, values) }
			return all.finishRange(ctx, groups*worker/workers, groups*(worker+1)/workers, sets, own)
		})
	}
	return true, running.Wait()
}

// unpackUnlessAligned leaves each set of some tables either packed alike in all of them, or packed in none.
func unpackUnlessAligned(tables []*Table) error {
	var unaligned []int
	for set := range tables[0].sets {
		if !alignPacked(tables, set) {
			unaligned = append(unaligned, set)
		}
	}
	if len(unaligned) == 0 {
		return nil
	}
	var running errgroup.Group
	for _, t := range tables {
		running.Go(func() error {
			for _, set := range unaligned {
				if err := t.unpack(set); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return running.Wait()
}

// merge adds another table's entries.
func (t *Table) merge(ctx context.Context, other *Table) error {
	keys := &t.grouper.keys
	var groups []uint32
	var state decoder
	for start := 0; start < other.groups.keys.len(); start += chunkSize {
		keys.reset()
		for group := start; group < min(start+chunkSize, other.groups.keys.len()); group++ {
			keys.bytes = append(keys.bytes, other.groups.keys.at(uint32(group))...)
			keys.end()
		}
		groups = t.groups.appendNumbers(reserve(groups, chunkSize), keys)
		t.states.resize(t.groups.keys.len())
		for from := start; from < len(groups); from++ {
			t.value = other.states.appendState(t.value[:0], uint32(from))
			state = decoder{rest: t.value}
			if err := t.states.merge(groups[from], &state, 1); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	for i := range t.sets {
		if err := t.sets[i].merge(ctx, &other.sets[i], groups); err != nil {
			return err
		}
	}
	return nil
}

// merge adds the values of another table, whose groups have the given numbers here.
func (c *countedValues) merge(ctx context.Context, other *countedValues, groups []uint32) error {
	for _, b := range other.packed {
		for i, group := range b.groups {
			b.groups[i] = groups[group]
		}
	}
	c.packed = append(c.packed, other.packed...)
	c.packedBytes += other.packedBytes
	for start := 0; start < len(other.counts) && ctx.Err() == nil; start += chunkSize {
		counts := other.counts[start:min(start+chunkSize, len(other.counts))]
		c.keys.reset()
		for i := range counts {
			group, value := other.at(uint32(start + i))
			c.keys.bytes = append(binary.BigEndian.AppendUint32(c.keys.bytes, groups[group]), value...)
			c.keys.end()
		}
		for i, number := range c.numberKeys() {
			c.counts[number] += counts[i]
		}
	}
	return ctx.Err()
}

func (t *Table) finishRange(ctx context.Context, from, to int, values []groupedValues, emit Emit) error {
	maker := t.plan.newRowMaker()
	own := make([]memorySet, len(values))
	packed := make([]packedSet, len(values))
	sets := make([]Set, len(values))
	for i := range own {
		own[i].all = &t.sets[i]
		packed[i].all = &t.sets[i]
		sets[i] = &own[i]
		if t.sets[i].packs {
			sets[i] = &packed[i]
		}
	}
	for group := from; group < to; group++ {
		if group%64 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		for i, v := range values {
			if t.sets[i].packs {
				packed[i].ints = v.ints[v.starts[group]:v.starts[group+1]]
			} else {
				own[i].numbers = v.numbers[v.starts[group]:v.starts[group+1]]
			}
		}
		key := t.groups.keys.at(uint32(group))
		row, passes, err := maker.row(key, &t.states, uint32(group), sets)
		if passes {
			err = emit(key, row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// groupedValues lists the entries of a countedValues. Those of group g are numbers[starts[g]:starts[g+1]], or
// that part of ints if the values are packed.
type groupedValues struct {
	numbers, starts []uint32
	ints            []int64
}

func (c *countedValues) byGroup(groups int) groupedValues {
	if c.packs {
		return c.packedByGroup(groups)
	}
	v := groupedValues{numbers: make([]uint32, len(c.counts)), starts: make([]uint32, groups+1)}
	for number := range uint32(len(c.counts)) {
		group, _ := c.at(number)
		v.starts[group]++
	}
	// Each start is first the group's end, and moves back as the group is filled.
	for group := range groups {
		v.starts[group+1] += v.starts[group]
	}
	for number := range uint32(len(c.counts)) {
		group, _ := c.at(number)
		v.starts[group]--
		v.numbers[v.starts[group]] = number
	}
	return v
}

// memorySet is the Set of one group of a table.
type memorySet struct {
	all     *countedValues
	numbers []uint32
}

func (s *memorySet) Distinct() int64 { return int64(len(s.numbers)) }

func (s *memorySet) Len() (length int64) {
	for _, number := range s.numbers {
		length += s.all.counts[number]
	}
	return length
}

// At finds a value by quickselect.
func (s *memorySet) At(rank int64) ([]byte, error) {
	for numbers := s.numbers; len(numbers) > 0; {
		last := len(numbers) - 1
		chosen := rand.IntN(len(numbers))
		numbers[chosen], numbers[last] = numbers[last], numbers[chosen]
		_, pivot := s.all.at(numbers[last])
		lesser := 0
		var below int64
		for i, number := range numbers[:last] {
			if _, value := s.all.at(number); bytes.Compare(value, pivot) < 0 {
				numbers[i], numbers[lesser] = numbers[lesser], number
				lesser++
				below += s.all.counts[number]
			}
		}
		switch through := below + s.all.counts[numbers[last]]; {
		case rank < below:
			numbers = numbers[:lesser]
		case rank < through:
			return pivot, nil
		default:
			numbers = numbers[lesser:last]
			rank -= through
		}
	}
	return nil, ErrDamaged
}
