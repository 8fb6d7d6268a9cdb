package client

import (
	"context"
	"net/http"

	"github.com/freshet-hub/freshet/wire"
)

// RebuildStorage discards what a storage holds, and starts to refill it.
func (c *Client) RebuildStorage(ctx context.Context, name string) (wire.StorageStatus, error) {
	return call[wire.StorageStatus](ctx, c, request{method: http.MethodPost, path: "/v1/storages/" + name + "/rebuild", once: true})
}

// AdoptStorage makes a failed storage part of the hub with whatever it holds.
func (c *Client) AdoptStorage(ctx context.Context, name string) (wire.StorageStatus, error) {
	return call[wire.StorageStatus](ctx, c, request{method: http.MethodPost, path: "/v1/storages/" + name + "/adopt", once: true})
}
