package client

import (
	"context"
	"net/http"

	"github.com/freshet-hub/freshet/wire"
)

func viewPath(name string) string { return "/v1/views/" + name }

// Views lists the views on whose keys the token has some right, with their states.
func (c *Client) Views(ctx context.Context) ([]wire.ViewInfo, error) {
	answer, err := call[map[string][]wire.ViewInfo](ctx, c, request{method: http.MethodGet, path: "/v1/views"})
	return answer["views"], err
}

// View returns the definition and the state of one view, with some of the rows on which it fails.
func (c *Client) View(ctx context.Context, name string) (wire.ViewInfo, error) {
	return call[wire.ViewInfo](ctx, c, request{method: http.MethodGet, path: viewPath(name)})
}

// DefineView adds a view or changes one. The hub computes its rows in the background, and its state is wire.Live once
// that is done. Pass at most one options value.
func (c *Client) DefineView(
	ctx context.Context, name string, definition wire.View, options ...wire.ViewOptions,
) (wire.ViewInfo, error) {
	r := request{method: http.MethodPut, path: viewPath(name), body: &definition}
	if len(options) > 0 {
		r.params = wire.EncodeParams(&options[0])
	}
	return call[wire.ViewInfo](ctx, c, r)
}

// RemoveView deletes a view and its rows.
func (c *Client) RemoveView(ctx context.Context, name string) error {
	return c.remove(ctx, viewPath(name))
}
