package upload

import (
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// partitions is what uploads need of the router, besides the calls in partitionCalls.
type partitions interface {
	Placement() *wire.Placement
	Mirror(partition int) commitlog.Catalog
	Catalog(ctx context.Context, partition int) (commitlog.Catalog, error)
	Write(ctx context.Context, partition int, expect []commitlog.Record, records ...commitlog.Record) error
	CheckValue(c *change.Change) error
}

// Streams is what uploads need of the stream.Registry.
type Streams interface {
	HiddenBySinks(s *stream.Stream) []string
	List() []*stream.Stream
	CheckAccepting(ctx context.Context, name string) error
	Extend(ctx context.Context, s *stream.Stream, evidence stream.Evidence) (*stream.Stream, error)
	HasRecords(ctx context.Context, s *stream.Stream) (bool, error)
	EachRecord(ctx context.Context, s *stream.Stream, visit func([]change.Change) error) error
	CheckLate(ctx context.Context, commit router.Commit, force bool) (stream.LateResult, error)
	OnFence(finish func(ctx context.Context, streamName string) error)
	WriteLate(ctx context.Context, s *stream.Stream, commit router.Commit, force bool) (stream.LateResult, error)
}

// RejectedRecords is what uploads need of the rejected.Store.
type RejectedRecords interface {
	Reserve(
		ctx context.Context, s *stream.Stream, list []rejected.Record, flush func() error,
	) ([]commitlog.Record, error)
	Count(ctx context.Context, s *stream.Stream) (int, error)
	Update(ctx context.Context, s *stream.Stream, visit rejected.Visitor) error
	DropBefore(ctx context.Context, s *stream.Stream, id change.Version) (int, error)
	DropUpload(ctx context.Context, s *stream.Stream, cursor string) error
}

// OpenScratch returns an empty storage on this node's disk, which is removed when it is closed.
type OpenScratch func(context.Context) (storage.Driver, error)

// scratchSpace is where an upload keeps what does not fit in memory.
type scratchSpace struct {
	open OpenScratch
	// checkRoom returns an error if the disk is too full for more to be written.
	checkRoom func() error
}

// partitionCalls are the requests that uploads send to the owner of a partition. partition.go and
// intent_delivery.go serve them.
type partitionCalls struct {
	logBatch     router.Call[partitionBatch, change.Position]
	deliver      router.Call[deliveryRequest, change.Position]
	waitReadable router.Call[readableRequest, change.Position]
	firstChanged router.Call[changedRequest, string]
}

// Service runs the uploads of one node.
type Service struct {
	// Destinations checks the results of a transform's step "to". It may be replaced only before the hub serves.
	Destinations Destinations

	reader     KeyReader
	partitions partitions
	calls      partitionCalls
	clock      *change.Clock
	streams    Streams
	rejected   RejectedRecords
	scratch    scratchSpace
	// syncMirror waits until this node's copy of a partition's catalog has every acknowledged write.
	syncMirror func(ctx context.Context, partition int) error
}

// NewService returns a Service, and defines its calls on the router.
func NewService(hub *router.Router, streams Streams, rejected RejectedRecords, openScratch OpenScratch) *Service {
	serveBatch := func(ctx context.Context, p *engine.Partition, b partitionBatch) (change.Position, error) {
		return b.log(ctx, p, b.Commit.Own(hub))
	}
	serveDelivery := func(ctx context.Context, p *engine.Partition, d deliveryRequest) (change.Position, error) {
		return d.serve(ctx, p, d.Batch.Commit.Own(hub))
	}
	sv := &Service{
		Destinations: func(list string, _ keyexpr.Expr) (string, error) { return list, nil },

		reader:     hub,
		partitions: hub,
		calls: partitionCalls{
			logBatch:     router.Define(hub, "ship", serveBatch),
			deliver:      router.Define(hub, "deliver-intent", serveDelivery),
			waitReadable: router.Define(hub, "reach", serveReadable),
			firstChanged: router.Define(hub, "changed", serveChanged),
		},
		clock:      hub.Clock,
		streams:    streams,
		rejected:   rejected,
		scratch:    scratchSpace{open: openScratch, checkRoom: hub.Topology.DiskRefusal},
		syncMirror: hub.Topology.SyncMirror,
	}
	streams.OnFence(sv.deliverIntentsOf)
	return sv
}

func (sv *Service) environment(stalled func(wait func())) environment {
	return environment{reader: sv.reader, destinations: sv.Destinations, stalled: stalled}
}

// anchorCatalog returns this node's copy of the catalog of a stream's anchor partition.
func (sv *Service) anchorCatalog(s *stream.Stream) commitlog.Catalog {
	return sv.partitions.Mirror(sv.partitions.Placement().Anchor(s.Keys))
}

// writeAnchor logs catalog records in a stream's anchor partition.
func (sv *Service) writeAnchor(ctx context.Context, s *stream.Stream, records ...commitlog.Record) error {
	return sv.partitions.Write(ctx, sv.partitions.Placement().Anchor(s.Keys), nil, records...)
}
