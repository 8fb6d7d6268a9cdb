// Package cli implements the freshet command line. Output to a terminal is text, tables and progress bars, and output
// to a pipe is JSON lines. Notes for the user go to standard error.
//
// Each command is a struct whose fields are its flags and arguments, with a Run method that receives the session.
// cli.go lists the commands and runs one. Most other files are named for the command that they implement, except:
//
//   - session.go holds the connection to the hub. output.go, terminal.go, progress.go and confirm.go talk to the user.
//   - help.go holds the longer help texts.
//   - load.go, the largest command, also uses file.go (its inputs), define.go (creating or widening the stream),
//     reading.go (the parsing flags), load_report.go and pipe*.go (loading a pipe while it is still open).
//   - rows.go and csv.go format the rows of a query.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
	"golang.org/x/term"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/server"
)

type commands struct {
	Hub   string `help:"The hub's address." env:"FRESHET_HUB" default:"${hub}" placeholder:"URL"`
	Token string `help:"The access token. Use the variable to keep it out of the process list." env:"FRESHET_TOKEN"`
	CA    string `help:"A PEM file with the CA that signed the hub's certificate." env:"FRESHET_CA" placeholder:"FILE"`

	ShowVersion kong.VersionFlag `name:"version" help:"Print the version."`

	Demo  demoCommand  `cmd:"" help:"Take a tour on sample data."`
	Serve serveCommand `cmd:"" help:"Run a hub."`
	Check checkCommand `cmd:"" help:"Validate a configuration file, and test each of its connections."`
	Dapr  daprCommand  `cmd:"" help:"Run a hub in place of a Dapr sidecar, from its component files."`

	Load  loadCommand  `cmd:"" help:"Load files into a stream."`
	Infer inferCommand `cmd:"" help:"Infer a Protobuf schema from a file, and print it."`
	Query queryCommand `cmd:"" help:"Print the rows of a key expression or a stream."`
	Watch watchCommand `cmd:"" help:"Print changes as they happen."`

	History historyCommand `cmd:"" help:"Print the past changes of keys, or erase those of one key."`

	Put    putCommand    `cmd:"" help:"Store a value, at a key or at every key of an expression."`
	Get    getCommand    `cmd:"" help:"Print a value."`
	Delete deleteCommand `cmd:"" help:"Delete a key, or every key of an expression."`

	Rejected rejectedCommand `cmd:"" help:"List, retry or drop the records that a stream could not read."`
	Stream   streamCommands  `cmd:"" help:"Manage streams."`
	View     viewCommands    `cmd:"" help:"Manage views, which are aggregates and copies that stay up to date."`
	Storage  storageCommands `cmd:"" help:"Add, move, compare and repair storages."`
	Source   sourceCommands  `cmd:"" help:"Verify a source's tables, load its files again, or remove it."`
	Sink     sinkCommands    `cmd:"" help:"Manage sinks."`
	Link     linkCommands    `cmd:"" help:"Repair a link to another hub."`
	Tokens   tokenCommands   `cmd:"" name:"token" help:"Manage tokens."`
	backupCommands
	Takeover takeoverCommand `cmd:"" help:"Take over the storages, sources and sinks of a hub that this one replaces."`
	Status   statusCommand   `cmd:"" help:"Show the state of the log, storages, streams, views, sources and sinks."`

	Version    versionCommand    `cmd:"" help:"Print the version."`
	Completion completionCommand `cmd:"" help:"Print shell completions, as in: source <(freshet completion bash)"`
}

// named is a command whose only argument is a name.
type named struct {
	Name string `arg:""`
}

// Main runs the command given by the process's arguments. It returns the exit status: 1 for a failure or a rejected
// record, and 2 for a usage error. A hub that the command starts uses the adapters, the file system and the clock in
// hubOptions.
func Main(hubOptions server.Options) int {
	var root commands
	parser := kong.Must(&root,
		kong.Name("freshet"),
		kong.Description("Freshet is a real-time data hub: load typed data, keep it, query it and watch it."),
		kong.Vars{"hub": client.DefaultURL, "version": version()},
		kong.WithHyphenPrefixedParameters(true),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	)
	kongplete.Complete(parser)
	args := os.Args[1:]
	if len(args) == 0 || args[0] == "help" {
		args = append(args[min(1, len(args)):], "--help")
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "freshet: %s; see: %s --help\n", printable(err.Error()), commandOf(err))
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	s := &session{
		ctx:         ctx,
		hubOptions:  hubOptions,
		in:          os.Stdin,
		out:         newOutput(os.Stdout),
		err:         os.Stderr,
		terminal:    term.IsTerminal(int(os.Stdout.Fd())),
		errTerminal: term.IsTerminal(int(os.Stderr.Fd())),
	}
	err = s.connect(&root)
	if err == nil {
		err = command.Run(s)
		// A write that has failed fails again when it is flushed, and is reported only once.
		if flushed := s.out.Flush(); !errors.Is(err, flushed) {
			err = errors.Join(err, flushed)
		}
	}
	if err == nil {
		return 0
	}
	s.explain(err)
	return 1
}

// commandOf returns the part of a command's name that was parsed before a usage error.
func commandOf(err error) string {
	words := []string{"freshet"}
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil {
		for _, step := range parse.Context.Path {
			if step.Command != nil && step.Command.Parent.DefaultCmd != step.Command {
				words = append(words, step.Command.Name)
			}
		}
	}
	return strings.Join(words, " ")
}
