package wire

import (
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// Wildcard is the answer to a put or a delete of an expression.
type Wildcard struct {
	// Count is how many keys it changed or, in a dry run, would change.
	Count int `json:"count"`
	// Version is its own. It changed only keys that were older, and gave each a version just past this.
	Version  change.Version  `json:"version,omitzero"`
	Position change.Position `json:"position,omitzero"`
}

// Erasure is a wildcard delete that is remembered.
type Erasure struct {
	// Keys are those that all these expressions hold.
	Keys    []keyexpr.Expr `json:"keys"`
	Version change.Version `json:"version"`
}

// MaxListedDifferences is how many an Alignment lists.
const MaxListedDifferences = 100

// Alignment is the answer to comparing two storages.
type Alignment struct {
	// Rows is how many the first has of the keys that both follow, tombstones too.
	// Narrowed is how many of those lay in ranges whose fingerprints differed.
	Rows     int `json:"rows"`
	Narrowed int `json:"narrowed"`
	// Differing counts the keys that differ, and Differences lists the first of them.
	Differing   int          `json:"differing"`
	Differences []Difference `json:"differences"`
	// Repaired counts the rows that were made equal to their home's.
	Repaired int `json:"repaired"`
}

// Difference is one key that two storages disagree on.
type Difference struct {
	Key string `json:"key"`
	How string `json:"how"`
}

// Reseed is the answer to reseeding a link, or to a dry run of that.
type Reseed struct {
	// Copied rows came from the other hub. Deleted keys were here from before the two
	// parted, and are no longer there. Kept ones were written here since.
	Copied  int `json:"copied"`
	Deleted int `json:"deleted"`
	Kept    int `json:"kept"`
}

// LinkRequest is what a hub asks of one that it follows. It has at most one of After,
// Spans and Have; with none it asks where the log ends.
type LinkRequest struct {
	Keys keyexpr.Expr `json:"keys"`
	// Share is set by a partition of a cluster, which wants only its own keys.
	Share *Share `json:"share,omitzero"`
	// Follower is the id of the asking hub's log.
	Follower string `json:"follower,omitzero"`
	// After asks for the commits past a position, and waits a while for one.
	After change.Position `json:"after,omitzero"`
	// Spans asks which of these differ, and Have for the rows that the follower lacks.
	// Tombstones older than Horizon count as absent.
	Spans   []Span         `json:"spans,omitempty"`
	Have    *Have          `json:"have,omitzero"`
	Horizon change.Version `json:"horizon,omitzero"`
}

// Span is the keys from From up to, and without, To, with a fingerprint of their rows.
// An empty bound is open.
type Span struct {
	From string `json:"from"`
	To   string `json:"to"`
	Rows int    `json:"rows"`
	Sum  uint64 `json:"sum,string"`
}

// Have is the rows of a range of keys, each as eight bytes of its hash.
type Have struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Hashes []byte `json:"hashes"`
}

// LinkAnswer is the answer to a LinkRequest.
type LinkAnswer struct {
	// Position is where the commits end, or the log. Nothing was logged between there and Through.
	Position change.Position `json:"position"`
	Through  time.Time       `json:"through"`
	// Behind counts the entries of the log past Position.
	Behind uint64 `json:"behind,omitzero"`
	// Now and Tombstones are the hub's clock and the lifespan of its tombstones.
	Now        time.Time `json:"now"`
	Tombstones Duration  `json:"tombstones"`
	// Follows is the time up to which it has the follower's own log, if it follows that,
	// and Reseeded when it last reseeded itself from there.
	Follows  time.Time `json:"follows,omitzero"`
	Reseeded time.Time `json:"reseeded,omitzero"`
	// Commits are in their stored form, each after its length as a varint, and compressed by zstd.
	Commits  []byte    `json:"commits,omitzero"`
	Erasures []Erasure `json:"erasures,omitempty"`

	// Differing has the indexes of the spans that differ.
	Differing []int `json:"differing,omitempty"`
	// Shared has a bit for each of the hashes, set if the hub has it too,
	// and Next is where its rows go on, if they do.
	Shared []byte `json:"shared,omitzero"`
	Next   string `json:"next,omitzero"`
}
