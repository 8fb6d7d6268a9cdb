package stream

// Some changes of a schema, such as a number that becomes a string or a field that is renamed, alter the JSON of
// stored records. The definition is then published with Rewriting set, the records are converted in the background,
// and the flag is cleared. Since the flag is stored, a rewrite goes on after a crash.

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/wire"
)

// Rewrite converts the stored records of every stream that needs it, through any outage, until ctx ends. One node of
// a hub runs it.
func (r *Registry) Rewrite(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	startedEpochs := map[string]change.Version{}
	for {
		now := r.current.Load()
		for name, s := range now.byName {
			if s.Rewriting && startedEpochs[name] != s.epoch {
				startedEpochs[name] = s.epoch
				running.Go(func() { r.rewriteUntilDone(ctx, s.Epoch()) })
			}
		}
		select {
		case <-now.replaced:
		case <-ctx.Done():
			return
		}
	}
}

// rewriteUntilDone retries a rewrite until it succeeds, or until the stream has left that epoch.
func (r *Registry) rewriteUntilDone(ctx context.Context, epoch Epoch) {
	pauses := backoff.Backoff{Initial: time.Second}
	for {
		s := r.find(epoch.Stream)
		if s == nil || !s.Rewriting || s.Epoch() != epoch {
			return
		}
		err := r.rewrite(ctx, s)
		if err == nil || pauses.Wait(ctx) != nil {
			return
		}
		r.logger.Warn("rewriting a stream's records", "stream", s.Name, "error", err)
	}
}

// rewrite converts a stream's records and clears its flag. It may run any number of times, because it leaves alone a
// record that already fits.
func (r *Registry) rewrite(ctx context.Context, s *Stream) error {
	converter, err := s.StoredConverter()
	if err != nil {
		return err
	}
	// The node that published the definition may have crashed before it stopped the uploads.
	if err := r.fence(ctx, s); err != nil {
		return err
	}
	if err := r.partitions.WaitApplied(ctx, s.Keys); err != nil {
		return err
	}
	err = r.EachRecord(ctx, s, func(rows []change.Change) error {
		commit := s.Commit("", nil)
		commit.Attributes = map[string]string{wire.AttributeRewrite: "true"}
		for _, row := range rows {
			typed, fault := converter.FromJSON(nil, row.Document())
			// A value that does not fit the schema was not written by this stream, and stays as it is.
			if fault != nil || bytes.Equal(typed, row.Value) {
				continue
			}
			row.Value = typed
			row.Version = row.Version.Behind(1)
			if r.partitions.CheckValue(&row) == nil {
				commit.Changes = append(commit.Changes, row)
			}
		}
		_, err := r.WriteLate(ctx, s, commit, false)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := r.historyCall.Each(ctx, r.partitions.Placement().All(), s.Epoch()); err != nil {
		return err
	}
	// An input may have extended the schema meanwhile, which needs no further rewrite.
	now := r.find(s.Name)
	if now == nil || now.epoch != s.epoch {
		return nil
	}
	done := *now
	done.Rewriting = false
	return r.publish(ctx, &done)
}

// waitRewritten waits until the records of a stream are no longer being rewritten.
func (r *Registry) waitRewritten(ctx context.Context, name string) error {
	for {
		now := r.current.Load()
		if s := now.byName[name]; s == nil || !s.Rewriting {
			return nil
		}
		select {
		case <-now.replaced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
