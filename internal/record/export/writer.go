package export

import (
	"context"
	"io"

	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// chunkBytes is how much of a file is collected before it is written out.
	chunkBytes = 128 << 10
	// maxColumns is the most that a spreadsheet opens, and maxNameBytes bounds their names together.
	maxColumns   = 16384
	maxNameBytes = 4 << 20
	// columnBytes is about the memory that a column takes besides its name.
	columnBytes = 256
)

var errManyColumns = wire.Errorf(wire.LimitExceeded, "the rows' members are past the limit of 16,384 columns, or of "+
	`4 MiB for their names; choose some with "fields", or ask for JSON lines`)

// Output is where a Writer writes, and what it may use on the way.
type Output struct {
	To    io.Writer
	Space *spill.Space
	// Hold is asked before the Writer takes more memory, with about all the bytes that it will then hold.
	Hold func(bytes int) error
}

// Writer writes the records of an Encoder as a file, in the order in which they are added. It writes nothing before it
// has a chunk, so the failure of a small answer leaves the output untouched.
type Writer struct {
	table  *Table
	output Output
	header *Header
	chunk  []byte

	// spool has the records that wait for the header. It is nil if the records are lines.
	spool     *spill.Spool
	packed    []byte
	nameBytes int
	// types is nil unless the format is Parquet.
	types *typeFinder
}

// NewWriter returns a Writer, which the caller must Close.
func (t *Table) NewWriter(output Output) *Writer {
	w := &Writer{table: t, output: output, header: newHeader(t.Columns)}
	switch {
	case !t.HasLines():
		w.spool = output.Space.NewSpool()
	case t.Format == CSV:
		w.chunk = appendHeader(nil, t.Keyed, w.header.Names)
	}
	if t.Format == Parquet {
		w.types = newTypeFinder(t.Columns)
	}
	return w
}

// Add takes the next record. If the table HasLines, several records may be joined into one.
func (w *Writer) Add(record []byte) error {
	if w.spool == nil && len(w.chunk) == 0 && len(record) >= chunkBytes {
		if err := w.output.Hold(w.bytes() + len(record)); err != nil {
			return err
		}
		_, err := w.output.To.Write(record)
		return err
	}
	if w.spool == nil {
		w.chunk = append(w.chunk, record...)
		return w.flushIfFull()
	}
	key, object, _ := spill.CutRecord(record)
	before := len(w.header.Names)
	cells := w.header.Cells(object)
	for _, name := range w.header.Names[before:] {
		w.nameBytes += len(name)
	}
	if len(cells) > max(maxColumns, len(w.table.Columns)) || w.nameBytes > maxNameBytes {
		return errManyColumns
	}
	if w.types != nil {
		w.types.observe(cells)
	}
	w.packed = appendPacked(w.packed[:0], cells)
	if err := w.spool.Add(key, w.packed); err != nil {
		return err
	}
	return w.output.Hold(w.bytes())
}

// bytes returns about how much memory the Writer holds.
func (w *Writer) bytes() int {
	held := cap(w.chunk) + cap(w.packed) + 2*w.nameBytes + columnBytes*len(w.header.Names)
	if w.spool != nil {
		held += w.spool.Bytes()
	}
	return held
}

func (w *Writer) flushIfFull() error {
	if len(w.chunk) < chunkBytes {
		return nil
	}
	return w.flush()
}

func (w *Writer) flush() error {
	if err := w.output.Hold(w.bytes()); err != nil {
		return err
	}
	_, err := w.output.To.Write(w.chunk)
	w.chunk = w.chunk[:0]
	return err
}

// Finish writes the rest of the file, after the last record.
func (w *Writer) Finish(ctx context.Context) error {
	if w.spool == nil {
		return w.flush()
	}
	records, err := w.spool.Records(ctx)
	if err != nil {
		return err
	}
	if w.types != nil {
		return w.writeParquet(records)
	}
	w.chunk = appendHeader(nil, w.table.Keyed, w.header.Names)
	for records.Next() {
		w.chunk = appendLine(w.chunk, records.Key(), w.header.Unpack(records.Value()), w.table.Columns)
		if err := w.flushIfFull(); err != nil {
			return err
		}
	}
	if err := records.Err(); err != nil {
		return err
	}
	return w.flush()
}

// Close removes the Writer's temporary file.
func (w *Writer) Close() error {
	if w.spool == nil {
		return nil
	}
	return w.spool.Close()
}
