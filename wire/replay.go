package wire

import "time"

// ReplayOptions choose the files that a source loads again. With none, it takes all that are still there.
type ReplayOptions struct {
	// Match is a pattern, as for path.Match, for a file's path or for its part after some slash.
	Match string `json:"match,omitzero"`
	// Since leaves out the files that first appeared earlier.
	Since time.Time `json:"since,omitzero"`
	// DryRun only counts.
	DryRun bool `json:"dry_run,omitzero"`
}

// Replay says how many files a source will load again.
type Replay struct {
	Files int `json:"files"`
}
