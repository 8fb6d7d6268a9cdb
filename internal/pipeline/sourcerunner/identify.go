package sourcerunner

// A file is a known one if it starts with all of that file's content, and either has its name or has taken its place.
// It then inherits the known file's record, whose cursor skips the records that are already loaded. Equal content alone
// is not enough, since two deliveries may be equal, and each must be loaded.

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/format"
)

// maxCandidates is how many known files of one family, or of one content, a file is compared with.
const maxCandidates = 10_000

// contentName returns a name in filesByContent. The first release wrote its records there with an empty file name.
func (s *Source) contentName(fingerprint, name string) string {
	return strings.TrimSuffix(s.recordName(fingerprint+"/"+name), "/")
}

// identify sets l.file, given the record that the file's name has had until now.
func (l *fileLoad) identify(ctx context.Context, before file) error {
	starts, err := l.starts(ctx, &before)
	if err != nil {
		return err
	}
	if err := l.upgrade(&before); err != nil {
		return err
	}
	known, matched, err := l.findKnown(ctx, &before, starts)
	if err != nil {
		return err
	}
	f := &l.file
	now := l.source.clock.Reserve(1)
	switch {
	case known != nil:
		*f = *known
	case before.exists() && l.addsRows():
		// Only the cursor can tell whether a rewritten file still starts with the records that were loaded.
		*f = before
		f.Grown = true
		if before.Replay {
			f.Origin = change.Version{}
		}
	default:
		l.isNew = true
		*f = file{Origin: now, Existed: slices.MinFunc([]time.Time{l.object.Written, l.object.Seen}, time.Time.Compare)}
		if before.Generation != "" {
			f.Cursor = now.String()
		}
		if before.exists() {
			err = l.source.uploads.Restart(ctx, l.stream, l.uploader(&before))
		}
	}
	if (known == nil || matched != l.content.fingerprint) && !f.Unfinished {
		f.Unfinished = true
		f.Grown = !l.isNew
		f.Appeared = cmp.Or(before.Postponed, now).Wall()
		if known != nil && f.Origin.IsZero() && !l.stream.Template.Keyless && !l.isSnapshot() {
			f.Uncounted = sizeOf(matched)
			f.Origin = now // the ids of rows do not depend on it, and it shows that the file has got a cursor
		}
	}
	if known != nil && known.interrupted() && matched != l.content.fingerprint && l.addsRows() {
		// An interrupted load has fingerprinted less than it has loaded, so this may be another file with the same
		// head. Only the cursor can tell, and the rows that it counts must then not be overwritten.
		f.Grown = true
	}
	f.Fingerprints = before.Fingerprints
	if known != &before {
		l.unindex(before.Fingerprints[previous], l.object.Name)
		f.Fingerprints = []string{l.content.fingerprint, before.Fingerprints[current]}
	}
	f.listed = listed{Name: l.object.Name, Generation: l.object.Generation, Written: l.object.Written}
	f.Replay = f.Replay || before.Replay
	f.ReplayedAt = cmp.Or(f.ReplayedAt, before.ReplayedAt)
	f.Due = cmp.Or(f.Due, before.Postponed)
	f.HeldAt = ""
	return err
}

// starts returns the fingerprints of those starts of the file that may be a known content, shortest first. It reads
// past the file's head only if its family is known, and sets l.content.fingerprint to that of what it has read.
func (l *fileLoad) starts(ctx context.Context, before *file) (starts []string, err error) {
	c := &l.content
	if before.Generation == l.object.Generation && !before.Existed.IsZero() {
		c.fingerprint = before.Fingerprints[current]
		return nil, nil
	}
	if err := c.open(ctx); err != nil {
		return nil, err
	}
	head, family := c.next.head, c.next.family
	c.fingerprint = fingerprint(family, int64(len(head)), xxhash.Sum64(head))
	size := 0
	for line := range bytes.Lines(head) {
		size += len(line)
		starts = append(starts, fingerprint(shortFamily, int64(size), xxhash.Sum64(head[:size])))
	}
	if family == shortFamily {
		return starts, nil
	}
	var sizes []int64
	prefix := l.source.recordName(family + "/")
	err = filesByContent.Scan(l.source.catalog(), filesByContent.Span(prefix), func(name string, _ *file) bool {
		sizes = append(sizes, sizeOf(name[len(prefix)-1:]))
		return len(sizes) < maxCandidates
	})
	if err != nil || len(sizes) == 0 && !strings.HasPrefix(before.Fingerprints[current], family) {
		return starts, err
	}
	err = c.read(ctx, func(p *pass) error {
		for _, size := range sizes {
			_, _ = io.CopyN(io.Discard, p, size-p.size) // the load meets any fault again
			starts = append(starts, p.fingerprint())
		}
		return nil
	})
	return starts, err
}

// findKnown returns the known file whose content is the longest start of this one, with the fingerprint of that start,
// or nil. A snapshot does not grow, so a mere start counts only if it is all that was read before a move.
func (l *fileLoad) findKnown(ctx context.Context, before *file, starts []string) (*file, string, error) {
	for _, start := range slices.Backward(slices.Compact(append(starts, l.content.fingerprint))) {
		onlyInterrupted := l.isSnapshot() && start != l.content.fingerprint
		if start == before.Fingerprints[current] && !onlyInterrupted {
			return before, start, nil
		}
		known, err := l.movedFrom(ctx, start, onlyInterrupted)
		if known != nil || err != nil {
			return known, start, err
		}
	}
	return nil, "", nil
}

// movedFrom returns the file with some content that this one has taken the place of, or nil. That file has
// disappeared as this one appeared, or has the same name apart from compression.
func (l *fileLoad) movedFrom(ctx context.Context, fingerprint string, onlyInterrupted bool) (*file, error) {
	var equals []*file
	span := filesByContent.Span(l.source.contentName(fingerprint, ""))
	err := filesByContent.Scan(l.source.catalog(), span, func(_ string, other *file) bool {
		if other.Name != l.object.Name && (!onlyInterrupted || other.interrupted()) {
			equals = append(equals, other)
		}
		return len(equals) < maxCandidates
	})
	for _, other := range equals {
		gone, err := l.object.Replaces(ctx, other.Name, other.Generation)
		if err != nil {
			return nil, err
		}
		compressed := unpackedName(other.Name) == unpackedName(l.object.Name)
		// A file that was written later may be a move in a bucket, or a second delivery after a clean-up. Beside
		// an earlier snapshot it is taken for the next snapshot, and elsewhere for a move that is reported.
		writtenLater := !compressed && l.object.Written.After(other.Written)
		isNextSnapshot := writtenLater && l.isSnapshot() && series(other.Name) == series(l.object.Name)
		if !gone && !compressed || isNextSnapshot {
			continue
		}
		if writtenLater {
			l.report = l.holdUntilReplay("it was taken for " + other.Name +
				" under a new name, so the records that both have were left out")
		}
		other.Cursor = cmp.Or(other.Cursor, other.Name)
		other.upgrade(other.Appeared)
		if gone {
			err = l.vacate(other.Name, fingerprint)
		}
		return other, err
	}
	return nil, err
}

// series returns a file's folder without its digits, so that dated folders count as one.
func series(name string) string {
	return strings.Join(strings.FieldsFunc(path.Dir(name), unicode.IsDigit), "")
}

func unpackedName(name string) string {
	if format.ParseName(name).Encoding == "" {
		return name
	}
	return strings.TrimSuffix(name, path.Ext(name))
}

// vacate makes the next file under a name a new one, because a content has moved away from that name. When a log is
// rotated, that next file may have been seen first, and held as a rewrite of the content that moved.
func (l *fileLoad) vacate(name, fingerprint string) error {
	l.unindex(fingerprint, name)
	l.unindex(fingerprint, "")
	left, err := l.source.readFile(name)
	heldAsRewrite := left.Fingerprints[previous] == fingerprint && left.HeldAt != "" && left.Origin.IsZero()
	if left.Fingerprints[current] == fingerprint || heldAsRewrite {
		l.unindex(left.Fingerprints[current], name)
		l.pending = append(l.pending,
			filesByName.Put(l.source.recordName(name), file{listed: listed{Generation: vacated}}),
			reports.Delete(l.source.recordName(name)))
	}
	return err
}

// unindex has the next save remove a record from filesByContent.
func (l *fileLoad) unindex(fingerprint, name string) {
	l.pending = append(l.pending, filesByContent.Delete(l.source.contentName(fingerprint, name)))
}
