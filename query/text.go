package query

// This file converts between filters and the text syntax, which package expr parses.

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/expr"
)

// leafOperators has the JSON names of the operators that test a path against one operand.
var leafOperators = map[string]string{
	"=": "EQ", ">": "GT", ">=": "GTE", "<": "LT", "<=": "LTE", "prefix": "PREFIX", "contains": "CONTAINS",
}

// parseText parses a filter in the text syntax. Whole says that the text is all of a user's filter. The function then
// also looks for the mistakes that need no schema, so that their errors have a column in this text.
func parseText(text string, whole bool) (Filter, error) {
	e, err := expr.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("filter, %w", err)
	}
	s := &splitter{expr: e}
	if whole {
		s.source = text
	}
	f, err := s.filter(e.Root)
	if err != nil || !whole || IsPlain(f) {
		return f, err
	}
	if _, err := expr.Compile(e, filterOptions(anySecret)); err != nil {
		return nil, fmt.Errorf("filter, %w", err)
	}
	return f, nil
}

// splitter turns a syntax tree into a filter. Each condition that fits a plain node becomes one, so that databases
// and indexes can serve it, and each other becomes an Expression.
type splitter struct {
	expr *expr.Expr
	// source is given to each Expression.
	source string
	// characters is the number of characters in the first counted bytes of the text.
	counted, characters int
}

func (s *splitter) filter(n *expr.Node) (Filter, error) {
	switch {
	case n.Form == expr.Field:
		return Compare{EQ, n.Path, "true"}, nil
	case n.Form != expr.Operator:
		return s.expression(n), nil
	case n.Name == "and":
		parts, err := s.filters(n.Args)
		return And(parts), err
	case n.Name == "or":
		parts, err := s.filters(n.Args)
		return Or(parts), err
	case n.Name == "not":
		before := *s
		inner, err := s.filter(n.Args[0])
		if _, computes := inner.(Expression); computes {
			// The inner node of a != b has no text of its own.
			*s = before
			return s.expression(n), err
		}
		return Not{inner}, err
	case s.source != "" && s.testsQuotedName(n):
		return nil, fmt.Errorf("filter: %.60s is a string, and not a field, so this tests no field; "+
			"write the field's name, in `backquotes` if it has spaces", s.expr.Part(n.Args[0]).String())
	case n.Args[0].Form != expr.Field:
		return s.expression(n), nil
	}
	return s.test(n)
}

// testsQuotedName reports whether an operator has only constants, of which the first is in double quotes. SQL would
// take that one for a column, whereas here the test would have the same result for every row.
func (s *splitter) testsQuotedName(n *expr.Node) bool {
	varies := slices.ContainsFunc(n.Args, func(arg *expr.Node) bool { return arg.Form != expr.Literal })
	return !varies && s.expr.Text[n.Args[0].Start] == '"'
}

func (s *splitter) filters(nodes []*expr.Node) ([]Filter, error) {
	parts := make([]Filter, len(nodes))
	for i, n := range nodes {
		var err error
		parts[i], err = s.filter(n)
		if err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// test converts an operator whose first operand is a field.
func (s *splitter) test(n *expr.Node) (Filter, error) {
	path := Path(n.Args[0].Path)
	var operands []Operand
	for _, arg := range n.Args[1:] {
		if arg.Form != expr.Literal {
			return s.expression(n), nil
		}
		operands = append(operands, Operand(arg.JSON))
	}
	switch op := leafOperators[n.Name]; {
	case op != "":
		return leaf(op, path, operands[0])
	case n.Name == "in":
		return In{path, operands}, nil
	case n.Name == "exists":
		return Exists{path}, nil
	}
	return s.expression(n), nil
}

// expression must be called for nodes in the order of the text.
func (s *splitter) expression(n *expr.Node) Expression {
	s.characters += utf8.RuneCountInString(s.expr.Text[s.counted:n.Start])
	s.counted = n.Start
	return Expression{Text: s.expr.Part(n).String(), column: s.characters + 1, source: s.source}
}

// FilterText returns a filter in the text syntax. The filter must not be nil.
func FilterText(f Filter) string { return Visit[phrase](f, textWriter{}).text }

// phrase is the text of a filter. It is compound if it needs parentheses as a part of another.
type phrase struct {
	text     string
	compound bool
}

func (p phrase) asPart() string {
	if p.compound {
		return "(" + p.text + ")"
	}
	return p.text
}

type textWriter struct{}

func (textWriter) leaf(path Path, operator string, operand Operand) phrase {
	return phrase{text: expr.QuotePath(path) + " " + operator + " " + string(operand)}
}

func (w textWriter) Compare(f Compare) phrase {
	symbols := map[Op]string{EQ: "=", GT: ">", GTE: ">=", LT: "<", LTE: "<="}
	return w.leaf(f.Path, symbols[f.Op], f.Operand)
}

func (w textWriter) In(f In) phrase             { return w.leaf(f.Path, "in", "("+joinOperands(f.Operands)+")") }
func (w textWriter) Prefix(f Prefix) phrase     { return w.leaf(f.Path, "prefix", Text(f.Text)) }
func (w textWriter) Contains(f Contains) phrase { return w.leaf(f.Path, "contains", f.Operand) }
func (textWriter) Exists(f Exists) phrase       { return phrase{text: "exists " + expr.QuotePath(f.Path)} }
func (textWriter) Not(part phrase) phrase       { return phrase{text: "not " + part.asPart()} }
func (w textWriter) And(parts []phrase) phrase  { return w.series(parts, " and ", "true") }
func (w textWriter) Or(parts []phrase) phrase   { return w.series(parts, " or ", "false") }

// Expression needs parentheses only if a program has made it. The parsers split one at its "and" and "or".
func (textWriter) Expression(f Expression) phrase {
	return phrase{text: f.Text, compound: f.column == 0}
}

func (textWriter) series(parts []phrase, separator, ifEmpty string) phrase {
	if len(parts) == 0 {
		return phrase{text: ifEmpty}
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.asPart()
	}
	return phrase{text: strings.Join(texts, separator), compound: true}
}
