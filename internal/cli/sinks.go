package cli

import (
	"errors"
	"strings"

	"github.com/freshet-hub/freshet/internal/config/option"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

type sinkCommands struct {
	List     sinkListCommand     `cmd:"" default:"1" help:"List the sinks, with their state and lag."`
	Show     sinkShowCommand     `cmd:"" help:"Print a sink's definition and state as JSON."`
	Add      sinkAddCommand      `cmd:"" help:"Add a sink on a declared volume, or replace the definition of one."`
	Remove   sinkRemoveCommand   `cmd:"" help:"Stop a sink and delete its definition. What it delivered stays."`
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
			sink.Name,
			sink.Kind,
			sink.Keys.String(),
			string(sink.State),
			count(int(sink.LagCommits), "commit"),
			grouped(int(sink.Delivered)),
			either(sink.HasRejected, "some", "none"),
		}
	})
	for _, sink := range sinks {
		s.printTrouble(sink.Name, sink.State, sink.Trouble)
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

// sinkFlags are the settings of every sink.
type sinkFlags struct {
	Keys   keyexpr.Expr `help:"The keys to follow (default: those of --stream)." placeholder:"EXPR"`
	Volume string       `help:"A volume of the configuration file." placeholder:"NAME" required:""`
	Stream string       `help:"The stream whose schema the values have." placeholder:"NAME"`
	From   string       `help:"snapshot, to start with the keys that exist (default), or now." placeholder:"WHEN"`
	Expiry string       `help:"delete, to treat an expiry as a delete in a table or a file." placeholder:"WHAT"`
	Shared bool         `help:"Several hubs are meant to write to the target, so none of them owns it."`
}

// builtInSinkFlags are the options of Freshet's own sinks, whose names are in the json tags. The command line may be
// another binary than the hub, so it cannot ask the adapters for them.
type builtInSinkFlags struct {
	Table string `json:"table" help:"The table, in BigQuery or SQL." placeholder:"NAME"`
	Mode  string `json:"mode" help:"latest or history, for a SQL or BigQuery table." placeholder:"MODE"`

	Format string `json:"format" help:"json or protobuf for a broker; parquet or jsonl for files." placeholder:"FORMAT"`

	Topic          string        `json:"topic" help:"The topic, if the volume names none." placeholder:"NAME"`
	Per            string        `json:"per" help:"What a message holds: a change, a commit, a transaction or a request." placeholder:"UNIT"`
	Shape          string        `json:"shape" help:"changes or tables, for a message of several changes." placeholder:"SHAPE"`
	RequestTimeout wire.Duration `json:"request_timeout" help:"How long to wait for a request to end before sending it." placeholder:"DURATION"`

	Prefix   string        `json:"prefix" help:"The prefix of the files' names." placeholder:"TEXT"`
	RollSize wire.Size     `json:"roll_size" help:"The size at which a file is finished." placeholder:"SIZE"`
	RollAge  wire.Duration `json:"roll_age" help:"The age at which a file is finished." placeholder:"DURATION"`
}

type sinkAddCommand struct {
	Name string `arg:""`
	sinkFlags
	transformFlags
	builtInSinkFlags
	Option []string `help:"Any other sink option. Repeat a name to give a list." placeholder:"NAME=VALUE" sep:"none"`
}

func (c *sinkAddCommand) Run(s *session) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	steps, err := c.steps()
	if err != nil {
		return err
	}
	old, err := s.hub.Sink(s.ctx, c.Name)
	if err != nil && wire.CodeOf(err) != wire.NotFound {
		return err
	}
	if !old.Declared && c.replacesInPassing(old.Transform, steps) {
		return errReplacesSteps("sink", c.Name, old.Transform)
	}
	status, err := s.hub.DefineSink(s.ctx, c.Name, wire.Sink{
		Keys:      c.Keys,
		Volume:    c.Volume,
		Stream:    c.Stream,
		From:      c.From,
		Expiry:    c.Expiry,
		Shared:    c.Shared,
		Transform: steps,
		Options:   options,
	})
	if err != nil {
		return err
	}
	return s.result(status, "Sink %s follows %s; see: freshet sink list", c.Name, status.Keys)
}

// options joins the built-in flags and those given with --option.
func (c *sinkAddCommand) options() (wire.Options, error) {
	given := wire.EncodeParams(&c.builtInSinkFlags)
	for _, text := range c.Option {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return nil, errors.New("--option takes NAME=VALUE")
		}
		given.Add(name, value)
	}
	options := wire.Options{}
	for name, values := range given {
		if len(values) == 1 {
			options[name] = values[0]
		} else {
			options[name] = values
		}
	}
	return options, option.CheckSinkNames(options)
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

// undelivered describes the changes that are discarded with a sink. It returns "" if the hub cannot count them,
// because that must not prevent the removal.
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
	backlog := count(int(status.LagCommits), "commit")
	return ", with " + count(rejected, "rejected change") + " and a backlog of " + backlog
}
