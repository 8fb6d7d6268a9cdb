package deliver

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// read returns the next commits that the sink takes, if any, and the place after them.
func (r *run) read(ctx context.Context) (commits []sink.Commit, next sink.Place, err error) {
	if r.next.Snapshot {
		return r.readSnapshot(ctx)
	}
	feed := r.Writer.Keeper.Feed
	entries, err := feed.Read(ctx, r.next.Point.Index, batchBytes)
	next = r.next
	for _, e := range entries {
		commit := sink.Commit{Commit: *e.Commit, Before: next, Logged: e.Version.Wall()}
		commit.Changes = r.taken(e.Commit, e.Index)
		commit.Changes = commit.Changes[min(next.Changes, len(commit.Changes)):]
		if len(commit.Changes) > 0 || r.traits.Ends && cmp.Or(commit.Attributes[wire.AttributeRequestEnd], commit.Attributes[wire.AttributePart]) != "" {
			commit.Unique = e.Version.String()
			commits = append(commits, commit)
		}
		next = sink.Place{Point: e.Point}
	}
	return commits, next, err
}

// taken returns the changes of a commit that are for this sink. It copies them only
// if it must leave some out.
func (r *run) taken(commit *change.Commit, index uint64) []change.Change {
	if to, named := commit.Attributes[wire.AttributeTo]; named && !slices.Contains(strings.Split(to, ","), r.name) {
		return nil
	}
	// A history has these records already, unless its snapshot left them to the log.
	if r.traits.History && commit.Attributes[wire.AttributeRewrite] != "" && index > r.account.Filled {
		return nil
	}
	keys, expiries := r.Keys(), !r.traits.Rows || r.definition.Expiry == "delete"
	wanted := func(c *change.Change) bool { return (c.Op != change.Expire || expiries) && keys.Matches(c.Key) }
	first := 0
	for first < len(commit.Changes) && wanted(&commit.Changes[first]) {
		first++
	}
	taken := slices.Clip(commit.Changes[:first])
	for i := first + 1; i < len(commit.Changes); i++ {
		if wanted(&commit.Changes[i]) {
			taken = append(taken, commit.Changes[i])
		}
	}
	return taken
}

func (r *run) readSnapshot(ctx context.Context) (commits []sink.Commit, next sink.Place, err error) {
	rows, token, err := r.snapshot.Page(ctx, query.Query{Keys: r.Keys(), Token: r.next.Token, Limit: 4000})
	if err != nil {
		return nil, next, fmt.Errorf("reading the keys that exist: %w", err)
	}
	next = r.next
	if rows = slices.DeleteFunc(rows, func(row change.Change) bool { return row.Key <= r.next.Key }); len(rows) > 0 {
		commits, next.Key = []sink.Commit{pageOf(wire.SnapshotSource, rows, r.next)}, rows[len(rows)-1].Key
	}
	if next.Token = token; token == "" {
		next = sink.Place{Point: next.Point}
	}
	return commits, next, nil
}

// pageOf makes a commit of changes that were not logged together.
func pageOf(source string, changes []change.Change, before sink.Place) sink.Commit {
	hash, version := fnv.New128a(), make([]byte, 0, change.VersionSize)
	for i := range changes {
		hash.Write(changes[i].Version.AppendBytes(version))
	}
	return sink.Commit{Commit: change.Commit{Source: source, Changes: changes}, Unique: fmt.Sprintf("%x", hash.Sum(nil)), Before: before}
}
