// Package view keeps the definitions of a hub's views. A view is an aggregate or a copy of some keys, whose rows are
// ordinary keys that only the view may write. Package viewrunner computes those rows.
//
// Only what the user wrote is stored, in the catalog of partition 0. Every node compiles all views whenever a view or a
// stream changes, and does so before a record of a new schema is logged. So a view always fits the present schema of
// its input, and there is no second copy of that schema which could fall behind. A view that no longer compiles has a
// Fault, and keeps its rows until it is defined again.
//
// view.go checks one definition, compile.go and key.go compile it, and set.go compiles all of them in order. plan.go
// decides whether a definition fits among the others, and define.go and declare.go store it. registry.go has the views
// in memory and reserves their keys. cleanup.go releases keys that a view no longer needs.
package view

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// maxTextBytes limits the expressions of one view together, since every node compiles them.
const maxTextBytes = 64 << 10

// View is a compiled definition. One that a Registry has returned never changes.
type View struct {
	Name       string
	Definition wire.View
	// Input matches the keys that the view reads. It is zero while the stream that the view names does not exist.
	Input keyexpr.Expr
	// Keys matches the keys that the view writes.
	Keys keyexpr.Expr
	// Fault says why the view does not compile at present.
	Fault error

	stored stored
	// record is the definition as the catalog has it.
	record   commitlog.Record
	template template
	// upstream has the names of the views that write some of the input.
	upstream []string
	// source is the stream whose schema the input has, or nil.
	source *stream.Stream
	// stream presents the view among the streams.
	stream *stream.Stream
	// work is what the runner needs.
	work      *viewrunner.View
	callsHMAC bool
}

// Check validates a definition as far as that is possible without its input, and returns the keys that it would write.
func Check(name string, definition wire.View) (keyexpr.Expr, error) {
	if !stream.ValidName(name) {
		return keyexpr.Expr{}, wire.Errorf(wire.Invalid,
			`%.80q cannot name a view; use up to 64 letters, digits, "_", "-" and "."`, name)
	}
	var t template
	err := checkSettings(definition)
	if err == nil {
		t, err = parseTemplate(name, definition)
	}
	if err != nil {
		return keyexpr.Expr{}, wire.Errorf(wire.Invalid, "view %s: %v", name, err)
	}
	return t.keys, nil
}

func checkSettings(d wire.View) error {
	if d.From == "" {
		return errors.New(`it needs "from": a stream, a view, or a key expression such as "orders/*"`)
	}
	size := len(d.From) + len(d.Where) + len(d.Having)
	for _, column := range slices.Concat(d.GroupBy, d.Select) {
		size += len(column.Name) + len(column.Expr)
		if !protoreflect.Name(column.Name).IsValid() {
			return fmt.Errorf(`the column %.80q needs a name of letters, digits and "_", as in n=count()`, column.Name)
		}
	}
	if size > maxTextBytes {
		return errors.New("the text of its expressions is past the limit of 64 KiB")
	}
	if d.Having != "" && len(d.GroupBy)+len(d.Select) == 0 {
		return errHavingInCopy
	}
	columns := query.Query{Keys: keyexpr.Everything(), GroupBy: d.GroupBy, Select: d.Select, Having: d.Having}
	if err := columns.Validate(); err != nil {
		return err
	}
	return schema.OneOf("expiry", d.Expiry, "keep", "delete")
}

var errHavingInCopy = errors.New(`"having" tests groups, and the view has none; use "where" to test rows`)

// newDraft returns a view that knows its keys, and nothing of its input. The definition must have passed Check.
func newDraft(name string, e entry) *View {
	v := &View{Name: name, Definition: e.stored.View, stored: e.stored, record: e.record}
	v.template, v.Fault = parseTemplate(name, v.Definition)
	v.Keys = v.template.keys
	return v
}

// fail gives the view a Fault, unless it has one.
func (v *View) fail(err error) {
	if v.Fault == nil {
		v.Fault = err
	}
}

// owned returns the keys that are reserved for the view.
func (v *View) owned() []keyexpr.Expr { return append(slices.Clip(v.stored.Retired), v.Keys) }

// Stream returns the stream that presents the view.
func (v *View) Stream() *stream.Stream { return v.stream }

// Info returns the view's definition. It has a state only if the view has a Fault.
func (v *View) Info() wire.ViewInfo {
	info := wire.ViewInfo{Name: v.Name, View: v.Definition, Input: v.Input, Keys: v.Keys, Declared: v.stored.Declared}
	info.Key = v.template.text
	switch {
	case errors.Is(v.Fault, ErrWaiting):
		info.State = wire.Starting
		info.Error = v.Fault.Error()
	case v.Fault != nil:
		info.State = wire.Failed
		info.Error = fmt.Sprintf("its rows are no longer updated, until it is defined again: %v", v.Fault)
	}
	return info
}
