package history

// An erasure is a record in the catalog, which stays for good: a hash of the key, and the version below which its
// changes are erased. Every change is tested against it before it is stored, whether that change comes from the log,
// from a backfill or late through a link. So nothing can bring an erased version back.
//
// The rows that exist already are removed by each recorder, whose checkpoint names the last erasure that it has done.
// The catalog does not have the key, which may itself be personal data. So a recorder that has missed an erasure,
// through a crash or because its database was restored, reads its whole companion. It answers no read until then.

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// erasedBelow has, by the hash of a key, the oldest version that its history may have. Under lastErasure it has the
	// version of the last erasure, which is no older than any of those.
	erasedBelow = catalog.Table[change.Version](catalog.HistoryErasures)
	lastErasure = "last"
	// recentErasures is how many erased keys the hub remembers in memory.
	recentErasures = 1000
)

// erasures are those of one partition.
type erasures struct {
	catalog commitlog.Catalog
	latest  atomic.Pointer[erasureList]
	// writing is held while an erasure is logged.
	writing sync.Mutex
}

// erasureList is the version of the last erasure, and the most recent ones. It is replaced, never changed.
type erasureList struct {
	last   change.Version
	recent []erasure
}

// erasure is identified by its version, and names the one before it.
type erasure struct {
	previous, version change.Version
	key               string
}

func erasureName(key string) string {
	digest := sha256.Sum256([]byte(key))
	return hex.EncodeToString(digest[:])
}

func (e *erasures) load(in commitlog.Catalog) error {
	e.catalog = in
	list := new(erasureList)
	last, err := erasedBelow.Get(in, lastErasure, time.Time{})
	if last != nil {
		list.last = *last
	}
	e.latest.Store(list)
	return err
}

func (e *erasures) last() change.Version { return e.latest.Load().last }

// covers reports whether a change is erased. It reads the catalog only for one that is older than the last erasure.
func (e *erasures) covers(c *change.Change) (bool, error) {
	if !e.last().After(c.Version) {
		return false, nil
	}
	below, err := erasedBelow.Get(e.catalog, erasureName(c.Key), time.Time{})
	return below != nil && below.After(c.Version), err
}

// Erase removes for good the versions of a key that are older than below, which must not be ahead of the clock. It
// returns once they are durably gone from every history. If it fails while it waits for one, that history still removes
// them before it answers any read.
func (s *Service) Erase(ctx context.Context, key string, below change.Version) error {
	version, err := s.logErasure(ctx, key, below)
	if err != nil {
		return err
	}
	for _, r := range s.list() {
		r.wake()
	}
	done := func(state *snapshot) bool {
		return state.attached && !version.After(state.synced.Erased) && !state.synced.Pruning
	}
	for _, r := range s.list() {
		if spec := r.spec.Load(); spec.Keys.Matches(key) || spec.Settled.Matches(key) {
			if _, err := r.wait(ctx, done); err != nil {
				return wire.Errorf(wire.Unavailable, "the erasure is recorded, but is not carried out yet: %v", err)
			}
		}
	}
	return nil
}

func (s *Service) logErasure(ctx context.Context, key string, below change.Version) (change.Version, error) {
	e := &s.erasures
	e.writing.Lock()
	defer e.writing.Unlock()
	earlier, err := erasedBelow.Get(e.catalog, erasureName(key), time.Time{})
	if err != nil {
		return change.Version{}, err
	}
	if earlier != nil && earlier.After(below) {
		below = *earlier
	}
	list := e.latest.Load()
	added := erasure{previous: list.last, version: s.options.Clock.Reserve(1), key: key}
	// The hub must know what the catalog has, so the answer is awaited even if ctx ends.
	err = s.options.Sequencer.Write(context.WithoutCancel(ctx), nil,
		erasedBelow.Put(erasureName(key), below), erasedBelow.Put(lastErasure, added.version))
	if err != nil {
		return change.Version{}, err
	}
	kept := list.recent[max(0, len(list.recent)+1-recentErasures):]
	e.latest.Store(&erasureList{last: added.version, recent: append(slices.Clip(kept), added)})
	return added.version, nil
}

// eraseStep does one step of the first erasure that the checkpoint lacks.
func (r *recorder) eraseStep(ctx context.Context) error {
	c := r.next.checkpoint
	list := r.service.erasures.latest.Load()
	i := slices.IndexFunc(list.recent, func(e erasure) bool { return e.previous == c.Erased })
	if i < 0 {
		c.Erased = list.last
		c.Pruning = true
		r.pruneCursor = ""
		r.eraseCursor = ""
		return r.write(ctx, storage.Batch{}, c)
	}
	key := list.recent[i].key
	rest, err := r.prunePage(ctx, span{from: max(baseKey(key), r.eraseCursor), to: pastKey(key), rows: pageRows})
	if err != nil {
		return err
	}
	if rest != nil {
		r.eraseCursor = rest.from
		return nil
	}
	r.eraseCursor = ""
	c.Erased = list.recent[i].version
	return r.writeDurably(ctx, c)
}
