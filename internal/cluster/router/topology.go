package router

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/wire"
)

// Topology is all that a running single hub and a running cluster do differently. NewSingle gives a router the
// first kind, and package cluster implements the second.
type Topology interface {
	// Movable reports whether a partition can pass to another node. A call may then be cut short and repeated.
	Movable() bool
	// Call sends a request to the node that owns a partition, which passes it to Router.Serve. The error is
	// ErrNoOwner or ErrLost if there was no answer.
	Call(ctx context.Context, partition int, name string, request []byte) (answer []byte, err error)
	// Stream is Call for Router.ServeStream. It passes each piece to receive before it returns the answer.
	Stream(ctx context.Context, partition int, name string, request []byte, receive SendPiece) ([]byte, error)

	// Mirror returns this node's copy of a partition's catalog, which may be a little behind.
	Mirror(partition int) commitlog.Catalog
	// WaitMirrored waits until that copy has the log up to an index.
	WaitMirrored(ctx context.Context, partition int, index uint64) error
	// SyncMirror waits until that copy has every write that was acknowledged.
	SyncMirror(ctx context.Context, partition int) error
	// Feed returns a partition's feed, once that has every commit that was acknowledged. The feed keeps working
	// when the partition changes its owner.
	Feed(ctx context.Context, partition int) (*follow.Feed, error)
	// Announce makes each other node that answers reload the definitions, and brings this node's copy of them up to
	// date.
	Announce(ctx context.Context) error

	// CheckValue refuses a put that is too large for a storage of its key.
	CheckValue(c *change.Change) error
	// DiskRefusal returns why this node should write no more to its own disk, or nil.
	DiskRefusal() error
	// EditableStorages returns the storages for a change at run time, or says why they cannot be changed.
	EditableStorages() (*store.Set, error)
	// Ready reports whether this node should be sent requests.
	Ready() bool
	// Status lists the nodes, and each partition with its owner. It is nil for a single hub.
	Status(ctx context.Context) *wire.ClusterStatus
}
