package viewrunner

import (
	"errors"
	"fmt"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/valueset"
	"github.com/freshet-hub/freshet/keyexpr"
)

// calculator evaluates a view. A row makes a contribution to one group. A group has a state and some counted sets, and
// gives one row of the view. A calculator is not safe for concurrent use.
type calculator interface {
	// contribute appends a row's contribution, or nothing if the view leaves the row out. An error is the row's fault.
	contribute(dst []byte, row *change.Change) ([]byte, error)
	// retained returns the start of a contribution, which is enough to retract it.
	retained(contribution []byte) []byte
	split(contribution []byte) (group, arguments []byte)
	sets() int
	// member returns what some arguments put in a set. Its value is empty if that is nothing.
	member(arguments []byte, set int) valueset.Member
	// state returns the one state that the calculator works on.
	state() groupState

	// key returns the key of a group's row. With an error, it returns a text that describes the group.
	key(group []byte) (string, error)
	// exists reports whether the group that has the state and some sets is part of the view.
	exists(group []byte, sets []valueset.Set) bool
	// row returns that group's row without its key, or the zero Change. It is valid until the next call. An error is
	// the group's fault if isFault says so.
	row(group []byte, sets []valueset.Set) (change.Change, error)
}

// groupState is the part of aggregate.State that adds up contributions.
type groupState interface {
	Reset()
	Add(arguments []byte, sign int64) error
	Merge(encoded []byte) error
	Append(dst []byte) []byte
}

func newCalculator(v *View) calculator {
	if v.Plan == nil {
		return &copyCalculator{view: v, copy: v.NewCopier()}
	}
	return &aggregateCalculator{view: v, contributor: v.Plan.NewContributor(), sums: v.Plan.NewState()}
}

// isFault reports whether an error of calculator.row comes from the group's values.
func isFault(err error) bool {
	_, ok := errors.AsType[*aggregate.Error](err)
	return ok
}

// checkKey refuses a key that the view may not write.
func checkKey(v *View, key string) error {
	if err := keyexpr.ValidateKey(key); err != nil {
		return fmt.Errorf("its key in the view is not valid: %w", err)
	}
	if !v.Keys.Matches(key) {
		return fmt.Errorf("its key in the view would lie outside %s", v.Keys)
	}
	return nil
}

type aggregateCalculator struct {
	view        *View
	contributor *aggregate.Contributor
	sums        *aggregate.State

	record  expr.Record
	values  []expr.Value
	counted []aggregate.Set
	text    []byte
}

func (a *aggregateCalculator) contribute(dst []byte, row *change.Change) ([]byte, error) {
	a.record.Document = row.Document()
	a.record.Key = append(a.record.Key[:0], row.Key...)
	a.record.ChangedAt = row.Version.Wall()
	dst, _, err := a.contributor.Append(dst, &a.record)
	return dst, err
}

func (a *aggregateCalculator) retained(contribution []byte) []byte { return contribution }

func (a *aggregateCalculator) split(contribution []byte) (group, arguments []byte) {
	return aggregate.Split(contribution)
}

func (a *aggregateCalculator) sets() int { return a.view.Plan.Sets() }

func (a *aggregateCalculator) member(arguments []byte, set int) valueset.Member {
	return valueset.Member{Value: aggregate.SetValue(arguments, set)}
}

func (a *aggregateCalculator) state() groupState { return a.sums }

func (a *aggregateCalculator) key(group []byte) (key string, err error) {
	if a.values, err = aggregate.AppendKeyValues(a.values[:0], group); err != nil {
		return "a group", err
	}
	if key, err = a.view.GroupKey(a.values); err == nil {
		err = checkKey(a.view, key)
	}
	if err == nil {
		return key, nil
	}
	text := []byte("the group")
	for _, v := range a.values {
		text = v.AppendJSON(append(text, ' '))
	}
	return string(text), err
}

// exists is always true of the one group of a view without group_by, because its query has a row for no input too.
func (a *aggregateCalculator) exists(group []byte, _ []valueset.Set) bool {
	return a.sums.Rows() != 0 || len(group) == 0
}

func (a *aggregateCalculator) row(group []byte, sets []valueset.Set) (change.Change, error) {
	a.counted = a.counted[:0]
	for i := range sets {
		a.counted = append(a.counted, &sets[i])
	}
	values, passes, err := a.sums.Finish(group, a.counted)
	if !passes {
		return change.Change{}, err
	}
	a.text = a.view.Plan.AppendRow(a.text[:0], values)
	return change.Change{Op: change.Put, Value: a.text, ContentType: change.JSONType, JSON: true}, nil
}

// copyCalculator treats a copy as an aggregate. A group is a key of the view, and has one set, whose values are the
// versions and keys of the rows that give that key. Their copies are the payloads, and the highest value wins.
//
// A contribution is the group and the value as fields, and then the payload: a stored row, as of Change.AppendState.
type copyCalculator struct {
	view  *View
	copy  func(row *change.Change) (key string, value []byte, err error)
	value []byte
}

func (c *copyCalculator) contribute(dst []byte, row *change.Change) ([]byte, error) {
	key, value, err := c.copy(row)
	if err != nil || key == "" {
		return dst, err
	}
	if err := checkKey(c.view, key); err != nil {
		return dst, err
	}
	copied := change.Change{Op: change.Put, Value: row.Value, ContentType: row.ContentType, JSON: row.JSON}
	if value != nil {
		copied = change.Change{Op: change.Put, Value: value, ContentType: change.JSONType, JSON: true}
	}
	c.value = append(row.Version.AppendBytes(c.value[:0]), row.Key...)
	dst = packed.AppendField(dst, []byte(key))
	dst = packed.AppendField(dst, c.value)
	return copied.AppendState(dst), nil
}

func (c *copyCalculator) retained(contribution []byte) []byte {
	_, arguments := c.split(contribution)
	return contribution[:len(contribution)-len(c.member(arguments, 0).Payload)]
}

func (c *copyCalculator) split(contribution []byte) (group, arguments []byte) {
	fields := packed.Fields{Rest: contribution}
	group = fields.Bytes()
	return group, fields.Rest
}

func (c *copyCalculator) sets() int { return 1 }

func (c *copyCalculator) member(arguments []byte, _ int) valueset.Member {
	fields := packed.Fields{Rest: arguments}
	value := fields.Bytes()
	return valueset.Member{Value: value, Payload: fields.Rest}
}

func (c *copyCalculator) state() groupState { return noState{} }

func (c *copyCalculator) key(group []byte) (string, error) { return string(group), nil }

func (c *copyCalculator) exists(_ []byte, sets []valueset.Set) bool { return sets[0].Len() > 0 }

func (c *copyCalculator) row(_ []byte, sets []valueset.Set) (row change.Change, err error) {
	newest, err := sets[0].Member(sets[0].Len() - 1)
	if err == nil {
		err = row.DecodeState(newest.Payload)
	}
	return row, err
}

// noState is the state of a copy's group, which needs nothing besides its set.
type noState struct{}

func (noState) Reset()                   {}
func (noState) Add([]byte, int64) error  { return nil }
func (noState) Merge([]byte) error       { return nil }
func (noState) Append(dst []byte) []byte { return dst }
