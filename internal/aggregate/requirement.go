package aggregate

import "github.com/freshet-hub/freshet/internal/expr"

// domain is the values, besides null, that a use of an expression can take.
type domain uint8

const (
	anyValues domain = iota
	// singleValues excludes lists and objects, which have no order.
	singleValues
	// addends are numbers. They are durations instead if the expression is known to give those.
	addends
)

// requirement limits the values that an expression may have, for one use of it.
type requirement struct {
	// source is the group or the call, and name is how a message names it.
	source source
	name   string
	takes  domain
	// durations says that addends are durations.
	durations bool
}

// require adds a requirement to an expression, and returns an error if the expression's type already breaks it.
func (r *rowProgram) require(q requirement) error {
	q.durations = r.kind == expr.Duration
	r.requirements = append(r.requirements, q)
	return q.checkKind(r.kind)
}

func (q *requirement) admits(kind expr.Kind) bool {
	if q.takes == singleValues {
		return kind != expr.List && kind != expr.Object
	}
	return q.durations || kind == expr.Null || kind == expr.Any || kind >= expr.Int && kind <= expr.Double
}

func (q *requirement) checkKind(kind expr.Kind) error {
	var advice string
	switch {
	case q.admits(kind):
		return nil
	case q.takes == singleValues:
		advice = "a single value; name a part of it, or convert it with string()"
	case kind == expr.String:
		advice = "a number; convert it with decimal() or double(), within try() to skip what is no number"
	case kind == expr.Bool:
		advice = "a number; convert it with int()"
	default:
		advice = "a number"
	}
	return q.source.errorf("%.60s: the value is %s, but %s takes %s", q.source, kind, q.name, advice)
}

func (q *requirement) check(v expr.Value) error {
	if q.takes == addends && v.Kind() == expr.Decimal && v.Text() != nil {
		return q.source.errorf("%.60s: a decimal may have %d digits in arithmetic; convert it with double()",
			q.source, expr.MaxDigits)
	}
	return q.checkKind(v.Kind())
}
