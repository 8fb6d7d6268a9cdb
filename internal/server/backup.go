package server

import (
	"github.com/freshet-hub/freshet/internal/adapter/pebbledb"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/writer"
)

func (n *Node) backups(*writer.Writer, *pebbledb.Log, *pebbledb.Volume) hub.Backups { return nil }
