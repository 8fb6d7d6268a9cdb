package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/deliver"
	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/ingest"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/internal/writer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// openPipes makes the sources and the sinks, and has the sinks hold the log.
func (n *Node) openPipes(ctx context.Context, w *writer.Writer, streams *stream.Streams, id string) (err error) {
	around := &ingest.Hub{
		Writer: w, Streams: streams, ID: id, CommitAll: n.Hub.CommitAll, Counted: n.Hub.Metrics.Read,
		Vet:          func() error { return n.vet() },
		Destinations: func(lists ...string) (string, error) { return n.Hub.Sinks.Destinations(lists...) },
		Follows: func(name string, keys keyexpr.Expr) bool {
			s, err := n.Hub.Sinks.Get(name)
			return err == nil && s.Keys().Intersects(keys)
		},
	}
	for _, p := range n.config.Sources {
		from, kind, err := n.connector.source(p)
		if err != nil {
			return err
		}
		n.Hub.Sources = append(n.Hub.Sources, ingest.New(around, p.Name, kind, p.Settings, from))
	}
	declared := map[string]wire.Sink{}
	for _, p := range n.config.Sinks {
		declared[p.Name] = p.Settings
	}
	n.Hub.Sinks, err = deliver.Open(ctx, deliver.Options{
		Writer: w, Streams: streams, Vet: func(outlet deliver.Outlet) error { return n.vet(outlet) },
		Connect: func(name string, definition wire.Sink) (sink.Target, string, error) {
			return n.connector.sink(id, name, definition)
		},
	}, declared)
	if fault, ok := errors.AsType[*deliver.Fault](err); ok {
		at := slices.IndexFunc(n.config.Sinks, func(p config.Pipe[wire.Sink]) bool { return p.Name == fault.Sink })
		return n.config.Sinks[at].Fault(n.config, "sink", fault.Cause)
	} else if err != nil {
		return err
	}
	w.Keeper.Holders = func() []follow.Holder { return append(w.Storages.Holders(), n.Hub.Sinks.Holders()...) }
	return n.vet()
}

// startPipes sets them going. The sources stop first, so that the sinks get all.
func (n *Node) startPipes() {
	n.Hub.Sinks.Start()
	n.onStop(n.Hub.Sinks.Close)
	for _, s := range n.Hub.Sources {
		n.spawn(s.Run)
	}
}

// vet looks for a loop, with some sinks in place of those of their names.
func (n *Node) vet(outlets ...deliver.Outlet) error {
	var inlets []ingest.Inlet
	for _, s := range n.Hub.Sources {
		inlets = append(inlets, s.Inlet())
	}
	asked := len(outlets)
	for _, s := range n.Hub.Sinks.List() {
		if outlet := s.Outlet(); asked == 0 || outlet.Name != outlets[0].Name {
			outlets = append(outlets, outlet)
		}
	}
	if asked == 0 {
		asked = len(outlets)
	}
	return findLoop(inlets, outlets, outlets[:asked])
}

// findLoop says how one of the suspects would be fed its own output, by way of any
// number of sources and other sinks.
func findLoop(inlets []ingest.Inlet, outlets, suspects []deliver.Outlet) error {
	for _, suspect := range suspects {
		ways, queue := map[string]string{}, []deliver.Outlet{suspect}
		for ; len(queue) > 0; queue = queue[1:] {
			from := queue[0]
			for _, inlet := range inlets {
				for _, to := range outlets {
					if ways[to.Name] == "" && overlap(from.Endpoints, inlet.Endpoints) && slices.ContainsFunc(inlet.Keys, to.Keys.Intersects) {
						ways[to.Name] = fmt.Sprintf("%ssink %q writes where source %q reads, which feeds the keys of sink %q; ", ways[from.Name], from.Name, inlet.Name, to.Name)
						queue = append(queue, to)
					}
				}
			}
			if way := ways[suspect.Name]; way != "" {
				return fmt.Errorf("the data would go round for ever: %sgive one of them another topic, prefix or keys", way)
			}
		}
	}
	return nil
}

func overlap(these, those []string) bool {
	return slices.ContainsFunc(these, func(a string) bool {
		return slices.ContainsFunc(those, func(b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) })
	})
}
