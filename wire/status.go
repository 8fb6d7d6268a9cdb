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
	// ColumnCache describes the node that served the request. It is nil unless the caller is an admin of the hub, and
	// until a query has first used the cache.
	ColumnCache *ColumnCacheStatus `json:"column_cache,omitzero"`
	// Spill describes the temporary files of that node's queries. It is nil unless the caller is an admin of the hub,
	// and while there are none.
	Spill *SpillStatus `json:"spill,omitzero"`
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

// SpillStatus is the disk space that sorts, groups and exports take.
type SpillStatus struct {
	Bytes      int64 `json:"bytes"`
	LimitBytes int64 `json:"limit_bytes"`
}

// ColumnCacheStatus is the state of the cache that keeps scanned fields as columns.
type ColumnCacheStatus struct {
	// Tables counts the cached key expressions of each storage, and Columns their fields.
	Tables  int `json:"tables"`
	Columns int `json:"columns"`

	MemoryBytes      int64 `json:"memory_bytes"`
	MemoryLimitBytes int64 `json:"memory_limit_bytes"`
	DiskBytes        int64 `json:"disk_bytes"`
	DiskLimitBytes   int64 `json:"disk_limit_bytes"`

	// The remaining fields count since the node started. Hits are the scans that waited for no build, and Declines
	// those that the cache left to a database. Evictions are the arrays that were moved out of memory.
	Hits      int64 `json:"hits"`
	Builds    int64 `json:"builds"`
	Declines  int64 `json:"declines"`
	Evictions int64 `json:"evictions"`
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
