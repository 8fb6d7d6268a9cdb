package cli

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// export prints the whole answer of a query in a format of the hub, and reports whether the answer has rows. For
// Parquet it cannot tell, and reports true.
func (s *session) export(q query.Query, format string) (hasRows bool, err error) {
	if format == wire.Parquet && term.IsTerminal(int(os.Stdout.Fd())) {
		return false, errors.New("a Parquet file is not text; send it to a file, as in: > rows.parquet")
	}
	out := &lineCounter{to: s.out}
	if info, statErr := os.Stdout.Stat(); statErr == nil && info.Mode().IsRegular() {
		err = s.hub.Export(s.ctx, q, format, out)
	} else {
		err = s.download(q, format, func(answer io.Reader) error {
			_, err := io.Copy(out, answer)
			return err
		})
	}
	return format == wire.Parquet || out.lines > 1 || out.lines == 1 && format == wire.JSONLines, err
}

// download saves the whole answer of a query in a temporary file, and then passes it to read. The hub would cut off an
// answer that waits for a pager or another slow reader.
func (s *session) download(q query.Query, format string, read func(io.Reader) error) error {
	file, remove, err := tempFile()
	if err != nil {
		return err
	}
	defer remove()
	if err := s.hub.Export(s.ctx, q, format, file); err != nil {
		return err
	}
	return read(bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 128<<10))
}

// lineCounter is a writer that counts its first lines.
type lineCounter struct {
	to    io.Writer
	lines int
}

func (c *lineCounter) Write(p []byte) (int, error) {
	if c.lines < 2 {
		c.lines += bytes.Count(p, []byte("\n"))
	}
	return c.to.Write(p)
}
