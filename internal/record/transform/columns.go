package transform

import (
	"context"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// Column is a computed field of a record. Its name must be valid in Protobuf.
type Column struct {
	Name string
	Kind expr.Kind
}

// SchemaOf returns the schema of records that consist of computed fields, as the rows of an aggregate do. The fields
// are numbered as with Options.HashNumbers.
func SchemaOf(ctx context.Context, columns []Column) (_ Schema, err error) {
	record := &node{object: &object{typed: true}}
	for _, c := range columns {
		value := &node{typ: expr.Type{Kind: c.Kind}, computed: true}
		record.object.members = append(record.object.members, member{name: c.Name, value: value})
	}
	w := &protoWriter{imports: map[string]bool{}, numbers: map[string]int{}, hashes: true}
	body := w.message("Row", record, "", "")
	if w.collision != nil {
		return Schema{}, w.collision
	}
	output := Schema{Source: w.head("view") + body}
	output.Plan, err = schema.Compile(ctx, output.Source, nil, "view.Row")
	return output, err
}
