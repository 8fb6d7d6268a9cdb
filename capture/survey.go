package capture

import (
	"context"
	"slices"
)

// survey is what some SQL, of one statement or several, means to the plugin.
type survey struct {
	whole span
	parts []span
	// tables are those that it may write and that matter, by catalog.
	tables  []*table
	catalog *catalog
	// statement is set if it is one statement on one such table, which can be followed exactly.
	statement *statement
	// controls is set if any part begins or ends a transaction or a savepoint. Marks is set if
	// all of it is one command on a savepoint, and begins if all of it begins a transaction.
	controls, marks, begins bool
	// defines is set if it may change the definition of a table.
	defines bool
}

func (p *Plugin) survey(ctx context.Context, db querier, whole span) (v *survey, err error) {
	v = &survey{whole: whole, parts: statements(whole)}
	alone := len(v.parts) == 1
	for _, part := range v.parts {
		switch first := part.from; {
		case part.is(first, "SAVEPOINT", "RELEASE"), part.is(first, "ROLLBACK") && part.has("TO"):
			v.controls, v.marks = true, alone
		case part.is(first, "BEGIN") && !part.is(first+1, "NOT"), part.is(first, "START") && part.is(first+1, "TRANSACTION"):
			v.controls, v.begins = true, alone
		case part.is(first, "COMMIT", "ROLLBACK", "ABORT"), part.is(first, "END") && (part.to == first+1 || part.is(first+1, "TRANSACTION", "WORK")):
			v.controls = true
		case part.is(first, "CREATE", "ALTER", "DROP", "RENAME") && !part.is(first+1, "TEMPORARY", "TEMP"):
			v.defines = true
		}
		written := writings(part)
		if len(written) == 0 {
			continue
		}
		if v.catalog, err = p.current(ctx, db, written...); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(written, func(w writing) bool { return v.catalog.find(w.table) != nil }) && !part.is(part.from, "TRUNCATE") {
			continue
		}
		st := parse(p.dialect, part)
		if v.add(part, st, written); alone && st != nil && len(v.tables) == 1 && v.tables[0] == v.catalog.find(st.table) {
			v.statement = st
		}
	}
	return v, nil
}

// statements splits a script, and leaves out the bodies of triggers and routines.
func statements(whole span) (parts []span) {
	inBody := false
	for _, part := range whole.split(";") {
		if inBody {
			inBody = !part.is(part.from, "END") || part.to > part.from+1
			continue
		}
		parts = append(parts, part)
		inBody = part.is(part.from, "CREATE") && part.find("TRIGGER", "PROCEDURE", "FUNCTION", "EVENT") < part.to && part.find("BEGIN") < part.to
	}
	return parts
}

// add notes the tables that matter among those that a part writes. St is its parsed form, if it has one.
func (v *survey) add(part span, st *statement, written []writing) {
	if st != nil && !st.joins() {
		written = []writing{{table: st.table}}
	}
	note := func(t *table, matters bool) {
		if matters && !t.absent && !slices.Contains(v.tables, t) {
			v.tables = append(v.tables, t)
		}
	}
	for _, w := range written {
		switch t := v.catalog.find(w.table); {
		case t == nil:
		case st != nil && w.table == st.table:
			note(t, t.model != nil || t.spreads(st.effect()))
		default:
			note(t, t.model != nil || w.deletes && t.spreads(effect{deletes: true}) || w.updates && t.spreads(t.anyUpdate()))
		}
	}
	if part.is(part.from, "TRUNCATE") && part.is(part.to-1, "CASCADE") {
		for _, t := range v.catalog.byModel {
			note(t, t.refers)
		}
	}
}

// writing is one table that a statement of any shape may write.
type writing struct {
	table tableName
	// deletes and updates say what may happen to rows that exist.
	deletes, updates bool
}

// writings errs on the side of too many: of a statement with joins it lists all the tables.
func writings(s span) (found []writing) {
	nested := s.is(s.from, "WITH") || s.is(s.from, "EXPLAIN", "ANALYZE") && s.cut(s.from, min(s.from+8, s.to)).has("ANALYZE")
	for i := s.from; i < s.to && (i == s.from || nested); i++ {
		if i > s.from && !s.is(i-1, "(", ")", "ANALYZE", "VERBOSE") {
			continue
		}
		rest := s.cut(i, s.to)
		switch verb := s.name(i); verb {
		case "insert", "replace", "merge", "load":
			// MySQL can do without INTO.
			head := s.cut(i, rest.find("(", "VALUES", "VALUE", "SELECT", "SET", "USING"))
			replaces := verb == "merge" || head.has("REPLACE")
			found = append(found, head.tables(replaces, replaces || rest.has("UPDATE"), append([]string{"INSERT", "REPLACE", "INTO", "TABLE"}, modifiers...)...)...)
		case "update":
			found = append(found, s.cut(i, rest.find("SET")).tables(rest.is(i+2, "REPLACE"), true, "UPDATE", ",", "JOIN", "STRAIGHT_JOIN", "IGNORE", "LOW_PRIORITY", "REPLACE", "ABORT", "FAIL", "ROLLBACK")...)
		case "delete":
			found = append(found, s.cut(i, rest.find("WHERE", "RETURNING")).tables(true, false, "FROM", "USING", ",", "JOIN")...)
		case "truncate":
			found = append(found, rest.tables(true, false, "TRUNCATE", "TABLE", ",")...)
		case "copy":
			if rest.find("FROM") < s.to {
				found = append(found, rest.tables(false, false, "COPY")...)
			}
		}
	}
	return found
}

func (s span) has(keyword string) bool {
	for i := s.from; i < s.to; i++ {
		if s.is(i, keyword) {
			return true
		}
	}
	return false
}

// tables lists the names that follow any of these keywords, up to the end of the parentheses that the span starts in.
func (s span) tables(deletes, updates bool, after ...string) (found []writing) {
	for i := s.from; i < s.to && s.tokens[i].depth >= s.tokens[s.from].depth; i++ {
		if s.tokens[i].depth == s.tokens[s.from].depth && s.is(i, after...) && !s.is(i+1, after...) {
			table, _ := s.tableAt(i + 1)
			found = append(found, writing{table, deletes, updates})
		}
	}
	return found
}
