package cluster

// This file carries a router.Stream between two nodes. The response is a sequence of frames, each of which is a status
// of two bytes, a length of four bytes and a body. Every frame but the last has statusPiece. The last has the status
// and the body that a plain call would have answered with, so a response that was cut off is never taken for whole.

import (
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/freshet-hub/freshet/internal/cluster/router"
)

const (
	statusPiece      = http.StatusPartialContent
	frameHeaderBytes = 6
)

// Stream implements router.Topology.
func (c *Cluster) Stream(
	ctx context.Context, partition int, name string, request []byte, receive router.SendPiece,
) ([]byte, error) {
	return c.askOwner(ctx, partition, func(whileOwner context.Context, address string) ([]byte, error) {
		response, err := c.peers.send(whileOwner, address, "/v1/stream/"+strconv.Itoa(partition)+"/"+name, request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return readReply(response)
		}
		var body []byte
		for {
			var status int
			status, body, err = readFrame(response.Body, body)
			if err != nil {
				return nil, router.ErrLost
			}
			if status != statusPiece {
				return decodeReply(status, body)
			}
			if err := receive(ctx, body); err != nil {
				return nil, err
			}
		}
	})
}

// serveStream runs a stream that another node has asked for with Stream.
func (c *Cluster) serveStream(w http.ResponseWriter, r *http.Request) {
	partition, _ := strconv.Atoi(r.PathValue("partition"))
	request, err := readBody(r.Body, r.ContentLength)
	if err != nil {
		reply(w, nil, err)
		return
	}
	control := http.NewResponseController(w)
	send := func(ctx context.Context, piece []byte) error {
		// A reader that is behind must not keep this node from giving up the partition.
		stop := context.AfterFunc(ctx, func() { _ = control.SetWriteDeadline(time.Now()) })
		defer stop()
		if err := writeFrame(w, statusPiece, piece); err != nil {
			return err
		}
		return control.Flush()
	}
	answer, err := c.router.ServeStream(r.Context(), partition, r.PathValue("name"), request, send)
	status, body := encodeReply(answer, err)
	_ = writeFrame(w, status, body) // If this fails, the caller reports router.ErrLost.
}

func writeFrame(w io.Writer, status int, body []byte) error {
	header := binary.BigEndian.AppendUint16(make([]byte, 0, frameHeaderBytes), uint16(status))
	if _, err := w.Write(binary.BigEndian.AppendUint32(header, uint32(len(body)))); err != nil {
		return err
	}
	_, err := w.Write(body)
	return err
}

// readFrame reads the next frame into the memory of buffer.
func readFrame(r io.Reader, buffer []byte) (status int, body []byte, err error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[2:]))
	body = slices.Grow(buffer[:0], size)[:size]
	_, err = io.ReadFull(r, body)
	return int(binary.BigEndian.Uint16(header[:])), body, err
}
