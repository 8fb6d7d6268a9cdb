package wire

import (
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// Status is the state of a hub, limited to what the caller may see.
type Status struct {
	// Ready is true if the log accepts writes and at least one storage is reachable.
	Ready    bool            `json:"ready"`
	Log      LogStatus       `json:"log"`
	Storages []StorageStatus `json:"storages"`
	Streams  []StreamStatus  `json:"streams"`
	Views    []ViewInfo      `json:"views"`
	Sources  []SourceStatus  `json:"sources"`
	Sinks    []SinkStatus    `json:"sinks"`
	// Cluster is nil for a single hub.
	Cluster *ClusterStatus `json:"cluster,omitzero"`
}

// LogStatus is the state of the log.
type LogStatus struct {
	// Start is the oldest position from which a watch can resume.
	Start change.Position `json:"start"`
	Head  change.Position `json:"head"`
	// Commits counts all entries that were ever logged, including those that have been trimmed.
	Commits     uint64 `json:"commits"`
	Bytes       int64  `json:"bytes"`
	BudgetBytes int64  `json:"budget_bytes"`
	// Refusing is the reason why writes are refused. It is empty while they are accepted.
	Refusing Code `json:"refusing,omitzero"`
}

// StreamStatus is the state of one stream.
type StreamStatus struct {
	Name string       `json:"name"`
	Keys keyexpr.Expr `json:"keys"`
	// Error is the reason why the stream accepts no records. It is empty while the stream works.
	Error string `json:"error,omitzero"`
	// HasRejected is true if rejected records are waiting to be retried or dropped.
	HasRejected bool `json:"has_rejected"`
}
