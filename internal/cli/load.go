package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/infer"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/wire"
)

type loadCommand struct {
	Args []string `arg:"" name:"[stream] file" help:"The files, after the stream's name if that is not to be the first file's. - is standard input."`

	definitionFlags
	Append    bool     `help:"Add to the records of a stream that has no key." xor:"mode"`
	Replace   bool     `help:"Make the stream's keys equal to the file." xor:"mode"`
	Force     bool     `help:"Let --replace delete most of the keys."`
	DryRun    bool     `help:"Check the files and write nothing."`
	KeepGoing bool     `help:"Read on even if the first hundred records all fail alike."`
	To        []string `help:"The only sinks that take the records." placeholder:"SINK"`
	fileFlags
}

// load is one run of the command.
type load struct {
	*loadCommand
	*session
	name   string
	files  []*file
	stream *stream.Stream
	// defined says that the hub had the stream just so.
	defined bool
	// reading is the flags, with what the files have settled.
	reading wire.Reading
}

func (c *loadCommand) Run(s *session) (err error) {
	l := &load{loadCommand: c, session: s, reading: wire.Reading(c.Reading)}
	paths := c.Args
	if len(paths) > 1 && namesStream(paths[0]) {
		l.name, paths = paths[0], paths[1:]
	}
	if c.Replace && len(paths) > 1 {
		return errors.New("--replace makes a stream equal to one file; join the files first")
	}
	var closeAll func()
	if l.files, closeAll, err = s.openFiles(paths, c.Format); err != nil {
		return err
	}
	defer closeAll()
	l.name = cmp.Or(l.name, l.files[0].streamName())
	if err := l.define(); err != nil {
		return err
	}
	return l.upload()
}

// namesStream reports whether the first of several arguments is a stream's name. One that
// only looks like a file is not, so that a misspelled file is an error and makes no stream.
func namesStream(arg string) bool {
	info, err := os.Stat(arg)
	isFile := arg == "-" || err == nil && !info.IsDir()
	return !isFile && !strings.ContainsAny(arg, `/\`) && format.ParseName(arg).Format == ""
}

func (l *load) upload() error {
	hub, complete := l.patient(), true
	for i, f := range l.files {
		start := time.Now()
		options := wire.UploadOptions{Reading: l.reading, File: f.label(), CountKeys: true, StopIfAmbiguous: true, Force: l.Force, KeepGoing: l.KeepGoing}
		options.To = strings.Join(l.To, ",")
		switch {
		case l.Replace:
			options.Mode = wire.ModeReplace
		case !l.Append && i == 0:
			options.Mode = wire.ModeFirst
		}
		result, err := l.sendSettled(hub, f, options)
		if err != nil {
			return l.stopped(f, err)
		}
		if err := l.report(f, result, time.Since(start)); err != nil {
			return err
		}
		complete = complete && result.Rejected == 0 && (result.Replace == nil || result.Replace.Withheld == 0)
	}
	if !l.DryRun {
		// Only now, so that a run which stops at a later file does not repeat the earlier ones.
		for _, f := range l.files {
			if err := hub.ForgetUpload(l.ctx, l.name, f.cursor); err != nil {
				return err
			}
		}
		l.note("Try: freshet query %s --limit 5", shellWord(l.name))
	}
	if !complete {
		return errReported
	}
	return nil
}

// sendSettled sends a file as it is, which is all that a clean one needs. Only if
// that meets a cell with two readings does it read the whole file for the answer.
func (l *load) sendSettled(hub *client.Client, f *file, options wire.UploadOptions) (wire.Upload, error) {
	result, err := l.send(hub, f, options)
	if wire.CodeOf(err) != wire.Ambiguous {
		return result, err
	}
	before := options.Over(l.stream.Reading)
	var settled wire.Reading
	if err := l.scan("reading", f, func(input io.Reader) (err error) {
		settled, err = infer.Settle(input, f.contentType, before, l.stream.Plan)
		return err
	}); err != nil {
		return result, err
	}
	if settled.Decimal == before.Decimal && settled.DateOrder == before.DateOrder {
		return result, err
	}
	if settled.Decimal != before.Decimal {
		l.note("Note: the numbers of %s can only be read with --decimal %q.", f.name, settled.Decimal)
	}
	if settled.DateOrder != before.DateOrder {
		l.note("Note: the dates of %s can only be read with --date-order %s.", f.name, settled.DateOrder)
	}
	options.Decimal, options.DateOrder = settled.Decimal, settled.DateOrder
	result, err = l.send(hub, f, options)
	result.Resumed = 0
	return result, err
}

func (l *load) send(hub *client.Client, f *file, options wire.UploadOptions) (result wire.Upload, err error) {
	err = l.progress("loading", f, func(data io.ReaderAt) error {
		// Only the hub can say what a replacement would do, and only of a stream that it has.
		if options.DryRun = l.DryRun; l.DryRun && (!l.Replace || !l.defined) {
			result, err = l.stream.DryRun(l.ctx, stream.Input{Body: io.NewSectionReader(data, 0, f.size), ContentType: f.contentType, Encoding: f.encoding, Options: options})
		} else {
			result, err = hub.Upload(l.ctx, l.name, client.Input{
				Data: data, Size: f.size, ContentType: f.contentType, Encoding: f.encoding, Cursor: f.cursor, UploadOptions: options,
			})
		}
		return err
	})
	return result, err
}

// stopped says what an upload that failed has left behind.
func (l *load) stopped(f *file, err error) error {
	problem, _ := errors.AsType[*wire.Problem](err)
	switch {
	case l.DryRun:
		return err
	case problem == nil || problem.Code == wire.OutcomeUnknown:
		l.explain(err)
		l.note("Part of %s may be loaded. Run the same command again to go on; no record is loaded twice.", f.name)
	case problem.Upload != nil && problem.Upload.Accepted > 0:
		l.explain(err)
		l.note("Of %s, the first %s are loaded. While the file is unchanged, loading it again goes on from there.", f.name, count(problem.Upload.Accepted, "record"))
	default:
		return err
	}
	return errReported
}

func (l *load) report(f *file, result wire.Upload, took time.Duration) error {
	for _, note := range result.Notes {
		l.note("Note: in %s %s.", f.name, note)
	}
	l.recordErrors(f.name+" ", result.Errors, result.Rejected)
	if result.Rejected > 0 && !l.DryRun {
		l.note("Rejected records are kept, see: freshet rejected %s", shellWord(l.name))
	}
	if result.Resumed > 0 {
		l.note("Note: an earlier run had read %s of %s, and this one went on from there.", count(result.Resumed, "record"), f.name)
	}
	if result.SharedKeys > 0 {
		l.note("Note: %s of %s shared a key with an earlier one, so %s gave %s. The last of each counts.",
			count(result.SharedKeys, "row"), f.name, count(result.Accepted, "row"), count(result.Accepted-result.SharedKeys, "key"))
	}
	outcome := fmt.Sprintf("into %s in %v", l.stream.Keys, took.Round(time.Millisecond))
	if l.DryRun {
		outcome = "in a dry run that changed nothing"
	}
	if r := result.Replace; r != nil {
		outcome += fmt.Sprintf("; %s written, %s unchanged, %s deleted", grouped(r.Written), grouped(r.Unchanged), grouped(r.Deleted))
		if r.Withheld > 0 {
			l.note("Not deleted: %s that %s lacks, because %s.", count(r.Withheld, "key"), f.name, r.Why)
		}
	}
	line := struct {
		File   string `json:"file"`
		Stream string `json:"stream"`
		wire.Upload
	}{f.name, l.name, result}
	return l.result(line, "%s: %s accepted, %s rejected, %s", f.name, grouped(result.Accepted), grouped(result.Rejected), outcome)
}
