package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/internal/api/dapr"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/pipeline/link"
	"github.com/freshet-hub/freshet/internal/pipeline/mirror"
	"github.com/freshet-hub/freshet/internal/pipeline/owner"
	"github.com/freshet-hub/freshet/internal/pipeline/removal"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkrunner"
	"github.com/freshet-hub/freshet/internal/pipeline/sourcerunner"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/source"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// checkTimeout limits the time of all the probes of one check, which run at once.
const checkTimeout = 20 * time.Second

// Finding is the result of checking one part of a configuration.
type Finding struct {
	// What is "log", "volume", "storage", "stream", "view", "source" or "sink".
	What  string `json:"what"`
	Name  string `json:"name"`
	OK    bool   `json:"ok"`
	Error string `json:"error,omitzero"`
	// Note says what could not be checked, or what is risky without being a fault.
	Note string `json:"note,omitzero"`

	// probe tests the connection to the part. It is nil if there is nothing to test.
	probe func(context.Context) error
	// advise, if set, returns the Note after the probe has succeeded.
	advise func(context.Context) (string, error)
}

// checker holds the connected parts of a configuration, without a hub around them.
type checker struct {
	capturing  capturingSources
	config     *config.Config
	connector  *connector
	deployment deployment
	logSources removal.File
	// identity is what the hub has stored of itself. It is zero for a new hub.
	identity owner.Identity
	streams  map[string]*stream.Stream
	views    declaredViews
	// findings has one finding for each connection. Their probes run once all have been added.
	findings []Finding
	sources  []checkedSource
	sinks    []sinkrunner.Lineage
}

// checkedSource is a source's adapter, and its lineage without the endpoints.
type checkedSource struct {
	adapter source.Source
	lineage sourcerunner.Lineage
}

// Check tests each connection of a configuration, and compares its storages and streams with the stored ones. It
// changes nothing, so it can run beside the hub. It returns an error if the file itself is wrong.
func Check(ctx context.Context, settings *config.Config, adapters Adapters) ([]Finding, error) {
	c := &checker{
		config:     settings,
		connector:  &connector{adapters: adapters, config: settings, logger: slog.New(slog.DiscardHandler)},
		deployment: deploymentOf(settings),
		streams:    compileStreams(ctx, settings),
	}
	for _, s := range settings.Streams {
		if err := c.streams[s.Name].Fault; err != nil {
			return nil, err
		}
	}
	var err error
	if c.views, err = compileViews(settings, c.streams); err != nil {
		return nil, err
	}
	c.addLog()
	// Every step runs even if an earlier one fails, so that the user sees all of their errors at once.
	if err := errors.Join(checkListeners(settings), c.addVolumes(), c.addSources(), c.addSinks()); err != nil {
		return nil, err
	}
	if err := c.checkLoops(); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, fmt.Errorf("it did not answer in %v", checkTimeout))
	defer cancel()
	c.checkRemovedSources(ctx)
	var probing sync.WaitGroup
	for i := range c.findings {
		probing.Go(func() { c.findings[i].runProbe(ctx) })
	}
	streamFindings, err := c.checkStreams(ctx)
	viewFindings := c.checkViews(ctx)
	storageFindings := c.checkStorages(ctx)
	sinkFindings := c.checkAddedSinks(ctx)
	probing.Wait()
	// A probe may have taught a source more of its endpoints, so there may be a loop that was not visible before.
	err = errors.Join(err, c.checkLoops())
	return slices.Concat(c.findings, streamFindings, viewFindings, storageFindings, sinkFindings), err
}

// runProbe sets OK and Error from the result of the probe.
func (f *Finding) runProbe(ctx context.Context) {
	if f.probe != nil {
		err := f.probe(ctx)
		if err == nil && f.advise != nil {
			f.Note, err = f.advise(ctx)
		}
		if err != nil {
			f.Error = err.Error()
		}
	}
	f.OK = f.Error == ""
}

// checkListeners returns what would keep a hub from listening, as far as the file alone shows.
func checkListeners(c *config.Config) error {
	if c.TLS.Cert != "" {
		if _, err := loadCertificate(c); err != nil {
			return err
		}
	}
	for _, app := range c.Dapr {
		for _, store := range app.Stores {
			if _, err := dapr.Keys(app, store); err != nil {
				return err
			}
		}
		for _, address := range []string{app.HTTP, app.GRPC} {
			if address == "" {
				continue
			}
			if _, err := resolveListenAddress(address, app.Token != "", needsAppToken(app)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLoops looks for a loop, with the endpoints that the sources know of by now.
func (c *checker) checkLoops() error {
	var sources []sourcerunner.Lineage
	for _, s := range c.sources {
		lineage := s.lineage
		lineage.Endpoints = s.adapter.Endpoints()
		lineage.Keys = view.Fed(c.views.views.Views(), lineage.Keys)
		sources = append(sources, lineage)
	}
	return findLoops(sources, c.sinks)
}

func (c *checker) addLog() {
	connect := c.connector.logAdapter()
	if connect == nil {
		return
	}
	probe := func(ctx context.Context) error {
		_, err := connect(ctx, c.connector.logSpec(nil))
		return err
	}
	c.findings = append(c.findings, Finding{What: "log", Name: schemeOf(c.config.Log), probe: probe})
}

func (c *checker) addVolumes() error {
	for _, name := range slices.Sorted(maps.Keys(c.config.Volumes)) {
		volume, err := c.connector.volume(name)
		if err != nil {
			return err
		}
		finding := Finding{What: "volume", Name: name}
		pinger, canPing := volume.(storage.Pinger)
		switch {
		case canPing:
			finding.probe = func(ctx context.Context) error {
				err := pinger.Ping(ctx)
				return errors.Join(err, volume.Close())
			}
		case volume != nil:
			finding.Note = "only its URL was checked"
			finding.probe = func(context.Context) error { return volume.Close() }
		default:
			finding.Note = "it is tried by each source and sink that names it"
		}
		c.findings = append(c.findings, finding)
	}
	return nil
}

func (c *checker) addSources() (err error) {
	for _, declared := range c.config.Sources {
		adapter, kind, err := c.connector.source(declared, link.Connect(nil, nil))
		if err != nil {
			return err
		}
		c.capturing.add(declared, kind)
		finding := Finding{What: "source", Name: declared.Name, probe: adapter.Check}
		lineage := sourcerunner.Lineage{Name: declared.Name}
		if logSource, ok := adapter.(source.LogSource); ok && len(declared.Settings.Tables) > 0 {
			finding.probe = func(ctx context.Context) error { return c.probeCapture(ctx, declared, logSource) }
			finding.advise = func(ctx context.Context) (string, error) { return c.adviseCapture(ctx, logSource) }
			lineage.Keys = append(lineage.Keys, mirror.Keys(declared.Name, declared.Settings))
		}
		for _, name := range sourcerunner.Streams(declared.Settings) {
			if s := c.streams[name]; s != nil {
				lineage.Keys = append(lineage.Keys, s.Keys)
			} else {
				finding.Note = undeclaredStreamNote(name)
			}
		}
		c.findings = append(c.findings, finding)
		c.sources = append(c.sources, checkedSource{adapter: adapter, lineage: lineage})
	}
	c.logSources, err = c.connector.logSources()
	return err
}

func (c *checker) addSinks() error {
	for _, declared := range c.config.Sinks {
		if err := c.addSink(declared.Name, declared.Settings); err != nil {
			return declared.Fault(c.config, "sink", err)
		}
	}
	return nil
}

func (c *checker) addSink(name string, definition wire.Sink) error {
	// described is the stream whose schema the sink's values have. It is nil if the file declares no such stream.
	streams := c.views.withStreams(c.streams)
	described := streams[definition.Stream]
	definition = c.capturing.withExpectedKeys(withStreamKeys(definition, described))
	capturing, _ := c.capturing.expecting(definition.Stream)
	if definition.Stream == "" {
		described = stream.Describing(maps.Values(streams), definition.Keys)
	}
	untyped := described != nil && described.Untyped()
	if untyped {
		described = nil
	}
	connection, err := c.connector.sink("", name, definition)
	if err != nil {
		return err
	}
	if err := sinkrunner.Check(definition); err != nil {
		return err
	}
	finding := Finding{What: "sink", Name: name, probe: connection.Target.Check}
	traits, err := sinkrunner.TraitsOf(connection.Target, definition, described, c.config.Secrets.Get)
	_, wrongStep := errors.AsType[*transform.Error](err)
	switch {
	case wrongStep, untyped && err != nil:
		return err
	case untyped:
	case described == nil && capturing != "":
		finding.Note = waitingNote(capturing, definition.Stream)
		finding.advise = func(ctx context.Context) (string, error) {
			return c.awaitedStreamNote(ctx, capturing, definition.Stream), nil
		}
	case described != nil && described.View && described.AwaitsSchema() && err == nil:
		finding.Note = fmt.Sprintf("it waits until the input of view %s has a schema", described.Name)
	case described != nil && described.AwaitsSchema() && err == nil:
		finding.Note = fmt.Sprintf("the file has no schema for stream %s, so the hub checks the sink's fields "+
			"once it has inferred one", described.Name)
	case described == nil && definition.Stream != "":
		finding.Note = undeclaredStreamNote(definition.Stream)
	case described == nil && err != nil:
		finding.Note = "no stream of this file has its keys, so one has to be defined on the hub: " + err.Error()
	case err != nil:
		return err
	}
	c.findings = append(c.findings, finding)
	c.sinks = append(c.sinks, sinkrunner.Lineage{Name: name, Keys: definition.Keys, Endpoints: traits.Endpoints})
	return nil
}

func undeclaredStreamNote(name string) string {
	return fmt.Sprintf("stream %s is not in this file, so it has to be defined on the hub", name)
}
