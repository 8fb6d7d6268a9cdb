package client

import (
	"context"
	"net/http"

	"github.com/freshet-hub/freshet/wire"
)

func storagePath(name string) string { return "/v1/storages/" + name }

// Storages lists the storages on whose keys the token has any right. One that is
// moving comes twice, and is retiring from its old volume.
func (c *Client) Storages(ctx context.Context) ([]wire.StorageStatus, error) {
	answer, err := call[map[string][]wire.StorageStatus](ctx, c, request{method: http.MethodGet, path: "/v1/storages"})
	return answer["storages"], err
}

// Storage returns the state of one storage.
func (c *Client) Storage(ctx context.Context, name string) (wire.StorageStatus, error) {
	return call[wire.StorageStatus](ctx, c, request{method: http.MethodGet, path: storagePath(name)})
}

// DefineStorage adds a storage, or changes one that was added. It returns once that
// is durable; the storage is Pending until it is whole.
func (c *Client) DefineStorage(ctx context.Context, name string, definition wire.Storage, options wire.StorageOptions) (wire.StorageStatus, error) {
	return call[wire.StorageStatus](ctx, c, request{method: http.MethodPut, path: storagePath(name), params: wire.EncodeParams(&options), body: &definition})
}

// PromoteStorage makes a storage the home of all its keys. It is Pending until then.
func (c *Client) PromoteStorage(ctx context.Context, name string, options wire.StorageOptions) (wire.StorageStatus, error) {
	return call[wire.StorageStatus](ctx, c, request{method: http.MethodPost, path: storagePath(name) + "/promote", params: wire.EncodeParams(&options)})
}

// RemoveStorage removes a storage that was added. It is Retiring until others hold its keys.
func (c *Client) RemoveStorage(ctx context.Context, name string, options wire.StorageOptions) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: storagePath(name), params: wire.EncodeParams(&options)})
	return err
}

// RemovalLoss returns the keys that RemoveStorage would lose with these options, and changes nothing.
func (c *Client) RemovalLoss(ctx context.Context, name string, options wire.StorageOptions) (wire.Loss, error) {
	options.DryRun = true
	return call[wire.Loss](ctx, c, request{method: http.MethodDelete, path: storagePath(name), params: wire.EncodeParams(&options)})
}

// RebuildStorage discards what a storage holds, and starts to refill it. It is refused
// if keys could be lost, unless the options, of which there may be one, abandon them.
func (c *Client) RebuildStorage(ctx context.Context, name string, options ...wire.StorageOptions) (wire.StorageStatus, error) {
	return c.repairStorage(ctx, storagePath(name)+"/rebuild", options)
}

// AdoptStorage makes a failed storage part of the hub with whatever it holds. It is refused
// if that has keys outside the storage's own, unless the options abandon them.
func (c *Client) AdoptStorage(ctx context.Context, name string, options ...wire.StorageOptions) (wire.StorageStatus, error) {
	return c.repairStorage(ctx, storagePath(name)+"/adopt", options)
}

func (c *Client) repairStorage(ctx context.Context, path string, options []wire.StorageOptions) (wire.StorageStatus, error) {
	r := request{method: http.MethodPost, path: path, once: true}
	if len(options) > 0 {
		r.params = wire.EncodeParams(&options[0])
	}
	return call[wire.StorageStatus](ctx, c, r)
}

// TakeOver makes the hub the owner of the storages, sources and sinks that belong to
// another hub, which is fenced off from them.
func (c *Client) TakeOver(ctx context.Context, options wire.TakeoverOptions) (wire.Takeover, error) {
	return call[wire.Takeover](ctx, c, request{method: http.MethodPost, path: "/v1/takeover", params: wire.EncodeParams(&options)})
}
