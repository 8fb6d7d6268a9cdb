package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/wire"
)

type loadCommand struct {
	Args []string `arg:"" name:"[stream] file" help:"The stream's name (default: that of the first file), then the files. - is standard input."`

	definitionFlags
	Append    bool     `help:"Add to the records of a stream that has no key." xor:"mode"`
	Replace   bool     `help:"Replace the stream's records, deleting the keys that the file lacks." xor:"mode"`
	Force     bool     `help:"Let --replace delete most of the keys."`
	Restart   bool     `help:"Load from the start instead of resuming an earlier run."`
	DryRun    bool     `help:"Check the files and write nothing."`
	KeepGoing bool     `help:"Continue even if the first hundred records all fail in the same way."`
	To        []string `help:"Send the records only to these sinks." placeholder:"SINK"`
	confirmation
	fileFlags
}

// load is one run of the load command.
type load struct {
	flags   *loadCommand
	session *session

	name   string // the name of the stream
	files  []*file
	stream *stream.Stream
	// unchanged is true if the hub already had the stream with exactly this definition.
	unchanged bool
	// reading holds the reading options from the flags, and earlier is what the stream remembers of its earlier files.
	reading wire.Reading
	earlier wire.Earlier
	// inferredColumns holds the decimal marks and date orders that inference found, as in wire.Reading.Columns.
	inferredColumns []string

	// inParts is true if a pipe is being loaded in parts as it arrives. pinnedColumns then holds the decimal marks and
	// date orders that its earlier parts used, and lineOffset counts the lines of their records.
	inParts       bool
	pinnedColumns []string
	lineOffset    int
}

// stated returns the reading options that are fixed, and that inference therefore must not change.
func (l *load) stated() wire.Reading { return l.reading.Over(wire.Reading{Columns: l.pinnedColumns}) }

func (c *loadCommand) Run(s *session) error {
	l := &load{flags: c, session: s, reading: wire.Reading(c.Reading)}
	paths := c.Args
	if len(paths) > 1 && namesStream(paths[0]) {
		l.name = paths[0]
		paths = paths[1:]
	}
	if c.Replace && len(paths) > 1 {
		return errors.New("--replace makes a stream equal to one file; join the files first")
	}
	allowOpenPipe := !c.Replace && !c.DryRun && !c.Restart
	files, closeAll, err := s.openFiles(paths, c.Format, allowOpenPipe)
	if err != nil {
		return err
	}
	defer closeAll()
	l.files = files
	l.name = cmp.Or(l.name, files[0].streamName())
	if f := files[0]; f.cursor == "" {
		// The input is a pipe that is still open. It can be loaded as it arrives only if its stream exists.
		l.stream, err = l.awaitHub()
		if err == nil && l.stream != nil && !l.stream.AwaitsSchema() {
			return l.loadPipe(f)
		}
		// An error is ignored here, because the hub may have started by the time that the pipe ends.
		if err := f.finish(); err != nil {
			return err
		}
	}
	return l.loadFiles()
}

func (l *load) loadFiles() error {
	if err := l.define(); err != nil {
		return err
	}
	return l.upload()
}

func (l *load) options(f *file, first bool) wire.UploadOptions {
	options := wire.UploadOptions{
		Reading:         wire.Reading{Columns: l.inferredColumns}.Over(l.stated()),
		File:            f.label(),
		To:              strings.Join(l.flags.To, ","),
		LineOffset:      l.lineOffset,
		CountKeys:       true,
		StopIfAmbiguous: true,
		Force:           l.flags.Force,
		KeepGoing:       l.flags.KeepGoing,
		DryRun:          l.flags.DryRun,
	}
	switch {
	case l.flags.Replace:
		options.Mode = wire.ModeReplace
	case !l.flags.Append && first:
		options.Mode = wire.ModeFirst
	}
	return options
}

func (l *load) loadFile(hub *client.Client, f *file, options wire.UploadOptions) (wire.Upload, error) {
	if err := l.prepare(hub, f, options); err != nil {
		return wire.Upload{}, err
	}
	result, err := l.sendResolving(hub, f, options)
	switch {
	case err != nil:
		return result, l.explainFailure(f, err)
	case result.Outdated == "" || l.flags.Restart:
		return result, nil
	case l.stream.Template.Keyless:
		return result, fmt.Errorf(
			"an earlier run has loaded %s, and since then %s; to add its records again, pass --restart",
			f.name, result.Outdated)
	}
	// Loading this file again may overwrite keys that a later file of this run has written. All remaining files are
	// therefore loaded again too, in order.
	l.session.note("Note: an earlier run has loaded %s, and since then %s. It is loaded again.",
		f.name, result.Outdated)
	l.flags.Restart = true
	return l.loadFile(hub, f, options)
}

// prepare runs before a file is sent. For --restart it discards the progress of an earlier run, and for --replace it
// asks for confirmation if something would be deleted.
func (l *load) prepare(hub *client.Client, f *file, options wire.UploadOptions) error {
	switch {
	case l.flags.DryRun:
		return nil
	case l.flags.Restart && !l.flags.Replace:
		return hub.RestartUpload(l.session.ctx, l.name, f.cursor)
	case !l.flags.Replace || l.flags.Yes || !l.session.interactive() || !l.session.hasRecords(l.stream):
		return nil
	}
	options.DryRun = true
	result, err := l.sendResolving(hub, f, options)
	if err != nil || result.Replace.Deleted+result.Replace.Cleared == 0 {
		return err
	}
	return l.flags.ask(l.session, func() (string, error) {
		return fmt.Sprintf("This deletes %s that %s lacks, and clears %s.",
			count(result.Replace.Deleted, "key"), f.name, count(result.Replace.Cleared, "rejected record")), nil
	})
}

// estimateDeletes prints an upper bound on the keys that --replace would delete. It is for a dry run that would first
// have to change the stream. The hub can only use the current schema, under which a record that does not fit yet
// counts as absent.
func (l *load) estimateDeletes(hub *client.Client, f *file, options wire.UploadOptions) {
	if !l.session.hasRecords(l.stream) {
		return
	}
	options.Columns = nil
	options.StopIfAmbiguous = false
	options.IgnoreUnknown = true
	options.KeepGoing = true
	input := client.Input{
		Data:          f.data,
		Size:          f.size,
		ContentType:   f.contentType,
		Encoding:      f.encoding,
		UploadOptions: options,
	}
	if result, err := hub.Upload(l.session.ctx, l.name, input); err != nil {
		l.session.note("The keys that it would delete cannot be counted before the stream is changed: %v", err)
	} else {
		l.session.note("It would delete at most %s.", count(result.Replace.Deleted+result.Replace.Withheld, "key"))
	}
}

// namesStream reports whether the first of several arguments is a stream's name. An argument that looks like a file
// name is not, even if no such file exists, so a misspelled file is an error instead of a new stream.
func namesStream(arg string) bool {
	info, err := os.Stat(arg)
	isFile := arg == "-" || err == nil && !info.IsDir()
	return !isFile && !strings.ContainsAny(arg, `/\`) && format.ParseName(arg).Format == ""
}

func (l *load) upload() error {
	hub := l.session.longRetryClient()
	if l.flags.DryRun && l.stream.Program != nil {
		if err := l.checkOnHub(""); err != nil {
			return err
		}
	}
	complete := true
	for i, f := range l.files {
		start := time.Now()
		options := l.options(f, i == 0)
		if l.flags.DryRun && l.stream.Program != nil {
			l.showTransformed(f, options)
		}
		result, err := l.loadFile(hub, f, options)
		if err != nil {
			return err
		}
		l.printNotes(f, result)
		if l.flags.Replace && result.Replace == nil {
			l.estimateDeletes(hub, f, options)
		}
		if err := l.report(f, result, time.Since(start)); err != nil {
			return err
		}
		complete = complete && result.Rejected == 0 && (result.Replace == nil || result.Replace.Withheld == 0)
	}
	if !l.flags.DryRun {
		l.keepOptions()
		// The cursors are kept until every file is loaded, so that repeating a run that stopped at a later file does
		// not load the earlier ones twice.
		for _, f := range l.files {
			if err := hub.ForgetUpload(l.session.ctx, l.name, f.cursor); err != nil {
				return err
			}
		}
		l.session.note("Try: freshet query %s --limit 5", shellWord(l.name))
	}
	if !complete {
		return errReported
	}
	return nil
}

// sendResolving uploads a file, and resolves ambiguous cells such as 03/04/2025 if there are any. Most files have none
// and are read once. If the hub stops at such a cell, the whole file is scanned for evidence of how to read it, and
// the upload resumes with the result.
func (l *load) sendResolving(hub *client.Client, f *file, options wire.UploadOptions) (wire.Upload, error) {
	result, err := l.send(hub, f, options)
	if wire.CodeOf(err) != wire.Ambiguous {
		return result, err
	}
	if l.unchanged || !l.flags.DryRun {
		// This is fetched again because an earlier file of the same run may have added to it.
		if l.earlier, err = hub.Earlier(l.session.ctx, l.name); err != nil {
			return result, err
		}
	}
	columns, err := l.resolveColumns(f, options)
	if err != nil {
		return result, err
	}
	if len(columns) > 0 {
		l.session.note("Note: %s is read with --columns %s.", f.name, shellWord(strings.Join(columns, ",")))
	}
	options.Columns = slices.Concat(options.Columns, columns)
	result, err = l.send(hub, f, options)
	result.Resumed = 0
	return result, err
}

// resolveColumns scans a whole file, and returns the decimal marks and date orders that its ambiguous cells need.
func (l *load) resolveColumns(f *file, options wire.UploadOptions) (columns []string, err error) {
	err = l.session.scan("reading", f, func(input io.Reader) (err error) {
		reading := options.Over(l.stream.Reading)
		columns, err = infer.Columns(input, f.contentType, reading, l.earlier.Columns, l.stream.Plan)
		return err
	})
	return columns, err
}

// send uploads a file once, or checks it in a dry run.
func (l *load) send(hub *client.Client, f *file, options wire.UploadOptions) (result wire.Upload, err error) {
	err = l.session.progress("loading", f, func(data io.ReaderAt) error {
		// A dry run is done locally, except for --replace on an unchanged stream: only the hub can count the keys that
		// would be deleted.
		if l.flags.DryRun && (!l.flags.Replace || !l.unchanged) {
			result, err = upload.DryRun(l.session.ctx, l.stream, l.dryRunInput(f, data, options), l.earlier)
		} else {
			result, err = hub.Upload(l.session.ctx, l.name, client.Input{
				Data:          data,
				Size:          f.size,
				ContentType:   f.contentType,
				Encoding:      f.encoding,
				Cursor:        f.cursor,
				UploadOptions: options,
			})
		}
		return err
	})
	return result, err
}
