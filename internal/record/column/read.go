package column

import (
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// Holds reports whether a target can hold a value of a captured table exactly. It is asked about each element of an
// array, and then about the array.
type Holds func(*Column, *Value) bool

// Reader reads changes by the columns of one table. It is not safe for concurrent use.
type Reader struct {
	// Holds is nil for a target that holds just the values for which Value.IsPlain is true.
	Holds Holds

	table *Table
	// values, text and remainders are the buffers that the last row points into, besides its change.
	values     []Value
	text       []byte
	remainders []byte
	// path is room to spell a column's path in.
	path [128]byte
}

// NewReader returns a reader.
func (t *Table) NewReader() *Reader { return &Reader{table: t} }

// Read returns a value for each of the table's columns. Those of the fields are Null
// for a delete or an expiry, and for a member that a put lacks. The values are valid until the
// next call, and must not be changed. An error is the reason to reject the change.
func (r *Reader) Read(c *change.Change) ([]Value, error) {
	r.values = r.values[:0]
	r.text = r.text[:0]
	row := r.allocate(len(r.table.Columns))
	if c.Op == change.Put {
		value := rawjson.Trim(c.Document())
		switch kind := rawjson.KindOf(value); {
		case !c.JSON:
			return nil, errors.New("the value is not JSON, so it has no fields to make columns of")
		case kind != rawjson.Object:
			return nil, fmt.Errorf("the value is %s, not an object", kind)
		}
		if err := r.fields(row, value); err != nil {
			return nil, err
		}
	}
	metadata := row[r.table.Fields:]
	metadata[0] = Value{Text: r.keep(append(r.text, c.Key...))}
	metadata[1] = Value{Text: r.keep(c.Version.AppendString(r.text))}
	metadata[2] = timestamp(c.Version.Wall())
	if len(metadata) > 3 {
		metadata[3] = Value{Text: r.keep(append(r.text, c.Op.String()...))}
	}
	return row, nil
}

// fields reads the value of a put into the columns of the fields, and into Remainders.
func (r *Reader) fields(row []Value, object []byte) error {
	if r.table.Captured {
		row[r.table.Fields-1] = r.capturedRow(row, object)
		return nil
	}
	if err := r.record(r.table.root, row, object); err != nil {
		return err
	}
	if r.table.root.limited {
		r.remainders = r.remainders[:0]
		row[r.table.Fields-1] = r.cutRemainders(row)
	}
	return nil
}

// allocate returns n Null values. Values that it returned earlier stay valid when the buffer grows.
func (r *Reader) allocate(n int) []Value {
	if cap(r.values)-len(r.values) < n {
		r.values = make([]Value, 0, max(n, 2*cap(r.values)))
	}
	start := len(r.values)
	r.values = r.values[:start+n]
	taken := r.values[start : start+n : start+n]
	for i := range taken {
		taken[i] = Value{Null: true}
	}
	return taken
}

// keep takes the result of appending to r.text, and returns the appended part, which is never nil.
func (r *Reader) keep(grown []byte) []byte {
	start := len(r.text)
	r.text = grown
	if grown == nil {
		return []byte{}
	}
	return slices.Clip(grown[start:])
}

func (r *Reader) record(parent *Column, into []Value, object []byte) error {
	plan := parent.members.plan
	next := 0
	for name, value := range rawjson.Members(object) {
		// Typed JSON has its members in the order of the fields, so the lookup is seldom needed.
		if next >= len(plan.Fields) || plan.Fields[next].Name != string(name) {
			f := plan.Field(string(name))
			if f == nil && plan.Dropped(string(name)) {
				continue
			}
			if f == nil {
				return parent.Refuse("the schema has no field for the member %q; add one, and retry", schema.Clip(name))
			}
			next = f.Index()
		}
		slot := parent.members.slots[next]
		next++
		if slot < 0 {
			continue
		}
		c := parent.Columns[slot]
		if !into[slot].Null && len(plan.Former) > 0 {
			continue // The row is from before two fields were merged.
		}
		if !into[slot].Null {
			return c.Refuse("the value gives it twice")
		}
		if err := r.field(c, &into[slot], value); err != nil {
			return err
		}
	}
	for i, c := range parent.Columns {
		if c.Required && into[i].Null {
			return c.Refuse("it is required, and has no value")
		}
	}
	return nil
}

func (r *Reader) field(c *Column, v *Value, value []byte) error {
	kind := rawjson.KindOf(value)
	want := rawjson.Object
	if c.field.List {
		want = rawjson.Array
	}
	switch {
	case !c.Repeated && !c.wholeCollection || kind == rawjson.Null:
		return r.single(c, v, value)
	case kind != want:
		return c.Refuse("%s is %s, not %s", schema.Clip(value), kind, want)
	case c.wholeCollection:
		*v = Value{Text: r.json(c, value)}
		return nil
	case c.Map:
		return r.entries(c, v, value)
	}
	n := 0
	for range rawjson.Elements(value) {
		n++
	}
	*v = Value{Items: r.allocate(n)}
	n = 0
	for element := range rawjson.Elements(value) {
		if c.Type == JSON && rawjson.KindOf(element) == rawjson.Null {
			v.Items[n] = Value{Text: element}
			n++
			continue
		}
		if err := r.single(c, &v.Items[n], element); err != nil {
			return err
		}
		n++
	}
	return nil
}

func (r *Reader) entries(c *Column, v *Value, object []byte) error {
	n := 0
	for range rawjson.Members(object) {
		n++
	}
	*v = Value{Items: r.allocate(n)}
	n = 0
	for name, value := range rawjson.Members(object) {
		entry := r.allocate(2)
		if err := r.scalar(c.Columns[0], &entry[0], name); err != nil {
			return err
		}
		if err := r.single(c.Columns[1], &entry[1], value); err != nil {
			return err
		}
		v.Items[n] = Value{Items: entry}
		n++
	}
	return nil
}

// single reads a value that is neither a list nor a map.
func (r *Reader) single(c *Column, v *Value, value []byte) error {
	kind := rawjson.KindOf(value)
	composite := typeOf(c.kind) >= JSON
	switch {
	case kind == rawjson.Null:
		return nil
	case kind != rawjson.Object && (c.kind == schema.Message || c.kind == schema.Struct || c.kind == schema.Any):
		return c.Refuse("%s is %s, not an object", schema.Clip(value), kind)
	case c.Type == Record:
		*v = Value{Items: r.allocate(len(c.Columns))}
		return r.record(c, v.Items, value)
	case composite || c.Type == JSON && (c.kind != schema.String || kind != rawjson.String):
		*v = Value{Text: r.json(c, value)}
		return nil
	case kind >= rawjson.Array:
		return c.Refuse("%s is %s, not %s", schema.Clip(value), kind, c.Type)
	case kind != rawjson.String:
		return r.scalar(c, v, value)
	}
	text, err := r.unquote(value)
	if err != nil {
		return c.Refuse("%s holds half of a surrogate pair, which is not text", schema.Clip(value))
	}
	return r.scalar(c, v, text)
}

// json returns the text of a column that holds JSON, without ignored fields.
func (r *Reader) json(c *Column, value []byte) []byte {
	if !c.hasIgnored {
		return value
	}
	return r.keep(appendWithoutIgnored(r.text, c.field.Plan, c.wholeCollection && c.field.MapKey != nil, value, 0))
}

// appendWithoutIgnored appends a message, a list of messages or, if isMap, a map of messages,
// without their ignored fields.
func appendWithoutIgnored(dst []byte, plan *schema.Plan, isMap bool, value []byte, depth int) []byte {
	switch kind := rawjson.KindOf(value); {
	case plan == nil || kind < rawjson.Array || depth > rawjson.MaxDepth:
		return append(dst, value...)
	case kind == rawjson.Array:
		dst = append(dst, '[')
		for element := range rawjson.Elements(value) {
			dst = appendWithoutIgnored(rawjson.Separate(dst), plan, false, element, depth+1)
		}
		return append(dst, ']')
	}
	dst = append(dst, '{')
	for name, member := range rawjson.Members(value) {
		switch f := plan.Field(string(name)); {
		case isMap:
			dst = appendWithoutIgnored(rawjson.AppendName(dst, name), plan, false, member, depth+1)
		case f == nil && plan.Dropped(string(name)):
		case f == nil:
			dst = append(rawjson.AppendName(dst, name), member...)
		case !ignored(f):
			dst = appendWithoutIgnored(rawjson.AppendName(dst, name), f.Plan, f.MapKey != nil, member, depth+1)
		}
	}
	return append(dst, '}')
}
