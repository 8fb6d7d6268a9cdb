package capture

import (
	"strconv"

	"github.com/freshet-hub/freshet/outbox"
)

func (st *statement) effect() effect {
	return effect{deletes: st.verb == "delete", columns: st.assigned()}
}

// change follows an UPDATE or a DELETE.
func (s *step) change(t *touched, st *statement) error {
	e := st.effect()
	if s.dialect == outbox.PostgreSQL && !t.spreads(e) {
		if e.deletes {
			found, err := s.run(s.sql(st.head).clause(" WHERE ", st.where), st, t.whole())
			t.olds.add(found)
			return err
		}
		if st.others.empty() {
			return s.updateAtOnce(t, st)
		}
	}
	moves := e.sets(t.key...)
	olds, moved, err := s.lockMatches(t, st, e, moves && s.dialect == outbox.MySQL)
	if err != nil {
		return err
	}
	if err := s.expect(t, olds, e); err != nil {
		return err
	}
	var extra shape
	if moves && s.dialect != outbox.MySQL {
		extra = t.keys()
	}
	returned, err := s.run(s.narrowed(t.table, st, t.keysOf(olds)), st, extra)
	if err != nil {
		return err
	}
	if e.deletes && s.answer.affected == int64(len(olds)) {
		t.gone = idsOf(olds)
	}
	if _, err := s.readNew(t, t.key, append(moved, t.keysOf(returned)...)); err != nil {
		return err
	}
	if err := s.settle(); err != nil {
		return err
	}
	if s.answer.affected > int64(len(olds)) && !st.joins() || !e.deletes && len(t.news.rows) < len(olds) {
		return lost(t.table, "try it again, on fewer rows or with plain values for their keys")
	}
	return nil
}

// firstWithOld is the first version of PostgreSQL whose RETURNING OLD is known to be right. At
// first it gave a stale row if the update had waited for another and the table had a BEFORE trigger.
const firstWithOld = 18_00_06

// updateAtOnce has PostgreSQL update the rows, and return each as it was and as it is, in one statement.
func (s *step) updateAtOnce(t *touched, st *statement) error {
	var q *sqlText
	// Another name for OLD would hide it from the application's own RETURNING.
	if s.returnsOld && st.returning.empty() {
		q = s.sql(st.head).clause(" WHERE ", st.where).add(" RETURNING WITH (OLD AS freshet_old) ").columns("freshet_old", t.reads)
	} else {
		q = s.joinedToOld(t.table, st)
	}
	found, err := s.send(q.add(",").columns(st.alias, t.reads), true, shape{table: t.table, copies: 2})
	for i := 0; i < len(found); i += 2 {
		t.olds.rows, t.news.rows = append(t.olds.rows, found[i]), append(t.news.rows, found[i+1])
	}
	return err
}

// joinedToOld returns the update with the old rows last in its RETURNING. The subquery locks them,
// so it waits for other writers and then gives the newest version, which a plain join would not.
func (s *step) joinedToOld(t *table, st *statement) *sqlText {
	old := func(i int) string { return "freshet_" + strconv.Itoa(i) }
	q := s.sql(st.head, " FROM (SELECT ")
	q.each(len(t.reads), func(i int) { q.column(st.alias, &t.reads[i]); q.add(" AS ", old(i)) })
	q.add(" FROM ", st.target).clause(" WHERE ", st.where).locking(forChange, st.alias)
	q.add(") freshet_old WHERE (").names(st.alias, t.key).add(") = (").each(len(t.key), func(i int) { q.add(old(i)) }).add(") RETURNING ")
	for _, item := range st.returning.split(",") {
		if item.is(item.from, "*") {
			q.add(st.alias, ".")
		}
		q.add(item, ",")
	}
	return q.add("freshet_old.*")
}

// lockMatches locks and returns the rows that a statement will change. With
// foretell it also works out the keys that they will have, as MySQL returns none.
func (s *step) lockMatches(t *touched, st *statement, e effect, foretell bool) (olds []*row, moved [][]any, err error) {
	q := s.sql("SELECT ")
	for i := 0; foretell && i < len(t.key); i++ {
		if value, ok := st.valueFor(t.key[i].name); ok {
			q.add(value, ",")
		} else {
			q.names(st.alias, t.key[i:i+1]).add(",")
		}
	}
	q.columns(st.alias, t.reads).add(" FROM ", st.target).clause(", ", st.others).clause(" WHERE ", st.where).clause(" ", st.order)
	found, rest, err := fetch(s.ctx, s.tx, q.locking(t.lockFor(e), st.alias), t.whole())
	if err != nil {
		return nil, nil, err
	}
	for _, key := range rest.rows {
		moved = append(moved, t.newRow(key).values)
	}
	return new(rowSet).add(found), moved, nil
}

// narrowed returns the statement for the locked rows alone. Its own condition could
// match others by now: rows that are new, or any if it draws lots or has a LIMIT.
func (s *step) narrowed(t *table, st *statement, keys [][]any) *sqlText {
	q := s.sql(st.head)
	if t.model == nil && !t.hasPrimary() || !listable(st, keys) {
		return q.clause(" WHERE ", st.where).clause(" ", st.order)
	}
	if q.add(" WHERE ").in(st.alias, t.key, keys); !st.where.empty() {
		q.add(" AND (", st.where, ")")
	}
	return q.clause(" ", st.order)
}
