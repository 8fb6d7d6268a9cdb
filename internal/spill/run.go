package spill

import (
	"io"
	"slices"
)

// blockBytes is the most that is written to a file, or read from it, at once, unless one record is larger.
const blockBytes = 128 << 10

// run is a part of a file that holds records in key order.
type run struct {
	file       *File
	start, end int64
	// largest is the size of the largest record, which a reader must have the memory for.
	largest int
}

// runWriter appends one run to a file.
type runWriter struct {
	run   run
	block []byte
}

func newRunWriter(f *File, block []byte) runWriter {
	return runWriter{run: run{file: f, start: f.size}, block: block[:0]}
}

// write adds an encoded record.
func (w *runWriter) write(record []byte) error {
	w.run.largest = max(w.run.largest, len(record))
	for len(record) > cap(w.block)-len(w.block) {
		fits := cap(w.block) - len(w.block)
		if err := w.run.file.Append(append(w.block, record[:fits]...)); err != nil {
			return err
		}
		w.block = w.block[:0]
		record = record[fits:]
	}
	w.block = append(w.block, record...)
	return nil
}

func (w *runWriter) finish() (run, error) {
	err := w.run.file.Append(w.block)
	w.run.end = w.run.file.size
	return w.run, err
}

// runReader is the Source of a run's records.
type runReader struct {
	// rest is the part of the run that has not been read into block.
	rest  run
	block []byte
	// unread is the end of block that has not been returned.
	unread []byte
}

func newRunReader(r run, blockSize int) *runReader {
	return &runReader{rest: r, block: make([]byte, min(int64(blockSize), r.end-r.start))}
}

func (r *runReader) Read() (key, value []byte, ok bool, err error) {
	for {
		data := r.unread
		keyAt, valueAt, end := parseHeader(data)
		if end > 0 && end <= len(data) {
			r.unread = data[end:]
			return data[keyAt:valueAt:valueAt], data[valueAt:end:end], true, nil
		}
		if r.rest.start == r.rest.end && len(data) == 0 {
			return nil, nil, false, nil
		}
		if err := r.fill(end); err != nil {
			return nil, nil, false, diskError(err)
		}
	}
}

// fill reads more of the run, into a block that has room for at least size bytes.
func (r *runReader) fill(size int) error {
	if size > r.rest.largest {
		return io.ErrUnexpectedEOF
	}
	if size > len(r.block) {
		r.block = slices.Grow(r.block[:0], size)[:size]
	}
	kept := copy(r.block, r.unread)
	more := int(min(int64(len(r.block)-kept), r.rest.end-r.rest.start))
	if more == 0 {
		return io.ErrUnexpectedEOF
	}
	if n, err := r.rest.file.ReadAt(r.block[kept:kept+more], r.rest.start); n < more {
		return err
	}
	r.rest.start += int64(more)
	r.unread = r.block[:kept+more]
	return nil
}
