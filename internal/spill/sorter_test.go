package spill_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

type record struct{ key, value string }

func compareRecords(a, b record) int {
	if a.key != b.key {
		return strings.Compare(a.key, b.key)
	}
	return strings.Compare(a.value, b.value)
}

// randomRecords returns records whose keys repeat, share long prefixes, and differ only in trailing zeros.
func randomRecords(n int) []record {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	prefixes := []string{"", "orders/", strings.Repeat("p", 300), strings.Repeat("\xff", 16)}
	records := make([]record, n)
	for i := range records {
		key := []byte(prefixes[random.IntN(len(prefixes))])
		for range random.IntN(12) {
			key = append(key, "\x00\x00a\xff"[random.IntN(4)])
		}
		records[i] = record{string(key), fmt.Sprint(i)}
		if random.IntN(2000) == 0 {
			records[i].value = strings.Repeat("v", 300<<10)
		}
	}
	return records
}

func readAll(t *testing.T, sorter *spill.Sorter) (records []record) {
	t.Helper()
	it, err := sorter.Sort(t.Context())
	testkit.Must(t, err)
	for it.Next() {
		records = append(records, record{string(it.Key()), string(it.Value())})
	}
	testkit.Must(t, it.Err())
	return records
}

func TestRecordsComeInKeyOrderWithAnyMemory(t *testing.T) {
	const workers = 3
	cases := []struct{ records, memory int }{{0, 1}, {200, 1}, {9000, 100 << 10}, {9000, 2 << 20}, {9000, 1 << 30}}
	for _, c := range cases {
		space := spill.InMemory(1 << 30)
		sorter := space.NewSorter(c.memory, workers)
		want := randomRecords(c.records)
		var adding sync.WaitGroup
		for worker := range workers {
			adding.Go(func() {
				for i := worker; i < len(want); i += workers {
					if err := sorter.Add(worker, []byte(want[i].key), []byte(want[i].value)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		adding.Wait()
		slices.SortFunc(want, compareRecords)
		for pass := range 2 {
			got := readAll(t, sorter)
			inOrder := slices.IsSortedFunc(got, func(a, b record) int { return strings.Compare(a.key, b.key) })
			slices.SortFunc(got, compareRecords)
			if !inOrder || !slices.Equal(got, want) {
				t.Errorf("%+v, pass %d: got %d records, in order: %v", c, pass, len(got), inOrder)
			}
		}
		if spills := c.records > 0 && c.memory < 1<<30; sorter.Spilled() != spills {
			t.Errorf("%+v: spilled: %v", c, sorter.Spilled())
		}
		testkit.Must(t, sorter.Close())
		if left := space.Usage().Bytes; left != 0 {
			t.Errorf("%+v: %d bytes are left", c, left)
		}
	}
}

// Keys that come in ascending stretches, or from sources that seldom overlap, take shortcuts in the sort and the merge.
func TestAscendingStretchesComeInKeyOrder(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		sorter := spill.InMemory(1<<30).NewSorter(64<<10<<(seed%6), 2)
		prefix := strings.Repeat("k", random.IntN(30))
		var want []string
		for range 1 + random.IntN(12) {
			worker := random.IntN(2)
			n := random.IntN(20) * 1000
			for range 1 + random.IntN(2000) {
				n += random.IntN(3)
				key := fmt.Sprintf("%s%06d", prefix, n)
				want = append(want, key)
				testkit.Must(t, sorter.Add(worker, []byte(key), []byte(key)))
			}
		}
		slices.Sort(want)
		hasKey := func(r record, key string) bool { return r == record{key, key} }
		if !slices.EqualFunc(readAll(t, sorter), want, hasKey) {
			t.Errorf("seed %d: the records are not those that were added, in order", seed)
		}
		testkit.Must(t, sorter.Close())
	}
}

func TestKeysThatDifferInFewBitsComeInOrder(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 2))
		sorter := spill.InMemory(1<<30).NewSorter(1<<30, 1)
		template := []byte("2025-06-15T10:00:00.000000000Z\x00\x00orders/1")
		varying := make([]byte, len(template))
		for range random.IntN(16) {
			varying[random.IntN(len(varying))] = byte(random.IntN(256) >> random.IntN(8))
		}
		var want []record
		for range 500 {
			key := bytes.Clone(template[:len(template)-random.IntN(1+int(seed)%len(template))])
			for i := range key {
				key[i] ^= varying[i] & byte(random.IntN(256))
			}
			want = append(want, record{key: string(key)})
			testkit.Must(t, sorter.Add(0, key, nil))
		}
		slices.SortFunc(want, compareRecords)
		if !slices.Equal(readAll(t, sorter), want) {
			t.Errorf("seed %d: the records are not those that were added, in order", seed)
		}
		testkit.Must(t, sorter.Close())
	}
}

func TestARecordOfAnySizeIsReadBack(t *testing.T) {
	sizes := []int{0, 1, 127, 128, 129, 255, 256, 16383, 16384}
	for _, keySize := range sizes {
		for _, valueSize := range sizes {
			key := bytes.Repeat([]byte{0xfe}, keySize)
			value := bytes.Repeat([]byte{0xff}, valueSize)
			gotKey, gotValue, rest := spill.CutRecord(append(spill.AppendRecord(nil, key, value), 0x81))
			if !bytes.Equal(gotKey, key) || !bytes.Equal(gotValue, value) || len(rest) != 1 {
				t.Errorf("sizes %d and %d came back as %d and %d", keySize, valueSize, len(gotKey), len(gotValue))
			}
		}
	}
}

func fill(sorter *spill.Sorter, kilobytes int) error {
	for i := range kilobytes {
		if err := sorter.Add(0, fmt.Append(nil, i), make([]byte, 1000)); err != nil {
			return err
		}
	}
	return nil
}

func TestARefusalSaysWhatHasRunOut(t *testing.T) {
	spare := int64(1 << 30)
	space := spill.NewSpace(spill.Options{
		FS:    vfs.NewMem(),
		Dir:   "spill",
		Limit: 1 << 20,
		Spare: func() int64 { return spare },
	})
	refused := func(kilobytes int, want wire.Code) {
		t.Helper()
		sorter := space.NewSorter(10<<10, 1)
		defer sorter.Close()
		if err := fill(sorter, kilobytes); wire.CodeOf(err) != want {
			t.Errorf("got %v, want the code %s", err, want)
		}
	}
	refused(2000, wire.LimitExceeded)
	other := space.NewSorter(10<<10, 1)
	testkit.Must(t, fill(other, 800))
	refused(800, wire.Overloaded)
	testkit.Must(t, other.Close())
	spare = 0
	refused(100, wire.DiskFull)
	if usage := space.Usage(); usage.Bytes != 0 || usage.Refusals != 3 {
		t.Errorf("the usage is %+v", usage)
	}
}

func TestNoFileOutlivesItsSorterOrTheNextStart(t *testing.T) {
	options := spill.Options{FS: vfs.Default, Dir: filepath.Join(t.TempDir(), "spill"), Limit: 1 << 30}
	files := func() int {
		entries, _ := os.ReadDir(options.Dir)
		return len(entries)
	}
	space := spill.NewSpace(options)
	closed := space.NewSorter(10<<10, 1)
	crashed := space.NewSorter(10<<10, 1)
	defer crashed.Close()
	testkit.Must(t, errors.Join(fill(closed, 100), fill(crashed, 100)))
	if got := len(readAll(t, closed)); got != 100 {
		t.Errorf("read %d records", got)
	}
	testkit.Must(t, closed.Close())
	if files() != 1 {
		t.Errorf("%d files are there, want only that of the open sorter", files())
	}
	testkit.Must(t, spill.NewSpace(options).Clear())
	if files() != 0 {
		t.Errorf("%d files are left after a start", files())
	}
}

func TestAMergeStopsWithItsContext(t *testing.T) {
	sorter := spill.InMemory(1<<30).NewSorter(1<<20, 1)
	defer sorter.Close()
	testkit.Must(t, fill(sorter, 3000))
	ctx, cancel := context.WithCancel(t.Context())
	it, err := sorter.Sort(ctx)
	testkit.Must(t, err)
	read := 0
	for it.Next() {
		read++
		cancel()
	}
	cancel()
	if !errors.Is(it.Err(), context.Canceled) || read == 3000 {
		t.Errorf("read %d records, and ended with %v", read, it.Err())
	}
}

func BenchmarkAMillionRows(b *testing.B) {
	space := spill.NewSpace(spill.Options{FS: vfs.Default, Dir: b.TempDir(), Limit: 1 << 30})
	value := bytes.Repeat([]byte("v"), 120)
	random := rand.New(rand.NewPCG(1, 2))
	keys := make([][]byte, 1e6)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "orders/%012x", random.Uint64()>>16)
	}
	for b.Loop() {
		sorter := space.NewSorter(16<<20, 2)
		for i, key := range keys {
			if err := sorter.Add(i/4096%2, key, value); err != nil {
				b.Fatal(err)
			}
		}
		it, err := sorter.Sort(b.Context())
		testkit.Must(b, err)
		for it.Next() {
			value[0] = it.Value()[0]
		}
		testkit.Must(b, sorter.Close())
	}
}
