package router

import (
	"context"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/wire"
)

// pieceBytes is how many bytes of records a stream gathers before it sends them.
const pieceBytes = 64 << 10

// StreamBytes is about the memory that each partition's stream holds on the node that reads it.
const StreamBytes = 4 * pieceBytes

// Emit takes one record, which is valid only during the call. Calls do not overlap.
type Emit func(key, value []byte) error

// SendPiece takes a piece of a stream, which is valid only during the call. It blocks while the reader is behind, but
// no longer than ctx lasts.
type SendPiece func(ctx context.Context, piece []byte) error

// Stream is a Call that emits any number of records, in key order, before it answers. They travel in pieces of bounded
// size, and the partition waits while their reader is behind. A stream must not write, since it may be repeated.
type Stream[Q, A any] struct {
	router *Router
	name   string
	run    func(context.Context, *engine.Partition, Q, Emit) (A, error)
}

// streamHandler runs a stream whose request and answer are JSON.
type streamHandler func(ctx context.Context, p *engine.Partition, request []byte, send SendPiece) ([]byte, error)

// DefineStream makes a stream. Every node must define the same streams before it serves the others.
func DefineStream[Q, A any](
	r *Router, name string, run func(context.Context, *engine.Partition, Q, Emit) (A, error),
) Stream[Q, A] {
	s := Stream[Q, A]{r, name, run}
	r.streams[name] = func(ctx context.Context, p *engine.Partition, body []byte, send SendPiece) ([]byte, error) {
		var request Q
		if err := json.Unmarshal(body, &request, rawjson.Lenient); err != nil {
			return nil, err
		}
		answer, err := s.runHere(ctx, p, request, send)
		if err != nil {
			return nil, err
		}
		return json.Marshal(&answer, rawjson.Lenient)
	}
	return s
}

// ServeStream runs a stream that another node has asked for.
func (r *Router) ServeStream(
	ctx context.Context, partition int, name string, request []byte, send SendPiece,
) ([]byte, error) {
	var handle handler
	if stream := r.streams[name]; stream != nil {
		handle = func(ctx context.Context, p *engine.Partition, request []byte) ([]byte, error) {
			return stream(ctx, p, request, send)
		}
	}
	return r.serve(ctx, partition, name, handle, request)
}

// runHere runs the stream on a partition of this node, and packs its records into pieces.
func (s Stream[Q, A]) runHere(ctx context.Context, p *engine.Partition, request Q, send SendPiece) (A, error) {
	var piece []byte
	answer, err := s.run(ctx, p, request, func(key, value []byte) error {
		piece = spill.AppendRecord(piece, key, value)
		if len(piece) < pieceBytes {
			return nil
		}
		full := piece
		piece = piece[:0]
		return send(ctx, full)
	})
	if err == nil && len(piece) > 0 {
		err = send(ctx, piece)
	}
	return answer, err
}

// try runs the stream once, on whichever node owns the partition.
func (s Stream[Q, A]) try(ctx context.Context, partition int, request Q, send SendPiece) (answer A, err error) {
	if local := s.router.local[partition].Load(); local != nil {
		return runWhileOwned(ctx, local, func(ctx context.Context, p *engine.Partition, request Q) (A, error) {
			return s.runHere(ctx, p, request, send)
		}, request)
	}
	body, err := json.Marshal(&request, rawjson.Lenient)
	if err != nil {
		return answer, err
	}
	body, err = s.router.Topology.Stream(ctx, partition, s.name, body, send)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(body, &answer, rawjson.Lenient)
	return answer, err
}

// on runs the stream. If the partition changes its owner before the first piece, it asks the next owner.
func (s Stream[Q, A]) on(ctx context.Context, partition int, request Q, send SendPiece) (answer A, err error) {
	begun := false
	try := func() error {
		answer, err = s.try(ctx, partition, request, func(ctx context.Context, piece []byte) error {
			begun = true
			return send(ctx, piece)
		})
		if begun && unanswered(err) {
			return wire.Errorf(wire.Unavailable, "the node of partition %d went away while it answered; try again",
				partition)
		}
		return err
	}
	err = try()
	if unanswered(err) {
		err = repeatDuringHandover(ctx, partition, nil, err, try)
	}
	return answer, err
}

// Merge runs the stream on some partitions at the same time, and passes all their records to visit in key order. It
// returns the answers in the order of the partitions. The first error ends all of them, and they have ended when Merge
// returns.
func (s Stream[Q, A]) Merge(ctx context.Context, partitions []int, request Q, visit Emit) ([]A, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel(nil)
	answers := make([]A, len(partitions))
	sources := make([]spill.Source, len(partitions))
	for i, partition := range partitions {
		pipe := newPipe(ctx)
		sources[i] = pipe
		running.Go(func() {
			answer, err := s.on(ctx, partition, request, pipe.send)
			if err != nil {
				cancel(err)
				return
			}
			answers[i] = answer
			close(pipe.full)
		})
	}
	records := spill.Merge(ctx, sources...)
	for records.Next() {
		if err := visit(records.Key(), records.Value()); err != nil {
			return nil, err
		}
	}
	if err := records.Err(); err != nil {
		return nil, err
	}
	return answers, nil
}

// pipe passes the pieces of one stream from the goroutine that receives them to the one that reads their records. Its
// two buffers take turns, so that both goroutines work at once.
type pipe struct {
	ctx context.Context
	// full is closed once the stream has succeeded. A failure cancels ctx instead.
	full, empty chan []byte
	// piece is the buffer that is being read, and unread is the rest of it.
	piece, unread []byte
}

func newPipe(ctx context.Context) *pipe {
	p := &pipe{ctx: ctx, full: make(chan []byte, 2), empty: make(chan []byte, 2)}
	p.empty <- nil
	return p
}

func (p *pipe) send(ctx context.Context, piece []byte) error {
	select {
	case buffer := <-p.empty:
		p.full <- append(buffer[:0], piece...)
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Read implements spill.Source.
func (p *pipe) Read() (key, value []byte, ok bool, err error) {
	if len(p.unread) == 0 {
		p.empty <- p.piece
		select {
		case p.piece, ok = <-p.full:
		case <-p.ctx.Done():
			err = context.Cause(p.ctx)
		}
		if !ok {
			return nil, nil, false, err
		}
		p.unread = p.piece
	}
	key, value, p.unread = spill.CutRecord(p.unread)
	return key, value, true, nil
}
