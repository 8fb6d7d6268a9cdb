package aggregate

import (
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/internal/expr"
)

// Portable is a Spec together with all that compiling it has taken from the schema. Another node can thus make the same
// Plan without having the schema, with the same errors and the same types. Its JSON is deterministic.
type Portable struct {
	Spec Spec `json:"spec"`
	// Fields is nil for JSON without a schema. Its keys are paths as the expressions spell them.
	Fields map[string]PortableField `json:"fields,omitzero"`
	Now    time.Time                `json:"now,omitzero"`
}

// PortableField is what a schema has said about a path.
type PortableField struct {
	Path    []string  `json:"path"`
	Kind    expr.Kind `json:"kind"`
	Element expr.Kind `json:"element,omitempty"`
	// Literals has the stored spelling of each literal that is compared with the field. It is nil if the field has no
	// spellings of its own.
	Literals map[string]string `json:"literals,omitzero"`
}

// Portable returns the plan in a form that can be sent to another node. The caller must not change it.
func (p *Plan) Portable() Portable { return p.portable }

// Compile returns the plan that p came from, except that no type has an Origin. It sets the Fields and the FixedNow of
// the options.
func (p Portable) Compile(options expr.Options) (*Plan, error) {
	options.Fields = nil
	if p.Fields != nil {
		options.Fields = recordedFields(p.Fields)
	}
	options.FixedNow = p.Now
	return Compile(p.Spec, options)
}

// recordingFields notes the answers of a schema.
type recordingFields struct {
	fields expr.Fields
	// resolved is nil once the plan is compiled. The types of its outputs are still used then, by any goroutine.
	resolved map[string]PortableField
}

func (r *recordingFields) stop() { r.resolved = nil }

func (r *recordingFields) Resolve(written []string) ([]string, expr.Type, error) {
	path, typ, err := r.fields.Resolve(written)
	if err != nil {
		return path, typ, err
	}
	name := expr.JoinPath(written)
	field, known := r.resolved[name]
	if !known {
		field = PortableField{Path: path, Kind: typ.Kind, Element: typ.Element}
		if typ.Respell != nil {
			field.Literals = map[string]string{}
		}
		r.resolved[name] = field
	}
	if respell := typ.Respell; respell != nil {
		typ.Respell = func(literal string) (string, error) {
			stored, err := respell(literal)
			if r.resolved != nil {
				field.Literals[literal] = stored
			}
			return stored, err
		}
	}
	return path, typ, nil
}

// recordedFields repeats the answers of a schema.
type recordedFields map[string]PortableField

func (r recordedFields) Resolve(written []string) ([]string, expr.Type, error) {
	field, found := r[expr.JoinPath(written)]
	if !found || field.Kind > expr.Any || field.Element > expr.Any {
		return nil, expr.Type{}, fmt.Errorf("the other node has sent no type for the field %q", expr.JoinPath(written))
	}
	typ := expr.Type{Kind: field.Kind, Element: field.Element}
	if field.Literals != nil {
		typ.Respell = func(literal string) (string, error) {
			if stored, found := field.Literals[literal]; found {
				return stored, nil
			}
			return literal, nil
		}
	}
	return field.Path, typ, nil
}
