package read

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/spill"
)

const (
	// hashBuckets divides a million groups into buckets that stay in the processor's cache.
	hashBuckets = 128
	// minBucketBlock is the least size of the blocks in which a bucket is written.
	minBucketBlock = 1 << 10
)

// groupHash takes the entries that an aggregate's tables spill, in place of a groupSort, if the groups may come in any
// order. It divides them into buckets by their hash, and then merges each bucket in memory. Only a bucket that is too
// large for that is sorted.
type groupHash struct {
	plan       *aggregate.Plan
	space      *spill.Space
	blockBytes int
	// writers has the buckets of each worker. It is nil for a worker without a table.
	writers [][]bucketWriter

	// lock guards the appends to file, which has the blocks of all buckets and is nil until there is one.
	lock      sync.Mutex
	file      *spill.File
	fileBytes int64
	// failure is the error of an append, after which the file takes no more.
	failure error
}

// bucketWriter is the Sink for one worker's entries in one bucket.
type bucketWriter struct {
	owner *groupHash
	// written locates the blocks in the file, and block has the later records.
	written []extent
	block   []byte
}

type extent struct {
	offset int64
	size   int
}

func newGroupHash(plan *aggregate.Plan, space *spill.Space, memory, workers int) *groupHash {
	return &groupHash{
		plan:       plan,
		space:      space,
		blockBytes: max(memory/workers/hashBuckets, minBucketBlock),
		writers:    make([][]bucketWriter, workers),
	}
}

// sinks returns the sinks of a worker's table.
func (h *groupHash) sinks(worker int) []aggregate.Sink {
	h.writers[worker] = make([]bucketWriter, hashBuckets)
	sinks := make([]aggregate.Sink, hashBuckets)
	for bucket := range sinks {
		h.writers[worker][bucket].owner = h
		sinks[bucket] = &h.writers[worker][bucket]
	}
	return sinks
}

func (w *bucketWriter) Add(key, value []byte) error {
	const maxHeaderBytes = 10
	size := maxHeaderBytes + len(key) + len(value)
	if size > w.owner.blockBytes {
		return w.write(spill.AppendRecord(make([]byte, 0, size), key, value))
	}
	if w.block == nil {
		w.block = make([]byte, 0, w.owner.blockBytes)
	}
	if len(w.block)+size > cap(w.block) {
		if err := w.write(w.block); err != nil {
			return err
		}
		w.block = w.block[:0]
	}
	w.block = spill.AppendRecord(w.block, key, value)
	return nil
}

func (w *bucketWriter) write(block []byte) error {
	h := w.owner
	h.lock.Lock()
	defer h.lock.Unlock()
	if h.file == nil && h.failure == nil {
		h.file, h.failure = h.space.Create()
	}
	if h.failure != nil {
		return h.failure
	}
	w.written = append(w.written, extent{offset: h.fileBytes, size: len(block)})
	h.fileBytes += int64(len(block))
	h.failure = h.file.Append(block)
	return h.failure
}

// finish makes the rows of all buckets on one goroutine for each worker. They share some memory.
func (h *groupHash) finish(ctx context.Context, memory int, emit EmitGroup) error {
	// Each worker has half of its share for its Merger, and half for sorting.
	half := memory / len(h.writers) / 2
	running, ctx := errgroup.WithContext(ctx)
	var mergers []*aggregate.Merger
	var taken atomic.Int64
	for worker := range h.writers {
		own := func(group []byte, values []expr.Value) error { return emit(worker, group, values) }
		reader := bucketReader{owner: h, merger: h.plan.NewMerger(half, own), sortBytes: half}
		mergers = append(mergers, reader.merger)
		running.Go(func() error {
			for bucket := taken.Add(1) - 1; bucket < hashBuckets; bucket = taken.Add(1) - 1 {
				if err := reader.finish(ctx, int(bucket)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := running.Wait(); err != nil {
		return err
	}
	return aggregate.CloseMergers(mergers)
}

func (h *groupHash) close() error {
	file := h.file
	if file == nil {
		return nil
	}
	h.file = nil
	return file.Remove()
}

// bucketReader finishes one bucket after another.
type bucketReader struct {
	owner     *groupHash
	merger    *aggregate.Merger
	sortBytes int
	block     []byte
}

var errBucketTooLarge = errors.New("the bucket does not fit the memory")

func (r *bucketReader) finish(ctx context.Context, bucket int) error {
	err := r.eachBlock(ctx, bucket, func(block []byte) error {
		if r.merger.Full() {
			return errBucketTooLarge
		}
		return addRecords(r.merger, block)
	})
	if errors.Is(err, errBucketTooLarge) {
		r.merger.Discard()
		err = r.mergeSorted(ctx, bucket)
	}
	if err != nil {
		return err
	}
	return r.merger.Drain(ctx)
}

// mergeSorted gives the Merger a bucket in key order, so that it can be drained between any two different keys.
func (r *bucketReader) mergeSorted(ctx context.Context, bucket int) (err error) {
	sorter := r.owner.space.NewSorter(r.sortBytes, 1)
	defer func() { err = errors.Join(err, sorter.Close()) }()
	sink := aggregate.SinkFunc(func(key, value []byte) error { return sorter.Add(0, key, value) })
	if err := r.eachBlock(ctx, bucket, func(block []byte) error { return addRecords(sink, block) }); err != nil {
		return err
	}
	entries, err := sorter.Sort(ctx)
	if err != nil {
		return err
	}
	var last []byte
	for entries.Next() {
		if r.merger.Full() && !bytes.Equal(entries.Key(), last) {
			if err := r.merger.Drain(ctx); err != nil {
				return err
			}
		}
		last = append(last[:0], entries.Key()...)
		if err := r.merger.Add(entries.Key(), entries.Value()); err != nil {
			return err
		}
	}
	return entries.Err()
}

// eachBlock passes all blocks of a bucket to visit.
func (r *bucketReader) eachBlock(ctx context.Context, bucket int, visit func(block []byte) error) error {
	for _, writers := range r.owner.writers {
		if writers == nil {
			continue
		}
		w := &writers[bucket]
		for _, e := range w.written {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			r.block = slices.Grow(r.block[:0], e.size)[:e.size]
			if n, err := r.owner.file.ReadAt(r.block, e.offset); n < e.size {
				return fmt.Errorf("a query's temporary file: %w", err)
			}
			if err := visit(r.block); err != nil {
				return err
			}
		}
		if err := visit(w.block); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func addRecords(sink aggregate.Sink, block []byte) error {
	for len(block) > 0 {
		var key, value []byte
		key, value, block = spill.CutRecord(block)
		if err := sink.Add(key, value); err != nil {
			return err
		}
	}
	return nil
}
