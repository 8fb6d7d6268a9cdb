package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/internal/follow"
	"github.com/freshet-hub/freshet/internal/source"
)

const (
	// restFactor times settle is how long a file that looks cut short must stay unchanged.
	restFactor = 10
	// retryPolls is how many polls pass before an unreadable file is tried again.
	retryPolls = 5
	// moveTime is how long a move in a bucket may take from its copy to its delete.
	moveTime = 5 * time.Second
)

// loader is one run of a source.
type loader struct {
	*fileSource
	files  store
	intake source.Intake
	// waiting has the files that the hub wants and has not got. Nothing is kept of the others.
	waiting map[string]*wanted
}

type wanted struct {
	*entry
	// since is when this generation was first seen. Settling goes by it, because a
	// file's own time may have been preserved by a copy, or come from another clock.
	since time.Time
	// trouble is why it could not be read when it was last tried.
	trouble error
	tried   time.Time
}

func (l *loader) period() time.Duration {
	if l.dir != "" {
		return cmp.Or(l.poll, folderPoll)
	}
	return cmp.Or(l.poll, bucketPoll)
}

func (l *loader) keepPolling(ctx context.Context) error {
	for {
		pause, err := l.look(ctx)
		if err == nil {
			err = follow.Pause(ctx, pause)
		}
		if err != nil {
			return err
		}
	}
}

// look lists once and loads what is ready. It returns when to look again.
func (l *loader) look(ctx context.Context) (time.Duration, error) {
	began, before := time.Now(), l.waiting
	l.waiting = map[string]*wanted{}
	err := l.files.list(ctx, l.prefix, func(e *entry) error { return l.consider(e, before[e.name]) })
	if err != nil {
		return 0, err
	}
	pause := l.period()
	if l.poll == 0 {
		pause = max(pause, 4*time.Since(began)) // so that a huge listing does not run all the time
	}
	for _, w := range l.waiting {
		if l.settle > 0 && began.Sub(w.since) < l.settle {
			pause = min(pause, l.settle)
		}
	}
	return pause, l.loadReady(ctx, began)
}

// consider puts a file among the waiting if the hub wants it. Known is what waited under its name.
func (l *loader) consider(e *entry, known *wanted) error {
	if e.fault == nil {
		if e.size == 0 || !offered(l.prefix, e.name) {
			return nil
		} else if wants, err := l.intake.Wants(asText(e.name), e.generation); err != nil || !wants {
			return err
		}
	}
	if known == nil || known.generation != e.generation {
		known = &wanted{entry: e, since: time.Now(), trouble: e.fault}
	}
	l.waiting[e.name] = known
	return nil
}

// loadReady loads, oldest first, what had settled when a listing began.
func (l *loader) loadReady(ctx context.Context, listed time.Time) error {
	queue := slices.SortedFunc(maps.Values(l.waiting), func(a, b *wanted) int {
		return cmp.Or(a.written.Compare(b.written), cmp.Compare(a.name, b.name))
	})
	troubled := slices.ContainsFunc(queue, func(w *wanted) bool { return w.trouble != nil })
	for _, w := range queue {
		unchanged := max(0, listed.Sub(w.since))
		if w.fault != nil || w.trouble != nil && time.Since(w.tried) < retryPolls*l.period() {
			continue
		}
		if unchanged < l.settle {
			if listed.Sub(w.written) > l.settle {
				break // it was copied with its old time, and the newer ones must not overtake it
			}
			continue
		}
		if !troubled {
			l.intake.Well(int64(len(l.waiting)))
		}
		w.rested = unchanged >= restFactor*l.settle
		if err := l.try(ctx, w); err != nil {
			return err
		}
	}
	l.report(queue)
	return nil
}

// try returns only errors that concern more than one file.
func (l *loader) try(ctx context.Context, w *wanted) error {
	err := l.load(ctx, w)
	w.trouble, w.tried = nil, time.Now()
	if own, ok := errors.AsType[unreadable](err); ok {
		w.trouble = own.error
	} else if err == nil || errors.Is(err, errChanged) {
		delete(l.waiting, w.name)
	} else if !errors.Is(err, errWriting) {
		return err
	}
	return nil
}

// load opens a file before it offers it, since a listing does not tell its type.
func (l *loader) load(ctx context.Context, w *wanted) error {
	first, err := l.files.open(ctx, w.entry)
	if err != nil {
		return err
	}
	defer first.Close()
	unused := true
	return l.intake.Object(ctx, source.Object{
		Name: asText(w.name), Generation: w.generation, Written: w.written, Seen: w.since,
		ContentType: first.contentType, Encoding: first.encoding,
		Open: func(ctx context.Context) (io.ReadCloser, error) {
			if unused {
				unused = false
				return io.NopCloser(first), nil
			}
			return l.files.open(ctx, w.entry)
		},
		Beside: func(ctx context.Context, name, generation string) (bool, error) {
			there, err := l.holds(ctx, name, generation)
			if left := moveTime - time.Since(w.since); there && l.dir == "" && left > 0 {
				if err := follow.Pause(ctx, left); err != nil {
					return false, err
				}
				return l.holds(ctx, name, generation)
			}
			return there, err
		},
	})
}

// holds counts a file in a folder that cannot be looked at as gone, since a listing does too.
func (l *loader) holds(ctx context.Context, name, generation string) (bool, error) {
	e, err := l.files.find(ctx, name)
	if l.dir != "" {
		err = nil
	}
	return e != nil && e.generation == generation, err
}

func (l *loader) report(queue []*wanted) {
	queue = slices.DeleteFunc(queue, func(w *wanted) bool { return w.trouble == nil })
	if len(queue) == 0 {
		l.intake.Well(int64(len(l.waiting)))
		return
	}
	name := asText(queue[0].name)
	if len(queue) > 1 {
		name = fmt.Sprintf("%s and %d more", name, len(queue)-1)
	}
	l.intake.Trouble(l.explain(fmt.Errorf("%s cannot be read, while other files are loaded: %s", name, asText(queue[0].trouble.Error()))))
}
