package hub

import (
	"context"
	"errors"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/store/read"
)

const (
	// maxRowSortBytes is the most memory in which a partition sorts the rows of an export.
	maxRowSortBytes = 16 << 20
	// maxWaitingBytes is how many bytes of sorted rows may wait for a client in memory.
	maxWaitingBytes = 1 << 20
	// joinedBytes is the size from which a record of joined lines is emitted.
	joinedBytes = 128 << 10
)

// exportRequest asks a partition for the records of its rows, by rank. If a row does not fit the table, the partition
// emits only one record, with an empty rank, which comes before those of all other partitions.
type exportRequest struct {
	Query router.QueryRequest
	Table *export.Table
	// Join says that the records are lines which the reader neither merges nor counts, so a record may have many.
	Join bool
}

// exportHere runs a partition's part of an export.
func (h *Hub) exportHere(
	ctx context.Context, p *engine.Partition, request exportRequest, emit router.Emit,
) (none struct{}, err error) {
	q, reader, err := h.partitions.OpenQuery(p, request.Query)
	if err != nil {
		return none, err
	}
	plan, err := planExport(q, reader, request.Table)
	if err != nil {
		return none, err
	}
	memory, release, err := h.partitions.LeaseScanMemory(ctx, request.Query.Parts, maxRowSortBytes)
	if err != nil {
		return none, err
	}
	defer release()
	workers := read.Workers()
	sorter := h.partitions.Spill.NewSorter(memory, workers)
	defer sorter.Close()
	start := func() (batch.Visit, error) {
		encoders := make([]*batchEncoder, workers)
		return func(worker int, b *batch.Batch) error {
			if encoders[worker] == nil {
				encoders[worker] = plan.newEncoder(func(rank, record []byte) error {
					return sorter.Add(worker, rank, record)
				})
			}
			return encoders[worker].encode(b)
		}, sorter.Reset()
	}
	scan := read.Scan{Inputs: plan.inputs, Whole: plan.whole, Workers: workers, Start: start}
	if plan.computed != nil {
		scan.MaxRows = plan.computed.BatchRows()
	}
	_, err = p.Storages.Scan(ctx, q, reader, scan)
	if errors.Is(err, export.ErrIrregular) {
		return none, emit(nil, nil)
	}
	if err != nil {
		return none, err
	}
	if !request.Join {
		return none, h.emitSorted(ctx, sorter, release, emit)
	}
	joiner := lineJoiner{emit: emit}
	if err := h.emitSorted(ctx, sorter, release, joiner.add); err != nil {
		return none, err
	}
	return none, joiner.flush()
}

// lineJoiner emits many lines as one record, which spares their reader all work for each row.
type lineJoiner struct {
	emit  router.Emit
	lines []byte
}

func (j *lineJoiner) add(_, line []byte) error {
	j.lines = append(j.lines, line...)
	if len(j.lines) < joinedBytes {
		return nil
	}
	return j.flush()
}

func (j *lineJoiner) flush() error {
	if len(j.lines) == 0 {
		return nil
	}
	// Any rank will do but the empty one.
	err := j.emit([]byte{0}, j.lines)
	j.lines = j.lines[:0]
	return err
}

// emitSorted emits a sorter's records to a reader that may be slow. It first moves all but a few records to disk, and
// calls release, which gives back the memory in which they were sorted.
func (h *Hub) emitSorted(ctx context.Context, sorter *spill.Sorter, release func(), emit router.Emit) error {
	if sorter.Bytes() > maxWaitingBytes {
		if err := sorter.Spill(); err != nil {
			return err
		}
	}
	records, err := sorter.Sort(ctx)
	if err != nil {
		return err
	}
	release()
	// This lease is never evicted. That of the request is if the client stalls, which ends ctx.
	lease := h.Memory.Reads.Lease(nil)
	defer lease.Release()
	if err := lease.Grow(ctx, sorter.Bytes()); err != nil {
		return err
	}
	for records.Next() {
		if err := emit(records.Key(), records.Value()); err != nil {
			return err
		}
	}
	return records.Err()
}
