package columns

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// fileHeader starts each file, and has the version of its format. The blobs follow, without framing.
	fileHeader = "freshet columns 1\n"
	// pageBytes is how many bytes of a blob one checksum covers. It is the least that a read fetches.
	pageBytes = 4096
)

var (
	errDamaged = errors.New("a file of the column cache is damaged")
	errRemoved = errors.New("the table was removed")
)

// file holds the evicted blobs of one table. It is created by the first write, and only this process reads it.
type file struct {
	space *spill.Space

	mu sync.Mutex
	// handle does not change after the first write, so a reader that has an extent may use it without the lock.
	handle *spill.File
	size   int64
	// err is why the file takes no more writes.
	err error
}

// extent is where a blob is in a file. The checksums stay in memory, so they also reveal a page that is intact but
// belongs elsewhere.
type extent struct {
	offset    int64
	size      int
	checksums []uint32
}

func checksum(page []byte) uint32 { return crc32.Checksum(page, crc32.MakeTable(crc32.Castagnoli)) }

func (f *file) write(data []byte) (*extent, error) {
	written := &extent{size: len(data)}
	for page := range slices.Chunk(data, pageBytes) {
		written.checksums = append(written.checksums, checksum(page))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil && f.handle == nil {
		f.err = f.create()
	}
	if f.err == nil {
		// Append may overwrite its argument, which scans may be reading.
		f.err = f.handle.Append(slices.Clone(data))
	}
	if f.err != nil {
		return nil, explainRefusal(f.err)
	}
	written.offset = f.size
	f.size += int64(len(data))
	return written, nil
}

// explainRefusal rewords the errors of package spill, whose advice is for the temporary files of a query.
func explainRefusal(err error) error {
	switch wire.CodeOf(err) {
	case wire.LimitExceeded, wire.Overloaded:
		return errors.New("its files have reached their limit, which rises with the setting memory")
	case wire.DiskFull:
		return errors.New("the disk is nearly full")
	}
	return err
}

func (f *file) create() (err error) {
	if f.handle, err = f.space.Create(); err != nil {
		return err
	}
	f.size = int64(len(fileHeader))
	return f.handle.Append([]byte(fileHeader))
}

// read returns a range of a blob's bytes, in the buffer.
func (f *file) read(e *extent, from, to int, spare *buffer) ([]byte, error) {
	if from == to {
		return nil, nil
	}
	first := from / pageBytes
	start := first * pageBytes
	end := min((to+pageBytes-1)/pageBytes*pageBytes, e.size)
	data := spare.take(end - start)
	if n, err := f.handle.ReadAt(data, e.offset+int64(start)); n < len(data) {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	checksums := e.checksums[first:]
	for page := range slices.Chunk(data, pageBytes) {
		if checksum(page) != checksums[0] {
			return nil, errDamaged
		}
		checksums = checksums[1:]
	}
	return data[from-start : to-start], nil
}

func (f *file) remove() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = errRemoved
	if f.handle == nil {
		return nil
	}
	return f.handle.Remove()
}
