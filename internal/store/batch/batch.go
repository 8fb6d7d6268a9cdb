// Package batch is the one way in which filters, sorts, aggregates and exports read rows: in batches, with the values
// that they need as columns.
//
// A Source yields the batches of one snapshot. FromRows (rows.go) makes one of any stream of rows, such as the scan of
// a driver, and the column cache is another. A Filter (filter.go) evaluates a query's filter on columns,
// and a Gate (gate.go) keeps scans from crowding out writes.
package batch

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

var (
	// ErrDeclined is returned, before any visit, by a cache that cannot serve a scan. The caller then reads the rows.
	ErrDeclined = errors.New("the cache cannot serve the scan")
	// ErrRestart is returned by a cache that has failed after some visits. The caller discards what those gave it.
	ErrRestart = errors.New("the cache failed during the scan; try again")
)

// Request says which rows and values a scan has to yield.
type Request struct {
	Keys keyexpr.Expr
	// Inputs are the columns: fields, the key, or the time of the version. An input may be listed more than once.
	Inputs []expr.Input
	// Filter may be nil. A source that cannot evaluate it, or only in part, is wrapped by Filter.Apply.
	Filter query.Filter
	// Secrets has the secrets that hmac() in the filter may use.
	Secrets query.Secrets
	// Sees, if set, limits the keys that exist for the reader. It is safe for concurrent use.
	Sees func(key string) bool
	// Now is the time at which the rows must not have expired.
	Now time.Time
	// After is a log index that the snapshot must include.
	After uint64
	// Workers is the largest number of goroutines that may visit batches at once. Zero means one.
	Workers int
	// MaxRows, if it is not zero, limits the rows of a batch. A source may round it up to a multiple of 64.
	MaxRows int
	// Gate is shared by the scans of a node. FromRows takes a turn at it for each batch. With any other source, the
	// visitor must do that.
	Gate Gate
}

// Visit takes one batch, which is valid only during the call. Calls with the same worker, a number below
// Request.Workers, do not overlap. An error ends the scan, which returns it.
type Visit func(worker int, b *Batch) error

// Source has rows to scan.
type Source interface {
	// Scan yields each live row of the request once, in any order. The rows are of one snapshot, which never has half
	// of a commit. Scan returns after the last visit has, with a description for explain.
	Scan(ctx context.Context, request Request, visit Visit) (wire.Scan, error)
}

// Batch is a few thousand rows at most. A visitor must not change it, or the memory that it refers to.
type Batch struct {
	Rows int
	// Live is a bitmap of the rows that count, in which row r is bit r%64 of word r/64, and the bits past Rows are
	// zero. Nil means all rows.
	Live []uint64
	Data Data
	// Skipped counts the rows that the source has ruled out by the filter since the worker's previous batch.
	Skipped int
}

// Data gives the contents of a batch on demand, so that a source need not read what no visitor asks for. A source
// that fails to read returns arbitrary valid values, and its Scan then returns the error.
type Data interface {
	// Column returns the values of one of the request's inputs. Only the rows in the bitmap wanted, or all if that is
	// nil, need their true values; the others may hold any valid value. A later call for the same input and batch
	// wants no more rows than an earlier one.
	//
	// Each value is what expr.FromJSON gives for the input's kind, so a value of another kind is a failure.
	Column(input int, wanted []uint64) *expr.Column
	// AppendKey appends a row's key.
	AppendKey(dst []byte, row int) []byte
	// Version returns a row's version.
	Version(row int) change.Version
	// Size returns an upper bound of the bytes in a row's value.
	Size(row int) int
	// Whole returns the whole row, or nil if the source has only its columns.
	Whole(row int) *change.Change
}

// Column returns the values of an input in the live rows.
func (b *Batch) Column(input int) *expr.Column { return b.Data.Column(input, b.Live) }

// AppendColumns appends the columns of the inputs with from <= index < to, as an evaluator takes them.
func (b *Batch) AppendColumns(dst []expr.Column, from, to int) []expr.Column {
	for input := from; input < to; input++ {
		dst = append(dst, *b.Column(input))
	}
	return dst
}

// Count returns the number of live rows.
func (b *Batch) Count() int {
	if b.Live == nil {
		return b.Rows
	}
	return expr.Bitmap(b.Live[:expr.Words(b.Rows)]).Count()
}

// AppendLive appends the numbers of the live rows, in ascending order.
func (b *Batch) AppendLive(dst []uint32) []uint32 {
	for row := range expr.Bitmap(nil).Reset(b.Rows, b.Live).All() {
		dst = append(dst, uint32(row))
	}
	return dst
}
