package pebbledb

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/storage"
)

// Disk is a folder that holds Pebble databases. It also protects them from a full disk.
//
// Pebble cannot continue after a failed write, so it must never see one. Room refuses new writes while a reserve of
// space is still free, and that reserve serves the catalog, deletes and the flushes in progress. If another program
// uses up the reserve too, Pebble's writes wait for space instead of failing. Compactions are the exception and do
// fail: Pebble can abandon a compaction, and one that waited would hold on to the space that it has already used.
type Disk struct {
	dir    string
	fs     vfs.FS
	logger *slog.Logger
	// Resources size the caches, memtables and compactions of the databases that are opened after they are set.
	Resources storage.Resources

	// waiting counts the writes that wait for space.
	waiting atomic.Int32
	closing atomic.Bool

	mu      sync.Mutex
	usage   vfs.DiskUsage
	checked time.Time
}

// NewDisk returns the Disk for the folder dir of fs. It creates the folder if it does not exist.
func NewDisk(fs vfs.FS, dir string, logger *slog.Logger) (*Disk, error) {
	d := newDisk(fs, dir, logger)
	return d, d.makeDir(dir)
}

func newDisk(fs vfs.FS, dir string, logger *slog.Logger) *Disk {
	d := &Disk{dir: dir, logger: logger}
	d.fs = waitingFS{fs, d}
	return d
}

// makeDir creates a folder that only its owner can read, and syncs the parent so that the folder survives a crash.
func (d *Disk) makeDir(dir string) error {
	parent := d.fs.PathDir(dir)
	if _, err := d.fs.Stat(dir); err == nil || parent == dir {
		return err
	}
	if err := errors.Join(d.makeDir(parent), d.fs.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return d.syncDir(parent)
}

func (d *Disk) syncDir(dir string) error {
	f, err := d.fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Usage returns the free and the total bytes of the disk, or zeros if the file system does not report them.
func (d *Disk) Usage() (free, total uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.checked) > 50*time.Millisecond {
		d.usage, _ = d.fs.GetDiskUsage(d.dir)
		d.checked = time.Now()
	}
	return d.usage.AvailBytes, d.usage.TotalBytes
}

// A floor is the fraction of the disk's reserve that one kind of work must leave free. As the disk fills,
// temporary files stop first, then writes, then compactions, and deletes last.
type floor float64

const (
	temporaryFloor  floor = 2
	writeFloor      floor = 1
	compactionFloor floor = 1.0 / 4
	deleteFloor     floor = 1.0 / 8

	maxReserve = 256 << 20
)

func (f floor) bytes(total uint64) int64 {
	return int64(float64(f) * float64(min(total/4, maxReserve)))
}

// spare returns how many free bytes the disk has beyond a floor. The result is negative if it has fewer.
func (d *Disk) spare(f floor) int64 {
	free, total := d.Usage()
	if total == 0 {
		return 1 << 60
	}
	return int64(free) - f.bytes(total)
}

// Spare returns how many more bytes caches and temporary files may take. It leaves the hub's writes some room of their
// own, and is negative if they have less.
func (d *Disk) Spare() int64 { return d.spare(temporaryFloor) }

// Room returns an error while the disk is too full to take writes.
func (d *Disk) Room() error { return d.room(writeFloor) }

func (d *Disk) room(f floor) error {
	if d.spare(f) >= 0 && d.waiting.Load() == 0 {
		return nil
	}
	free, total := d.Usage()
	return fmt.Errorf("the hub's disk is full: %d MiB are free and it keeps %d MiB in reserve; "+
		"writes resume when there is room",
		free>>20, f.bytes(total)>>20)
}

// StopWaiting makes the writes that wait for disk space fail, so that the process can exit.
func (d *Disk) StopWaiting() { d.closing.Store(true) }

// retryWhileFull repeats op for as long as it fails for lack of room.
func (d *Disk) retryWhileFull(op func() error) error {
	full := func(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
	err := op()
	if !full(err) {
		return err
	}
	if d.waiting.Add(1) == 1 {
		d.logger.Error("the disk is full; waiting for room", "dir", d.dir)
	}
	defer d.waiting.Add(-1)
	for full(err) && !d.closing.Load() {
		time.Sleep(100 * time.Millisecond)
		err = op()
	}
	return err
}

// waitingFS is a file system whose writes wait while the disk is full.
type waitingFS struct {
	vfs.FS
	disk *Disk
}

func (p waitingFS) Unwrap() vfs.FS { return p.FS }

func (p waitingFS) open(open func() (vfs.File, error)) (vfs.File, error) {
	var f vfs.File
	err := p.disk.retryWhileFull(func() (err error) {
		f, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return waitingFile{f, p.disk}, nil
}

func (p waitingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionCategory {
		f, err := p.FS.Create(name, category)
		if err != nil {
			return nil, err
		}
		return compactionFile{f, p.disk}, nil
	}
	return p.open(func() (vfs.File, error) { return p.FS.Create(name, category) })
}

func (p waitingFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return p.open(func() (vfs.File, error) { return p.FS.ReuseForWrite(from, to, category) })
}

// waitingFile is a file whose writes wait while the disk is full. It does not retry Sync: after a failed sync the
// kernel may have dropped the dirty pages, and a second sync would report success although the data is lost.
type waitingFile struct {
	vfs.File
	disk *Disk
}

func (f waitingFile) Write(b []byte) (written int, err error) {
	err = f.disk.retryWhileFull(func() error {
		n, err := f.File.Write(b[written:])
		written += n
		return err
	})
	return written, err
}

// compactionCategory is how Pebble labels the files that a compaction writes.
const compactionCategory = "pebble-compaction"

// compactionFile is the output of a compaction. Its writes fail before they use the space reserved for deletes.
type compactionFile struct {
	vfs.File
	disk *Disk
}

func (f compactionFile) Write(b []byte) (int, error) {
	if err := f.disk.room(compactionFloor); err != nil {
		return 0, fmt.Errorf("a compaction is put off: %w", err)
	}
	return f.File.Write(b)
}
