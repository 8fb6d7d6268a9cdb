package transform

// A step may call a field by a former name. This file rewrites the steps with the present ones.

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/wire"
)

// spelling is a path as a step has written it.
type spelling struct {
	step int
	path string
}

// WithPresentNames returns a copy of the steps that p was compiled from, in which each field has the name that the
// schema has for it. The template of a lookup stays as it is.
func (p *Program) WithPresentNames(steps wire.Transform) wire.Transform {
	steps = slices.Clone(steps)
	for i := range steps {
		s := &steps[i]
		r := stepRenamer{spellings: p.spellings, step: i + 1}
		s.Where = r.expression(s.Where)
		s.DeleteWhen = r.expression(s.DeleteWhen)
		s.To = r.expression(s.To)
		s.Explode = r.path(s.Explode)
		s.Drop = r.paths(s.Drop)
		s.Keep = r.paths(s.Keep)
		s.Set = slices.Clone(s.Set)
		for j, a := range s.Set {
			s.Set[j].Field = r.path(a.Field)
			s.Set[j].Value = r.expression(a.Value)
		}
		s.Rename = slices.Clone(s.Rename)
		for j, a := range s.Rename {
			s.Rename[j].Field = r.path(a.Field)
		}
	}
	return steps
}

// stepRenamer rewrites the parts of one step.
type stepRenamer struct {
	spellings map[spelling][]string
	step      int
}

// present returns the present spelling of a path, or nil if it has that already.
func (r stepRenamer) present(path []string) []string {
	for end := len(path); end > 0; end-- {
		if start := r.spellings[spelling{r.step, expr.JoinPath(path[:end])}]; start != nil {
			return slices.Concat(start, path[end:])
		}
	}
	return nil
}

func (r stepRenamer) path(text string) string {
	if present := r.present(expr.SplitPath(text)); present != nil {
		return expr.JoinPath(present)
	}
	return text
}

func (r stepRenamer) paths(texts []string) (present []string) {
	for _, text := range texts {
		present = append(present, r.path(text))
	}
	return present
}

func (r stepRenamer) expression(text string) string {
	parsed, err := expr.Parse(text)
	if err != nil {
		return text // the step has no such expression
	}
	// The last field is replaced first, so that the offsets of the others stay valid.
	fields := appendFields(nil, parsed.Root)
	slices.SortFunc(fields, func(a, b *expr.Node) int { return b.Start - a.Start })
	for _, f := range slices.Compact(fields) {
		if present := r.present(f.Path); present != nil {
			written := text[f.Start:f.End]
			start := f.End - len(strings.TrimLeft(written, "( \t\r\n"))
			end := f.Start + len(strings.TrimRight(written, ") \t\r\n"))
			text = text[:start] + expr.QuotePath(present) + text[end:]
		}
	}
	return text
}

func appendFields(fields []*expr.Node, n *expr.Node) []*expr.Node {
	if n.Form == expr.Field {
		return append(fields, n)
	}
	for _, arg := range n.Args {
		fields = appendFields(fields, arg)
	}
	return fields
}
