package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/infer"
	"github.com/freshet-hub/freshet/internal/stream"
	"github.com/freshet-hub/freshet/wire"
)

// The functions here return as a fault what is wrong with the object, and as an error what may pass.

// describe works out how the object is to be read.
func (v *visit) describe() (fault error) {
	name := format.ParseName(path.Base(v.object.Name))
	v.input = stream.Input{ContentType: v.contentType(name), Encoding: cmp.Or(v.object.Encoding, name.Encoding), Options: wire.UploadOptions{File: v.object.Name}}
	if v.snapshot() {
		v.input.Options.Mode = wire.ModeReplace
	}
	if name.Spreadsheet {
		return errors.New("it is a spreadsheet; save the sheet as CSV")
	} else if v.input.ContentType == "" {
		return errors.New("its name does not tell its format; rename it, or set the source's format to " + format.Names)
	}
	return nil
}

func (v *visit) contentType(name format.Name) string {
	// Only the source can say whether Protobuf is delimited.
	if name.Format == "" || name.Format == "protobuf" && format.Named(v.definition.Format) == wire.DelimitedProtobuf {
		name.Format = v.definition.Format
	}
	// The bucket's word adds a charset, or that Protobuf is delimited.
	stated, _, err := format.Parse(v.object.ContentType)
	if named := format.Named(name.Format); err != nil || named != "" && named != stated && (named != wire.Protobuf || stated != wire.DelimitedProtobuf) {
		return named
	}
	return v.object.ContentType
}

func (v *visit) open(ctx context.Context) (c *content, fault, err error) {
	if c, v.unread = v.unread, nil; c != nil {
		return c, nil, nil
	}
	return openContent(ctx, v.object, v.input.Encoding)
}

func (v *visit) uploader() stream.Uploader {
	return stream.Uploader{
		Caller: v.caller, Cursor: cmp.Or(v.record.Cursor, v.object.Name), Lasting: true,
		Counted: func(accepted, rejected int) { v.count(v.stream, accepted, rejected) },
	}
}

var errDoubles = errors.New("it was rewritten, and was not loaded again: the stream has no key, so its rows would double; " +
	"give new records a new file, or use mode: snapshot")

// loadNew loads what the stream lacks of an object, which may be known in another generation.
//
// An object's cursor is named without its generation. A keyless stream keeps it for
// good, so an object that has only grown adds just its new records, and one that was
// rewritten is told by the cursor's checksum.
func (v *visit) loadNew(ctx context.Context) (fault, err error) {
	began := v.Partitions.Clock.Reserve(1)
	result, fault, err := v.loadSettled(ctx)
	if errors.Is(fault, errDoubles) {
		if again, err := v.startAfresh(ctx, result); !again || err != nil {
			return fault, err
		}
		result, fault, err = v.loadSettled(ctx)
	}
	if fault != nil || err != nil {
		return fault, err
	}
	if r := result.Replace; r != nil && r.Withheld > 0 {
		v.note = v.withheld(result)
	}
	if v.before.Generation != "" && result.Resumed == 0 {
		err = v.Streams.Supersede(ctx, v.stream, v.uploader(), began)
	}
	return nil, err
}

// startAfresh frees the object from a cursor that counts other records, unless rows would double.
func (v *visit) startAfresh(ctx context.Context, counted wire.Upload) (bool, error) {
	if !v.grows() || counted.Accepted == 0 {
		return true, v.Streams.Forget(ctx, v.stream, v.uploader(), v.partition)
	}
	moved, err := v.movedAway()
	if moved {
		v.renewCursor()
		v.note, v.records, v.record.Prints = nil, nil, v.before.Prints
	}
	return moved, err
}

func (v *visit) withheld(result wire.Upload) error {
	next := fmt.Sprintf("that is most of the stream's keys; if it is meant, run on a copy of the file: freshet load %s FILE --replace --force", v.stream.Name)
	if result.Rejected > 0 {
		next = fmt.Sprintf("%s; mend the file, see: freshet rejected %s", result.Replace.Why, v.stream.Name)
	}
	return fmt.Errorf("%d keys that it lacks were not deleted, because %s", result.Replace.Withheld, next)
}

// loadSettled does as freshet load: only if a cell has two readings is the whole object
// read for the answer. Nobody is there to ask, so a cell that is still open is rejected.
func (v *visit) loadSettled(ctx context.Context) (result wire.Upload, fault, err error) {
	input := v.input
	input.Options.StopIfAmbiguous = true
	first, fault, err := v.upload(ctx, input)
	// An upload is unreadable too if numbers that it has taken turn out to be misread.
	// Those can be taken again, unless that would double them.
	misread := wire.CodeOf(fault) == wire.Unreadable && !v.grows() && v.stream.Decimal == ""
	if wire.CodeOf(fault) != wire.Ambiguous && !misread {
		return first, fault, err
	}
	if input.Options.Reading, err = v.settle(ctx); err != nil || misread && input.Options.Decimal == "" {
		return first, fault, err
	} else if misread {
		if err := v.Streams.Forget(ctx, v.stream, v.uploader(), v.partition); err != nil {
			return first, nil, err
		}
	}
	input.Options.StopIfAmbiguous = false
	result, fault, err = v.upload(ctx, input)
	result.Resumed = first.Resumed
	return result, fault, err
}

// settle leaves a fault of the object to the upload, which meets it too.
func (v *visit) settle(ctx context.Context) (wire.Reading, error) {
	c, fault, err := v.open(ctx)
	if fault != nil || err != nil {
		return wire.Reading{}, err
	}
	defer c.close()
	kind, stated, _ := format.Parse(v.input.ContentType)
	settled, _ := infer.Settle(c, kind, stated.Over(v.stream.Reading), v.stream.Plan)
	return wire.Reading{Decimal: settled.Decimal, DateOrder: settled.DateOrder}, c.fetched.err
}

func (v *visit) upload(ctx context.Context, input stream.Input) (result wire.Upload, fault, err error) {
	c, fault, err := v.open(ctx)
	if fault != nil || err != nil {
		return result, fault, err
	}
	defer c.close()
	input.Body, input.Encoding = c, ""
	result, err = v.Streams.Upload(ctx, v.uploader(), v.stream, input)
	switch code := wire.CodeOf(err); {
	case c.fetched.err != nil:
		return result, nil, c.fetched.err
	case err == nil && result.Accepted+result.Rejected > 0:
		return result, nil, v.learn(c)
	case errors.Is(err, stream.ErrOtherInput):
		return result, errDoubles, nil
	case code == wire.Ambiguous || code == wire.Unreadable || code == wire.UnsupportedFormat:
		return result, wire.Errorf(code, "%s", sourceAdvice.Replace(err.Error())), nil
	}
	return result, nil, err
}

// sourceAdvice takes the place of advice that names an option which only an upload has.
var sourceAdvice = strings.NewReplacer("to read on, set keep_going (--keep-going)", "mend the file or the stream, and it is tried again")
