package server

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/pipeline/link"
	"github.com/freshet-hub/freshet/internal/pipeline/mirror"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/removal"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkrunner"
	"github.com/freshet-hub/freshet/internal/pipeline/sourcerunner"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// pipelines holds the sources, links and sinks of a node, and attaches them to the partitions that the node runs.
//
// A source runs on one partition, which its name or its prefix decides. A link runs on every partition that has some of
// its keys. A sink runs on every partition.
type pipelines struct {
	config    *config.Config
	connector *connector
	router    *router.Router
	hub       *hub.Hub
	streams   *stream.Registry
	views     *view.Registry
	uploads   *upload.Service
	// openScratch opens a temporary storage on this node's disk.
	openScratch upload.OpenScratch
	// guard decides which outside resources the hub may change.
	guard *owner.Guard
	// logIDs has the id of each partition's log.
	logIDs []uint64

	// sourceHub is the part of the hub that sources use.
	sourceHub *sourcerunner.Hub
	// sources has every source that is not a link, whichever node runs it.
	sources   []*sourcerunner.Source
	links     []config.Pipe[wire.Source]
	capturing capturingSources
	removals  *removal.Service
	// declaredSinks has the sinks of the configuration file, by name.
	declaredSinks map[string]wire.Sink
}

// connectSources connects the sources and checks the links of the configuration file.
func (p *pipelines) connectSources() error {
	if err := p.openRemovals(); err != nil {
		return err
	}
	p.sourceHub = &sourcerunner.Hub{
		Partitions:  p.router,
		Streams:     p.streams,
		Uploads:     p.uploads,
		Guard:       p.guard,
		Tables:      p.streams,
		OpenScratch: p.openScratch,
		Resources:   Resources(p.config),
		Relay:       p.hub.Relay,
		Destinations: func(list string, keys keyexpr.Expr) (string, error) {
			return p.hub.Sinks.Load().Destinations(list, keys)
		},
		Wrote:         p.isOwnSink,
		CheckUnshared: p.removals.CheckUnshared,
		Remember:      p.removals.Remember,
		CheckLoops:    p.checkLoops,
		Verifications: mirror.NewStore(p.router),
		Counted:       p.hub.Metrics.ObserveRecords,
		Filtered:      p.hub.Metrics.ObserveFiltered,
		SinkTakeover:  p.lastSinkTakeover,
	}
	for _, declared := range p.config.Sources {
		adapter, kind, err := p.connector.source(declared, link.Connect(nil, nil))
		if err != nil {
			return err
		}
		p.capturing.add(declared, kind)
		if isLink(kind) {
			p.links = append(p.links, declared)
			continue
		}
		number := p.partitionOfSource(declared.Name)
		source := sourcerunner.New(p.sourceHub, number, declared.Name, kind, declared.Settings, adapter)
		p.sources = append(p.sources, source)
	}
	p.hub.PartitionsWaitingForSinks = p.partitionsWaitingForSinks
	p.streams.Keeper = func(s *stream.Stream) string {
		isRemoved := func(source capturingSource) bool { return p.removals.IsRemoved(source.name) }
		return slices.DeleteFunc(slices.Clone(p.capturing), isRemoved).keeper(s)
	}
	return nil
}

// openRemovals sets the removal service of the pipelines and of the hub.
func (p *pipelines) openRemovals() error {
	file, err := p.connector.logSources()
	if err != nil {
		return err
	}
	p.removals, err = removal.Open(removal.Options{
		File:        file,
		Definitions: p.router,
		Guard:       p.guard,
		PartitionOf: func(keys keyexpr.Expr) int { return p.router.Placement().Anchor(keys) },
		Logger:      p.router.Logger,
	})
	p.hub.Removals = p.removals
	return err
}

// partitionOfSource returns the number of the partition that a source runs on.
func (p *pipelines) partitionOfSource(name string) int {
	i := slices.IndexFunc(p.config.Sources, func(s config.Pipe[wire.Source]) bool { return s.Name == name })
	return p.router.Placement().Anchor(sourcerunner.Anchor(name, p.config.Sources[i].Settings))
}

// lastSinkTakeover implements sourcerunner.Hub.SinkTakeover.
func (p *pipelines) lastSinkTakeover(partition *engine.Partition, keys keyexpr.Expr) (time.Time, error) {
	return p.hub.Sinks.Load().LastTakeover(sinkrunner.TakeoverQuery{
		Keys:    keys,
		Catalog: partition.Catalog,
		Node:    partition.Clock.Reserve(1).Node,
		Adopted: partition.Storages.Adopted(keys),
	})
}

// partitionsWaitingForSinks implements hub.Hub.PartitionsWaitingForSinks.
func (p *pipelines) partitionsWaitingForSinks(keys keyexpr.Expr) (numbers []int) {
	for _, source := range p.sources {
		if name, _ := source.Named(); source.WaitsForSinks(keys) {
			numbers = append(numbers, p.partitionOfSource(name))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// cautiousSource implements sinkrunner.Options.CautiousSource.
func (p *pipelines) cautiousSource(streamName string) string {
	for _, declared := range p.config.Sources {
		if !declared.Settings.Replay && slices.Contains(sourcerunner.Streams(declared.Settings), streamName) {
			return declared.Name
		}
	}
	return ""
}

// isOwnSink reports whether a hub id and a sink name belong to a sink of this hub that follows some of the keys.
func (p *pipelines) isOwnSink(id, name string, keys keyexpr.Expr) bool {
	sink, err := p.hub.Sinks.Load().Get(name)
	if err != nil || !sink.Keys().Intersects(keys) {
		return false
	}
	return slices.ContainsFunc(p.logIDs, func(logID uint64) bool { return hubID(logID) == id })
}

// loadSinks gives the hub its directory of sinks, and replaces the directory whenever the definitions change.
func (p *pipelines) loadSinks(streams map[string]*stream.Stream) error {
	p.declaredSinks = map[string]wire.Sink{}
	for _, declared := range p.config.Sinks {
		definition := withStreamKeys(declared.Settings, streams[declared.Settings.Stream])
		if _, err := p.streams.Get(definition.Stream); err != nil {
			definition = p.capturing.withExpectedKeys(definition)
		}
		p.declaredSinks[declared.Name] = definition
	}
	p.streams.SinksHide = func(s *stream.Stream) []string { return p.hub.Sinks.Load().Hidden(s) }
	err := p.router.OnDefinitions(func(catalog commitlog.Catalog) error {
		directory, err := p.sinkOptions(0).Read(catalog)
		if err != nil {
			return err
		}
		p.hub.Sinks.Store(&directory)
		p.sourceHub.SinksChanged()
		return nil
	})
	if fault, ok := errors.AsType[*sinkrunner.DefinitionError](err); ok {
		// The error is restated so that it names the sink's line in the file.
		declared, _ := declaredSink(p.config, fault.Sink)
		return declared.Fault(p.config, "sink", fault.Cause)
	}
	return err
}

// sinkOptions returns the options of one partition's sinks.
func (p *pipelines) sinkOptions(number int) sinkrunner.Options {
	// If this fails the path is empty, and a sink's folder at worst counts as a different target.
	dir, _ := filepath.Abs(p.config.Dir)
	return sinkrunner.Options{
		Guard:    p.guard,
		Streams:  p.streams,
		Declared: p.declaredSinks,
		Connect: func(name string, definition wire.Sink) (sinkrunner.Connection, error) {
			return p.connector.sink(hubID(p.logIDs[number]), name, definition)
		},
		CheckLoop:      p.checkLoopThrough,
		CautiousSource: p.cautiousSource,
		Share:          p.shareOf(number),
		Secrets:        p.config.Secrets.Get,
		Dir:            dir,
	}
}

// shareOf returns a function that describes which keys a partition has now. That function returns nil if the
// partition is the only one.
func (p *pipelines) shareOf(number int) func() *wire.Share {
	return func() *wire.Share {
		if p.router.Partitions == 1 {
			return nil
		}
		return &wire.Share{Placement: *p.router.Placement(), Partition: number}
	}
}

// attach returns a partition together with its sources, links and sinks, none of which runs yet. The argument
// restoredAt is when the hub was restored from a backup, or the zero time.
func (p *pipelines) attach(
	ctx context.Context, partition *engine.Partition, restoredAt time.Time,
) (*hub.LocalPartition, error) {
	if !restoredAt.IsZero() {
		p.sourceHub.Restored = restoredAt
	}
	links, err := p.connectLinks(partition)
	if err != nil {
		return nil, err
	}
	sinks, err := sinkrunner.Open(ctx, sinkrunner.Partition{
		Feed:      partition.Feed,
		Catalog:   partition.Catalog,
		Sequencer: partition.Sequencer,
		Retention: partition.Retention,
		Storages:  partition.Storages,
		Clock:     partition.Clock,
		Logger:    partition.Logger,
	}, p.sinkOptions(partition.Number))
	if err != nil {
		return nil, err
	}
	sources := p.sourcesOn(partition.Number)
	for _, source := range sources {
		source.Attach(partition)
	}
	return &hub.LocalPartition{
		Partition: partition,
		Sources:   append(sources, links...),
		Sinks:     sinks,
		Guard:     p.guard,
		Removals:  p.removals,
	}, nil
}

// sourcesOn returns the sources, other than links, that run on a partition.
func (p *pipelines) sourcesOn(number int) (sources []*sourcerunner.Source) {
	for _, source := range p.sources {
		if name, _ := source.Named(); p.partitionOfSource(name) == number {
			sources = append(sources, source)
		}
	}
	return sources
}

// connectLinks returns a source for each link that brings keys to a partition.
func (p *pipelines) connectLinks(partition *engine.Partition) (links []*sourcerunner.Source, _ error) {
	number := partition.Number
	// The stored placement may be out of date, and the node is about to replace it by that of the file.
	placement := wire.Placement{Partitions: p.router.Partitions, Spread: p.config.Spread}
	connect := link.Connect(link.PartitionOf(partition), p.shareOf(number))
	for _, declared := range p.links {
		if !slices.Contains(placement.In(declared.Settings.Keys), number) {
			continue
		}
		adapter, kind, err := p.connector.source(declared, connect)
		if err != nil {
			return nil, err
		}
		links = append(links, sourcerunner.New(p.sourceHub, number, declared.Name, kind, declared.Settings, adapter))
	}
	return links, nil
}

// checkLoops returns an error if any sink would be fed its own output.
func (p *pipelines) checkLoops() error { return p.checkLoopsWith(p.views.List()) }

// checkLoopsWith is checkLoops for a hub that had these views.
func (p *pipelines) checkLoopsWith(views []*view.View) error {
	return findLoops(p.sourceLineages(views), p.sinkLineages())
}

// checkLoopThrough returns an error if one sink would be fed its own output. The sink replaces any other of its name.
func (p *pipelines) checkLoopThrough(sink sinkrunner.Lineage) error {
	isReplaced := func(other sinkrunner.Lineage) bool { return other.Name == sink.Name }
	others := slices.DeleteFunc(p.sinkLineages(), isReplaced)
	return findLoopThrough(sink, p.sourceLineages(p.views.List()), slices.Insert(others, 0, sink))
}

// sourceLineages counts the keys of each view that a source reaches among that source's own.
func (p *pipelines) sourceLineages(views []*view.View) (lineages []sourcerunner.Lineage) {
	for _, source := range p.sources {
		if name, _ := source.Named(); !p.removals.IsRemoved(name) {
			lineage := source.Lineage()
			lineage.Keys = view.Fed(views, lineage.Keys)
			lineages = append(lineages, lineage)
		}
	}
	return lineages
}

func (p *pipelines) sinkLineages() (lineages []sinkrunner.Lineage) {
	for _, sink := range *p.hub.Sinks.Load() {
		lineages = append(lineages, sink.Lineage())
	}
	return lineages
}
