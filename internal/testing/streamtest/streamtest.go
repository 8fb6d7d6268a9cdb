// Package streamtest runs streams, uploads and rejected records on partitions in memory.
//
// Like package enginetest, it works inside a testing/synctest bubble.
package streamtest

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// Tombstones is how long a rig remembers a delete.
const Tombstones = time.Hour

// Rig is the streams of a hub. Its methods that take no name act on the stream "s", whose keys are under "s/".
type Rig struct {
	// Engines has the partitions. If there are several, the keys under "s/" are spread over them.
	Engines []*enginetest.Rig
	// These are replaced by Restart.
	Router   *router.Router
	Streams  *stream.Registry
	Rejected *rejected.Store
	Uploads  *upload.Service

	t    testing.TB
	stop func()
}

// Run runs a test in a synctest bubble, with a rig of one partition.
func Run(t *testing.T, test func(t *testing.T, r *Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, Start(t, 1)) })
}

// Start returns a rig with some number of partitions. It stops when the test ends. The edits change the options of
// each partition.
func Start(t testing.TB, partitions int, edits ...func(*engine.Options)) *Rig {
	t.Helper()
	r := &Rig{t: t}
	for number := range partitions {
		r.Engines = append(r.Engines, enginetest.Start(t, func(options *engine.Options) {
			options.Number = number
			options.Storages.Tombstones = Tombstones
			for _, edit := range edits {
				edit(options)
			}
		}))
	}
	r.start()
	t.Cleanup(func() { r.stop() })
	return r
}

// oneNode is the topology of a node that owns several partitions for good.
type oneNode struct {
	router.Topology
	engines []*enginetest.Rig
}

func (n oneNode) Mirror(partition int) commitlog.Catalog { return n.engines[partition].Log }

func (r *Rig) start() {
	r.t.Helper()
	options := r.Engines[0].Router.Options
	options.Partitions = len(r.Engines)
	options.Topology = oneNode{Topology: options.Topology, engines: r.Engines}
	r.Router = router.New(options)
	r.Router.SetSpread([]string{"s"})
	for _, e := range r.Engines {
		r.Router.Own(e.Partition)
	}

	locks := new(stream.Locks)
	r.Rejected = rejected.NewStore(r.Router, r.Router.Clock, locks)
	streams, err := stream.Open(r.Router, locks, r.Rejected)
	testkit.Must(r.t, err)
	r.Streams = streams
	r.Uploads = upload.NewService(r.Router, streams, r.Rejected, func(ctx context.Context) (storage.Driver, error) {
		return enginetest.NewVolume().Open(ctx, storage.Spec{Name: "scratch"})
	})

	ctx, cancel := context.WithCancel(r.t.Context())
	var rewriter sync.WaitGroup
	rewriter.Go(func() { streams.Rewrite(ctx) })
	r.stop = func() {
		cancel()
		rewriter.Wait()
	}
}

// Restart stops the hub and starts it again on the same logs and storages.
func (r *Rig) Restart() {
	r.t.Helper()
	r.stop()
	for _, e := range r.Engines {
		e.Restart()
	}
	r.start()
}

// Compile returns a stream whose record has some Protobuf fields. An empty key gives each record an id.
func Compile(t testing.TB, name, key, fields string) *stream.Stream {
	t.Helper()
	text := `syntax = "proto3";
		import "google/protobuf/timestamp.proto"; import "google/type/date.proto"; import "google/type/decimal.proto";
		message Record {` + fields + `}`
	s, err := stream.Compile(t.Context(), name, wire.Stream{Schema: text, Key: key})
	testkit.Must(t, err)
	return s
}

// Allow lets any stream be changed.
func Allow(*stream.Stream) error { return nil }

// TryDefine makes or changes the stream.
func (r *Rig) TryDefine(key, fields string) error {
	r.t.Helper()
	return r.Streams.Define(r.t.Context(), Compile(r.t, "s", key, fields), Allow)
}

// Define is TryDefine, and ends the test on an error.
func (r *Rig) Define(key, fields string) {
	r.t.Helper()
	testkit.Must(r.t, r.TryDefine(key, fields))
}

// Stream returns the stream as it is now defined.
func (r *Rig) Stream() *stream.Stream {
	r.t.Helper()
	s, err := r.Streams.Get("s")
	testkit.Must(r.t, err)
	return s
}

// Root returns a caller with all rights.
func Root() *auth.Caller { return auth.NewCaller("root", auth.Root()) }

// CSV returns some text as an input.
func CSV(text string) upload.Input {
	return upload.Input{Body: strings.NewReader(text), ContentType: wire.CSV, Whole: true}
}

// Upload reads an input into the stream. The uploader's Caller is Root, unless it has another.
func (r *Rig) Upload(by upload.Uploader, input upload.Input) (wire.Upload, error) {
	if by.Caller == nil {
		by.Caller = Root()
	}
	by.Counted = func(int, int) {}
	return r.Uploads.Upload(r.t.Context(), by, r.Stream(), input)
}

// Load uploads CSV, and ends the test on an error.
func (r *Rig) Load(csv string) wire.Upload {
	r.t.Helper()
	result, err := r.Upload(upload.Uploader{}, CSV(csv))
	testkit.Must(r.t, err)
	return result
}

// Retry retries the stream's rejected records.
func (r *Rig) Retry(options wire.RetryOptions) wire.Retry {
	r.t.Helper()
	result, err := r.Uploads.Retry(r.t.Context(), Root(), r.Stream(), options)
	testkit.Must(r.t, err)
	return result
}

// Values returns the stored records by key.
func (r *Rig) Values() map[string]string {
	r.t.Helper()
	values := map[string]string{}
	all := query.Query{Keys: keyexpr.MustParse("s/**"), Limit: engine.BulkChanges}
	testkit.Must(r.t, r.Router.Each(r.t.Context(), all, func(rows []change.Change) error {
		for _, row := range rows {
			values[row.Key] = string(row.Value)
		}
		return nil
	}))
	return values
}

// RejectedRecords returns all of the stream's rejected records, the oldest first.
func (r *Rig) RejectedRecords() (all []wire.Rejected) {
	r.t.Helper()
	token := ""
	for {
		page, err := r.Rejected.List(r.t.Context(), r.Stream(), token)
		testkit.Must(r.t, err)
		all = append(all, page.Rejected...)
		if page.Token == "" {
			return all
		}
		token = page.Token
	}
}

// Put sets a key, in its own partition.
func (r *Rig) Put(key, value string) wire.Receipt {
	r.t.Helper()
	return r.Engines[r.Router.Placement().Of(key)].Put(key, value)
}

// Delete deletes a key, in its own partition.
func (r *Rig) Delete(key string) {
	r.t.Helper()
	r.Engines[r.Router.Placement().Of(key)].Delete(key)
}
