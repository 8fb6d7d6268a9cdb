package transform

// This file tells what becomes of each field of the input.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// Keeps reports whether the output has an unchanged copy of the value at a path of the input, under any name.
func (p *Program) Keeps(path string) bool {
	names := expr.SplitPath(path)
	if len(names) == 0 {
		return false
	}
	return p.keepsInPlace(p.root, names) || p.root.contains(func(n *node) bool {
		return n.inputName == names[0] && p.keepsInPlace(n, names[1:])
	})
}

// keepsInPlace reports whether no step has changed what is at a path inside a node.
func (p *Program) keepsInPlace(n *node, path []string) bool {
	if n.computed || n.object == nil {
		return !n.computed
	}
	if len(path) == 0 {
		return false
	}
	m := n.object.find(path[0])
	if m == nil {
		return n.object.passes(path[0])
	}
	register, split := p.memberOf(n.register, path[0])
	return split && m.value.register == register && p.keepsInPlace(m.value, path[1:])
}

// HiddenByName returns the paths of the input that the steps drop or overwrite in an object whose other members they
// pass on. The program must have been compiled without a schema.
func (p *Program) HiddenByName() []string { return p.hiddenIn(p.root, nil) }

func (p *Program) hiddenIn(n *node, path []string) (hidden []string) {
	if n.object == nil {
		return nil
	}
	var edited []string
	for _, m := range n.object.members {
		if m.value.object != nil && !m.value.computed {
			name := cmp.Or(m.value.inputName, m.name)
			edited = append(edited, name)
			hidden = append(hidden, p.hiddenIn(m.value, append(slices.Clip(path), name))...)
		}
	}
	for _, name := range n.object.replaced {
		inner := expr.JoinPath(append(slices.Clip(path), name))
		if n.object.open && !slices.Contains(edited, name) && !p.Keeps(inner) {
			hidden = append(hidden, inner)
		}
	}
	return hidden
}

// Needs reports whether the result can depend on a top-level field of the input.
func (p *Program) Needs(field string) bool {
	if p.root.object == nil || p.root.object.passes(field) {
		return true
	}
	register, split := p.memberOf(inputRegister, field)
	if !split {
		return false
	}
	holds := func(n *node) bool { return n.register == register }
	return p.root.contains(holds) || slices.ContainsFunc(p.operations, func(op operation) bool {
		builds := op.node != nil && op.node.contains(holds)
		return builds || op.source == register || slices.Contains(op.inputs, register)
	})
}

// memberOf returns the register of a member of the value in another register, if the program looks for that member.
func (p *Program) memberOf(source int, name string) (register int, found bool) {
	for _, op := range p.operations {
		if i, wanted := op.byName[name]; wanted && op.source == source {
			return op.wanted[i].register, true
		}
	}
	return 0, false
}

// contains reports whether a condition holds for a node, or for one inside it.
func (n *node) contains(holds func(*node) bool) bool {
	if holds(n) {
		return true
	}
	return n.object != nil && slices.ContainsFunc(n.object.members, func(m member) bool {
		return m.value.contains(holds)
	})
}

// HiddenInKey returns the first field of a key template that the output does not keep, or "" if it keeps them all.
// A key would show such a field although the transform hides it.
func (p *Program) HiddenInKey(template string) string {
	for _, part := range strings.Split(template, "{")[1:] {
		if field, _, _ := strings.Cut(part, "}"); "{"+field+"}" != schema.UniqueID && !p.Keeps(field) {
			return field
		}
	}
	return ""
}
