package viewrunner

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/valueset"
	"github.com/freshet-hub/freshet/wire"
)

var (
	errOutputClosed = wire.Errorf(wire.Unavailable, "the partition of the view's keys is not ready for its input")
	errOtherBuild   = wire.Errorf(wire.Unavailable, "the view is being built again")
	errLostDelta    = wire.Errorf(wire.Conflict,
		"the partitions of its input and of its keys disagree on what was counted; remove the view and add it again")
)

// output is the output stage of a view, for one session. Its session and the input stages of other partitions call it.
type output struct {
	runner *runner
	engine *engine.Partition
	view   *View
	build  string
	// session ends when the session is told to.
	session context.Context
	// inputs lists the partitions of the view's input.
	inputs []int

	// mu guards the rest, and is held while a request is prepared and logged.
	mu sync.Mutex
	// failure ends the output stage, whose state in memory may be ahead of the catalog after any error.
	failure  error
	state    outputState
	groups   packed.Map
	leaves   valueset.Store
	failures failureList
	editor   *groupEditor
	// written is an index of the log that is past all the view's rows.
	written uint64
}

// openOutput loads the output stage, or starts a new build if the stored one is of another definition.
func openOutput(ctx context.Context, r *runner, v *View, inputs []int) (*output, error) {
	p := r.partition.engine
	stored, err := outputStates.Get(p.Catalog, v.Name, time.Time{})
	if err != nil {
		return nil, err
	}
	o := &output{runner: r, engine: p, view: v, session: ctx, inputs: inputs, written: p.Feed.End().Index}
	goesOn, err := stored.serves(v)
	if err != nil {
		return nil, err
	}
	if !goesOn {
		stored = &outputState{
			Build:       build{Format: stateFormat, ID: p.Clock.Reserve(1).String()},
			Inputs:      map[int]appliedDelta{},
			Publication: new(publication),
			Groups:      packed.Manifest{Seed: rand.Uint64()},
		}
	}
	if err := stored.Build.check(); err != nil {
		return nil, err
	}
	o.state = *stored
	o.state.Fingerprint = v.Fingerprint
	o.state.Basis = v.Basis
	o.build = stored.Build.ID
	prefix := buildPrefix(v.Name, outputStage, o.build)
	o.groups = packed.Map{Catalog: p.Catalog, Prefix: prefix + "g/", Manifest: &o.state.Groups}
	o.leaves = valueset.Store{Catalog: p.Catalog, Prefix: prefix + "s/", LastSet: &o.state.LastSet}
	o.failures = failureList{
		catalog: p.Catalog,
		prefix:  failuresPrefix(v.Name, outputStage, o.build),
		counts:  &o.state.Build.Failures,
	}
	o.editor = newGroupEditor(newCalculator(v), &o.leaves, p.Storages.CheckValue)
	o.checkOrigin()
	if !goesOn {
		return o, o.startBuild(ctx)
	}
	o.report()
	return o, nil
}

// startBuild stores a new build. A view without group_by has its one group from the start.
func (o *output) startBuild(ctx context.Context) error {
	first := deltaBuilder{calculator: o.editor.calculator}
	if o.view.isTotal() {
		first.pending(nil)
	}
	groups, err := first.finish()
	if err != nil {
		return err
	}
	_, records, err := o.addGroups(groups)
	if err != nil {
		return err
	}
	return o.commit(ctx, nil, records)
}

// do runs some work under the lock. An error in it ends the output stage, and so its session.
func (o *output) do(work func() error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure == nil {
		o.failure = o.runner.health.Contain(work)
	}
	return o.failure
}

// close returns once no call is writing, and refuses further ones.
func (o *output) close() { _ = o.do(func() error { return errOutputClosed }) }

// complete reports whether the groups stand for the whole input.
func (o *output) complete() bool {
	return !slices.ContainsFunc(o.inputs, func(partition int) bool { return !o.state.Inputs[partition].Complete })
}

// apply adds a delta to the groups, unless it has done so before, and logs some further records in the same request.
// It returns the size of that request.
func (o *output) apply(ctx context.Context, d delta, records []commitlog.Record) (size int, err error) {
	if d.Build != o.build {
		return 0, errOtherBuild
	}
	var refusal error
	err = o.do(func() error {
		last := o.state.Inputs[d.Partition].Sequence
		if d.Sequence == last {
			return nil
		}
		if d.Sequence != last+1 {
			// An input stage repeats only its last delta. So one of the two logs has gone back, or else nobody awaits
			// this call any more.
			refusal = errLostDelta
			return nil
		}
		o.state.Inputs[d.Partition] = appliedDelta{Sequence: d.Sequence, Complete: d.Complete}
		o.state.NeedsLog = o.state.NeedsLog || d.NeedsLog
		o.state.Irreplaceable = o.state.Irreplaceable || d.Irreplaceable
		changes, own, err := o.addGroups(d.Groups)
		if err != nil {
			return err
		}
		if !o.complete() {
			changes = nil
			o.state.Publication = new(publication)
		}
		records = append(own, records...)
		size = requestSize(changes, records)
		return o.commit(ctx, changes, records)
	})
	return size, errors.Join(err, refusal)
}

func requestSize(changes []change.Change, records []commitlog.Record) (size int) {
	for i := range changes {
		size += changes[i].Size()
	}
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
	}
	return size
}

// addGroups returns what the groups of a delta change in the view's rows and in its state.
func (o *output) addGroups(encoded []byte) (changes []change.Change, records []commitlog.Record, err error) {
	groups, err := decodeGroups(make([]groupRecord, 0, countGroups(encoded)), encoded)
	if err != nil {
		return nil, nil, err
	}
	keys := make([]byte, 0, 32*len(groups))
	ends := make([]int, len(groups)+1)
	for i, g := range groups {
		keys = o.editor.appendStorageKey(keys, g.group)
		ends[i+1] = len(keys)
	}
	keyOf := func(i int) []byte { return keys[ends[i]:ends[i+1]] }
	var ofKey []groupRecord
	return o.editEntries(len(groups), keyOf, func(items []int) []groupRecord {
		ofKey = ofKey[:0]
		for _, i := range items {
			ofKey = append(ofKey, groups[i])
		}
		return ofKey
	})
}

// editEntries computes anew the entry of each key of some items, with the changes that groupsOf returns for that key's
// items. It returns what this changes in the view's rows and in its state.
func (o *output) editEntries(
	count int, keyOf func(item int) []byte, groupsOf func(items []int) []groupRecord,
) (changes []change.Change, records []commitlog.Record, err error) {
	changes = make([]change.Change, 0, count)
	records, err = o.groups.Update(count, keyOf, func(key, stored []byte, items []int) ([]byte, error) {
		old := groupEntry(stored)
		result, err := o.editor.edit(key, old, groupsOf(items))
		if err != nil {
			return nil, err
		}
		if result.entry.rowHash() != old.rowHash() {
			changes = append(changes, changeTo(key, result.row))
		}
		name := bytes.TrimPrefix(key, []byte{keylessMarker})
		return result.entry, o.failures.update(name, old.failed(), result.failure)
	})
	records = o.failures.takeRecords(append(records, o.leaves.Records...))
	o.leaves.Records = nil
	return changes, records, err
}

// changeTo returns the change that gives a key the row of an outcome.
func changeTo(key []byte, row change.Change) change.Change {
	if row.Op != change.Put {
		return change.Change{Op: change.Delete, Key: string(key)}
	}
	row.Value = bytes.Clone(row.Value)
	return row
}

// commit logs some rows and records, together with the stage's own record.
func (o *output) commit(ctx context.Context, changes []change.Change, records []commitlog.Record) error {
	records = append(records, outputStates.Put(o.view.Name, o.state))
	index, err := writeRows(ctx, o.engine, o.view, o.written, changes, records)
	if err != nil {
		return err
	}
	if len(changes) > 0 {
		o.written = index
	}
	o.report()
	return nil
}

// writeRows logs changes of a view's keys with some records. It first waits until the homes of those keys have applied
// the log up to an index, so a view goes no faster than its storage, and combines more changes meanwhile.
func writeRows(
	ctx context.Context, p *engine.Partition, v *View, after uint64,
	changes []change.Change, records []commitlog.Record,
) (index uint64, err error) {
	request := &sequencer.Request{Records: records}
	if len(changes) > 0 {
		request.Commit = change.Commit{Source: v.source(), Changes: changes}
	}
	for _, home := range p.Storages.HomesOf(changes) {
		// Unlike the second wait, the first fails if the storage is down, which the view's status then shows.
		if err := home.WaitApplied(ctx, after); err != nil {
			return 0, err
		}
		if err := home.WaitForCapacity(ctx, after); err != nil {
			return 0, err
		}
	}
	return logRequest(ctx, p, request)
}

func (o *output) report() {
	o.runner.report(func(p *progress) {
		p.output = outputProgress{
			build:     o.build,
			published: o.state.Publication == nil,
			failed:    o.state.Build.Failures.Total,
		}
	})
}

// checkOrigin starts a publication if the view's stored rows may have changed behind its back, or if other limits
// on the size of a value decide which rows can be shown.
func (o *output) checkOrigin() {
	origin := o.runner.partition.originOf(o.view.Keys) + o.engine.Storages.ValueLimits(o.view.Keys)
	if origin != o.state.Build.Origin {
		o.state.Build.Origin = origin
		o.state.Publication = new(publication)
	}
}

// maintain does a bounded step of publication and of compaction, and reports whether there is more to do.
func (o *output) maintain(ctx context.Context, layoutChanged bool) (busy bool, err error) {
	publishing := func() bool { return o.state.Publication != nil && o.complete() }
	err = o.do(func() error {
		if layoutChanged {
			o.checkOrigin()
			o.report()
		}
		if publishing() {
			if err := o.publishSome(ctx); err != nil {
				return err
			}
		}
		err := compact(&o.groups, func(records []commitlog.Record) error { return o.commit(ctx, nil, records) })
		busy = publishing() || o.groups.NeedsCompaction()
		return err
	})
	return busy, err
}

// compact does one step of a map's compaction if it needs any, and more while that is overdue.
func compact(m *packed.Map, commit func([]commitlog.Record) error) error {
	for more := m.NeedsCompaction(); more; more = m.Overdue() {
		records, err := m.Compact()
		if err != nil {
			return err
		}
		if err := commit(records); err != nil {
			return err
		}
	}
	return nil
}
