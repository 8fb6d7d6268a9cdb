package replica

import (
	"context"
	"sync"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/storage"
)

// gates bound the rows that a storage's readers fetch at once. Each storage has its own, so a slow
// database holds up no other, and long scans hold up no gets.
type gates struct {
	start       sync.Once
	gets, scans admit.Gate
}

// around returns a copy of a view whose driver reads through the gates.
func (g *gates) around(v *view) *view {
	// Gets get more turns, since those that wait together share a round trip.
	g.start.Do(func() { g.gets.Width, g.scans.Width = 64, 32 })
	gated := &struct {
		view   view
		driver gatedDriver
	}{*v, gatedDriver{v.driver, g}}
	gated.view.driver = &gated.driver
	return &gated.view
}

type gatedDriver struct {
	storage.Driver
	gates *gates
}

func (d *gatedDriver) Get(ctx context.Context, keys []string) (rows []change.Change, marks storage.Marks, err error) {
	if err := d.gates.gets.Enter(ctx); err != nil {
		return nil, nil, err
	}
	defer func() { d.gates.gets.Leave((&change.Commit{Changes: rows}).Size()) }()
	return d.Driver.Get(ctx, keys)
}

func (d *gatedDriver) Scan(ctx context.Context, plan storage.Plan, yield func(*change.Change) bool) (storage.Report, error) {
	if err := d.gates.scans.Enter(ctx); err != nil {
		return storage.Report{}, err
	}
	largest := 0
	defer func() { d.gates.scans.Leave(largest) }()
	return d.Driver.Scan(ctx, plan, func(row *change.Change) bool {
		largest = max(largest, len(row.Value))
		return yield(row)
	})
}
