package history

import (
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
)

const (
	// format is the version of the checkpoint and of the rows.
	format = 1
	// markBytes is the limit of a storage.Mark.
	markBytes = 4096
)

// checkpoint says what a companion has. A driver stores it as a storage.Mark, together with the rows.
type checkpoint struct {
	Format int `json:"format"`
	// Began identifies the history. It changes whenever the companion is emptied.
	Began change.Version `json:"began"`
	// Volume is the name under which the hub reached the database.
	Volume string `json:"volume"`
	// Position is the point of the log up to which the companion has the changes. LastChange is the last point that
	// had a change for it.
	Position   change.Position `json:"position"`
	LastChange change.Position `json:"last_change"`
	// Batches counts the batches that had rows to store or to drop, so that each of them changes the mark. A database
	// could otherwise lose one that does not move Position, such as an erasure's, and nothing would notice.
	Batches uint64 `json:"batches,omitzero"`

	Parts    []part    `json:"parts,omitempty"`
	Backfill *backfill `json:"backfill,omitzero"`
	Resync   *resync   `json:"resync,omitzero"`
	// Gaps has the ranges of time in which the parts may lack changes.
	Gaps []gap `json:"gaps,omitempty"`
	// Floor is the time at which the last resync gave every key its value. No later change gets an earlier time.
	Floor Instant `json:"floor,omitzero"`
	// Former is the last version that the companion has of the hub that wrote it before this one.
	Former change.Version `json:"former,omitzero"`
	// Trimmed is the time before which versions may have been removed.
	Trimmed Instant `json:"trimmed,omitzero"`
	// Pruning says that the companion may have rows of keys that it does not follow, or of erased versions.
	Pruning bool `json:"pruning,omitzero"`

	// These are the last erasure, rewrite and adoption that the rows reflect.
	Erased    change.Version `json:"erased,omitzero"`
	Rewritten change.Version `json:"rewritten,omitzero"`
	Adopted   change.Version `json:"adopted,omitzero"`
}

// part says that the history of some keys is complete from a time on.
type part struct {
	Keys  keyexpr.Expr `json:"keys"`
	Start Instant      `json:"start"`
}

// backfill is the progress of a part that is being made.
type backfill struct {
	Keys keyexpr.Expr `json:"keys"`
	// After is the point after which the recorder has followed the log for the keys.
	After change.Point `json:"after"`
	// Source is the storage whose history is copied, and SourceBegan identifies that history. They are zero if the
	// storage's own rows are copied.
	Source      layout.ID      `json:"source,omitzero"`
	SourceBegan change.Version `json:"source_began,omitzero"`
	// Cursor is where the next page starts.
	Cursor string `json:"cursor,omitzero"`
	// EmptySince, if set, is a time from which the keys are known to have had no value. Any row disproves it.
	EmptySince time.Time `json:"empty_since,omitzero"`
}

func (c checkpoint) mark() storage.Mark {
	c.Format = format
	text, _ := json.Marshal(&c) // Every field can be encoded.
	return storage.Mark(text)
}

var errUnreadable = errors.New("its checkpoint is damaged, or was written by a newer Freshet")

func parseCheckpoint(mark storage.Mark) (c checkpoint, err error) {
	if json.Unmarshal([]byte(mark), &c) != nil || c.Format != format {
		return checkpoint{}, errUnreadable
	}
	return c, nil
}

// start returns the time from which the history of some keys is complete, or false if no part has them all.
func (c *checkpoint) start(keys keyexpr.Expr) (start Instant, covered bool) {
	for _, p := range c.Parts {
		if p.Keys.Includes(keys) && (!covered || p.Start < start) {
			start = p.Start
			covered = true
		}
	}
	return max(start, c.Trimmed), covered
}

// inPart reports whether a part has a key.
func (c *checkpoint) inPart(key string) bool {
	for i := range c.Parts {
		if c.Parts[i].Keys.Matches(key) {
			return true
		}
	}
	return false
}

// follows reports whether the recorder stores the log's changes of a key.
func (c *checkpoint) follows(key string) bool {
	return c.inPart(key) || c.Backfill != nil && c.Backfill.Keys.Matches(key)
}

// narrowed returns the checkpoint without the keys that a spec no longer has, and whether that is a change.
func (c checkpoint) narrowed(spec *Spec) (_ checkpoint, changed bool) {
	if c.Backfill != nil && (spec.Leaving || !spec.Keys.Includes(c.Backfill.Keys)) {
		c.Backfill = nil
		changed = true
	}
	before := c
	c.Parts = nil
	for _, p := range before.Parts {
		if spec.Keys.Includes(p.Keys) || spec.Settled.Includes(p.Keys) {
			c.Parts = append(c.Parts, p)
		}
	}
	if len(c.Parts) < len(before.Parts) {
		changed = true
		// A backfill leaves out the keys of the parts, so it cannot go on without one.
		c.Backfill = nil
		if c.Resync != nil {
			// A resync counts the parts, so it starts again.
			c.Resync = &resync{From: c.Resync.From, After: c.Resync.After}
		}
		for _, keys := range []keyexpr.Expr{spec.Keys, spec.Settled} {
			if start, covered := before.start(keys); covered {
				c = c.with(part{Keys: keys, Start: start})
			}
		}
	}
	c.Pruning = c.Pruning || changed
	return c, changed
}

// with returns the checkpoint with one more part, and without those that this makes needless.
func (c checkpoint) with(added part) checkpoint {
	needless := func(p part) bool { return added.Keys.Includes(p.Keys) && added.Start <= max(p.Start, c.Trimmed) }
	c.Parts = append(slices.DeleteFunc(slices.Clone(c.Parts), needless), added)
	return c
}

// shortened returns a checkpoint whose mark is within the limit. It gives up the earlier starts of parts that lie
// inside others, which only costs the keys of those parts some of their history.
func (c checkpoint) shortened() checkpoint {
	for i := 0; i < len(c.Parts) && len(c.mark()) > markBytes; {
		others := c
		others.Parts = slices.Delete(slices.Clone(c.Parts), i, i+1)
		if _, covered := others.start(c.Parts[i].Keys); covered {
			c = others
		} else {
			i++
		}
	}
	return c
}
