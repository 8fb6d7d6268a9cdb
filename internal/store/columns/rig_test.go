package columns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/batch"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
)

// origin is a log and a storage that has always applied all of it. Its scans have no snapshot.
type origin struct {
	storage.Driver
	clock *change.Clock
	// splits are the keys at which a build cuts its range.
	splits []string
	// onRow, if set, is called before each row of a scan.
	onRow func(ctx context.Context, number int)

	mu      sync.Mutex
	rows    map[string]change.Change
	entries []*follow.Entry
	trimmed uint64
	state   State
	scans   int
}

func newOrigin() *origin {
	return &origin{clock: change.NewClock(2, time.Now), rows: map[string]change.Change{}, state: State{Epoch: 0}}
}

func put(key, value string) change.Change {
	return change.Change{Op: change.Put, Key: key, Value: []byte(value), JSON: rawjson.Valid([]byte(value))}
}

// commit logs and stores some changes. It gives a version to each that has none.
func (o *origin) commit(changes ...change.Change) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range changes {
		c := &changes[i]
		if c.Version.IsZero() {
			c.Version = o.clock.Reserve(1)
		}
		if c.Version.After(o.rows[c.Key].Version) {
			o.rows[c.Key] = *c
		}
	}
	commit := &change.Commit{Changes: changes}
	o.state.Applied.Index++
	o.state.Applied.Offset += int64(commit.Size())
	o.entries = append(o.entries, follow.NewEntry(o.state.Applied, commit, commit.Size()))
}

// load commits the keys t/0 and so on.
func (o *origin) load(rows int, value func(row int) string) {
	var changes []change.Change
	for row := range rows {
		changes = append(changes, put(fmt.Sprint("t/", row), value(row)))
	}
	o.commit(changes...)
}

func (o *origin) edit(edit func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit()
}

func (o *origin) trim() { o.edit(func() { o.trimmed = o.state.Applied.Index }) }

// purge removes all tombstones.
func (o *origin) purge() {
	o.edit(func() {
		maps.DeleteFunc(o.rows, func(_ string, row change.Change) bool { return row.Op != change.Put })
		o.state.Purges++
		o.state.PurgedBefore = o.clock.Reserve(1).Wall()
	})
}

// repair stores a row without logging it.
func (o *origin) repair(row change.Change) {
	o.edit(func() {
		row.Version = o.clock.Reserve(1)
		o.rows[row.Key] = row
		o.state.Epoch = o.state.Epoch.(int) + 1
	})
}

func (o *origin) scanCount() (scans int) {
	o.edit(func() { scans = o.scans })
	return scans
}

func (o *origin) Answers(key string) bool { return !strings.HasSuffix(key, "/elsewhere") }

func (o *origin) State() (state State) {
	o.edit(func() { state = o.state })
	return state
}

func (o *origin) Read(_ context.Context, _ uint64, read func(storage.Driver) (storage.Marks, error)) (State, error) {
	state := o.State()
	_, err := read(o)
	return state, err
}

func (o *origin) Marks(context.Context) (storage.Marks, error) { return nil, nil }

func (o *origin) Scan(ctx context.Context, plan storage.Plan, yield func(*change.Change) bool) (storage.Report, error) {
	if plan.Split > 0 {
		return storage.Report{Splits: o.splits}, nil
	}
	var keys []string
	o.edit(func() {
		o.scans++
		keys = slices.Sorted(maps.Keys(o.rows))
	})
	for i, key := range keys {
		if o.onRow != nil {
			o.onRow(ctx, i)
		}
		var row change.Change
		o.edit(func() { row = o.rows[key] })
		if ctx.Err() != nil || row.Key != "" && plan.Covers(key) && !yield(&row) {
			break
		}
	}
	return storage.Report{}, ctx.Err()
}

// originLog is the Log of an origin.
type originLog struct{ *origin }

func (l originLog) End() change.Point { return l.State().Applied }

func (l originLog) Read(_ context.Context, after uint64, _ int) (entries []*follow.Entry, err error) {
	l.edit(func() {
		entries = l.entries[after:min(int(after)+5, len(l.entries))]
		if after < l.trimmed {
			err = errors.New("trimmed")
		}
	})
	return entries, err
}

// rig is a cache over an origin.
type rig struct {
	*origin
	t         testing.TB
	fs        vfs.FS
	cache     *Cache
	partition *Partition
	source    *Source
}

func newRig(t testing.TB, memory, disk int64) *rig {
	r := &rig{origin: newOrigin(), t: t, fs: vfs.NewMem()}
	space := spill.NewSpace(spill.Options{FS: r.fs, Dir: "columns", Limit: disk})
	r.cache = New(Options{Memory: memory, Space: space, Cores: 3, Logger: testkit.Logger()})
	r.open()
	t.Cleanup(func() {
		r.partition.Close()
		status := r.cache.Status()
		if status.MemoryBytes != 0 || status.DiskBytes != 0 {
			t.Errorf("a closed cache holds %d bytes of memory and %d of disk", status.MemoryBytes, status.DiskBytes)
		}
	})
	return r
}

func (r *rig) open() {
	r.partition = r.cache.Open(originLog{r.origin})
	r.source = r.partition.Source(r.origin)
}

func (r *rig) restart() {
	r.partition.Close()
	r.open()
}

func input(path string, kind expr.Kind) expr.Input {
	return expr.Input{Path: strings.Split(path, "."), Type: expr.Type{Kind: kind}}
}

// request asks for untyped fields.
func request(keys string, paths ...string) batch.Request {
	request := batch.Request{Keys: keyexpr.MustParse(keys), Now: time.Now(), Workers: 2}
	for _, path := range paths {
		request.Inputs = append(request.Inputs, input(path, expr.Any))
	}
	return request
}

// describe spells a row so that any difference between two values shows.
func describe(version change.Version, values []expr.Value) string {
	text := version.AppendString(nil)
	for _, v := range values {
		text = append(append(text, ' '), v.Kind().String()...)
		switch {
		case v.Failed():
			text = append(text, v.Text()...)
		case v.IsNull():
			text = fmt.Append(text, v)
		default:
			text = v.AppendJSON(text)
		}
	}
	return string(text)
}

// scan returns the rows that the cache yields, by key.
func (r *rig) scan(ctx context.Context, request batch.Request) (map[string]string, error) {
	var mu sync.Mutex
	rows := map[string]string{}
	_, err := r.source.Scan(ctx, request, func(_ int, b *batch.Batch) error {
		mu.Lock()
		defer mu.Unlock()
		values := make([]expr.Value, len(request.Inputs))
		for _, row := range b.AppendLive(nil) {
			for i := range values {
				values[i] = b.Column(i).At(int(row))
			}
			key := string(b.Data.AppendKey(nil, int(row)))
			if _, twice := rows[key]; twice {
				return fmt.Errorf("%s came twice", key)
			}
			rows[key] = describe(b.Data.Version(int(row)), values)
		}
		return nil
	})
	return rows, err
}

// expected returns what a plain scan of the origin gives.
func (r *rig) expected(request batch.Request) map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	rows := map[string]string{}
	for key, row := range r.rows {
		hidden := request.Sees != nil && !request.Sees(key)
		if hidden || !row.Live(request.Now) || !request.Keys.Matches(key) || !r.Answers(key) {
			continue
		}
		var values []expr.Value
		for _, in := range request.Inputs {
			values = append(values, valueOf(&row, &in))
		}
		rows[key] = describe(row.Version, values)
	}
	return rows
}

func valueOf(row *change.Change, in *expr.Input) expr.Value {
	switch in.Source {
	case expr.FromKey:
		return expr.StringValue([]byte(row.Key))
	case expr.FromChangedAt:
		return expr.TimestampValue(row.Version.Wall())
	case expr.FromNames:
		return expr.FromJSON(rawjson.AppendNames(nil, rawjson.Trim(row.Document())), expr.String)
	}
	var paths rawjson.Picker
	slot := paths.Add(in.Path)
	paths.Pick(row.Document())
	return expr.FromJSON(paths.Value(slot), in.Type.Kind)
}

// check fails the test unless the cache gives what a plain scan does.
func (r *rig) check(request batch.Request) {
	r.t.Helper()
	got, err := r.scan(r.t.Context(), request)
	testkit.Must(r.t, err)
	want := r.expected(request)
	for key, row := range want {
		if got[key] != row {
			r.t.Fatalf("%s is\n%q, and not\n%q", key, got[key], row)
		}
	}
	testkit.Equal(r.t, len(got), len(want))
}
