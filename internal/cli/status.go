package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/wire"
)

type statusCommand struct{}

func (statusCommand) Run(s *session) error {
	status, err := s.hub.Status(s.ctx)
	if err != nil {
		return err
	}
	if err := s.showStatus(status); err != nil {
		return err
	}
	if faults := faultsOf(status); faults != nil {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}

// faultsOf describes each part of a hub that is down or has failed.
func faultsOf(status wire.Status) (faults []string) {
	add := func(kind, name string, state wire.State) {
		if state == wire.Down || state == wire.Failed {
			faults = append(faults, fmt.Sprintf("%s %s is %s", kind, name, state))
		}
	}
	if status.Log.Refusing != "" {
		faults = append(faults, fmt.Sprintf("the log refuses writes (%s)", status.Log.Refusing))
	}
	if status.Cluster != nil {
		for _, p := range status.Cluster.Partitions {
			if p.Error != "" {
				add("partition", strconv.Itoa(p.Number), wire.Down)
			}
		}
	}
	for _, storage := range status.Storages {
		add("storage", storage.Name, storage.State)
	}
	for _, stream := range status.Streams {
		if stream.Error != "" {
			add("stream", stream.Name, wire.Failed)
		}
	}
	for _, view := range status.Views {
		add("view", view.Name, view.State)
	}
	for _, source := range status.Sources {
		add("source", source.Name, source.State)
	}
	for _, sink := range status.Sinks {
		add("sink", sink.Name, sink.State)
	}
	return faults
}

func (s *session) showStatus(status wire.Status) error {
	if !s.terminal {
		return s.jsonLine(status)
	}
	s.say("The log has had %s, and holds %.1f MiB of its %d MiB.\n",
		count(int(status.Log.Commits), "commit"), float64(status.Log.Bytes)/(1<<20), status.Log.BudgetBytes>>20)
	if status.Cluster != nil {
		s.showCluster(status.Cluster)
	}
	if status.Log.Refusing != "" {
		s.say("It refuses writes: %s.\n", status.Log.Refusing)
	}
	if cache := status.ColumnCache; cache != nil {
		s.say("The column cache has %s, in %.1f MiB of its %d MiB of memory and %.1f MiB on disk.\n",
			count(cache.Columns, "column"), float64(cache.MemoryBytes)/(1<<20), cache.MemoryLimitBytes>>20,
			float64(cache.DiskBytes)/(1<<20))
	}
	if spill := status.Spill; spill != nil {
		s.say("Running queries have %.1f MiB of temporary files, of the %d MiB that spill_limit allows.\n",
			float64(spill.Bytes)/(1<<20), spill.LimitBytes>>20)
	}
	if err := s.listStorages(status.Storages); err != nil {
		return err
	}
	s.separate(len(status.Streams))
	if err := s.listStreams(status.Streams); err != nil {
		return err
	}
	s.separate(len(status.Views))
	if err := s.listViews(status.Views); err != nil {
		return err
	}
	s.separate(len(status.Sources))
	if err := s.listSources(status.Sources); err != nil {
		return err
	}
	s.separate(len(status.Sinks))
	return s.listSinks(status.Sinks)
}

func (s *session) showCluster(cluster *wire.ClusterStatus) {
	var rows [][]string
	for _, node := range cluster.Nodes {
		remark := either(node.Address == cluster.Node, "(this one)", "")
		rows = append(rows, []string{node.Address, spaced(node.Partitions), remark})
	}
	s.table([]string{"node", "partitions", ""}, rows, 0)
	for _, p := range cluster.Partitions {
		if p.Error != "" {
			s.say("partition %d, last on %s: %s", p.Number, cmp.Or(p.Owner, "no node"), p.Error)
		}
	}
	s.say("")
}

// separate prints a blank line before a table, unless the table has no rows.
func (s *session) separate(rows int) {
	if rows > 0 {
		s.out.WriteByte('\n')
	}
}

func (s *session) listStreams(streams []wire.StreamStatus) error {
	err := list(s, streams, "stream keys rejected", func(stream wire.StreamStatus) []string {
		return []string{stream.Name, stream.Keys.String(), either(stream.HasRejected, "some", "none")}
	})
	for _, stream := range streams {
		s.printTrouble(stream.Name, wire.Failed, wire.Trouble{Error: stream.Error})
	}
	return err
}

func (s *session) listSources(sources []wire.SourceStatus) error {
	const header = "source kind streams state waiting accepted rejected"
	err := list(s, sources, header, func(source wire.SourceStatus) []string {
		lag := "?"
		switch {
		case source.LagSeconds != nil:
			lag = fmt.Sprintf("%.1f s", *source.LagSeconds)
		case source.Lag != nil:
			lag = grouped(int(*source.Lag))
		}
		return []string{
			source.Name,
			source.Kind,
			either(len(source.Tables) > 0, count(len(source.Tables), "table"), strings.Join(source.Streams, " ")),
			string(source.State),
			lag,
			grouped(int(source.Accepted)),
			grouped(int(source.Rejected)),
		}
	})
	for _, source := range sources {
		s.printTrouble(source.Name, source.State, source.Trouble)
		if source.Filtered > 0 {
			s.say("%s: %s filtered", source.Name, count(int(source.Filtered), "record"))
		}
		for _, report := range source.Reports {
			s.say("%s: %s", source.Name, printable(report))
		}
	}
	for _, source := range sources {
		s.showCapture(source)
	}
	return err
}

// showCapture prints the details of a source that captures tables, and nothing for any other.
func (s *session) showCapture(source wire.SourceStatus) {
	if source.RetainedBytes != nil {
		s.say("The database keeps %.1f MiB of log for %s.", float64(*source.RetainedBytes)/(1<<20), source.Name)
	}
	var rows [][]string
	for _, t := range source.Tables {
		rows = append(rows, []string{t.Name, t.Stream, string(t.State), tableProgress(t)})
	}
	if len(rows) > 0 {
		s.say("")
		s.table([]string{"table of " + source.Name, "stream", "state", ""}, rows, 0)
	}
	for _, t := range source.Tables {
		s.printTrouble(printable(t.Name), t.State, wire.Trouble{Error: t.Error})
	}
}

// tableProgress describes the rows of a table that the hub does not have yet.
func tableProgress(t wire.TableStatus) string {
	var parts []string
	if b := t.Backfill; b != nil {
		read := count(int(b.Rows), "row")
		if b.EstimatedRows > b.Rows {
			read = fmt.Sprintf("%s of about %s", grouped(int(b.Rows)), count(int(b.EstimatedRows), "row"))
		}
		parts = append(parts, fmt.Sprintf("backfilled %s (%s)", read, b.Reason))
	}
	if t.Incomplete > 0 {
		parts = append(parts, count(t.Incomplete, "row")+" to read again")
	}
	if t.Skipped > 0 {
		parts = append(parts, count(t.Skipped, "row")+" skipped")
	}
	if t.Verification != nil {
		parts = append(parts, verificationText(t.Verification))
	}
	return strings.Join(parts, "; ")
}

// printTrouble prints, below a table, the error of one of its rows.
func (s *session) printTrouble(name string, state wire.State, trouble wire.Trouble) {
	if trouble.Error != "" && s.terminal {
		s.say("%s is %s: %s", name, state, indented(trouble.Error))
	}
}

// indented indents the further lines of a message, such as one that lists several faults.
func indented(message string) string { return strings.ReplaceAll(message, "\n", "\n  ") }
