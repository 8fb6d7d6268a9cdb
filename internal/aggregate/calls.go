package aggregate

// This file compiles the expressions that run on groups. It replaces each call of an aggregate function, and each
// mention of a group or an earlier column, with a field whose name is an index in the group's values.

import (
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
)

func (c *compiler) compileOnGroup(s source, condition bool) (*groupProgram, error) {
	root, err := c.rewrite(s, s.Root)
	if err != nil {
		return nil, err
	}
	program, err := expr.Compile(s.Part(root), expr.Options{
		Fields:    groupFields{c},
		Condition: condition,
		Place:     c.options.Place,
		FixedNow:  c.options.FixedNow,
		Secret:    c.options.Secret,
	})
	if err != nil {
		return nil, s.wrap(err)
	}
	if err := c.countConstants(s, program); err != nil {
		return nil, err
	}
	g := &groupProgram{source: s, program: program}
	for _, input := range program.Inputs() {
		g.inputs = append(g.inputs, indexOfPath(input.Path))
	}
	return g, nil
}

// groupFields has the types of a group's values.
type groupFields struct{ compiler *compiler }

func (f groupFields) Resolve(path []string) ([]string, expr.Type, error) {
	c := f.compiler
	index := indexOfPath(path)
	if index < c.firstCall() {
		return path, c.plan.outputs[index].Type, nil
	}
	return path, c.plan.calls[index-c.firstCall()].typ, nil
}

func indexOfPath(path []string) int {
	index, _ := strconv.Atoi(path[0]) // The function rewrite has made the path.
	return index
}

// rewrite returns a copy of a node that reads only a group's values.
func (c *compiler) rewrite(s source, n *expr.Node) (*expr.Node, error) {
	index, err := c.indexOf(s.at(n))
	if err != nil {
		return nil, err
	}
	if index >= 0 {
		return &expr.Node{Form: expr.Field, Path: []string{strconv.Itoa(index)}, Start: n.Start, End: n.End}, nil
	}
	rewritten := *n
	rewritten.Args = make([]*expr.Node, len(n.Args))
	for i, arg := range n.Args {
		rewritten.Args[i], err = c.rewrite(s, arg)
		if err != nil {
			return nil, err
		}
	}
	return &rewritten, nil
}

// indexOf returns the index of the group's value that an expression stands for, or -1 if it has to be computed.
func (c *compiler) indexOf(s source) (int, error) {
	n := s.Root
	if f := functionOf(n); f != nil {
		index, err := c.addCall(s, f)
		return c.firstCall() + index, err
	}
	if n.Form == expr.Literal {
		return -1, nil
	}
	name := strings.Join(n.Path, ".")
	index := slices.IndexFunc(c.plan.outputs, func(o Output) bool { return n.Form == expr.Field && o.Name == name })
	if index < 0 {
		index = slices.IndexFunc(c.groups, func(group source) bool { return same(group.Root, n) })
	}
	switch {
	case index >= 0:
		return index, nil
	case n.Form == expr.Field, n.Form == expr.Call && (n.Name == "key" || n.Name == "changed_at"):
		return 0, c.notOfGroup(s)
	case n.Form == expr.Call && !slices.Contains(expr.FunctionNames(), n.Name):
		// The unknown function is reported before its arguments, since it may be a misspelled aggregate function.
		_, err := expr.Compile(s.Part(&expr.Node{Form: expr.Call, Name: n.Name, Start: n.Start}), expr.Options{})
		return 0, s.wrap(err)
	}
	return -1, nil
}

// notOfGroup returns the error for an expression that has a value for each row, and not one for a group.
func (c *compiler) notOfGroup(s source) error {
	var names []string
	for _, output := range c.plan.outputs {
		names = append(names, output.Name)
	}
	text := s.String()
	near := expr.Nearest(text, names)
	switch {
	case s.member == "having" && near != "":
		return s.errorf("there is no column %.60q; did you mean %.60q?", text, near)
	case s.member == "having":
		return s.errorf("there is no column %.60q; having tests the columns of group_by and select, "+
			"and a filter tests the fields of rows", text)
	}
	return s.errorf("%.60s can differ between the rows of a group; add it to group_by, or aggregate it, "+
		"as in min(%.60[1]s)", text)
}

// same reports whether two trees differ at most in their spacing and parentheses.
func same(a, b *expr.Node) bool {
	return a.Form == b.Form && a.Name == b.Name && a.JSON == b.JSON && slices.Equal(a.Path, b.Path) &&
		slices.EqualFunc(a.Args, b.Args, same)
}

// addCall returns the index of a call of an aggregate function, which it compiles if it is new.
func (c *compiler) addCall(s source, f *function) (int, error) {
	plan := c.plan
	if index := slices.IndexFunc(plan.calls, func(k *call) bool { return same(k.source.Root, s.Root) }); index >= 0 {
		return index, nil
	}
	args := s.Root.Args
	switch {
	case len(plan.calls) == MaxCalls:
		return 0, tooManyCalls(s)
	case len(args) != f.arguments && (f.name != "count" || len(args) > 0):
		return 0, s.errorf("%s() has the wrong number of arguments; write %s", f.name, f.usage)
	case len(args) > 0 && strings.HasPrefix(s.at(args[0]).String(), `"`) && args[0].Form == expr.Literal:
		return 0, s.at(args[0]).notAField()
	}
	k := &call{source: s, function: f, program: noProgram}
	if len(args) > 0 {
		if err := c.addArgument(k, s.at(args[0])); err != nil {
			return 0, err
		}
	}
	if err := f.prepare(c, k); err != nil {
		return 0, err
	}
	plan.calls = append(plan.calls, k)
	return len(plan.calls) - 1, nil
}

// addArgument gives a call the program of its first argument, which it shares with any group or call that has the same.
func (c *compiler) addArgument(k *call, s source) (err error) {
	k.program = slices.IndexFunc(c.plan.programs, func(r *rowProgram) bool { return same(r.source.Root, s.Root) })
	if k.program < 0 {
		k.program, err = c.addProgram(s)
		if err != nil {
			return err
		}
	}
	argument := c.plan.programs[k.program]
	k.argument = argument.kind
	k.typ = argument.program.Type()
	if k.function.takes == anyValues {
		return nil
	}
	return argument.require(requirement{source: k.source, name: k.function.name + "()", takes: k.function.takes})
}

// addPart returns the index of the accumulator of some class for a call's argument.
func (c *compiler) addPart(k *call, class partClass) int {
	wanted := part{class: class, program: k.program, kind: k.argument}
	if !slices.Contains(c.plan.parts, wanted) {
		c.plan.parts = append(c.plan.parts, wanted)
	}
	return slices.Index(c.plan.parts, wanted)
}

// addSet gives a call a counted set of its argument's values. In a view each call has its own, so that the view can
// remember the place of the one value which the call reads.
func (c *compiler) addSet(k *call) {
	wanted := part{program: k.program, kind: k.argument}
	k.set = slices.Index(c.plan.sets, wanted)
	if k.set < 0 || c.retractable {
		k.set = len(c.plan.sets)
		c.plan.sets = append(c.plan.sets, wanted)
	}
}
