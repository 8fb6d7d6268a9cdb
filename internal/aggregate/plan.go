package aggregate

import (
	"fmt"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/query"
)

// MaxCalls limits the different calls of aggregate functions in a plan. Package query limits its groups and columns.
const MaxCalls = 1_000

// Spec is what a user writes.
type Spec struct {
	// Where selects the records of a view. Only a Contributor applies it, because a query filters its batches itself.
	Where   string          `json:"where,omitempty"`
	GroupBy query.NamedList `json:"group_by,omitempty"`
	Select  query.NamedList `json:"select,omitempty"`
	Having  string          `json:"having,omitempty"`
	// Retractable is set for a view. It makes min and max keep counted sets, so that a row can be taken out again.
	Retractable bool `json:"retractable,omitempty"`
}

// Output is a column of the result. The groups' columns come first.
type Output struct {
	Name string
	// Type has the Origin of a field if the column can only hold that field's values, as a group or a minimum does.
	Type expr.Type
	// Whole says that a Decimal has no fraction. A sum of integers is a Decimal, because it may pass 64 bits.
	Whole bool
}

// Plan is a compiled Spec. It never changes, and is safe for concurrent use.
type Plan struct {
	portable Portable
	inputs   []expr.Input
	outputs  []Output
	// members has the name of each output as JSON, with its colon.
	members [][]byte
	grouped bool

	where *rowProgram
	// programs run on rows. The first compute the groups, or all outputs if the plan is not grouped, and the others
	// compute the arguments of the calls.
	programs []*rowProgram
	groups   int

	// parts lists the accumulators of a state, and sets the counted sets. The first part counts the rows.
	parts []part
	sets  []part
	calls []*call

	selects []*groupProgram
	having  *groupProgram
}

// Grouped reports whether the plan makes a row of each group. Otherwise it makes one of each input row.
func (p *Plan) Grouped() bool { return p.grouped }

// HasOneGroup reports whether a grouped plan has no group_by.
func (p *Plan) HasOneGroup() bool { return p.groups == 0 }

// Inputs lists the columns that a Table or a Projector must be given.
func (p *Plan) Inputs() []expr.Input { return p.inputs }

// Outputs lists the columns of the result.
func (p *Plan) Outputs() []Output { return p.outputs }

// AppendRow appends a value for each output as a JSON object.
func (p *Plan) AppendRow(dst []byte, values []expr.Value) []byte {
	dst = append(dst, '{')
	for i, member := range p.members {
		dst = values[i].AppendJSON(append(rawjson.Separate(dst), member...))
	}
	return append(dst, '}')
}

// appendGroupValues appends the values that the key of a group stands for. They may refer to the key.
func (p *Plan) appendGroupValues(dst []expr.Value, group []byte) ([]expr.Value, error) {
	for _, program := range p.programs[:p.groups] {
		var v expr.Value
		v, group = expr.CutSortKey(group, program.kind)
		if v.Failed() {
			return nil, ErrDamaged
		}
		dst = append(dst, v)
	}
	return dst, nil
}

// Error is a mistake in a Spec, or the failure of one of its expressions on a row or a group.
type Error struct {
	// Member is "where", "group_by", "select" or "having", and Name is the name of the column, if there is one.
	Member, Name string
	// Cause is mostly an *expr.Error.
	Cause error
}

func (e *Error) Error() string {
	place := e.Member
	if e.Name != "" {
		place += fmt.Sprintf(" %.60q", e.Name)
	}
	if _, hasColumn := e.Cause.(*expr.Error); hasColumn { //nolint:errorlint // Only its own text starts with a column.
		return fmt.Sprintf("%s, %v", place, e.Cause)
	}
	return fmt.Sprintf("%s: %v", place, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

// RowError is the failure of a plan on one row of a batch. The caller adds the row's key.
type RowError struct {
	Row int
	// Cause is an *Error.
	Cause error
}

func (e *RowError) Error() string { return e.Cause.Error() }

func (e *RowError) Unwrap() error { return e.Cause }

// source is an expression of a Spec, or a part of one.
type source struct {
	member, name string
	*expr.Expr
}

// at returns the expression at one of the nodes of s.
func (s source) at(n *expr.Node) source { return source{s.member, s.name, s.Part(n)} }

// wrap adds the expression's place to an error.
func (s source) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Member: s.member, Name: s.name, Cause: err}
}

// errorf returns an error that points at the start of the expression.
func (s source) errorf(format string, args ...any) error {
	column := utf8.RuneCountInString(s.Text[:s.Root.Start]) + 1
	return s.wrap(&expr.Error{Column: column, Cause: fmt.Errorf(format, args...)})
}

// rowProgram is an expression that runs on each row.
type rowProgram struct {
	source  source
	program *expr.Program
	kind    expr.Kind
	// inputs has the index in Plan.inputs of each of the program's inputs.
	inputs []int
	// requirements lists the uses that limit which values the expression may have.
	requirements []requirement
}

// check returns an error if the expression has failed, or has a value that one of its uses cannot take.
func (r *rowProgram) check(v expr.Value) error {
	if v.Failed() {
		return r.source.wrap(r.program.Err(v))
	}
	for i := range r.requirements {
		if err := r.requirements[i].check(v); err != nil {
			return err
		}
	}
	return nil
}

// groupProgram is an expression that runs on each group.
type groupProgram struct {
	source  source
	program *expr.Program
	// inputs has, for each of the program's inputs, an index in a group's values. Those are the outputs, followed by
	// the results of the calls.
	inputs []int
}
