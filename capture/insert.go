package capture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/outbox"
)

// maxTries bounds how often an upsert starts over because it met a row that it had not locked.
const maxTries = 10

// insert follows an INSERT.
//
// An upsert has to lock the rows that it will update before it runs. One that another
// transaction adds in between cannot be locked, so the statement gets a guard that
// fails it on meeting such a row. That row is then locked, and the statement run again.
func (s *step) insert(t *touched, st *statement) error {
	switch {
	case s.dialect == outbox.MySQL:
		return s.insertMySQL(t, st)
	case st.set.empty():
		return s.insertReturning(t, st, s.sql(st.head))
	}
	if err := s.lockConflicts(t, st, t.lockFor(st.effect())); err != nil {
		return err
	}
	plain := func() *sqlText { return s.sql(st.head).clause(" WHERE ", st.where) }
	onlyKey := len(t.uniques) == 1 && t.given(st, t.uniques[0]) != nil
	switch {
	case onlyKey && (s.dialect == outbox.SQLite || len(t.olds.rows) == len(st.rows)):
	case s.dialect == outbox.SQLite:
		// It has no other writer, but may have an index that lockConflicts cannot use.
		if err := s.rehearse(t, st, plain()); err != nil {
			return err
		}
	default:
		return s.upsertGuarded(t, st, plain)
	}
	return s.insertReturning(t, st, plain())
}

// insertReturning runs an INSERT that can tell its rows.
func (s *step) insertReturning(t *touched, st *statement, q *sqlText) error {
	if s.dialect == outbox.PostgreSQL && len(s.cascades) == 0 {
		found, err := s.run(q, st, t.whole())
		if t.news.add(found); err != nil {
			return err
		}
		return s.settle()
	}
	found, err := s.run(q, st, t.keys())
	if err != nil {
		return err
	}
	if len(found) > 0 {
		s.answer.lastID, _ = found[len(found)-1].values[0].(int64)
	}
	if _, err := s.readNew(t, t.key, t.keysOf(found)); err != nil {
		return err
	}
	return s.settle()
}

// given returns, for each row of an INSERT, its values for a unique index, or nil for a row that
// leaves one to the database or has a NULL. It returns nil if the INSERT lacks one of the columns.
func (t *table) given(st *statement, u unique) [][]any {
	tuples := make([][]any, len(st.rows))
	for j, c := range u.columns {
		place := slices.Index(st.columns, c.name)
		if place < 0 {
			return nil
		}
		for i, values := range st.rows {
			value := values[place]
			open := value.to == value.from+1 && value.is(value.from, "DEFAULT", "NULL")
			if arg, ok := value.argument(); ok {
				open = arg == nil || arg == int64(0) && c.name == t.counted
			}
			if open {
				tuples[i] = nil
			} else if len(tuples[i]) == j {
				tuples[i] = append(tuples[i], value)
			}
		}
	}
	return tuples
}

// argument returns the value of a span that is one parameter.
func (s span) argument() (any, bool) {
	if s.to != s.from+1 || s.tokens[s.from].kind != parameter {
		return nil, false
	}
	return driverValue(s.args[s.tokens[s.from].arg]), true
}

// lockConflicts adds the rows that have any unique key of an INSERT to the old ones.
// Without a lock it finds them first, and then locks only those.
func (s *step) lockConflicts(t *touched, st *statement, l lock) error {
	for _, u := range t.uniques {
		tuples := slices.DeleteFunc(t.given(st, u), func(tuple []any) bool { return tuple == nil })
		found, err := s.read(shape{t.table, 1, l == unlocked}, u.columns, tuples, l)
		if err == nil && l == unlocked {
			found, err = s.read(t.whole(), t.key, t.keysOf(found), forChange)
		}
		if err != nil {
			return err
		}
		if err := s.expect(t, found, st.effect()); err != nil {
			return err
		}
	}
	return nil
}

const (
	savepoint = "SAVEPOINT freshet_upsert"
	undo      = "ROLLBACK TO " + savepoint
	release   = "RELEASE " + savepoint
)

// rehearse runs an upsert and undoes it, to learn which rows it meets, and locks those.
func (s *step) rehearse(t *touched, st *statement, q *sqlText) error {
	if err := s.exec(savepoint); err != nil {
		return err
	}
	met, _, err := fetch(s.ctx, s.tx, q.add(" RETURNING ").columns("", t.key), t.keys())
	if err != nil {
		s.answer = nil
		if s.dialect == outbox.SQLite {
			_ = s.exec(release) // fails if the error ended the transaction
		}
		return err
	}
	if err := s.exec(undo + ";" + release); err != nil {
		s.answer = &answer{}
		return err
	}
	found, err := s.read(t.whole(), t.key, t.keysOf(met), t.lockFor(st.effect()))
	if err != nil {
		return err
	}
	return s.expect(t, found, st.effect())
}

// upsertGuarded is PostgreSQL's. Its guard divides by zero, in a way that the planner cannot foresee.
func (s *step) upsertGuarded(t *touched, st *statement, plain func() *sqlText) error {
	for try := 1; ; try++ {
		keys := t.keysOf(t.olds.rows)
		if !listable(st, keys) {
			if err := s.rehearse(t, st, plain()); err != nil {
				return err
			}
			return s.insertReturning(t, st, plain())
		}
		q := s.sql(st.head, " WHERE 1 / CASE WHEN ").in(st.alias, t.key, keys).add(" THEN 1 ELSE (0 * random())::int END = 1")
		if !st.where.empty() {
			q.add(" AND (", st.where, ")")
		}
		if err := s.exec(savepoint); err != nil {
			return err
		}
		err := s.insertReturning(t, st, q)
		if err == nil {
			return s.exec(release)
		}
		if s.answer != nil || !hasState(err, "22012") {
			return err
		}
		if err := s.exec(undo + ";" + release); err != nil {
			return err
		}
		if try == maxTries {
			return unfound(t.table)
		}
		if err := s.rehearse(t, st, plain()); err != nil {
			return err
		}
	}
}

// hasState reports whether an error of PostgreSQL has this SQLSTATE.
func hasState(err error, state string) bool {
	if coded, ok := err.(interface{ SQLState() string }); ok {
		return coded.SQLState() == state
	}
	return strings.Contains(err.Error(), state)
}

func unfound(t *table) error {
	return fmt.Errorf("%w: an upsert meets rows of %s that its values do not lead to; give every column of the unique key, or name the rows with capture.Touching", ErrUnseen, t.name)
}
