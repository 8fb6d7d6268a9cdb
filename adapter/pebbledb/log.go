package pebbledb

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

// The log's keys. Entries sort before the rest and tables are split between
// them, so that a table of entries overlaps nothing and is never rewritten.
//
//	'e' index(8) -> version(12) offset(8) data, up to chunkBytes of it
//	'e' index(8) chunk(2) chunks(2) -> more of the data, with the chunks counted from 0
//	'k' key      -> a catalog record
//	'm'          -> format(1) id(8) index(8) version(12) offset(8) of the base
const (
	entryTag   = 'e'
	catalogTag = 'k'
	logMetaKey = "m"

	logFolder  = "log"
	logFormat  = 1
	headerSize = change.VersionSize + 8
	keySize    = 1 + 8
	// chunkBytes limits the size of one Pebble value, because Pebble makes four copies of a value as it writes a
	// table. A larger entry is split into chunks.
	chunkBytes = 1 << 20
)

// Log is the commitlog.Log of a single hub. It writes each group of entries, together with their catalog records,
// as one synced Pebble batch.
type Log struct {
	disk    *Disk
	db      *pebble.DB
	lock    *pebble.Lock
	id      uint64
	pins    pins
	metrics metricsSampler

	mu         sync.Mutex
	base, head commitlog.Point
}

// OpenLog opens the log in the disk's subfolder "log", and creates it if there is none. The Log holds the lock that
// keeps a second hub out of the folder.
func OpenLog(disk *Disk) (*Log, error) {
	if err := disk.refuseUnfinished(); err != nil {
		return nil, err
	}
	dir := disk.fs.PathJoin(disk.dir, logFolder)
	if err := disk.makeDir(dir); err != nil {
		return nil, err
	}
	lock, err := pebble.LockDirectory(dir, disk.fs)
	if err != nil {
		return nil, fmt.Errorf("%s is in use by another hub, or cannot be written (%w); "+
			"stop that hub, or choose another folder with --data", disk.dir, err)
	}
	opts := disk.logOptions()
	opts.Lock = lock
	opts.Cache = pebble.NewCache(int64(disk.Resources.Scale(8 << 20)))
	defer opts.Cache.Unref() // The database has its own reference.
	l := &Log{disk: disk, lock: lock, metrics: metricsSampler{cache: opts.Cache}}
	if l.db, err = pebble.Open(dir, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("the log in %s: %w", dir, err), lock.Close())
	}
	l.metrics.sample(l.db)
	if err := l.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("the log in %s: %w", dir, err), l.Close())
	}
	return l, nil
}

func (d *Disk) logOptions() *pebble.Options {
	opts := d.options()
	opts.MemTableSize = d.memTableSize(8 << 20)
	opts.MemTableStopWritesThreshold = 4
	opts.L0StopWritesThreshold = 1000
	// Compression would gain little: the log's size limit counts uncompressed bytes, and most entries are trimmed
	// without ever being read from the disk.
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	// The catalog is read by key, and each such read of a large catalog fetches and checks a whole block.
	for i := range opts.Levels {
		opts.Levels[i].BlockSize = 4 << 10
	}
	opts.Experimental.SpanPolicyFunc = func(start []byte) (_ pebble.SpanPolicy, end []byte, _ error) {
		if len(start) == 0 || start[0] < catalogTag {
			end = []byte{catalogTag}
		}
		return pebble.SpanPolicy{}, end, nil
	}
	return opts
}

func (l *Log) load() error {
	meta, err := get(l.db, []byte(logMetaKey))
	if err != nil {
		return err
	}
	if meta == nil {
		l.id = newLogID()
		return l.storeBase(commitlog.Point{})
	}
	if l.id, l.base, err = decodeLogMeta(meta); err != nil {
		return err
	}
	it, err := l.db.NewIter(nil)
	if err != nil {
		return err
	}
	l.head = lastPoint(it, l.base)
	return it.Close()
}

// lastPoint returns the point of the log's last entry, or base if the log is empty. The caller must check the
// iterator's error.
func lastPoint(it *pebble.Iterator, base commitlog.Point) commitlog.Point {
	for more := it.SeekLT(entryKey(math.MaxUint64)); more; more = it.Prev() {
		if len(it.Key()) != keySize {
			continue
		}
		if value, err := it.ValueAndErr(); err == nil {
			return decodePoint(it.Key()[1:], value)
		}
		break
	}
	return base
}

func newLogID() uint64 {
	var id [8]byte
	rand.Read(id[:])
	return binary.BigEndian.Uint64(id[:]) | 1
}

func encodeLogMeta(id uint64, base commitlog.Point) []byte {
	meta := binary.BigEndian.AppendUint64([]byte{logFormat}, id)
	meta = binary.BigEndian.AppendUint64(meta, base.Index)
	return appendHeader(meta, base)
}

func decodeLogMeta(meta []byte) (id uint64, base commitlog.Point, err error) {
	switch {
	case len(meta) > 0 && meta[0] != logFormat:
		return 0, base, fmt.Errorf("it has format %d, which needs a newer Freshet", meta[0])
	case len(meta) != 1+8+8+headerSize:
		return 0, base, change.ErrCorrupt
	}
	return binary.BigEndian.Uint64(meta[1:]), decodePoint(meta[9:], meta[17:]), nil
}

func (l *Log) storeBase(base commitlog.Point) error {
	return l.db.Set([]byte(logMetaKey), encodeLogMeta(l.id, base), pebble.Sync)
}

func entryKey(index uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, keySize), entryTag), index)
}

func appendHeader(dst []byte, p commitlog.Point) []byte {
	return binary.BigEndian.AppendUint64(p.Version.AppendBytes(dst), uint64(p.Offset))
}

func decodePoint(index, header []byte) commitlog.Point {
	return commitlog.Point{
		Index:   binary.BigEndian.Uint64(index),
		Version: change.VersionFromBytes(header),
		Offset:  int64(binary.BigEndian.Uint64(header[change.VersionSize:])),
	}
}

// ID implements commitlog.Log.
func (l *Log) ID() uint64 { return l.id }

// Bounds implements commitlog.Log.
func (l *Log) Bounds() (base, head commitlog.Point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.base, l.head
}

// Room implements commitlog.Log.
func (l *Log) Room() error { return l.disk.Room() }

// RoomToDelete implements commitlog.OnDisk.
func (l *Log) RoomToDelete() error { return l.disk.room(deleteFloor) }

var _ commitlog.OnDisk = (*Log)(nil)

// Capacity implements commitlog.OnDisk. It counts the trimmed files that Pebble has yet to delete as free space.
// Otherwise each trim would make the disk look smaller, which would cause another trim.
func (l *Log) Capacity() int64 {
	base, head := l.Bounds()
	tables := l.db.Metrics().Table
	return head.Offset - base.Offset + int64(tables.ObsoleteSize+tables.ZombieSize) + l.disk.spare(writeFloor)
}

// Append implements commitlog.Log.
func (l *Log) Append(_ context.Context, entries []commitlog.Entry) error {
	l.metrics.sample(l.db)
	size := 0
	for _, e := range entries {
		size += len(e.Data)
		for _, r := range e.Catalog {
			size += len(r.Key) + len(r.Value)
		}
	}
	batch := newBatch(l.db, size)
	defer batch.Close()
	for _, e := range entries {
		if err := errors.Join(setEntry(batch, e), setRecords(batch, e.Catalog)); err != nil {
			return err
		}
	}
	if err := commit(l.db, batch, pebble.Sync); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.head = entries[len(entries)-1].Point
	return nil
}

func setEntry(batch *pebble.Batch, e commitlog.Entry) error {
	op := batch.SetDeferred(keySize, headerSize+min(len(e.Data), chunkBytes))
	copy(op.Key, entryKey(e.Index))
	copy(op.Value[len(appendHeader(op.Value[:0], e.Point)):], e.Data)
	err := op.Finish()
	chunks := (len(e.Data) + chunkBytes - 1) / chunkBytes
	for i := 1; i < chunks && err == nil; i++ {
		key := binary.BigEndian.AppendUint16(entryKey(e.Index), uint16(i))
		key = binary.BigEndian.AppendUint16(key, uint16(chunks))
		err = batch.Set(key, e.Data[i*chunkBytes:min(len(e.Data), (i+1)*chunkBytes)], nil)
	}
	return err
}

// Read implements commitlog.Log. It never reads past the head, because Pebble makes a batch visible before the
// batch is synced.
func (l *Log) Read(ctx context.Context, after uint64, maxBytes int) (entries []commitlog.Entry, err error) {
	_, head := l.Bounds()
	if after >= head.Index {
		return nil, nil
	}
	err = iterate(ctx, l.db, entryKey(after+1), entryKey(head.Index+1), false, func(key, value []byte) (bool, error) {
		if len(key) == keySize {
			if len(entries) > 0 && maxBytes <= 0 {
				return false, nil
			}
			entries = append(entries, commitlog.Entry{
				Point: decodePoint(key[1:], value),
				Data:  bytes.Clone(value[headerSize:]),
			})
			maxBytes -= len(value) - headerSize
			return maxBytes > 0 || len(value) == headerSize+chunkBytes, nil
		}
		chunk := int(binary.BigEndian.Uint16(key[keySize:]))
		chunks := int(binary.BigEndian.Uint16(key[keySize+2:]))
		if len(entries) == 0 || len(entries[len(entries)-1].Data) != chunk*chunkBytes {
			return false, change.ErrCorrupt
		}
		data := &entries[len(entries)-1].Data
		*data = append(slices.Grow(*data, (chunks-chunk)*len(value)), value...)
		maxBytes -= len(value)
		return maxBytes > 0 || chunk+1 < chunks, nil
	})
	base, _ := l.Bounds()
	switch {
	case after < base.Index:
		return nil, commitlog.ErrTrimmed
	case err != nil:
		return nil, fmt.Errorf("reading the log: %w", err)
	case len(entries) == 0 || entries[len(entries)-1].Index != after+uint64(len(entries)):
		return nil, fmt.Errorf("the log lacks entries after %d: %w", after, change.ErrCorrupt)
	}
	return entries, nil
}

// Trim implements commitlog.Log.
func (l *Log) Trim(ctx context.Context, base commitlog.Point) error {
	if err := l.storeBase(base); err != nil {
		return err
	}
	l.mu.Lock()
	l.base = base
	l.mu.Unlock()
	return l.db.Excise(ctx, pebble.KeyRange{Start: entryKey(0), End: entryKey(base.Index + 1)})
}

// Get implements commitlog.Catalog.
func (l *Log) Get(key string) ([]byte, error) { return get(l.db, tagged(catalogTag, key)) }

// Scan implements commitlog.Catalog.
func (l *Log) Scan(span commitlog.Span, yield func(commitlog.Record) bool) error {
	return scanRecords(l.db, span, yield)
}

// Close implements commitlog.Log.
func (l *Log) Close() error {
	l.metrics.stop()
	return errors.Join(l.pins.close(), l.db.Close(), l.lock.Close())
}
