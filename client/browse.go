package client

import (
	"context"
	"net/http"

	"github.com/freshet-hub/freshet/wire"
)

// Level lists a page of one level of the key tree.
func (c *Client) Level(ctx context.Context, options wire.LevelOptions) (wire.Level, error) {
	return call[wire.Level](ctx, c, request{method: http.MethodGet, path: "/v1/tree", params: wire.EncodeParams(&options)})
}

// Preview types the first records of a sample, and writes nothing.
func (c *Client) Preview(ctx context.Context, sample wire.Sample) (wire.Preview, error) {
	return call[wire.Preview](ctx, c, request{method: http.MethodPost, path: "/v1/preview", body: &sample})
}
