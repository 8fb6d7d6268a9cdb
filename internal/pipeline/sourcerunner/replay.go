package sourcerunner

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/source"
	"github.com/freshet-hub/freshet/wire"
)

// marksPerCommit bounds the commits that mark files for a replay.
const marksPerCommit = 1000

// Replay has the source load some of its files again, in the order in which they first appeared.
func (s *Source) Replay(ctx context.Context, options wire.ReplayOptions) (result wire.Replay, err error) {
	lister, ok := s.adapter.(source.ObjectLister)
	if !ok {
		return result, wire.Errorf(wire.Invalid,
			"source %s reads no folder or bucket, so it has no files to replay", s.name)
	}
	if _, err := path.Match(options.Match, ""); err != nil {
		return result, wire.Errorf(wire.Invalid,
			`match is %.80q; it must be a pattern such as "2025-*.csv"`, options.Match)
	}
	if options.DryRun {
		marks, err := s.replayMarks(ctx, lister, options)
		return wire.Replay{Files: len(marks)}, err
	}
	// A listing that ran meanwhile would find only some of the marks, and would load those files out of order.
	err = s.whileStopped(ctx, func() error {
		marks, err := s.replayMarks(ctx, lister, options)
		if err != nil {
			return err
		}
		result.Files = len(marks)
		for batch := range slices.Chunk(marks, marksPerCommit) {
			if err := s.write(ctx, batch...); err != nil {
				return err
			}
		}
		return nil
	})
	return result, err
}

// replayMarks returns the catalog records that mark the chosen files for a replay.
func (s *Source) replayMarks(
	ctx context.Context, lister source.ObjectLister, options wire.ReplayOptions,
) (marks []commitlog.Record, err error) {
	takeover, err := s.lastTakeover(ctx)
	if err != nil {
		return nil, err
	}
	targets, err := s.targets()
	if err != nil {
		return nil, err
	}
	sinkTakeover, err := s.lastSinkTakeover(ctx, targets[0])
	if err != nil {
		return nil, wire.AsProblem(err, wire.Unavailable)
	}
	now, err := s.barrier(ctx)
	if err != nil {
		return nil, wire.AsProblem(err, wire.Unavailable)
	}
	marked := map[string]bool{} // by cursor, which a file shares with its compressed copy
	err = lister.List(ctx, func(name string, written time.Time) error {
		f, err := s.readFile(name)
		f.Appeared = cmp.Or(f.Appeared, written)
		cursor := cmp.Or(f.Cursor, name)
		loadsAnyway := f.Generation == "" && !written.Before(takeover) && !written.Before(sinkTakeover)
		chosen := !f.Appeared.Before(options.Since) && matches(options.Match, name)
		if err != nil || !chosen || loadsAnyway || marked[cursor] {
			return err
		}
		marked[cursor] = true
		f.pendingLoad = pendingLoad{Unfinished: true, Replay: true, Refused: f.Refused, EarlierIDs: f.EarlierIDs}
		f.ReplayedAt = now
		f.Postponed = change.Version{}
		marks = append(marks, filesByName.Put(s.recordName(name), f))
		return nil
	})
	if err != nil {
		return nil, wire.AsProblem(err, wire.Unavailable)
	}
	return marks, nil
}

// matches reports whether a pattern is empty, or matches a name or its part after some slash.
func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // Replay has checked the pattern
	_, rest, hasFolder := strings.Cut(name, "/")
	return pattern == "" || matched || hasFolder && matches(pattern, rest)
}
