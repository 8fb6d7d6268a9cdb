package read

import (
	"errors"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/wire"
)

// FailureOn returns the error for an expression that fails on the row of a key.
func FailureOn(key string, err error) error {
	return wire.Errorf(wire.Invalid, "the query fails on key %q: %v", key, err)
}

// RowFailure adds the row's key to an *aggregate.RowError of a batch. It returns any other error unchanged.
func RowFailure(b *batch.Batch, err error) error {
	failure, ok := errors.AsType[*aggregate.RowError](err)
	switch {
	case !ok:
		return err
	case b.Data == nil:
		return wire.AsProblem(failure.Cause, wire.Invalid) // The database has counted the rows, and all are alike.
	}
	return FailureOn(string(b.Data.AppendKey(nil, failure.Row)), failure.Cause)
}
