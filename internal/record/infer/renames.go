package infer

// This file finds the members that seem to have been renamed in the files of one inference. members.go has the rule.

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/wire"
)

// maxSuspects bounds the possible renames that an inference follows.
const maxSuspects = 100

// Rename is a regular member that an input lacks, and a new one that may have taken its place.
type Rename struct {
	// From is a path, and To is a name as the input spells it.
	From, To string
	// Line is that of the first record that shows the rename.
	Line int
	// OtherEventType says that only records of an event type that is not known to have the old member show it.
	OtherEventType bool
}

// suspect is a new member whose records have all lacked a regular one so far.
type suspect struct {
	added sighting
	// gone has the regular members that the record at line lacked.
	gone []sighting
	line int
}

// WatchMembers prepares for Renames, before any file is read. The counts, which may be nil, are left as they are.
func (in *Inference) WatchMembers(earlier *wire.MemberRun) {
	in.members = NewMembers(in.prior, earlier)
}

// countMembers is given each JSON record, and the headerObject of each table.
func (in *Inference) countMembers(record []byte, mayHaveNew bool) {
	if in.members == nil || !in.members.Due() && !mayHaveNew && len(in.suspects) == 0 {
		return
	}
	gone := in.members.count(in.prior, record)
	if gone == nil {
		isCounted := func(s suspect) bool { return s.added.parent.Members[s.added.name] != nil }
		in.suspects = slices.DeleteFunc(in.suspects, isCounted)
		return
	}
	for _, added := range in.members.added {
		in.addSuspect(suspect{added: added, gone: gone, line: in.at.line})
	}
}

// addSuspect keeps one suspect for each new member: that of its first record, unless only a later record is of an event
// type that should have had a missing member.
func (in *Inference) addSuspect(next suspect) {
	at := slices.IndexFunc(in.suspects, func(s suspect) bool {
		return s.added.parent == next.added.parent && s.added.name == next.added.name
	})
	switch {
	case at < 0 && len(in.suspects) < maxSuspects:
		in.suspects = append(in.suspects, next)
	case at >= 0 && next.lacksExpected() && !in.suspects[at].lacksExpected():
		in.suspects[at] = next
	}
}

func (s suspect) lacksExpected() bool { return slices.ContainsFunc(s.gone, sighting.isExpected) }

// Renames returns what seems to have been renamed in the files. A member that has turned out to be optional has not.
func (in *Inference) Renames() (renames []Rename) {
	for _, s := range in.suspects {
		slices.SortFunc(s.gone, func(a, b sighting) int { return strings.Compare(a.path(), b.path()) })
		for _, gone := range s.gone {
			if gone.isRegular() {
				renames = append(renames, Rename{
					From:           gone.path(),
					To:             s.added.name,
					Line:           s.line,
					OtherEventType: !gone.isExpected(),
				})
			}
		}
	}
	return renames
}
