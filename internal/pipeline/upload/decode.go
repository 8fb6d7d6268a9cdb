package upload

import (
	"context"
	"io"

	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// decoder is the stage that cuts an input's bytes into records. Package format knows the formats.
type decoder struct {
	// format and stated are parsed from contentType. They are kept, since a broker's next message mostly has the same.
	contentType string
	format      string
	stated      wire.Reading

	opener format.Opener
	// reader is nil until the input has been opened. Header is the text of a table's header.
	reader *format.Reader
	header string
}

// setContentType finds the input's format, and the options that its content type states.
func (d *decoder) setContentType(contentType string) (err error) {
	if d.format != "" && d.contentType == contentType {
		return nil
	}
	d.contentType = contentType
	d.format, d.stated, err = format.Parse(contentType)
	return err
}

// open reads the decompressed input as far as its first record. With a nil plan, any header is accepted.
func (d *decoder) open(plain io.Reader, reading wire.Reading, plan *schema.Plan) (err error) {
	d.reader, err = d.opener.Open(plain, d.format, reading, plan)
	if err != nil {
		return err
	}
	d.header = string(d.reader.Header.Raw)
	return nil
}

// reset forgets the input that was open.
func (d *decoder) reset() {
	d.reader = nil
	d.header = ""
}

// Until returns a reader that fails once ctx has ended. A small input may decompress to a great deal of work, which
// nothing else would interrupt.
func Until(ctx context.Context, r io.Reader) io.Reader { return &contextReader{ctx: ctx, reader: r} }

type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (c *contextReader) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		// The code tells the caller that the input is not at fault.
		return 0, wire.AsProblem(context.Cause(c.ctx), wire.Unavailable)
	}
	return c.reader.Read(p)
}
