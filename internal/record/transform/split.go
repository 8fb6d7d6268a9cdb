package transform

// This file finds the members of an object. Typed JSON has every field of its message in order, which allows two
// shortcuts for the input itself: whoever has typed it can say where its fields end, and neighbouring fields that the
// steps leave alone are copied to the output in one piece.

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// split fills the registers of an object's members. If a name is repeated, the last member wins, as in a filter.
func (r *Runner) split(op *operation) {
	object := r.registers[op.source].text()
	r.read += len(object)
	if op.inOrder == len(op.wanted) && (r.splitAtEnds(op, object) || r.splitInOrder(op, object)) {
		return
	}
	for i := range op.wanted {
		r.registers[op.wanted[i].register].json = nil
	}
	for name, value := range rawjson.Members(object) {
		if i, wanted := op.byName[string(name)]; wanted {
			r.registers[op.wanted[i].register].json = value
		}
	}
}

// splitAtEnds splits the input by Runner.FieldEnds, and reports false if those do not describe the object.
func (r *Runner) splitAtEnds(op *operation, object []byte) bool {
	ends := r.FieldEnds
	if op.source != inputRegister || len(ends) != len(op.wanted) || len(ends) == 0 ||
		ends[len(ends)-1] != len(object)-1 {
		return false
	}
	at := 0
	for i, end := range ends {
		wanted := &op.wanted[i]
		r.registers[wanted.register].json = object[at+1+len(wanted.label) : end]
		at = end
	}
	r.ends = ends
	return true
}

// splitInOrder splits typed JSON, and reports false for any other value.
func (r *Runner) splitInOrder(op *operation, object []byte) bool {
	if rawjson.KindOf(object) != rawjson.Object {
		return false
	}
	at := 1
	for i := range op.wanted {
		var value []byte
		value, at = rawjson.ValueAfter(object, at, op.wanted[i].label)
		if value == nil {
			return false
		}
		r.registers[op.wanted[i].register].json = value
	}
	return at == len(object)
}

// piece is a part of the output. Without a member, it is a copy of the input's fields with the indexes first to last.
type piece struct {
	first, last int
	member      *member
}

// pieces returns the output as pieces of a typed input, or nil if the input has no schema or is passed on whole.
func (c *compiler) pieces() (pieces []piece) {
	root := c.program.root.object
	at, isSplit := c.splits[inputRegister]
	if root == nil || !root.typed || !isSplit {
		return nil
	}
	fields := c.program.operations[at].wanted
	for i := range root.members {
		m := &root.members[i]
		field := slices.IndexFunc(fields, func(f wantedMember) bool {
			return f.register == m.value.register && m.value.object == nil && f.label == m.label[1:]
		})
		switch last := len(pieces) - 1; {
		case field < 0:
			pieces = append(pieces, piece{member: m})
		case last >= 0 && pieces[last].member == nil && pieces[last].last == field-1:
			pieces[last].last = field
		default:
			pieces = append(pieces, piece{first: field, last: field})
		}
	}
	return pieces
}

// appendPieces is appendNode for the output of an input that splitAtEnds has split.
func (r *Runner) appendPieces(dst []byte, limit int) []byte {
	input := r.registers[inputRegister].json
	start := len(dst)
	for _, p := range r.program.pieces {
		switch {
		case len(dst) > limit:
			return dst
		case p.member != nil:
			dst = r.appendNode(append(dst, p.member.label...), p.member.value, limit)
		case p.first == 0:
			dst = append(append(dst, ','), input[1:r.ends[p.last]]...)
		default:
			dst = append(dst, input[r.ends[p.first-1]:r.ends[p.last]]...)
		}
	}
	dst[start] = '{'
	return append(dst, '}')
}
