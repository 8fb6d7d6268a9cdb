package columns

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestATableLargerThanTheMemoryKeepsThePartThatFits(t *testing.T) {
	const memory = 400 << 10
	r := newRig(t, memory, 1<<30)
	r.load(3*segmentRows, numbered)
	q := request("t/*", "n", "s")
	r.check(q)
	r.check(q)
	before := r.cache.Status()
	r.commit(put("t/7", `{"n": 1}`))
	r.check(q)
	after := r.cache.Status()
	if after.MemoryBytes > memory || after.MemoryBytes < memory/2 || after.DiskBytes < memory {
		t.Errorf("the cache is at %+v", after)
	}
	testkit.Equal(t, after.Builds, 1)
	if after.Evictions > before.Evictions+1 {
		t.Errorf("a repeated scan has evicted %d blobs", after.Evictions-before.Evictions)
	}
}

func TestATableThatFitsNowhereIsDeclinedAndNotTriedAgain(t *testing.T) {
	r := newRig(t, 200<<10, 100<<10)
	r.load(segmentRows, numbered)
	for range 2 {
		_, err := r.scan(t.Context(), request("t/*", "n", "s"))
		testkit.Equal(t, errors.Is(err, batch.ErrDeclined), true)
	}
	testkit.Equal(t, r.scanCount(), 1)
	r.check(request("t/1$*", "n"))
}

// evicted returns a rig whose table is all in a file, and the path of that file.
func evicted(t *testing.T) (r *rig, path string) {
	r = newRig(t, 64<<20, 1<<30)
	r.load(1000, numbered)
	r.check(request("t/*", "s"))
	r.cache.Evict(1)
	names, err := r.fs.List("columns")
	testkit.Must(t, err)
	testkit.Equal(t, len(names), 1)
	return r, "columns/" + names[0]
}

func damage(t *testing.T, fs vfs.FS, path string) {
	file, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	testkit.Must(t, err)
	info, err := file.Stat()
	testkit.Must(t, err)
	for offset := int64(len(fileHeader)); offset < info.Size(); offset += 500 {
		_, err = file.WriteAt([]byte{0xfe}, offset)
		testkit.Must(t, err)
	}
	testkit.Must(t, file.Close())
}

func TestADeletedFileChangesNoAnswer(t *testing.T) {
	r, _ := evicted(t)
	testkit.Must(t, r.fs.RemoveAll("columns"))
	r.check(request("t/*", "s"))
}

func TestADamagedFileRestartsTheScan(t *testing.T) {
	r, path := evicted(t)
	damage(t, r.fs, path)
	_, err := r.scan(t.Context(), request("t/*", "s"))
	testkit.Equal(t, errors.Is(err, batch.ErrRestart), true)
	r.check(request("t/*", "s"))
}

func TestDamageThatIsFoundBeforeTheScanIsRepairedUnseen(t *testing.T) {
	r, path := evicted(t)
	damage(t, r.fs, path)
	r.commit(put("t/5", "{}"))
	r.check(request("t/*", "s"))
	testkit.Equal(t, r.scanCount(), 2)
}
