package client

import (
	"context"
	"net/http"

	"github.com/freshet-hub/freshet/wire"
)

// AlignStorages compares two storages on the keys that both follow.
func (c *Client) AlignStorages(ctx context.Context, a, b string) (wire.Alignment, error) {
	return call[wire.Alignment](ctx, c, request{method: http.MethodPost, path: "/v1/storages/" + a + "/align", params: map[string][]string{"with": {b}}})
}

// RepairStorages is AlignStorages that also makes each key that differs equal to its home's.
func (c *Client) RepairStorages(ctx context.Context, a, b string) (wire.Alignment, error) {
	return call[wire.Alignment](ctx, c, request{method: http.MethodPost, path: "/v1/storages/" + a + "/align", params: map[string][]string{"with": {b}, "repair": {"true"}}})
}

// ReseedOptions say how a link is reseeded.
type ReseedOptions struct {
	// DryRun only counts.
	DryRun bool `json:"dry_run"`
}

// Reseed makes this hub's copy of a link's keys give way to the other hub's.
func (c *Client) Reseed(ctx context.Context, name string, options ReseedOptions) (wire.Reseed, error) {
	return call[wire.Reseed](ctx, c, request{method: http.MethodPost, path: "/v1/sources/" + name + "/reseed", params: wire.EncodeParams(&options)})
}

// Link is the call by which one hub follows another.
func (c *Client) Link(ctx context.Context, asked wire.LinkRequest) (wire.LinkAnswer, error) {
	return call[wire.LinkAnswer](ctx, c, request{method: http.MethodPost, path: linkPath, body: &asked})
}

const linkPath = "/v1/link"
