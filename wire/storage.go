package wire

import (
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

// Storage defines a storage.
type Storage struct {
	Keys keyexpr.Expr `json:"keys,omitzero"`
	// Volume names a volume from the hub's configuration file. Empty means its default_volume.
	Volume string `json:"volume,omitzero"`
	// StripPrefix, if set, is removed from the start of each key in the database.
	StripPrefix string  `json:"strip_prefix,omitzero"`
	Indexes     []Index `json:"indexes,omitempty"`
	// History, if set, is how long every version of the keys is kept.
	History Duration `json:"history,omitzero"`
}

// Index is the paths of a secondary index. In JSON it is an array of paths, or a single path as a string.
type Index query.Index

// UnmarshalJSON reads either form.
func (ix *Index) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*ix = make(Index, 1)
		return json.Unmarshal(text, &(*ix)[0])
	}
	return json.Unmarshal(text, (*query.Index)(ix))
}

// StorageOptions are the query parameters of a request that changes a storage.
type StorageOptions struct {
	// Promote makes a storage that is being defined the home of all its keys.
	Promote bool `json:"promote,omitzero"`
	// Abandon confirms a change that loses keys. A storage that is removed with Abandon does not hand its keys over to
	// other storages.
	Abandon bool `json:"abandon,omitzero"`
	// Drop empties the storage's old database once its keys have been handed over.
	Drop bool `json:"drop,omitzero"`
	// DryRun changes nothing, and reports the keys that the change would lose.
	DryRun bool `json:"dry_run,omitzero"`
}

// State is what a storage, a source or a sink is doing.
type State string

// The states. A storage serves reads only while it is Live. Filling means that a backfill is running.
const (
	Starting   State = "starting"
	Filling    State = "filling"
	CatchingUp State = "catching_up"
	Live       State = "live"
	// Down means that the database cannot be reached. The hub keeps retrying.
	Down State = "down"
	// Failed means that the data cannot be trusted or backfilled. An operator has to act.
	Failed State = "failed"
)

// StorageStatus is the state of one storage.
type StorageStatus struct {
	Name        string       `json:"name"`
	Keys        keyexpr.Expr `json:"keys"`
	Volume      string       `json:"volume"`
	StripPrefix string       `json:"strip_prefix,omitzero"`
	State       State        `json:"state"`
	// Home is true if the storage currently serves the reads of some keys. Otherwise it is a replica.
	Home bool `json:"home,omitzero"`
	// Added is true if the storage was added through the API instead of the configuration file. Promoted is true if it
	// takes precedence over the storages in the file when homes are chosen.
	Added    bool `json:"added,omitzero"`
	Promoted bool `json:"promoted,omitzero"`
	// Pending is true if a change that affects the storage has not taken effect yet.
	Pending bool `json:"pending,omitzero"`
	// Copied is how many rows the current backfill has copied, including tombstones.
	Copied int `json:"copied,omitzero"`
	// Retiring is true if the storage was removed from the configuration and is handing over its keys.
	Retiring bool `json:"retiring,omitzero"`
	// Dropping is true if the storage has retired and its data is being deleted.
	Dropping bool `json:"dropping,omitzero"`
	// Indexes lists the indexes that are ready, and Building those that are still being built.
	Indexes    []string `json:"indexes,omitempty"`
	Building   []string `json:"building,omitempty"`
	LagCommits uint64   `json:"lag_commits"`
	LagBytes   int64    `json:"lag_bytes"`
	Error      string   `json:"error,omitzero"`
	// History is set if the storage keeps one.
	History *HistoryStatus `json:"history,omitzero"`
	// Loss is set in the response to a change that abandons keys, or to its dry run.
	Loss Loss `json:"loss,omitzero"`
}

// MaxListedDifferences is the maximum number of differences that an Alignment lists.
const MaxListedDifferences = 100

// Alignment is the result of comparing two storages.
type Alignment struct {
	// Rows counts the first storage's rows, including tombstones, among the keys that both storages follow.
	// Narrowed is how many of those were in ranges whose fingerprints differed.
	Rows     int `json:"rows"`
	Narrowed int `json:"narrowed"`
	// Differing counts the keys that differ, and Differences lists the first of them.
	Differing   int          `json:"differing"`
	Differences []Difference `json:"differences"`
	// Repaired counts the rows that were overwritten to match their home.
	Repaired int `json:"repaired"`
}

// Difference is one key on which two storages disagree.
type Difference struct {
	Key string `json:"key"`
	How string `json:"how"`
}
