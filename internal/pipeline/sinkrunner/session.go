package sinkrunner

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/watch"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/sink"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// batchBytes is about the most that one call of a writer is given.
	batchBytes = 1 << 20
	// saveEvery bounds what a sink that delivers at least once sends again after a crash.
	saveEvery = 500 * time.Millisecond
	// rereadBytes bounds how much log with nothing for the sink is read again after a crash.
	rereadBytes = 16 << 20
	// probeEvery is how often a sink.Prober is asked whether its target still has what was written.
	probeEvery = 5 * time.Second
)

// session is the life of one writer. It ends with an error, a new schema, an adoption or a stop.
// It implements sink.CheckpointStore for its writer.
type session struct {
	runner      *Runner
	entry       *Entry
	partition   *Partition
	checkpoints *checkpointStore
	// state points to the state in checkpoints.
	state *sinkState

	// stream is nil if the sink's keys are not those of one stream.
	stream *stream.Stream
	// view is nil unless the sink names a view. It is set even if that has no schema.
	view *stream.Stream
	// streamsChanged is closed once any stream has changed since checkRenames last passed.
	streamsChanged <-chan struct{}
	// nested has the keys of other tables that lie among the sink's own.
	nested      []keyexpr.Expr
	traits      sink.Traits
	fingerprint targetFingerprint
	writer      sink.Writer
	backfill    watch.Snapshot
	adoption    adoption

	output output
	// steps runs the output's program, and is nil if there is none.
	steps       *transform.Runner
	transformer transformer
	matches     matches

	// next is how far the writer was given the changes. It is ahead of the checkpoint while some are buffered or in
	// flight.
	next sink.Checkpoint
	// inFlight has the batches that the target has not acknowledged, oldest first.
	inFlight []inFlightBatch
	// flushAt is when the writer wants its buffer flushed, or zero if it buffers nothing.
	flushAt  time.Time
	savedAt  time.Time
	probedAt time.Time

	// mu guards the fields below, which Reject uses from any goroutine.
	mu sync.Mutex
	// rejections has the records of the changes that the writer has rejected since the last acknowledgement.
	rejections []commitlog.Record
	// retrying is set while the writer is given rejected changes again.
	retrying *retryPage
	inputs   inputs
}

// runSession returns nil if the session ended without an error, and the next may start at once.
func (r *Runner) runSession(ctx context.Context) error {
	streamsChanged := r.entry.options.Streams.Changed()
	from, traits, err := r.entry.validate()
	if err != nil {
		return wire.Errorf(wire.Conflict, "%v", err)
	}
	out, err := outputOf(r.entry.definition.Transform, from, r.entry.options.Secrets)
	if err != nil {
		return wire.Errorf(wire.Conflict, "%v", err)
	}
	s := &session{
		runner:      r,
		entry:       r.entry,
		partition:   r.partition,
		checkpoints: &r.checkpoints,
		state:       &r.checkpoints.state,
		stream:      from,
		view:        r.entry.view(),
		output:      out,
		nested:      r.entry.nestedKeys(from),
		traits:      traits,
		fingerprint: fingerprintOf(traits.Endpoints, r.entry.options.Dir),

		streamsChanged: streamsChanged,
	}
	if err := s.checkView(); err != nil {
		return err
	}
	if s.state.Checkpoint.Point.Index < r.partition.Feed.Base().Index {
		return wire.Errorf(wire.Conflict, "the log no longer has changes that it had yet to deliver; "+
			"to start again from the keys that exist, remove it and add it, or give it a new name in the file")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Until there is a writer nothing can be buffered, so a stop cancels the session without a grace period.
	grantGrace := context.AfterFunc(r.stopping, cancel)
	defer grantGrace()
	err = s.whileOwner(ctx, func(ctx context.Context) (err error) {
		if err := s.openWriter(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.writer.Close()) }()
		grantGrace()
		return s.deliver(ctx)
	})
	if r.health.Foreign() {
		s.recordRefusal()
	}
	return err
}

// openWriter brings the checkpoint up to date with the definition and the target, and opens a writer there.
func (s *session) openWriter(ctx context.Context) (err error) {
	s.recordTakeover()
	sameTarget := s.fingerprint.matches(s.state.Target)
	if err := s.retarget(); err != nil {
		return err
	}
	if err := s.resolveInDoubt(ctx); err != nil {
		return err
	}
	s.followTransform(sameTarget)
	s.startTransform()
	if err := s.checkpoints.save(); err != nil {
		return err
	}
	s.writer, err = s.entry.connection.Target.Open(ctx, sink.Session{
		Stream:      s.output.stream,
		Intent:      s.state.Intent,
		Lost:        s.state.LostAt,
		Checkpoints: s,
		Share:       s.entry.options.Share(),
		Logger:      s.runner.health.Logger,
	})
	s.next = s.state.Checkpoint
	s.probedAt = s.partition.Clock.Now()
	if err != nil || !s.traits.ForgetsDeletes || s.entry.options.Share() == nil {
		return err
	}
	// Only the partition's owner can write to its log. So a node that gets past this has opened the writer
	// before any successor has deleted a row, and the writer can notice when one does.
	if err := s.checkpoints.saveNow(); err != nil {
		return errors.Join(err, s.writer.Close())
	}
	return nil
}

// deliver hands the writer one batch after another.
func (s *session) deliver(ctx context.Context) error {
	if err := s.audit(ctx); err != nil {
		return err
	}
	s.backfill = watch.Snapshot{Feed: s.partition.Feed, At: s.next.Point, Query: s.queryBackfill}
	for !s.stopping() {
		if !s.inFlightIsFull() {
			commits, next, err := s.read(ctx)
			if err != nil {
				return err
			}
			// This check has to follow the read, because the batch may have been typed by a newer schema.
			if s.schemaChanged() || s.mayLeak() {
				break
			}
			if err := s.write(ctx, commits, next); err != nil {
				return err
			}
		}
		// An adoption and the end of its merge are logged before they show, so the log alone would wake too early.
		layoutChanged := s.partition.Storages.LayoutChanged()
		if s.needsAdoptedRows() {
			return s.scheduleAdoptedBackfill(ctx)
		}
		if err := s.maintain(ctx); err != nil {
			return err
		}
		if err := s.wait(ctx, layoutChanged); err != nil {
			return err
		}
	}
	return s.flush(ctx, true)
}

func (s *session) stopping() bool { return s.runner.stopping.Err() != nil }

func (s *session) schemaChanged() bool {
	if s.entry.view() != s.view {
		return true
	}
	now, _ := s.entry.stream() // A stream that was removed counts as a change.
	if now == nil || s.stream == nil {
		return now != s.stream
	}
	return now.Output.Plan != s.stream.Output.Plan || !slices.EqualFunc(s.entry.nestedKeys(now), s.nested, sameKeys)
}

// write hands a batch, which may be empty, to the writer. Next is the checkpoint after the batch.
func (s *session) write(ctx context.Context, commits []sink.Commit, next sink.Checkpoint) error {
	defer s.trimInputs()
	if err := s.matches.save(ctx); err != nil {
		return err
	}
	if len(commits) > 0 {
		if err := s.saveDeleteBatch(commits, next); err != nil {
			return err
		}
		if err := s.writer.Write(ctx, commits); err != nil {
			return err
		}
	}
	if s.next.Snapshot && !next.Snapshot {
		s.state.BackfillEnd = s.partition.Feed.End().Index
		s.checkpoints.dirty = true
	}
	batch := s.newInFlightBatch(commits, next.Point.Offset-s.next.Point.Offset)
	s.next = next
	return s.track(batch)
}

// saveDeleteBatch saves the end of a batch that deletes rows, so that after a crash the batch is sent
// again whole or not at all. A table keeps no version of a deleted row, so an earlier put of the batch
// would bring the row back if it were sent without the delete.
func (s *session) saveDeleteBatch(commits []sink.Commit, next sink.Checkpoint) error {
	if !s.traits.ForgetsDeletes {
		return nil
	}
	for i := range commits {
		if slices.ContainsFunc(commits[i].Changes, func(c change.Change) bool { return c.Op != change.Put }) {
			s.state.DeleteBatchEnd = next.Point.Index
			return s.checkpoints.saveNow()
		}
	}
	return nil
}

// flush has the writer send what is due of its buffer. With all, it sends the rest too, and waits until the target has
// acknowledged everything.
func (s *session) flush(ctx context.Context, all bool) error {
	if !s.flushAt.IsZero() {
		if err := s.writer.(sink.BufferedWriter).Flush(ctx, all); err != nil {
			return err
		}
		if err := s.track(inFlightBatch{flushed: true}); err != nil {
			return err
		}
	}
	if !all {
		return nil
	}
	return s.drain(ctx)
}

// maintain flushes the writer, saves the checkpoint and probes the target, each if it is due.
func (s *session) maintain(ctx context.Context) error {
	// The log cannot be trimmed past a buffered change, so a buffer may span only a part of the log's limit.
	holdsTooMuch := s.next.Point.Offset-s.state.Checkpoint.Point.Offset > s.partition.Retention.Limit()/8
	if holdsTooMuch || !s.flushAt.After(time.Now()) {
		if err := s.flush(ctx, holdsTooMuch); err != nil {
			return err
		}
	}

	s.endUntracked()
	checkpoints := s.checkpoints
	if s.state.Checkpoint.Point.Offset-s.runner.Durable().Offset > rereadBytes {
		checkpoints.dirty = true
	}
	if checkpoints.dirty && (len(checkpoints.staged) > 0 || time.Since(s.savedAt) >= saveEvery) {
		if err := checkpoints.saveSoon(); err != nil {
			return err
		}
		s.savedAt = time.Now()
	}

	if prober, ok := s.writer.(sink.Prober); ok && s.untilProbe() <= 0 {
		// The probe would take a change that is still in flight for a lost one.
		if err := s.drain(ctx); err != nil {
			return err
		}
		s.probedAt = s.partition.Clock.Now()
		return prober.Probe(ctx, s.next)
	}
	return nil
}

func (s *session) untilProbe() time.Duration {
	return probeEvery - s.partition.Clock.Now().Sub(s.probedAt).Abs()
}

// untilMaintenance returns how long it is until maintain has something to do.
func (s *session) untilMaintenance() time.Duration {
	pause := time.Duration(math.MaxInt64)
	if _, ok := s.writer.(sink.Prober); ok {
		pause = s.untilProbe()
	}
	if s.checkpoints.dirty {
		pause = min(pause, saveEvery-time.Since(s.savedAt))
	}
	if !s.flushAt.IsZero() {
		pause = min(pause, time.Until(s.flushAt))
	}
	return pause
}

// wait returns when there is more to read, when a batch is acknowledged, when maintenance is due, or after it has
// served a request.
func (s *session) wait(ctx context.Context, layoutChanged <-chan struct{}) error {
	head, grown := s.partition.Feed.Head()
	switch {
	case s.inFlightIsFull():
		grown = nil
	case s.next.Snapshot || s.next.Point.Index < head.Index:
		grown = follow.Ready
	case len(s.inFlight) == 0:
		s.runner.health.Healthy(wire.Live)
	}
	select {
	case <-s.nextAcknowledgement():
		return s.collectAcknowledged()
	case <-layoutChanged:
	case <-grown:
	case <-time.After(s.untilMaintenance()):
	case <-s.runner.stopping.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.runner.syncRequests:
		if s.state.Checkpoint.Point != s.runner.Durable() {
			s.checkpoints.dirty = true
		}
		return s.checkpoints.save()
	case request := <-s.runner.retryRequests:
		err := s.retryRejected(ctx, &request.result)
		request.done <- err
		return err
	}
	return nil
}
