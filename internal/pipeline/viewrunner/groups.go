package viewrunner

// The output stage stores its groups by the key of their row, so that it notices two groups that give one key. It shows
// the lowest of those that have a row, and reports the key as a failure. A group that can have no key is stored under a
// zero byte and a text that describes it, and is reported too. No group is ever dropped, so each returns when it can.
//
//	entry: failed(1) hash of the row that is shown, or zero(8) groupRecord...
//
// The groups are in order, and their sets are the headers of package valueset.

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/valueset"
)

const (
	entryHeaderBytes = 1 + 8
	keylessMarker    = 0

	sharedKeyReason = "several groups give this key, and only the first is shown; make the key tell them apart"
)

// groupEntry is what the output stage stores for one key. It is empty for a key that has no groups.
type groupEntry []byte

func (e groupEntry) failed() bool { return len(e) >= entryHeaderBytes && e[0] != 0 }

func (e groupEntry) rowHash() uint64 {
	if len(e) < entryHeaderBytes {
		return 0
	}
	return binary.BigEndian.Uint64(e[1:])
}

// outcome is the entry and the row that the groups of one key give. It is valid until the next one is computed.
type outcome struct {
	entry groupEntry
	// row is the zero Change if there is nothing to show.
	row change.Change
	// failure says why a group is not shown, unless it is empty.
	failure string
}

// groupEditor computes the entries of the output stage.
type groupEditor struct {
	calculator calculator
	// checkValue refuses a row that its storage cannot hold.
	checkValue func(*change.Change) error
	sets       []valueset.Set

	outcome outcome
	groups  []groupRecord
	members []valueset.Member
	record  groupRecord
	header  []byte
	value   []byte
}

func newGroupEditor(c calculator, leaves *valueset.Store, checkValue func(*change.Change) error) *groupEditor {
	e := &groupEditor{calculator: c, checkValue: checkValue, sets: make([]valueset.Set, c.sets())}
	for i := range e.sets {
		e.sets[i].Store = leaves
	}
	return e
}

// appendStorageKey appends the key under which a group is stored.
func (e *groupEditor) appendStorageKey(dst, group []byte) []byte {
	key, err := e.calculator.key(group)
	if err != nil {
		dst = append(dst, keylessMarker)
	}
	return append(dst, key...)
}

// edit applies some changes to the entry of a key. No two are of the same group. It may reorder them.
func (e *groupEditor) edit(key []byte, stored groupEntry, changes []groupRecord) (_ *outcome, err error) {
	e.outcome = outcome{entry: append(e.outcome.entry[:0], make([]byte, entryHeaderBytes)...)}
	if e.groups, err = decodeGroups(e.groups[:0], stored[min(len(stored), entryHeaderBytes):]); err != nil {
		return nil, err
	}
	slices.SortFunc(changes, compareGroups)
	for groups := e.groups; len(groups) > 0 || len(changes) > 0; {
		var old, added *groupRecord
		if len(groups) > 0 && (len(changes) == 0 || compareGroups(groups[0], changes[0]) <= 0) {
			old = &groups[0]
			groups = groups[1:]
		}
		if len(changes) > 0 && (old == nil || bytes.Equal(old.group, changes[0].group)) {
			added = &changes[0]
			changes = changes[1:]
		}
		if err := e.editGroup(key, old, added); err != nil {
			return nil, err
		}
	}
	o := &e.outcome
	if o.failure != "" {
		o.entry[0] = 1
	}
	if o.row.Op == change.Put {
		hash := xxhash.Sum64(o.row.Value) + 3*xxhash.Sum64String(o.row.ContentType)
		binary.BigEndian.PutUint64(o.entry[1:], hash|1) // Zero stands for no row.
	}
	if len(o.entry) == entryHeaderBytes {
		o.entry = o.entry[:0]
	}
	return o, nil
}

func compareGroups(a, b groupRecord) int { return bytes.Compare(a.group, b.group) }

// editGroup adds a group, with a change to it, to the outcome. Either may be nil.
func (e *groupEditor) editGroup(key []byte, old, added *groupRecord) error {
	group, err := e.load(old, added)
	if err != nil || !e.calculator.exists(group, e.sets) {
		return err
	}
	// The row comes first, since it moves the cursors that are stored with the sets.
	if err := e.show(key, group); err != nil {
		return err
	}
	e.record.group = group
	e.record.state = e.calculator.state().Append(e.record.state[:0])
	e.record.sets = e.record.sets[:0]
	for i := range e.sets {
		e.header = e.sets[i].Append(e.header[:0])
		e.record.sets = packed.AppendField(e.record.sets, e.header)
	}
	e.outcome.entry = e.record.append(e.outcome.entry)
	return nil
}

// load puts a stored group into the calculator's state and the sets, and applies a change to it. Either may be nil.
func (e *groupEditor) load(old, added *groupRecord) (group []byte, err error) {
	state := e.calculator.state()
	state.Reset()
	for _, part := range [...]*groupRecord{old, added} {
		if part == nil {
			continue
		}
		group = part.group
		if err := state.Merge(part.state); err != nil {
			return nil, err
		}
	}
	var headers, changes packed.Fields
	if old != nil {
		headers.Rest = old.sets
	}
	if added != nil {
		changes.Rest = added.sets
	}
	// A part that is missing has no fields, and reading them gives empty ones.
	for i := range e.sets {
		if err := e.sets[i].Load(headers.Bytes()); err != nil {
			return nil, err
		}
		if e.members, err = valueset.DecodeMembers(e.members[:0], changes.Bytes()); err != nil {
			return nil, err
		}
		if err := e.sets[i].Apply(e.members); err != nil {
			return nil, err
		}
	}
	return group, nil
}

// show gives the outcome the row of the loaded group, or else the reason why that row cannot be shown.
func (e *groupEditor) show(key, group []byte) error {
	o := &e.outcome
	row, err := e.calculator.row(group, e.sets)
	switch {
	case isFault(err): // It becomes the outcome's failure below.
	case err != nil || row.Op != change.Put:
		return err
	case key[0] == keylessMarker:
		_, err = e.calculator.key(group)
	case o.row.Op == change.Put:
		o.failure = sharedKeyReason
	default:
		e.value = append(e.value[:0], row.Value...)
		o.row = row
		o.row.Key = string(key)
		o.row.Value = e.value
		if err = e.checkValue(&o.row); err != nil {
			o.row = change.Change{}
		}
	}
	if err != nil {
		o.failure = err.Error()
	}
	return nil
}
