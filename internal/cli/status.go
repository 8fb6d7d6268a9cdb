package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

type statusCommand struct{}

func (statusCommand) Run(s *session) error {
	status, err := s.hub.Status(s.ctx)
	if err != nil {
		return err
	}
	if !s.terminal {
		return s.jsonLine(status)
	}
	s.say("The log has had %s, and holds %.1f MiB of its %d MiB.\n", count(int(status.Log.Commits), "commit"), float64(status.Log.Bytes)/(1<<20), status.Log.BudgetBytes>>20)
	if status.Cluster != nil {
		s.showCluster(status.Cluster)
	}
	if status.Log.Refusing != "" {
		s.say("It refuses writes: %s.\n", status.Log.Refusing)
	}
	return cmp.Or(s.listStorages(status.Storages), s.section(len(status.Streams)), s.listStreams(status.Streams),
		s.section(len(status.Sources)), s.listSources(status.Sources), s.section(len(status.Sinks)), s.listSinks(status.Sinks))
}

func (s *session) showCluster(cluster *wire.ClusterStatus) {
	var rows [][]string
	for _, node := range cluster.Nodes {
		rows = append(rows, []string{node.Address, spaced(node.Partitions), either(node.Address == cluster.Node, "(this one)", "")})
	}
	s.table([]string{"node", "partitions", ""}, rows, 0)
	for _, p := range cluster.Partitions {
		if p.Error != "" {
			s.say("partition %d, last on %s: %s", p.Number, cmp.Or(p.Owner, "no node"), p.Error)
		}
	}
	s.say("")
}

// section leaves a line free before a table that has rows.
func (s *session) section(rows int) error {
	if rows == 0 {
		return nil
	}
	return s.out.WriteByte('\n')
}

func (s *session) listStreams(streams []wire.StreamStatus) error {
	return list(s, streams, "stream keys rejected", func(stream wire.StreamStatus) []string {
		return []string{stream.Name, stream.Keys.String(), either(stream.HasRejected, "some", "none")}
	})
}

func (s *session) listSources(sources []wire.SourceStatus) error {
	err := list(s, sources, "source kind streams state waiting accepted rejected", func(source wire.SourceStatus) []string {
		lag := "?"
		if source.Lag != nil {
			lag = grouped(int(*source.Lag))
		}
		return []string{source.Name, source.Kind, strings.Join(source.Streams, " "), string(source.State), lag, grouped(int(source.Accepted)), grouped(int(source.Rejected))}
	})
	for _, source := range sources {
		s.trouble(source.Name, source.State, source.Trouble)
		for _, report := range source.Reports {
			s.say("%s: %s", source.Name, printable(report))
		}
	}
	return err
}

// trouble tells, below a table, of the last error of a source or a sink.
func (s *session) trouble(name string, state wire.State, trouble wire.Trouble) {
	switch {
	case trouble.Error == "" || !s.terminal:
	case state == wire.Down || state == wire.Failed:
		s.say("%s: %s", name, trouble.Error)
	default:
		s.say("%s: its last error was %v ago: %s", name, time.Since(trouble.ErrorAt).Round(time.Second), trouble.Error)
	}
}
