package owner

import (
	"context"
	"sync"
)

// Memory is a Store that keeps an identity until the process ends.
type Memory struct {
	mu sync.Mutex
	id Identity
}

// NewMemory returns a Store that starts with id.
func NewMemory(id Identity) *Memory { return &Memory{id: id} }

// Identity implements Store.
func (m *Memory) Identity() Identity {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.id
}

// Update implements Store.
func (m *Memory) Update(_ context.Context, edit func(*Identity)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit(&m.id)
	return nil
}
