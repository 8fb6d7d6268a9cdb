package bucket

import (
	"io"
	"math"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/record/parquetfile"
)

// These limits bound the memory that one Parquet file takes.
const (
	// groupBytes bounds a row group before compression.
	groupBytes = 32 << 20
	// footerBytes bounds what is kept for the footer. A file that reaches it is finished early.
	footerBytes = 16 << 20
)

// parquetEncoder writes changes as the rows of a Parquet file.
type parquetEncoder struct {
	file   *parquetfile.Writer
	reader *column.Reader
}

func newParquetEncoder(out io.Writer, table *column.Table) *parquetEncoder {
	return &parquetEncoder{
		file:   parquetfile.NewWriter(out, table.Columns, parquetfile.Options{GroupBytes: groupBytes}),
		reader: table.NewReader(),
	}
}

func (p *parquetEncoder) add(c *change.Change) (rejection, err error) {
	row, rejection := p.reader.Read(c)
	if rejection != nil {
		return rejection, nil
	}
	return p.file.Add(row)
}

func (p *parquetEncoder) size() int64 {
	if p.file.FooterBytes() >= footerBytes {
		return math.MaxInt64
	}
	return p.file.Size()
}

func (p *parquetEncoder) finish() error { return p.file.Close() }
