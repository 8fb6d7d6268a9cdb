package router_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func (n *network) Stream(
	ctx context.Context, partition int, name string, request []byte, receive router.SendPiece,
) ([]byte, error) {
	return n.owner.ServeStream(ctx, partition, name, request, receive)
}

// defineNumbers defines a stream in which partition 0 emits the even numbers below the request, and partition 1 the odd
// ones. It returns the stream as the owner and as the other node see it.
func defineNumbers(n *network) (local, remote router.Stream[int, int]) {
	run := func(_ context.Context, p *engine.Partition, below int, emit router.Emit) (int, error) {
		for i := p.Number; i < below; i += 2 {
			if err := emit(fmt.Appendf(nil, "%09d", i), make([]byte, 1000)); err != nil {
				return 0, err
			}
		}
		return 10 + p.Number, nil
	}
	return router.DefineStream(n.owner, "numbers", run), router.DefineStream(n.front, "numbers", run)
}

func TestTheRecordsOfStreamsAreMergedInKeyOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, remote := defineNumbers(startNetwork(t))
		for _, stream := range []router.Stream[int, int]{local, remote} {
			for _, count := range []int{0, 1, 1000} {
				next := 0
				answers, err := stream.Merge(t.Context(), []int{0, 1}, count, func(key, _ []byte) error {
					testkit.Equal(t, string(key), fmt.Sprintf("%09d", next))
					next++
					return nil
				})
				testkit.Must(t, err)
				testkit.Equal(t, append(answers, next), []int{10, 11, count})
			}
		}
	})
}

func TestAStreamEndsWithItsReaderOrItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNetwork(t)
		_, stream := defineNumbers(n)
		const endless = 1 << 60
		gone := errors.New("the reader has left")
		_, err := stream.Merge(t.Context(), []int{0, 1}, endless, func(_, _ []byte) error { return gone })
		testkit.Equal(t, errors.Is(err, gone), true)

		_, err = stream.Merge(t.Context(), []int{0, 1}, endless, func(key, _ []byte) error {
			if string(key) == "000000500" {
				n.disown[1]() // This returns although the partition's stream waits for this reader.
			}
			return nil
		})
		testkit.Equal(t, wire.CodeOf(err), wire.Unavailable)
		testkit.ErrorHas(t, err, "partition 1 went away")
	})
}
