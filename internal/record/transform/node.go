package transform

// This file has the tree that describes a record between two steps, and finds paths in it. Nodes never change once
// they are in a tree, so a step can read the record as it was while it builds the next one.

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

const (
	// inputRegister holds the whole input, and emptyRegister is never filled.
	inputRegister = iota
	emptyRegister
	fixedRegisters
)

// node is a value in the record.
type node struct {
	// register holds the value. If object is set, it holds the value that the object was made from.
	register int
	typ      expr.Type
	// origin is the declared field whose type the value has. It is zero for a value that only has a kind.
	origin schema.Origin
	// inputName is set if the value is a top-level field of the input.
	inputName string
	// computed says that an expression has made the value, or a value around it.
	computed bool
	// message is set if the value is a message of the schema.
	message *schema.Plan
	// fields resolves the paths inside the value, after prefix. It is nil if the schema says nothing of them.
	fields expr.Fields
	prefix []string
	// object is set once a step has changed something inside the value.
	object *object
}

// object is a value whose members have been edited.
type object struct {
	members []member
	// typed says that the object has a message type, and so always has exactly its members.
	typed bool
	// open says that the members of the original value pass through, except those in replaced.
	open     bool
	replaced []string
	// made says that a step has put a member in, so that the object exists even if the original value was null.
	made bool
	// retyped says that the members may no longer fit the original value's type, such as that of a map.
	retyped bool
	// editedInside says that a member has been edited too.
	editedInside bool
}

// member is a named node. The members of an object are in order of rank.
type member struct {
	name string
	// label is the quoted name, with a comma before it and a colon after it.
	label string
	rank  int
	value *node
}

func (o *object) find(name string) *member {
	for i := range o.members {
		if o.members[i].name == name {
			return &o.members[i]
		}
	}
	return nil
}

// passes reports whether a member of the original value is copied as it is.
func (o *object) passes(name string) bool { return o.open && !slices.Contains(o.replaced, name) }

func (o *object) names() []string {
	names := make([]string, len(o.members))
	for i, m := range o.members {
		names[i] = m.name
	}
	return names
}

// isTyped reports whether the names of the value's members are known.
func (n *node) isTyped() bool {
	if n.object != nil {
		return n.object.typed
	}
	return n.message != nil
}

// canonical returns the name under which the value has a member. A schema also knows a field by its json_name and by
// its former names.
func (n *node) canonical(name string) string {
	if n.message == nil || n.object != nil && n.object.find(name) != nil {
		return name
	}
	path, _, err := n.fields.Resolve(append(slices.Clip(n.prefix), name))
	if err != nil {
		return name
	}
	return path[len(path)-1]
}

// checkHasMembers refuses a path that leads into something other than an object.
func (n *node) checkHasMembers(path []string) error {
	switch n.typ.Kind {
	case expr.Object, expr.Any:
		return nil
	case expr.List:
		return fmt.Errorf("%q is a list, and a path passes through objects only; explode it first", joined(path))
	}
	return fmt.Errorf("%q is %s, which has no fields", joined(path), n.typ.Kind)
}

func joined(path []string) string { return schema.Clip(expr.JoinPath(path)) }

// find returns the node at a path of a record, and the path's canonical spelling.
func (c *compiler) find(root *node, path []string) (*node, []string, error) {
	n := root
	canonical := make([]string, len(path))
	for i, name := range path {
		if err := n.checkHasMembers(path[:i]); err != nil {
			return nil, nil, err
		}
		canonical[i] = n.canonical(name)
		inner := c.child(n, canonical[i])
		if inner == nil {
			return nil, nil, c.unknown(n, path[:i+1])
		}
		if canonical[i] != name {
			c.program.spellings[spelling{c.place.Step, expr.JoinPath(path[:i+1])}] = canonical[:i+1]
		}
		n = inner
	}
	return n, canonical, nil
}

// unknown returns the error for a path whose last name a typed value lacks.
func (c *compiler) unknown(in *node, path []string) error {
	if why := c.removed[expr.JoinPath(path)]; why != "" {
		return fmt.Errorf("field %q is gone, because %s", joined(path), why)
	}
	names := c.edit(in).object.names()
	advice := schema.Suggest(path[len(path)-1], names)
	if c.place.Action == Set && c.wholeExpression == expr.JoinPath(path) {
		advice += fmt.Sprintf(` For the text itself, put it in quotes of its own, as in '"%s"'`, joined(path))
	}
	return fmt.Errorf("field %q is not in the schema; %s", joined(path), advice)
}

// child returns a member of a value, or nil if the value is typed and has no such member.
func (c *compiler) child(n *node, name string) *node {
	if o := n.object; o != nil {
		switch m := o.find(name); {
		case m != nil:
			return m.value
		case o.typed:
			return nil
		case !o.passes(name):
			return &node{register: emptyRegister, typ: expr.Type{Kind: expr.Any}}
		}
	}
	inner := &node{typ: expr.Type{Kind: expr.Any}, computed: n.computed}
	if n.fields != nil {
		path, typ, err := n.fields.Resolve(append(slices.Clip(n.prefix), name))
		if err != nil {
			return nil
		}
		inner.fields = n.fields
		inner.prefix = path
		inner.typ = typ
		if origin, declared := typ.Origin.(schema.Origin); declared {
			inner.declare(origin)
		} else if n.message != nil {
			inner.declare(schema.Origin{Field: n.message.Field(name)}) // a google.protobuf.Value
		}
	}
	if n.register == inputRegister {
		inner.inputName = name
	}
	inner.register = c.memberRegister(n, name)
	return inner
}

// declare gives a node the type of a field, or of one element of it.
func (n *node) declare(origin schema.Origin) {
	n.origin = origin
	if f := origin.Field; origin.Element || !f.List && f.MapKey == nil {
		n.message = f.Plan
	}
}

// element returns the node for one element of a list.
func (c *compiler) element(list *node) *node {
	n := &node{register: c.newRegister(), typ: expr.Type{Kind: expr.Any}, computed: list.computed}
	f := list.origin.Field
	if f == nil && list.typ.Element == expr.String {
		n.typ = expr.Type{Kind: expr.String, Element: expr.Any}
	}
	if f == nil || !f.List || list.origin.Element {
		return n
	}
	n.typ = expr.Type{Kind: f.Kind.ExprKind(), Element: expr.Any, Respell: list.typ.Respell}
	n.declare(schema.Origin{Field: f, Element: true})
	if n.message != nil {
		n.fields = n.message.ExprFields(c.options.Reading)
	}
	return n
}

// moved returns a node of the same type as n, whose value is in another register.
func (c *compiler) moved(n *node, register int) *node {
	next := *n
	next.register = register
	next.computed = true
	next.inputName = ""
	if n.object == nil {
		return &next
	}
	o := *n.object
	o.made = false
	o.members = slices.Clone(o.members)
	o.replaced = o.names()
	for i, m := range o.members {
		o.members[i].value = c.moved(m.value, c.memberRegister(&next, m.name))
	}
	next.object = &o
	return &next
}
