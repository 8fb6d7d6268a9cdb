package server

import (
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/store/columns"
)

// The column cache takes a quarter of the memory setting, and sixteen times that setting on the disk.
const (
	columnMemoryFraction = 4
	columnDiskFactor     = 16
)

func (n *Node) newColumnCache() *columns.Cache {
	space := spill.NewSpace(spill.Options{
		FS:    n.options.FS,
		Dir:   n.options.FS.PathJoin(n.config.Path(n.config.Data), columnsFolder),
		Limit: n.resources.Memory * columnDiskFactor,
		Spare: n.disk.Spare,
	})
	return columns.New(columns.Options{
		Memory: n.resources.Memory / columnMemoryFraction,
		Space:  space,
		Cores:  n.resources.Cores,
		Logger: n.options.Logger,
	})
}
