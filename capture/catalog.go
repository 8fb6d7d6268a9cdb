package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/outbox"
)

// catalog is what the database says of the captured tables, and of those from which
// a foreign key cascades into one. It never changes once it is loaded.
type catalog struct {
	schemas []string
	// tables is nil for a catalog that has to be loaded anew.
	tables  map[tableName]*table
	byModel map[*model]*table
	loaded  time.Time
}

// refreshEvery bounds how long a migration by another process goes unnoticed.
const refreshEvery = 30 * time.Second

// find returns the table of a name, or nil if it is of no concern.
func (c *catalog) find(name tableName) *table {
	if name.schema != "" {
		return c.tables[name]
	}
	for _, schema := range c.schemas {
		if t := c.tables[tableName{strings.ToLower(schema), name.name}]; t != nil {
			return t
		}
	}
	return nil
}

// forget has the catalog loaded at its next use. A load that is under way is not kept.
func (p *Plugin) forget() { p.catalog.Store(new(catalog)) }

// current returns the catalog. It is loaded anew if need be, or if one of the named
// tables was still waiting for its migration.
func (p *Plugin) current(ctx context.Context, db querier, written ...writing) (*catalog, error) {
	c := p.catalog.Load()
	if c.tables != nil && !slices.ContainsFunc(written, func(w writing) bool {
		t := c.find(w.table)
		return t != nil && (t.absent || t.incomplete && time.Since(c.loaded) > time.Second)
	}) {
		return c, nil
	}
	return p.reload(ctx, db)
}

func (p *Plugin) reload(ctx context.Context, db querier) (*catalog, error) {
	old := p.catalog.Load()
	l := loader{ctx, db, p.dialect, &catalog{tables: map[tableName]*table{}, byModel: map[*model]*table{}, loaded: time.Now()}}
	if err := l.load(p.models); err != nil {
		return nil, fmt.Errorf("capture: reading the definitions of the tables: %w", err)
	}
	p.catalog.CompareAndSwap(old, l.catalog)
	return l.catalog, nil
}

type loader struct {
	ctx     context.Context
	db      querier
	dialect outbox.Dialect
	*catalog
}

func (l *loader) load(models []*model) error {
	schemas, err := texts(l.ctx, l.db, inspections[l.dialect].schemas)
	if l.schemas = slices.Concat(schemas...); err != nil {
		return err
	}
	for _, m := range models {
		schemas, name := l.schemas, m.Table
		if schema, bare, qualified := strings.Cut(name, "."); qualified {
			schemas, name = []string{schema}, bare
		}
		for _, schema := range schemas {
			if l.byModel[m], err = l.describe(schema, name, m); err != nil {
				return err
			}
			if !l.byModel[m].absent {
				break
			}
		}
		t := l.byModel[m]
		if t == nil {
			return fmt.Errorf("the connection has no schema in which to find %s", m.Table)
		}
		l.tables[t.id()] = t
	}
	for _, m := range models {
		if err := l.addParents(l.byModel[m]); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) describe(schema, name string, m *model) (*table, error) {
	t := &table{dialect: l.dialect, schema: schema, name: name, model: m, declared: map[string]declaration{}}
	// A model's table is read as the model names it, so that both follow the search path.
	if t.quoted = quote(l.dialect, name); m == nil || m.Table != name {
		t.quoted = quote(l.dialect, schema) + "." + t.quoted
	}
	columns, err := texts(l.ctx, l.db, inspections[l.dialect].columns, schema, name)
	if t.absent = len(columns) == 0; t.absent {
		return t, err
	}
	for _, c := range columns {
		if t.declared[strings.ToLower(c[0])] = (declaration{c[0], c[1]}); c[2] == "1" {
			t.counted = strings.ToLower(c[0])
		}
	}
	parts, err := texts(l.ctx, l.db, inspections[l.dialect].uniques, schema, name)
	for _, index := range grouped(parts) {
		u := unique{name: index[0][0]}
		for _, part := range index {
			u.columns = append(u.columns, t.column(part[1]))
		}
		if u.name == primary {
			t.uniques = slices.Insert(t.uniques, 0, u)
		} else {
			t.uniques = append(t.uniques, u)
		}
	}
	t.plan()
	return t, err
}

// addParents loads the tables whose changes cascade into child, and theirs.
func (l *loader) addParents(child *table) error {
	args := []any{child.schema, child.name}
	if l.dialect == outbox.MySQL {
		args = append(args, args...)
	}
	rows, err := texts(l.ctx, l.db, inspections[l.dialect].references, args...)
	if err != nil {
		return err
	}
	child.refers = len(rows) > 0
	for _, key := range grouped(rows) {
		r := &reference{child: child, onDelete: actionOf(key[0][5]), onUpdate: actionOf(key[0][6])}
		if r.onDelete == noAction && r.onUpdate == noAction {
			continue
		}
		schema, name := key[0][1], key[0][2]
		parent := l.tables[tableName{strings.ToLower(schema), strings.ToLower(name)}]
		if parent == nil {
			if parent, err = l.describe(schema, name, nil); err != nil {
				return err
			}
			l.tables[parent.id()] = parent
			if err := l.addParents(parent); err != nil {
				return err
			}
		}
		parent.link(r, key)
	}
	return nil
}
