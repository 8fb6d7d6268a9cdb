package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const historyPath = "/v1/history/"

// HistoryPage returns one page of the changes of a key or a key expression, oldest first.
func (c *Client) HistoryPage(ctx context.Context, keys string, options wire.HistoryOptions) (wire.History, error) {
	r := request{method: http.MethodGet, path: historyPath + keys, params: wire.EncodeParams(&options)}
	return call[wire.History](ctx, c, r)
}

// History yields all such changes, fetching options.Limit at a time. An error is the last thing yielded.
func (c *Client) History(
	ctx context.Context, keys string, options wire.HistoryOptions,
) iter.Seq2[wire.HistoryChange, error] {
	return pages(options.Token, func(token string) ([]wire.HistoryChange, string, error) {
		options.Token = token
		page, err := c.HistoryPage(ctx, keys, options)
		return page.Results, page.Token, err
	})
}

// EraseHistory removes the versions of a key from every history for good. The value that the key has is not erased.
func (c *Client) EraseHistory(ctx context.Context, key string) (wire.Erased, error) {
	if err := keyexpr.ValidateKey(key); err != nil {
		return wire.Erased{}, wire.AsProblem(err, wire.Invalid)
	}
	return call[wire.Erased](ctx, c, request{method: http.MethodDelete, path: historyPath + key})
}
