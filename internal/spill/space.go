package spill

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/wire"
)

// Options describe a Space.
type Options struct {
	FS vfs.FS
	// Dir is a folder that nothing else uses. It is created when the first file is.
	Dir string
	// Limit is how many bytes all files may have together.
	Limit int64
	// Spare, if set, returns how many more bytes the disk can give without endangering the hub's writes.
	Spare func() int64
}

// Space is the disk space in which a hub's queries keep temporary files. It is safe for concurrent use.
type Space struct {
	options Options

	files    atomic.Int64
	used     atomic.Int64
	written  atomic.Int64
	refusals atomic.Int64
}

// NewSpace returns a Space, without touching the disk.
func NewSpace(options Options) *Space { return &Space{options: options} }

// InMemory returns a Space whose files are in memory, for tests.
func InMemory(limit int64) *Space {
	return NewSpace(Options{FS: vfs.NewMem(), Dir: "spill", Limit: limit})
}

// Clear removes the files that a crash has left. No file may be in use.
func (s *Space) Clear() error { return s.options.FS.RemoveAll(s.options.Dir) }

// Usage describes how a Space is used.
type Usage struct {
	// Bytes is the size of the files that exist, and Limit is what it may reach.
	Bytes, Limit int64
	// Written counts all bytes that were ever written, and Refusals the writes for which there was no room.
	Written, Refusals int64
}

// Usage returns the present figures.
func (s *Space) Usage() Usage {
	return Usage{Bytes: s.used.Load(), Limit: s.options.Limit, Written: s.written.Load(), Refusals: s.refusals.Load()}
}

var errDiskFull = wire.Errorf(wire.DiskFull,
	"the query needs temporary files, and the hub's disk has no room for them; narrow the query, or free some space")

// reserve takes room for more bytes. Own is what the same sorter or file has already, which tells a query that is too
// large by itself from one that only has to wait for others.
func (s *Space) reserve(more, own int64) error {
	var err error
	switch used := s.used.Add(more); {
	case own+more > s.options.Limit:
		err = wire.Errorf(wire.LimitExceeded, "the query needs more temporary files than the hub's spill_limit of "+
			"%d MiB allows; narrow the query, or raise that setting", s.options.Limit>>20)
	case used > s.options.Limit:
		err = wire.Errorf(wire.Overloaded, "the temporary files of the running queries have reached the hub's "+
			"spill_limit of %d MiB; try again shortly, or raise that setting", s.options.Limit>>20)
	case s.options.Spare != nil && s.options.Spare() < more:
		err = errDiskFull
	default:
		return nil
	}
	s.used.Add(-more)
	s.refusals.Add(1)
	return err
}

// File is a temporary file. One goroutine at a time appends to it, and any number may meanwhile read what is there.
type File struct {
	space *Space
	// owned counts the bytes in all files of the same sorter, or else in this file alone.
	owned  *atomic.Int64
	path   string
	handle vfs.File
	size   int64
}

// Create returns a new, empty file, which the caller must Remove.
func (s *Space) Create() (*File, error) { return s.create(new(atomic.Int64)) }

func (s *Space) create(owned *atomic.Int64) (*File, error) {
	fs := s.options.FS
	if err := fs.MkdirAll(s.options.Dir, 0o700); err != nil {
		return nil, diskError(err)
	}
	path := fs.PathJoin(s.options.Dir, strconv.FormatInt(s.files.Add(1), 10))
	handle, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, diskError(err)
	}
	return &File{space: s, owned: owned, path: path, handle: handle}, nil
}

// Append writes data at the end of the file. It may overwrite data, as a vfs.File may. After an error, nothing
// more may be appended.
func (f *File) Append(data []byte) error {
	size := int64(len(data))
	if err := f.space.reserve(size, f.owned.Load()); err != nil {
		return err
	}
	f.size += size
	f.owned.Add(size)
	f.space.written.Add(size)
	if _, err := f.handle.Write(data); err != nil {
		return diskError(err)
	}
	return nil
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.handle.ReadAt(p, offset) }

// Remove deletes the file, and gives its room back.
func (f *File) Remove() error {
	closeErr := f.handle.Close()
	removeErr := f.space.options.FS.Remove(f.path)
	f.owned.Add(-f.size)
	f.space.used.Add(-f.size)
	return errors.Join(closeErr, removeErr)
}

func diskError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errDiskFull
	}
	return fmt.Errorf("a query's temporary file: %w", err)
}
