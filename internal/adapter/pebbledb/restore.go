package pebbledb

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

const (
	// unfinishedFile is in a data folder from before a restore writes to it until
	// all of that is durable.
	unfinishedFile = "RESTORING"

	restoreBatchBytes = 1 << 20
	// mostTextBytes is past any key or value that the hub writes.
	mostTextBytes = 1 << 30
)

func (d *Disk) refuseUnfinished() error {
	if _, err := d.fs.Stat(d.fs.PathJoin(d.dir, unfinishedFile)); err == nil {
		return fmt.Errorf("%s holds a restore that has not finished; if none is running, empty the folder and restore again", d.dir)
	}
	return nil
}

// Relog says how a restore makes a new log of the old one.
type Relog struct {
	// Distinct reports whether an id that was drawn is far enough from the old one.
	Distinct func(old, drawn uint64) bool
	// Mark returns a storage's mark for the new log.
	Mark func(mark storage.Mark, old, drawn uint64) storage.Mark
}

// Restore reads a Snapshot into the empty folder of a volume's disk, as a log with
// a new id. After an error the folder is empty again, and after a crash no log
// opens in it.
func Restore(ctx context.Context, volume *Volume, snapshot io.Reader, relog Relog) (id uint64, err error) {
	d := volume.disk
	claim, err := d.claim()
	if err != nil {
		return 0, err
	}
	r := &restorer{Relog: relog, volume: volume, from: bufio.NewReaderSize(snapshot, 64<<10)}
	if err = errors.Join(r.run(ctx), claim.Close()); err != nil {
		if left := errors.Join(d.fs.RemoveAll(d.fs.PathJoin(d.dir, logFolder)), d.fs.RemoveAll(volume.dir)); left != nil {
			return 0, errors.Join(err, left)
		}
	}
	return r.drawn, errors.Join(err, d.fs.Remove(d.fs.PathJoin(d.dir, unfinishedFile)), d.syncDir(d.dir))
}

// claim marks an empty folder as that of a restore.
func (d *Disk) claim() (io.Closer, error) {
	if err := d.refuseUnfinished(); err != nil {
		return nil, err
	}
	names, err := d.fs.List(d.dir)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return nil, fmt.Errorf("%s is not empty, and a restore replaces nothing; move it away, or choose another folder with --data", d.dir)
	}
	path := d.fs.PathJoin(d.dir, unfinishedFile)
	file, err := d.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Sync(), file.Close(), d.syncDir(d.dir)); err != nil {
		return nil, err
	}
	return d.fs.Lock(path)
}

type restorer struct {
	Relog
	volume     *Volume
	from       *bufio.Reader
	old, drawn uint64
	key, value []byte
}

func (r *restorer) run(ctx context.Context) error {
	d := r.volume.disk
	if err := r.database(ctx, d.fs.PathJoin(d.dir, logFolder), d.logOptions(), logMetaKey, r.logMeta); err != nil {
		return fmt.Errorf("the log: %w", err)
	} else if r.drawn == 0 {
		return fmt.Errorf("the log: %w", change.ErrCorrupt)
	}
	for {
		text, err := r.text(nil)
		if err != nil || len(text) == 0 {
			return err
		}
		name := string(text)
		if !filepath.IsLocal(name) || filepath.Base(name) != name {
			return fmt.Errorf("the name of a storage: %w", change.ErrCorrupt)
		}
		if err := r.database(ctx, d.fs.PathJoin(r.volume.dir, name), r.volume.options(), storageMetaKey, r.storageMeta); err != nil {
			return fmt.Errorf("storage %q: %w", name, err)
		}
	}
}

func (r *restorer) logMeta(stored []byte) ([]byte, error) {
	old, base, err := decodeLogMeta(stored)
	for r.old = old; r.drawn == 0 || !r.Distinct(old, r.drawn); {
		r.drawn = newLogID()
	}
	return encodeLogMeta(r.drawn, base), err
}

func (r *restorer) storageMeta(stored []byte) ([]byte, error) {
	m, err := decodeMeta(stored)
	if err != nil {
		return nil, err
	}
	for i, mark := range m.Marks {
		m.Marks[i] = r.Mark(mark, r.old, r.drawn)
	}
	return json.Marshal(m)
}

// database makes one from the pairs that come next, with its meta passed through edit.
func (r *restorer) database(ctx context.Context, dir string, opts *pebble.Options, metaKey string, edit func([]byte) ([]byte, error)) (err error) {
	if err := r.volume.disk.makeDir(dir); err != nil {
		return err
	}
	opts.DisableWAL, opts.ErrorIfExists = true, true
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return err
	}
	batch := newBatch(db, restoreBatchBytes)
	defer func() { err = errors.Join(err, batch.Close(), db.Close()) }()
	for more := true; more; batch.Reset() {
		if more, err = r.fill(batch, metaKey, edit); err != nil {
			return err
		}
		if r.volume.disk.Room() != nil {
			return errors.New("the disk is too full; make room, or choose another folder with --data")
		}
		if err := errors.Join(ctx.Err(), commit(db, batch, pebble.NoSync)); err != nil {
			return err
		}
	}
	return db.Flush()
}

func (r *restorer) fill(batch *pebble.Batch, metaKey string, edit func([]byte) ([]byte, error)) (more bool, err error) {
	for err == nil && batch.Len() < restoreBatchBytes {
		if r.key, err = r.text(r.key); err != nil || len(r.key) == 0 {
			return false, err
		}
		if r.value, err = r.text(r.value); err == nil && string(r.key) == metaKey {
			r.value, err = edit(r.value)
		}
		if err == nil {
			err = batch.Set(r.key, r.value, nil)
		}
	}
	return true, err
}

func (r *restorer) text(buffer []byte) ([]byte, error) {
	size, err := binary.ReadUvarint(r.from)
	if err == nil && size > mostTextBytes {
		err = change.ErrCorrupt
	}
	if err == nil {
		buffer = slices.Grow(buffer[:0], int(size))[:size]
		_, err = io.ReadFull(r.from, buffer)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return buffer, err
}
