package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"net/http"

	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// ErrCutOff is wrapped by the error of an answer that ended early. What came before it is not the whole answer.
var ErrCutOff = errors.New("the answer was cut off")

// Export writes the whole answer of a query to w, in the format wire.CSV, wire.JSONLines or wire.Parquet. Here q.Limit
// is the most rows that the answer has, and zero means all of them.
//
// The request is retried only until the answer begins. The hub cuts the answer off if w takes nothing for its
// client_timeout.
func (c *Client) Export(ctx context.Context, q query.Query, format string, w io.Writer) error {
	return c.export(ctx, q, format, func(answer io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{w}, answer, make([]byte, 128<<10))
		return err
	})
}

// ExportRows yields the rows or the groups that Export would write. Unlike Rows it runs the query only once, which is
// much faster for a large answer that is sorted or grouped. An error is the last thing yielded.
func (c *Client) ExportRows(ctx context.Context, q query.Query) iter.Seq2[wire.Row, error] {
	return func(yield func(wire.Row, error) bool) {
		err := c.export(ctx, q, wire.JSONLines, func(answer io.Reader) error {
			for row, err := range wire.ReadRows(answer) {
				if err != nil || !yield(row, nil) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(wire.Row{}, err)
		}
	}
}

func (c *Client) export(ctx context.Context, q query.Query, format string, read func(io.Reader) error) error {
	body, err := q.MarshalJSON()
	if err != nil {
		return err
	}
	r := &request{method: http.MethodPost, path: queryPath, body: body, header: http.Header{"Accept": {format}}}
	// An error of read is kept from send, which would repeat the request if it looked temporary.
	var readErr error
	err = c.send(ctx, r, func(response *http.Response) error {
		got, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
		if got != format {
			return fmt.Errorf("the hub answered with %q, and not with %q; it may need an upgrade", got, format)
		}
		readErr = read(answerReader{response.Body})
		return nil
	})
	if err != nil {
		return err
	}
	return readErr
}

// answerReader reports each failure of a response's body as ErrCutOff.
type answerReader struct{ body io.Reader }

func (r answerReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w, and the hub's log may say why: %w", ErrCutOff, err)
	}
	return n, err
}
