package wire

import (
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

// Storage defines a storage.
type Storage struct {
	Keys keyexpr.Expr `json:"keys,omitzero"`
	// Volume is one that the hub's file declares. Empty means its default_volume.
	Volume string `json:"volume,omitzero"`
	// StripPrefix, if set, is left out of the keys in the database.
	StripPrefix string  `json:"strip_prefix,omitzero"`
	Indexes     []Index `json:"indexes,omitempty"`
}

// Index is a list of paths. In JSON a single path may stand alone.
type Index query.Index

// UnmarshalJSON reads either form.
func (ix *Index) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*ix = make(Index, 1)
		return json.Unmarshal(text, &(*ix)[0])
	}
	return json.Unmarshal(text, (*query.Index)(ix))
}

// StorageOptions go with a change of a storage.
type StorageOptions struct {
	// Promote makes a storage that is being defined the home of all its keys.
	Promote bool `json:"promote,omitzero"`
	// Abandon confirms a change that leaves keys behind. A storage that is removed
	// with it hands none over.
	Abandon bool `json:"abandon,omitzero"`
	// Drop empties the database that a storage leaves, once it has handed its keys over.
	Drop bool `json:"drop,omitzero"`
	// DryRun changes nothing, and answers with the keys that the change would lose.
	DryRun bool `json:"dry_run,omitzero"`
}

// State is what a storage, a source or a sink is doing.
type State string

// The states. A storage answers reads only when Live.
const (
	Starting   State = "starting"
	Filling    State = "filling"
	CatchingUp State = "catching_up"
	Live       State = "live"
	// Down: its database does not answer. The hub keeps trying.
	Down State = "down"
	// Failed: it cannot be trusted or refilled, and waits for an operator.
	Failed State = "failed"
)

// StorageStatus is the state of one storage.
type StorageStatus struct {
	Name        string       `json:"name"`
	Keys        keyexpr.Expr `json:"keys"`
	Volume      string       `json:"volume"`
	StripPrefix string       `json:"strip_prefix,omitzero"`
	State       State        `json:"state"`
	// Home says that it answers for some keys now. One that does not is a replica.
	Home bool `json:"home,omitzero"`
	// Added says that it is not in the file, and Promoted that it goes before the file's order.
	Added    bool `json:"added,omitzero"`
	Promoted bool `json:"promoted,omitzero"`
	// Pending says that a change which concerns it has yet to take effect.
	Pending bool `json:"pending,omitzero"`
	// Copied is how many rows its present fill has copied, tombstones among them.
	Copied int `json:"copied,omitzero"`
	// Retiring says that it has left the configuration, and is handing over its keys.
	Retiring bool `json:"retiring,omitzero"`
	// Dropping says that it has retired, and that its data is being dropped.
	Dropping bool `json:"dropping,omitzero"`
	// Indexes lists those that are built, and Building the rest.
	Indexes    []string `json:"indexes,omitempty"`
	Building   []string `json:"building,omitempty"`
	LagCommits uint64   `json:"lag_commits"`
	LagBytes   int64    `json:"lag_bytes"`
	Error      string   `json:"error,omitzero"`
	// Loss is set in the answer to a change that abandons keys, or to its dry run.
	Loss Loss `json:"loss,omitzero"`
}
