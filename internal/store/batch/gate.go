package batch

import "context"

// Gate limits how many batches all scans together work on at once. Without it, a write that becomes ready would wait
// for a core behind the workers of every running scan. The workers take turns batch by batch, so a short scan does not
// wait for a long one to end. The nil Gate has no limit.
type Gate chan struct{}

// NewGate returns a Gate for some number of batches.
func NewGate(batches int) Gate { return make(Gate, batches) }

// Do waits for a turn, and calls work, which must not wait for a client or for another scan.
func (g Gate) Do(ctx context.Context, work func() error) error {
	if g == nil {
		return work()
	}
	select {
	case g <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-g }()
	return work()
}
