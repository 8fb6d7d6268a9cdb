package capture

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// insertMySQL follows an INSERT of MySQL or MariaDB.
//
// Locking a key that is absent locks the gap around it, and two upserts of unrelated new
// keys would deadlock there. So only rows that a plain read finds are locked. That read
// may show an old snapshot, which the guard makes up for. A single row skips it, so as
// not to fix the transaction's snapshot earlier than the application would.
func (s *step) insertMySQL(t *touched, st *statement) error {
	upsert := st.skips || !st.set.empty()
	keyed, counted, err := t.identify(st, upsert)
	if err != nil {
		return err
	}
	if upsert && len(st.rows) > 1 {
		if err := s.lockConflicts(t, st, unlocked); err != nil {
			return err
		}
	}
	guarded := upsert
	for try := 1; ; try++ {
		q := s.sql(st.head)
		if keys := t.keysOf(t.olds.rows); guarded && listable(st, keys) {
			q = s.guardMySQL(t.table, st, keys)
		} else {
			guarded = false
		}
		if st.returning.empty() {
			_, err = s.run(q, st, shape{})
		} else {
			err = s.insertReturning(t, st, q) // MariaDB
		}
		if err == nil || s.answer != nil || !guarded || !strings.Contains(err.Error(), "out of range in 'exp(") {
			break
		}
		locked := len(t.olds.rows)
		if err := s.lockConflicts(t, st, forChange); err != nil {
			return err
		}
		// If there is no further row, the statement has one key twice and met its own row.
		if guarded = len(t.olds.rows) > locked || len(st.rows) == 1; try == maxTries || !guarded && t.blind(st) {
			return unfound(t.table)
		}
	}
	if err != nil || !st.returning.empty() {
		return err
	}
	return s.findInserted(t, st, keyed, counted)
}

// guardMySQL puts an assignment first that changes nothing, and overflows for any row but
// these. MySQL undoes the failed statement, and keeps the lock on the row that it met.
func (s *step) guardMySQL(t *table, st *statement, keys [][]any) *sqlText {
	q := s.sql(st.head, " ON DUPLICATE KEY UPDATE ")
	if !st.set.empty() {
		q = s.sql(st.head.cut(st.head.from, st.set.from), " ")
	}
	first := st.alias + "." + t.key[0].quoted
	q.add(t.key[0].quoted, " = IF(EXP(IF(").in(st.alias, t.key, keys).add(", 0, 1000 + LENGTH(", first, "))), ", first, ", ", first, ")")
	return q.clause(", ", st.set)
}

// blind reports whether an INSERT could meet a row by a key that it does not spell out.
func (t *table) blind(st *statement) bool {
	return slices.ContainsFunc(t.uniques, func(u unique) bool {
		return t.given(st, u) == nil && !slices.ContainsFunc(u.columns, func(c column) bool { return c.name == t.counted && c.name != "" })
	})
}

// lookup is a way to find rows: by the values of some columns.
type lookup struct {
	columns []column
	tuples  [][]any
}

// identify says how to find the rows of an INSERT afterwards: by the unique keys that
// they give, and so many by the numbers that the database counts up.
//
// An upsert's row is looked for by all its keys together. If it met a row by one, the
// others are not locked, and may be another transaction's by now.
func (t *table) identify(st *statement, upsert bool) (keyed []*lookup, counted int, err error) {
	columns, tuples := make([][]column, len(st.rows)), make([][]any, len(st.rows))
	for j, u := range t.uniques {
		for i, tuple := range t.given(st, u) {
			if tuple != nil && (upsert || j == 0 || t.counted == "" && tuples[i] == nil) {
				columns[i], tuples[i] = append(columns[i], u.columns...), append(tuples[i], tuple...)
			}
		}
	}
	for i, tuple := range tuples {
		j := slices.IndexFunc(keyed, func(l *lookup) bool { return slices.Equal(l.columns, columns[i]) })
		switch {
		case tuple == nil:
			counted++
		case j < 0:
			keyed = append(keyed, &lookup{columns[i], [][]any{tuple}})
		default:
			keyed[j].tuples = append(keyed[j].tuples, tuple)
		}
	}
	if counted > 0 && t.counted == "" && st.returning.empty() {
		err = fmt.Errorf("%w: MySQL does not tell the keys that it gives to new rows of %s; set them in the application, as in a BeforeCreate hook", ErrUnseen, t.name)
	}
	return keyed, counted, err
}

const exactKeys = "give their keys as plain values that the columns hold exactly"

// findInserted reads the rows of an INSERT that has run. The ids that GORM puts in the structs may be wrong.
func (s *step) findInserted(t *touched, st *statement, keyed []*lookup, counted int) error {
	for _, l := range keyed {
		if _, err := s.readNew(t, l.columns, l.tuples); err != nil {
			return err
		}
	}
	if counted > 0 && s.answer.lastID != 0 {
		if err := s.findCounted(t, st, counted); err != nil {
			return err
		}
	}
	if err := s.settle(); err != nil {
		return err
	}
	switch found := len(t.news.rows); {
	case found < len(t.olds.rows), st.set.empty() && int64(found) < min(s.answer.affected, int64(len(st.rows))):
		return lost(t.table, exactKeys)
	case !st.set.empty() && found < len(st.rows):
		return s.accountForEach(t, st)
	}
	return nil
}

// accountForEach checks an upsert that left fewer rows than it has: each must have gone into one of them.
func (s *step) accountForEach(t *touched, st *statement) error {
	keyed, found := make([]bool, len(st.rows)), make([]bool, len(st.rows))
	for _, u := range t.uniques {
		for i, tuple := range t.given(st, u) {
			if tuple == nil || found[i] {
				continue
			}
			rows, err := s.read(t.keys(), u.columns, [][]any{tuple}, forChange)
			if err != nil {
				return err
			}
			keyed[i], found[i] = true, len(rows) > 0 && t.news.ids[rows[0].id]
		}
	}
	if !slices.Equal(keyed, found) {
		return lost(t.table, exactKeys)
	}
	return nil
}

// findCounted reads the rows that got their numbers from the database. One statement's
// numbers follow each other, unless a row between them brings a higher one of its own.
func (s *step) findCounted(t *touched, st *statement, count int) error {
	column, first, stride := t.column(t.counted), uint64(s.answer.lastID), uint64(1)
	if len(st.rows) > 1 {
		setting, err := texts(s.ctx, s.tx, "SELECT @@auto_increment_increment")
		if err != nil {
			return err
		}
		stride, _ = strconv.ParseUint(setting[0][0], 10, 64)
	}
	begun, jumped := false, false
	for _, tuple := range t.given(st, unique{columns: t.columnsOf(t.counted)}) {
		if tuple == nil && jumped {
			return lost(t.table, "insert rows that have ids apart from those that have none")
		}
		if begun = begun || tuple == nil; tuple != nil && begun {
			arg, _ := tuple[0].(span).argument()
			own, err := strconv.ParseUint(fmt.Sprint(arg), 10, 64)
			jumped = jumped || err != nil || own > first
		}
	}
	// Rows that were found by another key have some of the numbers.
	taken := map[string]bool{}
	if place := slices.Index(t.reads, column); place >= 0 {
		for _, r := range t.news.rows {
			taken[fmt.Sprint(r.values[place])] = true
		}
	}
	if st.skips {
		count = min(count, int(s.answer.affected)-len(t.news.rows)+len(t.olds.rows))
	}
	var numbers [][]any
	for number := first; len(numbers) < count; number += stride {
		if !taken[strconv.FormatUint(number, 10)] {
			numbers = append(numbers, []any{number})
		}
	}
	_, err := s.readNew(t, t.columnsOf(t.counted), numbers)
	return err
}

func (t *table) columnsOf(name string) []column { return []column{t.column(name)} }
