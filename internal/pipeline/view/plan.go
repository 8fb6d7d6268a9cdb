package view

// This file decides whether a definition fits among the others. It reads no keys, so "freshet check" can use it too.

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// maxViews limits the views of a hub, each of which reads the log and is looked at for every write.
const maxViews = 1000

// Writer is something other than a stream or a view that writes keys.
type Writer struct {
	// Kind is such as "a link". An error does not give the writer's name, which its reader may not be allowed to know.
	Kind string
	Keys keyexpr.Expr
	// Link says that the writer passes over the keys of views. It may overlap a view whose input it brings too, so
	// that linked hubs can each keep the same view.
	Link bool
}

// planner has what a definition is checked against, besides the streams and the views.
type planner struct {
	secrets   query.Secrets
	writers   []Writer
	placement *wire.Placement
	// version is given to a definition that is new or has changed.
	version change.Version
	// irreplaceable is as Runner.Irreplaceable.
	irreplaceable func(name string) (*viewrunner.Basis, error)
}

// with returns the set that has one more definition, or the reason why there can be none.
func (p planner) with(before set, wanted request) (set, error) {
	record, err := p.record(before, wanted)
	if err != nil {
		return set{}, err
	}
	entries := before.entries()
	entries[wanted.name] = entry{stored: record}
	after := compileAll(entries, before.streams, p.secrets, before.byName)
	v := after.byName[wanted.name]
	// The rights come first, since any other error may tell of the input's fields.
	if v.Input.String() != "" {
		if err := wanted.author.MayRead(v.Input); err != nil {
			return set{}, err
		}
	}
	if record.Restricted {
		if v.callsHMAC {
			return set{}, wire.Errorf(wire.Forbidden, "view %s: %v", v.Name, errRestrictedHMAC)
		}
		v.stored.Approved = v.Input
	}
	switch {
	case errors.Is(v.Fault, errNoInput) && !wanted.declared:
		return set{}, wire.Errorf(wire.Invalid, "view %s: from %.80q: %v", v.Name, v.Definition.From, errNoInput)
	case v.Fault != nil && !errors.Is(v.Fault, ErrWaiting):
		return set{}, wire.Errorf(wire.Invalid, "view %s: %v", v.Name, v.Fault)
	}
	if err := p.checkOverlap(before, v); err != nil {
		return set{}, wire.Errorf(wire.Conflict, "view %s: %v", v.Name, err)
	}
	if old := before.byName[v.Name]; old != nil && old.stored.Version != record.Version && !wanted.abandon {
		if err := p.checkRebuild(v); err != nil {
			return set{}, err
		}
	}
	if wanted.declared {
		return after, nil // The file may change the views that read this one too.
	}
	return after, p.checkOthers(before, after, "view", v.Name)
}

// checkRebuild refuses to replace a build that has rows which are not stored.
func (p planner) checkRebuild(v *View) error {
	built, err := p.irreplaceable(v.Name)
	if built == nil {
		return err
	}
	return wire.Errorf(wire.Conflict, "view %s: a new definition starts from the rows that are stored, and would lose "+
		"what the view has of expired rows or of the volume none; add a second view instead, or %s",
		v.Name, viewrunner.HowToAbandon(v.Name))
}

// outgrowsBuild reports whether a view has an irreplaceable build that it cannot go on with.
func (p planner) outgrowsBuild(v *View) (bool, error) {
	built, err := p.irreplaceable(v.Name)
	return built != nil && !v.work.Basis.Continues(*built), err
}

// record checks what needs no schema, and returns what is to be stored.
func (p planner) record(before set, wanted request) (stored, error) {
	name := wanted.name
	keys, err := Check(name, wanted.definition)
	if err != nil {
		return stored{}, err
	}
	if err := wanted.author.MayWrite(keys); err != nil {
		return stored{}, err
	}
	record := stored{
		View:       wanted.definition,
		Born:       p.version,
		Version:    p.version,
		Declared:   wanted.declared,
		Restricted: !wanted.author.Unrestricted(),
	}
	old := before.byName[name]
	if old == nil {
		if len(before.byName) >= maxViews {
			return record, wire.Errorf(wire.LimitExceeded, "the hub has %d views, which is the limit", maxViews)
		}
		return record, nil
	}
	for _, owned := range old.owned() {
		if err := wanted.author.MayWrite(owned); err != nil {
			return record, err
		}
		if !keys.Includes(owned) {
			record.Retired = append(record.Retired, owned)
		}
	}
	switch prefix := stream.ViewPrefix(old.Keys); {
	case old.stored.Declared && !wanted.declared:
		return record, errDeclared(name)
	case old.stored.Removing:
		return record, wire.Errorf(wire.Unavailable, "view %s is being removed; try again shortly", name)
	case prefix != stream.ViewPrefix(keys):
		return record, wire.Errorf(wire.Conflict,
			"view %s: the fixed start of its keys must stay %s; for others, add a new view and remove this one",
			name, prefix)
	}
	record.Born = old.stored.Born
	record.Earlier = old.stored.Earlier
	covers := func(other keyexpr.Expr) bool { return other.Includes(old.Keys) }
	if !covers(keys) && !slices.ContainsFunc(record.Earlier, covers) {
		record.Earlier = append(slices.Clip(record.Earlier), old.Keys)
	}
	if meaning(name, old.Definition) != meaning(name, wanted.definition) {
		return record, nil
	}
	record.View = old.Definition
	if wanted.abandon && old.Fault == nil {
		// Only a new version starts a view again that has stopped in order to keep its build.
		stopped, err := p.outgrowsBuild(old)
		if stopped || err != nil {
			return record, err
		}
	}
	record.Version = old.stored.Version
	return record, nil
}

// meaning returns a text that is equal for definitions which differ only in spelling out a default.
func meaning(name string, d wire.View) string {
	key := d.Key
	if key == "" {
		key = defaultKey(name, d)
	}
	return fmt.Sprintf("%q %q %q %q %q %q %t", d.From, d.Where, d.GroupBy, d.Select, d.Having, key, d.Expiry == "keep")
}

// checkOverlap refuses a view whose keys something else may write.
func (p planner) checkOverlap(before set, v *View) error {
	overlap := func(with string) error {
		return fmt.Errorf("its keys %s overlap those of %s, and only the view may write them; choose other keys",
			v.Keys, with)
	}
	if p.placement.Spreads(v.Keys.String()) {
		return fmt.Errorf("its keys %s are in a spread space, but need one partition; choose other keys", v.Keys)
	}
	for _, name := range slices.Sorted(maps.Keys(before.streams)) {
		if before.streams[name].Keys.Intersects(v.Keys) {
			return overlap("stream " + name)
		}
	}
	for _, other := range before.ordered {
		if other.Name != v.Name && slices.ContainsFunc(other.owned(), v.Keys.Intersects) {
			return overlap("view " + other.Name)
		}
	}
	for _, writer := range p.writers {
		bringsInput := writer.Link && (v.Input.String() == "" || writer.Keys.Includes(v.Input))
		if writer.Keys.Intersects(v.Keys) && !bringsInput {
			return overlap(writer.Kind)
		}
	}
	return nil
}

// streamsWith returns the set's streams with another definition of one.
func (s *set) streamsWith(changed *stream.Stream) map[string]*stream.Stream {
	streams := maps.Clone(s.streams)
	streams[changed.Name] = changed
	return streams
}

// checkOthers refuses a change of a stream or a view after which another view would stop: because it has a fault, or
// in order to keep its build. The error does not quote the fault, which is for those who may see that view.
func (p planner) checkOthers(before, after set, kind, name string) error {
	for _, v := range before.ordered {
		if v.Name == name || v.Fault != nil || v.stored.Removing {
			continue
		}
		next := after.byName[v.Name]
		if next.Fault != nil {
			return wire.Errorf(wire.Conflict,
				"%s %s: view %s reads it, and would not work after this change; change or remove that view first",
				kind, name, v.Name)
		}
		if next.work.Fingerprint == v.work.Fingerprint {
			continue
		}
		stops, err := p.outgrowsBuild(next)
		if err != nil {
			return err
		}
		if stops {
			return wire.Errorf(wire.Conflict, "%s %s: view %s reads it, and after this change would lose what it has "+
				"of rows that are not stored; export what you need, and remove that view first", kind, name, v.Name)
		}
	}
	return nil
}
