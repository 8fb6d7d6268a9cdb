package client

import (
	"context"
	"crypto/rand"
	"iter"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const queryPath = "/v1/query"

// Value is what a key holds.
type Value struct {
	Bytes       []byte
	ContentType string
	Version     change.Version
	// Expires is when the value expires, or zero if it never does.
	Expires time.Time
}

// Get returns a key's value. The error of an absent key has the code wire.NotFound.
func (c *Client) Get(ctx context.Context, key string) (Value, error) {
	return c.GetAfter(ctx, key, change.Position{})
}

// GetAfter is like Get, but returns a value that is no older than a position, such as that of a watch event.
func (c *Client) GetAfter(ctx context.Context, key string, after change.Position) (value Value, err error) {
	if err := keyexpr.ValidateKey(key); err != nil {
		return value, wire.AsProblem(err, wire.Invalid)
	}
	r := &request{method: http.MethodGet, path: "/v1/keys/" + key}
	if !after.IsZero() {
		r.params = map[string][]string{"after": {after.String()}}
	}
	err = c.send(ctx, r, func(response *http.Response) (err error) {
		value.ContentType = response.Header.Get("Content-Type")
		if expires := response.Header.Get(wire.ExpiresHeader); expires != "" {
			value.Expires, _ = time.Parse(time.RFC3339Nano, expires)
		}
		etag := strings.Trim(strings.TrimPrefix(response.Header.Get("ETag"), "W/"), `"`)
		if value.Version, err = change.ParseVersion(etag); err != nil {
			return err
		}
		value.Bytes, err = readAll(response)
		return err
	})
	return value, err
}

// Put stores a value. To set a TTL, a content type or a condition, use Commit.
func (c *Client) Put(ctx context.Context, key string, value []byte) (wire.Receipt, error) {
	header := http.Header{wire.IdempotencyHeader: {rand.Text()}}
	return c.write(ctx, &request{method: http.MethodPut, path: "/v1/keys/" + key, header: header, body: value})
}

// Delete removes a key, whether it has a value or not.
func (c *Client) Delete(ctx context.Context, key string) (wire.Receipt, error) {
	return c.Write(ctx, wire.Delete(key))
}

// WildcardOptions are the options of PutAll and DeleteAll.
type WildcardOptions struct {
	// DryRun only counts the keys.
	DryRun bool `json:"dry_run"`
	// Filter, if set, limits the change to the keys whose values pass it. It is a query filter, as text or as JSON.
	Filter string `json:"filter"`
	// TTL and ContentType apply only to PutAll.
	TTL         wire.Duration `json:"ttl"`
	ContentType string
}

// PutAll overwrites every existing key that matches an expression. It is not atomic, but once the hub has logged
// the operation it completes it, even after a crash.
func (c *Client) PutAll(
	ctx context.Context, keys string, value []byte, options WildcardOptions,
) (wire.Wildcard, error) {
	return c.wildcard(ctx, request{method: http.MethodPut, path: "/v1/keys/" + keys, body: value}, options)
}

// DeleteAll deletes every key that matches an expression, with the same guarantees as PutAll.
func (c *Client) DeleteAll(ctx context.Context, keys string, options WildcardOptions) (wire.Wildcard, error) {
	return c.wildcard(ctx, request{method: http.MethodDelete, path: "/v1/keys/" + keys}, options)
}

func (c *Client) wildcard(ctx context.Context, r request, options WildcardOptions) (wire.Wildcard, error) {
	r.params = wire.EncodeParams(&options)
	r.params.Set("wildcard", "true")
	r.header = http.Header{wire.IdempotencyHeader: {rand.Text()}}
	if options.ContentType != "" {
		r.header.Set("Content-Type", options.ContentType)
	}
	return call[wire.Wildcard](ctx, c, r)
}

// CommitAll logs commits in order, with one disk sync for all of them. Each commit should have an id, because the
// request is retried if its response is lost.
func (c *Client) CommitAll(ctx context.Context, commits []wire.Commit) (wire.Logged, error) {
	r := request{method: http.MethodPost, path: "/v1/commits", body: wire.Commits{Commits: commits}}
	return call[wire.Logged](ctx, c, r)
}

// Write commits the given changes atomically. It is shorthand for Commit.
func (c *Client) Write(ctx context.Context, changes ...wire.Write) (wire.Receipt, error) {
	return c.Commit(ctx, wire.Commit{Changes: changes})
}

// Commit writes a commit's changes atomically. A commit with no ID gets a random one.
func (c *Client) Commit(ctx context.Context, commit wire.Commit) (wire.Receipt, error) {
	if commit.ID == "" {
		commit.ID = rand.Text()
	}
	for _, w := range commit.Changes {
		// JSON encoding would silently turn a key that is not valid UTF-8 into a different key.
		if !utf8.ValidString(w.Key) {
			return wire.Receipt{}, wire.AsProblem(keyexpr.ValidateKey(w.Key), wire.Invalid)
		}
	}
	return c.write(ctx, &request{method: http.MethodPost, path: "/v1/commit", body: &commit})
}

func (c *Client) write(ctx context.Context, r *request) (receipt wire.Receipt, err error) {
	err = c.send(ctx, r, func(response *http.Response) error {
		receipt.Readable = response.StatusCode == http.StatusOK
		return decode(response, &receipt)
	})
	return receipt, err
}

// Query returns one page of results, or the count if the query asks for that. The results of an aggregate query are
// its groups, which have only a Value.
func (c *Client) Query(ctx context.Context, q query.Query) (wire.Result, error) {
	body, err := q.MarshalJSON()
	if err != nil {
		return wire.Result{}, err
	}
	return call[wire.Result](ctx, c, request{method: http.MethodPost, path: queryPath, body: body})
}

// Rows yields all the rows of a query, fetching q.Limit at a time. An error is the last thing yielded.
func (c *Client) Rows(ctx context.Context, q query.Query) iter.Seq2[wire.Row, error] {
	return pages(q.Token, func(token string) ([]wire.Row, string, error) {
		q.Token = token
		result, err := c.Query(ctx, q)
		return result.Results, result.Token, err
	})
}

// pages yields the items of a paged listing, starting at the page token first.
func pages[T any](first string, fetch func(token string) (items []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for token := first; ; {
			items, next, err := fetch(token)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			token = next
			if token == "" {
				return
			}
		}
	}
}
