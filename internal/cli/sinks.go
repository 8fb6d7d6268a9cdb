package cli

import (
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

type sinkCommands struct {
	List     sinkListCommand     `cmd:"" default:"1" help:"List the sinks, with their state and lag."`
	Show     sinkShowCommand     `cmd:"" help:"Print a sink's definition and state as JSON."`
	Add      sinkAddCommand      `cmd:"" help:"Add a sink on a declared volume, or replace the definition of one."`
	Remove   sinkRemoveCommand   `cmd:"" help:"Stop a sink and forget it. What it delivered stays."`
	Rejected sinkRejectedCommand `cmd:"" help:"List, retry or drop the changes that a sink's target refused."`
}

type sinkListCommand struct{}

func (sinkListCommand) Run(s *session) error {
	status, err := s.hub.Status(s.ctx)
	if err != nil {
		return err
	}
	if s.terminal && len(status.Sinks) == 0 {
		s.note("There are no sinks; see: freshet sink add --help")
	}
	return s.listSinks(status.Sinks)
}

func (s *session) listSinks(sinks []wire.SinkStatus) error {
	err := list(s, sinks, "sink kind keys state lag delivered rejected", func(sink wire.SinkStatus) []string {
		return []string{
			sink.Name, sink.Kind, sink.Keys.String(), string(sink.State), count(int(sink.LagCommits), "commit"), grouped(int(sink.Delivered)), either(sink.HasRejected, "some", "none"),
		}
	})
	for _, sink := range sinks {
		s.trouble(sink.Name, sink.State, sink.Trouble)
	}
	return err
}

type sinkShowCommand named

func (c *sinkShowCommand) Run(s *session) error {
	status, err := s.hub.Sink(s.ctx, c.Name)
	if err != nil {
		return err
	}
	return s.jsonLine(status)
}

// sinkFlags is wire.Sink, as flags.
type sinkFlags struct {
	Keys   keyexpr.Expr `help:"The keys to follow (default: those of --stream)." placeholder:"EXPR"`
	Volume string       `help:"A volume of the configuration file." placeholder:"NAME" required:""`
	Stream string       `help:"The stream whose schema the values have." placeholder:"NAME"`
	From   string       `help:"snapshot, to start with the keys that exist (default), or now." placeholder:"WHEN"`
	Expiry string       `help:"delete, to treat an expiry as a delete in a table or a file." placeholder:"WHAT"`
	Shared bool         `help:"Several hubs are meant to write to the target, so none of them owns it."`

	Table string `help:"The table, in BigQuery or SQL." placeholder:"NAME"`
	Mode  string `help:"latest or history, in BigQuery." placeholder:"MODE"`

	Format string `help:"json or protobuf for a broker; parquet or jsonl for files." placeholder:"FORMAT"`

	Topic          string        `help:"The topic, if the volume names none." placeholder:"NAME"`
	Per            string        `help:"What a message holds: a change, a commit, a transaction or a request." placeholder:"UNIT"`
	Shape          string        `help:"changes or tables, for a message of several changes." placeholder:"SHAPE"`
	RequestTimeout wire.Duration `help:"When a request that has not ended is sent." placeholder:"DURATION"`

	Prefix   string        `help:"How the names of files start." placeholder:"TEXT"`
	RollSize wire.Size     `help:"The size at which a file is finished." placeholder:"SIZE"`
	RollAge  wire.Duration `help:"The age at which a file is finished." placeholder:"DURATION"`
}

type sinkAddCommand struct {
	Name string `arg:""`
	sinkFlags
}

func (c *sinkAddCommand) Run(s *session) error {
	status, err := s.hub.DefineSink(s.ctx, c.Name, wire.Sink(c.sinkFlags))
	if err != nil {
		return err
	}
	return s.result(status, "Sink %s follows %s; see: freshet sink list", c.Name, status.Keys)
}

type sinkRemoveCommand named

func (c *sinkRemoveCommand) Run(s *session) error {
	forgotten := s.undelivered(c.Name)
	if err := s.hub.RemoveSink(s.ctx, c.Name); err != nil {
		return err
	}
	s.note("Sink %s is removed%s. What it delivered stays.", c.Name, forgotten)
	return nil
}

// undelivered says what is forgotten with a sink. It is empty if the hub cannot tell,
// which must not keep the sink from being removed.
func (s *session) undelivered(name string) string {
	status, err := s.hub.Sink(s.ctx, name)
	if err != nil {
		return ""
	}
	rejected := 0
	for _, err := range s.hub.SinkRejected(s.ctx, name) {
		if err != nil {
			return ""
		}
		rejected++
	}
	return ", with " + count(rejected, "rejected change") + " and a backlog of " + count(int(status.LagCommits), "commit")
}
