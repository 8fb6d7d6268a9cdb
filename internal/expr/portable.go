package expr

import (
	"math"
	"regexp"
	"slices"
	"strings"
)

// Portable returns text that, compiled with no schema, has the same results on the same records as p. Constants are
// folded in it, and each field whose JSON does not show its type is wrapped in a conversion. A node of a cluster can
// thus evaluate what another has checked against a schema.
//
// There is one exception, so that a database or an index can serve a filter. Where the whole expression, or one of the
// conditions that it joins, tests a field against constants, that test is written as a plain filter: with the stored
// spelling of the constants and no conversion. Like any plain filter, it needs schema.Plan.Check to find the infinite
// numbers, which are stored as strings.
func (p *Program) Portable() string {
	var w portableWriter
	w.write(p.root, 0)
	return w.String()
}

// The precedences of the grammar's rules. Calls, fields and literals bind more tightly than all of them.
const (
	orPrecedence = iota + 1
	andPrecedence
	notPrecedence
	testPrecedence
	sumPrecedence
	productPrecedence
	negatePrecedence
)

var precedences = map[string]int{
	"or": orPrecedence, "and": andPrecedence, "not": notPrecedence, "exists": notPrecedence,
	"=": testPrecedence, "<": testPrecedence, "<=": testPrecedence, ">": testPrecedence, ">=": testPrecedence,
	"in": testPrecedence, "prefix": testPrecedence, "contains": testPrecedence,
	"+": sumPrecedence, "-": sumPrecedence, "*": productPrecedence, "/": productPrecedence, "%": productPrecedence,
	"negate": negatePrecedence,
}

// converters names the function that restores each kind which JSON does not show.
var converters = map[Kind]string{
	Decimal: "numeric", Double: "double", Date: "date", Timestamp: "timestamp", Duration: "duration",
}

// mirrored has the operator that gives the same result when its operands are swapped.
var mirrored = map[string]string{"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

type portableWriter struct {
	strings.Builder
	// inOperand is set within a call, arithmetic or a test, where nothing can become a plain filter.
	inOperand bool
}

func (w *portableWriter) print(parts ...string) {
	for _, part := range parts {
		w.WriteString(part)
	}
}

// write writes a step, in parentheses if it binds less tightly than its place requires.
func (w *portableWriter) write(s *step, required int) {
	switch {
	case s.role == constantStep:
		w.constant(s.value)
	case s.isField():
		w.converted(s.typ.Kind, QuotePath(s.input.Path))
	case s.role == inputStep:
		w.print(s.node.Name, "(")
		if s.node.Name == "meta" {
			w.constant(StringValue([]byte(s.input.Name)))
		}
		w.print(")")
	case s.node.Form == Member:
		of := portableWriter{inOperand: true}
		of.write(s.args[0], 0)
		w.converted(s.typ.Kind, of.String()+"."+QuotePath(s.node.Path))
	case s.node.Form == Call:
		defer w.enterOperands()()
		w.print(s.name, "(")
		w.series(s.written, ", ", 0)
		w.print(")")
	case precedences[s.name] < required:
		w.print("(")
		w.operator(s)
		w.print(")")
	default:
		w.operator(s)
	}
}

func (s *step) isField() bool { return s.role == inputStep && s.input.Source == FromField }

func (w *portableWriter) converted(kind Kind, text string) {
	if name := converters[kind]; name != "" {
		text = name + "(" + text + ")"
	}
	w.print(text)
}

func (w *portableWriter) constant(v Value) {
	json := string(v.AppendJSON(nil))
	if v.kind == Decimal && v.scale > 0 {
		w.print(json)
		return
	}
	w.converted(v.kind, json)
}

func (w *portableWriter) series(steps []*step, separator string, required int) {
	for i, s := range steps {
		if i > 0 {
			w.print(separator)
		}
		w.write(s, required)
	}
}

// enterOperands sets inOperand, and returns the function that restores it.
func (w *portableWriter) enterOperands() (leave func()) {
	before := w.inOperand
	w.inOperand = true
	return func() { w.inOperand = before }
}

func (w *portableWriter) operator(s *step) {
	precedence := precedences[s.name]
	if precedence == testPrecedence && !w.inOperand && w.plainTest(s.name, s.written) {
		return
	}
	if precedence >= testPrecedence {
		defer w.enterOperands()()
	}
	switch {
	case s.name == "exists":
		w.print("exists ", QuotePath(s.args[0].input.Path))
	case s.name == "not":
		w.print("not ")
		w.write(s.args[0], precedence)
	case s.name == "negate":
		w.print("- ")
		w.write(s.args[0], precedence)
	case precedence < notPrecedence:
		w.series(s.args, " "+s.name+" ", precedence+1)
	case precedence > testPrecedence:
		w.write(s.args[0], precedence)
		w.print(" ", s.name, " ")
		w.write(s.args[1], precedence+1)
	default:
		// The test has a field or a call, or it would have been folded, so a literal subject is not taken for a field.
		w.write(s.written[0], precedence+1)
		w.test(s.name, func() { w.series(s.written[1:], ", ", precedence+1) })
	}
}

// test writes an operator and, by a callback, what follows it.
func (w *portableWriter) test(name string, operands func()) {
	w.print(" ", name, " ")
	if name == "in" {
		w.print("(")
		defer w.print(")")
	}
	operands()
}

// plainTest writes a test of a field against constants without conversions, if that keeps its meaning.
func (w *portableWriter) plainTest(name string, args []*step) bool {
	if mirrored[name] != "" && args[0].role == constantStep {
		name = mirrored[name]
		args = []*step{args[1], args[0]}
	}
	field := args[0]
	if !field.isField() {
		return false
	}
	kind := field.typ.Kind
	if name == "contains" && kind == List {
		kind = field.typ.Element
	}
	var operands []string
	for _, arg := range args[1:] {
		if arg.role != constantStep {
			return false
		}
		v := arg.value
		switch {
		case kind == Date && v.kind == Timestamp && name != "prefix":
			var ok bool
			name, v, ok = asDateTest(name, v)
			if !ok {
				return false
			}
		case kind == Timestamp && v.kind == Date:
			v.kind = Timestamp
		case times.has(v.kind) && (v.kind != kind || kind == Duration && name != "="):
			return false
		case v.kind == Double && (math.IsInf(v.double(), 0) || v.isNaN()):
			return false
		}
		operands = append(operands, string(v.AppendJSON(nil)))
	}
	w.print(QuotePath(field.input.Path))
	w.test(name, func() { w.print(strings.Join(operands, ", ")) })
	return true
}

// asDateTest turns a date's test against a timestamp into one against a date, where there is such a test.
func asDateTest(name string, t Value) (_ string, date Value, ok bool) {
	date = Value{kind: Date, n: floorTo(t.n, secondsPerDay)}
	switch {
	case t.isInfiniteTime():
		return name, t, false
	case Order(date, t) == 0:
		return name, date, true
	case name == ">" || name == ">=":
		return ">", date, true
	case name == "<" || name == "<=":
		return "<=", date, true
	}
	return name, t, false
}

// barePathPattern matches paths that are one word to the lexer and do not start with a digit.
var barePathPattern = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)

// QuotePath writes a path as an expression, in backquotes if it could be read as anything else.
func QuotePath(path []string) string {
	text := JoinPath(path)
	isKeyword := slices.Contains([]string{"not", "exists", "true", "false", "null"}, strings.ToLower(text))
	if barePathPattern.MatchString(text) && !isKeyword {
		return text
	}
	return "`" + strings.ReplaceAll(text, "`", "``") + "`"
}
