package wire

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/keyexpr"
)

// Placement says which partition has each key. It is part of a cluster's stored form.
type Placement struct {
	Partitions int `json:"partitions"`
	// Spread lists the spaces that are hashed by whole key. Any other lives on one partition.
	Spread []string `json:"spread,omitempty"`
}

// Space returns a key's first chunk.
func Space(key string) string {
	space, _, _ := strings.Cut(key, "/")
	return space
}

// Spreads reports whether a key's space is spread.
func (p *Placement) Spreads(key string) bool { return slices.Contains(p.Spread, Space(key)) }

// Of returns the partition of a key.
func (p *Placement) Of(key string) int {
	if p.Partitions == 1 {
		return 0
	} else if !p.Spreads(key) {
		key = Space(key)
	}
	return p.hash(key)
}

// hash is 64-bit FNV-1a, whose weak low bits are mixed in by a multiplication.
func (p *Placement) hash(text string) int {
	sum := uint64(14695981039346656037)
	for i := range len(text) {
		sum = (sum ^ uint64(text[i])) * 1099511628211
	}
	return int((sum * 0x9e3779b97f4a7c15) >> 32 % uint64(p.Partitions))
}

// In returns the partitions that may have some of keys, in order.
func (p *Placement) In(keys keyexpr.Expr) []int {
	if prefix := keys.Prefix(); keys.IsKey() || prefix != "" && !p.Spreads(prefix) {
		return []int{p.Of(prefix)}
	}
	return p.All()
}

// Anchor returns one of those, which is the same whatever is spread.
func (p *Placement) Anchor(keys keyexpr.Expr) int {
	if keys.Prefix() == "" {
		return 0
	}
	return p.hash(Space(keys.Prefix()))
}

// All returns every partition.
func (p *Placement) All() []int {
	all := make([]int, p.Partitions)
	for i := range all {
		all[i] = i
	}
	return all
}

// Share is the keys of one partition.
type Share struct {
	Placement
	Partition int `json:"partition"`
}

// Holds reports whether a key is among them. A nil Share holds all.
func (s *Share) Holds(key string) bool { return s == nil || s.Of(key) == s.Partition }

// ClusterStatus is the nodes and the partitions of a cluster.
type ClusterStatus struct {
	// Node is the one that answered.
	Node       string            `json:"node"`
	Nodes      []NodeStatus      `json:"nodes"`
	Partitions []PartitionStatus `json:"partitions"`
	Spread     []string          `json:"spread,omitempty"`
}

// NodeStatus is one member of a cluster.
type NodeStatus struct {
	// Address is where the other nodes reach it.
	Address    string `json:"address"`
	Partitions []int  `json:"partitions"`
}

// PartitionStatus is one partition of a cluster's log.
type PartitionStatus struct {
	Number int `json:"number"`
	// Owner is the node that last took it. Error says why that does not answer, if it does not.
	Owner string `json:"owner"`
	Error string `json:"error,omitzero"`
	// Commits counts all that it ever logged, and Bytes what it holds.
	Commits uint64 `json:"commits"`
	Bytes   int64  `json:"bytes"`
}
