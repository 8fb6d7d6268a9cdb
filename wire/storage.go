package wire

import "github.com/freshet-hub/freshet/keyexpr"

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
	Name   string       `json:"name"`
	Keys   keyexpr.Expr `json:"keys"`
	Volume string       `json:"volume"`
	State  State        `json:"state"`
	// Retiring says that it has left the configuration, and is handing over its keys.
	Retiring bool `json:"retiring,omitzero"`
	// Indexes lists those that are built, and Building the rest.
	Indexes    []string `json:"indexes,omitempty"`
	Building   []string `json:"building,omitempty"`
	LagCommits uint64   `json:"lag_commits"`
	LagBytes   int64    `json:"lag_bytes"`
	Error      string   `json:"error,omitzero"`
}
