package aggregate

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/query"
)

// compiler builds a Plan.
type compiler struct {
	plan        *Plan
	options     expr.Options
	retractable bool
	// groups and selects have the parsed columns.
	groups, selects []source
	// constantBytes is the size of the strings that were made for the constants so far.
	constantBytes int
}

// Aggregates reports whether a Spec has groups or calls an aggregate function, as Plan.Grouped would.
func Aggregates(spec Spec) (bool, error) {
	selects, err := parseColumns("select", spec.Select)
	return isGrouped(spec, selects), err
}

func isGrouped(spec Spec, selects []source) bool {
	return len(spec.GroupBy) > 0 || slices.ContainsFunc(selects, func(s source) bool { return hasCall(s.Root) })
}

func hasCall(n *expr.Node) bool { return functionOf(n) != nil || slices.ContainsFunc(n.Args, hasCall) }

// Compile checks a Spec. The options are those of its expressions, in which now() is offered only by FixedNow. The
// error is an *Error.
func Compile(spec Spec, options expr.Options) (*Plan, error) {
	plan := &Plan{portable: Portable{Spec: spec, Now: options.FixedNow}}
	options.Now = false
	options.Condition = false
	if options.Fields != nil {
		recorder := &recordingFields{fields: options.Fields, resolved: map[string]PortableField{}}
		defer recorder.stop()
		options.Fields = recorder
		plan.portable.Fields = recorder.resolved
	}
	c := &compiler{plan: plan, options: options, retractable: spec.Retractable}
	if err := c.compile(spec); err != nil {
		return nil, err
	}
	for _, output := range plan.outputs {
		plan.members = append(plan.members, append(rawjson.AppendQuoted(nil, output.Name), ':'))
	}
	return plan, nil
}

func (c *compiler) compile(spec Spec) (err error) {
	if err := query.CheckColumns(spec.GroupBy, spec.Select); err != nil {
		return &Error{Member: "columns", Cause: err}
	}
	c.groups, err = parseColumns("group_by", spec.GroupBy)
	if err != nil {
		return err
	}
	c.selects, err = parseColumns("select", spec.Select.Without(spec.GroupBy))
	if err != nil {
		return err
	}
	if err := c.compileWhere(spec.Where); err != nil {
		return err
	}
	c.plan.grouped = isGrouped(spec, c.selects)
	if c.plan.grouped {
		return c.compileGrouped(spec.Having)
	}
	if spec.Having != "" {
		return &Error{Member: "having", Cause: errors.New(
			"it tests groups, so it needs group_by or an aggregate function in select; a filter tests rows")}
	}
	return c.addRowOutputs(c.selects)
}

func parseColumns(member string, columns query.NamedList) ([]source, error) {
	sources := make([]source, len(columns))
	for i, column := range columns {
		var err error
		sources[i], err = parse(member, column.Name, column.Expr)
		if err != nil {
			return nil, err
		}
		if column.Name == column.Expr && sources[i].Root.Form == expr.Literal {
			return nil, sources[i].notAField()
		}
	}
	return sources, nil
}

// notAField returns the error for a constant in a place where SQL would take it for a column's name or number. To
// accept it would give a plausible answer to another question.
func (s source) notAField() error {
	return s.errorf("%.60s is a constant, and not a field; write the field's name, in `backquotes` if it has spaces",
		s.String())
}

// The spellings of SQL that the syntax lacks.
var (
	countStar     = regexp.MustCompile(`(?i)\bcount\s*\(\s*\*\s*\)`)
	countDistinct = regexp.MustCompile(`(?i)\bcount\s*\(\s*distinct\b`)
)

func parse(member, name, text string) (source, error) {
	e, err := expr.Parse(text)
	s := source{member, name, e}
	var mistake *expr.Error
	switch {
	case !errors.As(err, &mistake):
	case countStar.MatchString(text):
		err = &expr.Error{Column: mistake.Column, Cause: errors.New("write count() in place of count(*)")}
	case countDistinct.MatchString(text):
		err = &expr.Error{Column: mistake.Column, Cause: errors.New("write count_distinct(x) to count distinct values")}
	}
	return s, s.wrap(err)
}

func (c *compiler) compileWhere(text string) error {
	if text == "" {
		return nil
	}
	s, err := parse("where", "", text)
	if err != nil {
		return err
	}
	options := c.options
	options.Condition = true
	program, err := expr.Compile(s.Expr, options)
	c.plan.where = &rowProgram{source: s, program: program}
	return s.wrap(err)
}

// addProgram compiles an expression that runs on rows, and returns its index.
func (c *compiler) addProgram(s source) (int, error) {
	program, err := expr.Compile(s.Expr, c.options)
	if err != nil {
		return 0, s.wrap(err)
	}
	if err := c.countConstants(s, program); err != nil {
		return 0, err
	}
	r := &rowProgram{source: s, program: program, kind: program.Type().Kind}
	for _, input := range program.Inputs() {
		r.inputs = append(r.inputs, addInput(&c.plan.inputs, input))
	}
	c.plan.programs = append(c.plan.programs, r)
	return len(c.plan.programs) - 1, nil
}

// addInput returns the index of an input in a list, to which it adds one that is new.
func addInput(inputs *[]expr.Input, input expr.Input) int {
	index := slices.IndexFunc(*inputs, func(other expr.Input) bool {
		return other.Source == input.Source && other.Name == input.Name && slices.Equal(other.Path, input.Path)
	})
	if index < 0 {
		index = len(*inputs)
		*inputs = append(*inputs, input)
	}
	return index
}

func (c *compiler) addRowOutputs(columns []source) error {
	for _, s := range columns {
		index, err := c.addProgram(s)
		if err != nil {
			return err
		}
		c.plan.outputs = append(c.plan.outputs, Output{Name: s.name, Type: c.plan.programs[index].program.Type()})
	}
	return nil
}

func (c *compiler) compileGrouped(having string) error {
	plan := c.plan
	if err := c.addRowOutputs(c.groups); err != nil {
		return err
	}
	plan.groups = len(c.groups)
	for _, group := range plan.programs {
		if err := group.require(requirement{source: group.source, name: "group_by", takes: singleValues}); err != nil {
			return err
		}
	}
	plan.parts = []part{{class: countPart, program: noProgram}}
	for _, s := range c.selects {
		selected, err := c.compileOnGroup(s, false)
		if err != nil {
			return err
		}
		plan.selects = append(plan.selects, selected)
		output := Output{Name: s.name, Type: selected.program.Type(), Whole: c.isWhole(selected)}
		plan.outputs = append(plan.outputs, output)
	}
	if having == "" {
		return nil
	}
	s, err := parse("having", "", having)
	if err != nil {
		return err
	}
	plan.having, err = c.compileOnGroup(s, true)
	return err
}

// isWhole reports whether a column is just the sum of some integers.
func (c *compiler) isWhole(selected *groupProgram) bool {
	slot, isInput := selected.program.Slot()
	if !isInput || selected.inputs[slot] < c.firstCall() {
		return false
	}
	call := c.plan.calls[selected.inputs[slot]-c.firstCall()]
	return call.typ.Kind == expr.Decimal && call.argument == expr.Int
}

// firstCall returns the index of the first call's result among a group's values.
func (c *compiler) firstCall() int { return len(c.groups) + len(c.selects) }

func tooManyCalls(s source) error {
	return s.wrap(fmt.Errorf("the query is %w: it may have %d aggregate functions", expr.ErrLimit, MaxCalls))
}
