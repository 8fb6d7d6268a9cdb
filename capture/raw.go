package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/freshet-hub/freshet/outbox"
)

// ErrUnseen is wrapped by the error of a write that would change a captured table
// without being published. Either it did not run, or its transaction cannot commit.
var ErrUnseen = errors.New("capture: a change would be missed")

type touchingKey struct{}

// naming is one call of Touching.
type naming struct {
	model     any
	condition clause.Expr
	outer     *naming
}

// Touching allows raw SQL to write a model's table, by naming the rows that it touches:
//
//	db.WithContext(capture.Touching(ctx, &Order{}, "id IN ?", ids)).Exec(...)
//
// The condition must match each row that is changed or deleted before the statement,
// and each that is inserted or gets another key after it. Nest calls for several tables.
// The model may also be a table's name.
func Touching(ctx context.Context, model any, condition string, args ...any) context.Context {
	outer, _ := ctx.Value(touchingKey{}).(*naming)
	return context.WithValue(ctx, touchingKey{}, &naming{model, clause.Expr{SQL: condition, Vars: args}, outer})
}

// named is rows that the application says a statement touches.
type named struct {
	*table
	condition span
}

func (p *Plugin) namedIn(ctx context.Context, c *catalog) (all []named, err error) {
	for n, _ := ctx.Value(touchingKey{}).(*naming); n != nil; n = n.outer {
		name, err := p.tableOf(n.model)
		if err != nil {
			return nil, err
		}
		spelled := lex(p.dialect, p.gorm.Statement.Quote(name), nil)
		id, _ := spelled.tableAt(0)
		if t := c.find(id); t != nil {
			stmt := &gorm.Statement{DB: p.gorm.Session(&gorm.Session{NewDB: true}), Context: ctx}
			n.condition.Build(stmt)
			condition := lex(p.dialect, stmt.SQL.String(), stmt.Vars)
			if condition.empty() || !condition.bound() {
				return nil, fmt.Errorf("capture: the condition %q of Touching is empty, or lacks arguments", n.condition.SQL)
			}
			all = append(all, named{t, condition})
		}
	}
	return all, nil
}

func allNamed(tables []*table, names []named) error {
	for _, t := range tables {
		if !slices.ContainsFunc(names, func(n named) bool { return n.table == t }) {
			why := "is captured"
			if t.model == nil {
				why = "cascades into a captured table"
			}
			return fmt.Errorf("%w: this SQL may write %s, which %s; use GORM's methods, or name its rows with capture.Touching", ErrUnseen, t.name, why)
		}
	}
	return nil
}

// trust runs SQL of any shape, and takes the application's word for the rows that it touches.
func (s *step) trust(whole span, names []named) error {
	if s.dialect == outbox.MySQL && whole.is(0, "TRUNCATE") {
		return fmt.Errorf("%w: TRUNCATE commits by itself; use DELETE", ErrUnseen)
	}
	matches := func(n named, l lock) ([]*row, error) {
		alias := quote(s.dialect, n.name)
		q := s.sql("SELECT ").columns(alias, n.reads).add(" FROM ", n.quoted, " WHERE ", n.condition)
		found, _, err := fetch(s.ctx, s.tx, q.locking(l, alias), n.whole())
		return found, err
	}
	for _, n := range names {
		found, err := matches(n, forRemoval)
		if err != nil {
			return err
		}
		t := s.touch(n.table)
		if err := errors.Join(s.expect(t, found, effect{deletes: true}), s.expect(t, found, t.anyUpdate())); err != nil {
			return err
		}
	}
	if _, err := s.send(&sqlText{text: []byte(whole.text), args: whole.args}, s.wantsRows, shape{}); err != nil {
		if len(whole.split(";")) > 1 || whole.has("FAIL") {
			s.answer = &answer{} // a part of it may stand
		}
		return err
	}
	for _, n := range names {
		found, err := matches(n, forChange)
		if err != nil {
			return err
		}
		s.touch(n.table).news.add(found)
	}
	if err := s.settle(); err != nil {
		return err
	}
	return s.checkCount(whole, names[0].table)
}

// checkCount catches a statement that wrote more rows than were named, where its count tells.
func (s *step) checkCount(whole span, t *table) error {
	if len(whole.split(";")) > 1 || len(writings(whole)) > 1 || s.wantsRows || whole.is(0, "WITH") && whole.find("SELECT") < whole.find("INSERT", "UPDATE", "DELETE") {
		return nil
	}
	var seen int64
	for _, t := range s.tables {
		seen += int64(len(t.olds.rows))
		for _, r := range t.news.rows {
			// MySQL counts a row twice that an insert replaces or updates.
			if !t.olds.ids[r.id] || s.dialect == outbox.MySQL && whole.is(0, "INSERT", "REPLACE") {
				seen++
			}
		}
	}
	if s.answer.affected > seen {
		return lost(t, "widen the condition of capture.Touching")
	}
	return nil
}
