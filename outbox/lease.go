package outbox

import (
	"context"
	"crypto/rand"
	"time"
)

const (
	// leaseLife is how long a lease must stay unrenewed before another may take it.
	leaseLife = 3 * time.Second
	renewal   = leaseLife / 3
	// standby is how often one who lacks a lease asks for it.
	standby = 100 * time.Millisecond
)

// Lease picks one of many processes for a job. The holder keeps changing a row, and
// the others time its silence by their own clocks, so no two clocks are compared.
//
// A holder that stalls does not know that it lost the lease. So a lease saves work,
// and the job must be right without it. It is not safe for concurrent use.
type Lease struct {
	table *Table
	name  string
	// value is the row as last seen, and since is from when.
	value string
	since time.Time
	held  bool
}

// Lease returns the lease on a job, not yet held.
func (t *Table) Lease(job string) *Lease { return &Lease{table: t, name: "lease:" + job} }

// Hold takes or renews the lease if it can. Its holder calls it every second or sooner;
// most such calls do not reach the database.
func (l *Lease) Hold(ctx context.Context) (held bool, err error) {
	if l.held && time.Since(l.since) < renewal {
		return true, nil
	}
	if !l.held {
		value, err := l.table.State(ctx, l.name)
		if err != nil {
			return false, err
		}
		if value != l.value {
			l.value, l.since = value, time.Now()
		}
		if value != "" && time.Since(l.since) < leaseLife {
			return false, nil
		}
	}
	next := rand.Text()
	// A change that is cut off half way would leave the lease to nobody.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseLife)
	defer cancel()
	if l.held, err = l.table.SwapState(ctx, l.name, l.value, next); l.held {
		l.value, l.since = next, time.Now()
	}
	return l.held, err
}

// Release hands the lease over, even if ctx has ended. If that fails the lease runs out.
func (l *Lease) Release(ctx context.Context) {
	if l.held {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseLife)
		defer cancel()
		_, _ = l.table.SwapState(ctx, l.name, l.value, "")
		l.held = false
	}
}
