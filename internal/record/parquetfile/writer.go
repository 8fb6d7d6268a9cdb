// Package parquetfile writes rows of package column as a Parquet file, for file sinks and for exports.
//
// schema.go gives each column its Parquet type, and writer.go shreds rows into the values of those columns.
package parquetfile

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"

	"github.com/parquet-go/parquet-go"

	"github.com/freshet-hub/freshet/internal/record/column"
)

// These limits bound the memory that one file takes.
const (
	// batchBytes bounds the rows that are not yet handed to the column writers.
	batchBytes = 64 << 10
	// pagesBytes bounds the pages that are being filled, over all columns.
	pagesBytes = 4 << 20
	// writeBufferBytes is how much is collected before it is written out.
	writeBufferBytes = 256 << 10
)

// Options describe a file.
type Options struct {
	// GroupBytes bounds a row group before compression. A Writer holds one group in memory.
	GroupBytes int
	// NoBounds leaves out each column's least and greatest value, for rows so large that those would fill the memory.
	NoBounds bool
}

// Writer writes a Parquet file. It shreds each row into the values of the leaf columns.
type Writer struct {
	file    *parquet.GenericWriter[any]
	columns []*column.Column
	options Options

	// leaves has a batch of values for each leaf column. The values point into text.
	leaves [][]parquet.Value
	text   []byte
	// rowStarts has the length of each leaf before the present row, so that a rejected row can be undone.
	rowStarts []int
	// nextLeaf is the leaf that gets the next value.
	nextLeaf int
	digits   []byte

	// batchSize, groupSize and footerSize are estimates, in bytes, to compare with the limits.
	batchSize, groupSize, footerSize int
	// largestRow is the size of the largest row in the present row group.
	largestRow int
	// fileSize is the file's size without the batch.
	fileSize int64
}

// levels has Parquet's repetition and definition levels for a value.
type levels struct {
	// repetition is the depth of the list that the value continues, or zero if it starts a row.
	repetition int
	// definition counts the optional and repeated nodes above the value that are present.
	definition int
	// lists counts the lists above the value.
	lists int
}

// NewWriter returns a Writer of a file with some columns.
func NewWriter(out io.Writer, columns []*column.Column, options Options) *Writer {
	schema := parquet.NewSchema("row", groupOf(columns))
	leaves := len(schema.Columns())
	settings := []parquet.WriterOption{
		schema,
		parquet.Compression(&parquet.Snappy),
		// Every reader takes plain values in pages of the first version.
		parquet.DefaultEncoding(&parquet.Plain),
		parquet.DataPageVersion(1),
		parquet.DataPageStatistics(false),
		parquet.PageBufferSize(min(max(pagesBytes/leaves, 1<<10), 128<<10)),
		parquet.WriteBufferSize(writeBufferBytes),
	}
	if options.NoBounds {
		for _, path := range schema.Columns() {
			settings = append(settings, parquet.SkipPageBounds(path...))
		}
	}
	return &Writer{
		file:      parquet.NewGenericWriter[any](out, settings...),
		columns:   columns,
		options:   options,
		leaves:    make([][]parquet.Value, leaves),
		rowStarts: make([]int, leaves),
	}
}

// Add writes a row, which has a value for each column, or returns the reason why the file cannot hold it.
func (w *Writer) Add(row []column.Value) (rejection, err error) {
	for i := range w.leaves {
		w.rowStarts[i] = len(w.leaves[i])
	}
	before := w.batchSize
	w.nextLeaf = 0
	rejection = w.record(w.columns, row, levels{})
	if rejection != nil {
		for i := range w.leaves {
			w.leaves[i] = w.leaves[i][:w.rowStarts[i]]
		}
	}
	if !w.options.NoBounds {
		w.largestRow = max(w.largestRow, w.batchSize-before)
	}
	if w.batchSize >= batchBytes {
		err = w.writeBatch()
	}
	return rejection, err
}

func (w *Writer) record(columns []*column.Column, values []column.Value, at levels) (err error) {
	for i, c := range columns {
		if v := &values[i]; c.Repeated && !v.Null {
			err = w.list(c, v.Items, at)
		} else {
			err = w.optional(c, v, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// list shreds a list or a map that is not null.
func (w *Writer) list(c *column.Column, items []column.Value, at levels) error {
	at.definition++
	if len(items) == 0 {
		w.absent(c, at)
		return nil
	}
	at.definition++
	at.lists++
	firstLeaf := w.nextLeaf
	for i := range items {
		w.nextLeaf = firstLeaf
		if err := w.element(c, &items[i], at); err != nil {
			return err
		}
		at.repetition = at.lists
	}
	return nil
}

func (w *Writer) element(c *column.Column, v *column.Value, at levels) error {
	if !c.Map {
		return w.optional(c, v, at)
	}
	if err := w.scalar(c.Columns[0], &v.Items[0], at); err != nil {
		return err
	}
	return w.optional(c.Columns[1], &v.Items[1], at)
}

func (w *Writer) optional(c *column.Column, v *column.Value, at levels) error {
	if v.Null {
		w.absent(c, at)
		return nil
	}
	at.definition++
	if c.Type == column.Record {
		return w.record(c.Columns, v.Items, at)
	}
	return w.scalar(c, v, at)
}

// absent gives each leaf under a column a null.
func (w *Writer) absent(c *column.Column, at levels) {
	if c.Type != column.Record {
		w.push(parquet.Value{}, at)
	}
	for _, member := range c.Columns {
		w.absent(member, at)
	}
}

func (w *Writer) push(v parquet.Value, at levels) {
	w.leaves[w.nextLeaf] = append(w.leaves[w.nextLeaf], v.Level(at.repetition, at.definition, w.nextLeaf))
	w.nextLeaf++
	w.batchSize += 8
}

func (w *Writer) scalar(c *column.Column, v *column.Value, at levels) error {
	var value parquet.Value
	switch start := len(w.text); c.Type {
	case column.Bool:
		value = parquet.BooleanValue(v.Int != 0)
	case column.Int, column.Uint64:
		value = parquet.Int64Value(v.Int)
	case column.Float:
		value = parquet.DoubleValue(v.Float)
	case column.Date:
		value = parquet.Int32Value(int32(v.Int))
	case column.Timestamp, column.Duration:
		value = parquet.Int64Value(v.Micros())
	case column.Decimal:
		var err error
		size := DigitsOf(c)
		if w.digits, err = v.AppendPlain(w.digits[:0], size.Whole, size.Fraction); err != nil {
			return c.Refuse("%v; make the field a string, and retry", err)
		}
		w.text = appendScaled(w.text, w.digits, size.Fraction)
		value = parquet.FixedLenByteArrayValue(w.text[start:])
	default:
		w.text = append(w.text, v.Text...)
		value = parquet.ByteArrayValue(w.text[start:])
	}
	w.batchSize += len(v.Text)
	w.push(value, at)
	return nil
}

// appendScaled appends a number without an exponent as a 128-bit two's complement, in units of its
// column's last digit. It gives the result of Value.Scaled without allocating.
func appendScaled(dst, plain []byte, places int) []byte {
	plain, negative := bytes.CutPrefix(plain, []byte("-"))
	whole, fraction, _ := bytes.Cut(plain, []byte("."))
	var high, low, carry uint64
	push := func(digit byte) {
		over, shifted := bits.Mul64(low, 10)
		low, carry = bits.Add64(shifted, uint64(digit-'0'), 0)
		high = high*10 + over + carry
	}
	for _, digit := range whole {
		push(digit)
	}
	for _, digit := range fraction {
		push(digit)
	}
	// The missing places are added up to 19 at a time, which is as many as a word holds.
	for missing := places - len(fraction); missing > 0; missing -= 19 {
		factor := uint64(1)
		for range min(missing, 19) {
			factor *= 10
		}
		carry, low = bits.Mul64(low, factor)
		high = high*factor + carry
	}
	if negative {
		low, carry = bits.Sub64(0, low, 0)
		high = -high - carry
	}
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, high), low)
}

func (w *Writer) writeBatch() error {
	for i, leaf := range w.file.ColumnWriters() {
		if _, err := leaf.WriteRowValues(w.leaves[i]); err != nil {
			return err
		}
		w.leaves[i] = w.leaves[i][:0]
	}
	w.groupSize += w.batchSize
	w.batchSize = 0
	w.text = w.text[:0]
	if w.groupSize >= w.options.GroupBytes {
		// For each row group, the footer has every column's least and greatest value, and an index of its pages.
		w.footerSize += 2*w.largestRow + 1024*len(w.leaves) + w.groupSize/1024
		w.groupSize = 0
		w.largestRow = 0
		if err := w.file.Flush(); err != nil {
			return err
		}
	}
	w.fileSize = w.file.Size()
	return nil
}

// Size returns about how large the file is so far.
func (w *Writer) Size() int64 { return w.fileSize + int64(w.batchSize) }

// FooterBytes returns about how much is kept in memory for the file's footer.
func (w *Writer) FooterBytes() int { return w.footerSize }

// Bytes returns about how much memory the Writer holds.
func (w *Writer) Bytes() int {
	pages := min(w.groupSize, pagesBytes)
	return writeBufferBytes + 2*batchBytes + 2048*len(w.leaves) + pages + w.groupSize + w.footerSize
}

// SetMetadata adds a remark to the file's footer.
func (w *Writer) SetMetadata(key, value string) { w.file.SetKeyValueMetadata(key, value) }

// Close writes the rest of the file.
func (w *Writer) Close() error {
	if err := w.writeBatch(); err != nil {
		return err
	}
	return w.file.Close()
}
