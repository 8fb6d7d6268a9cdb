package router

import (
	"context"
	"log/slog"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/wire"
)

// NewSingle returns the router of a single hub. The catalog is that of its log.
func NewSingle(catalog commitlog.Catalog, clock *change.Clock, logger *slog.Logger) *Router {
	topology := &single{catalog: catalog}
	topology.router = New(Options{Partitions: 1, Topology: topology, Clock: clock, Logger: logger})
	return topology.router
}

// single is the Topology of a single hub. It reads the catalog itself and not a copy, so it never has to wait for it.
type single struct {
	router  *Router
	catalog commitlog.Catalog
}

// partition returns the hub's one partition. It fails only before the hub has started and after it has stopped.
func (s *single) partition() (*engine.Partition, error) {
	if local := s.router.local[0].Load(); local != nil {
		return local.partition, nil
	}
	return nil, sequencer.ErrStopped
}

func (*single) Movable() bool                                   { return false }
func (s *single) Mirror(int) commitlog.Catalog                  { return s.catalog }
func (*single) WaitMirrored(context.Context, int, uint64) error { return nil }
func (*single) SyncMirror(context.Context, int) error           { return nil }
func (*single) Announce(context.Context) error                  { return nil }
func (*single) Status(context.Context) *wire.ClusterStatus      { return nil }

// Call is reached only while the hub does not run its partition, and there is no other node to ask.
func (*single) Call(context.Context, int, string, []byte) ([]byte, error) {
	return nil, sequencer.ErrStopped
}

// Stream fails as Call does.
func (*single) Stream(context.Context, int, string, []byte, SendPiece) ([]byte, error) {
	return nil, sequencer.ErrStopped
}

func (s *single) Feed(context.Context, int) (*follow.Feed, error) {
	p, err := s.partition()
	if err != nil {
		return nil, err
	}
	return p.Feed, nil
}

func (s *single) CheckValue(c *change.Change) error {
	p, err := s.partition()
	if err != nil {
		return err
	}
	return p.Storages.CheckValue(c)
}

func (s *single) DiskRefusal() error {
	p, err := s.partition()
	if err != nil {
		return err
	}
	return p.Retention.Refusal()
}

func (s *single) EditableStorages() (*store.Set, error) {
	p, err := s.partition()
	if err != nil {
		return nil, err
	}
	return p.Storages, nil
}

// Ready needs just one live storage, since the hub serves the other keys while a storage is down.
func (s *single) Ready() bool {
	p, err := s.partition()
	if err != nil || p.Retention.Refusal() != nil {
		return false
	}
	return slices.ContainsFunc(p.Storages.List(), func(s *store.Storage) bool { return s.Status().State == wire.Live })
}
