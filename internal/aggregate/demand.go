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

// demand is a use of an expression that takes only some values.
type demand struct {
	// source is the group or the call, and user is its name in a message.
	source source
	user   string
	takes  domain
	// durations says that addends are durations.
	durations bool
}

// require adds a demand to an expression, and returns an error if the expression's type already breaks it.
func (r *rowProgram) require(d demand) error {
	d.durations = r.kind == expr.Duration
	r.demands = append(r.demands, d)
	return d.checkKind(r.kind)
}

func (d *demand) admits(kind expr.Kind) bool {
	if d.takes == singleValues {
		return kind != expr.List && kind != expr.Object
	}
	return d.durations || kind == expr.Null || kind == expr.Any || kind >= expr.Int && kind <= expr.Double
}

func (d *demand) checkKind(kind expr.Kind) error {
	var advice string
	switch {
	case d.admits(kind):
		return nil
	case d.takes == singleValues:
		advice = "a single value; name a part of it, or convert it with string()"
	case kind == expr.String:
		advice = "a number; convert it with decimal() or double(), within try() to skip what is no number"
	case kind == expr.Bool:
		advice = "a number; convert it with int()"
	default:
		advice = "a number"
	}
	return d.source.errorf("%.60s: the value is %s, but %s takes %s", d.source, kind, d.user, advice)
}

func (d *demand) check(v expr.Value) error {
	if d.takes == addends && v.Kind() == expr.Decimal && v.Text() != nil {
		return d.source.errorf("%.60s: a decimal may have %d digits in arithmetic; convert it with double()",
			d.source, expr.MaxDigits)
	}
	return d.checkKind(v.Kind())
}
