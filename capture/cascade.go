package capture

import (
	"slices"
	"strings"
)

// action is what a foreign key does to the rows that refer to a changed one.
type action int

const (
	noAction action = iota
	follows
	// resets is SET NULL and SET DEFAULT.
	resets
)

func actionOf(rule string) action {
	switch {
	case rule == "CASCADE":
		return follows
	case strings.HasPrefix(rule, "SET "):
		return resets
	}
	return noAction
}

// reference is a foreign key that acts on its table.
type reference struct {
	child *table
	// columns are the child's, and targets the places of the parent's in its reads.
	columns            []column
	targets            []int
	onDelete, onUpdate action
}

// link makes r a reference to t, from the rows of inspection.references.
func (t *table) link(r *reference, key [][]string) {
	for i, part := range key {
		target := t.column(part[4])
		if part[4] == "" && t.hasPrimary() && i < len(t.uniques[0].columns) {
			target = t.uniques[0].columns[i]
		}
		if _, ok := t.declared[target.name]; !ok {
			return // SQLite takes a reference to nothing
		}
		r.columns, r.targets = append(r.columns, r.child.column(part[3])), append(r.targets, t.place(target))
	}
	if t.key == nil {
		t.key = slices.Clone(t.reads)
	}
	t.children = append(t.children, r)
}

// effect is what happens to some rows: they are deleted, or these columns are set.
type effect struct {
	deletes bool
	columns []string
}

func (e effect) sets(columns ...column) bool {
	return slices.ContainsFunc(columns, func(c column) bool { return slices.Contains(e.columns, c.name) })
}

// on returns what the reference does when the effect befalls its parent t.
func (r *reference) on(t *table, e effect) action {
	switch {
	case e.deletes:
		return r.onDelete
	case slices.ContainsFunc(r.targets, func(i int) bool { return e.sets(t.reads[i]) }):
		return r.onUpdate
	}
	return noAction
}

// spreads reports whether an effect on t's rows reaches other rows.
func (t *table) spreads(e effect) bool {
	return slices.ContainsFunc(t.children, func(r *reference) bool { return r.on(t, e) != noAction })
}

// lockFor returns the lock that rows need before an effect.
func (t *table) lockFor(e effect) lock {
	if e.deletes || t.spreads(e) {
		return forRemoval
	}
	return forChange
}

// anyUpdate is the effect of an update whose columns are not known.
func (t *table) anyUpdate() (e effect) {
	for _, c := range t.reads {
		e.columns = append(e.columns, c.name)
	}
	return e
}

// cascade is a reference at work in a step.
type cascade struct {
	*reference
	parent  *touched
	deletes bool
	// followed are the parent's rows whose children were read.
	followed rowSet
}

func (r *reference) targetsOf(parents []*row) (tuples [][]any) {
	for _, parent := range parents {
		tuple := make([]any, len(r.targets))
		for i, place := range r.targets {
			tuple[i] = parent.values[place]
		}
		tuples = append(tuples, tuple)
	}
	return tuples
}

// expect adds locked rows to the old ones, and with them all that the effect will cascade to.
func (s *step) expect(t *touched, rows []*row, e effect) error {
	t.olds.add(rows)
	for _, r := range t.children {
		act := r.on(t.table, e)
		if act == noAction || len(rows) == 0 {
			continue
		}
		i := slices.IndexFunc(s.cascades, func(c *cascade) bool { return c.reference == r && c.deletes == e.deletes })
		if i < 0 {
			i, s.cascades = len(s.cascades), append(s.cascades, &cascade{reference: r, parent: t, deletes: e.deletes})
		}
		next := effect{deletes: e.deletes && act == follows}
		for _, c := range r.columns {
			next.columns = append(next.columns, c.name)
		}
		children, err := s.read(r.child.whole(), r.columns, r.targetsOf(s.cascades[i].followed.add(rows)), r.child.lockFor(next))
		if err != nil {
			return err
		}
		if err := s.expect(s.touch(r.child), children, next); err != nil {
			return err
		}
	}
	return nil
}

// findMoved reads the rows whose own keys changed by a cascade, such as those of a join table.
func (s *step) findMoved() error {
	for again := true; again; {
		again = false
		for _, c := range s.cascades {
			if c.deletes || c.onUpdate != follows || !slices.ContainsFunc(c.columns, func(own column) bool { return slices.Contains(c.child.key, own) }) {
				continue
			}
			// The children of a parent that was not followed are not among the old rows.
			parents := slices.DeleteFunc(slices.Clone(c.parent.news.rows), func(r *row) bool { return c.parent.olds.ids[r.id] && !c.followed.ids[r.id] })
			added, err := s.readNew(s.touch(c.child), c.columns, c.targetsOf(parents))
			if err != nil {
				return err
			}
			again = again || len(added) > 0
		}
	}
	return nil
}
