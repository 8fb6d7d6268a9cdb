// Package storage is the contract between the hub and a database.
//
// A driver keeps the newest change of each key and a mark that says how far it
// has come. Conditions, transactions, expiry, key expressions and the rules of
// queries all live above it. Package storagetest holds a driver to this contract.
package storage

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/query"
)

// Connect returns the volume at an address. It checks the address but does not
// reach the database, which may be down when the hub starts.
type Connect func(Address) (Volume, error)

// Address is where a volume is.
type Address struct {
	// URL may hold a password. No error or log line may repeat it.
	URL string
	// Dir is the folder that relative paths in URL start from.
	Dir    string
	Logger *slog.Logger
}

// Path returns where a path in the URL leads. An empty one stays empty.
func (a Address) Path(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(a.Dir, path)
}

// Volume is a connection that holds any number of storages.
type Volume interface {
	// Open returns the driver of one storage. It may create one that is not there,
	// but changes nothing in one that is, and neither do Marks, Get and a Scan with
	// no index: the hub does not know yet whether the storage is its own. The first
	// Apply, BuildIndexes or Reset makes the indexes those of the spec.
	//
	// After an error the hub calls it again, with back-off. A storage in a format
	// newer than the driver knows is an error.
	Open(ctx context.Context, spec Spec) (Driver, error)
	// Traits answers without reaching the database.
	Traits() Traits
	// Close is called after the drivers are closed.
	Close() error
}

// Pinger is a Volume whose connection "freshet check" can try.
type Pinger interface {
	// Ping reaches the database with the volume's credentials, and changes nothing.
	Ping(ctx context.Context) error
}

// Traits are what the hub needs to know of a volume.
type Traits struct {
	// ValueBytes is the largest value that it can hold, or zero if it can hold
	// all that the hub allows. The hub refuses a larger one before logging it.
	ValueBytes int
	// InProcess says that a read makes no round trip. For any other volume the
	// hub joins the reads that wait together into one Get.
	InProcess bool
}

// Spec describes one storage.
type Spec struct {
	// Name has at most 40 lower-case letters, digits, "-" and "_".
	Name string
	// Indexes are all that the storage should have. Others that it has may go.
	Indexes []query.Index
}

// Mark is the hub's note of how far a storage has come in one partition of the
// log: UTF-8 of at most 4 KiB, opaque to the driver. A new storage has "".
type Mark string

// Marks holds a storage's marks by partition.
type Marks []Mark

// Of returns the mark of one partition.
func (m Marks) Of(partition int) Mark {
	if partition < len(m) {
		return m[partition]
	}
	return ""
}

// With returns a copy of m in which partition has mark.
func (m Marks) With(partition int, mark Mark) Marks {
	next := make(Marks, max(len(m), partition+1))
	copy(next, m)
	next[partition] = mark
	return next
}

// SentinelKey is that of a tombstone which the hub keeps among the rows, to notice when
// they are emptied. Its version is far in the future, so that no purge takes it. A driver
// that tracks its newest version, to write a newer change without reading the row
// first, must leave this key out.
const SentinelKey = "\x02"

// ErrMoved is wrapped by Apply's error when the stored mark is not the batch's From.
var ErrMoved = errors.New("the storage is not where the hub left it")

// Batch is whole commits, to be applied together.
type Batch struct {
	Partition int
	From, To  Mark
	// Changes are sorted by key, with no key twice. They may be none.
	Changes []*change.Change
	// Drop lists keys to remove without leaving a tombstone. None is in Changes.
	Drop []string
}

// Newest brings changes into the form of Batch.Changes, in place.
func Newest(changes []*change.Change) []*change.Change {
	slices.SortFunc(changes, func(a, b *change.Change) int {
		if order := strings.Compare(a.Key, b.Key); order != 0 {
			return order
		}
		return b.Version.Compare(a.Version)
	})
	return slices.CompactFunc(changes, func(a, b *change.Change) bool { return a.Key == b.Key })
}

// Driver is one storage on one volume.
//
// Keys are UTF-8 of 1 to 512 bytes without NUL, and are compared as bytes. A row
// is a change as it was applied, without Before. A row that is not a put is a
// tombstone. A driver hands back expired rows like any other.
//
// Marks, Get and Scan may be called at any time and concurrently. The others are
// called one at a time. After an error from any of them the hub carries on with
// the same driver, so it must reconnect by itself. Every method returns soon
// after its context ends.
//
// Marks that come with rows must be read with them or after them, never before
// and never from a cache: that is how the hub notices a database that was
// emptied or rolled back. A storage whose tables are gone has no rows and no
// marks; that is not an error.
type Driver interface {
	// Marks returns the stored marks.
	Marks(ctx context.Context) (Marks, error)

	// Apply stores each change that is newer than its key's row, and moves the
	// partition's mark from From to To. If the mark is not From, it leaves the
	// mark alone and returns ErrMoved. A database with transactions does all this
	// in one. Any other checks the mark before the rows and moves it after them,
	// so that the mark never leads the data.
	Apply(ctx context.Context, batch Batch) error

	// Sync makes all that was applied survive a crash. Only then may the log be
	// trimmed. Before it, a crash may take the storage back to an earlier mark.
	Sync(ctx context.Context) error

	// Get returns a row for each key, in order, tombstones too. A key with no
	// row gives the zero Change.
	Get(ctx context.Context, keys []string) ([]change.Change, Marks, error)

	// Scan passes the rows of a plan to yield, in the plan's order, until yield
	// returns false. A row is valid only during that call. Memory stays bounded
	// however many rows there are. A database with transactions reads one snapshot.
	// Any other must still not miss or repeat a row that moves in an index
	// meanwhile; see IndexGuard.
	Scan(ctx context.Context, plan Plan, yield func(*change.Change) bool) (Report, error)

	// BuildIndexes does a bounded step towards the declared indexes, and returns
	// those that can be scanned. The hub calls it, between batches, until it
	// returns them all.
	BuildIndexes(ctx context.Context) (ready []query.Index, err error)

	// Purge does a bounded step of removing the tombstones whose version is older
	// than before. It returns true when a pass over the storage is complete.
	Purge(ctx context.Context, before time.Time) (done bool, err error)

	// Reset leaves the storage as new: marks gone first, then rows, and whatever
	// it needs in the database created again. The hub also calls it whenever it
	// finds no mark.
	Reset(ctx context.Context) error

	// Close is called last, when no other call is running.
	Close() error
}

// Pacer is a Driver whose database takes batches faster than it can digest them,
// and would in the end stall every write. The hub pauses bulk input instead.
type Pacer interface {
	// Congested is asked between batches, and must be quick.
	Congested() bool
}

// SlowSyncer is a Driver whose Sync may take long. When the hub syncs only to trim
// its log, it calls SyncBeside instead, and goes on applying batches.
type SlowSyncer interface {
	// SyncBeside makes all that was applied before the call survive a crash, unless
	// the database has lost it already, which the hub then sees by the marks. It may
	// run during any other call.
	SyncBeside(ctx context.Context) error
}
