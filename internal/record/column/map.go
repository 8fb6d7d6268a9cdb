package column

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/schema"
)

// These are BigQuery's limits, which the other targets are within or check themselves.
const (
	maxDepth   = 15
	maxColumns = 10_000
)

// typeOf returns the type that holds the values of a kind.
func typeOf(kind schema.Kind) Type {
	switch kind {
	case schema.String, schema.Enum, schema.FieldMask:
		return String
	case schema.Bytes:
		return Bytes
	case schema.Bool:
		return Bool
	case schema.Int32, schema.Int64, schema.Uint32:
		return Int
	case schema.Uint64:
		return Uint64
	case schema.Float, schema.Double:
		return Float
	case schema.Decimal:
		return Decimal
	case schema.Date:
		return Date
	case schema.Timestamp:
		return Timestamp
	case schema.Duration:
		return Duration
	case schema.Message:
		return Record
	case schema.Struct, schema.ListValue, schema.Value, schema.Any:
		return JSON
	}
	return 0
}

func metadataColumns(history bool) []*Column {
	columns := []*Column{
		{Name: Key, Type: String, Description: "The key in Freshet."},
		{
			Name:        Version,
			Type:        String,
			Description: "The version of the change. Of two, the one that sorts last is newer.",
		},
		{Name: Arrival, Type: Timestamp, Description: "When the change arrived at Freshet."},
	}
	if history {
		op := &Column{Name: Op, Type: String, Description: "What the change did: put, delete or expire."}
		columns = append(columns, op)
	}
	for _, c := range columns {
		c.Required = true
		c.path = c.Name
	}
	return columns
}

// Map returns the columns of a message, or an error that names the field which cannot have one.
func Map(plan *schema.Plan, layout Layout) (*Table, error) {
	if plan.Captured != nil {
		return mapCaptured(plan, layout), nil
	}
	m := &mapper{
		layout:     layout,
		hasIgnored: findNested(plan, ignored),
		nestedTags: findNested(plan, policyTag),
	}
	root := &Column{Type: Record}
	if err := m.record(root, plan, 1); err != nil {
		return nil, err
	}
	columns := slices.Clone(root.Columns)
	root.limited = layout.Precision.markLimited(root.Columns)
	if root.limited {
		columns = append(columns, remaindersColumn())
	}
	return &Table{
		Name:        messageOptions(plan).text("table_name"),
		Description: description(plan.Descriptor, ""),
		Columns:     append(columns, metadataColumns(layout.History)...),
		Fields:      len(columns),
		root:        root,
		precision:   layout.Precision,
		naming:      layout.Naming,
	}, nil
}

type mapper struct {
	layout Layout
	// enclosing lists the messages that are being mapped, the outermost first.
	enclosing []*schema.Plan
	// count is the number of columns so far, at all depths.
	count int
	// hasIgnored says which messages have an ignored field at some depth.
	hasIgnored map[*schema.Plan]bool
	// nestedTags has, for each message, the policy tag of one of its fields at some depth.
	nestedTags map[*schema.Plan]string
	// verbatim says that every field has a column with its own name and type, whatever its options are.
	verbatim bool
}

// record gives parent a column for each field of a message. The depth of a row's own columns is 1.
func (m *mapper) record(parent *Column, plan *schema.Plan, depth int) error {
	m.enclosing = append(m.enclosing, plan)
	defer func() { m.enclosing = m.enclosing[:len(m.enclosing)-1] }()
	parent.members = &members{plan: plan, slots: slices.Repeat([]int{-1}, len(plan.Fields))}
	for i, f := range plan.Fields {
		if !m.verbatim && ignored(f) {
			continue
		}
		c, err := m.column(parent, f, depth)
		if err != nil {
			return err
		}
		parent.members.slots[i] = len(parent.Columns)
		parent.Columns = append(parent.Columns, c)
	}
	if m.verbatim {
		return nil
	}
	return m.layout.Naming.fitNames(parent.Columns, depth == 1)
}

func (m *mapper) column(parent *Column, f *schema.Field, depth int) (*Column, error) {
	m.count++
	if m.count > maxColumns {
		return nil, fmt.Errorf("%s has more than %d columns; give some messages the type_override JSON",
			m.enclosing[0].Name, maxColumns)
	}
	c := &Column{
		Type:      typeOf(f.Kind),
		path:      strings.TrimPrefix(parent.path+"."+f.Name, "."),
		field:     f,
		kind:      f.Kind,
		nestedTag: m.nestedTags[f.Plan],
	}
	if m.verbatim {
		c.Name = f.Name
	} else if err := c.applyOptions(parent.members.plan); err != nil {
		return nil, err
	}
	isMap := f.MapKey != nil
	collection := f.List || isMap
	c.Required = c.Required && !collection && (depth > 1 || !m.layout.History)
	switch {
	case collection && m.layout.Flat, isMap && (depth >= maxDepth || c.BigQuery.Type == "JSON"):
		c.Type = JSON
		c.wholeCollection = true
		c.hasIgnored = m.hasIgnored[f.Plan]
		return c, nil
	case isMap:
		return c, m.entries(c, depth)
	}
	c.Repeated = f.List
	return c, m.content(c, depth)
}

// entries turns the column of a map into a list of records with a key and a value.
func (m *mapper) entries(c *Column, depth int) error {
	keyKind := c.field.MapKey.Kind
	key := &Column{Name: "key", Type: typeOf(keyKind), Required: true, path: c.path, kind: keyKind}
	c.BigQuery.Default = ""
	value := &Column{
		Name:      "value",
		Type:      c.Type,
		BigQuery:  c.BigQuery,
		path:      c.path,
		field:     c.field,
		kind:      c.kind,
		nestedTag: c.nestedTag,
	}
	c.BigQuery.Type = ""
	c.Type = Record
	c.Repeated = true
	c.Map = true
	c.Columns = []*Column{key, value}
	m.count += 2
	return m.content(value, depth+1)
}

// content decides whether a column holds its field's message as a Record or as JSON.
func (m *mapper) content(c *Column, depth int) error {
	plan := c.field.Plan
	if c.Type == Record && !m.layout.Flat && depth < maxDepth && !slices.Contains(m.enclosing, plan) {
		if err := m.record(c, plan, depth+1); err != nil || len(c.Columns) > 0 {
			return err
		}
	}
	if c.Type == Record {
		c.Type = JSON
	}
	c.hasIgnored = m.hasIgnored[plan]
	return nil
}

// findNested returns, for each message that root reaches, a non-zero result of look for one of its
// fields at any depth. It visits each field once, however many columns share its message.
func findNested[T comparable](root *schema.Plan, look func(*schema.Field) T) map[*schema.Plan]T {
	var zero T
	found := map[*schema.Plan]T{}
	parents := map[*schema.Plan][]*schema.Plan{root: nil}
	var matched []*schema.Plan
	for queue := []*schema.Plan{root}; len(queue) > 0; queue = queue[1:] {
		plan := queue[0]
		for _, f := range plan.Fields {
			if value := look(f); value != zero && found[plan] == zero {
				found[plan] = value
				matched = append(matched, plan)
			}
			if f.Plan == nil {
				continue
			}
			if _, seen := parents[f.Plan]; !seen {
				queue = append(queue, f.Plan)
			}
			parents[f.Plan] = append(parents[f.Plan], plan)
		}
	}
	// A result passes up to every message that contains a message with one.
	for ; len(matched) > 0; matched = matched[1:] {
		for _, parent := range parents[matched[0]] {
			if found[parent] == zero {
				found[parent] = found[matched[0]]
				matched = append(matched, parent)
			}
		}
	}
	return found
}

// TableName returns the name of a sink's table: the configured one, else the
// message's table_name, else the stream's name with underscores for its punctuation.
func (t *Table) TableName(configured, stream string) string {
	return cmp.Or(configured, t.Name, strings.NewReplacer("-", "_", ".", "_").Replace(stream))
}
