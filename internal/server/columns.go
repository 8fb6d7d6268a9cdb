package server

import (
	"fmt"

	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/columns"
)

// The column cache takes a quarter of the memory setting, and sixteen times that setting on the disk.
const (
	columnMemoryFraction = 4
	columnDiskFactor     = 16
)

// openColumnCache sets n.Columns, and removes the files that a crash has left.
func (n *Node) openColumnCache() error {
	space := spill.NewSpace(spill.Options{
		FS:    n.options.FS,
		Dir:   n.options.FS.PathJoin(n.config.Path(n.config.Data), columnsFolder),
		Limit: n.resources.Memory * columnDiskFactor,
		Spare: n.disk.Spare,
	})
	if err := space.Clear(); err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	n.Columns = columns.New(columns.Options{
		Memory: n.resources.Memory / columnMemoryFraction,
		Space:  space,
		Cores:  n.resources.Cores,
		Logger: n.options.Logger,
	})
	return nil
}
