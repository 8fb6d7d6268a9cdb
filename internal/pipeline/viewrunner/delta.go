package viewrunner

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/valueset"
)

// delta is what some commits of one partition change in a view's groups. It goes between nodes as JSON.
type delta struct {
	View      string
	Build     string
	Partition int
	// Sequence counts the deltas of one partition in one build, from 1.
	Sequence uint64
	// Complete says that the deltas up to this one stand for the partition's whole input at one point of its log.
	Complete bool
	// NeedsLog and Irreplaceable are those of inputState.
	NeedsLog      bool
	Irreplaceable bool
	// Groups has an encoded groupRecord for each group. Its sets are members with the changes of their counts.
	Groups []byte
}

// groupRecord is a group, or a change to one. It is encoded as three fields.
type groupRecord struct {
	group []byte
	state []byte
	// sets has a field for each set.
	sets []byte
}

func (g groupRecord) append(dst []byte) []byte {
	return packed.AppendField(packed.AppendField(packed.AppendField(dst, g.group), g.state), g.sets)
}

func decodeGroups(groups []groupRecord, data []byte) ([]groupRecord, error) {
	fields := packed.Fields{Rest: data}
	for fields.More() {
		groups = append(groups, groupRecord{group: fields.Bytes(), state: fields.Bytes(), sets: fields.Bytes()})
	}
	return groups, fields.Err()
}

// countGroups returns the number of groupRecords in some data.
func countGroups(data []byte) int {
	count := 0
	for fields := (packed.Fields{Rest: data}); fields.More(); count++ {
		fields.Bytes()
	}
	return count / 3
}

// deltaBuilder sums up contributions by group.
type deltaBuilder struct {
	calculator calculator
	// numbers has each group's index in groups.
	numbers map[string]int
	groups  []pendingGroup
	// terms has an entry for each contribution: the offset of its group's previous one, its sign and its arguments.
	// One buffer serves all groups, since there may be a group for each row.
	terms []byte
	// groupBytes is the mean size of a group in the last delta.
	groupBytes int

	members []valueset.Member
	record  groupRecord
	encoded []byte
}

type pendingGroup struct {
	group string
	// lastTerm is an offset in deltaBuilder.terms, or noTerm.
	lastTerm int64
}

const noTerm = -1

// add adds a contribution if sign is 1, and retracts it if sign is -1. It ignores an empty one.
func (d *deltaBuilder) add(contribution []byte, sign int64) {
	if len(contribution) == 0 {
		return
	}
	group, arguments := d.calculator.split(contribution)
	g := d.pending(group)
	previous := g.lastTerm
	g.lastTerm = int64(len(d.terms))
	d.terms = binary.AppendVarint(d.terms, previous)
	d.terms = packed.AppendField(binary.AppendVarint(d.terms, sign), arguments)
}

// termsOf yields the arguments and the sign of each contribution to a group, from the last to the first.
func (d *deltaBuilder) termsOf(g pendingGroup) iter.Seq2[[]byte, int64] {
	return func(yield func([]byte, int64) bool) {
		for offset := g.lastTerm; offset != noTerm; {
			term := packed.Fields{Rest: d.terms[offset:]}
			offset = term.Int()
			sign := term.Int()
			if !yield(term.Bytes(), sign) {
				return
			}
		}
	}
}

// pending returns a group's place in the delta, and adds it if it is new.
func (d *deltaBuilder) pending(group []byte) *pendingGroup {
	number, known := d.numbers[string(group)]
	if known {
		return &d.groups[number]
	}
	if d.numbers == nil {
		d.numbers = map[string]int{}
	}
	d.groups = append(d.groups, pendingGroup{group: string(group), lastTerm: noTerm})
	number = len(d.groups) - 1
	d.numbers[d.groups[number].group] = number
	return &d.groups[number]
}

// finish returns delta.Groups, and empties the builder.
func (d *deltaBuilder) finish() (groups []byte, err error) {
	if len(d.groups) == 0 {
		return nil, nil
	}
	groups = make([]byte, 0, len(d.groups)*min(d.groupBytes+d.groupBytes/8, len(d.terms)/len(d.groups)*2))
	state := d.calculator.state()
	for _, g := range d.groups {
		state.Reset()
		for arguments, sign := range d.termsOf(g) {
			if err := state.Add(arguments, sign); err != nil {
				return nil, err
			}
		}
		d.record.group = append(d.record.group[:0], g.group...)
		d.record.state = state.Append(d.record.state[:0])
		d.record.sets = d.record.sets[:0]
		for set := range d.calculator.sets() {
			d.encoded = valueset.AppendMembers(d.encoded[:0], d.setChanges(g, set))
			d.record.sets = packed.AppendField(d.record.sets, d.encoded)
		}
		groups = d.record.append(groups)
	}
	d.groupBytes = len(groups) / len(d.groups)
	d.terms = d.terms[:0]
	clear(d.numbers)
	clear(d.groups)
	d.groups = d.groups[:0]
	return groups, nil
}

// setChanges returns what a group's terms change in one set, sorted by value.
func (d *deltaBuilder) setChanges(g pendingGroup, set int) []valueset.Member {
	d.members = d.members[:0]
	for arguments, sign := range d.termsOf(g) {
		if m := d.calculator.member(arguments, set); len(m.Value) > 0 {
			m.Count = sign
			d.members = append(d.members, m)
		}
	}
	slices.SortFunc(d.members, func(a, b valueset.Member) int { return bytes.Compare(a.Value, b.Value) })
	changes := d.members[:0]
	for _, m := range d.members {
		last := len(changes) - 1
		if last < 0 || !bytes.Equal(changes[last].Value, m.Value) {
			changes = append(changes, m)
			continue
		}
		changes[last].Count += m.Count
		if len(m.Payload) > 0 {
			changes[last].Payload = m.Payload
		}
	}
	return slices.DeleteFunc(changes, func(m valueset.Member) bool { return m.Count == 0 })
}
