package wire

import "fmt"

// Loss describes the keys whose last copy a command removes.
type Loss struct {
	Keys int `json:"keys"`
	// Example is one of the lost keys.
	Example string `json:"example,omitzero"`
	// Uncounted is true if more keys may be lost in a storage that cannot be reached.
	Uncounted bool `json:"uncounted,omitzero"`
	// History is true if old versions are removed from a storage's history.
	History bool `json:"history,omitzero"`
}

// Plus returns the sum of two losses.
func (l Loss) Plus(other Loss) Loss {
	if l.Example == "" {
		l.Example = other.Example
	}
	l.Keys += other.Keys
	l.Uncounted = l.Uncounted || other.Uncounted
	l.History = l.History || other.History
	return l
}

func (l Loss) String() string {
	switch {
	case l == Loss{History: true}:
		return "old versions from the history"
	case l.History:
		l.History = false
		return l.String() + ", and old versions from the history"
	case l.Uncounted:
		return "an unknown number of keys"
	case l.Keys == 0:
		return "no keys"
	case l.Keys == 1:
		return fmt.Sprintf("1 key (%s)", l.Example)
	}
	return fmt.Sprintf("%d keys (such as %s)", l.Keys, l.Example)
}

// TakeoverOptions are the query parameters of a takeover.
type TakeoverOptions struct {
	// DryRun lists what would be taken over, and changes nothing.
	DryRun bool `json:"dry_run,omitzero"`
}

// Takeover lists what a hub takes over from the hub that it replaces.
type Takeover struct {
	// Taken names the storages, sources and sinks that belonged to another hub, as in `sink "reports"`.
	Taken []string `json:"taken"`
	// Unreached names those that could not be reached, so that their owner is unknown.
	Unreached []string `json:"unreached"`
	// Copy is true if the hub was restored or copied, and had not replaced its original before this takeover.
	Copy bool `json:"copy,omitzero"`
}
