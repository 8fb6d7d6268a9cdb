package column

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/schema"
)

// These are BigQuery's limits, which the other targets are within or check themselves.
const (
	maxDepth   = 15
	maxColumns = 10_000
)

var types = map[schema.Kind]Type{
	schema.String: String, schema.Enum: String, schema.FieldMask: String, schema.Bytes: Bytes, schema.Bool: Bool,
	schema.Int32: Int, schema.Int64: Int, schema.Uint32: Int, schema.Uint64: Uint64,
	schema.Float: Float, schema.Double: Float, schema.Decimal: Decimal,
	schema.Date: Date, schema.Timestamp: Timestamp, schema.Duration: Duration, schema.Message: Record,
	schema.Struct: JSON, schema.ListValue: JSON, schema.Value: JSON, schema.Any: JSON,
}

func added() []*Column {
	return []*Column{
		{Name: Key, Type: String, Description: "The key in Freshet."},
		{Name: Version, Type: String, Description: "The version of the change. Of two, the one that sorts last is newer."},
		{Name: Arrival, Type: Timestamp, Description: "When the change arrived at Freshet."},
		{Name: Op, Type: String, Description: "What the change did: put, delete or expire."},
	}
}

// Map returns the columns of a message, or says what in the schema stands in the way.
func Map(plan *schema.Plan, layout Layout) (*Table, error) {
	m := &mapper{Layout: layout}
	root := &Column{Type: Record}
	if err := m.record(root, plan, 1); err != nil {
		return nil, err
	}
	t := &Table{
		Name: messageOptions(plan).text("table_name"), Description: description(plan.Descriptor, ""),
		Columns: slices.Clone(root.Columns), Fields: len(root.Columns), root: root,
	}
	for _, c := range added() {
		if c.Required, c.path = true, c.Name; c.Name != Op || layout.History {
			t.Columns = append(t.Columns, c)
		}
	}
	return t, nil
}

type mapper struct {
	Layout
	// within lists the messages that are being mapped.
	within []*schema.Plan
	count  int
}

// record gives parent a column, at some depth, for each field of a message.
func (m *mapper) record(parent *Column, plan *schema.Plan, depth int) error {
	m.within = append(m.within, plan)
	defer func() { m.within = m.within[:len(m.within)-1] }()
	parent.members = &members{plan: plan, slots: slices.Repeat([]int{-1}, len(plan.Fields))}
	named := map[string]*Column{}
	for i, f := range plan.Fields {
		if ignored(f) {
			continue
		}
		c, err := m.column(parent, f, depth)
		if err != nil {
			return err
		}
		if other := named[strings.ToLower(c.Name)]; other != nil {
			return c.Refuse("its column %s has the name of that of %q; rename one with %s", c.Name, other.path, nameOption)
		}
		named[strings.ToLower(c.Name)] = c
		parent.members.slots[i], parent.Columns = len(parent.Columns), append(parent.Columns, c)
	}
	return nil
}

func (m *mapper) column(parent *Column, f *schema.Field, depth int) (*Column, error) {
	if m.count++; m.count > maxColumns {
		return nil, fmt.Errorf("%s has more than %d columns; give some messages the type_override JSON", m.within[0].Name, maxColumns)
	}
	c := &Column{path: strings.TrimPrefix(parent.path+"."+f.Name, "."), field: f, kind: f.Kind, Type: types[f.Kind]}
	if err := c.takeOptions(parent.members.plan); err != nil {
		return nil, err
	}
	several := f.List || f.MapKey != nil
	c.Required = c.Required && !several && (depth > 1 || !m.History)
	if depth == 1 && slices.ContainsFunc(added(), func(a *Column) bool { return strings.EqualFold(a.Name, c.Name) }) {
		c.Name += "_"
	}
	switch {
	case several && m.Flat, f.MapKey != nil && (depth >= maxDepth || c.BigQuery.Type == "JSON"):
		c.Type, c.whole, c.prune = JSON, true, anyField(f.Plan, ignored)
		return c, nil
	case f.MapKey != nil:
		value := &Column{Name: "value", Type: c.Type, path: c.path, field: f, kind: c.kind, BigQuery: c.BigQuery}
		key := &Column{Name: "key", Type: types[f.MapKey.Kind], path: c.path, kind: f.MapKey.Kind, Required: true}
		c.BigQuery.Type, c.BigQuery.Default, value.BigQuery.Default = "", "", ""
		c.Type, c.Repeated, c.Map, c.Columns = Record, true, true, []*Column{key, value}
		m.count += 2
		return c, m.content(value, depth+1)
	}
	c.Repeated = f.List
	return c, m.content(c, depth)
}

// content settles what a column makes of its field's message, if it has one.
func (m *mapper) content(c *Column, depth int) error {
	plan := c.field.Plan
	if c.Type == Record && !m.Flat && depth < maxDepth && !slices.Contains(m.within, plan) {
		if err := m.record(c, plan, depth+1); err != nil || len(c.Columns) > 0 {
			return err
		}
	}
	if c.Type == Record {
		c.Type = JSON
	}
	c.prune = anyField(plan, ignored)
	return nil
}

// anyField reports whether a message, which may be nil, has at any depth a field that passes a test.
func anyField(plan *schema.Plan, passes func(*schema.Field) bool) bool {
	seen := map[*schema.Plan]bool{nil: true}
	var search func(*schema.Plan) bool
	search = func(plan *schema.Plan) bool {
		if seen[plan] {
			return false
		}
		seen[plan] = true
		return slices.ContainsFunc(plan.Fields, func(f *schema.Field) bool { return passes(f) || search(f.Plan) })
	}
	return search(plan)
}

// tagWithin returns a policy tag of some field of the message that c holds as text.
func (c *Column) tagWithin() (tag string) {
	if c.field != nil {
		anyField(c.field.Plan, func(f *schema.Field) bool {
			tag = fieldOptions(f).text("policy_tags")
			return tag != ""
		})
	}
	return tag
}

// TableName returns the name of a sink's table: the one that it sets, else the
// message's table_name, else the stream's name with underscores for its punctuation.
func (t *Table) TableName(set, stream string) string {
	return cmp.Or(set, t.Name, strings.NewReplacer("-", "_", ".", "_").Replace(stream))
}
