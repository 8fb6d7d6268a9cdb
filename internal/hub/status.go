package hub

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// statusTimeout is how long the owner of a partition has to report its status.
const statusTimeout = 2 * time.Second

// Ready reports whether the hub should be sent requests.
func (h *Hub) Ready() bool { return h.serving.Err() == nil && h.partitions.Topology.Ready() }

// Status returns the status of the hub as the caller may see it. It includes a storage, a stream or a view if the
// caller has any right on any of its keys, and a source or a sink if the caller may read all of its keys.
func (h *Hub) Status(ctx context.Context, c *auth.Caller) wire.Status {
	ctx, cancel := context.WithTimeoutCause(ctx, statusTimeout, router.ErrNoOwner)
	defer cancel()
	status := wire.Status{Ready: h.Ready()}
	reports := make([]wire.Status, h.partitions.Partitions)
	failures := make([]error, h.partitions.Partitions)
	request := newAdminRequest(c, "")
	var requests sync.WaitGroup
	for number := range reports {
		requests.Go(func() { reports[number], failures[number] = h.calls.status.Try(ctx, number, request) })
	}
	requests.Go(func() { status.Views = h.Views(ctx, c) })
	status.Cluster = h.partitions.Topology.Status(ctx)
	requests.Wait()

	for number := range reports {
		addPartitionStatus(&status, &reports[number], number)
	}
	if status.Cluster != nil {
		status.Cluster.Spread = h.partitions.Placement().Spread
		for number := range reports {
			p := &status.Cluster.Partitions[number]
			p.Commits = reports[number].Log.Commits
			p.Bytes = reports[number].Log.Bytes
			if failures[number] != nil {
				p.Error = cmp.Or(context.Cause(ctx), failures[number]).Error()
				status.Ready = false
			}
		}
	}
	for number := range reports {
		if failures[number] == nil {
			failMissingSinks(status.Sinks, reports[number].Sinks)
		}
	}
	for _, s := range h.streams.List() {
		if !s.View && c.MaySome(auth.Any, s.Keys) {
			status.Streams = append(status.Streams, wire.StreamStatus{
				Name:        s.Name,
				Keys:        s.Keys,
				Error:       h.streams.Failure(s.Name),
				HasRejected: h.rejected.Any(s),
			})
		}
	}
	if h.Columns != nil && isHubAdmin(c) {
		if cache := h.Columns.Status(); cache.Builds > 0 {
			status.ColumnCache = &cache
		}
	}
	if space := h.partitions.Spill; space != nil && isHubAdmin(c) {
		if usage := space.Usage(); usage.Bytes > 0 {
			status.Spill = &wire.SpillStatus{Bytes: usage.Bytes, LimitBytes: usage.Limit}
		}
	}
	if !isHubAdmin(c) {
		withholdErrors(&status)
		h.withholdHiddenInput(c, status.Sources)
	}
	return status
}

// withholdHiddenInput hides the reports of each source that feeds a stream whose transform hides fields, unless the
// caller is an admin of that stream. A report may quote any line of a file.
func (h *Hub) withholdHiddenInput(c *auth.Caller, sources []wire.SourceStatus) {
	hides := func(name string) bool {
		s, err := h.streams.Get(name)
		return err == nil && s.Hides() && !c.MayAll(auth.Admin, s.Keys)
	}
	for _, source := range sources {
		if slices.ContainsFunc(source.Streams, hides) {
			for i := range source.Reports {
				source.Reports[i] = wire.Withheld
			}
		}
	}
}

// failMissingSinks marks each of the hub's sinks as failed if one partition's list does not have it.
func failMissingSinks(all, ofPartition []wire.SinkStatus) {
	for i := range all {
		sink := &all[i]
		if !slices.ContainsFunc(ofPartition, func(s wire.SinkStatus) bool { return s.Name == sink.Name }) {
			sink.State = wire.Failed
			sink.Error = "only some partitions have it; add it again or remove it, or give every node the same file"
		}
	}
}

// withholdErrors hides the error messages of databases and brokers, because they name hosts and users.
func withholdErrors(status *wire.Status) {
	withhold := func(text *string) {
		if *text != "" {
			*text = wire.Withheld
		}
	}
	for i := range status.Storages {
		withhold(&status.Storages[i].Error)
		if history := status.Storages[i].History; history != nil {
			withhold(&history.Error)
		}
	}
	for i := range status.Sources {
		withhold(&status.Sources[i].Error)
		for j := range status.Sources[i].Tables {
			withhold(&status.Sources[i].Tables[j].Error)
		}
	}
	for i := range status.Sinks {
		withhold(&status.Sinks[i].Error)
	}
	if status.Cluster != nil {
		for i := range status.Cluster.Partitions {
			withhold(&status.Cluster.Partitions[i].Error)
		}
	}
}

func (p *LocalPartition) status(_ context.Context, r adminRequest) (wire.Status, error) {
	c := r.caller()
	feed := p.Partition.Feed
	base, head := feed.Base(), feed.End()
	status := wire.Status{Log: wire.LogStatus{
		Start:       feed.Position(base),
		Head:        feed.Position(head),
		Commits:     head.Index,
		Bytes:       head.Offset - base.Offset,
		BudgetBytes: p.Partition.Retention.Limit(),
		Refusing:    wire.CodeOf(p.Partition.Retention.Refusal()),
	}}
	for _, s := range p.Partition.Storages.List() {
		if c.MaySome(auth.Any, s.Keys()) {
			status.Storages = append(status.Storages, s.Status())
		}
	}
	for _, s := range p.activeSources() {
		// A source's reports and errors quote its input, so a right on only some of its keys is not enough.
		keys := s.Lineage().Keys
		if isHubAdmin(c) || len(keys) > 0 && mayAllOf(c, auth.Read, keys) {
			status.Sources = append(status.Sources, s.Status())
		}
	}
	mayRead := func(keys keyexpr.Expr) bool { return isHubAdmin(c) || c.MayAll(auth.Read, keys) }
	status.Sources = append(status.Sources, p.Removals.Status(p.Partition.Number, mayRead)...)
	for _, s := range p.Sinks.List() {
		if c.MayAll(auth.Read, s.Keys()) {
			status.Sinks = append(status.Sinks, s.Status())
		}
	}
	return status, nil
}
