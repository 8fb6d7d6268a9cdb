package wire

import (
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/table"
)

// CapturedTable is the database table whose rows a stream holds. The hub derives the stream's schema from it.
type CapturedTable struct {
	table.Description
	// Source is the source that reads the table from the database's log. It is empty for ORM capture.
	Source string `json:"source,omitzero"`
	// Keys matches the keys of the table's rows.
	Keys keyexpr.Expr `json:"keys"`
	// Fields has an entry for each column that the table has ever had, and another for each change of a column's type.
	// Entries are only ever appended, so that the field at index i keeps the Protobuf number i+1.
	Fields []CapturedField `json:"fields"`
	// Renames lists the changes of the table in which some columns went and others came.
	Renames []PossibleRename `json:"renames,omitempty"`
}

// PossibleRename says that any of the columns From may have been renamed to any of the columns To.
type PossibleRename struct {
	From []string `json:"from"`
	To   []string `json:"to"`
}

// CapturedField is one column of a captured table, for as long as the column keeps its type.
type CapturedField struct {
	table.Column
	// Identifier is the field's name in Protobuf.
	Identifier string `json:"identifier"`
	// Number, unless zero, is the field's Protobuf number in place of the one that its index gives. Only the output
	// of a sink's transform has such fields, and that is neither stored nor sent.
	Number int `json:"-"`
}
