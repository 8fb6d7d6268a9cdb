package expr

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/keyexpr"
)

// Options is the environment of an expression. A function that needs something which is not offered here is refused.
type Options struct {
	// Fields has the types of the record's fields. Nil means JSON without a schema, in which every path is of kind Any.
	Fields Fields
	// Condition says that the expression selects records, as a filter does. Its result must be a boolean, and its
	// outermost "and", "or" and "not" take null for false. Anywhere else they treat null as SQL does.
	Condition bool
	// Place completes the sentence "now() cannot be used in …", as "a view" does.
	Place string

	// Key, ChangedAt, Now and Meta offer the functions of those names. Their values are inputs of the Program.
	Key, ChangedAt, Now, Meta bool
	// FixedNow, if it is set, offers now() as a constant.
	FixedNow time.Time
	// Lookup offers lookup(). It is called with all keys that one call can read, and must refuse those that the author
	// of the expression may not read. It returns the fields of their values, or nil if those have no schema.
	Lookup func(keys keyexpr.Expr) (Fields, error)
	// Secret offers hmac(), and returns the secret with a name.
	Secret func(name string) ([]byte, error)
}

// Source is where an input comes from.
type Source uint8

// The sources of inputs.
const (
	// FromField is the value at Path in the record.
	FromField Source = iota
	// FromKey is the record's key, a String.
	FromKey
	// FromChangedAt is the time of the record's version, a Timestamp.
	FromChangedAt
	// FromNow is the current time, a Timestamp.
	FromNow
	// FromMeta is the item Name of the input's description: an Int for "line", and otherwise a String.
	FromMeta
	// FromNames is a String with the names of the record's members, as rawjson.AppendNames lists them. No expression
	// reads it. A scan asks for it to learn whether its fields are all that a record has, and takes null for unknown.
	FromNames
)

// Input is a value that the caller supplies for each record.
type Input struct {
	Source Source
	Path   []string
	Name   string
	Type   Type
}

// Program is a compiled expression. It never changes, and is safe for concurrent use.
type Program struct {
	text   string
	root   *step
	inputs []Input
	// steps has every step, each after its arguments. The number of a step is its index plus one.
	steps []*step
	// arguments is the number of arguments of all steps together.
	arguments int
	looksUp   bool
	// madeBytes is the size of the strings that folding has made.
	madeBytes int
}

// Calls returns the number of calls and operators that run on each record.
func (p *Program) Calls() (count int) {
	for _, s := range p.steps {
		if s.role == callStep {
			count++
		}
	}
	return count
}

// MadeBytes returns the size of the strings that were made for the program's constants.
func (p *Program) MadeBytes() int { return p.madeBytes }

// Type returns the type of the result.
func (p *Program) Type() Type { return p.root.typ }

// Inputs lists what the program reads, without repeats. The index of an input is its slot.
func (p *Program) Inputs() []Input { return p.inputs }

// Reads reports whether any input comes from a source.
func (p *Program) Reads(source Source) bool {
	return slices.ContainsFunc(p.inputs, func(input Input) bool { return input.Source == source })
}

// LooksUp reports whether the program calls lookup().
func (p *Program) LooksUp() bool { return p.looksUp }

// Constant returns the result if it is the same for every record.
func (p *Program) Constant() (Value, bool) { return p.root.value, p.root.role == constantStep }

// Slot returns the slot of the input that is the whole expression, if there is one. The caller can then copy that
// input's JSON, and need not evaluate anything.
func (p *Program) Slot() (int, bool) { return p.root.slot, p.root.role == inputStep }

// Err returns the error for a result that has failed, and nil for any other.
func (p *Program) Err(result Value) error {
	if !result.Failed() {
		return nil
	}
	failed := p.root
	if result.n > 0 {
		failed = p.steps[result.n-1]
	}
	return errorIn(p.text, failed.node, result)
}

func errorIn(text string, n *Node, failed Value) error {
	return errorAt(text, n.Start, "%s: %s", clip(text[n.Start:n.End]), failed.text)
}

// role is the way in which a step gets its value.
type role uint8

const (
	constantStep role = iota
	inputStep
	callStep
)

// step is a node of a Program.
type step struct {
	role   role
	node   *Node
	typ    Type
	number int64

	// value is that of a constantStep, and input and slot are those of an inputStep.
	value Value
	input Input
	slot  int

	// The other fields describe a callStep. The evaluator keeps its arguments from the index base onward.
	name     string
	function *function
	kernel   kernel
	args     []*step
	base     int
	// written has the arguments that the text shows. A lookup has the fields of its key as further ones.
	written []*step
	// fields describes the result of a lookup.
	fields Fields
}

// compiler turns a syntax tree into steps.
type compiler struct {
	text    string
	options Options
	program *Program
	slots   map[inputID]int

	operators, functions map[string]*function
	// filterOperators has the "and", "or" and "not" that join the conditions of a filter.
	filterOperators map[string]*function
	// scratch holds the strings of folded constants, so the limit for one record also bounds all of those together.
	scratch scratch
	// patternSize is the number of instructions in the regular expressions so far.
	patternSize int
}

type inputID struct {
	source Source
	name   string
}

// Compile checks an expression and folds its constants. Its error is an *Error.
func Compile(e *Expr, options Options) (*Program, error) {
	c := &compiler{
		text:            e.Text,
		options:         options,
		program:         &Program{text: e.Text},
		slots:           map[inputID]int{},
		operators:       operators(),
		functions:       functions(),
		filterOperators: logic(twoValued).operators(),
	}
	root, err := c.compile(e.Root, options.Condition)
	if err == nil && options.Condition {
		err = c.requireCondition(root)
	}
	if err != nil {
		return nil, err
	}
	c.program.root = root
	c.program.madeBytes = len(c.scratch.bytes)
	c.program.number(root)
	return c.program, nil
}

// CompileText is Parse followed by Compile.
func CompileText(text string, options Options) (*Program, error) {
	e, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return Compile(e, options)
}

// number lists a step and its arguments in p.steps, and gives each call room for its arguments.
func (p *Program) number(s *step) {
	for _, arg := range s.args {
		p.number(arg)
	}
	s.base = p.arguments
	p.arguments += len(s.args)
	p.steps = append(p.steps, s)
	s.number = int64(len(p.steps))
}

func (c *compiler) errorf(s *step, format string, args ...any) error {
	return errorAt(c.text, s.node.Start, format, args...)
}

// source returns a step's text, for a message.
func (c *compiler) source(s *step) string { return clip(c.text[s.node.Start:s.node.End]) }

// compile returns the step of a node. Selects says that the node is a filter, or one of the conditions that a filter
// joins.
func (c *compiler) compile(n *Node, selects bool) (*step, error) {
	switch n.Form {
	case Literal:
		return constant(n, FromJSON([]byte(n.JSON), Any)), nil
	case Field:
		return c.field(n, n.Path)
	}
	joinsConditions := selects && n.Form == Operator && c.filterOperators[n.Name] != nil
	args := make([]*step, len(n.Args))
	for i, arg := range n.Args {
		var err error
		args[i], err = c.compile(arg, joinsConditions)
		if err != nil {
			return nil, c.adviseQuotes(n, i, err)
		}
	}
	switch {
	case joinsConditions:
		return c.call(c.filterOperators, n, n.Name, args)
	case n.Form == Member:
		return c.call(c.operators, n, ".", args)
	case n.Form == Call:
		return c.call(c.functions, n, n.Name, args)
	}
	return c.call(c.operators, n, n.Name, args)
}

// adviseQuotes extends the error for an unknown field that was probably meant as a string, as in state = Texas.
func (c *compiler) adviseQuotes(parent *Node, arg int, err error) error {
	n := parent.Args[arg]
	var cause *Error
	if arg == 0 || n.Form != Field || parent.Name != "=" && parent.Name != "in" || !errors.As(err, &cause) {
		return err
	}
	return errorAt(c.text, n.Start, "%w (a string goes in quotes, as in %.60q)", cause.Cause, JoinPath(n.Path))
}

func constant(n *Node, v Value) *step {
	return &step{role: constantStep, node: n, value: v, typ: Type{Kind: v.kind, Element: Any}}
}

func (c *compiler) field(n *Node, written []string) (*step, error) {
	path, typ, err := c.resolve(c.options.Fields, n, written)
	if err != nil {
		return nil, err
	}
	return c.input(n, Input{Source: FromField, Path: path, Type: typ}), nil
}

func (c *compiler) resolve(fields Fields, n *Node, written []string) ([]string, Type, error) {
	if fields == nil {
		return written, Type{Kind: Any}, nil
	}
	path, typ, err := fields.Resolve(written)
	if err == nil {
		return path, typ, nil
	}
	exists := func(part []string) bool {
		_, _, err := fields.Resolve(part)
		return err == nil
	}
	advice := SuggestSpaces(written, exists)
	if len(written) > 1 && written[0] == "this" && exists(written[1:]) {
		advice = `leave out "this."`
	}
	if advice != "" {
		return nil, typ, errorAt(c.text, n.Start, "there is no field %q; %s", strings.Join(written, "."), advice)
	}
	return nil, typ, errorAt(c.text, n.Start, "%w", err)
}

func (c *compiler) input(n *Node, input Input) *step {
	id := inputID{input.Source, input.Name + JoinPath(input.Path)}
	slot, known := c.slots[id]
	if !known {
		slot = len(c.program.inputs)
		c.slots[id] = slot
		c.program.inputs = append(c.program.inputs, input)
	}
	return &step{role: inputStep, node: n, typ: input.Type, input: input, slot: slot}
}

func (c *compiler) requireCondition(s *step) error {
	if kind := s.typ.Kind; kind != Bool && kind != Any && kind != Null {
		return c.errorf(s, "%s is %s, and not a condition; compare it with something", c.source(s), kind)
	}
	return nil
}
