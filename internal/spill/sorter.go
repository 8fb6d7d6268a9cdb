package spill

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// minReadBytes is the smallest block in which a merge reads a run. More runs than the memory has such blocks for are
// merged in several passes.
const minReadBytes = 16 << 10

// mergeBytes is the memory of a merge of few runs. It is small because a merge may have to wait for a client.
const mergeBytes = 1 << 20

// Sorter sorts any number of records by the bytes of their keys, within a fixed amount of memory. Records that fit
// that memory never reach the disk.
//
// Several workers may add records at the same time, each under its own number. Sort is called after they have ended,
// and Close at the very end.
type Sorter struct {
	space   *Space
	memory  int
	workers []*worker
	// owned counts the bytes in the sorter's files, and in those of the sorters that were made with it.
	owned *atomic.Int64
	// runs has the runs that Sort has taken over from the workers, and merged the files of its own passes.
	runs   []run
	merged []*File
}

// worker is the state of one goroutine that adds records.
type worker struct {
	buffer buffer
	// file has the worker's runs. It is nil until the buffer first overflows.
	file  *File
	runs  []run
	block []byte
	// The padding keeps two workers' fields out of one cache line.
	_ [64]byte
}

// NewSorter returns an empty Sorter that holds about memory bytes at most, and at least one record for each worker.
// It takes that memory only as records arrive.
func (s *Space) NewSorter(memory, workers int) *Sorter { return s.NewSorters(1, memory, workers)[0] }

// NewSorters is NewSorter for a query that needs several. Their files count together against the limit of the Space.
func (s *Space) NewSorters(count, memory, workers int) (sorters []*Sorter) {
	owned := new(atomic.Int64)
	for range count {
		sorter := &Sorter{space: s, memory: memory, workers: make([]*worker, workers), owned: owned}
		for i := range sorter.workers {
			sorter.workers[i] = new(worker)
		}
		sorters = append(sorters, sorter)
	}
	return sorters
}

// Add copies a record into the sorter, on behalf of the worker with a number. After an error the sorter can only be
// closed.
func (s *Sorter) Add(number int, key, value []byte) error {
	w := s.workers[number]
	w.buffer.add(key, value)
	if w.buffer.bytes*len(s.workers) < s.memory {
		return nil
	}
	return s.flush(w)
}

// flush writes a worker's buffer to its file as a run.
func (s *Sorter) flush(w *worker) (err error) {
	if len(w.buffer.entries) == 0 {
		return nil
	}
	if w.file == nil {
		if w.file, err = s.space.create(s.owned); err != nil {
			return err
		}
		w.block = make([]byte, blockBytes)
	}
	w.buffer.sort()
	writer := newRunWriter(w.file, w.block)
	for i, e := range w.buffer.entries {
		if i%prefetchEntries == 0 {
			w.buffer.prefetchWhole(w.buffer.entries[i:])
		}
		data := w.buffer.from(e)
		_, _, end := parseHeader(data)
		if err := writer.write(data[:end]); err != nil {
			return err
		}
	}
	written, err := writer.finish()
	w.runs = append(w.runs, written)
	w.buffer.reset()
	return err
}

// Spilled reports whether any record is on disk. It must not be called while a worker is in Add.
func (s *Sorter) Spilled() bool {
	return len(s.runs) > 0 || slices.ContainsFunc(s.workers, func(w *worker) bool { return len(w.runs) > 0 })
}

// Bytes returns about how much memory the sorter holds, with that of one Iterator. It must not be called while a
// worker is in Add.
func (s *Sorter) Bytes() int {
	total := 0
	for _, w := range s.workers {
		total += w.buffer.bytes
	}
	for _, r := range s.runs {
		total += max(s.readBytes(len(s.runs)), r.largest)
	}
	return total
}

// Spill moves all records to disk and frees the buffers, for a caller that will read the records slowly. It must not be
// called while a worker is in Add, or after Sort.
func (s *Sorter) Spill() error {
	return s.eachWorker(func(w *worker) error {
		err := s.flush(w)
		w.buffer = buffer{}
		return err
	})
}

// eachWorker does some work for all workers that have records in memory, at the same time.
func (s *Sorter) eachWorker(work func(*worker) error) error {
	var group errgroup.Group
	for _, w := range s.workers {
		if len(w.buffer.chunks) > 0 {
			group.Go(func() error { return work(w) })
		}
	}
	return group.Wait()
}

// Sort returns an Iterator over all records, which is valid until Close. No record may be added afterwards, but Sort
// may be called again for another pass over the records.
func (s *Sorter) Sort(ctx context.Context) (*Iterator, error) {
	if !s.Spilled() {
		return s.sortInMemory(ctx)
	}
	if err := s.Spill(); err != nil {
		return nil, err
	}
	for _, w := range s.workers {
		s.runs = append(s.runs, w.runs...)
		w.runs = nil
		w.block = nil
	}
	for n := s.fanIn(); n < len(s.runs); n = s.fanIn() {
		// The last pass merges no more runs than it has to.
		if err := s.mergeFirst(ctx, min(n, len(s.runs)-n+1)); err != nil {
			return nil, err
		}
	}
	return s.mergeRuns(ctx, s.runs), nil
}

func (s *Sorter) sortInMemory(ctx context.Context) (*Iterator, error) {
	var sources []Source
	for _, w := range s.workers {
		if len(w.buffer.entries) > 0 {
			sources = append(sources, &bufferReader{buffer: &w.buffer})
		}
	}
	err := s.eachWorker(func(w *worker) error {
		w.buffer.sort()
		return nil
	})
	return Merge(ctx, sources...), err
}

// fanIn returns how many of the first runs can be read at once within the memory, but at least two.
func (s *Sorter) fanIn() int {
	needed := 0
	for i, r := range s.runs {
		needed += max(minReadBytes, r.largest)
		if needed > s.memory && i >= 2 {
			return i
		}
	}
	return len(s.runs)
}

// readBytes returns the size of the blocks in which a merge of some runs reads each of them.
func (s *Sorter) readBytes(runs int) int {
	return min(max(min(s.memory, mergeBytes)/runs, minReadBytes), blockBytes)
}

func (s *Sorter) mergeRuns(ctx context.Context, runs []run) *Iterator {
	sources := make([]Source, len(runs))
	for i, r := range runs {
		sources[i] = newRunReader(r, s.readBytes(len(runs)))
	}
	return Merge(ctx, sources...)
}

// mergeFirst replaces the first n runs by one run at the end of the list.
func (s *Sorter) mergeFirst(ctx context.Context, n int) error {
	// Merged runs share a file until that file is itself being merged, which keeps the open files few.
	if len(s.merged) == 0 || s.runs[0].file == s.merged[len(s.merged)-1] {
		f, err := s.space.create(s.owned)
		if err != nil {
			return err
		}
		s.merged = append(s.merged, f)
	}
	writer := newRunWriter(s.merged[len(s.merged)-1], make([]byte, blockBytes))
	var record []byte
	records := s.mergeRuns(ctx, s.runs[:n])
	for records.Next() {
		record = AppendRecord(record[:0], records.Key(), records.Value())
		if err := writer.write(record); err != nil {
			return err
		}
	}
	if err := records.Err(); err != nil {
		return err
	}
	written, err := writer.finish()
	if err != nil {
		return err
	}
	s.runs = append(s.runs[n:], written)
	return s.removeUnusedFiles()
}

// removeUnusedFiles removes the files that hold none of s.runs.
func (s *Sorter) removeUnusedFiles() (err error) {
	removed := func(f *File) bool {
		if slices.ContainsFunc(s.runs, func(r run) bool { return r.file == f }) {
			return false
		}
		err = errors.Join(err, f.Remove())
		return true
	}
	s.merged = slices.DeleteFunc(s.merged, removed)
	for _, w := range s.workers {
		if w.file != nil && removed(w.file) {
			w.file = nil
		}
	}
	return err
}

// Reset drops all records, removes the sorter's files and frees its memory.
func (s *Sorter) Reset() error {
	s.runs = nil
	err := s.removeUnusedFiles()
	for _, w := range s.workers {
		*w = worker{}
	}
	return err
}

// Close is Reset for a sorter that is not used again. Further calls do nothing.
func (s *Sorter) Close() error { return s.Reset() }
