package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

type streamCommands struct {
	List   streamListCommand   `cmd:"" default:"1" help:"List the streams."`
	Show   streamShowCommand   `cmd:"" help:"Print a stream's definition as JSON."`
	Schema streamSchemaCommand `cmd:"" help:"Print a stream's .proto, or the schema of its BigQuery table."`
	Put    streamPutCommand    `cmd:"" help:"Create a stream, or change the settings that the flags give."`
	Remove streamRemoveCommand `cmd:"" help:"Delete a stream's definition. Its keys stay."`

	RenameField renameFieldCommand `cmd:"" help:"Rename a field, in the stored records too."`
	RetypeField retypeFieldCommand `cmd:"" help:"Give a field a wider type, in the stored records too."`
	DropField   dropFieldCommand   `cmd:"" help:"Delete a field, from the stored records too."`
}

type streamListCommand struct{}

func (streamListCommand) Run(s *session) error {
	streams, err := s.hub.Streams(s.ctx)
	if err != nil {
		return err
	}
	streams = slices.DeleteFunc(streams, func(info wire.StreamInfo) bool { return info.View })
	if s.terminal && len(streams) == 0 {
		s.note("There are no streams; to make one from a file, see: freshet load --help")
	}
	return list(s, streams, "stream message key", func(info wire.StreamInfo) []string {
		return []string{info.Name, info.Message, info.Key}
	})
}

type streamShowCommand named

func (c *streamShowCommand) Run(s *session) error {
	info, err := s.hub.Stream(s.ctx, c.Name)
	if err != nil {
		return err
	}
	return s.jsonLine(info)
}

type streamSchemaCommand struct {
	Name     string `arg:""`
	BigQuery bool   `name:"bigquery" help:"Print the columns that a BigQuery sink writes, as the bq tool reads them."`
	Output   bool   `help:"Print the schema of what the stream's transform makes, and not that of its input."`
	Mode     string `placeholder:"latest|history" help:"The sink's mode, for --bigquery. The default is history for a stream without a key."`
}

func (c *streamSchemaCommand) Run(s *session) error {
	if err := schema.OneOf("--mode", c.Mode, "latest", "history"); err != nil {
		return err
	}
	if c.Mode != "" && !c.BigQuery {
		return errors.New("--mode goes with --bigquery")
	}
	info, err := s.hub.Stream(s.ctx, c.Name)
	text := info.Schema
	if c.Output && info.Derived != nil && info.Derived.Schema != "" {
		text = info.Derived.Schema
	}
	if err == nil && c.BigQuery {
		text, err = c.bigQuery(s, info)
	}
	if err != nil {
		return err
	}
	if s.terminal {
		text = printableLines(strings.ReplaceAll(text, "\r\n", "\n"))
	}
	s.out.WriteString(text)
	return nil
}

func (c *streamSchemaCommand) bigQuery(s *session, info wire.StreamInfo) (string, error) {
	compiled, err := stream.FromInfo(s.ctx, info)
	if err != nil {
		return "", err
	}
	table, err := column.Map(compiled.Output.Plan, column.ForMode(c.Mode, compiled.Template.Keyless))
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(table.BigQuery(), jsontext.WithIndent("  "))
	return string(text) + "\n", err
}

type streamPutCommand struct {
	Name string `arg:""`
	definitionFlags
	Reset   bool           `help:"Clear the TTL, the transform and the reading options that the flags do not set."`
	Reading readingOptions `embed:"" group:"Reading options"`
}

func (c *streamPutCommand) Run(s *session) error {
	old, err := s.fetchStream(c.Name)
	var definition wire.Stream
	switch {
	case err != nil:
		return err
	case old != nil:
		definition = old.Stream
	case c.Schema == "":
		return errors.New("a new stream needs --schema FILE.proto; to make one from a file, see: freshet infer --help")
	}
	if c.Reset {
		definition.TTL = 0
		definition.Transform = nil
		definition.Reading = wire.Reading{}
	}
	if definition, err = c.applyTo(c.Name, definition); err != nil {
		return err
	}
	if old != nil && !c.Reset && c.replacesInPassing(old.Transform, definition.Transform) {
		return errReplacesSteps("stream", c.Name, old.Transform)
	}
	definition.Reading = wire.Reading(c.Reading).Over(definition.Reading)
	if c.Transform != "" {
		// The hub would find the same mistakes, but does not know the lines of the file.
		if _, err := s.compile(c.Name, definition, &c.transformFlags); err != nil {
			return err
		}
	}
	info, err := s.hub.DefineStream(s.ctx, c.Name, definition)
	if err != nil {
		return err
	}
	if defined, err := stream.Compile(s.ctx, c.Name, info.Stream); err == nil {
		s.noteEmptyLookups(defined)
	}
	return s.result(info, "Stream %s takes %s, with keys %s.", info.Name, info.Message, info.Key)
}

type streamRemoveCommand named

func (c *streamRemoveCommand) Run(s *session) error {
	if err := s.hub.RemoveStream(s.ctx, c.Name); err != nil {
		return err
	}
	s.note("Stream %s is removed. Its keys stay.", c.Name)
	return nil
}
