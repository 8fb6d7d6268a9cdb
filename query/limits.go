package query

import (
	"fmt"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Limits on one query.
const (
	MaxFilterDepth = expr.MaxDepth
	MaxOperands    = 10_000
	MaxSortTerms   = 16
	MaxGroupTerms  = 32
	MaxFields      = 1_000
	DefaultLimit   = 1_000
	MaxLimit       = 10_000
)

// ErrLimit is wrapped by the error for a query that exceeds a limit.
var ErrLimit = expr.ErrLimit

var (
	errTooDeep      = fmt.Errorf("the filter is %w: it may nest %d deep", ErrLimit, MaxFilterDepth)
	errManyOperands = fmt.Errorf("the filter is %w: it may have %d operands", ErrLimit, MaxOperands)
)

func checkPath(p Path) error {
	if len(p) > rawjson.MaxDepth {
		return fmt.Errorf("path %.40q… is %w: it may nest %d deep", p, ErrLimit, rawjson.MaxDepth)
	}
	return nil
}

// extent is the size of a filter. It is also the Visitor that measures the size.
type extent struct {
	depth, operands int
	err             error
}

func (extent) Compare(f Compare) extent     { return extent{1, 1, checkPath(f.Path)} }
func (extent) In(f In) extent               { return extent{1, max(1, len(f.Operands)), checkPath(f.Path)} }
func (extent) Prefix(f Prefix) extent       { return extent{1, 1, checkPath(f.Path)} }
func (extent) Contains(f Contains) extent   { return extent{1, 1, checkPath(f.Path)} }
func (extent) Exists(f Exists) extent       { return extent{1, 1, checkPath(f.Path)} }
func (extent) Expression(Expression) extent { return extent{1, 1, nil} }
func (e extent) Or(parts []extent) extent   { return e.And(parts) }
func (e extent) Not(part extent) extent     { return e.And([]extent{part}) }

func (extent) And(parts []extent) (sum extent) {
	for _, part := range parts {
		sum.depth = max(sum.depth, part.depth+1)
		sum.operands += part.operands
		if sum.err == nil {
			sum.err = part.err
		}
	}
	return sum
}

func checkFilter(f Filter) error {
	switch size := Visit[extent](f, extent{}); {
	case size.depth > MaxFilterDepth:
		return errTooDeep
	case size.operands > MaxOperands:
		return errManyOperands
	case size.err != nil || IsPlain(f):
		return size.err
	}
	_, err := compileFilter(f, anySecret)
	return err
}

// operandCounter lets a parser give up before it has built a huge tree. Its count is rough, so it allows twice
// MaxOperands, and checkFilter applies the exact limit afterwards.
type operandCounter int

func (c *operandCounter) add() error {
	*c++
	if *c > 2*MaxOperands {
		return errManyOperands
	}
	return nil
}
