// Package transform compiles the steps of a wire.Transform, and runs them on records. docs/transforms.md describes the
// steps for users.
//
// Decoding a record into a tree, editing that and encoding it again would be simpler, but would cost several times as
// much as loading the record. So the tree exists only while compiling. Each of its nodes (node.go) names a register,
// which at run time holds either a slice of the input or the typed result of an expression. The steps (steps.go) edit
// the tree (edit.go), and leave a list of operations that fill the registers. Drop, keep and rename thus cost nothing
// at run time. A Runner (runner.go) executes the operations, of which split.go has the one that finds an object's
// members, and writes the final tree from the registers (write.go).
//
// The final tree also gives the schema of the output: proto.go writes it for a schema that a user wrote, and
// captured.go for a captured table.
package transform

import (
	"context"
	"errors"
	"fmt"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Limits on one transform.
const (
	// MaxSteps limits the steps, and MaxFields the fields that they name together.
	MaxSteps  = 100
	MaxFields = 2_000
	// MaxTextBytes limits the text of all steps together.
	MaxTextBytes = 256 << 10
	// MaxElements limits the elements that the explode steps take from one record.
	MaxElements = 10_000
	// MaxOutputBytes limits all outputs of one record together. Each is also limited to change.MaxValueBytes.
	MaxOutputBytes = 16 << 20
	// MaxComputedBytes limits the strings and objects that all expressions together make for one record.
	MaxComputedBytes = 64 << 20
	// MaxReadBytes limits the text that all steps together read for one record. After an explode, a step reads the
	// record's other fields once for each element.
	MaxReadBytes = 256 << 20
)

// Action is the kind of a step, as users write it.
type Action string

// The actions.
const (
	Where      Action = "where"
	Explode    Action = "explode"
	Set        Action = "set"
	Rename     Action = "rename"
	Drop       Action = "drop"
	Keep       Action = "keep"
	DeleteWhen Action = "delete_when"
	To         Action = "to"
)

// Schema is a compiled schema with its text.
type Schema struct {
	Source  string
	Imports map[string]string
	Plan    *schema.Plan
}

// Options is the environment of a transform.
type Options struct {
	// Input describes the records. Its Plan is nil for JSON without a schema.
	Input Schema
	// Reading and Former are those of the input's stream.
	Reading wire.Reading
	Former  []wire.FormerField
	// Actions lists the steps that are allowed. Nil allows all.
	Actions []Action
	// Functions offers functions to the expressions. Its Fields and Condition are ignored.
	Functions expr.Options
	// Previous is Program.Derived of the transform that this one replaces, or nil.
	Previous *wire.Derived
	// HashNumbers takes the place of Previous where there is no single place to store that; see hashed.go.
	HashNumbers bool
}

// Program is a compiled transform. It never changes, and is safe for concurrent use.
type Program struct {
	// Output describes the outputs. It is Options.Input if the steps change no field.
	Output Schema
	// Derived is to be stored with the transform, and passed as Options.Previous when it is compiled again.
	Derived wire.Derived
	// InputKinds has the kind of each path that an expression reads, as of the first step that reads it.
	InputKinds map[string]expr.Kind

	operations []operation
	registers  int
	root       *node
	// pieces is root in a form that is faster to write; see split.go.
	pieces  []piece
	hides   bool
	actions map[Action]bool
	// spellings has the canonical form of each path that a step has written otherwise.
	spellings map[spelling][]string
}

// Error is a mistake in a step, or the failure of a step on one record. A failure never quotes the record's values.
type Error struct {
	// Step counts from 1. It is zero if no single step is at fault.
	Step   int
	Action Action
	// Field is the field that a set or a rename assigns.
	Field string
	// Line is that of the step in its file. It is zero if that is not known, and in a failure.
	Line  int
	Cause error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %v", e.place(), e.Cause)
	if e.Line > 0 {
		return fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

func (e *Error) Unwrap() error { return e.Cause }

func (e *Error) place() string {
	switch {
	case e.Step == 0:
		return "transform"
	case e.Action == "":
		return fmt.Sprintf("transform step %d", e.Step)
	case e.Field == "":
		return fmt.Sprintf("transform step %d (%s)", e.Step, e.Action)
	}
	return fmt.Sprintf("transform step %d (%s %s)", e.Step, e.Action, schema.Clip(e.Field))
}

// Compile checks some steps and derives the schema of their output. Its error is an *Error.
func Compile(ctx context.Context, steps wire.Transform, options Options) (*Program, error) {
	if err := checkLimits(steps); err != nil {
		return nil, &Error{Cause: err}
	}
	c := newCompiler(options)
	for i := range steps {
		c.place = Error{Step: i + 1, Line: steps[i].Line}
		if err := c.step(&steps[i]); err != nil {
			mistake := c.place
			mistake.Cause = err
			return nil, &mistake
		}
	}
	c.program.pieces = c.pieces()
	if err := c.program.derive(ctx, options); err != nil {
		return nil, &Error{Cause: fmt.Errorf("its output has no valid schema: %w", err)}
	}
	return c.program, nil
}

func checkLimits(steps wire.Transform) error {
	if len(steps) > MaxSteps {
		return fmt.Errorf("it has %d steps, and the limit is %d; one set may assign many fields", len(steps), MaxSteps)
	}
	fields, size := 0, 0
	for _, s := range steps {
		fields += len(s.Set) + len(s.Rename) + len(s.Drop) + len(s.Keep)
		size += len(s.Where) + len(s.Explode) + len(s.DeleteWhen) + len(s.To)
		for _, assignments := range []wire.Assignments{s.Set, s.Rename} {
			for _, a := range assignments {
				size += len(a.Field) + len(a.Value)
			}
		}
		for _, paths := range [][]string{s.Drop, s.Keep} {
			for _, path := range paths {
				size += len(path)
			}
		}
	}
	if fields > MaxFields {
		return fmt.Errorf("its steps name %d fields, and the limit is %d", fields, MaxFields)
	}
	if size > MaxTextBytes {
		return errors.New("the text of its steps is past the limit of 256 KiB; keep long lists in keys, for lookup()")
	}
	return nil
}

// derive sets Output and Derived.
func (p *Program) derive(ctx context.Context, options Options) (err error) {
	var previous wire.Derived
	if options.Previous != nil {
		previous = *options.Previous
	}
	p.Output = options.Input
	p.Derived = wire.Derived{Numbers: previous.Numbers, Fields: previous.Fields}
	switch {
	case options.Input.Plan == nil || !p.Reshapes():
		return nil
	case options.Input.Plan.Captured != nil:
		err = p.deriveCaptured(ctx, options)
	default:
		err = p.deriveProto(ctx, options)
	}
	if err != nil {
		return err
	}
	p.Derived.Schema = p.Output.Source
	p.Derived.Imports = p.Output.Imports
	p.Derived.Message = p.Output.Plan.Name
	return nil
}

// Reshapes reports whether an output can differ from its input.
func (p *Program) Reshapes() bool { return p.root.object != nil }

// Hides reports whether a step drops or overwrites a field, so that the input may hold what the output must not.
func (p *Program) Hides() bool { return p.hides }

// Has reports whether the transform has a step of some kind.
func (p *Program) Has(action Action) bool { return p.actions[action] }

// Reads reports whether an expression reads from a source, such as expr.FromNow.
func (p *Program) Reads(source expr.Source) bool {
	return p.anyExpression(func(e *expr.Program) bool { return e.Reads(source) })
}

// LooksUp reports whether an expression calls lookup().
func (p *Program) LooksUp() bool { return p.anyExpression((*expr.Program).LooksUp) }

func (p *Program) anyExpression(holds func(*expr.Program) bool) bool {
	for i := range p.operations {
		if e := p.operations[i].expression; e != nil && holds(e) {
			return true
		}
	}
	return false
}

// Origin returns the name of the input's top-level field that a top-level field of the output is an unchanged copy
// of, or "" if it is computed or absent.
func (p *Program) Origin(field string) string {
	if p.root.object == nil {
		return field
	}
	switch m := p.root.object.find(field); {
	case m == nil && p.root.object.passes(field):
		return field
	case m != nil && m.value.object == nil:
		return m.value.inputName
	}
	return ""
}
