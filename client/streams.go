package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/freshet-hub/freshet/wire"
)

func streamPath(name string) string { return "/v1/streams/" + name }

// Streams lists the streams that the token has any right on.
func (c *Client) Streams(ctx context.Context) ([]wire.StreamInfo, error) {
	answer, err := call[map[string][]wire.StreamInfo](ctx, c, request{method: http.MethodGet, path: "/v1/streams"})
	return answer["streams"], err
}

// Stream returns one stream.
func (c *Client) Stream(ctx context.Context, name string) (wire.StreamInfo, error) {
	return call[wire.StreamInfo](ctx, c, request{method: http.MethodGet, path: streamPath(name)})
}

// DefineStream makes a stream or changes it.
func (c *Client) DefineStream(ctx context.Context, name string, definition wire.Stream) (wire.StreamInfo, error) {
	return call[wire.StreamInfo](ctx, c, request{method: http.MethodPut, path: streamPath(name), body: &definition})
}

// RemoveStream deletes a stream's definition. Its keys stay.
func (c *Client) RemoveStream(ctx context.Context, name string) error {
	return c.remove(ctx, streamPath(name))
}

func (c *Client) remove(ctx context.Context, path string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: path})
	return err
}

// Input is records to upload.
type Input struct {
	// Data is read from its start at each try, for Size bytes.
	Data io.ReaderAt
	Size int64
	// ContentType is a format such as wire.CSV, and Encoding is "", "gzip" or "zstd".
	ContentType, Encoding string
	// Cursor names the upload, so that another process can resume it. Empty means a random name.
	Cursor string
	wire.UploadOptions
}

// Upload sends records to a stream, and returns once they can be read. Records that
// were rejected are counted in the answer, and are no error.
func (c *Client) Upload(ctx context.Context, name string, input Input) (wire.Upload, error) {
	header := http.Header{"Content-Type": {input.ContentType}, wire.IdempotencyHeader: {cmp.Or(input.Cursor, rand.Text())}}
	if input.Encoding != "" {
		header.Set("Content-Encoding", input.Encoding)
	}
	if input.Size > 1<<20 {
		header.Set("Expect", "100-continue") // so that a refusal does not wait for the body
	}
	return call[wire.Upload](ctx, c, request{
		method: http.MethodPost, path: streamPath(name) + "/records", params: wire.EncodeParams(&input.UploadOptions), header: header,
		open: func() (io.ReadCloser, int64) {
			if input.Size == 0 {
				return http.NoBody, 0
			}
			return io.NopCloser(io.NewSectionReader(input.Data, 0, input.Size)), input.Size
		},
	})
}

// ForgetUpload removes a cursor, so that its name starts afresh.
func (c *Client) ForgetUpload(ctx context.Context, name, cursor string) error {
	return c.remove(ctx, streamPath(name)+"/uploads/"+cursor)
}

// RestartUpload is ForgetUpload for an input that is about to be sent again. It also clears the records that it had rejected.
func (c *Client) RestartUpload(ctx context.Context, name, cursor string) error {
	r := request{method: http.MethodDelete, path: streamPath(name) + "/uploads/" + cursor, params: url.Values{"restart": {"true"}}}
	_, err := call[struct{}](ctx, c, r)
	return err
}

// Earlier returns what a stream remembers of its earlier inputs, and compares the next one with.
func (c *Client) Earlier(ctx context.Context, name string) (wire.Earlier, error) {
	return call[wire.Earlier](ctx, c, request{method: http.MethodGet, path: streamPath(name) + "/earlier"})
}

// Rejected yields a stream's rejected records, oldest first. An error is the last thing yielded.
func (c *Client) Rejected(ctx context.Context, name string) iter.Seq2[wire.Rejected, error] {
	return pages("", func(token string) ([]wire.Rejected, string, error) {
		page, err := call[wire.RejectedPage](ctx, c, request{method: http.MethodGet, path: streamPath(name) + "/rejected", params: map[string][]string{"token": {token}}})
		return page.Rejected, page.Token, err
	})
}

// RetryRejected runs them through the stream's present schema, with reading over
// the options that they came with, and clears those that pass.
func (c *Client) RetryRejected(ctx context.Context, name string, reading wire.Reading) (wire.Retry, error) {
	return c.RetryRejectedWith(ctx, name, wire.RetryOptions{Reading: reading})
}

// RetryRejectedWith is RetryRejected with all options.
func (c *Client) RetryRejectedWith(ctx context.Context, name string, options wire.RetryOptions) (wire.Retry, error) {
	r := request{method: http.MethodPost, path: streamPath(name) + "/rejected/retry", params: wire.EncodeParams(&options)}
	return call[wire.Retry](ctx, c, r)
}

// CountRejected returns how many DropRejected would clear. It takes the same right.
func (c *Client) CountRejected(ctx context.Context, name string) (int, error) {
	r := request{method: http.MethodDelete, path: streamPath(name) + "/rejected", params: url.Values{"dry_run": {"true"}}}
	result, err := call[wire.Retry](ctx, c, r)
	return result.Dropped, err
}

// DropRejected clears them.
func (c *Client) DropRejected(ctx context.Context, name string) (wire.Retry, error) {
	return call[wire.Retry](ctx, c, request{method: http.MethodDelete, path: streamPath(name) + "/rejected"})
}
