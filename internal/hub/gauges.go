package hub

import (
	"context"
	"maps"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

// stateCollector is a prometheus.Collector that turns the hub's status into gauges at each scrape.
type stateCollector struct{ hub *Hub }

// Describe sends nothing. That makes the collector "unchecked", which it must be because its series vary.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (sc stateCollector) Collect(metrics chan<- prometheus.Metric) {
	status := sc.hub.Status(context.Background(), auth.NewCaller("", auth.Root()))
	free, total := sc.hub.Metrics.disk()
	g := gauges{metrics: metrics}
	g.flag("freshet_ready", "Whether the hub is ready.", status.Ready)
	g.set("freshet_log_bytes", "Bytes in the log.", float64(status.Log.Bytes))
	g.set("freshet_log_budget_bytes", "Bytes that the log may hold.", float64(status.Log.BudgetBytes))
	g.set("freshet_disk_free_bytes", "Free bytes on the data folder's disk.", float64(free))
	g.set("freshet_disk_total_bytes", "Size of the data folder's disk.", float64(total))
	for _, s := range status.Storages {
		g := gauges{metrics, prometheus.Labels{"storage": s.Name, "volume": s.Volume}}
		g.flag("freshet_storage_live", "Whether a storage answers reads.", s.State == wire.Live)
		g.set("freshet_storage_lag_commits", "Commits that a storage is behind the log.", float64(s.LagCommits))
		g.set("freshet_storage_lag_bytes", "Bytes that a storage is behind the log.", float64(s.LagBytes))
		if s.History != nil {
			g.history(s.History)
		}
	}
	for _, s := range status.Streams {
		g := gauges{metrics, prometheus.Labels{"stream": s.Name}}
		g.flag("freshet_stream_has_rejected", "Whether a stream keeps rejected records.", s.HasRejected)
	}
	g.views(status.Views)
	if status.Cluster != nil {
		g.set("freshet_cluster_nodes", "Members of the cluster.", float64(len(status.Cluster.Nodes)))
		for _, p := range status.Cluster.Partitions {
			g := gauges{metrics, prometheus.Labels{"partition": strconv.Itoa(p.Number)}}
			g.flag("freshet_partition_up", "Whether a partition's owner answers.", p.Error == "")
		}
	}
	for _, s := range status.Sinks {
		g := gauges{metrics, prometheus.Labels{"sink": s.Name}}
		g.flag("freshet_sink_up", "Whether a sink is delivering.", s.State == wire.Live || s.State == wire.Filling)
		g.set("freshet_sink_lag_commits", "Commits that a sink is behind the log.", float64(s.LagCommits))
		g.set("freshet_sink_lag_bytes", "Bytes that a sink is behind the log.", float64(s.LagBytes))
		g.flag("freshet_sink_has_rejected", "Whether a sink keeps rejected changes.", s.HasRejected)
	}
	for _, s := range status.Sources {
		g := gauges{metrics, prometheus.Labels{"source": s.Name}}
		reading := s.State == wire.Live || s.State == wire.Filling || s.State == wire.CatchingUp
		g.flag("freshet_source_up", "Whether a source is reading.", reading)
		reports := float64(len(s.Reports))
		g.set("freshet_source_reports", "Objects that a source did not load in full, up to 100.", reports)
		if s.Lag != nil {
			g.set("freshet_source_lag", "Objects, messages or commits that wait for a source.", float64(*s.Lag))
		}
		g.capture(s)
	}
	memory := sc.hub.Memory
	scans := sc.hub.partitions.ScanMemory
	for _, budget := range []*admission.Budget{memory.Writes, memory.Uploads, memory.Reads, memory.Watches, scans} {
		g := gauges{metrics, prometheus.Labels{"kind": budget.Name()}}
		g.set("freshet_memory_leased_bytes", "Memory held by requests.", float64(budget.Used()))
	}
	if space := sc.hub.partitions.Spill; space != nil {
		g.spill(space.Usage())
	}
	if cache := sc.hub.Columns; cache != nil {
		g.columnCache(cache.Status())
	}
}

func (g gauges) columnCache(s wire.ColumnCacheStatus) {
	const name = "freshet_column_cache_"
	g.set(name+"columns", "Fields in the column cache.", float64(s.Columns))
	g.set(name+"memory_bytes", "Memory that the column cache takes.", float64(s.MemoryBytes))
	g.set(name+"memory_limit_bytes", "Memory that the column cache may take.", float64(s.MemoryLimitBytes))
	g.set(name+"disk_bytes", "Bytes in the files of the column cache.", float64(s.DiskBytes))
	g.count(name+"hits_total", "Scans of the column cache that waited for no build.", float64(s.Hits))
	g.count(name+"builds_total", "Passes over a storage that filled the column cache.", float64(s.Builds))
	g.count(name+"declines_total", "Scans that the column cache left to a database.", float64(s.Declines))
	g.count(name+"evictions_total", "Arrays that the column cache moved out of memory.", float64(s.Evictions))
}

// spill sends the metrics of the temporary files of queries.
func (g gauges) spill(usage spill.Usage) {
	g.set("freshet_spill_bytes", "Bytes in the temporary files of queries.", float64(usage.Bytes))
	g.set("freshet_spill_limit_bytes", "Bytes that the temporary files of queries may take.", float64(usage.Limit))
	g.count("freshet_spill_written_bytes_total", "Bytes written to temporary files.", float64(usage.Written))
	g.count("freshet_spill_refusals_total", "Temporary writes for which there was no room.", float64(usage.Refusals))
}

// history sends the gauges of a storage's history.
func (g gauges) history(h *wire.HistoryStatus) {
	g.flag("freshet_history_live", "Whether a storage's history answers reads.", h.State == wire.Live)
	g.set("freshet_history_lag_commits", "Commits that a history is behind the log.", float64(h.LagCommits))
	if !h.Since.IsZero() {
		g.set("freshet_history_since_seconds", "Unix time from which a history is complete.", float64(h.Since.Unix()))
	}
}

// capture sends the gauges of a source that reads a database's log. They are sums over its tables, because a pattern
// may select any number of those.
func (g gauges) capture(s wire.SourceStatus) {
	if s.LagSeconds != nil {
		g.set("freshet_source_lag_seconds", "Seconds that a source is behind a database's log.", *s.LagSeconds)
	}
	if s.RetainedBytes != nil {
		g.set("freshet_source_retained_bytes", "Bytes of log that a database keeps for a source.",
			float64(*s.RetainedBytes))
	}
	if len(s.Tables) == 0 {
		return
	}
	var failing, backfilling, read, estimated, skipped float64
	for _, t := range s.Tables {
		if t.State == wire.Down || t.State == wire.Failed {
			failing++
		}
		if t.Backfill != nil {
			backfilling++
			read += float64(t.Backfill.Rows)
			estimated += float64(max(t.Backfill.Rows, t.Backfill.EstimatedRows))
		}
		skipped += float64(t.Skipped)
		if t.Verification != nil {
			g.verification(t.Name, t.Verification)
		}
	}
	g.set("freshet_source_tables", "Tables that a source selects.", float64(len(s.Tables)))
	g.set("freshet_source_tables_failing", "Tables that are refused, or whose reads fail.", failing)
	g.set("freshet_source_tables_backfilling", "Tables whose backfill runs or waits.", backfilling)
	g.set("freshet_source_backfill_rows", "Rows that unfinished backfills have read.", read)
	g.set("freshet_source_backfill_estimated_rows", "Estimated rows of the tables of unfinished backfills.", estimated)
	g.set("freshet_source_skipped_rows", "Rows that are too large or fail a transform, up to 1,000 a table.", skipped)
}

// verification sends the gauges of one table of an outbox.
func (g gauges) verification(table string, v *wire.VerificationStatus) {
	g.labels = maps.Clone(g.labels)
	g.labels["table"] = strings.ToValidUTF8(table, "?")
	if !v.At.IsZero() {
		g.set("freshet_source_verified_timestamp_seconds", "When a table was last verified.", float64(v.At.Unix()))
	}
	g.set("freshet_source_repair_written_keys", "Keys that repairs of a table have written.", float64(v.Written))
	g.set("freshet_source_repair_removed_keys", "Keys that repairs of a table have removed.", float64(v.Removed))
}

// gauges sends gauges that have the same labels.
type gauges struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels
}

func (g gauges) set(name, help string, value float64) {
	description := prometheus.NewDesc(name, help, nil, g.labels)
	g.metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value)
}

// count sends a counter.
func (g gauges) count(name, help string, value float64) {
	description := prometheus.NewDesc(name, help, nil, g.labels)
	g.metrics <- prometheus.MustNewConstMetric(description, prometheus.CounterValue, value)
}

// flag sends a gauge that is 1 for true and 0 for false.
func (g gauges) flag(name, help string, on bool) {
	value := 0.0
	if on {
		value = 1
	}
	g.set(name, help, value)
}
