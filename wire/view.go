package wire

import (
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

// View defines a view: an aggregate or a copy of some keys that the hub keeps up to date, and whose rows are keys.
type View struct {
	// From is the input. It is the name of a stream or of a view, or a key expression.
	From string `json:"from"`
	// Where is a condition on the input's rows.
	Where string `json:"where,omitzero"`
	// GroupBy, Select and Having are as in a query. A view with neither groups nor aggregate functions is a copy of
	// its input's rows, or of the selected columns.
	GroupBy query.NamedList `json:"group_by,omitzero"`
	Select  query.NamedList `json:"select,omitzero"`
	Having  string          `json:"having,omitzero"`
	// Key is a template such as "sales/{country}/{minute}", which names columns of the output. Empty means the view's
	// name, followed by a chunk for each column of GroupBy.
	Key string `json:"key,omitzero"`
	// Expiry is "keep" for a view in which expired rows stay. Empty and "delete" treat an expiry as a delete.
	Expiry string `json:"expiry,omitzero"`
}

// ViewOptions are the options of a view's definition.
type ViewOptions struct {
	// Abandon confirms a definition that loses something: what the view has of rows that are not stored, or the values
	// that the keys of a new view have already.
	Abandon bool `json:"abandon,omitzero"`
}

// ViewInfo is a view's definition as the hub has stored it, and the view's state.
type ViewInfo struct {
	Name string `json:"name"`
	View
	// Input matches the keys that the view reads, and Keys those that it writes.
	Input keyexpr.Expr `json:"input,omitzero"`
	Keys  keyexpr.Expr `json:"keys"`
	// Declared is true if the view is defined in the configuration file.
	Declared bool `json:"declared,omitzero"`
	ViewStatus
}

// ViewStatus is the state of a view.
type ViewStatus struct {
	// State is Starting while the view waits for its input's schema, Filling during a backfill, and then CatchingUp or
	// Live. It is Down while the view cannot go on for a passing reason, and Failed if an operator has to act.
	State State `json:"state"`
	// LagCommits and LagBytes say how much of the log the view has yet to read.
	LagCommits uint64 `json:"lag_commits"`
	LagBytes   int64  `json:"lag_bytes"`
	// Backfilled counts the input's rows that the running backfill has read.
	Backfilled int64 `json:"backfilled,omitzero"`
	// FailedRows counts the rows that are left out because an expression fails on them. Failures has some of them.
	FailedRows int64         `json:"failed_rows"`
	Failures   []ViewFailure `json:"failures,omitempty"`
	// Error says why the view is not being kept up to date.
	Error string `json:"error,omitzero"`
}

// ViewFailure is a row that a view leaves out.
type ViewFailure struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}
