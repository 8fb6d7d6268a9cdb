package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// A wildcard is a put or a delete of all the keys that match an expression.
//
// It may touch more keys than fit in a commit, so it is a job that runs in steps. The job takes one version when it is
// first logged. It then changes each matching key that is older, in ordinary commits whose versions lie just after its
// own. A write that comes later has a newer version, so it wins whether or not the job has reached its key yet. Each
// step stores its progress with its commit, and a restart goes on from there.
type wildcard struct {
	// Erasure has the job's keys and its version. It is the range tombstone of a delete, and a put uses it too.
	wire.Erasure
	// Put is the encoded change that each key gets, or nil for a delete.
	Put []byte `json:"put,omitzero"`
	// Filter is that of the Selection.
	Filter string `json:"filter,omitzero"`
	// VersionOffset is set for a delete that came from another hub. It keeps the versions that this hub gives to keys
	// apart from those that other hubs give in the same delete.
	VersionOffset int `json:"apart,omitzero"`
}

type wildcardProgress struct {
	// From is the key to go on from, and Count is how many keys have been changed.
	From  string `json:"from,omitzero"`
	Count int    `json:"count,omitzero"`
	Done  bool   `json:"done,omitzero"`
	// Failure is the first error of the filter on a row. Such a row is left unchanged.
	Failure string `json:"failure,omitzero"`
}

// Both tables name a job by its version. Its progress outlives it, so that a repeat of its request gets the same count.
const (
	wildcards  = catalog.Table[wildcard](catalog.Wildcards)
	progresses = catalog.Table[wildcardProgress](catalog.Progresses)
)

// wildcardRetry is how long a job waits after a step has failed.
const wildcardRetry = 250 * time.Millisecond

// Wildcards runs the wildcard puts and deletes of a partition.
type Wildcards struct {
	partition  *Partition
	background context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup
	// jobs has, by name, a channel that is closed when that job is done.
	jobs sync.Map
}

func newWildcards(p *Partition) *Wildcards {
	background, stop := context.WithCancel(context.Background())
	return &Wildcards{partition: p, background: background, stop: stop}
}

// resume starts the jobs that the partition left unfinished when it last ran.
func (ws *Wildcards) resume() error {
	for _, table := range []catalog.Table[wildcard]{wildcards, filteredWildcards} {
		err := table.Scan(ws.partition.Catalog, table.Span(""), func(name string, job *wildcard) bool {
			ws.start(name, *job)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// close stops the jobs after their current steps.
func (ws *Wildcards) close() {
	ws.stop()
	ws.running.Wait()
}

// Count returns how many keys a wildcard would change. It fails if the storage of one of them cannot hold the change,
// or if the filter fails on a row.
func (ws *Wildcards) Count(ctx context.Context, selection Selection, c change.Change) (count int, err error) {
	p := ws.partition
	passes, err := newRowFilter(selection.Filter)
	if err != nil {
		return 0, err
	}
	var refusal error
	now := p.Clock.Now()
	err = p.Storages.Walk(ctx, "", selection.Keys, "", "", p.Feed.End().Index, func(row *change.Change) bool {
		selected := row.Live(now) && p.Sequencer.Reserved(row.Key) == nil
		if selected {
			selected, refusal = passes(row)
		}
		if selected {
			count++
			c.Key = row.Key
			refusal = p.Storages.CheckValue(&c)
		}
		return refusal == nil
	})
	return count, cmp.Or(err, refusal)
}

// Apply makes a change, which has no key, to each matching key that exists. Once the job is logged it runs to its end,
// even if ctx ends. Dedup and id are as for a commit.
func (ws *Wildcards) Apply(
	ctx context.Context, dedup sequencer.Dedup, id string, selection Selection, c change.Change,
) (wire.Wildcard, error) {
	job := wildcard{Erasure: wire.Erasure{Keys: []keyexpr.Expr{selection.Keys}}, Filter: selection.Filter}
	if c.Op == change.Put {
		job.Put = c.AppendState(nil)
	}
	for _, home := range ws.partition.Storages.HomesOfWildcard(selection.Keys) {
		if err := home.WaitApplied(ctx, 0); err != nil {
			return wire.Wildcard{}, err
		}
	}
	if err := ws.partition.Retention.Admit(ctx, change.Commit{Changes: []change.Change{c}}); err != nil {
		return wire.Wildcard{}, err
	}
	version, err := ws.log(&sequencer.Request{Dedup: dedup, Commit: change.Commit{ID: id}}, job)
	if err != nil {
		return wire.Wildcard{}, err
	}
	if done, running := ws.jobs.Load(version.String()); running {
		select {
		case <-done.(chan struct{}):
		case <-ctx.Done():
		}
	}
	progress, err := progresses.Get(ws.partition.Catalog, version.String(), ws.partition.Clock.Now())
	switch {
	case err != nil:
		return wire.Wildcard{}, err
	case progress == nil:
		return wire.Wildcard{}, wire.Errorf(wire.Conflict, "this Idempotency-Key was used for another write")
	case !progress.Done:
		return wire.Wildcard{}, wire.Errorf(wire.OutcomeUnknown,
			"the wildcard is logged and will be finished, but has changed only %d keys so far", progress.Count)
	case progress.Failure != "":
		return wire.Wildcard{}, wire.Errorf(wire.Conflict,
			"the wildcard changed %d keys, but left those on which its filter fails: %s",
			progress.Count, progress.Failure)
	}
	end := ws.partition.Feed.Position(ws.partition.Feed.End())
	return wire.Wildcard{Count: progress.Count, Version: version, Position: end}, nil
}

// Adopt starts a wildcard delete that a linked hub has made, limited to the keys of the link. It does not wait for it.
func (ws *Wildcards) Adopt(e wire.Erasure, linked keyexpr.Expr) error {
	p := ws.partition
	if !slices.ContainsFunc(e.Keys, linked.Includes) {
		isWider := func(keys keyexpr.Expr) bool { return keys.Includes(linked) }
		e.Keys = slices.DeleteFunc(slices.Clone(e.Keys), isWider)
		e.Keys = append(e.Keys, linked)
	}
	known := slices.ContainsFunc(p.tombstones.all(), func(t rangeTombstone) bool {
		return t.Version == e.Version && within(e.Keys, t.Keys)
	})
	if known || p.Horizon().After(e.Version) {
		return nil
	}
	p.Clock.Observe(e.Version)
	_, err := ws.log(new(sequencer.Request), wildcard{Erasure: e, VersionOffset: 1<<28 + rand.IntN(1<<29)})
	return err
}

// log stores a job and starts it, unless its request is a repeat. It returns the version that names the job.
func (ws *Wildcards) log(request *sequencer.Request, job wildcard) (change.Version, error) {
	logged := false
	request.Stamped = func(version change.Version) []commitlog.Record {
		logged = true
		job.Version = cmp.Or(job.Version, version)
		name := version.String()
		ws.jobs.Store(name, make(chan struct{}))
		records := []commitlog.Record{job.table().Put(name, job), progresses.Put(name, wildcardProgress{})}
		if job.leavesRangeTombstone() {
			records = append(records, ws.partition.addRangeTombstone(rangeTombstone{Erasure: job.Erasure}))
		}
		return records
	}
	result, err := ws.partition.Sequencer.Submit(request).Wait(context.Background())
	if err == nil && logged {
		ws.start(result.Point.Version.String(), job)
	}
	return result.Point.Version, err
}

// start runs a job's steps in the background, and repeats each one that fails.
func (ws *Wildcards) start(name string, job wildcard) {
	done, _ := ws.jobs.LoadOrStore(name, make(chan struct{}))
	ws.running.Go(func() {
		defer close(done.(chan struct{}))
		defer ws.jobs.Delete(name)
		for {
			finished, err := ws.step(ws.background, name, &job)
			if finished {
				return
			}
			if err == nil {
				continue
			}
			if backoff.Sleep(ws.background, wildcardRetry) != nil {
				return
			}
			if !wire.CodeOf(err).Passing() {
				ws.partition.Logger.Warn("a wildcard is held up", "keys", job.Keys[0], "error", err)
			}
		}
	})
}

// step logs the next commit of a job, or the job's end if no key is left.
func (ws *Wildcards) step(ctx context.Context, name string, job *wildcard) (finished bool, err error) {
	p := ws.partition
	progress, err := progresses.Get(p.Catalog, name, p.Clock.Now())
	if err != nil {
		return false, err
	}
	request, err := ws.nextCommit(ctx, job, progress)
	if err != nil {
		return false, err
	}
	changes := request.Commit.Changes
	if len(changes) == 0 {
		err := ws.finish(name, job, progress)
		return err == nil, err
	}
	progress.From = keyexpr.Successor(changes[len(changes)-1].Key)
	var filtered map[string]change.Change
	if job.Filter != "" {
		filtered = maps.Clone(request.Guard.Rows)
	}
	request.Guard.Decide = func(r *sequencer.Request) error {
		// A key may have been written since it was read. The filter has not seen that value, even if it is older than
		// the job, as one from a link can be.
		r.Commit.Changes = slices.DeleteFunc(r.Commit.Changes, func(c change.Change) bool {
			row := r.Guard.Rows[c.Key]
			return !ws.replaces(job, &row) || filtered != nil && row.Version != filtered[c.Key].Version
		})
		for i := range r.Commit.Changes {
			progress.Count++
			r.Commit.Changes[i].Version = job.Version.Behind(job.VersionOffset + progress.Count)
		}
		r.Records = []commitlog.Record{progresses.Put(name, *progress)}
		return nil
	}
	return false, ws.submit(ctx, request)
}

// replaces reports whether a job should change a row. It passes over the rows of views.
func (ws *Wildcards) replaces(job *wildcard, row *change.Change) bool {
	p := ws.partition
	return row.Live(p.Clock.Now()) && job.Version.After(row.Version) && (job.Put == nil || !p.Shadowed(row)) &&
		p.Sequencer.Reserved(row.Key) == nil
}

// nextCommit returns a request that changes a job's next keys, and whose guard has their rows. It notes a failure of
// the filter in progress.
func (ws *Wildcards) nextCommit(
	ctx context.Context, job *wildcard, progress *wildcardProgress,
) (*sequencer.Request, error) {
	p := ws.partition
	passes, err := newRowFilter(job.Filter)
	if err != nil {
		return nil, err
	}
	c := change.Change{Op: change.Delete}
	if job.Put != nil {
		if err := c.DecodeState(job.Put); err != nil {
			return nil, err
		}
	}
	guard := &sequencer.Guard{Rows: map[string]change.Change{}, Since: p.Feed.End().Index}
	request := &sequencer.Request{Commit: change.Commit{Source: "wildcard"}, Guard: guard}
	size := 0
	err = p.Storages.Walk(ctx, "", job.Keys[0], progress.From, "", guard.Since, func(row *change.Change) bool {
		c.Key = row.Key
		if !ws.replaces(job, row) || !matchesAll(job.Keys[1:], c.Key) {
			return true
		}
		selected, err := passes(row)
		if err != nil && progress.Failure == "" {
			progress.Failure = err.Error()
		}
		if selected && p.Storages.CheckValue(&c) == nil {
			guard.Rows[c.Key] = change.Change{Op: row.Op, Key: c.Key, Version: row.Version, Expires: row.Expires}
			request.Commit.Changes = append(request.Commit.Changes, c)
			size += c.Size()
		}
		return size < BulkBytes && len(guard.Rows) < BulkChanges
	})
	return request, err
}

// submit logs a request from nextCommit. Its rows are read again only if the log has run too far ahead of them.
func (ws *Wildcards) submit(ctx context.Context, request *sequencer.Request) error {
	p := ws.partition
	if err := p.WaitForCapacity(ctx, []change.Commit{request.Commit}); err != nil {
		return err
	}
	guard := request.Guard
	_, err := p.Sequencer.Submit(request).Wait(ctx)
	if errors.Is(err, sequencer.ErrStale) {
		_, err = p.submitGuarded(ctx, request, slices.Collect(maps.Keys(guard.Rows)), guard.Decide)
	}
	return err
}

// finish logs that a job is done.
func (ws *Wildcards) finish(name string, job *wildcard, progress *wildcardProgress) error {
	p := ws.partition
	request := &sequencer.Request{Stamped: func(version change.Version) []commitlog.Record {
		done := wildcardProgress{Count: progress.Count, Done: true, Failure: progress.Failure}
		records := []commitlog.Record{
			job.table().Delete(name),
			progresses.PutUntil(name, done, p.Clock.Now().Add(sequencer.CommitIDLife)),
		}
		if job.leavesRangeTombstone() {
			records = append(records, p.addRangeTombstone(rangeTombstone{job.Erasure, version}))
		}
		return records
	}}
	_, err := p.Sequencer.Submit(request).Wait(context.Background())
	return err
}
