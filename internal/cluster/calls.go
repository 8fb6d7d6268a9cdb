package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/wire"
)

// announceTimeout is how long a change of the definitions waits for the other nodes to reload them.
const announceTimeout = 3 * time.Second

// Serve answers the requests of the other nodes until stop is called.
func (c *Cluster) Serve(listener net.Listener, logger *slog.Logger) (stop func() error) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/call/{partition}/{name}", c.serveCall)
	mux.HandleFunc("POST /v1/stream/{partition}/{name}", c.serveStream)
	mux.HandleFunc("POST /v1/reload/{index}", c.serveReload)
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 5 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	go server.Serve(c.peers.secure(listener)) //nolint:errcheck // Serve returns an error when the server is closed.
	return server.Close
}

// Call implements router.Topology.
func (c *Cluster) Call(ctx context.Context, partition int, name string, request []byte) ([]byte, error) {
	return c.askOwner(ctx, partition, func(ctx context.Context, address string) ([]byte, error) {
		return c.peers.post(ctx, address, "/v1/call/"+strconv.Itoa(partition)+"/"+name, request)
	})
}

// askOwner calls ask with the address of a partition's owner, and with a context that ends as soon as another node has
// claimed the partition.
func (c *Cluster) askOwner(
	ctx context.Context, partition int, ask func(ctx context.Context, address string) ([]byte, error),
) ([]byte, error) {
	owner := c.owners[partition].Load()
	address := owner.claim.Address
	if address == "" || address == c.options.Member.Address {
		return nil, router.ErrNoOwner
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(owner.current, cancel)
	defer stopWatching()
	return ask(ctx, address)
}

// serveCall runs a call that another node has sent with Call.
func (c *Cluster) serveCall(w http.ResponseWriter, r *http.Request) {
	partition, _ := strconv.Atoi(r.PathValue("partition"))
	request, err := readBody(r.Body, r.ContentLength)
	if err != nil {
		reply(w, nil, err)
		return
	}
	answer, err := c.router.Serve(r.Context(), partition, r.PathValue("name"), request)
	reply(w, answer, err)
}

// Announce implements router.Topology.
func (c *Cluster) Announce(ctx context.Context) error {
	timedOut := wire.Errorf(wire.OutcomeUnknown, "the change is made, but this node cannot read it from Kafka yet")
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), 2*router.HandoverTimeout, timedOut)
	defer cancel()
	index, err := c.router.Drain(ctx, 0)
	if err != nil {
		return err
	}
	c.askToReload(ctx, index)
	return c.WaitMirrored(ctx, 0, index)
}

// askToReload makes the other nodes read the definitions as of an index of partition 0. It ignores errors, because a
// node that it does not reach finds the change in the log a little later.
func (c *Cluster) askToReload(ctx context.Context, index uint64) {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	members, _ := c.broker.Members(ctx)
	_ = router.Parallel(members, func(_ int, member Member) error {
		if member.Address == c.options.Member.Address {
			return nil
		}
		_, err := c.peers.post(ctx, member.Address, "/v1/reload/"+strconv.FormatUint(index, 10), nil)
		return err
	})
}

// serveReload answers askToReload, once this node has loaded the definitions as of the index.
func (c *Cluster) serveReload(w http.ResponseWriter, r *http.Request) {
	index, _ := strconv.ParseUint(r.PathValue("index"), 10, 64)
	waitErr := c.WaitMirrored(r.Context(), 0, index)
	reply(w, nil, errors.Join(waitErr, c.router.Reload()))
}
