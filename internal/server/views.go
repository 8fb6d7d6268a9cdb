package server

// This file turns the views of a configuration file into declarations, for a hub and for "freshet check".

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/freshet-hub/freshet/internal/api/dapr"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/pipeline/mirror"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/wire"
)

// declaredViews is the views of a configuration file, and what they were checked against.
type declaredViews struct {
	file  view.File
	views view.Declared
}

// compileViews checks the views of the configuration file against its streams, sources and Dapr apps.
func compileViews(c *config.Config, streams map[string]*stream.Stream) (d declaredViews, err error) {
	d.file = view.File{
		Streams:   maps.Clone(streams),
		Writers:   writersOf(c),
		Placement: &wire.Placement{Spread: c.Spread},
		Secrets:   c.Secrets.Get,
	}
	maps.DeleteFunc(d.file.Streams, func(_ string, s *stream.Stream) bool { return s.Fault != nil })
	definitions := map[string]wire.View{}
	for _, v := range c.Views {
		definitions[v.Name] = v.Definition
	}
	d.views, err = d.file.Compile(definitions)
	if fault, ok := errors.AsType[*view.DefinitionError](err); ok {
		at := slices.IndexFunc(c.Views, func(v config.View) bool { return v.Name == fault.View })
		return d, fmt.Errorf("%s line %d: %w", c.File, c.Views[at].Line, err)
	}
	return d, err
}

// writersOf lists what writes keys by no stream of the user's.
func writersOf(c *config.Config) (writers []view.Writer) {
	for _, declared := range c.Sources {
		settings := declared.Settings
		url := declared.URL
		if url == "" {
			url = c.Volumes[settings.Volume]
		}
		switch {
		case len(settings.Tables) > 0:
			keys := mirror.Keys(declared.Name, settings)
			writers = append(writers, view.Writer{Kind: "a source that captures tables", Keys: keys})
		case settings.Keys.String() == "":
		case isLink(schemeOf(url)):
			writers = append(writers, view.Writer{Kind: "a link", Keys: settings.Keys, Link: true})
		default:
			writers = append(writers, view.Writer{Kind: "a source that relays an outbox", Keys: settings.Keys})
		}
	}
	for _, app := range c.Dapr {
		for _, store := range app.Stores {
			if keys, err := dapr.Keys(app, store); err == nil {
				writers = append(writers, view.Writer{Kind: "a Dapr state store", Keys: keys})
			}
		}
	}
	return writers
}

// withStreams returns the declared streams together with those that present the declared views.
func (d declaredViews) withStreams(streams map[string]*stream.Stream) map[string]*stream.Stream {
	all := maps.Clone(streams)
	for _, v := range d.views.Views() {
		all[v.Name] = v.Stream()
	}
	return all
}
