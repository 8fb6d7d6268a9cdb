package transform

// This file gives out registers, and emits the operations that fill them.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// opcode is what an operation does.
type opcode uint8

const (
	// split puts members of the source into registers, in one pass.
	split opcode = iota
	// build writes an edited object into the target, for an expression that reads it whole.
	build
	// compute puts the result of the expression into the target.
	compute
	// explode runs the remaining operations once for each element of the source, which it puts into the target.
	explode
	// filter, markDelete and address carry out where, delete_when and to.
	filter
	markDelete
	address
)

// operation is one instruction of a Program.
type operation struct {
	code           opcode
	source, target int
	// place names the step in a failure.
	place Error

	expression *expr.Program
	// inputs has the register of each input of the expression that is a field.
	inputs []int

	// wanted lists the members of a split, and byName has their indexes.
	wanted []wantedMember
	byName map[string]int
	// inOrder is the number of the first wanted members that are the fields of a message, in their order.
	inOrder int
	// node is what a build writes.
	node *node
}

// wantedMember is a member that a split looks for.
type wantedMember struct {
	// label is the quoted name and its colon.
	label    string
	register int
}

// compiler is the state of one call of Compile.
type compiler struct {
	options Options
	program *Program
	// place is the step that is being compiled, and wholeExpression the text of its present expression.
	place           Error
	wholeExpression string
	// splits has the index of the operation that splits each register.
	splits map[int]int
	// removed says, by path, why a field is gone.
	removed map[string]string
	folds   map[string]string
	ranks   int
}

func newCompiler(options Options) *compiler {
	root := &node{register: inputRegister, typ: expr.Type{Kind: expr.Object}, message: options.Input.Plan}
	if root.message != nil {
		root.fields = root.message.ExprFields(options.Reading)
	}
	return &compiler{
		options: options,
		program: &Program{
			registers: fixedRegisters,
			root:      root,
			actions:   map[Action]bool{},
			spellings: map[spelling][]string{},
		},
		splits:  map[int]int{},
		removed: map[string]string{},
		folds:   map[string]string{},
	}
}

func (c *compiler) newRegister() int {
	c.program.registers++
	return c.program.registers - 1
}

func (c *compiler) emit(op operation) {
	op.place = c.place
	op.place.Line = 0
	c.program.operations = append(c.program.operations, op)
}

// memberRegister returns the register of a member of the value in a node's register. A value is split once, before
// the first operation that needs one of its members.
func (c *compiler) memberRegister(n *node, name string) int {
	if n.register == emptyRegister {
		return emptyRegister
	}
	if _, found := c.splits[n.register]; !found {
		c.splits[n.register] = len(c.program.operations)
		c.emit(c.newSplit(n))
	}
	return c.want(&c.program.operations[c.splits[n.register]], name)
}

// newSplit returns the split of a node. That of a message wants every field, since typed JSON has them all in order.
func (c *compiler) newSplit(n *node) operation {
	op := operation{code: split, source: n.register, byName: map[string]int{}}
	if n.message == nil {
		return op
	}
	for _, f := range n.message.Fields {
		c.want(&op, f.Name)
	}
	op.inOrder = len(op.wanted)
	// A reader of the log may meet records from before a field was renamed.
	for _, former := range n.message.Former {
		if former.Now != nil {
			op.byName[former.Name] = op.byName[former.Now.Name]
		}
	}
	return op
}

func (c *compiler) want(op *operation, name string) (register int) {
	if _, found := op.byName[name]; !found {
		op.byName[name] = len(op.wanted)
		label := string(rawjson.AppendQuoted(nil, name)) + ":"
		op.wanted = append(op.wanted, wantedMember{label: label, register: c.newRegister()})
	}
	return op.wanted[op.byName[name]].register
}

// whole returns a register that holds all of a node's value.
func (c *compiler) whole(n *node) int {
	if n.object == nil {
		return n.register
	}
	target := c.newRegister()
	c.emit(operation{code: build, target: target, node: n})
	return target
}

// scope is the expr.Fields of one step.
type scope struct {
	compiler *compiler
	record   *node
	// assigned has the paths that the step has set so far.
	assigned [][]string
	// found has the nodes that have been resolved. The stored path of a field is its index here.
	found   []*node
	indexes map[string]int
}

// Resolve implements expr.Fields. As in DuckDB, a name that the record lacks may be one that the step has just set.
func (s *scope) Resolve(path []string) ([]string, expr.Type, error) {
	index, known := s.indexes[expr.JoinPath(path)]
	if !known {
		n, err := s.find(path)
		if err != nil {
			return nil, expr.Type{}, err
		}
		index = len(s.found)
		s.found = append(s.found, n)
		s.indexes[expr.JoinPath(path)] = index
		s.compiler.noteKind(expr.JoinPath(path), n.typ.Kind)
	}
	typ := s.found[index].typ
	typ.Origin = s.found[index]
	return []string{strconv.Itoa(index)}, typ, nil
}

// noteKind adds a path to Program.InputKinds, unless that has it.
func (c *compiler) noteKind(path string, kind expr.Kind) {
	if c.program.InputKinds == nil {
		c.program.InputKinds = map[string]expr.Kind{}
	}
	if _, noted := c.program.InputKinds[path]; !noted {
		c.program.InputKinds[path] = kind
	}
}

func (s *scope) find(path []string) (*node, error) {
	c := s.compiler
	n, _, err := c.find(s.record, path)
	justSet := slices.ContainsFunc(s.assigned, func(set []string) bool {
		return len(set) <= len(path) && slices.Equal(set, path[:len(set)])
	})
	switch {
	case justSet && err != nil:
		n, _, err = c.find(c.program.root, path)
	case justSet && !s.record.isTyped():
		err = fmt.Errorf("%q could mean the field before or after this step sets it; use two steps", joined(path))
	}
	return n, err
}

// expression compiles the text of an operation, which the caller then emits.
func (c *compiler) expression(code opcode, text string, in *scope) (op operation, err error) {
	c.wholeExpression = strings.TrimSpace(text)
	in.indexes = map[string]int{}
	options := c.options.Functions
	options.Fields = in
	options.Condition = code == filter || code == markDelete
	op.code = code
	op.expression, err = expr.CompileText(text, options)
	if err != nil {
		return op, err
	}
	for _, input := range op.expression.Inputs() {
		register := emptyRegister
		if input.Source == expr.FromField {
			register = c.whole(input.Type.Origin.(*node))
		}
		op.inputs = append(op.inputs, register)
	}
	return op, nil
}
