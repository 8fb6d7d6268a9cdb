package columns

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// maxBuildWorkers bounds the goroutines that builds share.
	maxBuildWorkers = 8
	// memoryPerWorker is about what a worker's buffers take at most: a draft, and what the encoder makes of it. The
	// pool does not count them, so a cache with little memory has fewer workers, but at least two.
	memoryPerWorker = 2 * segmentBytes
)

// Options describe a Cache.
type Options struct {
	// Memory is how many bytes the tables may keep in memory.
	Memory int64
	// Space takes what does not fit. Nothing else may use it.
	Space *spill.Space
	// Cores is the number of the hub's processor cores.
	Cores  int
	Logger *slog.Logger
}

// Cache has the tables of all partitions of a hub, which share its memory and its disk space. It starts no goroutine
// and allocates nothing until the first scan. It is safe for concurrent use.
type Cache struct {
	pool    pool
	space   *spill.Space
	workers int
	logger  *slog.Logger
	cursors cursorPool
	// seed is that of the hashes in Bloom filters.
	seed maphash.Seed

	hits, builds, declines atomic.Int64
	forced                 atomic.Bool
	// chunksRead rises while any build reads rows.
	chunksRead atomic.Int64

	// mu guards the fields below, and some of each table's. It is never held while anything waits.
	mu     sync.Mutex
	tables []*table
	// building counts the builds that have started and not ended, and busyWorkers their workers.
	building, busyWorkers int
	// oversized has the tables for which there has lately been no room.
	oversized []oversized
}

// New returns an empty cache.
func New(options Options) *Cache {
	affordable := int(max(options.Memory/memoryPerWorker, 2))
	return &Cache{
		pool:    pool{limit: options.Memory},
		space:   options.Space,
		workers: min(max(options.Cores, 1), maxBuildWorkers, affordable),
		logger:  options.Logger,
		seed:    maphash.MakeSeed(),
	}
}

// RemoveFiles removes the files that a crash has left. It must be called before the first scan.
func (c *Cache) RemoveFiles() error { return c.space.Clear() }

// Status returns the present figures.
func (c *Cache) Status() wire.ColumnCacheStatus {
	disk := c.space.Usage()
	status := wire.ColumnCacheStatus{
		MemoryLimitBytes: c.pool.limit,
		DiskBytes:        disk.Bytes,
		DiskLimitBytes:   disk.Limit,
		Hits:             c.hits.Load(),
		Builds:           c.builds.Load(),
		Declines:         c.declines.Load(),
	}
	status.MemoryBytes, status.Evictions = c.pool.usage()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tables {
		if t.current.Load() != nil && !t.retired() {
			status.Tables++
			status.Columns += len(t.fields)
		}
	}
	return status
}

// Force makes Source.Has true for all keys, so that queries use the cache even for a few rows. It is for tests, as are
// Clear and Evict.
func (c *Cache) Force(on bool) { c.forced.Store(on) }

// Clear makes the cache cold: the next scan of any keys builds its table afresh.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tables {
		t.retire(errRetired)
	}
}

// Evict moves a fraction of what is in memory to the disk.
func (c *Cache) Evict(fraction float64) { c.pool.shrink(fraction) }

// Log is what a table needs of its partition's log.
type Log interface {
	End() change.Point
	Read(ctx context.Context, after uint64, maxBytes int) ([]*follow.Entry, error)
}

// Partition is the part of a cache that follows one log.
type Partition struct {
	cache *Cache
	log   Log

	life    context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

// Open returns the part of the cache for a log.
func (c *Cache) Open(log Log) *Partition {
	p := &Partition{cache: c, log: log}
	p.life, p.stop = context.WithCancelCause(context.Background())
	return p
}

// Close removes the partition's tables, and waits until none uses the log or a storage. No scan may be running.
func (p *Partition) Close() {
	p.stop(errRetired)
	p.running.Wait()
}
