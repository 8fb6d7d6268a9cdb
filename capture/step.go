package capture

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/outbox"
)

// step is one statement of the application, with the reads around it.
//
// It gathers rows as they were and as they are. Every row that the statement may
// change must be among the old ones, locked, and every row among the new ones must
// be among the old if it existed. Rows need not be paired: the hub knows only keys.
type step struct {
	*Plugin
	ctx context.Context
	tx  *sql.Tx
	// wantsRows is set if the application ran the statement as a query.
	wantsRows bool
	tables    []*touched
	cascades  []*cascade
	// answer is the statement's own, once it has run.
	answer *answer
}

// touched is one table's part in a step.
type touched struct {
	*table
	olds, news rowSet
	// gone has the ids of old rows that are known to be deleted.
	gone map[string]bool
}

type rowSet struct {
	rows []*row
	ids  map[string]bool
}

// add returns those of the rows that the set did not have.
func (s *rowSet) add(rows []*row) []*row {
	if s.ids == nil {
		s.ids = make(map[string]bool, len(rows))
	}
	had := len(s.rows)
	for _, r := range rows {
		if !s.ids[r.id] {
			s.ids[r.id], s.rows = true, append(s.rows, r)
		}
	}
	return s.rows[had:]
}

func idsOf(rows []*row) map[string]bool {
	var set rowSet
	set.add(rows)
	return set.ids
}

func (s *step) touch(t *table) *touched {
	i := slices.IndexFunc(s.tables, func(other *touched) bool { return other.table == t })
	if i < 0 {
		i, s.tables = len(s.tables), append(s.tables, &touched{table: t})
	}
	return s.tables[i]
}

// lock is how a read locks its rows.
type lock int

const (
	unlocked lock = iota
	// forChange leaves PostgreSQL free to add rows that refer to these, as an UPDATE does.
	forChange
	// forRemoval keeps such rows from being added.
	forRemoval
	// ifFree passes over rows that another transaction has locked.
	ifFree
)

// locking ends a query of the table with an alias.
func (q *sqlText) locking(l lock, alias string) *sqlText {
	switch {
	case l == unlocked || q.dialect == outbox.SQLite:
		return q
	case q.dialect == outbox.MySQL:
		q.add(" FOR UPDATE")
	case l == forRemoval:
		q.add(" FOR UPDATE OF ", alias)
	default:
		q.add(" FOR NO KEY UPDATE OF ", alias)
	}
	if l == ifFree {
		q.add(" SKIP LOCKED")
	}
	return q
}

// shape says which columns at the end of a query's rows are the plugin's.
type shape struct {
	*table
	// copies is how many rows of the table each holds: two for a row as it was and as it is.
	copies int
	// keysOnly is set if those have only the key's columns.
	keysOnly bool
}

func (t *table) whole() shape { return shape{table: t, copies: 1} }
func (t *table) keys() shape  { return shape{table: t, copies: 1, keysOnly: true} }

func (s shape) columns() []column {
	switch {
	case s.table == nil:
		return nil
	case s.keysOnly:
		return s.key
	}
	return s.reads
}

// fetch runs a query, and returns the plugin's rows and, apart, the columns before them.
func fetch(ctx context.Context, db querier, q *sqlText, s shape) (found []*row, rest *answer, err error) {
	rows, err := db.QueryContext(ctx, string(q.text), q.args...)
	if err != nil {
		return nil, nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, nil, err
	}
	width := len(s.columns())
	own := max(len(names)-s.copies*width, 0)
	if rest = (&answer{names: names[:own]}); own > 0 {
		if rest.types, err = rows.ColumnTypes(); err != nil {
			return nil, nil, err
		}
	}
	for cells := make([]any, len(names)); rows.Next(); rest.affected++ {
		values := make([]any, len(names))
		for i := range cells {
			cells[i] = &values[i]
		}
		if err := rows.Scan(cells...); err != nil {
			return nil, nil, err
		}
		if own > 0 {
			rest.rows = append(rest.rows, values[:own])
		}
		for offset := own; offset < len(names); offset += width {
			r := s.newRow(values[offset : offset+width])
			if found = append(found, r); !s.keysOnly {
				if err := s.portray(ctx, r, rows, offset, len(names)); err != nil {
					return nil, &answer{}, err // the statement itself has run
				}
			}
		}
	}
	if err := rows.Err(); err != nil {
		return nil, nil, err
	}
	return found, rest, nil
}

// read returns the rows whose columns hold one of the tuples.
func (s *step) read(what shape, columns []column, tuples [][]any, l lock) (all []*row, err error) {
	for some := range slices.Chunk(tuples, keysPerRead) {
		q := s.sql("SELECT ").columns("t", what.columns()).add(" FROM ", what.quoted, " t")
		if index := what.indexOn(columns); s.dialect == outbox.MySQL && index != "" {
			q.add(" FORCE INDEX (", quote(s.dialect, index), ")") // a scan would lock every row
		}
		if q.add(" WHERE ").in("t", columns, some); s.dialect == outbox.PostgreSQL && l != unlocked {
			q.add(" ORDER BY ").names("t", what.key) // so that two such reads do not deadlock
		}
		found, _, err := fetch(s.ctx, s.tx, q.locking(l, "t"), what)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// run runs the application's statement. With a shape, it also returns rows of the table.
func (s *step) run(q *sqlText, st *statement, extra shape) (found []*row, err error) {
	alias := st.alias
	if s.dialect != outbox.PostgreSQL {
		alias = ""
	}
	if q.clause(" RETURNING ", st.returning); extra.table != nil && st.returning.empty() {
		q.add(" RETURNING ").columns(alias, extra.columns())
	} else if extra.table != nil {
		q.add(",").columns(alias, extra.columns())
	}
	return s.send(q, extra.table != nil || !st.returning.empty(), extra)
}

func (s *step) send(q *sqlText, asQuery bool, extra shape) (found []*row, err error) {
	if asQuery {
		found, s.answer, err = fetch(s.ctx, s.tx, q, extra)
		return found, err
	}
	result, err := s.tx.ExecContext(s.ctx, string(q.text), q.args...)
	if err != nil {
		return nil, err
	}
	s.answer = &answer{}
	s.answer.lastID, s.answer.noID = result.LastInsertId()
	s.answer.affected, err = result.RowsAffected()
	return nil, err
}

func (s *step) exec(text string) error {
	_, err := s.tx.ExecContext(s.ctx, text)
	return err
}

// readNew adds the rows whose columns hold one of the tuples to the new ones. Without a lock
// it could get what an old snapshot has: an earlier state of a row, or a row that is long gone.
func (s *step) readNew(t *touched, columns []column, tuples [][]any) (added []*row, err error) {
	found, err := s.read(t.whole(), columns, tuples, forChange)
	return t.news.add(found), err
}

// settle reads the old rows again whose fate is not known yet.
func (s *step) settle() error {
	for _, t := range s.tables {
		open := slices.DeleteFunc(slices.Clone(t.olds.rows), func(r *row) bool { return t.news.ids[r.id] || t.gone[r.id] })
		if _, err := s.readNew(t, t.key, t.keysOf(open)); err != nil {
			return err
		}
	}
	return s.findMoved()
}

// lost is the error of a statement that ran, and changed rows that the step cannot account for.
func lost(t *table, advice string) error {
	return fmt.Errorf("%w: a statement wrote rows of %s that cannot be found, so its transaction cannot commit; %s", ErrUnseen, t.name, advice)
}
