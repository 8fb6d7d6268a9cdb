package viewrunner

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// A batch ends at batchBytes, or at a number of rows that would have made the last batch's request about as large.
	// It never splits a commit, so its own commit can pass the limits of a user's: a change may touch two groups.
	batchBytes   = 8 << 20
	minBatchRows = 500
	maxBatchRows = change.MaxCommitChanges
	// readBytes is how much of the log is read at a time.
	readBytes = 1 << 20

	// Batches of loadRows that come less than loadAge apart are taken for a load. From the second one on, each waits up
	// to loadPause for every further commit, until it is loadAge old. Otherwise a view that keeps up with a load would
	// write its groups for every commit.
	loadRows  = 500
	loadPause = 25 * time.Millisecond
	loadAge   = 500 * time.Millisecond

	// checkpointBytes is how much of the log that does not concern a view may pass before its checkpoint is stored.
	checkpointBytes = 16 << 20
	// emptyEntryBytes is a little more than the size of a log entry that has only catalog records.
	emptyEntryBytes = 40
)

// input is the input stage of a view on one partition, for one session.
type input struct {
	runner *runner
	engine *engine.Partition
	view   *View
	// local is the output stage if that is on this partition, and otherwise nil.
	local *output

	// state.Checkpoint is how far the log has been read, and stored is the checkpoint that the catalog has.
	state         inputState
	stored        commitlog.Point
	contributions packed.Map
	batch         batch
	// batchRows is the most rows that the next batch takes, and lastLoad is when one last had loadRows.
	batchRows int
	lastLoad  time.Time
	// unsent says that the output stage has to get a delta, even an empty one.
	unsent bool
	// allStored says that no key of the input is on the volume "none".
	allStored bool
	// rename is nil if View.NewRenamer is.
	rename func(value []byte) []byte
}

// openInput loads the input stage of a build. If that is new to the partition, it starts at a point of the log.
func openInput(ctx context.Context, r *runner, a *assignment, id string, local *output) (*input, error) {
	p := r.partition.engine
	stored, err := inputStates.Get(p.Catalog, a.view.Name, time.Time{})
	if err != nil {
		return nil, err
	}
	isNew := stored == nil || stored.Build.ID != id
	if isNew {
		stored = &inputState{
			Build:         build{Format: stateFormat, ID: id},
			Checkpoint:    a.since,
			Contributions: packed.Manifest{Seed: rand.Uint64()},
		}
	}
	if err := stored.Build.check(); err != nil {
		return nil, err
	}
	in := &input{runner: r, engine: p, view: a.view, local: local, state: *stored, stored: stored.Checkpoint}
	in.batchRows = maxBatchRows / 16
	in.contributions = packed.Map{Catalog: p.Catalog, Prefix: in.prefix() + "c/", Manifest: &in.state.Contributions}
	in.batch = batch{view: a.view, calculator: newCalculator(a.view)}
	in.batch.delta.calculator = in.batch.calculator
	in.batch.failures = &failureList{
		catalog: p.Catalog,
		prefix:  failuresPrefix(a.view.Name, inputStage, id),
		counts:  &in.state.Build.Failures,
	}
	if a.view.NewRenamer != nil {
		in.rename = a.view.NewRenamer()
	}
	r.holdLog(in.stored)
	if err := in.resend(ctx); err != nil {
		return nil, err
	}
	in.checkOrigin()
	return in, in.flush(ctx)
}

func (in *input) prefix() string { return buildPrefix(in.view.Name, inputStage, in.state.Build.ID) }

func (in *input) deltaKey() string { return in.prefix() + "d" }

// resend sends the last delta again, which the output stage of another partition may not have got.
func (in *input) resend(ctx context.Context) error {
	if in.local != nil || in.state.Sequence == 0 {
		return nil
	}
	groups, err := in.engine.Catalog.Get(in.deltaKey())
	if err != nil {
		return err
	}
	_, err = in.runner.send(ctx, in.view, in.delta(groups))
	return err
}

func (in *input) delta(groups []byte) delta {
	return delta{
		View:          in.view.Name,
		Build:         in.state.Build.ID,
		Partition:     in.engine.Number,
		Sequence:      in.state.Sequence,
		Complete:      in.state.Backfill == nil,
		NeedsLog:      in.state.NeedsLog,
		Irreplaceable: in.state.Irreplaceable,
		Groups:        groups,
	}
}

// checkOrigin starts a backfill if the input's stored rows may have changed without passing through the log, or
// if they have to be read with wider numbers.
func (in *input) checkOrigin() {
	keepsNothing := func(home *store.Storage) bool { return !home.Keeps() }
	in.allStored = !slices.ContainsFunc(in.engine.Storages.HomesIn(in.view.From), keepsNothing)
	in.state.NeedsLog = !in.allStored || in.view.KeepExpired
	in.runner.needsLog.Store(in.state.NeedsLog)
	origin := in.runner.partition.originOf(in.view.From)
	if origin != in.state.Build.Origin || in.view.Fingerprint != in.state.Fingerprint {
		in.state.Build.Origin = origin
		in.state.Fingerprint = in.view.Fingerprint
		in.startBackfill()
	}
}

// work handles one batch, and reports whether there is more to do besides following the log.
func (in *input) work(ctx context.Context) (busy bool, err error) {
	err = in.readLog(ctx)
	if errors.Is(err, commitlog.ErrTrimmed) {
		in.engine.Logger.Warn("a view fell behind the log, and reads its input again", "view", in.view.Name)
		in.state.Checkpoint = in.engine.Feed.End()
		in.startBackfill()
		err = nil
	}
	if err == nil && in.state.Backfill != nil {
		err = in.backfillSome(ctx)
	}
	if err != nil {
		return false, err
	}
	loading := in.batch.rows >= loadRows
	if err := in.flush(ctx); err != nil {
		return false, err
	}
	// Compaction leaves the processor to a load for as long as it can.
	if !loading || in.contributions.Overdue() {
		err = compact(&in.contributions, func(records []commitlog.Record) error { return in.commit(ctx, records) })
	}
	return in.state.Backfill != nil || in.contributions.NeedsCompaction(), err
}

// hasRoom reports whether the batch can take some more rows. An empty batch takes any number.
func (in *input) hasRoom(rows int) bool {
	return in.batch.rows == 0 || in.batch.rows+rows <= in.batchRows && in.batch.size < batchBytes
}

// readLog adds whole commits to the batch, until it is full or the log has no more.
func (in *input) readLog(ctx context.Context) error {
	began := time.Now()
	for time.Since(began) < loadAge {
		_, grown := in.engine.Feed.Head()
		entries, err := in.engine.Feed.Read(ctx, in.state.Checkpoint.Index, readBytes)
		if err != nil {
			return err
		}
		// A new schema ends the session before any of its records is logged, so the old plan never sees one.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for _, e := range entries {
			if !in.hasRoom(len(e.Commit.Changes)) {
				return nil
			}
			if err := in.addCommit(e); err != nil {
				return err
			}
		}
		if len(entries) == 0 && !in.awaitLoad(ctx, grown) {
			break
		}
		if in.batch.rows > 0 && in.batch.rows < loadRows && in.state.Checkpoint == in.engine.Feed.End() {
			break
		}
	}
	return nil
}

// awaitLoad reports whether a load is under way, whose next commit has arrived.
func (in *input) awaitLoad(ctx context.Context, grown <-chan struct{}) bool {
	loading := in.batch.rows >= loadRows && time.Since(in.lastLoad) < loadAge
	if !loading || in.state.Backfill != nil || in.runner.waiters.Load() > 0 {
		return false
	}
	select {
	case <-grown:
		return true
	case <-in.runner.hurry:
	case <-time.After(loadPause):
	case <-ctx.Done():
	}
	return false
}

func (in *input) addCommit(e *follow.Entry) error {
	for i := range e.Commit.Changes {
		c := &e.Commit.Changes[i]
		if !in.view.From.Matches(c.Key) {
			continue
		}
		stored := in.allStored || in.engine.Storages.Home(c.Key).Keeps()
		if !stored || in.view.KeepExpired && (c.Expires != 0 || c.Op == change.Expire) {
			in.unsent = in.unsent || !in.state.Irreplaceable
			in.state.Irreplaceable = true
			c = in.withPresentNames(c)
		}
		switch {
		// A copy follows the changes of a key on any volume.
		case stored || in.view.Plan == nil:
			in.batch.add(c)
		// A link brings another hub's rewrite of a stored row, whose put was counted before.
		case c.Op == change.Put && e.Commit.Attributes[wire.AttributeRewrite] == "":
			if err := in.batch.addEvent(c); err != nil {
				return err
			}
		}
	}
	in.state.Checkpoint = e.Point
	return nil
}

// withPresentNames returns a change whose value may have been logged before a field was renamed, as it would be logged
// now. A stream rewrites its stored rows after a rename, but that never reaches one which is not stored or has expired.
func (in *input) withPresentNames(c *change.Change) *change.Change {
	if in.rename == nil || c.Op != change.Put {
		return c
	}
	value := in.rename(c.Document())
	if value == nil {
		return c
	}
	renamed := *c
	renamed.Value = value
	return &renamed
}

// flush logs what the batch has changed, and has its delta applied.
func (in *input) flush(ctx context.Context) error {
	rows := in.batch.rows
	// The count of failures can change without any record, once their list is full.
	failing := rows > 0 && in.state.Build.Failures.Total > 0
	groups, records, err := in.batch.finish(&in.contributions)
	if err != nil {
		return err
	}
	switch {
	case len(groups) > 0 || in.unsent:
		size, err := in.deliver(ctx, groups, records)
		if err != nil {
			return err
		}
		if rows >= minBatchRows/2 {
			in.batchRows = min(max(rows*(batchBytes>>10)/(size>>10+1), minBatchRows), maxBatchRows)
		}
	case len(records) > 0 || failing || in.state.Backfill != nil || in.checkpointIsDue():
		if err := in.commit(ctx, records); err != nil {
			return err
		}
	}
	if rows >= loadRows {
		in.lastLoad = time.Now()
	}
	in.report()
	return nil
}

// checkpointIsDue reports whether to store the checkpoint although nothing else has changed. Entries without changes
// are no reason, or the checkpoints of idle followers would go on causing one another.
func (in *input) checkpointIsDue() bool {
	size := in.state.Checkpoint.Offset - in.stored.Offset
	hasChanges := size > emptyEntryBytes*int64(in.state.Checkpoint.Index-in.stored.Index)
	requested := in.runner.syncRequested.Swap(false)
	return size > min(checkpointBytes, in.engine.Retention.Limit()/8) || requested && hasChanges
}

// deliver logs some records with the next delta. It returns the size of the output stage's request.
func (in *input) deliver(ctx context.Context, groups []byte, records []commitlog.Record) (size int, err error) {
	in.unsent = false
	in.state.Sequence++
	if in.local == nil {
		if err := in.commit(ctx, append(records, commitlog.Record{Key: in.deltaKey(), Value: groups})); err != nil {
			return 0, err
		}
		return in.runner.send(ctx, in.view, in.delta(groups))
	}
	size, err = in.local.apply(ctx, in.delta(groups), append(records, inputStates.Put(in.view.Name, in.state)))
	if err == nil {
		in.noteStored()
	}
	return size, err
}

// commit logs some records together with the stage's own.
func (in *input) commit(ctx context.Context, records []commitlog.Record) error {
	request := &sequencer.Request{Records: append(records, inputStates.Put(in.view.Name, in.state))}
	if _, err := logRequest(ctx, in.engine, request); err != nil {
		return err
	}
	in.noteStored()
	return nil
}

func (in *input) noteStored() {
	in.stored = in.state.Checkpoint
	in.runner.holdLog(in.stored)
}

func (in *input) report() {
	now := inputProgress{build: in.state.Build.ID, applied: in.state.Checkpoint, failed: in.state.Build.Failures.Total}
	if b := in.state.Backfill; b != nil {
		now.backfilling = true
		now.backfilled = b.Rows
	}
	in.runner.report(func(p *progress) { p.input = now })
}
