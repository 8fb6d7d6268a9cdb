package columns

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

var (
	// errOutdated says that a table cannot be brought up to date, or only more slowly than a new one is built.
	errOutdated = errors.New("the table has to be built afresh")
	// errNoRoom says that a table fits neither in memory nor on the disk.
	errNoRoom = errors.New("the column cache has no room for the table")
	// errRetired is the cause with which a table is given up when nothing is wrong with it.
	errRetired = errors.New("the table is no longer wanted")
)

// table is the cached rows of one storage within one key expression.
//
// Its rows are in three places. The base is what the build has read, in segments that are sorted by key. Each later
// change is appended to the tail, and clears the live bit of the row that it replaces. When the tail is long enough, it
// is sealed: it becomes a segment after the base.
type table struct {
	partition *Partition
	storage   Storage
	epoch     any
	keys      keyexpr.Expr
	blobs     blobSet

	// life ends when the table is retired, after which no scan finds it. The scans that have it already go on.
	life   context.Context
	retire context.CancelCauseFunc
	// built is closed when the build has ended, with buildErr as its result.
	built    chan struct{}
	buildErr error
	// current is nil until the table is built.
	current atomic.Pointer[snapshot]
	// users counts the scans and the table's own goroutine. The last of them frees the table.
	users  atomic.Int64
	pinned atomic.Int64
	// scanned wakes the table's goroutine.
	scanned chan struct{}

	// The cache's lock guards the next group. Fields grows until the build has started, and then never changes.
	fields  []field
	started bool
	// used is the pool's time of the last scan, and fieldUse has that for each field. UsedAt is the wall-clock time.
	used     uint64
	fieldUse []uint64
	usedAt   time.Time
	// waiting counts the scans that wait for the build, and one more if the table replaces another in the background.
	waiting int
	// replaces is the table that this one retires once it is built. Until that build has ended, the old table has
	// beingReplaced set. It has no pointer back, which would keep the blobs of a failed build in memory.
	replaces      *table
	beingReplaced bool

	// writing is a lock that a waiter can give up on. It guards writer.
	writing chan struct{}
	writer  writer
}

// snapshot is the state of a table at one point of the log. It never changes.
type snapshot struct {
	point change.Point
	parts []part
	// base and baseBytes are the rows that the build has read, and appended counts the rows that came later.
	base, appended int
	baseBytes      int64
	builtAt        time.Time
}

const (
	// maxAge is how long a table is kept without a scan, and also the age from which a scan has it built afresh. So a
	// deleted value leaves the cache within twice this time.
	maxAge = 6 * time.Hour
	// A table is rebuilt when it has appended an eighth of the rows of its base, and at least minAppended. That costs
	// eight rows read for each row written, and scans are slowed by an eighth at most.
	appendedFraction = 8
	minAppended      = 4096
)

// needsRebuild reports whether the table should be built afresh, to be rid of the rows that were replaced.
func (s *snapshot) needsRebuild() bool {
	return s.appended > max(minAppended, s.base/appendedFraction) || time.Since(s.builtAt) > maxAge
}

// indexOf returns the index of a field, or -1.
func (t *table) indexOf(f field) int { return slices.IndexFunc(t.fields, f.equal) }

func (t *table) hasAll(fields []field) bool {
	return !slices.ContainsFunc(fields, func(f field) bool { return t.indexOf(f) < 0 })
}

func (t *table) retired() bool { return t.life.Err() != nil }

// holds reports whether a key belongs in the table.
func (t *table) holds(key string) bool { return t.keys.Matches(key) && t.storage.Answers(key) }

// pin sets the memory of the table that cannot be evicted.
func (t *table) pin(bytes int64) {
	cache := t.partition.cache
	more := bytes - t.pinned.Swap(bytes)
	if more != 0 && cache.pool.pin(more) > cache.pool.limit/2 && more > 0 {
		cache.shedPinned()
	}
}

// release ends one use of the table.
func (t *table) release() {
	if t.users.Add(-1) > 0 {
		return
	}
	if err := t.blobs.close(); err != nil {
		t.partition.cache.logger.Warn("removing a file of the column cache", "error", err)
	}
	t.pin(0)
}
