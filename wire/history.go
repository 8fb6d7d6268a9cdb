package wire

import (
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// The number of changes on a page of history.
const (
	DefaultHistoryChanges = 1000
	MaxHistoryChanges     = 10_000
)

// Time is a time in a query parameter. It is written as RFC 3339 says, or as a Duration that means so long ago.
type Time struct{ time.Time }

func (t Time) String() string { return t.UTC().Format(time.RFC3339Nano) }

// UnmarshalText reads either form.
func (t *Time) UnmarshalText(text []byte) error {
	if ago, err := ParseDuration(string(text)); err == nil {
		t.Time = time.Now().Add(-time.Duration(ago))
		return nil
	}
	if t.Time.UnmarshalText(text) != nil {
		return fmt.Errorf(`%.40q is neither a time such as "2025-06-15T12:00:00Z" nor a duration such as "1h"`, text)
	}
	return nil
}

// HistoryOptions are the query parameters of a request for a page of history.
type HistoryOptions struct {
	// The page has changes with Since <= time < Until. With no Since, it starts with the oldest that is kept.
	Since Time `json:"since,omitzero"`
	Until Time `json:"until,omitzero"`
	// Storage, if set, names the storage whose history is read.
	Storage string `json:"storage,omitzero"`
	Limit   int    `json:"limit,omitzero"`
	// Token is that of the previous page. The other options must be the same as they were for that page.
	Token string `json:"token,omitzero"`
}

// History is one page of the changes of some keys, oldest first.
type History struct {
	Results []HistoryChange `json:"results"`
	// Since is the time at which the history of the keys starts.
	Since time.Time `json:"since"`
	// Token is set unless this is the last page.
	Token string `json:"token,omitzero"`
}

// HistoryChange is one change of a History.
type HistoryChange struct {
	// Op is "put", "delete" or "expire".
	Op  string `json:"op"`
	Key string `json:"key"`
	Payload
	Version change.Version `json:"version"`
	// Time is when the change took effect.
	Time time.Time `json:"time"`
}

// AppendHistoryChange appends a HistoryChange as one line of JSON. The change must have no Before.
func AppendHistoryChange(dst []byte, c *change.Change, at time.Time) []byte {
	dst = AppendChange(dst, c, false)
	dst = append(rawjson.AppendName(dst[:len(dst)-1], "time"), '"')
	return append(at.AppendFormat(dst, time.RFC3339Nano), `"}`...)
}

// Erased is the response to the erasure of a key's history.
type Erased struct {
	// Present is the version of the value that the key has, which is not erased. It is zero if the key has none.
	Present change.Version `json:"present,omitzero"`
}

// HistoryStatus is the state of a storage's history.
type HistoryStatus struct {
	// Keep is the storage's setting history.
	Keep  Duration `json:"keep"`
	State State    `json:"state"`
	// Since is the time at which the history starts. It is zero while the starting rows are being copied.
	Since      time.Time `json:"since,omitzero"`
	LagCommits uint64    `json:"lag_commits"`
	Error      string    `json:"error,omitzero"`
	// Gaps has the ranges of time for which the history gives no answer.
	Gaps []HistoryGap `json:"gaps,omitempty"`
}

// HistoryGap is a range of time, From <= t < To, in which a history may lack changes.
type HistoryGap struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}
