package viewrunner

import (
	"strings"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// maxListedFailures is how many of a stage's failures have a record with their reason. All of them are counted.
	maxListedFailures = 1000
	// maxFailureBytes limits the key and the reason of such a record.
	maxFailureBytes = 2000
)

// failureCounts counts a stage's failures. The JSON names are stored.
type failureCounts struct {
	Total  int64 `json:"total"`
	Listed int   `json:"listed"`
}

// failureList keeps track of the rows or groups that a stage leaves out, for one request to the sequencer.
type failureList struct {
	catalog commitlog.Catalog
	prefix  string
	counts  *failureCounts
	// edited has the records that the request writes.
	edited map[string][]byte
}

func failuresPrefix(view, stage, id string) string { return buildPrefix(view, stage, id) + "f/" }

// update records that a key fails for a reason, or no longer fails if the reason is empty.
func (f *failureList) update(key []byte, failedBefore bool, reason string) error {
	if failedBefore {
		f.counts.Total--
	}
	if reason != "" {
		f.counts.Total++
	}
	hasRoom := f.counts.Listed < maxListedFailures
	if !failedBefore && (reason == "" || !hasRoom) {
		return nil
	}
	name := f.prefix + shorten(string(key))
	listed, err := f.isListed(name)
	if err != nil {
		return err
	}
	if f.edited == nil {
		f.edited = map[string][]byte{}
	}
	switch {
	case listed && reason == "":
		f.edited[name] = nil
		f.counts.Listed--
	case listed:
		f.edited[name] = []byte(shorten(reason))
	case reason != "" && hasRoom:
		f.edited[name] = []byte(shorten(reason))
		f.counts.Listed++
	}
	return nil
}

func shorten(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxFailureBytes)], "")
}

func (f *failureList) isListed(name string) (bool, error) {
	if value, edited := f.edited[name]; edited {
		return value != nil, nil
	}
	value, err := f.catalog.Get(name)
	return value != nil, err
}

// takeRecords appends the edited records, and forgets them.
func (f *failureList) takeRecords(records []commitlog.Record) []commitlog.Record {
	for name, value := range f.edited {
		records = append(records, commitlog.Record{Key: name, Value: value})
	}
	f.edited = nil
	return records
}

// appendFailures appends the failures that are listed under a prefix, until the list has a length.
func appendFailures(list []wire.ViewFailure, from commitlog.Catalog, prefix string, length int) (
	_ []wire.ViewFailure, err error,
) {
	err = from.Scan(spanOf(prefix), func(r commitlog.Record) bool {
		if len(list) < length {
			list = append(list, wire.ViewFailure{Key: r.Key[len(prefix):], Reason: string(r.Value)})
		}
		return len(list) < length
	})
	return list, err
}
