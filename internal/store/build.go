package store

import (
	"slices"
	"sync"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/store/backfill"
	"github.com/freshet-hub/freshet/internal/store/directory"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/query"
)

// tableBuilder makes the routing table of a state. It keeps every worker, Storage and desired state of the previous
// table that is still right, so that an edit disturbs only the storages that it concerns.
type tableBuilder struct {
	set      *Set
	previous *routingTable
	table    *routingTable
	// floor is Storage.floor for the storages that take a new role in this table.
	floor func() uint64
}

// buildTable returns the table of a state, whose overrides give the wanted storages. The caller calls floor once the
// table is in use.
func (set *Set) buildTable(state layout.State, wanted layout.Assignments) (_ *routingTable, floor func() uint64) {
	b := tableBuilder{
		set:      set,
		previous: set.table(),
		table: &routingTable{
			state:      state,
			transition: layout.NewTransition(state.Layout, wanted, state.Overrides.Promoted, set.hasVolume),
			byID:       make(map[layout.ID]tableEntry, len(wanted)),
			replaced:   make(chan struct{}),
		},
		floor: sync.OnceValue(func() uint64 { return set.Feed.End().Index }),
	}
	if b.previous == nil {
		b.previous = new(routingTable)
	}
	b.listStorages()
	b.listHomes()
	b.listFoundHomes()
	b.listFollowers()
	b.setDesiredStates()
	return b.table, b.floor
}

func (b *tableBuilder) listStorages() {
	t := b.table.transition
	serving := t.Serving.ByID()
	for _, list := range []layout.Assignments{t.Wanted, t.Serving, t.Layout.Dropping} {
		for i := range list {
			a := &list[i]
			id := a.ID()
			if b.table.at(id) != nil || a.Keeps() && !b.set.hasVolume(a.Volume) {
				continue
			}
			role := Storage{Site: a.Site, scope: a.Scope, leaving: !t.Wants(id)}
			role.dropping = role.leaving && serving[id] == nil
			if role.dropping && t.Settled(id) != nil {
				// The storage was given up. Its data is dropped only once the layout no longer names it.
				continue
			}
			if region, isHome := t.Regions[id]; isHome {
				role.assignment = serving[id]
				role.routes = role.assignment.Scope
				role.region = region
			}
			s := b.storageFor(role)
			b.table.listed = append(b.table.listed, s)
			b.table.byID[id] = tableEntry{storage: s}
		}
	}
}

// storageFor returns the previous table's Storage if that has the same role, and otherwise a new one.
func (b *tableBuilder) storageFor(role Storage) *Storage {
	old := b.previous.at(role.ID())
	keepsWorker := old != nil && old.dropping == role.dropping &&
		slices.EqualFunc(old.Indexes, role.Indexes, query.Index.Equal)
	if keepsWorker && old.sameRole(&role) && old.History == role.History {
		return old
	}
	s := new(role)
	s.set = b.set
	s.floor = b.floor
	if role.assignment != nil {
		s.assignment = new(*role.assignment)
	}
	volume := b.set.Volumes[s.Volume]
	if volume != nil {
		s.valueBytes = volume.Traits().ValueBytes
	}
	if keepsWorker {
		s.worker = old.worker
	} else {
		s.worker = worker.New(b.set.env, s.Site, volume)
	}
	return s
}

func (b *tableBuilder) listHomes() {
	table := b.table
	t := table.transition
	for i := range t.Serving {
		if s := table.at(t.Serving[i].ID()); s.assignment != nil {
			table.homes = append(table.homes, s)
		}
	}
	if len(t.Orphans) == 0 {
		return
	}
	// A storage that is the wanted home of some orphans has a second role for those.
	regions := t.Wanted.Regions()
	for _, a := range t.Wanted {
		region, isHome := regions[a.ID()]
		if !isHome || !slices.ContainsFunc(t.Orphans, region.Overlaps) {
			continue
		}
		home := *table.at(a.ID())
		home.assignment = nil
		home.routes = a.Scope
		home.region = region
		home.floor = b.floor
		table.homes = append(table.homes, &home)
	}
}

func (b *tableBuilder) listFoundHomes() {
	table := b.table
	recovered := table.state.Overrides.Recovered
	if len(recovered) == 0 {
		return
	}
	for id, region := range table.transition.Wanted.Regions() {
		// A storage that is settled on any volume has been taken over, and may only be moving.
		sameName := func(a layout.Assignment) bool { return a.Name == id.Name }
		settled := slices.ContainsFunc(table.state.Layout.Settled, sameName)
		if slices.Contains(recovered, id.Name) && !settled && !table.isHome(id) {
			table.found = append(table.found, foundHome{storage: table.at(id), region: region})
		}
	}
}

func (b *tableBuilder) listFollowers() {
	table := b.table
	for _, s := range table.listed {
		if s.Keeps() && !s.dropping {
			table.followers = append(table.followers, s.worker)
		}
	}
	if orphaned := table.state.Layout.Orphaned; orphaned != nil {
		table.followers = append(table.followers, orphanFollower(*orphaned))
	}
}

// orphanFollower keeps the part of the log that is the only complete copy of the orphans.
type orphanFollower commitlog.Point

func (orphanFollower) String() string             { return "the pending change of storages" }
func (o orphanFollower) Durable() commitlog.Point { return commitlog.Point(o) }
func (orphanFollower) RequestSync()               {}

func (b *tableBuilder) setDesiredStates() {
	table := b.table
	t := table.transition
	planner := backfill.NewPlanner(t, func(id layout.ID) backfill.Peer { return table.at(id).worker })
	entries := b.directoryEntries()
	for _, s := range table.listed {
		id := s.ID()
		spec := worker.Spec{
			Plan:       planner.Plan(s.Site, s.scope),
			Assignment: t.Settled(id),
			Generation: t.Generation(id),
			Start:      s.worker.Created(),
			Abandoned:  slices.Contains(t.Layout.Abandoned, id),
			Entry:      entries[id],
		}
		if spec.Assignment == nil && s.Persistent() && !s.leaving {
			spec.Start = *t.Layout.Declared.Find(id).Origin
		}
		desired := s.worker.Desired()
		if s.leaving && desired != nil && desired.Entry != nil {
			// If the entry outlives the storage because its database is down, it must not promise current data.
			spec.Entry = &directory.Entry{Config: desired.Entry.Config}
		}
		if desired == nil || !desired.Equal(&spec) {
			desired = worker.NewDesired(spec)
		}
		table.byID[id] = tableEntry{storage: s, desired: desired}
	}
}

// directoryEntries returns what the volumes' directories should say of the added storages. A storage inside the data
// folder or in memory has no entry, since it does not outlive the folder.
func (b *tableBuilder) directoryEntries() map[layout.ID]*directory.Entry {
	overrides := b.table.state.Overrides
	entries := make([]directory.Entry, len(overrides.Added))
	byID := make(map[layout.ID]*directory.Entry, len(entries))
	for i, c := range overrides.Added {
		s := b.table.at(layout.ID{Volume: c.Volume, Name: c.Name})
		if !s.External() {
			continue
		}
		settled := b.table.transition.Settled(s.ID())
		entries[i] = directory.Entry{
			Config:   c,
			Promoted: slices.Contains(overrides.Promoted, c.Name),
			Settled:  settled != nil && settled.Scope.Covers(s.scope),
		}
		byID[s.ID()] = &entries[i]
	}
	return byID
}
