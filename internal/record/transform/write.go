package transform

// This file writes an output from the registers.

import (
	"errors"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

var (
	errTooLarge    = errors.New("the result is past the limit of 4 MiB")
	errAllTooLarge = errors.New("the results of one record are together past the limit of 16 MiB")
	errIntoList    = errors.New("a step's path leads into a list; explode it first")
	errNoObject    = errors.New("the value is not a JSON object, so its fields cannot be changed")
)

// write adds an output with the present values of the registers.
func (r *Runner) write(out Output) error {
	start := len(r.buffer)
	switch {
	case !r.program.Reshapes():
		r.buffer = append(r.buffer, r.record.Document...)
	case rawjson.KindOf(r.registers[inputRegister].json) != rawjson.Object:
		return &Error{Cause: errNoObject}
	case r.editsList(r.program.root.object):
		return &Error{Cause: errIntoList}
	case r.ends != nil && r.program.pieces != nil:
		r.buffer = r.appendPieces(r.buffer, start+change.MaxValueBytes)
	default:
		r.buffer = r.appendNode(r.buffer, r.program.root, start+change.MaxValueBytes)
	}
	if len(r.buffer)-start > change.MaxValueBytes {
		return &Error{Cause: errTooLarge}
	}
	if len(r.buffer)-r.start > MaxOutputBytes {
		return &Error{Cause: errAllTooLarge}
	}
	out.Value = slices.Clip(r.buffer[start:])
	r.outputs = append(r.outputs, out)
	return nil
}

// editsList reports whether a value without a schema has turned out to be a list, although a step edits its members.
// Passing the list on would keep the fields of its elements, which the step may be meant to drop.
func (r *Runner) editsList(o *object) bool {
	if !o.editedInside {
		return false
	}
	for i := range o.members {
		n := o.members[i].value
		if n.object == nil {
			continue
		}
		if n.object.open && rawjson.KindOf(r.registers[n.register].text()) == rawjson.Array || r.editsList(n.object) {
			return true
		}
	}
	return false
}

// appendNode appends the JSON of a node. It may stop once dst is longer than limit.
func (r *Runner) appendNode(dst []byte, n *node, limit int) []byte {
	from := &r.registers[n.register]
	if o := n.object; o != nil {
		original := from.text()
		if o.made || rawjson.KindOf(original) == rawjson.Object {
			return r.appendObject(dst, o, original, limit)
		}
		if !o.open {
			return append(dst, "null"...) // it has none of the members that were to be kept
		}
	}
	switch {
	case from.result != nil:
		return from.result.AppendJSON(dst)
	case from.json == nil:
		return append(dst, "null"...)
	}
	return append(dst, from.json...)
}

// appendObject writes a comma before each member, and then turns the first one into the opening brace.
func (r *Runner) appendObject(dst []byte, o *object, original []byte, limit int) []byte {
	start := len(dst)
	if o.open {
		dst = o.appendPassing(dst, original)
	}
	for i := range o.members {
		m := &o.members[i]
		json := r.registers[m.value.register].json
		switch {
		case len(dst) > limit:
			return dst
		case json != nil && m.value.object == nil:
			dst = append(append(dst, m.label...), json...)
		case o.typed || !r.isMissing(m.value):
			dst = r.appendNode(append(dst, m.label...), m.value, limit)
		}
	}
	if len(dst) == start {
		return append(dst, "{}"...)
	}
	dst[start] = '{'
	return append(dst, '}')
}

// appendPassing appends the members of the original value that no step has touched.
func (o *object) appendPassing(dst, original []byte) []byte {
	for name, value := range rawjson.Members(original) {
		if !slices.ContainsFunc(o.replaced, func(replaced string) bool { return replaced == string(name) }) {
			dst = append(append(rawjson.AppendQuoted(append(dst, ','), name), ':'), value...)
		}
	}
	return dst
}

func (r *Runner) isMissing(n *node) bool {
	from := &r.registers[n.register]
	return from.json == nil && from.result == nil && (n.object == nil || !n.object.made)
}
